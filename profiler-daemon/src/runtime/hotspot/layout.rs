//! Where one JVM keeps what the unwinder reads. Differences between JDKs are told by which members exist, not
//! by version numbers, wherever that is possible.

use super::stream::Dialect;
use super::vm_structs::{Field, Missing, VmStructs};
use crate::runtime::Memory;

/// All that stacks need. What only thread names need is in `threads` and `heap`.
pub struct VmLayout {
    /// The JDK's feature release.
    pub release: u64,
    pub dialect: Dialect,
    /// The address of the variable that holds where Java code returns to the VM.
    pub call_stub_return: u64,
    /// The offset of `JavaThread::_cont_entry`, if the tables have it.
    pub continuation_entry: Option<u64>,
    /// `Klass::_layout_helper`, which has the size of a class's objects.
    pub instance_bytes: Option<Field>,
    pub heaps: HeapsLayout,
    pub blob: BlobLayout,
    pub nmethod: NmethodLayout,
    pub interpreter: InterpreterLayout,
    pub method: MethodLayout,
}

pub struct HeapsLayout {
    /// The address of the pointer to the one heap, or to the array of heaps.
    pub root: u64,
    /// The offsets of that array's length and data. JDK 8 has none.
    pub array: Option<(u64, u64)>,
    pub memory: u64,
    pub segment_map: u64,
    pub log2_segment_size: Field,
    pub space_low: u64,
    pub space_limit: u64,
    pub block_used: Field,
    pub block_bytes: u64,
}

/// A member that gives an address in a blob: a pointer in some JDKs, an offset in others.
#[derive(Clone, Copy)]
pub enum AddressField {
    Pointer(Field),
    /// From the blob's start.
    Offset(Field),
}

pub struct BlobLayout {
    /// From JDK 23.
    pub kind: Option<Field>,
    pub name: Field,
    pub size: Field,
    pub code: AddressField,
    pub frame_words: Field,
    pub frame_complete: Field,
}

pub struct NmethodLayout {
    pub bytes: u64,
    pub method: Field,
    pub compile_id: Field,
    /// As an offset, it counts from the code's start.
    pub verified_entry: AddressField,
    pub osr_entry: Field,
    pub stubs: Field,
    pub deopt_handler: AddressField,
    pub deopt_method_handle_handler: Option<AddressField>,
    pub original_pc: Field,
    /// From JDK 23 on, the next three count from this pointer and not from the blob.
    pub immutable_data: Option<Field>,
    pub pcs: Field,
    pub pcs_end: Field,
    pub scopes: AddressField,
    /// The metadata is at this address plus `metadata_offset`; or without one, at that offset in the blob.
    pub metadata_base: Option<AddressField>,
    pub metadata_offset: Field,
    pub pc_desc_bytes: u64,
    pub pc_desc_pc: Field,
    pub pc_desc_scope: Field,
}

pub struct InterpreterLayout {
    /// The address of the pointer to its `StubQueue`.
    pub queue: u64,
    pub queue_buffer: Field,
    pub queue_end: Field,
    pub codelet_size: Field,
    pub codelet_description: Field,
    pub codelet_header_bytes: u64,
    /// How far below the frame pointer the bytecode pointer is saved.
    pub bytecode_pointer_slot: u64,
}

pub struct MethodLayout {
    pub const_method: Field,
    pub const_method_bytes: u64,
    pub const_method_words: Field,
    pub flags: Field,
    pub code_size: Field,
    pub constants: Field,
    pub name_index: Field,
    pub signature_index: Field,
    pub pool_bytes: u64,
    pub pool_length: Field,
    pub pool_holder: Field,
    pub class_name: Field,
    /// It moved from the class to its constant pool in JDK 15.
    pub source_file_in_pool: bool,
    pub source_file_index: Field,
    pub symbol_length: Field,
    pub symbol_body: u64,
    /// The address of the pointer to `java.lang.Object`, on whose methods the rest is tried out.
    pub object_class: u64,
    pub class_methods: Field,
    pub array_length: Field,
    pub array_data: u64,
}

