//! Reads the shapes of Java's objects, and a thread's name. A collector may move that at any moment, so all is checked.

use std::cell::Cell;
use std::collections::HashMap;

use profiler_common::runtime::hotspot::{ChunkLayout, encoding};
use profiler_common::uncolour;

use super::jvm::VmReader;
use super::method::Pool;
use super::stream::Stream;
use super::vm_structs::{Field, LoadedLibjvm, Missing, VmStructs};
use crate::runtime::{Memory, Record};

const WANTED_FLAGS: [&str; 8] = [
    "DebugNonSafepoints",
    "UseCompactObjectHeaders",
    "UseCompressedClassPointers",
    "UseCompressedOops",
    "UseConcMarkSweepGC",
    "UseG1GC",
    "UseZGC",
    "ZGenerational",
];
/// No field of Java's has this name.
pub const INJECTED: &str = "[injected]";
const MAX_NAME_BYTES: u64 = 1024;
const MAX_FIELDS: u64 = 256;

/// The boolean `-XX` flags that matter here.
#[derive(Default)]
pub struct Flags(HashMap<&'static str, bool>);

impl Flags {
    /// Empty if they cannot be read.
    pub fn read(vm: &VmStructs<'_>, library: LoadedLibjvm<'_>, memory: &Memory) -> Self {
        let read = || {
            let value = |names| memory.word(vm.address(names).ok()?, 0);
            let (bytes, count) =
                (vm.size(&["JVMFlag", "Flag"]).ok()?, value(&["JVMFlag::numFlags", "Flag::numFlags"])?);
            let (name, address) = (
                vm.offset(&["JVMFlag::_name", "Flag::_name"]).ok()?,
                vm.offset(&["JVMFlag::_addr", "Flag::_addr"]).ok()?,
            );
            let table =
                memory.record(value(&["JVMFlag::flags", "Flag::flags"])?, bytes.checked_mul(count)?)?;
            let found = (0..count).filter_map(|index| {
                let name = library.text(table.word(index * bytes + name)?)?;
                let name = WANTED_FLAGS.into_iter().find(|&wanted| wanted == name)?;
                Some((name, memory.integer(table.word(index * bytes + address)?, 0, 1)? != 0))
            });
            Some(Self(found.collect()))
        };
        read().unwrap_or_default()
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.0.get(name) == Some(&true)
    }
}

/// How a class lists its fields.
enum FieldList {
    /// An array with six 16-bit numbers for each field.
    Table { array: Field, count: Field },
    /// From JDK 21 on, a compressed stream.
    Stream(Field),
}

/// The offsets of the Java fields on the way to a name.
#[derive(Clone, Copy)]
struct NameOffsets {
    thread_name: u64,
    /// `Thread.eetop` points back to the VM's thread.
    vm_thread: u64,
    string_value: u64,
    /// JDK 8 has none: its strings are always UTF-16.
    string_coder: Option<u64>,
}

/// The addresses of the variables that say how a compressed pointer is expanded.
struct Compression {
    base: u64,
    shift: u64,
    /// What is at the two. It is fixed before the first object is made.
    values: Cell<Option<(u64, u32)>>,
}

impl Compression {
    fn values(&self, memory: &Memory) -> Option<(u64, u32)> {
        let read = || Some((memory.word(self.base, 0)?, memory.integer(self.shift, 0, 4)? as u32));
        self.values.set(self.values.get().or_else(read));
        self.values.get()
    }

    fn expand(&self, narrow: u64, memory: &Memory) -> Option<u64> {
        let (base, shift) = self.values(memory)?;
        base.checked_add(narrow.checked_shl(shift)?)
    }
}

/// The shape of the heap's objects.
pub struct JavaHeap {
    /// The addresses of the pointers to the two classes.
    thread_class: u64,
    string_class: u64,
    constants: Field,
    field_list: FieldList,
    array_data: u64,
    references: Option<Compression>,
    classes: Option<Compression>,
    has_compact_headers: bool,
    /// Generational ZGC keeps its colour in a pointer's low bits.
    has_shifted_pointers: bool,
    release: u64,
    offsets: Option<NameOffsets>,
}

impl JavaHeap {
    pub fn new(vm: &VmStructs<'_>, flags: &Flags, release: u64) -> Result<Self, Missing> {
        let references = Compression {
            values: Cell::default(),
            base: vm.address(&[
                "CompressedOops::_base",
                "CompressedOops::_narrow_oop._base",
                "Universe::_narrow_oop._base",
            ])?,
            shift: vm.address(&[
                "CompressedOops::_shift",
                "CompressedOops::_narrow_oop._shift",
                "Universe::_narrow_oop._shift",
            ])?,
        };
        let classes = Compression {
            values: Cell::default(),
            base: vm.address(&[
                "CompressedKlassPointers::_base",
                "CompressedKlassPointers::_narrow_klass._base",
                "Universe::_narrow_klass._base",
            ])?,
            shift: vm.address(&[
                "CompressedKlassPointers::_shift",
                "CompressedKlassPointers::_narrow_klass._shift",
                "Universe::_narrow_klass._shift",
            ])?,
        };
        let field_list = match vm.field(&["InstanceKlass::_fieldinfo_stream"]) {
            Ok(stream) => FieldList::Stream(stream),
            Err(_) => FieldList::Table {
                array: vm.field(&["InstanceKlass::_fields"])?,
                count: vm.field(&["InstanceKlass::_java_fields_count"])?,
            },
        };
        Ok(Self {
            thread_class: vm.well_known_class("Thread")?,
            string_class: vm.well_known_class("String")?,
            constants: vm.field(&["InstanceKlass::_constants"])?,
            field_list,
            array_data: vm.offset(&["Array<u1>::_data"])?,
            references: flags.is_on("UseCompressedOops").then_some(references),
            // A release without the flag always compresses them.
            classes: (flags.0.get("UseCompressedClassPointers") != Some(&false)).then_some(classes),
            has_compact_headers: flags.is_on("UseCompactObjectHeaders"),
            has_shifted_pointers: flags.is_on("UseZGC") && (flags.is_on("ZGenerational") || release >= 24),
            release,
            offsets: None,
        })
    }

    /// The name of the `java.lang.Thread` that the pointer at `root` leads to, which belongs to `vm_thread`.
    pub fn thread_name(
        &mut self,
        root: u64,
        vm_thread: u64,
        known: Option<&str>,
        vm: &VmReader,
    ) -> Option<String> {
        if self.offsets.is_none() {
            self.offsets = self.read_offsets(vm);
        }
        // Two equal readings show that nothing was moved in the middle of one.
        let name = self.read_name(root, vm_thread, &vm.memory)?;
        (known == Some(&name) || self.read_name(root, vm_thread, &vm.memory)? == name).then_some(name)
    }

    /// The address of the string that names the `java.lang.Thread` which the pointer at `root` leads to.
    pub fn name_object(&self, root: u64, memory: &Memory) -> Option<u64> {
        self.reference(self.uncolour(memory.word(root, 0)?), self.offsets?.thread_name, memory)
    }

    fn read_name(&self, root: u64, vm_thread: u64, memory: &Memory) -> Option<String> {
        let offsets = self.offsets?;
        let thread = self.uncolour(memory.word(root, 0)?);
        memory.word(thread, offsets.vm_thread).filter(|&back| back == vm_thread)?;
        let string = self.reference(thread, offsets.thread_name, memory)?;
        self.class_of(string, memory).filter(|&class| Some(class) == memory.word(self.string_class, 0))?;
        let is_utf16 = offsets.string_coder.map_or(Some(1), |coder| memory.integer(string, coder, 1))? == 1;
        let array = self.reference(string, offsets.string_value, memory)?;

        let length_at = if self.has_compact_headers {
            8
        } else if self.classes.is_some() {
            12
        } else {
            16
        };
        // Before JDK 23, an array's elements begin on a word boundary.
        let data_at =
            if self.release >= 23 { length_at + 4 } else { u64::next_multiple_of(length_at + 4, 8) };
        let element_bytes = if offsets.string_coder.is_some() { 1 } else { 2 };
        let length = (memory.integer(array, length_at, 4)? * element_bytes).min(MAX_NAME_BYTES);
        let bytes = memory.record(array.checked_add(data_at)?, length)?.0;
        Some(if is_utf16 {
            String::from_utf16_lossy(
                &bytes.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit)).collect::<Vec<_>>(),
            )
        } else {
            bytes.into_iter().map(char::from).collect()
        })
    }

    fn reference(&self, object: u64, offset: u64, memory: &Memory) -> Option<u64> {
        match &self.references {
            Some(compression) => {
                compression.expand(memory.integer(object, offset, 4).filter(|&narrow| narrow != 0)?, memory)
            }
            None => memory.word(object, offset).map(|pointer| self.uncolour(pointer)),
        }
    }

    fn uncolour(&self, pointer: u64) -> u64 {
        if self.has_shifted_pointers { uncolour(pointer) } else { pointer }
    }

    /// A layout that has only how references are written.
    pub fn references(&self, memory: &Memory) -> Option<ChunkLayout> {
        let (encoding, (base, shift)) = match &self.references {
            Some(compression) => (encoding::COMPRESSED, compression.values(memory)?),
            None if self.has_shifted_pointers => (encoding::COLOURED, (0, 0)),
            None => (encoding::PLAIN, (0, 0)),
        };
        Some(ChunkLayout {
            base,
            shift: shift.try_into().ok().filter(|&it| it < 8)?,
            encoding,
            ..ChunkLayout::default()
        })
    }

    fn class_of(&self, object: u64, memory: &Memory) -> Option<u64> {
        self.class_in([memory.word(object, 0)?, memory.word(object, 8)?], memory)
    }

    /// The class of the object that begins with `header`.
    pub fn class_in(&self, header: [u64; 2], memory: &Memory) -> Option<u64> {
        match &self.classes {
            Some(compression) if self.has_compact_headers => compression.expand(header[0] >> 42, memory),
            Some(compression) => compression.expand(header[1] & 0xffff_ffff, memory),
            None => Some(header[1]),
        }
    }

    fn read_offsets(&self, vm: &VmReader) -> Option<NameOffsets> {
        let fields = |root| self.fields(vm.memory.word(root, 0)?, vm);
        let (thread, string) = (fields(self.thread_class)?, fields(self.string_class)?);
        Some(NameOffsets {
            thread_name: *thread.get("name")?,
            vm_thread: *thread.get("eetop")?,
            string_value: *string.get("value")?,
            string_coder: string.get("coder").copied(),
        })
    }

    /// The offsets of the fields of `class`, by name. The first that the VM has added is [`INJECTED`].
    pub fn fields(&self, class: u64, vm: &VmReader) -> Option<HashMap<String, u64>> {
        let (memory, mut injected) = (&vm.memory, None);
        let pool = Pool::read(self.constants.at(memory, class)?, &vm.layout.method, memory)?;
        let data = |array: Field| {
            Some(Record(
                memory.some_bytes(array.at(memory, class)?.checked_add(self.array_data)?, MAX_FIELDS * 16),
            ))
        };
        let fields: Vec<(u64, u64)> = match self.field_list {
            FieldList::Table { array, count } => {
                // Access, name, signature, initial value, and the offset above a two-bit tag.
                let table = data(array)?;
                let entries = (0..count.at(memory, class)?.min(MAX_FIELDS)).map(|index| index * 12);
                entries
                    .map(|at| Some((table.integer(at + 2, 2)?, table.integer(at + 8, 4)? >> 2)))
                    .collect::<Option<_>>()?
            }
            FieldList::Stream(array) => {
                /// The flags that each add a number: initialized, generic and contended.
                const WITH_NUMBER: u32 = 1 | 1 << 2 | 1 << 4;
                let bytes = data(array)?;
                let mut stream = Stream::new(&bytes.0, vm.layout.dialect);
                let (count, added) = (stream.unsigned()?, stream.unsigned()?);
                let mut field = || {
                    let [name, _signature, offset, _access, flags] = [(); 5].map(|()| stream.unsigned());
                    (0..(flags? & WITH_NUMBER).count_ones()).try_for_each(|_| stream.unsigned().map(drop))?;
                    Some((name?.into(), offset?.into()))
                };
                let own = (0..u64::from(count).min(MAX_FIELDS)).map(|_| field()).collect::<Option<_>>()?;
                injected =
                    (added > 0).then(field).flatten().map(|(_, offset)| Some((INJECTED.to_owned(), offset)));
                own
            }
        };
        fields.into_iter().map(|(name, offset)| Some((pool.symbol(name)?, offset))).chain(injected).collect()
    }
}
