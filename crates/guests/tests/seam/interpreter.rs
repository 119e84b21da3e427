//! Versions, and passing an interpreter between processes.

use tickscope_guests::{Interpreter, Language, Refusal, Version};

#[test]
fn a_version_is_parsed_whatever_follows_it() {
    for (text, expected) in [
        (&b"3.11.2"[..], (3, 11, 2)),
        (b"3.14.0rc1 (main)", (3, 14, 0)),
        (b"5.4", (5, 4, 0)),
        (b"5.4.\0", (5, 4, 0)),
        (b"5.4 7", (5, 4, 0)),
        (b"1.2.3.4", (1, 2, 3)),
        (b"2.1.1700008891\xff", (2, 1, 1_700_008_891)),
    ] {
        assert_eq!(Version::parse(text), Some(Version::new(expected.0, expected.1, expected.2)));
    }
    for text in ["", "3", "3.", ".3", "3..1", "v3.11", " 3.11", "+3.11", "65536.0", "3.65536"] {
        assert_eq!(Version::parse(text.as_bytes()), None, "{text}");
    }
}

#[test]
fn versions_compare_by_number_and_an_unknown_one_prints_as_nothing() {
    let version = Version::new(3, 10, 4);
    assert!(version.is_at_least(3, 9) && version.is_at_least(3, 10) && version.is_at_least(2, 11));
    assert!(!version.is_at_least(3, 11) && !version.is_at_least(4, 0));
    assert_eq!(version.to_string(), "3.10.4");
    assert_eq!(Version::default().to_string(), "");
}

#[test]
fn an_interpreter_comes_back_from_its_words() {
    let layouts = Refusal::ALL
        .map(Err)
        .into_iter()
        .chain([Ok([0; _]), Ok(std::array::from_fn(|index| !(index as u64)))]);
    for layout in layouts {
        for language in Language::ALL {
            for version in [Version::default(), Version::new(1, 2, 3), Version::new(u16::MAX, 0, u32::MAX)] {
                let interpreter = Interpreter { language, version, code: 0x1000..u64::MAX, layout };
                assert_eq!(Interpreter::from_words(&interpreter.to_words()), Some(interpreter));
            }
        }
    }
}

#[test]
fn words_with_no_known_language_or_refusal_are_no_interpreter() {
    for first in [0, 0xff, 1 << 8, 0xff << 8 | 1, 1 << 16 | 1, u64::MAX] {
        let mut words = [0; _];
        words[0] = first;
        assert_eq!(Interpreter::from_words(&words), None, "{first:#x}");
    }
}
