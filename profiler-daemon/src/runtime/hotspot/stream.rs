//! HotSpot's compressed streams: UNSIGNED5 numbers, and the tables of line numbers made of them.

/// How numbers are encoded.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Dialect {
    Original,
    /// JDK 20 dropped the zero byte from UNSIGNED5, and no exported field reveals it.
    WithoutZero,
}

/// A reader of numbers.
pub struct Stream<'a> {
    bytes: &'a [u8],
    dialect: Dialect,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], dialect: Dialect) -> Self {
        Self { bytes, dialect }
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    /// Up to five digits in base 64, of which all but the last are among the 64 highest byte values.
    pub fn unsigned(&mut self) -> Option<u32> {
        let excluded = u8::from(self.dialect == Dialect::WithoutZero);
        let mut sum: u32 = 0;
        for position in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(excluded)?) << (6 * position));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }
}

/// The line on which each run of bytecodes begins.
#[derive(Debug, Default, Eq, PartialEq)]
pub struct LineTable(Box<[(u16, u16)]>);

impl LineTable {
    pub fn decode(bytes: &[u8], dialect: Dialect) -> Self {
        let mut stream = Stream::new(bytes, dialect);
        let (mut index, mut line) = (0i32, 0i32);
        let steps = std::iter::from_fn(|| match stream.byte()? {
            0 => None,
            0xff => stream.signed().zip(stream.signed()),
            packed => Some(((packed >> 3).into(), (packed & 7).into())),
        });
        let mut runs: Vec<(u16, u16)> = steps
            .map(|(index_step, line_step)| {
                (index, line) = (index.wrapping_add(index_step), line.wrapping_add(line_step));
                (index as u16, line as u16)
            })
            .collect();
        runs.sort_by_key(|&(index, _)| index);
        Self(runs.into())
    }

    /// Whether it can be the table of a method with `code_bytes` of bytecode.
    pub fn fits(&self, code_bytes: u64) -> bool {
        self.0.iter().all(|&(index, _)| u64::from(index) < code_bytes)
    }

    /// The line of the bytecode at `index`, or 0.
    pub fn line_of(&self, index: u16) -> u16 {
        self.0.partition_point(|&(start, _)| start <= index).checked_sub(1).map_or(0, |run| self.0[run].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dialect_reads_its_own_encoding() {
        let read = |bytes: &[u8], dialect| Stream::new(bytes, dialect).unsigned();
        assert_eq!(read(&[191], Dialect::Original), Some(191));
        assert_eq!(read(&[192, 0], Dialect::Original), Some(192));
        assert_eq!(read(&[232, 12], Dialect::Original), Some(1000));
        assert_eq!(read(&[1], Dialect::WithoutZero), Some(0));
        assert_eq!(read(&[192, 1], Dialect::WithoutZero), Some(191));
        assert_eq!(read(&[233, 13], Dialect::WithoutZero), Some(1000));
        assert_eq!(read(&[0], Dialect::WithoutZero), None);
        assert_eq!(read(&[200], Dialect::Original), None);
    }

    #[test]
    fn line_table_follows_short_long_and_backward_steps() {
        // (0, 20), (4, 21), (9, 19), and then bytes that belong to another table.
        let table = LineTable::decode(&[0xff, 0, 40, 4 << 3 | 1, 0xff, 10, 3, 0, 0x55], Dialect::Original);
        assert_eq!([0, 3, 4, 8, 9, 500].map(|index| table.line_of(index)), [20, 20, 21, 21, 19, 19]);
        assert_eq!(LineTable::default().line_of(0), 0);
    }
}
