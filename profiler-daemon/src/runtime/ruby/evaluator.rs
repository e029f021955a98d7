//! Finds the native functions that run Ruby code. Since 3.3 none of them is exported, so they are found through the
//! functions that are.

use std::cell::Cell;
use std::ops::Range;

use super::arch::mentions;
use super::facts::Mention;
use super::release::Release;
use crate::address::ElfAddress;
use crate::elf::Image;
use crate::unwind::arch::conditional_jump_targets;
use crate::unwind::function_around;

/// The interpreter's loop is longer, and nothing else that `vm_exec` calls is.
const LEAST_LOOP_BYTES: u64 = 12 << 10;
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
const MAX_PARTS: usize = 4;
/// The loop calls about 150 functions.
const MAX_CALLEES: usize = 512;
/// A file's functions may overlap, so its size does not bound how much there is to decode.
const MAX_DECODED_BYTES: usize = 8 << 20;
const MAX_JIT_RETURNS: usize = 16 << 10;

/// The code of one file, of which only so much is decoded.
pub struct Text<'a> {
    image: &'a Image,
    decoded_bytes: Cell<usize>,
}

impl<'a> Text<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self { image, decoded_bytes: Cell::new(0) }
    }

    /// The function that begins at `start`.
    pub fn function_at(&self, start: ElfAddress) -> Option<Function<'_>> {
        self.function_around(start).filter(|it| it.range.start == start)
    }

    fn function_around(&self, address: ElfAddress) -> Option<Function<'_>> {
        let range = function_around(self.image, address)?;
        let length = Some(range.end.bytes_since(range.start)).filter(|&it| it <= MAX_FUNCTION_BYTES)?;
        Some(Function {
            text: self,
            code: self.image.bytes_from(range.start)?.get(..length as usize)?,
            range,
        })
    }

    /// Whether functions have been passed over, so that what was found in the others is not all.
    pub fn is_spent(&self) -> bool {
        self.decoded_bytes.get() > MAX_DECODED_BYTES
    }
}

/// The code of one function, as its unwind table delimits it.
#[derive(Clone)]
pub struct Function<'a> {
    text: &'a Text<'a>,
    range: Range<ElfAddress>,
    pub code: &'a [u8],
}

impl<'a> Function<'a> {
    /// Its code, or none once too much has been decoded.
    fn code_to_decode(&self) -> &'a [u8] {
        self.text.decoded_bytes.update(|bytes| bytes + self.code.len());
        if self.text.is_spent() { &[] } else { self.code }
    }

    pub fn start(&self) -> ElfAddress {
        self.range.start
    }

    pub fn mentions(&self) -> impl Iterator<Item = Mention> + use<'a> {
        mentions(self.code_to_decode(), self.start())
    }

    /// Those that it calls directly.
    pub fn callees(&self) -> Vec<Self> {
        let targets =
            self.mentions().filter_map(|it| if let Mention::Callee(at) = it { Some(at) } else { None });
        let mut targets: Vec<_> = targets.filter(|target| !self.range.contains(target)).collect();
        targets.sort_unstable();
        targets.dedup();
        targets.into_iter().take(MAX_CALLEES).filter_map(|start| self.text.function_at(start)).collect()
    }

    /// Itself, and the rare paths that the compiler has moved away. Only those are reached by a conditional jump.
    fn parts(&self) -> Vec<Self> {
        let mut parts = vec![self.clone()];
        for target in conditional_jump_targets(self.code_to_decode(), self.start().0).map(ElfAddress) {
            if parts.len() < MAX_PARTS && !parts.iter().any(|part| part.range.contains(&target)) {
                parts.extend(self.text.function_around(target));
            }
        }
        parts
    }

    /// The interpreter's loop, if this is `vm_exec`.
    fn called_loop(&self) -> Option<Self> {
        let longest = self.callees().into_iter().max_by_key(|it| it.code.len());
        longest.filter(|it| it.code.len() as u64 >= LEAST_LOOP_BYTES)
    }
}

/// Where Ruby code is run, as linked.
#[derive(Debug)]
pub struct Evaluator {
    /// The parts of `vm_exec`, which is called once for each entry from C.
    pub exec: Vec<Range<ElfAddress>>,
    /// The parts of `vm_exec_core`, the interpreter's loop.
    pub core: Vec<Range<ElfAddress>>,
    /// The addresses that compiled code may return to. Sorted.
    pub jit_returns: Vec<ElfAddress>,
}

impl Evaluator {
    /// The one among the functions that are `exported`.
    pub fn find<'a>(release: &Release, exported: impl Fn(&str) -> Option<Function<'a>>) -> Option<Self> {
        let exec = exported("rb_vm_exec").or_else(|| {
            let others = exported("rb_iseq_eval_main")?.callees();
            let mut common = exported("rb_iseq_eval")?.callees();
            common.retain(|it| {
                others.iter().any(|other| other.range == it.range) && it.called_loop().is_some()
            });
            common.pop().filter(|_| common.is_empty())
        })?;
        let core = exec.called_loop()?;
        let helpers = if release.enters_jit_in_helper { core.callees() } else { Vec::new() };
        let (exec, core) = (exec.parts(), core.parts());
        let all = exec.iter().chain(&core).chain(&helpers).flat_map(Function::mentions);
        let mut jit_returns: Vec<_> = all
            .filter_map(|it| if let Mention::ReturnFromPointer(at) = it { Some(at) } else { None })
            .take(MAX_JIT_RETURNS)
            .collect();
        jit_returns.sort_unstable();
        let ranges = |parts: Vec<Function<'_>>| parts.into_iter().map(|it| it.range).collect();
        Some(Self { exec: ranges(exec), core: ranges(core), jit_returns })
    }
}
