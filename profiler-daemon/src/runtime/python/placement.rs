//! Finds the native frame that was running each Python frame.
//!
//! One call of the evaluator runs one frame until 3.10, so they are paired by counting. Since 3.11 it runs many,
//! and keeps a structure in its own native frame whose address tells which call it is.

use std::ops::Range;

use profiler_common::runtime::python::{PythonLayout, PythonLink};

use super::Chain;
use crate::modules::NativeFrame;
use crate::runtime::interpreter::{Host, NativeStack};
use crate::unwind::Stack;

/// Where the `_PyCFrame` of 3.11 has its innermost frame, and the `_PyCFrame` before it.
const CFRAME_FRAME: u64 = 8;
const CFRAME_PREVIOUS: u64 = 16;
/// A call of the evaluator that is beginning or ending has no frame. It is then the leaf, or in a short call.
const NEAR_LEAF: usize = 2;

/// The hosts, leaf first. `evaluators` are the indexes of the native frames that are known to be the
/// evaluator's.
pub fn hosts(
    layout: &PythonLayout,
    chain: &Chain,
    native: &NativeStack<'_>,
    evaluators: &[usize],
) -> Vec<Host> {
    let count = chain.links.len();
    if let [first, .., last] = *evaluators
        && layout.frame_mark == 0
        && (native.is_whole && chain.is_whole && count > 0)
        && count + usize::from(first < NEAR_LEAF) < evaluators.len()
    {
        // Some calls belong to another interpreter or greenlet, and nothing tells on which side of the chain.
        let outermost = Host { has_gap: true, has_true_callees: false, ..Host::new(last, 0..count) };
        return vec![Host::gap(first), outermost];
    }
    let mut hosts = match (layout.frame_mark, layout.entry_mark) {
        (0, _) => by_counting(chain, native, evaluators),
        (_, 0) => by_address(cframe_runs(chain, native.copy), native, evaluators),
        _ => by_address(entry_frame_runs(layout, chain), native, evaluators),
    };
    let is_entry = |link: &PythonLink| match layout.entry_mark {
        0 => layout.frame_mark == 0 || link.mark != 0,
        _ => layout.is_entry_frame(link.mark),
    };
    if let Some(last) = hosts.last_mut().filter(|last| last.links.end == chain.links.len()) {
        last.has_gap = !chain.is_whole && !chain.links.last().is_some_and(is_entry);
    }
    let was_read = chain.is_whole || !chain.links.is_empty();
    let placed = hosts.len();
    for (order, &at) in evaluators.iter().enumerate() {
        if hosts[..placed].binary_search_by_key(&at, |host| host.native).is_err()
            && !(was_read && order == 0 && at < NEAR_LEAF)
        {
            hosts.push(Host::gap(at));
        }
    }
    hosts.sort_by_key(|host| host.native);
    if may_be_shifted(layout, chain, native, evaluators) {
        doubt_callees(&mut hosts, native.frames);
    }
    hosts
}

/// The index of the first native frame that is further out than all frames of `chain`, which is whole.
pub fn beyond_chain(
    layout: &PythonLayout,
    chain: &Chain,
    native: &NativeStack<'_>,
    evaluators: &[usize],
) -> Option<usize> {
    let runs = match (layout.frame_mark, layout.entry_mark) {
        (0, _) => return Some(evaluators.get(chain.links.len().checked_sub(1)?)? + 1),
        (_, 0) => cframe_runs(chain, native.copy),
        _ => entry_frame_runs(layout, chain),
    };
    let outermost = by_address(runs, native, evaluators).pop()?;
    (outermost.links.end == chain.links.len()).then_some(outermost.native + 1)
}

/// Whether each Python frame may belong one call of the evaluator further out than its host. Without both totals,
/// counting cannot tell whether the innermost call has its frame yet.
pub fn may_be_shifted(
    layout: &PythonLayout,
    chain: &Chain,
    native: &NativeStack<'_>,
    evaluators: &[usize],
) -> bool {
    let has_totals = native.is_whole && chain.is_whole;
    let is_near_leaf = evaluators.first().is_some_and(|&at| at < NEAR_LEAF);
    layout.frame_mark == 0 && !has_totals && is_near_leaf && !chain.links.is_empty()
}

