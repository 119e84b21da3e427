//! Reading symbols on a thread of its own while the program runs, so that the rings never wait for a large file.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use tickscope_symbols::{Answer, Request, SymbolReader};
use tickscope_text::share;

use crate::os;
use crate::terminal::Progress;

/// Demanglers and debug information recurse as deep as a name or a chain of inlined calls goes.
const STACK_BYTES: usize = 64 << 20;

pub struct Naming {
    requests: Sender<Vec<Request>>,
    answers: Receiver<Answer>,
    asked: u64,
    done: Arc<AtomicU64>,
    /// Where no thread could be started, the work is done at the end.
    put_off: Option<(SymbolReader, Vec<Request>)>,
}

impl Naming {
    pub fn start(debug_folders: Vec<PathBuf>) -> Self {
        let ((requests, inbox), (outbox, answers)) = (mpsc::channel::<Vec<Request>>(), mpsc::channel());
        let done = Arc::new(AtomicU64::new(0));
        let (counter, mut symbol_reader) = (Arc::clone(&done), SymbolReader::new(debug_folders.clone()));
        let work = move || {
            // Where cores are short, the program and the rings come first.
            os::lower_priority();
            for request in inbox.into_iter().flatten() {
                symbol_reader.handle(request, &mut |answer| _ = outbox.send(answer));
                counter.fetch_add(1, Relaxed);
            }
            // Before the tables are freed, which nobody should have to wait for.
            drop(outbox);
            drop(symbol_reader);
            os::trim_heap();
        };
        let started = std::thread::Builder::new().name("symbols".into()).stack_size(STACK_BYTES).spawn(work);
        let put_off = started.is_err().then(|| (SymbolReader::new(debug_folders), Vec::new()));
        Self { requests, answers, asked: 0, done, put_off }
    }

    pub fn ask(&mut self, requests: Vec<Request>) {
        self.asked += requests.len() as u64;
        match &mut self.put_off {
            Some((_, waiting)) => waiting.extend(requests),
            None if requests.is_empty() => {}
            None => _ = self.requests.send(requests),
        }
    }

    #[cfg(can_record)]
    pub fn answers_so_far(&self) -> impl Iterator<Item = Answer> {
        self.answers.try_iter()
    }

    /// Waits for the rest.
    pub fn finish(self, accept: impl FnMut(Answer)) {
        let mut progress = Progress::new("Reading symbols");
        self.wait(accept, |done| progress.set(done));
    }

    /// For while the program has the terminal.
    #[cfg(can_record)]
    pub fn finish_quietly(self, accept: impl FnMut(Answer)) {
        self.wait(accept, |_| {});
    }

    fn wait(self, mut accept: impl FnMut(Answer), mut progress: impl FnMut(f64)) {
        if let Some((mut symbol_reader, waiting)) = self.put_off {
            return waiting.into_iter().for_each(|request| symbol_reader.handle(request, &mut accept));
        }
        drop(self.requests);
        loop {
            match self.answers.recv_timeout(Duration::from_millis(100)) {
                Ok(answer) => accept(answer),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            progress(share(self.done.load(Relaxed), self.asked));
        }
    }
}
