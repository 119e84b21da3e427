//! HotSpot, which is not detected yet.

use tickscope_reader::{Binary, Detection, Function, NativeStack, RawFrame, RawFrames, Reader, Target};

pub struct HotSpot;

impl Reader for HotSpot {
    fn detect(&self, _: &dyn Binary) -> Option<Detection> {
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
