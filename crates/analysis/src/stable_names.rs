//! Names that stay the same from one build or run to the next, by which `diff` matches functions.

use std::borrow::Cow;

use crate::model::without_line;

/// How the names that runtimes' readers make up for anonymous functions begin, and what follows their line.
const ANONYMOUS: [(&str, char); 3] = [("(anonymous ", ')'), ("{closure:", '}'), ("__ANON__[", ']')];

/// A name without lines, addresses and serial numbers.
pub(crate) fn stable_name(name: &str) -> String {
    without_position(&without_addresses(name))
}

pub(crate) fn without_addresses(name: &str) -> Cow<'_, str> {
    if !name.contains("0x") && !name.contains("$$Lambda$") {
        return name.into();
    }
    elide_digits(&elide_digits(name, "0x", 16), "$$Lambda$", 10).into()
}

/// Puts "…" for the line and column in a name such as `(anonymous app.js:12:5)`, and drops the line of a namesake.
pub(crate) fn without_position(name: &str) -> String {
    let name = without_line(name);
    for (opening, closing) in ANONYMOUS {
        let Some(start) = name.find(opening) else { continue };
        let Some(end) = name.rfind(closing).filter(|&end| end > start) else { continue };
        let mut file = &name[..end];
        while let Some((shorter, number)) = file.rsplit_once(':')
            && number.parse::<u32>().is_ok()
        {
            file = shorter;
        }
        if file.len() < end {
            return format!("{file}:…{}", &name[end..]);
        }
    }
    name.into_owned()
}

/// Puts "…" for the digits after each `mark`. A "0x" in the middle of a word is no mark.
fn elide_digits(text: &str, mark: &str, radix: u32) -> String {
    let mut pieces = text.split(mark);
    let mut stable = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_mark = mark != "0x" || !stable.ends_with(|last: char| last.is_alphanumeric() || last == '_');
        let rest = piece.trim_start_matches(|next: char| next.is_digit(radix));
        if is_mark && rest.len() < piece.len() {
            stable.extend([mark, "…", rest]);
        } else {
            stable.extend([mark, piece]);
        }
    }
    stable
}

#[cfg(test)]
mod tests {
    use super::stable_name;

    #[test]
    fn names_lose_only_what_differs_between_builds() {
        for (name, stable) in [
            ("[unknown 0x7f00-0x7f10]", "[unknown 0x…-0x…]"),
            ("libz.so.1+0x4a30", "libz.so.1+0x…"),
            ("Main$$Lambda$14/0x00007f1c.run", "Main$$Lambda$…/0x….run"),
            ("blur_10x10", "blur_10x10"),
            ("op_0xff", "op_0xff"),
            ("<lambda> (line 9)", "<lambda>"),
            ("(anonymous app.js:12)", "(anonymous app.js:…)"),
            ("(anonymous app.js:1:5000)", "(anonymous app.js:…)"),
            ("{closure:app.php:7}", "{closure:app.php:…}"),
            ("main::__ANON__[app.pl:23]", "main::__ANON__[app.pl:…]"),
            ("(anonymous namespace)::run(int)", "(anonymous namespace)::run(int)"),
        ] {
            assert_eq!(stable_name(name), stable);
        }
    }
}
