//! The sampled objects of one isolate, each held by a weak handle until a collection finds it dead.
//!
//! `Array.prototype.shift` moves the start of an array's elements, and leaves a *filler* where they began. V8 refrains from
//! that while its own sampler runs, because a handle to a filler would dangle. We instead move such a handle on before each
//! collection. Until then the filler stays as it is.

use core::ffi::c_int;
use core::ptr::null_mut;

use tickscope_guests::{Text, V8Classes};
use tickscope_probe::OwnMemory;
use tickscope_probe::heap::managed::name_class;
use tickscope_probe::heap::{self, COLLECTED};

use super::super::{allocate, record, release};
use super::API;
use super::api::{Api, Handle, Isolate, WeakInfo};

const CACHED_NAMES: usize = 32;
/// The weak callback is given only its parameter.
const WEAK_PARAMETER: c_int = 0;

/// A member of one of the lists. Its address stands for that of its object, which moves.
struct Object {
    handle: Handle,
    size: u64,
    next: *mut Object,
    /// The pointer that leads to this.
    link: *mut *mut Object,
}

/// All zeros is valid.
pub struct Objects {
    /// The lists: objects that are still being made, arrays of elements, and the rest.
    unnamed: *mut Object,
    arrays: *mut Object,
    others: *mut Object,
    /// The maps of fillers, and of the two kinds of elements once they have been seen. They never move.
    pub filler_maps: [u64; 3],
    array_maps: [u64; 2],
    /// The names of classes, by their maps. A full collection can move those.
    names: [(u64, Text<96>); CACHED_NAMES],
}

// SAFETY, for all that follows: only the isolate's thread uses its lists. An object is in a list from its sample until it is
// ended, and so long its handle points to a valid object or filler of the heap.

unsafe fn push(list: *mut *mut Object, object: *mut Object) {
    // SAFETY: see above.
    unsafe {
        ((*object).next, (*object).link) = (*list, list);
        if let Some(next) = (*list).as_mut() {
            next.link = &raw mut (*object).next;
        }
        *list = object;
    }
}

unsafe fn unlink(object: *mut Object) {
    // SAFETY: see above.
    unsafe {
        *(*object).link = (*object).next;
        if let Some(next) = (*object).next.as_mut() {
            next.link = (*object).link;
        }
    }
}

unsafe fn end(api: &Api, object: *mut Object) {
    heap::freed(COLLECTED, object as u64);
    // SAFETY: see above.
    unsafe {
        unlink(object);
        (api.dispose)((*object).handle);
        release(object);
    }
}

unsafe extern "C" fn on_death(info: &WeakInfo) {
    if let Some((api, _)) = API.get() {
        // SAFETY: the parameter is the object of the handle that has died.
        unsafe { end(api, info.parameter.cast()) };
    }
}

/// The word at an offset from a tagged address.
unsafe fn word_of(tagged: u64, offset: u64) -> u64 {
    // SAFETY: passed on to the caller.
    unsafe { (tagged.wrapping_sub(1).wrapping_add(offset) as *const u64).read() }
}

unsafe fn type_of(map: u64) -> u16 {
    // SAFETY: passed on to the caller.
    (unsafe { word_of(map, 8) } >> 32) as u16
}

impl Objects {
    /// Records the object that is about to be made at this address, where V8 has put a filler for now.
    #[inline(always)]
    pub unsafe fn sample(
        this: *mut Self,
        api: &Api,
        isolate: Isolate,
        address: u64,
        size: u64,
        interval: u64,
    ) {
        let Some(object) = allocate::<Object>() else { return };
        // SAFETY: see above.
        unsafe {
            if !record(COLLECTED, object as u64, size, interval) {
                return release(object);
            }
            // V8 takes its handles from `malloc`, and ours are no part of the program's heap.
            let (handle, _) = heap::countdown().leaving_out(|| api.globalize(isolate, address | 1));
            *object = Object { handle, size, next: null_mut(), link: null_mut() };
            (api.make_weak)((*object).handle, object.cast(), on_death, WEAK_PARAMETER);
            push(&raw mut (*this).unnamed, object);
        }
    }

    unsafe fn is_filler(this: *mut Self, object: *mut Object) -> bool {
        // SAFETY: see above.
        unsafe { (*this).filler_maps.contains(&word_of(*(*object).handle, 0)) }
    }

    /// Makes the handle of a filler follow its array's start. Returns false if that cannot be found.
    unsafe fn follow(this: *mut Self, object: *mut Object) -> bool {
        // SAFETY: see above. The search stays in what was the object.
        unsafe {
            let Object { handle, size, .. } = *object;
            let maps = (*this).array_maps;
            let is_start =
                |offset: &u64| maps.iter().any(|&map| map != 0 && map == word_of(*handle, *offset));
            let Some(offset) = (8..size).step_by(8).find(is_start) else { return false };
            *handle = (*handle).wrapping_add(offset);
            (*object).size = size.wrapping_sub(offset);
            true
        }
    }

    /// Names the objects that have been made since the last call. Call it wherever a collection could begin.
    pub unsafe fn name_new(this: *mut Self, api: &Api, classes: &V8Classes) {
        // SAFETY: see above.
        unsafe {
            while let object = (*this).unnamed
                && !object.is_null()
            {
                if Self::is_filler(this, object) && !Self::follow(this, object) {
                    end(api, object);
                    continue;
                }
                let map = word_of(*(*object).handle, 0);
                let array_kind = classes.array_kind(type_of(map));
                if let Some(known) = array_kind.and_then(|kind| (*this).array_maps.get_mut(kind))
                    && *known == 0
                {
                    *known = map;
                }
                unlink(object);
                push(
                    if array_kind.is_some() { &raw mut (*this).arrays } else { &raw mut (*this).others },
                    object,
                );
                if let Some((key, name)) = (*this).names.get_mut((map as usize >> 3) % CACHED_NAMES) {
                    if core::mem::replace(key, map) != map {
                        name.truncate(0);
                        classes.push_name(&OwnMemory, map, name);
                    }
                    name_class(COLLECTED, object as u64, name.as_bytes());
                }
            }
        }
    }

    pub unsafe fn before_collection(this: *mut Self, api: &Api, classes: &V8Classes, is_full: bool) {
        // SAFETY: see above.
        unsafe {
            Self::name_new(this, api, classes);
            // V8 can turn a table into an array in place. That is rare, and only a full collection could leave its handle dangling.
            for mut next in [(*this).arrays, if is_full { (*this).others } else { null_mut() }] {
                while !next.is_null() {
                    let object = next;
                    next = (*object).next;
                    if Self::is_filler(this, object) && !Self::follow(this, object) {
                        end(api, object);
                    }
                }
            }
            if is_full {
                for (key, _) in &mut (*this).names {
                    *key = 0;
                }
            }
        }
    }

    pub unsafe fn end_all(this: *mut Self, api: &Api) {
        // SAFETY: see above.
        unsafe {
            for list in [&raw mut (*this).unnamed, &raw mut (*this).arrays, &raw mut (*this).others] {
                while !(*list).is_null() {
                    end(api, *list);
                }
            }
        }
    }
}
