//! CFI, its expressions, the instruction reader, and walks of whole stacks.

use std::collections::HashMap;

use super::Target;
use super::elf::places;
use super::samples::{FLAGS, library};
use crate::address::FileOffset;
use crate::budget::Budget;
use crate::elf::{Image, SymbolTable};
use crate::model::Stop;
use crate::trace::FrameId;
use crate::unwind::arch::Register;
use crate::unwind::arch::instructions::analyze_with;
use crate::unwind::rule::Rule;
use crate::unwind::{Code, Convention, HeuristicRule};
use crate::unwind::{CodeMap, Position, Registers, Site, SiteRule, Stack, UnwindTables, UserState, walk};

const POSITIONS: [Position; 2] = [Position::Interrupted, Position::AfterCall];
/// Stacks begin at a usual place, or where their addresses wrap around.
const BASES: [u64; 4] = [0x7ffc_0000_0000, 0x7ffc_0000_0004, 0, u64::MAX - 255];

/// A file whose offsets serve as its addresses.
struct File {
    image: Image,
    tables: UnwindTables,
    known: HashMap<(u64, Position), Option<SiteRule>>,
    /// The return addresses that walks have followed.
    followed: Vec<u64>,
}

impl File {
    fn new(bytes: &[u8]) -> Option<Self> {
        let image = Image::from_bytes(bytes, &Budget::unbounded())?;
        Some(Self { image, tables: UnwindTables::default(), known: HashMap::new(), followed: Vec::new() })
    }

    fn rule(&mut self, offset: u64, position: Position) -> Option<Rule> {
        let work_out = || self.tables.site_rule(&self.image, FileOffset(offset), position);
        let site_rule = self.known.entry((offset, position)).or_insert_with(work_out).clone()?;
        assert!(site_rule.look_back <= 9);
        Some(site_rule.rule)
    }

    /// The number of frames in a stack of `words` at `base`.
    fn walk(&mut self, ip: u64, base: u64, words: &[u64]) -> usize {
        let mut registers = Registers::new([base.wrapping_add(32); 17]);
        registers.set(Register::IP, Some(ip));
        registers.set(Register::SP, Some(base));
        let mut stack = Stack::default();
        stack.add(base, bytemuck::cast_slice(words));
        let mut frames = Vec::new();
        self.followed.clear();
        walk(&UserState { registers, stack, initial_sp: 1, ..UserState::default() }, self, None, &mut frames);
        assert!(frames.len() <= words.len() + 16, "more frames than the stack has room for");
        frames.len()
    }
}

impl CodeMap for File {
    fn site(&mut self, address: u64, position: Position) -> Result<Site, Stop> {
        if address >= self.image.bytes().len() as u64 {
            return Err(Stop::NoFile);
        }
        let rule = self.rule(address, position).ok_or(Stop::BadFrame)?;
        self.followed.extend((position == Position::AfterCall).then_some(address));
        Ok(Site { frame: FrameId::marker(Stop::Root), rule })
    }

    fn may_follow_call(&mut self, address: u64) -> bool {
        address < self.image.bytes().len() as u64 && self.rule(address, Position::AfterCall).is_some()
    }
}

/// The input is a file.
pub fn cfi() -> Target {
    Target::new(FLAGS[..5].iter().map(|flags| library(flags)), |bytes| {
        let Some(mut file) = File::new(bytes) else { return false };
        let mut has_rule = false;
        for (offset, base) in places(&file.image, 24).zip(BASES.into_iter().cycle()) {
            has_rule |=
                matches!(file.rule(offset, Position::Interrupted), Some(Rule::Cfi(_) | Rule::Heuristic(_)));
            file.walk(offset, base, &[offset + 5; 16]);
        }
        has_rule
    })
}

