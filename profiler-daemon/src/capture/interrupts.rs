//! Finds the kernel's code by which a stack shows an interrupt.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

/// Kernel addresses. The ranges are empty if this process may not see those.
#[derive(Default)]
pub struct InterruptText {
    /// The entry points of interrupts.
    pub entries: Range<u64>,
    /// The function that runs softirqs.
    pub softirq: Range<u64>,
}

impl InterruptText {
    /// The running kernel's.
    pub fn read() -> Self {
        let file = File::open("/proc/kallsyms").into_iter();
        Self::parse(file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok)))
    }

    fn parse(lines: impl Iterator<Item = String>) -> Self {
        // aarch64 marks only its interrupt controllers' handlers, which have callers of their own.
        const FUNCTIONS: [&str; 3] = ["el1h_64_irq", "handle_softirqs", "__do_softirq"];
        let (mut marked, mut extents, mut open) = (0..0, [const { 0..0 }; FUNCTIONS.len()], None::<usize>);
        for line in lines {
            // The compiler may have added a suffix such as `.isra.0`.
            let mut words = line.split([' ', '.']);
            let Some(Ok(address)) = words.next().map(|word| u64::from_str_radix(word, 16)) else { continue };
            if let Some(index) = open.take_if(|&mut index| address > extents[index].start) {
                extents[index].end = address;
            }
            match words.nth(1) {
                Some("__irqentry_text_start") => marked.start = address,
                Some("__irqentry_text_end") => marked.end = address,
                Some("_etext") => break,
                name => {
                    if let Some(index) = FUNCTIONS.iter().position(|&it| Some(it) == name)
                        && extents[index].start == 0
                    {
                        (extents[index].start, open) = (address, Some(index));
                    }
                }
            }
        }
        let or = |first: Range<u64>, second| if first.is_empty() { second } else { first };
        // Where a kernel has `handle_softirqs`, the other only calls it.
        let [vector, handler, older] = extents;
        let text = Self { entries: or(vector, marked), softirq: or(handler, older) };
        if text.entries.is_empty() || text.softirq.is_empty() { Self::default() } else { text }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(list: &str) -> [Range<u64>; 2] {
        let text = InterruptText::parse(list.split(", ").map(String::from));
        [text.entries, text.softirq]
    }

    #[test]
    fn each_architecture_has_its_own_order_and_entry() {
        let x86 = "10 t handle_softirqs.isra.0, 20 t a, 30 T __irqentry_text_start, 40 T __irqentry_text_end, \
                   40 T __do_softirq, 50 T _etext";
        assert_eq!(ranges(x86), [0x30..0x40, 0x10..0x20]);
        assert_eq!(ranges(&x86.replace("handle_", "other_")), [0x30..0x40, 0x40..0x50]);
        let arm = "10 T __irqentry_text_start, 20 T __irqentry_text_end, 20 T __do_softirq, 30 t el1h_64_irq, 40 t a, \
                   50 t handle_softirqs, 50 t alias, 60 D _etext";
        assert_eq!(ranges(arm), [0x30..0x40, 0x50..0x60]);
        assert_eq!(
            ranges("0 T __irqentry_text_start, 0 T __do_softirq, 0 T __irqentry_text_end"),
            [0..0, 0..0]
        );
    }
}
