//! The fast path through a run of native frames with plain CFI rules.
//!
//! It keeps three registers in local variables, and only notes where the others were saved. It decides
//! nothing: at any other frame, and at any doubt, it leaves the rest to the general step.

use super::arch::{CALLEE_SAVED, Register, strip};
use super::offsets::FP_INDEX;
use super::{CodeMap, Registers, Saved, UserState};
use crate::trace::FrameId;

/// In place of a slot's address: the register is as it was at the start, or is lost. No stack is at either.
const UNCHANGED: u64 = 0;
const LOST: u64 = 1;

/// Appends frames from `registers` on, which are those of a frame in a call, and moves them to the next one.
#[inline(never)]
pub fn fast_path(
    sample: &UserState,
    registers: &mut Registers,
    code: &mut impl CodeMap,
    is_native: impl Fn(u64) -> bool,
    frames: &mut Vec<FrameId>,
) {
    let (mut ip, mut sp, mut bp) = (registers.ip(), registers.sp(), registers.get(Register::FP));
    let (stack, mut slots) = (sample.stack.window(sp), [UNCHANGED; CALLEE_SAVED.len()]);
    let site_at = |code: &mut _, ip| is_native(ip).then(|| CodeMap::cfi_site(code, ip)).flatten();
    let mut site = site_at(code, ip);
    while let Some((frame, offsets)) = site.filter(|_| sp != sample.initial_sp) {
        let base = match (offsets.base, bp) {
            (Register::SP, _) => sp,
            (Register::FP, Some(bp)) => bp,
            _ => break,
        };
        let cfa = base.wrapping_add_signed(offsets.offset.into());
        let Saved::At(below) = offsets.return_address() else { break };
        let slot = cfa.wrapping_add_signed(below.into());
        let Some(return_address) = stack.read(slot).map(strip).filter(|_| slot >= sp && cfa > slot) else {
            break;
        };
        code.note_frame(frames.len(), ip, sp);
        frames.push(frame);
        for (slot, saved) in slots.iter_mut().zip(offsets.saved) {
            *slot = match saved {
                Saved::Unchanged => *slot,
                Saved::At(offset) => cfa.wrapping_add_signed(offset.into()).max(LOST),
                Saved::Lost => LOST,
            };
        }
        if offsets.saved[FP_INDEX] != Saved::Unchanged {
            bp = stack.read(slots[FP_INDEX]).or_else(|| read_slot(sample, slots[FP_INDEX]));
        }
        // In a recursion the site is the same, and each step need not wait for a look-up.
        if return_address != ip {
            site = site_at(code, return_address);
        }
        (ip, sp) = (return_address, cfa);
    }
    for (register, slot) in CALLEE_SAVED.into_iter().zip(slots).filter(|&(_, slot)| slot != UNCHANGED) {
        registers.set(register, read_slot(sample, slot));
    }
    registers.return_to(ip, sp);
}

fn read_slot(sample: &UserState, slot: u64) -> Option<u64> {
    sample.stack.read(slot).ok().filter(|_| slot != LOST)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Stop;
    use crate::unwind::Offsets;
    use crate::unwind::arch::REGISTER_COUNT;
    use crate::unwind::rule::Rule;
    use crate::unwind::{Position, Site, walk};

    /// A rule for each small address, with or without the fast path.
    struct Rules<'a> {
        offsets: &'a [Offsets],
        is_fast: bool,
        fast_steps: usize,
    }

    impl CodeMap for Rules<'_> {
        fn site(&mut self, address: u64, _: Position) -> Result<Site, Stop> {
            let offsets = *self.offsets.get(address as usize).ok_or(Stop::NoFile)?;
            Ok(Site { frame: FrameId(address as u32), rule: Rule::Cfi(offsets) })
        }

        fn may_follow_call(&mut self, _: u64) -> bool {
            false
        }

        fn cfi_site(&mut self, address: u64) -> Option<(FrameId, Offsets)> {
            let offsets = *self.offsets.get(address as usize).filter(|_| self.is_fast)?;
            self.fast_steps += 1;
            Some((FrameId(address as u32), offsets))
        }
    }

    #[test]
    fn fast_path_finds_what_the_general_step_does() {
        const BOTTOM: u64 = 0x1000;
        let (mut random, mut fast_steps) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let rules = [(); 8].map(|()| Offsets {
                base: [Register::FP, CALLEE_SAVED[0]]
                    .get(random.usize(..10))
                    .copied()
                    .unwrap_or(Register::SP),
                offset: 16 * random.i32(1..4),
                saved: CALLEE_SAVED.map(|_| match random.u8(..12) {
                    0 => Saved::Lost,
                    1..6 => Saved::At(-16 * random.i16(1..3)),
                    _ => Saved::Unchanged,
                }),
            });
            // Each pair of words is a pointer a little up the stack, and a return address.
            let pairs = (0..64).flat_map(|pair| [BOTTOM + 16 * (pair + random.u64(..6)), random.u64(..8)]);
            let words: Vec<u64> = pairs.collect();
            let mut sample =
                UserState { registers: Registers::new([BOTTOM; REGISTER_COUNT]), ..UserState::default() };
            sample.registers.return_to(0, BOTTOM);
            sample.stack.add(BOTTOM, bytemuck::cast_slice(&words));
            let [general, fast] = [false, true].map(|is_fast| {
                let (mut code, mut frames) = (Rules { offsets: &rules, is_fast, fast_steps: 0 }, Vec::new());
                let end = walk(&sample, &mut code, None, &mut frames);
                fast_steps += code.fast_steps;
                (end, frames)
            });
            assert_eq!(general, fast, "{rules:?}");
        }
        assert!(fast_steps > 50_000, "{fast_steps}");
    }
}
