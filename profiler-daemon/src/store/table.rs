//! Tables of integers, stored by column so that they compress well and decode without allocating for each row.

use std::hash::{BuildHasher, Hash};
use std::io;

use hashbrown::{DefaultHashBuilder, HashTable};
use prost::Message;
use prost::bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};

/// The error for bytes that this format does not allow.
pub fn corrupt() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the data is corrupt")
}

/// Rows, as they are stored. A column that a later release adds reads as zeros in older files.
#[derive(Clone, PartialEq, Message)]
pub struct Table {
    #[prost(message, repeated, tag = "1")]
    pub columns: Vec<Column>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Column {
    /// A packed `repeated sint64`. It stays as bytes so that it is decoded straight into its rows.
    #[prost(bytes = "bytes", tag = "1")]
    values: Bytes,
}

/// What a column holds for each row.
#[derive(Clone, Copy)]
pub enum Coding {
    /// The value.
    Plain,
    /// Its difference from the previous row's.
    Delta,
}

impl Column {
    pub fn encode(values: impl Iterator<Item = i64>, coding: Coding) -> Self {
        let (mut previous, mut bytes) = (0, Vec::with_capacity(values.size_hint().0));
        for value in values {
            let coded = match coding {
                Coding::Plain => value,
                Coding::Delta => value.wrapping_sub(std::mem::replace(&mut previous, value)),
            };
            encode_varint(((coded << 1) ^ (coded >> 63)).cast_unsigned(), &mut bytes);
        }
        Self { values: bytes.into() }
    }

    /// How many values it has.
    pub fn len(&self) -> usize {
        self.values.iter().filter(|&&byte| byte < 0x80).count()
    }

    /// Its values, up to the first that is malformed.
    pub fn decode(&self, coding: Coding) -> Values<'_> {
        Values { rest: &self.values, previous: 0, coding }
    }
}

/// What a [`Column`] has yet to give.
pub struct Values<'a> {
    rest: &'a [u8],
    previous: i64,
    coding: Coding,
}

