//! This file finds the runtimes in each process, and says what part each region of code plays beside them.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::Contents;
use tickscope_text::file_name;

use super::code::{CodeKind, Function, Region};
use super::regions::Named;
use super::runtimes::{PROGRAM_FUNCTIONS, RUNTIMES, Runtime, STAND_INS, SYSTEM_MODULES};

/// No real module holds more interpreters. The bound keeps a made-up recording from taking quadratic time.
const MAX_INTERPRETERS_IN_MODULE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// Folded wherever it is in a stack that has guest frames.
    Machinery,
    /// Folded only on the way from the root to the first guest frame, and only if no host's code is on that way.
    Launcher,
    Guest,
    /// A host, a library or an extension, or any code in a process with no known runtime.
    Other,
}

/// A runtime in one process.
struct Found {
    runtime: &'static Runtime,
    /// The modules that hold an interpreter, or `None` for a runtime whose functions are known in any module.
    modules: Option<FxHashSet<u32>>,
}

/// The role of each region, or nothing if no process has a known runtime.
pub(super) fn of_regions(contents: &Contents, named: &Named<'_>) -> Vec<Role> {
    let found = find_runtimes(contents, named);
    if found.is_empty() {
        return Vec::new();
    }
    let mut source_files = vec![""; named.regions.len()];
    for site in &named.sites {
        source_files[site.region as usize] = named.locations[site.location as usize].calls[0].file;
    }
    let stems = Vec::from_iter(contents.modules.iter().map(|module| stem(&module.path)));
    let mut roles = Vec::with_capacity(named.regions.len());
    for (region, source_file) in named.regions.iter().zip(source_files) {
        let function = &named.functions[region.function as usize];
        let in_process = found.range((region.process, 0)..=(region.process, usize::MAX));
        let opinions = in_process.map(|(_, found)| match function.module {
            Some(module) => found.role_of_native(function, module, stems[module as usize], source_file),
            None => found.role_of_generated(function, region),
        });
        roles.push(opinions.min().unwrap_or(Role::Other));
    }
    roles
}

/// The runtimes, by process and by index in [`RUNTIMES`].
fn find_runtimes(contents: &Contents, named: &Named<'_>) -> BTreeMap<(u32, usize), Found> {
    let mut found = BTreeMap::new();
    let mut by_address = BTreeMap::new();
    for interpreter in contents.interpreters.iter().filter(|interpreter| interpreter.refusal.is_empty()) {
        if let Some(index) = RUNTIMES.iter().position(|runtime| runtime.name == interpreter.name) {
            let modules = Some(FxHashSet::default());
            found.insert((interpreter.process, index), Found { runtime: &RUNTIMES[index], modules });
            by_address.insert((interpreter.process, interpreter.address), index);
        }
    }
    for load in &contents.loads {
        let module = &contents.modules[load.module as usize];
        let [start, end] = [module.start, module.end].map(|address| address.wrapping_add(load.bias));
        let inside = by_address.range((load.process, start)..(load.process, end.max(start)));
        for (_, &index) in inside.take(MAX_INTERPRETERS_IN_MODULE) {
            if let Some(Found { modules: Some(modules), .. }) = found.get_mut(&(load.process, index)) {
                modules.insert(load.module);
            }
        }
    }

    // A runtime that links the library has itself chosen the frames that it shows.
    if contents.start.origin == "library" {
        return found;
    }
    let mut signs = FxHashMap::default();
    for (number, function) in (0..).zip(&named.functions) {
        if let Some(index) = RUNTIMES.iter().position(|runtime| is_listed(&function.name, runtime.signs)) {
            signs.insert(number, index);
        }
    }
    for region in &named.regions {
        if let Some(&index) = signs.get(&region.function) {
            found.insert((region.process, index), Found { runtime: &RUNTIMES[index], modules: None });
        }
    }
    found
}

