//! The headers of blobs: compiled methods, stubs, adapters and the interpreter.

use std::ops::Range;

use super::jvm::VmReader;
use super::layout::AddressField;
use crate::runtime::Record;

/// No frame is larger, since a method has at most 65,535 locals and as many operands.
const MAX_FRAME_WORDS: i64 = 1 << 18;

// Values of `CodeBlobKind`. They tell what a name does not: one from an AOT cache is that of its entry there.
const ADAPTER: u64 = 3;
const VTABLE: u64 = 4;
const METHOD_HANDLE_ADAPTER: u64 = 5;
const DEOPTIMIZATION: u64 = 7;
const UNCOMMON_TRAP: u64 = 10;

/// What a blob's header says. A compile id is never reused, so equal headers mean the same blob.
#[derive(Debug, Eq, PartialEq)]
pub struct Blob {
    /// The header's address, and the end of all that follows it.
    pub extent: Range<u64>,
    pub code: u64,
    /// With the return address. Zero if the code has no fixed frame.
    pub frame_bytes: u64,
    /// Where the prologue ends, if the VM says.
    pub frame_complete: Option<u64>,
    pub kind: Kind,
}

#[derive(Debug, Eq, PartialEq)]
pub enum Kind {
    Compiled(Box<Nmethod>),
    Interpreter,
    /// Dispatch stubs, which never touch the stack.
    Dispatch(&'static str),
    /// Code that moves arguments between two calling conventions, and jumps on.
    Adapter(&'static str),
    /// The stub that turns a compiled frame into interpreted ones, with its name.
    Deoptimizer(&'static str),
    /// Anything else, with the VM's name for it.
    Stub(String),
}

/// A compiled method, or the wrapper of a native one. All places are addresses.
#[derive(Debug, Eq, PartialEq)]
pub struct Nmethod {
    pub compile_id: u64,
    pub is_native: bool,
    pub method: u64,
    /// Where a prologue begins: the usual one, and the one for on-stack replacement.
    pub entries: [u64; 2],
    /// The start of the little stubs after the method's own code.
    pub stubs: u64,
    pub deopt_handlers: [u64; 2],
    /// Where in a deoptimized frame its true address is kept.
    pub original_pc_slot: u64,
    pub pcs: Range<u64>,
    pub scopes: u64,
    pub metadata: u64,
}

impl Blob {
    /// The blob at `address`. None if it cannot be read or its block is free.
    pub fn read(address: u64, vm: &VmReader) -> Option<Self> {
        let (heaps, layout) = (&vm.layout.heaps, &vm.layout.blob);
        let mut block = Record(vm.memory.some_bytes(
            address.checked_sub(heaps.block_bytes)?,
            heaps.block_bytes + vm.layout.nmethod.bytes,
        ));
        if heaps.block_used.of(&block)? == 0 {
            return None;
        }
        block.0.drain(..block.0.len().min(heaps.block_bytes as usize));
        let header = block;
        let extent = address..address.checked_add(layout.size.of(&header)?)?;
        let code = locate(layout.code, &header, address).filter(|code| extent.contains(code))?;
        let name_at = layout.name.of(&header)?;
        // The fingerprint of an adapter without arguments is empty.
        let is_adapter = layout.kind.and_then(|kind| kind.of(&header)) == Some(ADAPTER);
        let read_name = if vm.nmethod_name.get() == Some(name_at) {
            None
        } else {
            Some(vm.memory.label(name_at).or_else(|| is_adapter.then(String::new))?)
        };
        let name = read_name.as_deref().unwrap_or("nmethod");
        if name == "nmethod" {
            vm.nmethod_name.set(Some(name_at));
        }
        let kind = match (name, layout.kind.and_then(|kind| kind.of(&header))) {
            ("nmethod" | "native nmethod", _) => {
                Kind::Compiled(Box::new(Nmethod::new(&header, address, code, name != "nmethod", vm)?))
            }
            ("Interpreter", _) => Kind::Interpreter,
            ("vtable chunks", _) | (_, Some(VTABLE)) => Kind::Dispatch("vtable stub"),
            ("InlineCacheBuffer", _) => Kind::Dispatch("inline cache stub"),
            ("I2C/C2I adapters", _) | (_, Some(ADAPTER)) => Kind::Adapter("I2C/C2I adapter"),
            ("MethodHandles adapters", _) | (_, Some(METHOD_HANDLE_ADAPTER)) => {
                Kind::Adapter("method handle adapter")
            }
            ("DeoptimizationBlob", _) | (_, Some(DEOPTIMIZATION)) => Kind::Deoptimizer("DeoptimizationBlob"),
            ("UncommonTrapBlob", _) | (_, Some(UNCOMMON_TRAP)) => Kind::Deoptimizer("UncommonTrapBlob"),
            (name, _) => Kind::Stub(name.to_owned()),
        };
        let frame_words = layout.frame_words.signed_of(&header).filter(|&words| words <= MAX_FRAME_WORDS)?;
        let frame_complete =
            u64::try_from(layout.frame_complete.signed_of(&header)?).ok().and_then(|it| code.checked_add(it));
        Some(Self { extent, code, frame_bytes: frame_words.max(0).cast_unsigned() * 8, frame_complete, kind })
    }
}

fn locate(field: AddressField, header: &Record, base: u64) -> Option<u64> {
    match field {
        AddressField::Pointer(field) => field.of(header),
        AddressField::Offset(field) => Some(base.wrapping_add(field.of(header)?)),
    }
}

impl Nmethod {
    fn new(header: &Record, address: u64, code: u64, is_native: bool, vm: &VmReader) -> Option<Self> {
        let layout = &vm.layout.nmethod;
        let data = layout.immutable_data.map_or(Some(address), |field| field.of(header))?;
        let metadata_base =
            layout.metadata_base.map_or(Some(address), |field| locate(field, header, address))?;
        let method_handle_handler =
            layout.deopt_method_handle_handler.and_then(|field| locate(field, header, address));
        Some(Self {
            compile_id: layout.compile_id.of(header)?,
            is_native,
            method: layout.method.of(header)?,
            entries: [locate(layout.verified_entry, header, code)?, layout.osr_entry.of(header)?],
            stubs: address.wrapping_add(layout.stubs.of(header)?),
            deopt_handlers: [
                locate(layout.deopt_handler, header, address)?,
                method_handle_handler.unwrap_or(0),
            ],
            original_pc_slot: layout.original_pc.of(header)?,
            pcs: data.wrapping_add(layout.pcs.of(header)?)..data.wrapping_add(layout.pcs_end.of(header)?),
            scopes: locate(layout.scopes, header, data)?,
            metadata: metadata_base.wrapping_add(layout.metadata_offset.of(header)?),
        })
    }
}