impl Iterator for Values<'_> {
    type Item = i64;

    // Queries spend a fifth of their time here. Nearly all values have three bytes at most.
    #[inline(always)]
    fn next(&mut self) -> Option<i64> {
        let zigzag;
        (zigzag, self.rest) = match self.rest {
            [low @ ..0x80, rest @ ..] => (u64::from(*low), rest),
            [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
            [low, middle, high @ ..0x80, rest @ ..] => {
                (u64::from(low & 0x7f) | u64::from(middle & 0x7f) << 7 | u64::from(*high) << 14, rest)
            }
            mut rest => (decode_varint(&mut rest).ok()?, rest),
        };
        let coded = (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed();
        self.previous =
            if let Coding::Delta = self.coding { self.previous.wrapping_add(coded) } else { coded };
        Some(self.previous)
    }
}

/// A struct of integers, each of which is a column.
pub trait Row: Copy + Default {
    fn encode(rows: &[Self]) -> Table;

    /// Appends the rows of `table` to `rows`.
    fn decode(table: Option<Table>, rows: &mut Vec<Self>) -> io::Result<()>;
}

/// Declares a [`Row`]. The order of its fields is part of the format.
macro_rules! row {
    ($(#[$doc:meta])* struct $name:ident { $($(#[$about:meta])* $field:ident: $type:ty = $coding:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
        pub struct $name {
            $($(#[$about])* pub $field: $type,)*
        }

        impl $crate::store::table::Row for $name {
            fn encode(rows: &[Self]) -> $crate::store::table::Table {
                use $crate::store::table::{Coding, Column, Table};
                Table { columns: vec![$(Column::encode(rows.iter().map(|it| it.$field as i64), Coding::$coding)),*] }
            }

            fn decode(table: Option<$crate::store::table::Table>, rows: &mut Vec<Self>) -> std::io::Result<()> {
                use $crate::store::table::{Coding, corrupt};
                let (columns, start) = (table.unwrap_or_default().columns, rows.len());
                let count = columns.first().map_or(0, $crate::store::table::Column::len);
                rows.resize(start + count, Self::default());
                let mut columns = columns.iter();
                $(
                    if let Some(column) = columns.next() {
                        let mut values = column.decode(Coding::$coding);
                        for row in &mut rows[start..] {
                            row.$field = values.next().ok_or_else(corrupt)? as $type;
                        }
                    }
                )*
                Ok(())
            }
        }
    };
}
pub(super) use row;

/// Distinct rows, numbered as they first came. A log stores only those that it has gained.
#[derive(Default)]
pub struct Interned<R> {
    pub rows: Vec<R>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
    stored: usize,
}

impl<R: Row + Eq + Hash> Interned<R> {
    /// The number of `row`.
    pub fn intern(&mut self, row: R) -> u32 {
        let Self { rows, index, hasher, .. } = self;
        let (is_same, hash_of) =
            (|&id: &u32| rows[id as usize] == row, |&id: &u32| hasher.hash_one(rows[id as usize]));
        let id = *index.entry(hasher.hash_one(row), is_same, hash_of).or_insert(rows.len() as u32).get();
        if id as usize == rows.len() {
            rows.push(row);
        }
        id
    }

    /// The rows that came after the last [`Interned::commit`].
    pub fn gained(&self) -> Option<Table> {
        encode(&self.rows[self.stored..])
    }

    pub fn commit(&mut self) {
        self.stored = self.rows.len();
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.rows[..]) + self.index.allocation_size()
    }
}

/// `rows` as a table, if there are any.
pub fn encode<R: Row>(rows: &[R]) -> Option<Table> {
    (!rows.is_empty()).then(|| R::encode(rows))
}

/// The contents of a [`Pool`], as they are stored: strings in `bytes`, or lists in `numbers`.
#[derive(Clone, PartialEq, Message)]
pub struct Lists {
    #[prost(uint32, repeated, tag = "1")]
    pub lengths: Vec<u32>,
    #[prost(bytes = "vec", tag = "2")]
    pub bytes: Vec<u8>,
    #[prost(uint32, repeated, tag = "3")]
    pub numbers: Vec<u32>,
}

/// What a [`Pool`] has lists of.
pub trait Item: Copy + Eq + Hash {
    /// Their place in `lists`.
    fn field(lists: &mut Lists) -> &mut Vec<Self>;
}

impl Item for u8 {
    fn field(lists: &mut Lists) -> &mut Vec<Self> {
        &mut lists.bytes
    }
}

impl Item for u32 {
    fn field(lists: &mut Lists) -> &mut Vec<Self> {
        &mut lists.numbers
    }
}

/// Distinct lists, numbered from 1. Number 0 is the empty list.
#[derive(Default)]
pub struct Pool<T> {
    items: Vec<T>,
    ends: Vec<u32>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
    stored: usize,
}

fn list<'a, T>(items: &'a [T], ends: &[u32], id: u32) -> Option<&'a [T]> {
    let end_of = |id: u32| id.checked_sub(1).map_or(Some(0), |at| Some(*ends.get(at as usize)? as usize));
    items.get(end_of(id.saturating_sub(1))?..end_of(id)?)
}

impl<T: Item> Pool<T> {
    /// The number of `wanted`.
    pub fn intern(&mut self, wanted: &[T]) -> u32 {
        if wanted.is_empty() {
            return 0;
        }
        let Self { items, ends, index, hasher, .. } = self;
        let get = |id: u32| list(items, ends, id).unwrap_or_default();
        let entry =
            index.entry(hasher.hash_one(wanted), |&id| get(id) == wanted, |&id| hasher.hash_one(get(id)));
        let id = *entry.or_insert(ends.len() as u32 + 1).get();
        if id as usize > ends.len() {
            items.extend_from_slice(wanted);
            ends.push(items.len() as u32);
        }
        id
    }

    pub fn get(&self, id: u32) -> Option<&[T]> {
        list(&self.items, &self.ends, id)
    }

    /// How many numbers are in use, with 0.
    pub fn len(&self) -> usize {
        self.ends.len() + 1
    }

    /// The lists that came after the last [`Pool::commit`].
    pub fn gained(&self) -> Option<Lists> {
        let start = self.stored.checked_sub(1).map_or(0, |last| self.ends[last]);
        let ends = self.ends[self.stored..].iter();
        let lengths = ends.scan(start, |previous, &end| Some(end - std::mem::replace(previous, end)));
        let mut lists = Lists { lengths: lengths.collect(), ..Lists::default() };
        *T::field(&mut lists) = self.items[start as usize..].to_vec();
        Some(lists).filter(|it| !it.lengths.is_empty())
    }

    pub fn commit(&mut self) {
        self.stored = self.ends.len();
    }

    /// Appends stored lists. They are not found by [`Pool::intern`].
    pub fn decode(&mut self, lists: Option<Lists>) -> io::Result<()> {
        let (mut lists, mut end) = (lists.unwrap_or_default(), self.items.len() as u32);
        for length in &lists.lengths {
            end = end.checked_add(*length).ok_or_else(corrupt)?;
            self.ends.push(end);
        }
        self.items.append(T::field(&mut lists));
        if self.items.len() == end as usize { Ok(()) } else { Err(corrupt()) }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.items[..]) + size_of_val(&self.ends[..]) + self.index.allocation_size()
    }
}

impl Pool<u8> {
    pub fn intern_text(&mut self, text: &str) -> u32 {
        self.intern(text.as_bytes())
    }

    pub fn text(&self, id: u32) -> Option<&str> {
        str::from_utf8(self.get(id)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    row! {
        struct Narrow {
            first: u64 = Delta,
        }
    }

    row! {
        struct Wide {
            first: u64 = Delta,
            second: i64 = Plain,
        }
    }

    #[test]
    fn extreme_values_survive_and_a_new_column_reads_as_zero_in_old_rows() {
        let wide = [(u64::MAX, i64::MIN), (0, i64::MAX), (1 << 63, -1)]
            .map(|(first, second)| Wide { first, second });
        let (mut same, mut narrow, mut widened) = (Vec::new(), Vec::new(), Vec::new());
        Wide::decode(encode(&wide), &mut same).unwrap();
        Narrow::decode(encode(&wide), &mut narrow).unwrap();
        Wide::decode(encode(&narrow), &mut widened).unwrap();
        assert_eq!((same, widened), (wide.to_vec(), wide.map(|it| Wide { second: 0, ..it }).to_vec()));
    }

    #[test]
    fn pool_that_is_stored_in_pieces_reads_as_one() {
        let (mut written, mut read) = (Pool::<u8>::default(), Pool::<u8>::default());
        let mut ids = Vec::new();
        for texts in [&["a", "", "größe"][..], &[], &["a", "b"]] {
            ids.extend(texts.iter().map(|text| written.intern_text(text)));
            read.decode(written.gained()).unwrap();
            written.commit();
        }
        assert_eq!(ids, [1, 0, 2, 1, 3]);
        assert_eq!(
            [0, 1, 2, 3, 4].map(|id| read.text(id)),
            [Some(""), Some("a"), Some("größe"), Some("b"), None]
        );
    }
}
