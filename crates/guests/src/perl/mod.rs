//! Perl is not detected yet.

use crate::binary::Binary;
use crate::frames::{NativeStack, RawFrame, RawFrames};
use crate::reader::{Detection, Function, Reader, Target};

pub struct Perl;

impl Reader for Perl {
    fn detect(&self, _binary: &dyn Binary) -> Option<Detection> {
        None
    }

    fn walk(&self, _: &mut Target<'_>, _: NativeStack<'_>, _: &mut RawFrames<'_>) -> Option<()> {
        None
    }

    fn describe(&self, _: &mut Target<'_>, _: &RawFrame, _: &mut Function) -> Option<()> {
        None
    }

    fn line(&self, _: &mut Target<'_>, _: &RawFrame) -> Option<u32> {
        None
    }
}
