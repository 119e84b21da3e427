//! Encodes tables of whole numbers, which viewer/src/model/decode.js reads.
//!
//! A column is its name's length, its name, its count and then each number's difference from the one before, all
//! as LEB128. A difference has its sign in the low bit.

use std::io::{self, Write};

#[derive(Default)]
struct Column {
    count: u64,
    last: i64,
    bytes: Vec<u8>,
}

fn push_leb128(mut number: u64, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// A script's numbers are exact up to 2^53, which a difference and its sign have to stay below.
const LARGEST: i64 = 1 << 51;

pub(super) struct Table<const N: usize>([Column; N]);

impl<const N: usize> Default for Table<N> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Column::default()))
    }
}

impl<const N: usize> Table<N> {
    #[inline]
    pub fn push(&mut self, row: [i64; N]) {
        for (column, number) in self.0.iter_mut().zip(row.map(|number| number.clamp(-LARGEST, LARGEST))) {
            let step = number - std::mem::replace(&mut column.last, number);
            push_leb128(step.unsigned_abs() << 1 | u64::from(step < 0), &mut column.bytes);
            column.count += 1;
        }
    }
}

impl<const N: usize> FromIterator<[i64; N]> for Table<N> {
    fn from_iter<I: IntoIterator<Item = [i64; N]>>(rows: I) -> Self {
        let mut table = Self::default();
        for row in rows {
            table.push(row);
        }
        table
    }
}

#[derive(Default)]
pub(super) struct Columns(Vec<(String, Column)>);

impl Columns {
    pub fn add<const N: usize>(&mut self, table: &str, names: [&str; N], columns: Table<N>) {
        self.0.extend(names.map(|name| format!("{table}.{name}")).into_iter().zip(columns.0));
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (name, column) in &self.0 {
            let mut heading = vec![name.len() as u8];
            heading.extend(name.as_bytes());
            push_leb128(column.count, &mut heading);
            out.write_all(&heading)?;
            out.write_all(&column.bytes)?;
        }
        Ok(())
    }
}
