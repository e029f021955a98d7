//! A code object's table of lines, in each of its three forms.

/// The line of each stretch of bytecode.
#[derive(Default)]
pub struct Lines {
    /// The offset at which each ends, and its line or 0.
    stretches: Vec<(u32, u32)>,
}

impl Lines {
    /// Decodes the `table` of CPython 3.`minor`.
    pub fn decode(minor: u8, table: &[u8], first_line: u32) -> Self {
        let (mut lines, mut line) = (Self::default(), first_line);
        let pairs = table.as_chunks::<2>().0.iter().map(|&[bytes, change]| (bytes, change.cast_signed()));
        match minor {
            ..=9 => {
                for (bytes, change) in pairs {
                    lines.add(bytes.into(), line);
                    line = line.wrapping_add_signed(change.into());
                }
                lines.add(u32::MAX, line);
            }
            10 => {
                for (bytes, change) in pairs {
                    let has_line = change != i8::MIN;
                    line = line.wrapping_add_signed(if has_line { change.into() } else { 0 });
                    lines.add(bytes.into(), if has_line { line } else { 0 });
                }
            }
            // Only an entry's first byte has the top bit. It holds the form, and a count of two-byte units.
            _ => {
                for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
                    let form = (entry[0] >> 3) & 15;
                    line = line.wrapping_add_signed(match form {
                        10..=12 => i32::from(form) - 10,
                        13 | 14 => signed_number(&entry[1..]),
                        _ => 0,
                    });
                    lines.add(2 * (u32::from(entry[0] & 7) + 1), if form == 15 { 0 } else { line });
                }
            }
        }
        lines.stretches.shrink_to_fit();
        lines
    }

    fn add(&mut self, bytes: u32, line: u32) {
        let end = self.stretches.last().map_or(0, |last| last.0).saturating_add(bytes);
        // Python's lines are signed.
        let line = line.cast_signed().max(0).cast_unsigned();
        match self.stretches.last_mut() {
            _ if bytes == 0 => {}
            Some(last) if last.1 == line => last.0 = end,
            _ => self.stretches.push((end, line)),
        }
    }

    /// The line of the instruction at `offset`, or 0.
    pub fn at(&self, offset: u32) -> u32 {
        self.stretches.get(self.stretches.partition_point(|&(end, _)| end <= offset)).map_or(0, |it| it.1)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.stretches)
    }
}

/// Six bits a byte, the lowest first, while the seventh is set. The very lowest is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let mut number = 0_u32;
    for (byte, shift) in bytes.iter().zip((0..32).step_by(6)) {
        number |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    let magnitude = (number >> 1).cast_signed();
    if number & 1 == 0 { magnitude } else { -magnitude }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn every_instruction_has_the_line_that_the_interpreter_gives_it() {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/python/lines.py");
        for minor in 9..=14 {
            let output = Command::new(format!("python-3.{minor}")).arg(script).output().unwrap();
            let codes: Vec<(String, u32, Vec<u8>, Vec<u32>)> =
                serde_json::from_slice(&output.stdout).unwrap();
            assert!(codes.len() > 100);
            for (name, first_line, table, truth) in codes {
                let lines = Lines::decode(minor, &table, first_line);
                let found: Vec<u32> = (0..truth.len() as u32).map(|index| lines.at(2 * index)).collect();
                assert_eq!(found, truth, "{name} in 3.{minor}");
            }
        }
    }
}
