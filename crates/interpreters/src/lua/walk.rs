//! Giving each native frame of `luaV_execute` its group of calls.
//!
//! Frames and groups are paired from the leaf. A state may be out of step with the native stack, because a
//! call is in the chain before `luaV_execute` begins, leaves it before that returns, and stays in it for a moment after
//! an error has jumped out. Then frames or groups are left over at the root, and the pairing is done again without the
//! innermost.
//!
//! From 5.2 a coroutine can also have groups with no native frame, because yielding threw those away. They are its
//! outermost, and go with its outermost frame.

use core::ops::Range;

use tickscope_reader::{NativeStack, RawFrames, Target};

use super::bytecode::Instruction;
use super::calls::{Call, State};
use super::cursor::Cursor;
use super::heap::Heap;
use super::jumps::Jumps;
use super::keys::Keys;
use super::layout::LuaLayout;
use super::owner::{SITE_WORDS, Search, frame_holds, next_closure};
use super::{live_pc, moved_stack};

/// How many states can have calls that are still to be taken. Only calls back into an outer state make it more than one.
const MAX_OPEN_STATES: usize = 8;

pub fn walk(target: &mut Target<'_>, native: NativeStack<'_>, frames: &mut RawFrames<'_>) -> Option<()> {
    const MAX_ATTEMPTS: usize = 3;
    let layout: LuaLayout = target.layout();
    let execute = layout.execute_start..layout.execute_end;
    let Some(mut innermost) = native.running(usize::from(is_leaf_unbuilt(native)), &execute) else {
        return Some(());
    };
    let heap = Heap::of(target)?;
    let (sites, [pc_note, ..]) = target.notes.split_first_chunk_mut::<SITE_WORDS>()? else {
        return None;
    };
    let jumps = Jumps::new(heap, native);
    let mut walk = Walk { heap, native, jumps, execute, sites, pc_note, keys: Keys::default(), frames };
    let mut surplus = None;
    for _ in 0..MAX_ATTEMPTS {
        match walk.pair(innermost, surplus)? {
            Outcome::Paired => return Some(()),
            Outcome::FrameTooMany => {
                walk.frames.truncate(0);
                let Some(next) = walk.frame_after(innermost) else { return Some(()) };
                innermost = next;
            }
            Outcome::GroupsTooMany(found) => {
                walk.frames.truncate(0);
                surplus = Some(found);
            }
        }
    }
    None
}

/// Whether the leaf is too small to be a whole frame of `luaV_execute`, which saves six registers or more and has locals.
fn is_leaf_unbuilt(native: NativeStack<'_>) -> bool {
    const MIN_FRAME_BYTES: u64 = 64;
    native.extent(0).is_none_or(|extent| extent.end.wrapping_sub(extent.start) < MIN_FRAME_BYTES)
}

enum Outcome {
    Paired,
    FrameTooMany,
    GroupsTooMany(Surplus),
}

/// How many of a state's innermost groups have no native frame.
#[derive(Clone, Copy)]
struct Surplus {
    state: u64,
    groups: usize,
}

struct Walk<'a, 'f> {
    heap: Heap<'a>,
    native: NativeStack<'a>,
    jumps: Jumps<'a>,
    execute: Range<u64>,
    sites: &'a mut [u64; SITE_WORDS],
    pc_note: &'a mut u64,
    keys: Keys,
    frames: &'a mut RawFrames<'f>,
}

impl Walk<'_, '_> {
    fn frame_after(&self, index: usize) -> Option<usize> {
        self.native.running(index.checked_add(1)?, &self.execute)
    }

    /// Pairs the frames from index `innermost` on with the groups, less any surplus that an earlier attempt has found.
    fn pair(&mut self, innermost: usize, surplus: Option<Surplus>) -> Option<Outcome> {
        let mut cursors = [Cursor::default(); MAX_OPEN_STATES];
        let mut first_state = self.owner(innermost, &cursors)?;
        if innermost > 0 {
            first_state.moved_by = moved_stack::distance(self.heap, self.native, innermost, &first_state);
        }
        let (mut first, call) = self.open(first_state, surplus)?;
        let mut has_begun = true;
        if let Some(call) = call {
            has_begun = self.find_position(&mut first, &call, innermost)?;
            if has_begun && self.has_returned(&first, &call, innermost) {
                return Some(Outcome::FrameTooMany);
            }
        }
        cursors[0] = first;

        let mut next = Some(innermost);
        while let Some(index) = next {
            next = self.frame_after(index);
            if index != innermost {
                let owner = self.owner(index, &cursors)?;
                self.bring_to_front(&mut cursors, owner, surplus)?;
            }
            let cursor = &mut cursors[0];
            let is_first_state = cursor.state.address == first_state.address;
            let has_group = cursor.take_group(self.heap, &mut self.keys, self.frames);
            self.frames.place(index);
            if !has_group? {
                return is_first_state.then_some(Outcome::FrameTooMany);
            }
            if !cursor.is_finished() && self.is_outermost_of_coroutine(&cursor.state, next) {
                let groups = self.take_rest(cursor)?;
                if groups > 0 && is_first_state && !has_begun {
                    return Some(Outcome::GroupsTooMany(Surplus { state: first_state.address, groups: 1 }));
                }
            }
            self.frames.place(index);
        }

        // What remains is a surplus if the native walk has got past the state's outermost protected call. If it has not,
        // it belongs on the root side of all.
        for cursor in &mut cursors {
            let state = cursor.state.address;
            let groups = self.take_rest(cursor)?;
            if groups > 0 && surplus.is_none() {
                if self.jumps.outermost(&cursor.state).is_some_and(|frame| frame >= innermost) {
                    return Some(Outcome::GroupsTooMany(Surplus { state, groups }));
                } else if state == first_state.address && !has_begun {
                    return Some(Outcome::GroupsTooMany(Surplus { state, groups: 1 }));
                }
            }
        }
        Some(Outcome::Paired)
    }