impl VmLayout {
    pub fn new(vm: &VmStructs<'_>, memory: &Memory) -> Result<Self, Missing> {
        let heaps = HeapsLayout::new(vm)?;
        // JDK 8 gives HotSpot's own version number, which is 25.
        let is_jdk8 = heaps.array.is_none();
        let major = memory.integer(vm.address(&["Abstract_VM_Version::_vm_major_version"])?, 0, 4);
        let release = if is_jdk8 { 8 } else { major.unwrap_or(0) };
        Ok(Self {
            release,
            dialect: if release >= 20 { Dialect::WithoutZero } else { Dialect::Original },
            call_stub_return: vm.address(&["StubRoutines::_call_stub_return_address"])?,
            continuation_entry: vm.offset(&["JavaThread::_cont_entry"]).ok(),
            instance_bytes: vm.field(&["Klass::_layout_helper"]).ok(),
            heaps,
            blob: BlobLayout {
                kind: vm.field(&["CodeBlob::_kind"]).ok().map(|it| Field { width: 1, ..it }),
                name: vm.field(&["CodeBlob::_name"])?,
                size: vm.field(&["CodeBlob::_size"])?,
                code: address_field(vm, &["CodeBlob::_code_begin"], &["CodeBlob::_code_offset"])?,
                frame_words: vm.field(&["CodeBlob::_frame_size"])?,
                frame_complete: vm.field(&["CodeBlob::_frame_complete_offset"])?,
            },
            nmethod: NmethodLayout::new(vm)?,
            interpreter: InterpreterLayout {
                queue: vm.address(&["AbstractInterpreter::_code"])?,
                queue_buffer: vm.field(&["StubQueue::_stub_buffer"])?,
                queue_end: vm.field(&["StubQueue::_queue_end"])?,
                codelet_size: vm.field(&["InterpreterCodelet::_size"])?,
                codelet_description: vm.field(&["InterpreterCodelet::_description"])?,
                codelet_header_bytes: vm.size(&["InterpreterCodelet"])?,
                bytecode_pointer_slot: super::arch::bytecode_pointer_slot(release),
            },
            method: MethodLayout::new(vm)?,
        })
    }
}

