//! Tells from a file's exported symbols which CPython it holds, so stripping makes no difference.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use profiler_common::runtime::python::PythonLayout;

use super::instance::Python;
use super::threads::Roots;
use super::{layout, validation};
use crate::address::ElfAddress;
use crate::elf::{Image, SymbolTable};
use crate::modules::MmapCall;
use crate::runtime::doctor::{Findings, Subject};
use crate::runtime::static_data::word_at;
use crate::runtime::{Binary, Context, Instance, Verdict};
use crate::target::Mapping;
use crate::unwind::arch::conditional_jump_targets;
use crate::unwind::function_around;

/// The function that runs bytecode.
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
/// The evaluator has under 100 KiB.
const MAX_EVALUATOR_BYTES: u64 = 1 << 20;
const MAX_EVALUATOR_PARTS: usize = 4;
/// The level in `Py_Version` from which a release's structures no longer change.
const FINAL_RELEASE: u8 = 0xf;

/// Whether the file at `path` is named like an interpreter or its library.
pub fn has_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"python")
}

/// Whether `image` has the section that identifies an interpreter under any name, since 3.10.
pub fn has_section(image: &Image) -> bool {
    image.layout.section(".PyRuntime").is_some()
}

/// One build of CPython.
#[derive(Clone, Debug)]
pub struct PythonBuild {
    /// The second number of its version.
    pub minor: u8,
    /// Its structures.
    pub layout: PythonLayout,
    /// The addresses of the evaluator's parts, as linked.
    pub(super) evaluator: Vec<Range<ElfAddress>>,
    /// The way to its interpreters. Without it, threads keep the kernel's names.
    pub(super) roots: Option<Roots>,
}

/// What `image` holds.
pub fn examine(image: &Image) -> Verdict {
    match PythonBuild::of(image) {
        Ok(Some(interpreter)) => Verdict::Supported(Arc::new(interpreter)),
        Ok(None) => Verdict::Other,
        Err(reason) => Verdict::Unsupported(reason),
    }
}

impl Binary for PythonBuild {
    fn attach(
        self: Arc<Self>,
        cx: &mut Context<'_>,
        image: &Image,
        mmap: &Rc<MmapCall>,
    ) -> Box<dyn Instance> {
        Box::new(Python::new(self, image, &mmap.mapping, cx.shared))
    }

    fn diagnose(&self, _: &Subject<'_>, _: &Image, _: &Mapping, findings: &mut Findings) {
        findings.ok(format_args!("it runs CPython 3.{}, whose Python frames can be read", self.minor));
    }
}

impl PythonBuild {
    /// The build in `image`, if any, or why its frames cannot be read.
    fn of(image: &Image) -> Result<Option<Self>, String> {
        let Some(table) = SymbolTable::dynamic(image) else { return Ok(None) };
        let address = |wanted: &str| {
            table.definitions().find(|&(name, _)| table.name(name) == Some(wanted)).map(|it| it.1)
        };
        if address("PyCode_Type").is_none() {
            return Ok(None);
        }
        let unknown = |version: &str| {
            Err(format!("it is CPython {version}, and this profiler-daemon knows 3.9 to 3.14"))
        };
        let stated = address("Py_Version").and_then(|it| image.bytes_from(it));
        let minor = match stated.and_then(<[u8]>::first_chunk::<4>) {
            Some(&[level, _, minor, 3]) if level >> 4 == FINAL_RELEASE => minor,
            Some(&[level, _, minor, major]) => {
                let stage = if level >> 4 == FINAL_RELEASE { "" } else { " before its final release" };
                return unknown(&format!("{major}.{minor}{stage}"));
            }
            // Until 3.11, only the functions that each release added tell.
            None if address("Py_NewRef").is_some() => 10,
            None if address("PyFrame_GetCode").is_some() => 9,
            None => return unknown("3.8 or older"),
        };
        let layout = if address("_Py_DecRefShared").is_some() { layout::free_threaded } else { layout::of };
        let Some(layout) = layout(minor) else { return unknown(&format!("3.{minor}")) };
        if address("PyModule_Create2TraceRefs").is_some() {
            return Err(format!(
                "it is a Py_TRACE_REFS build of CPython 3.{minor}, whose objects cannot be read"
            ));
        }
        if let Some(what) = validation::mismatch(image, minor, &layout, address) {
            return Err(format!(
                "it calls itself CPython 3.{minor}, but its {what} are not laid out as in that release"
            ));
        }
        let roots =
            address("_PyRuntime").and_then(|runtime| Roots::of(minor, runtime, |at| word_at(image, at)));
        let symbol = table.functions().find(|it| table.name(it.name) == Some(EVALUATOR));
        match symbol.and_then(|it| evaluator_parts(image, it.address, it.size.min(MAX_EVALUATOR_BYTES))) {
            Some(evaluator) => Ok(Some(Self { minor, layout, evaluator, roots })),
            None => Err(format!("it is CPython 3.{minor}, but does not export {EVALUATOR}")),
        }
    }
}

/// Compilers move a function's rare paths far away, where a stripped file has no name for them. Only those are
/// reached by a conditional jump out of it.
fn evaluator_parts(image: &Image, start: ElfAddress, size: u64) -> Option<Vec<Range<ElfAddress>>> {
    let code = image.bytes_from(start)?.get(..size as usize)?;
    let mut parts = Vec::from_iter(Some(start..start.checked_add(size)?));
    for target in conditional_jump_targets(code, start.0).map(ElfAddress) {
        if parts.len() < MAX_EVALUATOR_PARTS && !parts.iter().any(|part| part.contains(&target)) {
            parts.push(function_around(image, target).unwrap_or(target..target.wrapping_add(1)));
        }
    }
    Some(parts)
}
