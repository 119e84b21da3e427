//! Identifying who makes a recording, so that a reader can tell whether it was made here.

use crate::files;

/// A number that differs for every user, machine and boot. Zero if those cannot be told.
pub fn origin_id() -> u64 {
    let (Some(boot), Some(user)) = (files::this_boot(), files::this_user()) else { return 0 };
    tickscope_wire::fingerprint(&[&boot[..], &user.to_le_bytes()].concat())
}
