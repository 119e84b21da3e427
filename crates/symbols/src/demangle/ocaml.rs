//! Demangles OCaml's names, such as `camlStdlib__List.map_236`: a compilation unit, a name, and a stamp that makes it unique.

pub(super) fn demangle(symbol: &str) -> Option<String> {
    let path = symbol
        .strip_prefix("caml")
        .filter(|path| path.starts_with(|first: char| first.is_ascii_uppercase()))?;
    // A dot has followed the unit since OCaml 5.1.
    let (unit, name) = path.split_once('.').or_else(|| split_at_underscores(path))?;
    // `entry` runs the unit's top level.
    let name = if name == "entry" { name } else { without_stamp(name)? };
    Some(format!("{}.{}", unescaped(unit).replace("__", "."), unescaped(name)))
}

/// Splits at the last pair of underscores that has more than a stamp after it. Any more that follow them begin the name.
fn split_at_underscores(path: &str) -> Option<(&str, &str)> {
    let unstamped = without_stamp(path).unwrap_or(path).trim_end_matches('_');
    let unit = unstamped.rsplit_once("__")?.0.trim_end_matches('_');
    Some((unit, &path[unit.len() + 2..]))
}

fn without_stamp(name: &str) -> Option<&str> {
    let (plain, stamp) = name.rsplit_once('_')?;
    if plain.is_empty() || stamp.parse::<u32>().is_err() {
        return None;
    }
    // Only their stamps tell anonymous functions apart.
    Some(if plain == "fun" { name } else { plain })
}

/// A byte that an assembler would refuse is written as `$` and two hexadecimal digits.
fn unescaped(text: &str) -> String {
    let mut pieces = text.split('$');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(piece.bytes().skip(2))),
            None => bytes.extend([b'$'].into_iter().chain(piece.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_come_out_as_they_were_written() {
        for (symbol, expected) in [
            ("camlMangled__grind_81", "Mangled.grind"),
            ("camlMangled.grind_270", "Mangled.grind"),
            ("camlMangled__$2b$3e_84", "Mangled.+>"),
            ("camlMangled__entry", "Mangled.entry"),
            ("camlStdlib__List__map2_287", "Stdlib.List.map2"),
            ("camlStdlib__Printf__k$27_197", "Stdlib.Printf.k'"),
            ("camlStdlib__Set__seq_of_enum__668", "Stdlib.Set.seq_of_enum_"),
            ("camlStdlib__fun_854", "Stdlib.fun_854"),
            ("camlDune__exe__Main___step_2_17", "Dune.exe.Main._step_2"),
            ("camlDune__exe__Main.a__b_17", "Dune.exe.Main.a__b"),
        ] {
            assert_eq!(demangle(symbol).as_deref(), Some(expected));
        }
    }

    #[test]
    fn the_runtimes_own_names_are_left_alone() {
        for symbol in [
            "caml_call_gc",
            "caml_apply2",
            "camlidl__free_1",
            "camlZip_inflate_2",
            "camlZip__inflate",
            "caml",
        ] {
            assert_eq!(demangle(symbol), None, "{symbol}");
        }
    }
}
