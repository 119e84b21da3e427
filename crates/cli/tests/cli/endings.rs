//! However the program or the profiler ends, what was recorded is there.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use tickscope_testkit::{Ran, Run, Sandbox, Scratch, assert_near, in_parallel, signal, wait_until};

use crate::built;
use crate::service::Service;

/// A recording of a program that has done its work and waits for its input to end.
pub struct Waiting {
    pub recorder: Child,
    pub output: BufReader<std::process::ChildStdout>,
    pub so_far: Ran,
}

fn as_a_shell_gives(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
}

impl Waiting {
    pub fn start(command: &mut Command) -> Self {
        let mut recorder =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (mut output, mut stdout) = (BufReader::new(recorder.stdout.take().unwrap()), String::new());
        while !stdout.ends_with("ready\n") {
            assert_ne!(output.read_line(&mut stdout).unwrap(), 0);
        }
        Self { recorder, output, so_far: Ran { status: 0, stdout, stderr: String::new() } }
    }

    pub fn let_go(mut self) -> Ran {
        drop(self.recorder.stdin.take());
        self.output.read_to_string(&mut self.so_far.stdout).unwrap();
        Ran { status: as_a_shell_gives(self.recorder.wait().unwrap()), ..self.so_far }
    }

    fn wait_for_status(mut self) -> Ran {
        let _input = self.recorder.stdin.take();
        Ran { status: as_a_shell_gives(self.recorder.wait().unwrap()), ..self.so_far }
    }
}

#[track_caller]
fn assert_whole(scratch: &Scratch, ran: &Ran, status: i32) {
    assert_eq!(ran.status, status, "{ran:?}");
    assert_near("work", scratch.folded("").directly(&["main", "work"]), ran.truth("work"), 0.10);
    assert_eq!(scratch.quality()["complete"], true);
}

#[test]
fn any_ending_of_the_program_leaves_a_whole_profile_and_its_status() {
    let scratch = built("endings.c");
    for (how, status) in [("exit", 3), ("_exit", 4), ("abort", 134), ("crash", 139), ("kill", 137)] {
        let ran = scratch.tickscope("record -- ./endings").arg(how).limited(libc::RLIMIT_CORE, 0).run();
        assert_whole(&scratch, &ran, status);
        for words in ["spin", "samples per CPU-second", "100.0% whole", "tickscope.tks", "tickscope report"] {
            assert!(ran.stderr.contains(words), "no '{words}' in {}", ran.stderr);
        }
    }
}

#[test]
fn signals_sent_to_the_profiler_reach_the_program() {
    let scratch = built("endings.c");
    for number in [libc::SIGTERM, libc::SIGUSR1] {
        let waiting = Waiting::start(&mut scratch.tickscope("record -- ./endings wait"));
        signal(waiting.recorder.id(), number);
        assert_whole(&scratch, &waiting.wait_for_status(), 128 + number);
    }
}

fn on_a_terminal(mut command: Command) -> (Waiting, File) {
    let (mut keyboard, mut terminal) = (0, 0);
    // SAFETY: the pointers are to locals, the descriptors are new, and the closure's calls are safe after a fork.
    unsafe {
        assert_eq!(
            libc::openpty(
                &mut keyboard,
                &mut terminal,
                std::ptr::null_mut(),
                std::ptr::null(),
                std::ptr::null()
            ),
            0
        );
        command.pre_exec(move || {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            libc::setsid();
            libc::ioctl(terminal, libc::TIOCSCTTY, 0);
            Ok(())
        });
        (Waiting::start(&mut command), File::from_raw_fd(keyboard))
    }
}

#[test]
fn control_c_reaches_the_program_once() {
    let scratch = built("endings.c");
    let (waiting, mut keyboard) = on_a_terminal(scratch.tickscope("record -- ./endings wait"));
    keyboard.write_all(b"\x03").unwrap();
    assert_whole(&scratch, &waiting.wait_for_status(), 130);

    let (waiting, mut keyboard) = on_a_terminal(scratch.tickscope("record -- ./endings catch"));
    keyboard.write_all(b"\x03").unwrap();
    let ran = waiting.let_go();
    assert_whole(&scratch, &ran, 0);
    assert_eq!(ran.truth("caught"), 1);
}

#[test]
fn the_program_outlives_a_killed_profiler_and_the_recording_opens() {
    let scratch = built("endings.c");
    let waiting = Waiting::start(&mut scratch.tickscope("record --rate 10000 -- ./endings wait"));
    let truth = waiting.so_far.truth("work");
    wait_until("the work is on disk", || scratch.folded("").through(&["work"]) > truth * 9 / 10);
    signal(waiting.recorder.id(), libc::SIGKILL);
    let ran = waiting.let_go();
    assert!(ran.truth("afterwards") > 0 && ran.truth("caught") == 0);
    assert_near("work", scratch.folded("").through(&["main", "work"]), truth, 0.10);
    assert!(scratch.tickscope("report").succeeds().stdout.contains("no end mark"));
}

