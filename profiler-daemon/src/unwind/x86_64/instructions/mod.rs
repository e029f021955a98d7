//! Unwind rules for code without CFI, worked out from its instructions.
//!
//! # Method
//!
//! Instructions are run on symbolic values (`machine`) along the paths of the control flow (`walk`), those
//! with the fewest guesses first. Two searches can give a rule:
//!
//! - `forward` goes from the address to a return or a tail call. Where the stack pointer then stands gives
//!   the CFA, and where the callee-saved registers were reloaded from gives their slots.
//! - `backward` finds a place before the address whose frame is known (the function's entry, or the jump
//!   into a `.cold` part) and goes from there to the address. This serves code that never returns.
//!
//! Where `forward` finds no rule of the common form, `unusual` repeats it for one of any form.
//!
//! Jump tables are read where their address and length can be seen (`indirect`). Otherwise the blocks
//! that nothing visibly leads to are given the frame of the function's unresolved jump.
//!
//! The chief danger is a call that never returns, since what follows it is another function or an unrelated
//! block. So a direct call's target is searched for a return (`callee`), and a path is dropped if it runs
//! from a call into a known function, or breaks the ABI's 16-byte alignment at calls. A path that still rests
//! on a guess is checked against the other search, and a conflict gives no rule.
//!
//! The code that starts a process, a thread or a fiber is known by its shape (`root`).
//!
//! # Limits
//!
//! There is no rule for:
//!
//! - a frame whose stack is being switched (`longjmp`), or whose address is kept outside the frame and the
//!   general registers;
//! - code that neither returns nor can be reached by visible jumps, such as most exception landing pads;
//! - a lone `jmp` through a register that has no symbol, and that no call or `lea` names;
//! - code too far from both a return and an entry for the fixed budget of one analysis.
//!
//! A rule can be wrong where unrelated pieces of code lie back to back after a call that never returns,
//! if the callee does not show that and no symbol parts them. That is mostly on the way to `abort`.
//!
//! Compiled code is taken to keep the System V ABI, and no code to write its saved registers through stray pointers.
//! Padding is never executed, and what is said about it means nothing.

mod backward;
mod callee;
mod entries;
mod forward;
mod indirect;
mod machine;
mod path;
mod reader;
mod root;
#[cfg(test)]
mod tests;
mod unusual;
mod walk;

use super::Register;
use crate::unwind::{Call, Code, Convention, HeuristicRule, Offsets, Position, Saved};
use backward::BackwardRule;
use forward::ForwardRule;
pub use machine::general;
pub use reader::call_before;
pub use root::is_planted;
use walk::Analysis;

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
    if root::is_root(code, address, position) {
        return Some(HeuristicRule::Root);
    }
    let analysis = Analysis::new(code);
    let forward = forward::frame(&analysis, address, position);
    if let Some(forward) =
        forward.filter(|forward| forward.certain && !forward.rule.saved.contains(&Saved::Lost))
    {
        return Some(HeuristicRule::Frame(forward.rule));
    }
    let unusual =
        forward.is_none().then(|| unusual::frame(&analysis, address, position, convention)).flatten();
    // Only a linker makes `.cold` parts.
    let far_jump = forward.and_then(|forward| forward.far_jump).filter(|_| convention == Convention::Abi);
    let common = || match (forward, backward::frame(&analysis, address, position, far_jump)) {
        (None, backward) => backward?.rule,
        (Some(forward), None) => Some(forward.rule).filter(|_| far_jump.is_none()),
        // Generated code may align its stack as it goes, so that any block in a frame looks like an entry.
        (Some(forward), Some(_)) if convention == Convention::Any && forward.rule.base == Register::BP => {
            Some(forward.rule)
        }
        (Some(forward), Some(backward)) => reconcile(forward, backward),
    };
    let common = unusual.as_ref().is_none_or(|it| !it.certain).then(common).flatten();
    common.map(HeuristicRule::Frame).or_else(|| Some(HeuristicRule::Unusual(unusual?.rule.into())))
}

/// Chooses between the rules of the forward and the backward search.
fn reconcile(forward: ForwardRule, backward: BackwardRule) -> Option<Offsets> {
    // Rules on different registers cannot be compared. The backward search then has the better one, as it has
    // seen whether there is a frame pointer and where the registers went.
    let agrees = |rule: &Offsets| rule.base != forward.rule.base || rule.offset == forward.rule.offset;
    match backward.rule {
        Some(rule) if agrees(&rule) => Some(rule),
        _ if forward.certain => Some(forward.rule),
        rule => rule.filter(|_| backward.certain),
    }
}
