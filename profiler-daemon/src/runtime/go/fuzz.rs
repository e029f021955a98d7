//! Go's tables, as a target for fuzzing.

use super::GoTables;
use crate::address::FileOffset;
use crate::budget::Budget;
use crate::elf::Image;
use crate::fuzz::Target;
use crate::modules::CodeTables;
use crate::unwind::Position;

/// Each function of the seed: `mov rax, fs:[-8]; mov r12, rsp; and rsp, -16; call rax; mov rsp, r12; ret`.
const CODE: &[u8; 22] =
    b"\x64\x48\x8b\x04\x25\xf8\xff\xff\xff\x49\x89\xe4\x48\x83\xe4\xf0\xff\xd0\x4c\x89\xe4\xc3";
const NAMES: &[u8; 48] = b"main.f\0runtime.systemstack\0runtime.nanotime1\0a\0\0";
/// Where the code is, after the ELF headers.
const TEXT: u64 = 120;

/// The least that passes for a Go program. In a real one, few edits would hit what is read.
fn program(is_old: bool) -> Vec<u8> {
    let words = |words: &[u64]| bytemuck::cast_slice::<_, u8>(words).to_vec();
    let numbers = |numbers: &[u32]| bytemuck::cast_slice::<_, u8>(numbers).to_vec();
    let code = [&CODE[..], &[0xcc; 2]].concat().repeat(3);
    // At 1, zero throughout. At 4, zero for 12 bytes and -1 after them.
    let values = b"\0\x02\x18\0\x02\x0c\x01\x0c\0\0\0\0\0\0\0\0";
    let record = |entry, name, flags: u32| {
        let start_line = if is_old { &[][..] } else { &[1] };
        numbers(
            &[&[entry, name, 0, 0, 1, 1, 1, 3, 0], start_line, &[4 << 24 | flags << 8, 0, 0, 4, 0, 0, 0, 0]]
                .concat(),
        )
    };
    let size = record(0, 0, 0).len() as u32;
    let list = numbers(&[0, 32, 24, 32 + size, 48, 32 + 2 * size, 72, 0]);
    let header = words(&[0x0801_0000_ffff_fff1 - u64::from(is_old), 3, 1, 0, 72, 120, 124, 128, 144]);
    let functions = [list, record(0, 0, 0), record(24, 7, 2), record(48, 27, 2)].concat();
    let mut tables = [&header[..], NAMES, &[0; 4], b"a.g\0", values, &functions].concat();
    tables.resize(tables.len().next_multiple_of(8), 0);
    let calls = numbers(if is_old { &[0, 0, 0, 45, 12, 0] } else { &[0, 45, 12, 0, 0, 0] });

    let (at, mut module) = (TEXT + code.len() as u64, [0; 41]);
    (module[0], module[1], module[20], module[22]) = (at, at + 72, TEXT, TEXT);
    module[if is_old { 38 } else { 40 }] = at + tables.len() as u64;
    let body = [code, tables, calls, words(&module)].concat();
    let length = TEXT + body.len() as u64;
    let elf = words(&[0x01_0102_464c_457f, 0, 0x1_003e_0002, TEXT, 64, 0, 0x0038_0040_0000_0000, 1]);
    [elf, words(&[0x7_0000_0001, 0, 0, 0, length, length, 8]), body].concat()
}

/// The input is a file.
pub fn tables() -> Target {
    Target::new([program(true), program(false)], |bytes| {
        let Some(image) = Image::from_bytes(bytes, &Budget::unbounded()) else { return false };
        let Some(mut binary) = GoTables::find(&image) else { return false };
        let mut has_inlined = false;
        for offset in (TEXT..TEXT + 80).chain([0, u64::MAX]) {
            for position in [Position::Interrupted, Position::AfterCall] {
                let Some(site) = binary.site(&image, FileOffset(offset), position) else { continue };
                assert!(!site.functions.is_empty() && site.functions.iter().all(|it| !it.name.is_empty()));
                has_inlined |= site.functions.len() > 1;
            }
        }
        has_inlined
    })
}
