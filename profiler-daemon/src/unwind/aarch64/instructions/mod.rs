//! Unwind rules for code without CFI, worked out from its instructions.
//!
//! # Method
//!
//! Instructions are run on symbolic values (`machine`) along the paths of the control flow (`search`), those that pass
//! the fewest calls first. Two searches can give a rule:
//!
//! - `forward` goes from the address to a return or a tail call. Where the stack pointer then stands gives the CFA, and
//!   where x30 and the callee-saved registers were reloaded from gives their slots.
//! - `backward` finds the prologue before the address, and goes from there. This serves code that never returns.
//!
//! A call overwrites x30. So a path that runs past a call that never returns, into the next function, arrives at that
//! one's `ret` without a return address, and is dropped.
//!
//! The code that starts a process, a thread or a fiber is known by its shape (`root`).
//!
//! # Limits
//!
//! There is no rule for:
//!
//! - a frame whose stack is being switched (`longjmp`), or that holds SVE vectors and has no frame pointer;
//! - a function that neither saves x30 nor visibly returns, if no symbol and no call names it;
//! - code too far from both a return and a prologue for the fixed budget of one analysis.
//!
//! No code is taken to write its saved registers through stray pointers.

mod backward;
mod forward;
mod machine;
mod root;
mod search;

pub use self::forward::rule_at_exit;
pub use self::machine::{Machine, Place, Value};
pub use self::root::is_planted;
use self::search::Analysis;
use crate::aarch64::{INSTRUCTION_BYTES, Instruction, decode_all};
use crate::unwind::{Call, Code, Convention, HeuristicRule, Position};

/// Works out the frame at `address`, or gives `None` where the instructions leave it in doubt.
///
/// Time and memory are bounded whatever the bytes are.
pub fn analyze(code: &Code<'_>, address: u64, position: Position) -> Option<HeuristicRule> {
    analyze_with(Convention::Abi, code, address, position)
}

/// Like [`analyze`], for code that keeps `convention`.
pub fn analyze_with(
    convention: Convention,
    code: &Code<'_>,
    address: u64,
    position: Position,
) -> Option<HeuristicRule> {
    if !address.is_multiple_of(INSTRUCTION_BYTES) {
        return None;
    }
    if convention == Convention::Abi && root::is_root(code, address, position) {
        return Some(HeuristicRule::Root);
    }
    let analysis = Analysis::new(code);
    forward::frame(&analysis, address, position)
        .or_else(|| backward::frame(&analysis, address, position).map(HeuristicRule::Frame))
}

/// The call instruction that ends exactly at `address`, if there is one.
///
/// `bytes_address` is the address of `bytes[0]`. A direct call's target need not lie in `bytes`.
pub fn call_before(bytes: &[u8], bytes_address: u64, address: u64) -> Option<Call> {
    match instruction_at(&Code::bare(bytes, bytes_address), address.checked_sub(INSTRUCTION_BYTES)?)? {
        Instruction::Call(target) => Some(Call::Direct(target)),
        Instruction::CallTo(_) => Some(Call::Indirect),
        _ => None,
    }
}

/// The instruction at `address`.
pub fn instruction_at(code: &Code<'_>, address: u64) -> Option<Instruction> {
    let word =
        code.bytes_from(address).first_chunk().filter(|_| address.is_multiple_of(INSTRUCTION_BYTES))?;
    Some(Instruction::decode(u32::from_le_bytes(*word), address))
}

/// The instructions that lie one after another from `address`.
pub fn run_from<'a>(code: &Code<'a>, address: u64) -> impl Iterator<Item = (u64, Instruction)> + use<'a> {
    decode_all(code.bytes_from(address), address)
}

/// Up to `count` instructions that fall through to `address`, nearest first.
pub fn run_before<'a>(
    code: &Code<'a>,
    address: u64,
    count: u64,
) -> impl Iterator<Item = (u64, Instruction)> + use<'a> {
    let code = *code;
    let places = (1..=count).map_while(move |number| address.checked_sub(number * INSTRUCTION_BYTES));
    places.map_while(move |at| Some((at, instruction_at(&code, at).filter(|it| !it.is_terminator())?)))
}