impl Found {
    fn role_of_native(&self, function: &Function<'_>, module: u32, stem: &str, source_file: &str) -> Role {
        let runtime = self.runtime;
        let name = qualified_name(&function.name);
        let is_program = is_listed(stem, runtime.programs);
        let may_hold_runtime = self.modules.as_ref().is_none_or(|modules| modules.contains(&module));
        let is_machinery = || {
            is_listed(stem, runtime.modules)
                || runtime.functions.iter().any(|list| is_listed(name, list))
                || is_listed(source_file, runtime.files)
                || is_listed(file_name(source_file), runtime.files)
                || (is_program && (has_no_symbol(&function.name) || is_listed(name, PROGRAM_FUNCTIONS)))
        };
        if may_hold_runtime && is_machinery() {
            Role::Machinery
        } else if is_program || is_listed(stem, SYSTEM_MODULES) {
            Role::Launcher
        } else {
            Role::Other
        }
    }

    fn role_of_generated(&self, function: &Function<'_>, region: &Region<'_>) -> Role {
        if region.kind == CodeKind::Unknown {
            return if self.runtime.has_nameless_code { Role::Machinery } else { Role::Other };
        }
        // Under `--split-tiers` the function's name has the tier after it.
        let name = function.name.strip_suffix(&format!(" [{}]", region.tier)).unwrap_or(&function.name);
        if is_listed(name, STAND_INS) {
            Role::Launcher
        } else if region.code.is_some() && (self.runtime.is_stub)(name, function.file, region.tier) {
            Role::Machinery
        } else {
            Role::Guest
        }
    }
}

/// Such a function is called by its module and its address, as in `node+0x1f00`.
fn has_no_symbol(name: &str) -> bool {
    name.contains("+0x")
}

/// `dart::Foo::Bar` of `void dart::Foo::Bar<int>(int)`, and `f` of the compiler's copy `f.isra.0`.
fn qualified_name(name: &str) -> &str {
    let head = name.split(['(', '<', '.']).next().unwrap_or(name);
    head.trim_end().rsplit(' ').next().unwrap_or(head)
}

/// `libpython` of `/usr/lib/libpython3.13t.so.1.0`. A digit that a word follows, as in `lua2json`, is no version.
fn stem(path: &str) -> &str {
    let name = file_name(path);
    let name = name.split('.').next().unwrap_or(name);
    let Some(digit) = name.find(|character: char| character.is_ascii_digit()) else { return name };
    let after = name[digit..].trim_start_matches(|character: char| character.is_ascii_digit());
    if after.chars().take_while(char::is_ascii_alphabetic).count() > 2 {
        return name;
    }
    name[..digit].trim_end_matches('-')
}

fn is_listed(text: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|pattern| matches(text, pattern))
}

fn matches(text: &str, pattern: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return text == pattern };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(mut text) = text.strip_prefix(first).and_then(|text| text.strip_suffix(last)) else {
        return false;
    };
    for part in middle.split('*') {
        let Some((_, after)) = text.split_once(part) else { return false };
        text = after;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_goes_by_its_name_without_version() {
        for (path, expected) in [
            ("/usr/lib/libpython3.13t.so.1.0", "libpython"),
            ("/usr/sbin/php-fpm8.2", "php-fpm"),
            ("/lib/libruby-3.1.so.3.1.2", "libruby"),
            ("/bin/luajit-2.1.0-beta3", "luajit"),
            ("/bin/perl5.36-x86_64-linux-gnu", "perl"),
            ("/lib/libc.so.6", "libc"),
            ("/bin/lua2json", "lua2json"),
            ("/bin/python-server", "python-server"),
        ] {
            assert_eq!(stem(path), expected);
        }
    }

    #[test]
    fn a_function_goes_by_its_own_namespace_and_not_by_those_of_its_parameters() {
        for (name, expected) in [
            ("void dart::Store<dart::A, dart::B>", "dart::Store"),
            ("non-virtual thunk to node::Stream::Read(int)", "node::Stream::Read"),
            ("Print(int, v8::Local<v8::Value>)", "Print"),
            ("v8::internal::(anonymous namespace)::Invoke(int)", "v8::internal::"),
            ("luaV_execute.cold", "luaV_execute"),
        ] {
            assert_eq!(qualified_name(name), expected);
        }
    }

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(matches("/src/Objects/listobject.c", "*Objects/*object.c") && matches("uv_", "uv_*"));
        assert!(!matches("/src/listobject.c", "*Objects/*object.c") && !matches("aba", "ab*ba"));
        assert!(!matches("lua_calls", "lua_call"));
    }
}
