//! Holding updates while their places are looked up, and handing them on with the originals in them.

use std::sync::Arc;

use tickscope_format::records::Definition;
use tickscope_recorder::catalog::{OriginalPlace, Reference, ScriptCall, ScriptFunction, ScriptPlace};
use tickscope_recorder::{ProcessId, SampleHeader, Subscriber, Update};
use tickscope_sourcemaps::Rewriter;
use tickscope_wire::event::Frame;

/// Each update, in a few words.
#[derive(Default)]
struct Log(Vec<String>);

impl Subscriber for Log {
    fn accept(&mut self, _: ProcessId, update: &Update<'_>) {
        let mut words = Vec::new();
        if let Update::Sample(_, frames, references) = *update {
            for (id, line) in frames.iter().filter_map(|&frame| Frame(frame).as_interpreted()) {
                words.push(format!("{id}:{line}"));
            }
            for reference in references {
                words.push(match reference {
                    Reference::Definition(function) => format!("defines {}", function.id),
                    Reference::SourceFile(file) => format!("{} {}", file.problem, file.path),
                    other => panic!("{other:?}"),
                });
            }
        }
        self.0.push(if words.is_empty() { "other".into() } else { words.join(", ") });
    }

    fn maintain(&mut self, _: &dyn Fn() -> u64) {}
}

fn frames() -> [u64; 3] {
    [1, 2, 3].map(|id| Frame::interpreted(id, 1).0)
}

#[test]
fn nothing_waits_for_the_worker_and_nothing_overtakes_a_held_sample() {
    let (mut rewriter, mut log, frames) = (Rewriter::default(), Log::default(), frames());
    // The test stands in for a worker that is busy with it.
    let place = Arc::new(ScriptPlace { is_asked: true.into(), ..ScriptPlace::default() });
    let references = [Reference::Script(1, Arc::clone(&place))];
    let plain = || Update::Sample(SampleHeader::default(), &frames[..1], &[]);
    let mapped = || Update::Sample(SampleHeader::default(), &frames, &references);
    for update in [plain(), mapped(), plain(), Update::ProcessEnded(None)] {
        rewriter.accept(ProcessId::NONE, &update, &mut log);
        rewriter.release(&mut log);
    }
    assert_eq!(log.0, ["1:1"]);

    let call = |id, line| (Arc::new(Definition { id, ..Definition::default() }), line);
    place.original.set(OriginalPlace { calls: vec![call(8, 0), call(9, 7)], ..Default::default() }).unwrap();
    rewriter.release(&mut log);
    rewriter.accept(ProcessId::NONE, &mapped(), &mut log);
    let original = "1:1, 8:0, 9:7, 3:1, defines 8, defines 9";
    assert_eq!(log.0, ["1:1", original, "1:1", "other", original]);
}

#[test]
fn a_place_whose_map_is_missing_keeps_its_frame_and_brings_the_note() {
    let (mut rewriter, mut log) = (Rewriter::default(), Log::default());
    let function =
        ScriptFunction { file: "/no/such/a.js".into(), map_url: "a.map".into(), ..Default::default() };
    let call = ScriptCall { function: Arc::new(function), line: 1, column: 1 };
    let place = ScriptPlace { calls: vec![Some(call)], ..ScriptPlace::default() };
    let references = [Reference::Script(2, Arc::new(place))];
    rewriter.accept(
        ProcessId::NONE,
        &Update::Sample(SampleHeader::default(), &frames(), &references),
        &mut log,
    );
    rewriter.finish(&mut log);
    assert_eq!(log.0, ["1:1, 2:1, 3:1, missing /no/such/a.js"]);
}
