//! This file finds the part of a command line that is safe to share: the program, and the script that it runs.
//!
//! Any other word can be a password, so a word is kept only where it can be nothing but a script's name.

/// How the names of interpreters' files begin. A version may follow.
const INTERPRETERS: [&str; 22] = [
    "python", "pypy", "node", "nodejs", "deno", "bun", "ruby", "perl", "php", "lua", "luajit", "java",
    "dart", "sh", "bash", "dash", "zsh", "ksh", "tclsh", "julia", "Rscript", "dotnet",
];
const SCRIPT_SUFFIXES: [&str; 17] = [
    "py", "pyz", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "lua", "jar", "java", "dart", "sh", "tcl",
    "jl", "dll",
];

fn is_interpreter(program: &str) -> bool {
    let name = program.rsplit(['/', '\\']).next().unwrap_or(program);
    let is_version =
        |rest: &str| rest.is_empty() || rest.starts_with(|next: char| next.is_ascii_digit() || next == '.');
    INTERPRETERS.iter().any(|interpreter| name.strip_prefix(interpreter).is_some_and(is_version))
}

/// Whether a word is a name, and not a setting, an address or a piece of code.
fn is_plain_name(word: &str) -> bool {
    !word.starts_with('-') && word.chars().all(|next| next.is_alphanumeric() || "/\\._-+~ ".contains(next))
}

fn has_script_suffix(word: &str) -> bool {
    word.rsplit_once('.').is_some_and(|(_, suffix)| SCRIPT_SUFFIXES.contains(&suffix))
}

pub fn program_and_script(command: &[String]) -> Vec<String> {
    let Some((program, arguments)) = command.split_first() else { return Vec::new() };
    let script = if is_interpreter(program) { script_in(arguments) } else { &[] };
    [program].into_iter().chain(script).cloned().collect()
}

fn script_in(arguments: &[String]) -> &[String] {
    for (index, word) in arguments.iter().enumerate() {
        let before = index.checked_sub(1).map(|before| &*arguments[before]);
        match before {
            Some("-m" | "-jar") if is_plain_name(word) => return &arguments[index - 1..=index],
            // Code on the command line takes the place of a script, and all that follows is its arguments.
            Some("-c" | "-e" | "-E" | "-p" | "-" | "--eval" | "--print") => return &[],
            // These take a file that is not the script.
            Some("-r" | "--require" | "--import" | "--loader" | "-cp" | "-classpath") => {}
            // After an option, a word may be that option's value.
            _ if is_plain_name(word) && (before.is_none() || has_script_suffix(word)) => {
                return &arguments[index..=index];
            }
            _ => {}
        }
    }
    &[]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_program_and_its_script_are_kept() {
        for (command, shown) in [
            ("", ""),
            ("mysql -u root secret", "mysql"),
            ("env KEY=secret python app.py", "env"),
            ("shred secret.py", "shred"),
            ("/usr/bin/python3.13 manage secret", "/usr/bin/python3.13 manage"),
            ("python -u -W error src/app.py secret.py", "python src/app.py"),
            ("python -u tool secret", "python"),
            ("python -m http.server secret", "python -m http.server"),
            ("python -c pass secret.py", "python"),
            ("perl -e $x -- --password=secret", "perl"),
            ("perl -ne secret", "perl"),
            ("node --token secret -r setup.js app.js secret", "node app.js"),
            ("node https://user:secret@host/app.js", "node"),
            ("java -Dkey=secret.jar -jar app.jar secret", "java -jar app.jar"),
            ("java -cp lib.jar Main secret", "java"),
        ] {
            let words = Vec::from_iter(command.split_whitespace().map(String::from));
            assert_eq!(program_and_script(&words).join(" "), shown);
        }
    }
}
