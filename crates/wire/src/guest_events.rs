//! The events by which a lane defines the numbers in the frames of unmodified runtimes.

/// The most calls that a site can have.
pub const MAX_SITE_CALLS: usize = 128;
/// The bytes of larger machine code are not copied.
pub const MAX_CODE_BYTES: u64 = 1 << 20;

/// From here on in this lane, a frame with this number is at this place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site<Calls> {
    pub number: u32,
    /// The number of the machine code that the place is in, if any, and its offset there.
    pub code: Option<u32>,
    pub offset: u32,
    /// Innermost first.
    pub calls: Calls,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteCall {
    /// Its number in the lane.
    pub function: u32,
    /// These count from 1, and are 0 where they are not known.
    pub line: u32,
    pub column: u32,
}
