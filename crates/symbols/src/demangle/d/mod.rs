//! Demangles D's names, by the grammar in the language's ABI, into forms such as `shop.Cart!(long).Cart.add(long) const`.
//!
//! A function's result and attributes are left out, as they are for C++.

mod input;
mod parser;
mod values;

use self::parser::{Parser, Repeats};

pub(super) fn demangle(symbol: &str) -> Option<String> {
    let mangled = symbol.strip_prefix("_D")?;
    if mangled == "main" {
        return Some("D main".into());
    }
    // A thunk has the offset that it takes from `this`, and then its target.
    if let Some(thunk) = mangled.strip_prefix("Thn").or_else(|| mangled.strip_prefix("Ti")) {
        let target = thunk.trim_start_matches(|digit: char| digit.is_ascii_digit()).strip_prefix('_')?;
        return Some(format!("thunk to {}", parse(target.strip_prefix('D').unwrap_or(target))?));
    }
    parse(mangled)
}

fn parse(mangled: &str) -> Option<String> {
    // Each step of a chain of ranges can double the length of a name that is written out in full.
    Parser::parse(mangled, Repeats::InFull).or_else(|| Parser::parse(mangled, Repeats::Elided))
}

#[cfg(test)]
mod tests {
    use super::demangle;

    const NAMES: &[(&str, &str)] = &[
        ("_Dmain", "D main"),
        ("_D7mangled__T4MillTlZQi5grindMFNaNbNiNflZv", "mangled.Mill!(long).Mill.grind(long)"),
        ("_D4shop4Cart6__ctorMFNclZSQyQv", "shop.Cart.this(long)"),
        ("_D4shop4Cart5totalMxFZm", "shop.Cart.total() const"),
        ("_D4shop3runFZ5innerMFiZv", "shop.run().inner(int)"),
        ("_D4shop3putFKiJAyaLbMPvZv", "shop.put(ref int, out immutable(char)[], lazy bool, scope void*)"),
        ("_D4shop3putFHiG4dQdZv", "shop.put(double[4][int], double[4])"),
        ("_D4shop4eachFDFiZbPUiYvZv", "shop.each(bool delegate(int), void function(int, ...))"),
        ("_D4shop3logFAiXv", "shop.log(int[]...)"),
        ("_D4shop3logFPUS4shop4CartYvZv", "shop.log(void function(shop.Cart, ...))"),
        ("_D4shop__T1fVii3VlN4Vbi1Vai97Z1fFZv", "shop.f!(3, -4L, true, 'a').f()"),
        ("_D4shop__T1fVAyaa2_6869VAiA2i1i2Z1fFZv", "shop.f!(\"hi\", [1, 2]).f()"),
        ("_D4shop__T1fVHiiA1i1i2VS4shop1PS2i1nZ1fFZv", "shop.f!([1:2], shop.P(1, null)).f()"),
        ("_D4shop__T1fVde18PN1Z1fFZv", "shop.f!(0x1.8p-1).f()"),
        ("_D4shop__T3mapS_D4shop4lessFiZbZ3mapFZv", "shop.map!(shop.less(int)).map()"),
        ("_DThn16_4shop4Cart3addMFiZv", "thunk to shop.Cart.add(int)"),
        ("_DTi16_D4shop4Cart3addMFiZv", "thunk to shop.Cart.add(int)"),
    ];

    #[test]
    fn names_come_out_as_they_were_written() {
        for &(symbol, expected) in NAMES {
            assert_eq!(demangle(symbol).as_deref(), Some(expected), "{symbol}");
        }
    }

    #[test]
    fn what_is_no_name_is_refused() {
        let deep = format!("_D1fF{}iZv", "P".repeat(100_000));
        for symbol in [
            "_DYNAMIC",
            "_D",
            "_D9short",
            "_D1fFiZvmore",
            "_D1fFQaZv",
            "_D1a__T1bVxQbZ",
            "_D1é",
            "_D99999999999999999999f",
            &deep,
        ] {
            assert_eq!(demangle(symbol), None, "{symbol}");
        }
    }

    #[test]
    fn a_damaged_name_causes_no_panic() {
        for (symbol, _) in NAMES {
            for at in 2..symbol.len() {
                demangle(&symbol[..at]);
                for other in ["Q", "Qb", "9", "Z", "N", "é"] {
                    demangle(&format!("{}{other}{}", &symbol[..at], &symbol[at + 1..]));
                }
            }
        }
    }

    #[test]
    fn a_name_that_doubles_at_each_step_stays_short() {
        // Each parameter is a map from the one before it to the one before it.
        let name = demangle(&format!("_D1fFG100i{}Zv", "HQgQi".repeat(60))).unwrap();
        assert_eq!(name, format!("f(int[100]{})", ", …[…]".repeat(60)));
    }
}