/// The input is the expression for the CFA of the sample's `by_expression`.
pub fn expressions() -> Target {
    const NOP: u8 = 0x96;
    let mut bytes = library(FLAGS[0]);
    let start = bytes.windows(62).position(|window| window == [NOP; 62]).unwrap() - 2;
    let image = Image::from_bytes(&bytes, &Budget::unbounded()).unwrap();
    let table = SymbolTable::full(&image).unwrap();
    let address = table.functions().find(|it| table.name(it.name) == Some("by_expression")).unwrap().address;
    let seeds: [&[u8]; 4] = [
        &[0x77, 8],
        // A PLT's: rsp + 8 + ((rip & 15) >= 11) * 8
        &[0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22],
        // A realigned frame's: [rbp - 8]
        &[0x76, 0x78, 0x06],
        // A loop that counts down from 3, and then rsp + 8.
        &[0x33, 0x31, 0x1c, 0x12, 0x28, 0xfa, 0xff, 0x77, 8, 0x22],
    ];
    Target::new(seeds, move |expression| {
        let padded = expression.iter().chain([&NOP; 64]);
        bytes[start..start + 64].iter_mut().zip(padded).for_each(|(old, new)| *old = *new);
        // The word that the third seed loads leads up the stack. All others return into the function.
        let mut words = [address.0 + 2; 32];
        words[3] = BASES[0] + 64;
        File::new(&bytes).unwrap().walk(address.0, BASES[0], &words) > 1
    })
}

/// The input is machine code.
pub fn instructions() -> Target {
    let code_of = |flags| {
        Image::from_bytes(&library(flags), &Budget::unbounded()).unwrap().section(".text").unwrap().to_vec()
    };
    Target::new([FLAGS[0], FLAGS[2], FLAGS[3]].map(code_of), |bytes| {
        let mut has_rule = false;
        let starts = [0x1000, 0, u64::MAX - bytes.len() as u64].into_iter().cycle();
        for (offset, address) in (0..=bytes.len() as u64).step_by(bytes.len() / 16 + 1).zip(starts) {
            let data = |at: u64| bytes.get(at.checked_sub(address)? as usize..);
            let code = Code { bytes, address, function_starts: &[address], data: &data };
            for position in POSITIONS {
                let convention = if offset % 2 == 0 { Convention::Abi } else { Convention::Any };
                if let Some(HeuristicRule::Frame(rule)) =
                    analyze_with(convention, &code, address + offset, position)
                {
                    assert!(
                        rule.base != Register::SP || rule.offset >= 8,
                        "a return address below the stack"
                    );
                    has_rule = true;
                }
            }
        }
        has_rule
    })
}

/// The input is a file's number, a stack's base, and then two bytes for the leaf's address and for each word.
pub fn stacks() -> Target {
    let mut files = [FLAGS[0], FLAGS[1], FLAGS[3]].map(|flags| {
        let mut file = File::new(&library(flags)).unwrap();
        let code: Vec<u64> = places(&file.image, usize::MAX).collect();
        let is_return =
            |&it: &u64| file.rule(it, Position::AfterCall).is_some_and(|it| !matches!(it, Rule::FiberRoot));
        let returns: Vec<u64> = code.iter().copied().filter(is_return).collect();
        (file, code, returns)
    });
    let seed = |file: u8| {
        [file, 0, 0, 0].into_iter().chain((0..96).flat_map(|word| [0, word / 5])).collect::<Vec<_>>()
    };
    Target::new([0, 1, 2].map(seed), move |input| {
        let [file, base, rest @ ..] = input else { return false };
        let ((file, code, returns), base) =
            (&mut files[usize::from(*file) % 3], BASES[usize::from(*base) % 4]);
        let word = |&[kind, value]: &[u8; 2]| match kind % 4 {
            0 => returns[usize::from(value) % returns.len()],
            1 => code[(usize::from(kind / 4) << 8 | usize::from(value)) % code.len()],
            2 => base.wrapping_add(8 * u64::from(value)),
            _ => i64::from(value.cast_signed()).cast_unsigned().rotate_left(u32::from(kind / 4)),
        };
        let words: Vec<u64> = rest.as_chunks().0.iter().map(word).collect();
        let Some((&ip, words)) = words.split_first() else { return false };
        let frames = file.walk(ip, base, words);
        let bytes: &[u8] = bytemuck::cast_slice(words);
        for address in &file.followed {
            assert!(
                bytes.windows(8).any(|it| it == address.to_le_bytes()),
                "a caller that is not on the stack"
            );
        }
        frames > 1
    })
}
