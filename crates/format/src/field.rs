//! Encodes and decodes the few kinds of value that records are made of.

use super::limits::MAX_TEXT_BYTES;

pub trait Field: Sized {
    fn put(&self, out: &mut Vec<u8>);

    /// Takes a value from the front of `input`, or returns `None` if there is no valid one.
    fn take(input: &mut &[u8]) -> Option<Self>;

    fn put_all(items: &[Self], out: &mut Vec<u8>) {
        for item in items {
            item.put(out);
        }
    }

    /// Every item takes at least a byte, so a false count runs out of input before it runs out of memory.
    fn take_all(count: u64, input: &mut &[u8]) -> Option<Vec<Self>> {
        (0..count).map(|_| Self::take(input)).collect()
    }
}

/// Unsigned LEB128.
impl Field for u64 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Option<Self> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *input.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}

impl Field for u32 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        u64::from(*self).put(out);
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Option<Self> {
        u64::take(input)?.try_into().ok()
    }
}

/// Zigzag encoding, which keeps small negative numbers short.
impl Field for i64 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        ((self << 1 ^ self >> 63) as u64).put(out);
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Option<Self> {
        u64::take(input).map(|folded| (folded >> 1) as i64 ^ -((folded & 1) as i64))
    }
}

impl Field for u8 {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        input.split_off_first().copied()
    }

    fn put_all(items: &[Self], out: &mut Vec<u8>) {
        out.extend_from_slice(items);
    }

    fn take_all(count: u64, input: &mut &[u8]) -> Option<Vec<Self>> {
        input.split_off(..count.try_into().ok()?).map(<[u8]>::to_vec)
    }
}

impl Field for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        u8::take(input).map(|byte| byte != 0)
    }
}

/// Writes what `put_body` writes, after its length.
#[inline]
pub fn put_with_length(out: &mut Vec<u8>, put_body: impl FnOnce(&mut Vec<u8>)) {
    let length_at = out.len();
    out.push(0);
    put_body(out);
    match out.len() - length_at - 1 {
        short @ ..0x80 => out[length_at] = short as u8,
        long => {
            let mut length = Vec::new();
            (long as u64).put(&mut length);
            out.splice(length_at..=length_at, length);
        }
    }
}

/// Takes a length and then that many bytes.
#[inline]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u64::take(input)?.try_into().ok()?;
    input.split_off(..length)
}

/// Reading cuts a text at `MAX_TEXT_BYTES`, and replaces what is not UTF-8.
impl Field for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend_from_slice(self.as_bytes());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take_bytes(input)
            .map(|bytes| String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into_owned())
    }
}

impl<T: Field> Field for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        T::put_all(self, out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        T::take_all(u64::take(input)?, input)
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some((A::take(input)?, B::take(input)?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn values_come_back_as_they_went(value: ((u64, i64), Vec<(String, u32)>)) {
            let mut bytes = Vec::new();
            value.put(&mut bytes);
            let mut input = &bytes[..];
            prop_assert_eq!(Field::take(&mut input), Some(value));
            prop_assert!(input.is_empty());
        }
    }
}
