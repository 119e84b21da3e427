//! A layout is what detection finds out about one copy of an interpreter: the addresses of its variables, and any
//! offsets that its version alone does not fix. It is plain words, so that it can pass between processes.

pub type Words = [u64; 56];

pub trait Layout: Sized {
    fn to_words(&self) -> Words;
    fn from_words(words: &Words) -> Self;
}

/// Declares a structure whose fields are all `u64`, and implements [`Layout`] for it.
#[macro_export]
macro_rules! layout {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        $visibility struct $name {
            $($(#[$field_doc])* pub $field: u64,)*
        }

        const _: () = assert!(size_of::<$name>() <= size_of::<$crate::Words>());

        impl $crate::Layout for $name {
            fn to_words(&self) -> $crate::Words {
                let mut values = [$(self.$field),*].into_iter();
                core::array::from_fn(|_| values.next().unwrap_or(0))
            }

            #[inline]
            fn from_words(words: &$crate::Words) -> Self {
                let mut values = words.iter().copied();
                Self { $($field: values.next().unwrap_or(0),)* }
            }
        }
    };
}