#[test]
fn either_side_can_be_killed_or_stopped_at_any_moment() {
    in_parallel();
    let scratch = built("endings.c");
    for turn in 0..12_u64 {
        let _ = std::fs::remove_file(scratch.path("tickscope.tks"));
        let mut command = scratch.tickscope("record --rate 10000 --heap=1 -- sh -c");
        command.arg("echo truth pid $$; echo ready; exec ./endings wait");
        let waiting = Waiting::start(&mut command);
        let (recorder, program) = (waiting.recorder.id(), waiting.so_far.truth("pid") as u32);
        std::thread::sleep(std::time::Duration::from_micros(turn * turn * 2749 % 300_000));
        match turn % 6 {
            0 => signal(recorder, libc::SIGKILL),
            1 => {
                signal(recorder, libc::SIGSTOP);
                // The program gets as far as its input without any collector.
                let stat = || std::fs::read_to_string(format!("/proc/{program}/stat")).unwrap();
                wait_until("it has worked", || {
                    stat().split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
                        >= 38
                });
                signal(recorder, libc::SIGCONT);
            }
            _ => signal(program, libc::SIGKILL),
        }
        let ran = waiting.let_go();
        assert!(
            if turn % 6 < 2 { ran.truth("afterwards") > 0 } else { ran.status == 137 },
            "{turn}: {ran:?}"
        );
        assert_eq!(scratch.quality()["complete"], turn % 6 != 0, "{turn}");
    }
}

#[test]
fn a_stalled_collector_loses_samples_and_counts_them() {
    let scratch = built("frames.c");
    scratch.write("q.sh", "kill -STOP $PPID; ./frames deep 20000; ./frames deep 20000; kill -CONT $PPID");
    scratch.record("--depth 30000 -- sh q.sh");
    let quality = scratch.quality();
    let lost = crate::number(&quality["counters"]["lost_ns"]);
    assert_near("recorded and lost", scratch.folded("").total() + lost, 300_000_000, 0.25);
}

#[test]
fn every_sample_taken_is_recorded_or_counted() {
    let scratch = built("injected.c");
    // With no timer, the injected signals are the only ones.
    scratch
        .tickscope("record --engine cpu-timer -- ./injected 10000")
        .refusing(&[libc::SYS_timer_create])
        .succeeds();
    let quality = scratch.quality();
    let counter = |name: &str| quality["counters"][name].as_u64().unwrap_or(0);
    let (recorded, lost) =
        (crate::number(&quality["samples"]), counter("lost_ring_full") + counter("lost_lanes_busy"));
    assert!(recorded > 500 && lost > 2000, "{quality}");
    assert_eq!(recorded + lost + counter("skipped_throttled"), 10_000, "{quality}");
}

#[test]
fn a_duration_ends_the_recording_and_not_the_program() {
    let scratch = built("endings.c");
    let waiting = Waiting::start(&mut scratch.tickscope("record --duration 0.2 -- ./endings wait"));
    wait_until("the recording is whole", || scratch.quality()["complete"] == true);
    let ran = waiting.let_go();
    assert!(ran.status == 0 && ran.truth("afterwards") > 0);
    let folded = scratch.folded("");
    assert!(folded.through(&["work"]) > 0 && folded.through(&["afterwards"]) == 0, "{folded}");
}

