//! The thread that finds the originals of places. A large map takes seconds to read, and the rings cannot wait that long.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use rustc_hash::FxHashMap;
use tickscope_format::records::Definition;
use tickscope_os::process::Process;
use tickscope_recorder::ProcessId;
use tickscope_recorder::catalog::{CodeSite, ORIGINAL_FUNCTION_IDS, OriginalPlace, ScriptPlace};

use super::mapper::{Answer, SourceMaps};
use super::types::OriginalCall;

/// Past this many, the functions are forgotten, and any that is met again gets another id.
const MAX_FUNCTIONS: usize = 1 << 18;

pub(super) enum Request {
    /// The thread sets the place's original, whatever happens.
    Find {
        process: ProcessId,
        pid: u32,
        place: Arc<ScriptPlace>,
    },
    Forget(ProcessId),
}

/// The thread ends when the sender is dropped. If it cannot be started, every `send` fails.
pub(super) fn start() -> Sender<Vec<Request>> {
    let (sender, requests) = channel();
    _ = std::thread::Builder::new().name("source maps".into()).spawn(|| Worker::default().serve(requests));
    sender
}

#[derive(Default)]
struct Worker {
    maps: SourceMaps,
    /// By name, file and first line.
    functions: FxHashMap<(String, String, u32), Arc<Definition>>,
    ids_used: u32,
}

impl Worker {
    fn serve(mut self, requests: Receiver<Vec<Request>>) {
        for request in requests.into_iter().flatten() {
            match request {
                Request::Find { process, pid, place } => {
                    // Samples wait for the answer, so a panic on some map must not leave them without one.
                    let found = catch_unwind(AssertUnwindSafe(|| self.find(process, pid, &place)));
                    _ = place.original.set(found.unwrap_or_default());
                }
                Request::Forget(process) => self.maps.forget(process),
            }
        }
    }

    fn find(&mut self, process: ProcessId, pid: u32, place: &ScriptPlace) -> OriginalPlace {
        let program = Process::new(pid);
        let (mut calls, mut files) = (Vec::new(), Vec::new());
        for (index, call) in place.calls.iter().enumerate() {
            let answer =
                call.as_ref().map_or_else(Answer::default, |call| self.maps.look_up(process, &program, call));
            if answer.calls.is_empty() {
                calls.extend(place.site.as_ref().and_then(|site| site.calls.get(index).cloned()));
            }
            calls.extend(answer.calls.into_iter().map(|call| self.define(call)));
            files.extend(answer.files);
        }
        let Some(site) = &place.site else { return OriginalPlace { site: None, calls, files } };
        if let Some((function, _)) = calls.first() {
            site.code.original.get_or_init(|| Arc::clone(function));
        }
        let site =
            CodeSite { code: Arc::clone(&site.code), offset: site.offset, calls, ..CodeSite::default() };
        OriginalPlace { site: Some(Arc::new(site)), calls: Vec::new(), files }
    }

    fn define(
        &mut self,
        OriginalCall { name, file, first_line, line }: OriginalCall,
    ) -> (Arc<Definition>, u32) {
        if self.functions.len() > MAX_FUNCTIONS {
            self.functions.clear();
        }
        let function =
            self.functions.entry((name, file, first_line)).or_insert_with_key(|(name, file, _)| {
                let id = ORIGINAL_FUNCTION_IDS.start + self.ids_used;
                self.ids_used = (self.ids_used + 1) % ORIGINAL_FUNCTION_IDS.len() as u32;
                let texts = vec![name.clone(), file.clone()];
                Arc::new(Definition { id: id.into(), texts, line: first_line, ..Definition::default() })
            });
        (Arc::clone(function), line)
    }
}
