//! Decodes instructions by address.

use iced_x86::{Code as Opcode, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use super::{Call, Code};

/// The longest call without redundant prefixes: REX, opcode, ModRM, SIB and a 32-bit displacement.
const LONGEST_CALL: usize = 8;
const DIRECT_CALL_LENGTH: usize = 5;

/// A decoder that can be sent to any address.
pub(super) struct InstructionReader<'a> {
    decoder: Decoder<'a>,
    start: u64,
}

impl<'a> InstructionReader<'a> {
    pub fn new(code: &Code<'a>) -> Self {
        Self { decoder: Decoder::new(64, code.bytes, DecoderOptions::NONE), start: code.address }
    }

    /// The valid instruction at `address`.
    pub fn at(&mut self, address: u64) -> Option<Instruction> {
        self.decoder.set_position(usize::try_from(address.checked_sub(self.start)?).ok()?).ok()?;
        self.decoder.set_ip(address);
        Some(self.decoder.decode()).filter(|found| !found.is_invalid() && found.next_ip() > address)
    }

    /// The instructions that lie one after another from `address`, up to the first invalid one.
    pub fn run(&mut self, address: u64) -> impl Iterator<Item = Instruction> {
        std::iter::successors(self.at(address), |previous| self.at(previous.next_ip()))
    }
}

/// Whether assemblers and linkers fill gaps with this instruction.
pub(super) fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// Whether this is a call that pushes a return address, which `syscall` does not.
pub(super) fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Opcode::Call_rel32_64 | Opcode::Call_rm64)
}

/// Whether execution ends here in a fault.
pub(super) fn is_trap(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Exception
        || matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3)
}

/// Whether execution never goes on to the next instruction.
pub(super) fn is_terminator(instruction: &Instruction) -> bool {
    use FlowControl::{IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), Return | UnconditionalBranch | IndirectBranch)
        || is_trap(instruction)
}

/// The call instruction that ends exactly at `address`, if there is one.
///
/// `bytes_address` is the address of `bytes[0]`. A direct call's target need not lie in `bytes`.
pub fn call_before(bytes: &[u8], bytes_address: u64, address: u64) -> Option<Call> {
    let before = bytes.get(..usize::try_from(address.checked_sub(bytes_address)?).ok()?)?;
    let call_of_length = |length: usize| {
        let tail = before.get(before.len().checked_sub(length)?..)?;
        let start = address.checked_sub(length as u64)?;
        let instruction = Decoder::with_ip(64, tail, start, DecoderOptions::NONE).decode();
        match instruction.code() {
            _ if instruction.len() != length => None,
            Opcode::Call_rel32_64 => Some(Call::Direct(instruction.near_branch_target())),
            Opcode::Call_rm64 => Some(Call::Indirect),
            _ => None,
        }
    };
    // Direct calls come first: the end of a negative displacement can read as an indirect call.
    call_of_length(DIRECT_CALL_LENGTH).or_else(|| (2..=LONGEST_CALL).find_map(call_of_length))
}
