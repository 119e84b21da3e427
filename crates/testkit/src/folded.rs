//! Asking questions of folded stacks.

#[derive(Debug, PartialEq, Eq)]
pub struct Folded(pub Vec<(Vec<String>, u64)>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let parse = |line: &str| {
            let (stack, weight) = line.rsplit_once(' ').expect("a folded line has a weight");
            (
                stack.split(';').map(str::to_owned).collect(),
                weight.parse().expect("a weight is a whole number"),
            )
        };
        Self(text.lines().map(parse).collect())
    }

    pub fn total(&self) -> u64 {
        self.weight_where(|_| true)
    }

    pub fn weight_where(&self, test: impl Fn(&[String]) -> bool) -> u64 {
        self.0.iter().filter(|(stack, _)| test(stack)).map(|(_, weight)| weight).sum()
    }

    /// The weight of the stacks that have these functions in this order, with any others between them.
    /// A Rust name may be given without its path.
    pub fn through(&self, names: &[&str]) -> u64 {
        self.weight_where(|stack| {
            let mut frames = stack.iter();
            names.iter().all(|name| frames.any(|frame| is_named(frame, name)))
        })
    }

    pub fn at_leaf(&self, name: &str) -> u64 {
        self.weight_where(|stack| stack.last().is_some_and(|leaf| is_named(leaf, name)))
    }

    /// Like [`Self::through`], with nothing between them.
    pub fn directly(&self, names: &[&str]) -> u64 {
        let matches = |frames: &[String]| frames.iter().zip(names).all(|(frame, name)| is_named(frame, name));
        self.weight_where(|stack| stack.windows(names.len()).any(matches))
    }

    /// Wine can stop a thread at the start of its system call dispatcher. That is Linux code, at an address that no
    /// Windows module has, so the stack is rightly incomplete.
    pub fn without_wines_dispatcher(mut self) -> Self {
        self.0.retain(|(stack, _)| {
            let address = stack.last().and_then(|leaf| leaf.strip_prefix("[unknown 0x")?.split_once('-'));
            stack[0] != "[incomplete]" || address.is_none_or(|(digits, _)| digits.len() < 12)
        });
        self
    }

    #[track_caller]
    pub fn assert_share(&self, weight: u64, least: f64) {
        let share = weight as f64 / self.total() as f64;
        assert!(share >= least, "only {:.1}% of:\n{self}", 100.0 * share);
    }
}

fn is_named(frame: &str, name: &str) -> bool {
    frame.strip_suffix(name).is_some_and(|path| path.is_empty() || path.ends_with("::"))
}

impl std::fmt::Display for Folded {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut lines: Vec<_> = self.0.iter().collect();
        lines.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
        lines
            .iter()
            .take(30)
            .try_for_each(|(stack, weight)| writeln!(out, "{:.2000} {weight}", stack.join(";")))
    }
}
