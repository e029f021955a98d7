//! Tells from the instructions ahead whether a function of V8's has built its frame.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

const MAX_INSTRUCTIONS: usize = 400;

/// Whose frame the frame pointer points to.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FrameShape {
    /// The function's own.
    Framed,
    /// Its caller's.
    Frameless,
    /// The instructions do not tell.
    Unknown,
}

/// The shape at `offset` in `code`.
pub fn shape_at(code: &[u8], offset: u64) -> FrameShape {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let (mut pending, mut targets) = (vec![offset], Vec::new());
    let (mut calls, mut leaves) = (false, false);
    for _ in 0..MAX_INSTRUCTIONS {
        let Some(ip) = pending.pop() else { break };
        if decoder.set_position(ip as usize).is_err() {
            leaves = true;
            continue;
        }
        decoder.set_ip(ip);
        let instruction = decoder.decode();
        match (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register()) {
            (Mnemonic::Mov, Register::RSP, Register::RBP) | (Mnemonic::Pop, Register::RBP, _) => {
                return FrameShape::Framed;
            }
            (Mnemonic::Leave, ..) => return FrameShape::Framed,
            (Mnemonic::Mov, Register::RBP, Register::RSP) | (Mnemonic::Ret, ..) => {
                return FrameShape::Frameless;
            }
            _ => {}
        }
        let flow = instruction.flow_control();
        match flow {
            FlowControl::Next => pending.push(instruction.next_ip()),
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                let target = instruction.near_branch_target();
                // A conditional jump to other code is an exit for errors, and says nothing.
                let is_always = flow == FlowControl::UnconditionalBranch;
                if !targets.contains(&target) && (is_always || target < code.len() as u64) {
                    targets.push(target);
                    pending.push(target);
                }
                pending.extend((!is_always).then(|| instruction.next_ip()));
            }
            // What follows a call that does not return is unrelated.
            FlowControl::Call | FlowControl::IndirectCall => calls = true,
            FlowControl::IndirectBranch => {
                leaves |= instruction.code() == Code::Jmp_rm64 && instruction.op0_kind() == OpKind::Register;
            }
            _ => {}
        }
    }
    if calls && !leaves { FrameShape::Framed } else { FrameShape::Unknown }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_is_there_from_the_prologue_to_the_epilogue() {
        // push rbp; mov rbp, rsp; again: dec eax; jz out; jmp again; out: mov rsp, rbp; pop rbp; ret 8
        let code = b"\x55\x48\x89\xe5\xff\xc8\x74\x02\xeb\xfa\x48\x8b\xe5\x5d\xc2\x08\x00";
        let is_framed =
            [0, 1, 4, 6, 8, 10, 13, 14].map(|offset| shape_at(code, offset) == FrameShape::Framed);
        assert_eq!(is_framed, [false, false, true, true, true, true, true, false]);
        assert_eq!(shape_at(b"\xff\xe1", 0), FrameShape::Unknown);
    }
}
