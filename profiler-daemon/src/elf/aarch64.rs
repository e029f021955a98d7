//! What is particular to aarch64 in an ELF file: its relocations, and the stubs of its PLT.

use goblin::elf::header::EM_AARCH64;
use goblin::elf::program_header::PF_X;
use goblin::elf::reloc::{R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT, R_AARCH64_RELATIVE};

use super::Image;
use super::architecture::Architecture;
use crate::aarch64::{Access, Addressing, INSTRUCTION_BYTES, Instruction, Register, decode_all};
use crate::address::ElfAddress;

pub const AARCH64: Architecture = Architecture {
    name: "aarch64",
    machine: EM_AARCH64,
    import_relocations: [R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT],
    relative_relocation: R_AARCH64_RELATIVE,
    slot_of_stub_at,
    stub_of_slot,
};

/// The sections that hold stubs.
const PLT_SECTIONS: [&str; 2] = [".plt", ".plt.got"];
/// With a landing pad and an authentication, a stub has six instructions.
const LONGEST_STUB: u64 = 6;
/// `bti c`, with which a stub begins if indirect branches are checked.
const LANDING_PAD: [u8; 4] = 0xd503_245f_u32.to_le_bytes();

/// The slot that the stub in `code`, which is at `address`, jumps through, and the stub's length.
///
/// It reads `[bti c]; adrp x16, page; ldr x17, [x16, offset]; [add x16, x16, offset]; [autia1716]; br x17`.
fn stub(code: &[u8], address: u64) -> Option<(ElfAddress, u64)> {
    const PAGE: Register = Register(16);
    const TARGET: Register = Register(17);
    let mut run =
        decode_all(code, address).take(LONGEST_STUB as usize).skip(code.starts_with(&LANDING_PAD).into());
    let (_, Instruction::Address { to: PAGE, address: page }) = run.next()? else { return None };
    let (
        _,
        Instruction::Load(Access {
            registers: [Some(TARGET), None], base: PAGE, addressing, bytes: 8, ..
        }),
    ) = run.next()?
    else {
        return None;
    };
    let Addressing::Offset(offset) = addressing else { return None };
    let is_preparation = |it: &Instruction| {
        [Instruction::Add { to: PAGE, from: PAGE, amount: offset }, Instruction::Other(0)].contains(it)
    };
    let (last, jump) = run.find(|(_, it)| !is_preparation(it))?;
    let slot = ElfAddress(page.checked_add_signed(offset)?);
    (jump == Instruction::JumpTo(TARGET)).then(|| (slot, last.wrapping_sub(address) + INSTRUCTION_BYTES))
}

/// Stubs have several lengths, and the section does not say which.
fn slot_of_stub_at(image: &Image, address: ElfAddress) -> Option<ElfAddress> {
    PLT_SECTIONS.into_iter().find_map(|name| {
        let (start, code) = (image.layout.section(name)?.address.0, image.section(name)?);
        let offset = address.0.checked_sub(start)? / INSTRUCTION_BYTES * INSTRUCTION_BYTES;
        (0..LONGEST_STUB).map(|number| number * INSTRUCTION_BYTES).find_map(|back| {
            let first = offset.checked_sub(back)?;
            let (slot, length) = stub(code.get(first as usize..)?, start.wrapping_add(first))?;
            (back < length).then_some(slot)
        })
    })
}

fn stub_of_slot(image: &Image, slot: ElfAddress) -> Option<ElfAddress> {
    image.layout.loads().filter(|segment| segment.p_flags & PF_X != 0).find_map(|segment| {
        let start = segment.p_vaddr.checked_next_multiple_of(INSTRUCTION_BYTES)?;
        let code = image.bytes_from(ElfAddress(start))?;
        // Only an instruction that writes x16, or a landing pad, can begin one.
        let words = code.as_chunks::<4>().0.iter().enumerate();
        let candidates = words.filter(|(_, word)| word[0] & 0x1f == 16 || **word == LANDING_PAD);
        let mut places =
            candidates.map(|(index, _)| (start.wrapping_add(4 * index as u64), &code[4 * index..]));
        places.find(|&(at, rest)| stub(rest, at).is_some_and(|it| it.0 == slot)).map(|(at, _)| ElfAddress(at))
    })
}
