//! Turns a linker's name for a function into the one that a programmer wrote.

mod d;
mod ocaml;

/// What compilers append to the parts and copies of a function that they make.
const CLONE_MARKS: [&str; 9] =
    ["cold", "part", "isra", "constprop", "lto_priv", "localalias", "llvm", "__uniq", "specialized"];

pub(super) fn readable(symbol: &str) -> String {
    // glibc marks its internal aliases like this.
    let symbol = without_suffixes(symbol.strip_prefix("__GI_").unwrap_or(symbol));
    if let Some(target) = symbol.strip_suffix("@plt") {
        return readable(target) + "@plt";
    }
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        let name = d::demangle(symbol).or_else(|| ocaml::demangle(symbol)).or_else(|| msvc(symbol));
        return name.unwrap_or_else(|| symbol.to_owned());
    }
    // Rust's older names are also valid C++ ones, and only their hash tells them apart.
    let rust = rustc_demangle::try_demangle(symbol).ok().map(|name| (format!("{name:#}"), name.to_string()));
    match rust {
        Some((plain, with_hash)) if plain != with_hash || symbol.starts_with("_R") => plain,
        _ => cpp(symbol).unwrap_or_else(|| symbol.to_owned()),
    }
}

fn cpp(symbol: &str) -> Option<String> {
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
}

#[cfg(windows)]
fn msvc(symbol: &str) -> Option<String> {
    use msvc_demangler::DemangleFlags;

    if !symbol.starts_with('?') {
        return None;
    }
    let flags = DemangleFlags::NO_FUNCTION_RETURNS
        | DemangleFlags::NO_ACCESS_SPECIFIERS
        | DemangleFlags::NO_MS_KEYWORDS
        | DemangleFlags::NO_MEMBER_TYPE
        | DemangleFlags::NO_CLASS_TYPE
        | DemangleFlags::SPACE_AFTER_COMMA;
    msvc_demangler::demangle(symbol, flags).ok()
}

#[cfg(not(windows))]
fn msvc(_symbol: &str) -> Option<String> {
    None
}

/// Drops a symbol's version, as in `@GLIBC_2.14`, and its clone marks, as in `.part.0`.
fn without_suffixes(symbol: &str) -> &str {
    let is_mark = |part: &str| CLONE_MARKS.contains(&part);
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let name =
        symbol.split_once('@').filter(|(_, version)| *version != "plt").map_or(symbol, |(name, _)| name);
    let suffix_at = name.match_indices('.').map(|(at, _)| at).find(|&at| {
        let mut parts = name[at + 1..].split('.');
        at > 0 && parts.next().is_some_and(is_mark) && parts.all(|part| is_mark(part) || is_number(part))
    });
    &name[..suffix_at.unwrap_or(name.len())]
}

#[cfg(test)]
mod tests {
    use super::readable;

    #[test]
    fn names_come_out_as_they_were_written() {
        for (symbol, expected) in [
            ("main", "main"),
            ("parse.constprop.0.isra.0", "parse"),
            ("grow.cold", "grow"),
            ("__GI___libc_write", "__libc_write"),
            ("runtime.mallocgc", "runtime.mallocgc"),
            ("main.part.run", "main.part.run"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_Znwm@plt", "operator new(unsigned long)@plt"),
            ("_ZN2vm4Heap5sweepEi.part.0", "vm::Heap::sweep(int)"),
            ("_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
            ("_D2vm4Heap5sweepMFiZv.part.0", "vm.Heap.sweep(int)"),
            ("camlHeap.part_12", "Heap.part"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(readable(symbol), expected);
        }
    }
}
