//! The command line, which `../help.txt` explains.

use std::time::Duration;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Command {
    #[default]
    Sample,
    Step,
    Save,
}

#[derive(Default)]
pub struct Options {
    pub command: Command,
    pub after: Duration,
    pub containing: Vec<String>,
    pub count: u64,
    pub interval: Duration,
    pub shows_native: bool,
    pub samples_waiting: bool,
    pub sees_all_symbols: bool,
    pub output: String,
    pub hidden: Vec<String>,
    pub saves_refusal: bool,
    pub saves_tables: bool,
    /// The program and its arguments.
    pub program: Vec<String>,
}

impl Options {
    pub fn parse(arguments: &[String]) -> Result<Self, String> {
        let mut arguments = arguments.iter().cloned();
        let (command, count) = match arguments.next().as_deref() {
            Some("sample") => (Command::Sample, 2000),
            Some("step") => (Command::Step, 20_000),
            Some("save") => (Command::Save, 1),
            _ => return Err("the command must be sample, step or save; see --help".into()),
        };
        let mut options = Self { command, count, interval: Duration::from_micros(500), ..Self::default() };
        while let Some(name) = arguments.next() {
            let mut value = || arguments.next().ok_or(format!("{name} needs a value"));
            let number =
                |text: String| text.parse().map_err(|_| format!("{name} needs a number, not {text}"));
            match name.as_str() {
                "--after-ms" => options.after = Duration::from_millis(number(value()?)?),
                "--containing" => options.containing.push(value()?),
                "--count" => options.count = number(value()?)?,
                "--interval-us" => options.interval = Duration::from_micros(number(value()?)?),
                "--native" => options.shows_native = true,
                "--waiting" => options.samples_waiting = true,
                "--all-symbols" => options.sees_all_symbols = true,
                "-o" if command == Command::Save => options.output = value()?,
                "--hide" if command == Command::Save => options.hidden.push(value()?),
                "--refused" if command == Command::Save => options.saves_refusal = true,
                "--tables" if command == Command::Save => options.saves_tables = true,
                "--" => options.program = arguments.by_ref().collect(),
                _ => return Err(format!("unexpected argument {name}; see --help")),
            }
        }
        if options.program.is_empty() {
            return Err("give the program after --".into());
        }
        if command == Command::Save && options.output.is_empty() {
            return Err("save needs -o FILE".into());
        }
        Ok(options)
    }
}
