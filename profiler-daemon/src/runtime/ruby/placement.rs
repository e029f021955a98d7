//! Finds the native frame that was running each Ruby frame.
//!
//! Each call of `vm_exec` begins with a frame that is flagged, so the two are paired by counting. That is done from
//! the root, since at the leaf either may exist for a moment without the other.

use std::ops::Range;

use profiler_common::runtime::ruby::{RubyLink, frame};

use crate::runtime::NativeStack;
use crate::runtime::interpreter::{Host, Placement};

/// A call of `vm_exec` that has lost its first frame and is about to return has at most so many callees.
const NEAR_LEAF: usize = 3;

/// A thread's control frames at one moment.
pub struct Chain<'a> {
    /// Leaf first.
    pub links: &'a [RubyLink],
    /// An address in the native stack that they belong to, or 0.
    pub tag: u64,
    /// Whether `links` reach the first frame.
    pub is_whole: bool,
}

/// The places of the evaluator's frames among the native ones.
pub struct Evaluators {
    /// Those of `vm_exec`.
    pub exec: Vec<usize>,
    /// Those of the interpreter's loop.
    pub core: Vec<usize>,
}

impl Chain<'_> {
    /// The links that each call of `vm_exec` runs, with the C methods that they have called. What comes before the
    /// first call is left out: it is C, and has native frames.
    fn runs(&self) -> Vec<Range<usize>> {
        let is_first =
            |link: &RubyLink| link.flags & frame::FINISH != 0 && link.flags & frame::TYPE != frame::DUMMY;
        let ends = (0..self.links.len()).filter(|&at| is_first(&self.links[at])).map(|at| at + 1);
        ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end)).collect()
    }

    /// A thread changes its context a little before it changes its stack for another fiber's.
    fn belongs_to(&self, native: &NativeStack<'_>) -> bool {
        let Some(last) = native.frames.last() else { return true };
        native.frames.windows(2).any(|pair| (pair[0].sp..pair[1].sp).contains(&self.tag))
            || (!native.is_whole && self.tag >= last.sp && native.copy.read(self.tag).is_ok())
    }
}

/// Where the frames of `chain` go.
pub fn place(
    chain: &Chain<'_>,
    native: &NativeStack<'_>,
    Evaluators { exec, core }: Evaluators,
) -> Placement {
    let host = |at: usize, links| {
        let has_loop = at.checked_sub(1).is_some_and(|callee| core.binary_search(&callee).is_ok());
        Host { helpers: has_loop.into(), ..Host::new(at, links) }
    };
    let mut placement =
        Placement { hosts: Vec::new(), evaluators: Vec::new(), links: 0, is_tail_in_doubt: false };
    if chain.links.is_empty() || !chain.belongs_to(native) {
        placement.hosts.extend(exec.iter().copied().map(Host::gap));
        return placement;
    }
    let mut runs = chain.runs();
    placement.links = if chain.is_whole { runs.last().map_or(0, |run| run.end) } else { chain.links.len() };
    if runs.len() == exec.len() + 1 && runs[0].len() == 1 {
        // `vm_exec` is about to be called for it.
        runs.remove(0);
    }
    let is_returning = exec.len() == runs.len() + 1 && exec[0] <= NEAR_LEAF;
    if native.is_whole && chain.is_whole && (exec.len() == runs.len() || is_returning) {
        let calls = &exec[exec.len() - runs.len()..];
        placement.hosts.extend(calls.iter().zip(runs).map(|(&at, run)| host(at, run)));
    } else if let Some(&innermost) = exec.first() {
        // The Ruby frames are true and in order, but which native frames come between them is unknown.
        let outermost = exec.last().filter(|&&at| at != innermost && native.is_whole);
        let has_gap = !chain.is_whole && outermost.is_none();
        placement.hosts.push(Host { has_gap, ..host(innermost, 0..placement.links) });
        placement.hosts.extend(outermost.map(|&at| Host {
            has_gap: !chain.is_whole,
            has_true_callees: false,
            ..Host::new(at, placement.links..placement.links)
        }));
        placement.is_tail_in_doubt = !native.is_whole;
    }
    Placement { evaluators: exec, ..placement }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::modules::NativeFrame;
    use crate::unwind::Stack;

    /// Places `links` among nine native frames of 0x100 bytes from 0x1000 up, of which 1, 4 and 7 are `vm_exec`'s and 3
    /// is the loop's. A link is a C method, a Ruby method, a first one or a dummy. A host reads `native:links`, with `+`
    /// if it has a loop and `?` for a gap, after `~` if its callees are in doubt.
    fn placed(links: &str, tag: u64, is_native_whole: bool) -> String {
        let flags = |letter| match letter {
            'c' => frame::C_METHOD,
            'm' => frame::METHOD,
            'F' => frame::METHOD | frame::FINISH,
            _ => frame::DUMMY | frame::FINISH,
        };
        let is_whole = links.ends_with('d');
        let links: Vec<_> =
            links.chars().map(|it| RubyLink { flags: flags(it), ..RubyLink::default() }).collect();
        let frames: Vec<_> =
            (0..9).map(|index| NativeFrame { index, ip: 0, sp: 0x1000 + 0x100 * index as u64 }).collect();
        let native = NativeStack {
            frames: &frames,
            is_whole: is_native_whole,
            copy: &Stack::default(),
            thread_pointer: 0,
        };
        let evaluators = Evaluators { exec: vec![1, 4, 7], core: vec![3] };
        let placement = place(&Chain { links: &links, tag, is_whole }, &native, evaluators);
        let shown = placement.hosts.iter().map(|it| {
            let marks = [(!it.has_true_callees, "~"), (it.helpers == 1, "+"), (it.has_gap, "?")];
            let [doubt, helper, gap] = marks.map(|(is_set, mark)| if is_set { mark } else { "" });
            format!("{doubt}{}{helper}:{:?}{gap}", it.native, it.links)
        });
        shown.chain(placement.is_tail_in_doubt.then(|| "~".into())).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn calls_are_paired_from_the_root() {
        assert_eq!(placed("mFcFcmFcd", 0x1110, true), "1:0..2 4+:2..4 7:4..7");
        assert_eq!(placed("FcmFcFcFd", 0x1110, true), "1:1..4 4+:4..6 7:6..8");
        assert_eq!(placed("cFcFd", 0x1110, true), "4+:0..2 7:2..4");
    }

    #[test]
    fn without_both_totals_no_native_frame_is_put_between_ruby_frames() {
        assert_eq!(placed("mFcFcm", 0x1110, true), "1:0..6 ~7:6..6?");
        assert_eq!(placed("mFcFcFd", 0x1110, false), "1:0..6 ~");
        assert_eq!(placed("mFcFcFcFd", 0x1110, true), "1:0..8 ~7:8..8");
        assert_eq!(placed("mFd", 0x1110, true), "1:0..2 ~7:2..2");
    }

    #[test]
    fn frames_of_another_fiber_are_left_out() {
        assert_eq!(placed("mFcFcFd", 0x9000, true), "1:0..0? 4:0..0? 7:0..0?");
        assert_eq!(placed("", 0, true), "1:0..0? 4:0..0? 7:0..0?");
    }
}
