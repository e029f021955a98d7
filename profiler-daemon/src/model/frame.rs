//! Named stack frames. Every string here comes from a target: valid UTF-8, but otherwise anything.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Language, Stop};

/// What sort of code a frame belongs to.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum FrameKind {
    /// Machine code of a user process.
    Native,
    /// A function of a language that a runtime reads: interpreted, compiled or inlined.
    Runtime(&'static Language),
    /// The kernel or one of its modules. Text formats add `_[k]` to the name.
    Kernel,
    /// Not code but a remark in brackets, such as `[incomplete: no unwind rule]`, or a thread's name.
    Marker,
}

impl FrameKind {
    /// The word for it in replies.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Runtime(language) => language.name,
            Self::Kernel => "kernel",
            Self::Marker => "marker",
        }
    }

    /// Its language, if a runtime reads it.
    pub fn language(self) -> Option<&'static Language> {
        if let Self::Runtime(language) = self { Some(language) } else { None }
    }
}

/// An executable file, the vDSO or the kernel.
#[derive(Clone, Debug)]
pub struct Binary {
    /// The path as the target sees it, or a name in brackets.
    pub path: Arc<str>,
    /// The GNU build id in hexadecimal, or empty.
    pub build_id: Arc<str>,
    /// Without a build id: what tells it from other files at its path, such as another container's. Otherwise 0.
    pub identity: u64,
    /// Where its code is, if that is known. It takes no part in comparisons, since the rest decides it.
    pub code: Option<CodeSegment>,
}

/// A place at or before the start of a binary's code. Offsets in the file and linked addresses count alike from there.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct CodeSegment {
    /// Its address, as linked.
    pub address: u64,
    /// Its offset in the file.
    pub offset: u64,
}

impl CodeSegment {
    /// The linked address of the code at `offset`, unless that is before the segment.
    pub fn address_of(self, offset: u64) -> Option<u64> {
        self.address.checked_add(offset.checked_sub(self.offset)?)
    }
}

impl PartialEq for Binary {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, &self.build_id, self.identity) == (&other.path, &other.build_id, other.identity)
    }
}

impl Eq for Binary {}

impl Hash for Binary {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.path, &self.build_id, self.identity).hash(state);
    }
}

impl Binary {
    /// One that its `path` and `build_id` tell from all others.
    pub fn new(path: impl Into<Arc<str>>, build_id: impl Into<Arc<str>>) -> Self {
        Self { path: path.into(), build_id: build_id.into(), identity: 0, code: None }
    }
}

/// A function, and the line in it that a frame was executing.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Function {
    /// The demangled name.
    pub name: Arc<str>,
    /// The source file, where known.
    pub file: Option<Arc<str>>,
    /// The source line, or 0.
    pub line: u32,
    /// What tells it from other functions of its name, if anything is known to.
    pub definition: Option<Arc<Definition>>,
}

/// The details that a function's name leaves out.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Definition {
    /// Such as `(int, char const*)`, in a language with overloads. Otherwise empty.
    pub parameters: Box<str>,
    /// Where the name and the parameters stand for this function alone.
    pub linkage: Linkage,
    /// The line at which a compiled function is declared, or 0.
    pub first_line: u32,
}

impl Definition {
    /// One whose first line is not known.
    pub fn new(parameters: impl Into<Box<str>>, linkage: Linkage) -> Self {
        Self { parameters: parameters.into(), linkage, first_line: 0 }
    }

    /// One of which only the first line is known, unless that is 0.
    pub fn at_line(first_line: u32) -> Option<Arc<Self>> {
        (first_line != 0).then(|| Self { first_line, ..Self::new("", Linkage::Global) }.into())
    }
}

/// How far a function's name is its own.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Linkage {
    /// In its whole binary or class.
    Global,
    /// In this source file.
    Static(Box<str>),
    /// Unknown: it is an inlined copy, a clone or a cold part of some function in this source file.
    Derived(Box<str>),
    /// Nowhere: it is a script's function.
    Script {
        /// The line at which it begins.
        line: u32,
        /// The column, or 0.
        column: u32,
    },
}

/// One physical frame, with the functions that were inlined into it.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Frame {
    /// What sort of code this is.
    pub kind: FrameKind,
    /// The file that holds the code, if one does.
    pub binary: Option<Arc<Binary>>,
    /// Where the code is in that file. It is 0 for the kernel, whose addresses are secret.
    pub file_offset: u64,
    /// Outermost first, and never empty: code without a name has a stand-in like `libfoo.so+0x1a2b`.
    pub functions: Arc<[Function]>,
    /// False if the name is such a stand-in.
    pub named: bool,
    /// True if the code may belong to a function that was inlined here, but nothing tells which.
    pub inlining_unknown: bool,
    /// True if its binary had no debug information, so that a debug file may yet tell more.
    pub lacks_dwarf: bool,
}

impl Frame {
    /// A frame that has nothing but a name.
    pub fn plain(kind: FrameKind, name: impl Into<Arc<str>>) -> Self {
        let functions = Arc::new([Function { name: name.into(), file: None, line: 0, definition: None }]);
        Self::new(kind, functions)
    }

    /// A frame that has nothing but `functions`.
    pub fn new(kind: FrameKind, functions: Arc<[Function]>) -> Self {
        Self {
            kind,
            binary: None,
            file_offset: 0,
            functions,
            named: true,
            inlining_unknown: false,
            lacks_dwarf: false,
        }
    }

    /// Whether it equals `other`, and shares its functions and its binary with that. This reads none of their names.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        let identity = |frame: &Self| {
            let Self { kind, binary, file_offset, functions, named, inlining_unknown, lacks_dwarf } = frame;
            let pointers = (binary.as_ref().map(Arc::as_ptr), Arc::as_ptr(functions));
            (pointers, *kind, *file_offset, [*named, *inlining_unknown, *lacks_dwarf])
        };
        identity(self) == identity(other)
    }

    /// The root frame of a stack that was cut.
    pub fn marker(stop: Stop) -> Self {
        Self::plain(FrameKind::Marker, format!("[incomplete: {}]", stop.reason()))
    }

    /// The frame for native code without a name: `libfoo.so+0x1a2b`.
    pub fn unnamed(binary: Arc<Binary>, offset: u64) -> Self {
        let file_name = binary.path.rsplit('/').next().unwrap_or_default();
        let frame = Self::plain(FrameKind::Native, format!("{file_name}+{offset:#x}"));
        Self { binary: Some(binary), file_offset: offset, named: false, ..frame }
    }

    /// The offset in the name of a frame that is [`Frame::unnamed`].
    pub fn offset_in_name(&self) -> Option<u64> {
        let (_, digits) = self.functions.first().filter(|_| !self.named)?.name.rsplit_once("+0x")?;
        u64::from_str_radix(digits, 16).ok()
    }
}
