//! Reading symbols on a thread of its own while the program runs, so that the rings never wait for a large file.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use tickscope_os::background;
use tickscope_symbols::{Answer, Request, SymbolReader};

pub(crate) struct SymbolizerThread {
    requests: Sender<Vec<Request>>,
    answers: Receiver<Answer>,
    requested: u64,
    handled: Arc<AtomicU64>,
    /// Where no thread could be started, the requests wait here until the end.
    deferred: Option<(SymbolReader, Vec<Request>)>,
}

impl SymbolizerThread {
    pub fn start(debug_folders: &[PathBuf]) -> Self {
        let (requests, inbox) = mpsc::channel::<Vec<Request>>();
        let (outbox, answers) = mpsc::channel();
        let handled = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&handled);
        let mut reader = SymbolReader::new(debug_folders.into());
        let work = move || {
            // Where cores are short, the program and the rings come first.
            background::lower_priority();
            for request in inbox.into_iter().flatten() {
                reader.handle(request, &mut |answer| _ = outbox.send(answer));
                counter.fetch_add(1, Relaxed);
            }
            // Closing the channel first spares `finish` the wait while the tables are freed.
            drop(outbox);
            drop(reader);
            background::trim_heap();
        };
        let started = std::thread::Builder::new()
            .name("symbols".into())
            .stack_size(SymbolReader::STACK_BYTES)
            .spawn(work);
        let deferred = started.is_err().then(|| (SymbolReader::new(debug_folders.into()), Vec::new()));
        Self { requests, answers, requested: 0, handled, deferred }
    }

    pub fn request(&mut self, requests: Vec<Request>) {
        self.requested += requests.len() as u64;
        if let Some((_, waiting)) = &mut self.deferred {
            waiting.extend(requests);
        } else if !requests.is_empty() {
            let _ = self.requests.send(requests);
        }
    }

    pub fn answers_so_far(&self) -> impl Iterator<Item = Answer> {
        self.answers.try_iter()
    }

    /// Waits for the remaining answers.
    pub fn finish(self, mut accept: impl FnMut(Answer), mut progress: impl FnMut(f64)) {
        if let Some((mut reader, waiting)) = self.deferred {
            for request in waiting {
                reader.handle(request, &mut accept);
            }
            return;
        }
        drop(self.requests);
        loop {
            match self.answers.recv_timeout(Duration::from_millis(100)) {
                Ok(answer) => accept(answer),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            progress(self.handled.load(Relaxed) as f64 / self.requested.max(1) as f64);
        }
    }
}