    fn owner(&mut self, index: usize, cursors: &[Cursor]) -> Option<State> {
        const MAX_PROLOGUE_BYTES: u64 = 64;
        let next_call = |state: &State| {
            let cursor = cursors.iter().find(|cursor| cursor.state.address == state.address);
            cursor.map_or(state.call, |cursor| cursor.call)
        };
        let offset = self.native.0.get(index)?.pc.wrapping_sub(self.execute.start);
        let is_in_prologue = index == 0 && offset < MAX_PROLOGUE_BYTES;
        Search {
            heap: self.heap,
            native: self.native,
            jumps: &self.jumps,
            index,
            is_in_prologue,
            next_call: &next_call,
        }
        .owner(self.sites)
    }

    /// A cursor for a state, and its innermost call unless that is in the surplus.
    fn open(&mut self, state: State, surplus: Option<Surplus>) -> Option<(Cursor, Option<Call>)> {
        let (mut cursor, call) = Cursor::new(self.heap, state)?;
        let Some(surplus) = surplus.filter(|surplus| surplus.state == state.address) else {
            return Some((cursor, call));
        };
        let length = self.frames.len();
        for _ in 0..surplus.groups {
            cursor.take_group(self.heap, &mut self.keys, self.frames)?;
            self.frames.truncate(length);
        }
        Some((cursor, None))
    }

    /// Moves the state's cursor to the front, or opens one there in place of the oldest that has finished.
    fn bring_to_front(
        &mut self,
        cursors: &mut [Cursor],
        state: State,
        surplus: Option<Surplus>,
    ) -> Option<()> {
        let mut place = cursors.iter().position(|cursor| cursor.state.address == state.address);
        if place.is_none() {
            place = cursors.iter().rposition(Cursor::is_finished);
            *cursors.get_mut(place?)? = self.open(state, surplus)?.0;
        }
        cursors.get_mut(..=place?)?.rotate_right(1);
        Some(())
    }

    /// Gives the cursor the live pc of the innermost call. Returns false if that call is still to enter `luaV_execute`.
    fn find_position(&mut self, cursor: &mut Cursor, call: &Call, innermost: usize) -> Option<bool> {
        let is_entering = innermost > 0 && self.native.running(0, &self.execute) == Some(0);
        if !is_entering
            && let Some(position) = live_pc::find(self.heap, self.native, innermost, call, self.pc_note)
        {
            cursor.position = Some(position);
            return Some(true);
        }
        Some(innermost == 0 || !call.is_at_start() || !cursor.is_entry(self.heap, call)?)
    }

    fn may_have_lost_frames(&self, state: &State) -> bool {
        self.heap.offsets.minor >= 2 && !state.is_main
    }

    /// Whether the innermost frame of a coroutine has no group any more. Counting cannot tell, since a group that has lost
    /// its frame would make up for it.
    fn has_returned(&self, cursor: &Cursor, call: &Call, innermost: usize) -> bool {
        // A frame that is returning calls only `luaD_poscall`.
        if innermost > 1 || call.is_at_start() || !self.may_have_lost_frames(&cursor.state) {
            return false;
        }
        let Some(next) = self.frame_after(innermost) else { return false };
        if self.is_outermost_of_coroutine(&cursor.state, Some(next)) {
            return false;
        }
        // What a Lua function calls by an instruction has no frame of its own to return from.
        if call.saved_instruction(self.heap).is_some_and(Instruction::is_call) {
            return false;
        }
        let holds = |index: usize, value: u64| frame_holds(self.heap, self.native, index, value);
        // `luaD_precall` may keep a C function's call in a register, which the frames that the function led to have saved.
        if call.proto.is_none() && (innermost..next).any(|index| holds(index, cursor.call)) {
            return true;
        }
        let closure = next_closure(self.heap, &cursor.state, cursor.call);
        closure.is_some_and(|closure| !holds(innermost, closure) && holds(next, closure))
    }

    /// Whether the state was resumed on the leaf side of the frame `next`, or of the root if there is none.
    fn is_outermost_of_coroutine(&self, state: &State, next: Option<usize>) -> bool {
        if !self.may_have_lost_frames(state) {
            return false;
        }
        self.jumps.outermost(state).is_some_and(|resume| next.is_none_or(|next| resume < next))
    }

    /// Pushes all the groups that are left, and returns how many there were.
    fn take_rest(&mut self, cursor: &mut Cursor) -> Option<usize> {
        let mut groups = 0_usize;
        while cursor.take_group(self.heap, &mut self.keys, self.frames)? {
            groups = groups.checked_add(1)?;
        }
        Some(groups)
    }
}
