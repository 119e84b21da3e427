//! Reads the numbers and strings that are arguments of D's templates.

use super::input::Input;

/// A whole source file can be an argument.
const MAX_SHOWN_CHARACTERS: usize = 80;

/// `kind` is the first letter of the value's type, where that is known.
pub(super) fn literal(input: &mut Input<'_>, kind: Option<u8>) -> Option<String> {
    match input.byte()? {
        b'n' => Some("null".into()),
        b'v' => Some("void".into()),
        b'i' => Some(integer(input.digits()?, kind)),
        b'N' => Some(format!("-{}", integer(input.digits()?, kind))),
        b'e' => real(input),
        b'c' => {
            let real_part = real(input)?;
            input.eat("c").then_some(())?;
            Some(format!("{real_part}+{}i", real(input)?))
        }
        b'a' => string(input),
        width @ (b'w' | b'd') => Some(format!("{}{}", string(input)?, char::from(width))),
        _ => None,
    }
}

fn integer(digits: &str, kind: Option<u8>) -> String {
    match (kind, digits.parse().ok().and_then(char::from_u32)) {
        (Some(b'a' | b'u' | b'w'), Some(character)) => format!("{character:?}"),
        (Some(b'b'), _) => (digits != "0").to_string(),
        (Some(b'h' | b't' | b'k'), _) => format!("{digits}u"),
        (Some(b'l'), _) => format!("{digits}L"),
        (Some(b'm'), _) => format!("{digits}uL"),
        _ => digits.into(),
    }
}

fn real(input: &mut Input<'_>) -> Option<String> {
    if let Some(special) = input.choose(&[("NAN", "NaN"), ("INF", "Inf"), ("NINF", "-Inf")]) {
        return Some(special.into());
    }
    let sign = |input: &mut Input<'_>| if input.eat("N") { "-" } else { "" };
    let mantissa_sign = sign(input);
    let (whole, fraction) = input.run_of(u8::is_ascii_hexdigit)?.split_at(1);
    input.eat("P").then_some(())?;
    Some(format!("{mantissa_sign}0x{whole}.{fraction}p{}{}", sign(input), input.digits()?))
}

/// Its length in bytes of UTF-8, an underscore, and those bytes in hexadecimal.
fn string(input: &mut Input<'_>) -> Option<String> {
    let length = input.number()?;
    input.eat("_").then_some(())?;
    let bytes: Option<Vec<_>> = (0..length).map(|_| u8::from_str_radix(input.take(2)?, 16).ok()).collect();
    let mut text = String::from_utf8_lossy(&bytes?).into_owned();
    if let Some((cut, _)) = text.char_indices().nth(MAX_SHOWN_CHARACTERS) {
        text.replace_range(cut.., "…");
    }
    Some(format!("{text:?}"))
}
