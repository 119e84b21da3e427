//! Building a name from pieces, and from a process's memory.

use std::fmt::Write;

use tickscope_guests::Text;
use tickscope_unwind::{Region, Snapshot};

#[test]
fn what_does_not_fit_is_left_out() {
    let mut text = Text::<8>::default();
    assert!(text.is_empty());
    text.push(b"abc");
    write!(text, "{}", 1_234_567).unwrap();
    text.push(b"z");
    assert_eq!(text.as_bytes(), b"abc12345");
    text.truncate(2);
    text.truncate(5);
    text.push(b"z");
    assert_eq!(text.as_bytes(), b"abz");
}

#[test]
fn counted_bytes_are_appended_whole_or_not_at_all() {
    let memory = Snapshot(&[Region { address: 100, bytes: b"abcdef" }]);
    let mut text = Text::<10>::default();
    assert_eq!(text.push_from(&memory, 100, 4), Some(()));
    assert_eq!(text.push_from(&memory, 103, 4), None);
    assert_eq!(text.push_from(&memory, 0, 0), Some(()));
    assert_eq!(text.as_bytes(), b"abcd");
    // Only the bytes that fit have to be readable.
    assert_eq!(text.push_from(&memory, 100, u64::MAX), Some(()));
    assert_eq!(text.as_bytes(), b"abcdabcdef");
}

#[test]
fn a_c_string_of_any_length_may_end_where_memory_does() {
    for length in 0..200 {
        let string: Vec<_> = (1..=length as u8).collect();
        let bytes = [&string[..], b"\0"].concat();
        let mut text = Text::<151>::default();
        text.push(b">");
        assert_eq!(text.push_c_string(&Snapshot(&[Region { address: 100, bytes: &bytes }]), 100), Some(()));
        assert_eq!(text.as_bytes(), [b">", &string[..length.min(150)]].concat());

        let unterminated = Snapshot(&[Region { address: 100, bytes: &string }]);
        assert_eq!(Text::<150>::default().push_c_string(&unterminated, 100).is_some(), length >= 150);
    }
}
