//! Defines what a record is, and the macro that derives each one's struct and encoding from its fields.

use crate::field::{Field, put_with_length};

pub trait Record: Sized {
    const TAG: u64;

    fn put_fields(&self, out: &mut Vec<u8>);

    fn parse(body: &[u8]) -> Option<Self>;

    /// Appends the whole record: its tag, its length and its fields.
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        Self::TAG.put(out);
        put_with_length(out, |out| self.put_fields(out));
    }
}

/// Takes any number of `Name = TAG { field: Type, }`. Zero fields at the end are not written, and missing ones read as zero.
macro_rules! records {
    ($($(#[$doc:meta])* $name:ident = $tag:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {
        use $crate::field::{Field, put_with_length, take_bytes};
        use $crate::records::record::Record;
    $(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Record for $name {
            const TAG: u64 = $tag;

            #[inline]
            fn put_fields(&self, out: &mut Vec<u8>) {
                let mut needed = out.len();
                $(
                    self.$field.put(out);
                    if self.$field != <$type>::default() {
                        needed = out.len();
                    }
                )*
                out.truncate(needed);
            }

            #[inline]
            fn parse(mut body: &[u8]) -> Option<Self> {
                Some(Self { $($field: if body.is_empty() { Default::default() } else { Field::take(&mut body)? },)* })
            }
        }

        impl Field for $name {
            fn put(&self, out: &mut Vec<u8>) {
                put_with_length(out, |out| self.put_fields(out));
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Self::parse(take_bytes(input)?)
            }
        }
    )*

        /// For the golden test: each kind's name, tag and fields, with a check that a body has the field set.
        #[cfg(test)]
        #[allow(dead_code, clippy::type_complexity)]
        pub(crate) const KINDS: &[(&str, u64, &[(&str, fn(&[u8]) -> bool)])] = &[$((stringify!($name), $tag, &[$(
            (stringify!($field), |body| $name::parse(body).is_some_and(|record| record.$field != <$type>::default())),
        )*]),)*];
    };
}

pub(super) use records;