fn address_field(
    vm: &VmStructs<'_>,
    pointer: &[&'static str],
    offset: &[&'static str],
) -> Result<AddressField, Missing> {
    vm.field(pointer).map(AddressField::Pointer).or_else(|_| vm.field(offset).map(AddressField::Offset))
}

impl HeapsLayout {
    fn new(vm: &VmStructs<'_>) -> Result<Self, Missing> {
        let (root, array) = match vm.address(&["CodeCache::_heap"]) {
            Ok(root) => (root, None),
            Err(_) => {
                let length = vm.offset(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?;
                (
                    vm.address(&["CodeCache::_heaps"])?,
                    Some((length, vm.offset(&["GrowableArray<int>::_data"])?)),
                )
            }
        };
        Ok(Self {
            root,
            array,
            memory: vm.offset(&["CodeHeap::_memory"])?,
            segment_map: vm.offset(&["CodeHeap::_segmap"])?,
            log2_segment_size: vm.field(&["CodeHeap::_log2_segment_size"])?,
            space_low: vm.offset(&["VirtualSpace::_low"])?,
            space_limit: vm.offset(&["VirtualSpace::_high_boundary"])?,
            block_used: vm.field(&["HeapBlock::Header::_used"])?,
            block_bytes: vm.size(&["HeapBlock"])?,
        })
    }
}

impl NmethodLayout {
    fn new(vm: &VmStructs<'_>) -> Result<Self, Missing> {
        let immutable_data = vm.field(&["nmethod::_immutable_data"]).ok();
        let (metadata_base, metadata_offset) = match (vm.field(&["CodeBlob::_mutable_data"]), immutable_data)
        {
            (Ok(data), _) => (Some(AddressField::Pointer(data)), vm.field(&["CodeBlob::_relocation_size"])?),
            (Err(_), Some(_)) => (
                Some(AddressField::Offset(vm.field(&["CodeBlob::_data_offset"])?)),
                vm.field(&["nmethod::_metadata_offset"])?,
            ),
            (Err(_), None) => (None, vm.field(&["nmethod::_metadata_offset"])?),
        };
        let after_pcs = if immutable_data.is_some() {
            "nmethod::_scopes_data_offset"
        } else {
            "nmethod::_dependencies_offset"
        };
        Ok(Self {
            bytes: vm.size(&["nmethod"])?,
            method: vm.field(&["nmethod::_method", "CompiledMethod::_method"])?,
            compile_id: vm.field(&["nmethod::_compile_id"])?,
            verified_entry: address_field(
                vm,
                &["nmethod::_verified_entry_point"],
                &["nmethod::_verified_entry_offset"],
            )?,
            osr_entry: vm.field(&["nmethod::_osr_entry_point"])?,
            stubs: vm.field(&["nmethod::_stub_offset"])?,
            deopt_handler: address_field(
                vm,
                &["CompiledMethod::_deopt_handler_begin"],
                &[
                    "nmethod::_deopt_handler_offset",
                    "nmethod::_deoptimize_offset",
                    "nmethod::_deopt_handler_entry_offset",
                ],
            )?,
            deopt_method_handle_handler: address_field(
                vm,
                &["CompiledMethod::_deopt_mh_handler_begin"],
                &["nmethod::_deopt_mh_handler_offset", "nmethod::_deoptimize_mh_offset"],
            )
            .ok(),
            original_pc: vm.field(&["nmethod::_orig_pc_offset"])?,
            immutable_data,
            pcs: vm.field(&["nmethod::_scopes_pcs_offset"])?,
            pcs_end: vm.field(&[after_pcs])?,
            scopes: address_field(
                vm,
                &["CompiledMethod::_scopes_data_begin"],
                &["nmethod::_scopes_data_offset"],
            )?,
            metadata_base,
            metadata_offset,
            pc_desc_bytes: vm.size(&["PcDesc"])?,
            pc_desc_pc: vm.field(&["PcDesc::_pc_offset"])?,
            pc_desc_scope: vm.field(&["PcDesc::_scope_decode_offset"])?,
        })
    }
}

impl MethodLayout {
    fn new(vm: &VmStructs<'_>) -> Result<Self, Missing> {
        let in_pool = vm.field(&["ConstantPool::_source_file_name_index"]);
        Ok(Self {
            const_method: vm.field(&["Method::_constMethod"])?,
            const_method_bytes: vm.size(&["ConstMethod"])?,
            const_method_words: vm.field(&["ConstMethod::_constMethod_size"])?,
            flags: vm.field(&["ConstMethod::_flags._flags", "ConstMethod::_flags"])?,
            code_size: vm.field(&["ConstMethod::_code_size"])?,
            constants: vm.field(&["ConstMethod::_constants"])?,
            name_index: vm.field(&["ConstMethod::_name_index"])?,
            signature_index: vm.field(&["ConstMethod::_signature_index"])?,
            pool_bytes: vm.size(&["ConstantPool"])?,
            pool_length: vm.field(&["ConstantPool::_length"])?,
            pool_holder: vm.field(&["ConstantPool::_pool_holder"])?,
            class_name: vm.field(&["Klass::_name"])?,
            source_file_in_pool: in_pool.is_ok(),
            source_file_index: in_pool.or_else(|_| vm.field(&["InstanceKlass::_source_file_name_index"]))?,
            symbol_length: vm.field(&["Symbol::_length"])?,
            symbol_body: vm.offset(&["Symbol::_body", "Symbol::_body[0]"])?,
            object_class: vm.well_known_class("Object")?,
            class_methods: vm.field(&["InstanceKlass::_methods"])?,
            array_length: vm.field(&["Array<Klass*>::_length", "Array<int>::_length"])?,
            array_data: vm.offset(&["Array<Method*>::_data", "Array<Klass*>::_data[0]"])?,
        })
    }
}