/// Whether or not the hosts are shifted, native frames hold between two Python frames if the next call outwards
/// has the same, as in a recursion.
fn doubt_callees(hosts: &mut [Host], frames: &[NativeFrame]) {
    let between = |pair: &[Host]| frames[pair[0].native + 1..pair[1].native].iter().map(|frame| frame.ip);
    for at in 1..hosts.len() {
        let is_same = hosts.get(at..at + 2).is_some_and(|next| between(&hosts[at - 1..]).eq(between(next)));
        hosts[at].has_true_callees = is_same || hosts[at - 1].links.is_empty();
    }
}

fn by_counting(chain: &Chain, native: &NativeStack<'_>, evaluators: &[usize]) -> Vec<Host> {
    let count = chain.links.len();
    let evaluators: &[usize] = match evaluators {
        // `throw` links a generator's frame in without running it, and nothing tells which frame that is.
        _ if native.is_whole && count > evaluators.len() => &[],
        [first, rest @ ..]
            if *first < NEAR_LEAF && native.is_whole && chain.is_whole && rest.len() == count =>
        {
            rest
        }
        all => all,
    };
    let pairs = evaluators.iter().zip(0..count);
    pairs.map(|(&native, link)| Host::new(native, link..link + 1)).collect()
}

/// The frames of one call of the evaluator, and an address in its native frame if one is known.
type Run = (Range<usize>, Option<u64>);

/// In 3.11, the `_PyCFrame`s form a list through the native stack, and each points to its innermost frame.
fn cframe_runs(chain: &Chain, copy: &Stack) -> Vec<Run> {
    let (end, outer_cframe) = chain.outer.unwrap_or((chain.links.len(), 0));
    let mut runs = runs_of_interpreter(&chain.links[..end], 0, chain.cframe, copy);
    runs.extend(runs_of_interpreter(&chain.links, end, outer_cframe, copy));
    runs
}

fn runs_of_interpreter(links: &[PythonLink], mut start: usize, mut cframe: u64, copy: &Stack) -> Vec<Run> {
    let field = |cframe: u64, offset: u64| copy.read(cframe.wrapping_add(offset)).ok();
    let mut runs = Vec::new();
    while start < links.len() {
        let rest = &links[start..];
        let outer = field(cframe, CFRAME_PREVIOUS);
        let outer_frame = outer.and_then(|outer| field(outer, CFRAME_FRAME));
        let to_outer = rest.iter().position(|link| Some(link.address) == outer_frame).filter(|&it| it > 0);
        let to_entry = || rest.iter().position(|link| link.mark != 0).map_or(rest.len(), |at| at + 1);
        let end = start + to_outer.unwrap_or_else(to_entry);
        runs.push((start..end, Some(cframe)));
        let Some(outer) = outer.filter(|_| to_outer.is_some()) else { break };
        (start, cframe) = (end, outer);
    }
    runs
}

/// Since 3.12, each call puts a frame without code into the chain, which lies in its native frame.
fn entry_frame_runs(layout: &PythonLayout, chain: &Chain) -> Vec<Run> {
    let (mut runs, mut start) = (Vec::new(), 0);
    for (at, link) in chain.links.iter().enumerate().filter(|(_, link)| layout.is_entry_frame(link.mark)) {
        runs.push((start..at + 1, Some(link.address)));
        start = at + 1;
    }
    if !chain.is_whole && start < chain.links.len() {
        runs.push((start..chain.links.len(), None));
    }
    runs
}

