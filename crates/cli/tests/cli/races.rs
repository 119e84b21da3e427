//! The agent takes no lock that the program holds, and touches no library that is coming or going.

use tickscope_testkit::{Run, Scratch};

use crate::scratch;

fn prepared(plugin_flags: &str) -> Scratch {
    let scratch = scratch();
    scratch.build("races.c", "-rdynamic");
    scratch.build("races.c", &format!("-shared -fPIC -o plugin.so {plugin_flags}"));
    scratch
}

fn survives(scratch: &Scratch, options: &str, case: &str) {
    let words = format!("-s KILL 60 ./tickscope record -q {options} -- ./races {case}");
    scratch.command("timeout").args(words.split_whitespace()).succeeds();
}

#[test]
fn the_handler_does_not_call_the_program_s_clock() {
    let scratch = prepared("-DPLUGIN=1");
    survives(&scratch, "", "locked-clock");
    assert!(scratch.folded("").through(&["main", "clock_gettime"]) > 0);
}

#[test]
fn a_library_can_be_unloaded_while_it_has_a_frame_on_a_stack() {
    let scratch = prepared("-DPLUGIN=1");
    survives(&scratch, "--heap=1", "unloaded-caller");
    assert!(scratch.folded("--metric alloc-bytes").through(&["visit", "call_back", "stay"]) > 0);
}

#[test]
fn a_library_that_is_being_loaded_is_not_rebound() {
    for binding in ["lazy", "now"] {
        let scratch = prepared(&format!("-DPLUGIN=300000 -Wl,-z,{binding}"));
        for _ in 0..10 {
            survives(&scratch, "", "handler-during-load");
        }
    }
}

#[test]
fn a_forked_child_can_install_a_handler_while_the_loader_s_lock_is_lost() {
    survives(&prepared("-DPLUGIN=1"), "", "handler-after-fork");
}

#[test]
fn no_child_is_forked_while_the_agent_holds_the_loader_s_lock() {
    let scratch = prepared("-DPLUGIN=300000 -DREGISTERS_TABLES -lgcc_s");
    for _ in 0..10 {
        survives(&scratch, "", "fork-during-load");
    }
}
