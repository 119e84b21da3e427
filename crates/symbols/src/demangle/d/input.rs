//! A position in one of D's mangled names, and the numbers, texts and back references that are read there.

#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    text: &'a str,
    position: usize,
}

impl<'a> Input<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, position: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.position..]
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    pub fn byte(&mut self) -> Option<u8> {
        let byte = self.peek()?;
        self.position += 1;
        Some(byte)
    }

    /// Passes over `prefix` if that comes next.
    pub fn eat(&mut self, prefix: &str) -> bool {
        let is_next = self.rest().starts_with(prefix.as_bytes());
        if is_next {
            self.position += prefix.len();
        }
        is_next
    }

    /// Passes over the first code in `table` that comes next, and returns its meaning.
    pub fn choose(&mut self, table: &[(&str, &'static str)]) -> Option<&'static str> {
        table.iter().find(|(code, _)| self.eat(code)).map(|&(_, meaning)| meaning)
    }

    pub fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken = self.text.get(self.position..)?.get(..length)?;
        self.position += length;
        Some(taken)
    }

    /// One or more bytes of a kind.
    pub fn run_of(&mut self, is_of_kind: fn(&u8) -> bool) -> Option<&'a str> {
        self.take(self.rest().iter().take_while(|byte| is_of_kind(byte)).count())
            .filter(|run| !run.is_empty())
    }

    pub fn digits(&mut self) -> Option<&'a str> {
        self.run_of(u8::is_ascii_digit)
    }

    pub fn number(&mut self) -> Option<usize> {
        self.digits()?.parse().ok()
    }

    /// A text that comes after its length.
    pub fn counted(&mut self) -> Option<&'a str> {
        let length = self.number()?;
        self.take(length)
    }

    /// The earlier place that a `Q` refers to. The distance is in base 26, with its last digit in lower case.
    pub fn back_reference(&mut self) -> Option<Self> {
        let origin = self.position;
        self.eat("Q").then_some(())?;
        let mut distance = 0_usize;
        loop {
            let letter = self.byte().filter(u8::is_ascii_alphabetic)?;
            distance =
                distance.checked_mul(26)?.checked_add(usize::from(letter.to_ascii_lowercase() - b'a'))?;
            if letter.is_ascii_lowercase() {
                let position = origin.checked_sub(distance).filter(|&position| position < origin)?;
                return Some(Self { position, ..*self });
            }
        }
    }

    /// The place that is referred to here, or this place if it has no back reference.
    pub fn resolved(self) -> Self {
        { self }.back_reference().unwrap_or(self)
    }
}
