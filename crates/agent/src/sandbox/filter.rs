//! This module works out what a seccomp filter can do to a system call, whatever the call's arguments are.
//!
//! A filter is a classic BPF program. Its jumps only go forward, so one pass sees every path. For each instruction, the
//! pass keeps the set of things that the accumulator can hold there. An empty set means that no path gets there.

use libc::{
    BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter,
};

use crate::arch::AUDIT_ARCH;

const MAX_INSTRUCTIONS: usize = 4096;
/// The bits of an opcode that give its class, such as `BPF_JMP`.
const CLASS: u32 = 7;
const LOAD_WORD: u32 = BPF_LD | BPF_W | BPF_ABS;
// The offsets of two fields of `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCHITECTURE_AT: u32 = 4;

// What the accumulator can hold, as bits of a set.
const NUMBER: u8 = 1;
const ARCHITECTURE: u8 = 2;
const ANYTHING: u8 = 4;

/// Whether any arguments of a call could lead to a verdict other than allowing, logging or failing it.
pub fn could_punish(filter: &[sock_filter], call: u32) -> bool {
    let mut reached = [0_u8; MAX_INSTRUCTIONS];
    reached[0] = ANYTHING;
    for (index, &sock_filter { code, jt, jf, k }) in filter.iter().enumerate() {
        let code = u32::from(code);
        let holds = reached.get(index).copied().unwrap_or(0);
        if holds == 0 {
            continue;
        }
        let mut reach = |skipped: u32, holds: u8| {
            if let Some(target) = reached.get_mut(index.saturating_add(1).saturating_add(skipped as usize)) {
                *target |= holds;
            }
        };
        if code & CLASS == BPF_RET {
            let harmless = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG, libc::SECCOMP_RET_ERRNO];
            if code != BPF_RET || !harmless.contains(&(k & libc::SECCOMP_RET_ACTION_FULL)) {
                return true;
            }
        } else if code == BPF_JMP | BPF_JA {
            reach(k, holds);
        } else if code & CLASS == BPF_JMP {
            for (kind, value) in [(NUMBER, Some(call)), (ARCHITECTURE, Some(AUDIT_ARCH)), (ANYTHING, None)] {
                let is_taken = value.and_then(|value| match code & !CLASS {
                    BPF_JEQ => Some(value == k),
                    BPF_JGT => Some(value > k),
                    BPF_JGE => Some(value >= k),
                    BPF_JSET => Some(value & k != 0),
                    _ => None,
                });
                if is_taken != Some(false) {
                    reach(jt.into(), holds & kind);
                }
                if is_taken != Some(true) {
                    reach(jf.into(), holds & kind);
                }
            }
        } else {
            match (code, k) {
                (LOAD_WORD, NUMBER_AT) => reach(0, NUMBER),
                (LOAD_WORD, ARCHITECTURE_AT) => reach(0, ARCHITECTURE),
                _ => reach(0, ANYTHING),
            }
        }
    }
    false
}