fn by_address(runs: Vec<Run>, native: &NativeStack<'_>, evaluators: &[usize]) -> Vec<Host> {
    let (frames, mut hosts, mut from) = (native.frames, Vec::new(), 0);
    for (links, address) in runs {
        let is_evaluator = |at: usize| evaluators.binary_search(&at).is_ok();
        let holds = |&at: &usize| match (address, frames.get(at + 1)) {
            (Some(address), Some(caller)) => (frames[at].sp..caller.sp).contains(&address),
            (Some(address), None) => frames[at].sp <= address && is_evaluator(at),
            (None, _) => is_evaluator(at),
        };
        let Some(at) = (from..frames.len()).find(holds) else { break };
        hosts.push(Host::new(at, links));
        from = at + 1;
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::super::layout;
    use super::*;

    /// Places `links`, each an address and a mark, among six native frames of 0x100 bytes from 0x1000 up, of which
    /// the even ones are the evaluator's. A host reads `native:links`, with `?` for a gap, after `~` if its callees are in doubt.
    fn place(minor: u8, links: &[(u64, u32)], is_whole: bool, cframes: &[(u64, u64)]) -> String {
        let links =
            links.iter().map(|&(address, mark)| PythonLink { address, mark, ..PythonLink::default() });
        let cframe = cframes.first().map_or(0, |it| it.0);
        let chain = Chain { links: links.collect(), cframe, outer: None, is_whole };
        let frames = [0, 1, 2, 3, 4, 5].map(|index| NativeFrame {
            index,
            ip: index as u64,
            sp: 0x1000 + 0x100 * index as u64,
        });
        let mut copy = Stack::default();
        for (index, &(address, frame)) in cframes.iter().enumerate() {
            let previous = cframes.get(index + 1).map_or(1, |it| it.0);
            copy.add(address, bytemuck::bytes_of(&[0, frame, previous]));
        }
        let native = NativeStack { frames: &frames, is_whole: true, copy: &copy, thread_pointer: 0 };
        let hosts = hosts(&layout::of(minor).unwrap(), &chain, &native, &[0, 2, 4]);
        let shown = hosts.iter().map(|it| {
            let (doubt, gap) =
                (if it.has_true_callees { "" } else { "~" }, if it.has_gap { "?" } else { "" });
            format!("{doubt}{}:{:?}{gap}", it.native, it.links)
        });
        shown.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn counting_allows_for_a_call_that_has_no_frame_yet_and_gives_up_on_too_many() {
        assert_eq!(place(9, &[(0, 0); 3], true, &[]), "0:0..1 2:1..2 4:2..3");
        assert_eq!(place(9, &[(0, 0); 2], true, &[]), "2:0..1 4:1..2");
        assert_eq!(place(9, &[(0, 0); 2], false, &[]), "0:0..1 ~2:1..2 ~4:0..0?");
        assert_eq!(place(9, &[(0, 0); 1], true, &[]), "0:0..0? ~4:0..1?");
        assert_eq!(place(9, &[(0, 0); 4], true, &[]), "2:0..0? 4:0..0?");
    }

    #[test]
    fn cframes_part_the_chain_whatever_the_marks_say() {
        let links = [(1, 1), (2, 1), (3, 0), (4, 1)];
        assert_eq!(place(11, &links, true, &[(0x1210, 1), (0x1410, 3)]), "2:0..2 4:2..4");
        assert_eq!(place(11, &links[..3], false, &[(0x1010, 1), (0x1210, 3)]), "0:0..2 2:2..3? 4:0..0?");
    }

    #[test]
    fn entry_frames_lie_in_their_hosts() {
        assert_eq!(
            place(12, &[(1, 0), (0x1210, 3), (2, 0), (3, 1), (0x1410, 3)], true, &[]),
            "2:0..2 4:2..5"
        );
        assert_eq!(place(12, &[(1, 0), (0x1010, 3), (2, 0)], false, &[]), "0:0..2 2:2..3? 4:0..0?");
        assert_eq!(place(12, &[(1, 0), (0x9000, 3)], true, &[]), "2:0..0? 4:0..0?");
    }

    #[test]
    fn without_a_chain_every_evaluator_has_a_gap() {
        for minor in [9, 11, 14] {
            assert_eq!(place(minor, &[], false, &[]), "0:0..0? 2:0..0? 4:0..0?");
        }
    }
}