#[test]
fn an_earlier_recording_is_kept_and_only_the_owner_reads_either() {
    in_parallel();
    let scratch = built("endings.c");
    scratch.record("-- ./endings wait");
    let first = scratch.read("tickscope.tks");
    scratch.record("-- true");
    assert_eq!(scratch.read("tickscope.tks.old"), first);
    assert_eq!(scratch.path("tickscope.tks").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_disk_that_fills_up_is_reported_and_harms_nothing() {
    in_parallel();
    let scratch = built("endings.c");
    // The limit is the profiler's alone: the shell raises it again for the program.
    scratch.write("q.sh", "ulimit -S -f unlimited; exec ./endings wait");
    let mut command = scratch.command("sh");
    scratch.record("-- true");
    let ran = command.args(["-c", "ulimit -S -f 2; exec ./tickscope record -- sh q.sh"]).succeeds();
    assert!(ran.truth("afterwards") > 0);
    assert!(ran.messages().len() == 1 && ran.stderr.contains("cannot write tickscope.tks"), "{}", ran.stderr);
    assert_eq!(scratch.quality()["complete"], false);
}

#[test]
fn a_program_that_deletes_or_replaces_the_recording_leaves_a_whole_one() {
    let scratch = built("endings.c");
    for (harm, is_replaced) in [
        ("rm run.tks", false),
        ("rm -r ../out", false),
        ("mv ../out ../moved", false),
        ("echo mine >new; mv new run.tks", true),
    ] {
        scratch.shell_words("rm -rf out");
        scratch.shell_words("mkdir out");
        // It is run from the folder, which is thus taken from under it too.
        let script = format!("echo truth recorder $PPID; {harm}; exec \"$0\" exit");
        let mut record = scratch.tickscope("record -o run.tks -- sh -c");
        let ran = record.arg(script).arg(scratch.path("endings")).current_dir(scratch.path("out")).run();
        let suffix = if is_replaced { format!(".{}", ran.truth("recorder")) } else { String::new() };
        let file = format!("out/run.tks{suffix}");
        assert!(ran.status == 3 && ran.stderr.contains("deleted while the program ran"), "{harm}: {ran:?}");
        assert!(ran.stderr.lines().last().unwrap().contains(&file), "{harm}: {ran:?}");
        assert_near(harm, scratch.folded(&file).directly(&["main", "work"]), ran.truth("work"), 0.10);
        assert_eq!(scratch.report(&file)["quality"]["complete"], true, "{harm}");
        assert_eq!(scratch.path(&file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(scratch.read("out/run.tks") == b"mine\n", is_replaced, "{harm}");
    }
}

fn files_in_out(scratch: &Scratch) -> Vec<String> {
    let entries = scratch.path("out").read_dir().into_iter().flatten().flatten();
    entries.map(|entry| format!("out/{}", entry.file_name().display())).collect()
}

fn churn_until_a_piece_is_added(service: &mut Service) {
    let before = files_in_out(&service.scratch);
    wait_until(&format!("a piece joins {before:?}"), || {
        let has_turned = files_in_out(&service.scratch).len() > before.len();
        if !has_turned {
            service.tell("churn 500");
        }
        has_turned
    });
}

#[test]
fn the_last_piece_does_not_count_the_time_of_earlier_processes_as_unsampled() {
    let scratch = built("split.c");
    scratch.write("children.sh", "for turn in $(seq 60); do ./split 1 0.04; done");
    scratch.record("--rate 10000 --max-size 64K -- sh children.sh");
    assert!(scratch.path("tickscope.tks.earlier").exists());
    // One process runs at a time, and its clock can have been read a sweep before the piece began.
    let report = scratch.report("");
    let [cpu_ns, duration_ns] =
        [&report["quality"]["counters"]["process_cpu_ns"], &report["duration_ns"]].map(crate::number);
    assert!(cpu_ns < duration_ns + 500_000_000, "{cpu_ns} in {duration_ns}");
}

#[test]
fn pieces_that_are_deleted_or_replaced_are_whole_in_the_end() {
    check_harmed_pieces(false);
}

#[test]
fn pieces_that_are_deleted_or_replaced_are_whole_after_another_is_added() {
    check_harmed_pieces(true);
}

fn check_harmed_pieces(turns_again: bool) {
    in_parallel();
    let mut scratch = built("service.c");
    for harm in ["rm out/run.tks", "rm out/run.tks.earlier", "rm -r out", "mv mine out/run.tks"] {
        scratch.shell_words("rm -rf out");
        scratch.shell_words("mkdir out");
        scratch.write("mine", "mine");
        let mut service = Service::start_in(scratch, "-o out/run.tks --max-size 256K --heap=1 --no-cpu");
        service.tell("keep 100");
        churn_until_a_piece_is_added(&mut service);
        service.scratch.shell_words(harm);
        if turns_again {
            churn_until_a_piece_is_added(&mut service);
        }
        service.tell("keep 7");
        let ran;
        (scratch, ran) = service.finish();

        let mut pieces = files_in_out(&scratch);
        pieces.retain(|file| scratch.read(file) != b"mine");
        assert!(pieces.len() == 2 && !ran.stderr.contains("cannot write"), "{harm}: {pieces:?} {ran:?}");
        pieces.sort_by_key(|piece| !piece.ends_with(".earlier"));
        for piece in &pieces {
            assert_eq!(scratch.report(piece)["quality"]["complete"], true, "{harm}: {ran:?}");
        }
        let live = scratch.folded(&format!("{} --metric live-bytes", pieces.join(" ")));
        assert_eq!(live.at_leaf("keep"), 107_000, "{harm}: {ran:?}");
        assert_eq!(scratch.read("out/run.tks") == b"mine", harm.starts_with("mv"), "{harm}");
    }
}

#[test]
fn an_ordinary_user_can_lock_all_memory_and_start_threads() {
    let scratch = built("locked.c");
    let run = |mut command: Command| command.limited(libc::RLIMIT_MEMLOCK, 8 << 20).unprivileged().succeeds();
    let alone = run(scratch.command("./locked"));
    assert_eq!(
        alone.behaviour().1,
        ["with too much: -1", "within the limit: 0", "locked: 1 1", "more is refused: 1"]
    );
    for options in ["", "--heap", "--heap=1"] {
        let ran = run(scratch.tickscope(&format!("record -q {options} -- ./locked")));
        assert_eq!(ran.behaviour(), alone.behaviour(), "{options}");
        assert_eq!(scratch.rows("--by thread --focus in_thread").len(), 8, "{options}");
        if options == "--heap=1" {
            assert_eq!(scratch.assert_heap_exact(&ran), 1);
        }
    }
}
