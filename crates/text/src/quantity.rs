//! Writes counts, times, sizes and shares for people, and reads sizes from them.

/// A number with its thousands set apart, as in 1,234,567.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// A count and its noun, as in "1 thread" and "2 threads".
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

/// An amount to three figures, in the smallest of `units` that allows it. Each unit is `step` times the one before.
fn scaled(amount: u64, step: f64, units: &[&str]) -> String {
    let mut value = amount as f64;
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = if unit == 0 || value >= 99.95 {
        0
    } else if value >= 9.995 {
        1
    } else {
        2
    };
    format!("{value:.decimals$} {}", units[unit])
}

/// A time to three figures, as in "12.3 ms".
pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "µs", "ms", "s"])
}

/// A size to three figures, as in "1.50 MiB".
pub fn size(bytes: u64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

/// Reads a whole number of bytes, which can end in `K`, `M` or `G`, alone or with `B` or `iB`. All are powers of 1,024.
pub fn parse_size(text: &str) -> Option<u64> {
    let (digits, unit) =
        text.split_at(text.find(|character: char| !character.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match &*unit.trim_start().to_ascii_lowercase() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// The fraction that `part` is of `whole`, or zero if there is no whole.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// A share as a percentage, which is never 100.0% for less than the whole.
pub fn percent(part: u64, whole: u64) -> String {
    let value = 100.0 * share(part, whole);
    format!("{:.1}%", if part < whole { value.min(99.9) } else { value })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_naturally() {
        let durations = [0, 999, 1_000, 999_600, 12_345_678, 4_321_000_000_000].map(duration);
        assert_eq!(durations, ["0 ns", "999 ns", "1.00 µs", "1.00 ms", "12.3 ms", "4321 s"]);
        assert_eq!([12, 1234, 1_234_567].map(count), ["12", "1,234", "1,234,567"]);
        assert_eq!([counted(1, "process"), counted(2, "process")], ["1 process", "2 processes"]);
        assert_eq!([percent(9999, 10_000), percent(1, 1), percent(0, 0)], ["99.9%", "100.0%", "0.0%"]);
    }
}
