//! This file names the programs that could not host the agent, and says what would let them.

use tickscope_format::Contents;
use tickscope_text::{count, inert};
use tickscope_wire::Obstacle;

/// The most programs that one sentence names.
const MAX_NAMES: usize = 5;

/// Why a program goes unsampled, and what would mend that.
pub fn obstacle_advice(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Static => "Nothing can be preloaded into a statically linked program. Link it dynamically.",
        Obstacle::OtherProcessor => {
            "Only 64-bit programs for this processor can be sampled. Build it for this machine."
        }
        Obstacle::Privileged => {
            "Nothing can be preloaded into a program that is setuid or setgid, or has file capabilities. Profile a plain copy, or run tickscope as its owner."
        }
        Obstacle::AgentUnreadable => {
            "Its user or its root folder had no access to the preloaded library. Set XDG_CACHE_HOME to a folder that it can read."
        }
        Obstacle::OtherLibc => {
            "It uses musl or another C library, and the agent needs glibc. Build it against glibc."
        }
        Obstacle::OldGlibc => {
            "Its glibc is older than the one that tickscope was built for. Link it with -ldl -lpthread, or build tickscope on that system."
        }
        Obstacle::NotPreloaded => {
            "A program in Go started it with an environment of its own. Pass LD_PRELOAD and the TICKSCOPE variables on."
        }
        Obstacle::Sanitizer => "Its sanitizer takes over its threads and signals. Build it without one.",
        Obstacle::BypassesLibc => {
            "It handles signals without libc. If it is in Go, build it with -ldflags=-linkmode=external."
        }
        Obstacle::Seccomp => {
            "A seccomp filter kills callers of timer_create or memfd_create. Allow them, or have the filter make them fail."
        }
    }
}

/// A note for each obstacle that was met, with the programs that it kept out.
pub fn advice(contents: &Contents) -> Vec<String> {
    let mut notes = Vec::new();
    for obstacle in Obstacle::ALL {
        let all = contents.counters.unsampled_programs.iter();
        let mut programs = Vec::from_iter(all.filter(|((why, _), _)| why == obstacle.name()));
        programs.sort_by_key(|&((_, name), runs)| (name.is_empty(), std::cmp::Reverse(*runs)));
        let mut names = Vec::new();
        for ((_, name), runs) in programs.iter().take(MAX_NAMES) {
            let name = if name.is_empty() { "a program with no name".into() } else { inert(name) };
            names.push(if *runs > 1 {
                format!("{name} ({} times)", count(*runs))
            } else {
                name.into_owned()
            });
        }
        if programs.len() > MAX_NAMES {
            names.push("and others".into());
        }
        if !names.is_empty() {
            notes.push(format!("Not sampled: {}. {}", names.join(", "), obstacle_advice(obstacle)));
        }
    }
    notes
}
