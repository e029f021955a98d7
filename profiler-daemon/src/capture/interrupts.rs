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
        let mut text = Self::default();
        for line in file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok)) {
            // The compiler may have added a suffix such as `.isra.0`.
            let mut words = line.split([' ', '.']);
            let Some(Ok(address)) = words.next().map(|word| u64::from_str_radix(word, 16)) else { continue };
            if text.softirq.start != 0 && text.softirq.is_empty() {
                text.softirq.end = address;
            }
            match words.nth(1) {
                Some("__irqentry_text_start") => text.entries.start = address,
                Some("__irqentry_text_end") => text.entries.end = address,
                // Where a kernel has the first, that comes earlier, and the second only calls it.
                Some("handle_softirqs" | "__do_softirq") if text.softirq.start == 0 => {
                    text.softirq.start = address
                }
                _ => {}
            }
            if !text.entries.is_empty() && !text.softirq.is_empty() {
                return text;
            }
        }
        Self::default()
    }
}
