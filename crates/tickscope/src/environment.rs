//! Settings from `TICKSCOPE_*` variables.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;
use std::sync::LazyLock;

use tickscope_symbols::SymbolReader;
use tickscope_text::{inert, parse_size};

use crate::{Clock, CodeLog, Engine, Error, Format, Options, Result};

const SWITCH: [(&str, bool); 6] =
    [("1", true), ("true", true), ("on", true), ("0", false), ("false", false), ("off", false)];

/// A setuid program must not let its caller choose where it writes.
fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty() && !tickscope_os::is_privileged())
}

fn parsed<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(value) = variable(name) else { return Ok(None) };
    let value = value.to_string_lossy();
    let wrong = || Error::invalid(format!("{name} is '{}'; give {expected}", inert(&value)));
    parse(value.trim()).map(Some).ok_or_else(wrong)
}

fn number<T: FromStr>(name: &str) -> Result<Option<T>> {
    parsed(name, "a whole number", |text| text.parse().ok())
}

fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
    let find = |text: &str| {
        choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
    };
    parsed(name, &format!("one of {}", names.join(", ")), find)
}

pub(crate) fn asks_for_a_session() -> Result<bool> {
    Ok(choice("TICKSCOPE_PROFILE", &SWITCH)?.unwrap_or_else(|| variable("TICKSCOPE_DIR").is_some()))
}

pub(crate) fn code_logs() -> Vec<Result<CodeLog>> {
    let list = variable("TICKSCOPE_CODE_LOGS").unwrap_or_default().to_string_lossy().into_owned();
    let mut names: Vec<String> =
        list.split([',', ' ']).filter(|name| !name.is_empty()).map(str::to_ascii_lowercase).collect();
    names.sort();
    names.dedup();
    let unknown = |name: &str| {
        Error::invalid(format!(
            "TICKSCOPE_CODE_LOGS has '{name}'; give some of {}",
            CodeLog::NAMED.map(|(name, _)| name).join(", ")
        ))
    };
    names
        .iter()
        .map(|name| {
            CodeLog::NAMED
                .iter()
                .find(|(known, _)| known == name)
                .map(|&(_, log)| log)
                .ok_or_else(|| unknown(name))
        })
        .collect()
}

pub(crate) fn code_log_folder() -> std::path::PathBuf {
    variable("TICKSCOPE_CODE_LOG_DIR").unwrap_or_default().into()
}

pub(crate) fn symbol_reader() -> SymbolReader {
    SymbolReader::with_listed(Vec::new(), variable(SymbolReader::VARIABLE))
}

pub(crate) fn traces_class(name: &str) -> bool {
    static NAMES: LazyLock<OsString> =
        LazyLock::new(|| variable("TICKSCOPE_TRACE_CLASSES").unwrap_or_default());
    NAMES.to_string_lossy().lines().any(|line| line == name)
}

impl Options {
    /// Replaces each setting whose variable is set. A setuid program ignores them.
    ///
    /// | Variable | Values |
    /// |---|---|
    /// | `TICKSCOPE_RATE`, `TICKSCOPE_DEPTH` | A number |
    /// | `TICKSCOPE_CLOCK` | `cpu`, `wall` |
    /// | `TICKSCOPE_ENGINE` | `auto`, `perf`, `cpu-timer`, `interrupter` |
    /// | `TICKSCOPE_ISOLATES_ONLY` | `1`, `0` |
    /// | `TICKSCOPE_HEAP_INTERVAL` | A number of bytes, such as `512K` |
    /// | `TICKSCOPE_HEAP_BLOCKS` | A number |
    /// | `TICKSCOPE_CPU` | `1`, `0` |
    /// | `TICKSCOPE_WINDOW`, `TICKSCOPE_WINDOW_PER_ISOLATE` | A number of samples |
    /// | `TICKSCOPE_DIR` | The [`directory`](Self::directory) |
    /// | `TICKSCOPE_FORMAT` | `tks`, `folded`, `flamegraph`, `pprof`, `chrome`, `cpuprofile`, `speedscope`, `firefox`, `profile-json`, `html` |
    pub fn with_env(mut self) -> Result<Self> {
        fn set<T>(options: &mut Options, value: Option<T>, setter: fn(Options, T) -> Options) {
            *options = value.into_iter().fold(std::mem::take(options), setter);
        }
        let engines = [
            ("auto", Engine::Auto),
            ("perf", Engine::Perf),
            ("cpu-timer", Engine::CpuTimer),
            ("interrupter", Engine::Interrupter),
        ];
        set(&mut self, number("TICKSCOPE_RATE")?, Self::rate);
        set(&mut self, number("TICKSCOPE_DEPTH")?, Self::depth);
        set(
            &mut self,
            choice("TICKSCOPE_CLOCK", &[("cpu", Clock::Cpu), ("wall", Clock::Wall)])?,
            Self::clock,
        );
        set(&mut self, choice("TICKSCOPE_ENGINE", &engines)?, Self::engine);
        set(&mut self, choice("TICKSCOPE_ISOLATES_ONLY", &SWITCH)?, Self::isolates_only);
        set(
            &mut self,
            parsed("TICKSCOPE_HEAP_INTERVAL", "a number of bytes, such as 512K", parse_size)?,
            Self::heap_interval,
        );
        set(&mut self, number("TICKSCOPE_HEAP_BLOCKS")?, Self::heap_blocks);
        set(&mut self, choice("TICKSCOPE_CPU", &SWITCH)?, Self::cpu);
        set(&mut self, number("TICKSCOPE_WINDOW")?, Self::window);
        set(&mut self, number("TICKSCOPE_WINDOW_PER_ISOLATE")?, Self::window_per_isolate);
        set(&mut self, variable("TICKSCOPE_DIR"), Self::directory);
        set(
            &mut self,
            choice("TICKSCOPE_FORMAT", &Format::ALL.map(|format| (format.name(), format)))?,
            Self::format,
        );
        Ok(self)
    }
}

pub(crate) fn say(message: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("tickscope: {}\n", inert(&message.to_string())).as_bytes());
}

pub(crate) fn trace(message: impl fmt::Display) {
    static IS_ON: LazyLock<bool> =
        LazyLock::new(|| choice("TICKSCOPE_TRACE", &SWITCH).map_or(true, |on| on == Some(true)));
    if *IS_ON {
        say(message);
    }
}
