//! Watching for the title that a process writes over its command line, as the workers of nginx, gunicorn and postgres do.

use tickscope_os::process::Process;
use tickscope_probe::sys;

/// A title is mostly set at the start, so the readings get further apart, up to this.
const LONGEST_REST_NS: u64 = 2_000_000_000;
const MAX_CHARACTERS: usize = 80;

pub(super) struct TitleWatch {
    began_ns: u64,
    due_ns: u64,
    last: String,
}

impl TitleWatch {
    pub fn new() -> Self {
        Self { began_ns: sys::now_ns(), due_ns: 0, last: String::new() }
    }

    /// Returns the title if a reading is due, and finds a new one.
    pub fn poll(&mut self, pid: u32) -> Option<String> {
        let now_ns = sys::now_ns();
        if now_ns < self.due_ns {
            return None;
        }
        self.due_ns = now_ns + ((now_ns - self.began_ns) / 4).min(LONGEST_REST_NS);
        let title = title_in(&String::from_utf8_lossy(&Process::new(pid).command_line()?))?;
        if title == self.last {
            return None;
        }
        self.last.clone_from(&title);
        Some(title)
    }
}

/// A command line ends each argument with one zero. A title is one text, which is padded or is no path.
fn title_in(command_line: &str) -> Option<String> {
    let text = command_line.trim_end_matches(['\0', ' ']);
    let is_padded = command_line.len() > text.len() + 1;
    let is_phrase = text.contains(": ") || (text.contains(' ') && !text.starts_with(['/', '.']));
    if text.contains('\0') || !(is_padded || is_phrase) {
        return None;
    }
    // Some titles go on with the arguments, which can hold secrets.
    let is_argument =
        |word: &&str| word.starts_with('-') || word.contains(['=', '@']) || word.contains("://");
    let words = Vec::from_iter(text.split(' ').take_while(|word| !is_argument(word)));
    let title = String::from_iter(words.join(" ").chars().take(MAX_CHARACTERS));
    (!title.is_empty()).then_some(title)
}

#[cfg(test)]
mod tests {
    use super::title_in;

    #[test]
    fn titles_are_told_from_command_lines_and_lose_their_arguments() {
        for (command_line, title) in [
            ("nginx: worker process\0\0\0\0", Some("nginx: worker process")),
            ("gunicorn: worker [shop:app]\0", Some("gunicorn: worker [shop:app]")),
            ("postgres: walwriter    ", Some("postgres: walwriter")),
            ("redis-server *:6379\0", Some("redis-server *:6379")),
            ("mailer\0\0\0", Some("mailer")),
            ("nginx: master process nginx -g secret\0", Some("nginx: master process nginx")),
            ("worker redis://user:secret@host\0", Some("worker")),
            ("python\0app.py\0", None),
            ("/opt/my app/server\0", None),
            ("ls\0", None),
            ("", None),
        ] {
            assert_eq!(title_in(command_line).as_deref(), title, "{command_line:?}");
        }
    }
}
