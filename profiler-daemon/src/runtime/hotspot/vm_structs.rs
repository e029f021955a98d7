//! The tables in which HotSpot describes itself: `gHotSpotVMStructs` and `gHotSpotVMTypes`.

use std::collections::HashMap;
use std::ffi::CStr;

use crate::address::{Bias, ProcessAddress};
use crate::elf::{Image, SymbolTable};
use crate::runtime::{Memory, Record};
use crate::target::Volume;

/// The real tables have under a thousand entries of under 64 bytes.
const MAX_TABLE_BYTES: u64 = 256 << 10;
const MAX_STRIDE: u64 = 256;
/// No structure that we read is larger.
const MAX_OFFSET: u64 = 16 << 10;

/// A libjvm.so as one process has loaded it.
#[derive(Clone, Copy)]
pub struct LoadedLibjvm<'a> {
    pub image: &'a Image,
    /// What the loader has added to the file's addresses.
    pub bias: Bias,
}

impl<'a> LoadedLibjvm<'a> {
    /// The constant string at `address`, read from the file.
    pub fn text(&self, address: u64) -> Option<&'a str> {
        let bytes = self.image.bytes_from(self.bias.to_elf(ProcessAddress(address)))?;
        CStr::from_bytes_until_nul(&bytes[..bytes.len().min(256)]).ok()?.to_str().ok()
    }

    /// The address of a variable that is not exported, if the library is not stripped. Its table has not been
    /// prefetched, so it is not read from a volume that may hang.
    pub fn variable(&self, name: &str) -> Option<u64> {
        let table = (self.image.volume == Volume::Local).then(|| SymbolTable::full(self.image))??;
        let (_, address) = table.definitions().find(|&(it, _)| table.name(it) == Some(name))?;
        Some(self.bias.to_process(address).0)
    }

    /// The addresses of the exported symbols that begin with `gHotSpotVM`, by the rest of their names.
    pub fn table_symbols(&self) -> HashMap<&'a str, u64> {
        let Some(table) = SymbolTable::dynamic(self.image) else { return HashMap::new() };
        let named = table.definitions().filter_map(|(name, address)| {
            Some((table.name(name)?.strip_prefix("gHotSpotVM")?, self.bias.to_process(address).0))
        });
        named.collect()
    }
}

/// A member of a structure.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub offset: u64,
    /// Its size in bytes, going by the name of its type.
    pub width: usize,
}

impl Field {
    /// Its value in `record`.
    pub fn of(self, record: &Record) -> Option<u64> {
        record.integer(self.offset, self.width)
    }

    /// Its value in `record`, for a signed type.
    pub fn signed_of(self, record: &Record) -> Option<i64> {
        let unused = 64 - 8 * self.width as u32;
        Some((self.of(record)? << unused).cast_signed() >> unused)
    }

    /// Its value in the structure at `base`.
    pub fn at(self, memory: &Memory, base: u64) -> Option<u64> {
        memory.integer(base, self.offset, self.width)
    }
}

/// The tables' contents. Names are written `Type::member`; where several are given, the first that exists counts.
pub struct VmStructs<'a> {
    members: HashMap<(&'a str, &'a str), (u64, &'a str)>,
    statics: HashMap<(&'a str, &'a str), u64>,
    sizes: HashMap<&'a str, u64>,
}

impl<'a> VmStructs<'a> {
    /// None until the library's initializers have filled the tables in.
    pub fn read(library: LoadedLibjvm<'a>, symbols: &HashMap<&str, u64>, memory: &Memory) -> Option<Self> {
        let value = |name: &str| memory.word(*symbols.get(name)?, 0);
        let rows = |table: &str, stride: &str| {
            let stride = value(stride).filter(|stride| (8..=MAX_STRIDE).contains(stride))?;
            let bytes = memory.some_bytes(value(table)?, MAX_TABLE_BYTES);
            Some(bytes.chunks_exact(stride as usize).map(|row| Record(row.to_vec())).collect::<Vec<_>>())
        };
        let text = |row: &Record, column: u64| library.text(row.word(column)?);
        let mut structs = Self { members: HashMap::new(), statics: HashMap::new(), sizes: HashMap::new() };

        let column = |name: &str| value(&format!("StructEntry{name}Offset"));
        let (owner, member, kind) = (column("TypeName")?, column("FieldName")?, column("TypeString")?);
        let (is_static, offset, address) = (column("IsStatic")?, column("Offset")?, column("Address")?);
        for row in rows("Structs", "StructEntryArrayStride")? {
            let Some(name) = text(&row, owner).zip(text(&row, member)) else { break };
            if row.integer(is_static, 4)? != 0 {
                structs.statics.insert(name, row.word(address)?);
            } else if let Some(offset) = row.word(offset).filter(|&offset| offset < MAX_OFFSET) {
                structs.members.insert(name, (offset, text(&row, kind).unwrap_or_default()));
            }
        }
        let (name, size) = (value("TypeEntryTypeNameOffset")?, value("TypeEntrySizeOffset")?);
        for row in rows("Types", "TypeEntryArrayStride")? {
            let Some(name) = text(&row, name) else { break };
            structs.sizes.extend(
                row.word(size).filter(|size| (1..MAX_OFFSET).contains(size)).map(|size| (name, size)),
            );
        }
        (!structs.members.is_empty() && !structs.sizes.is_empty()).then_some(structs)
    }

    fn member(&self, names: &[&'static str]) -> Result<(u64, &'a str), Missing> {
        names.iter().find_map(|name| self.members.get(&split(name)).copied()).ok_or(Missing(names[0]))
    }

    pub fn field(&self, names: &[&'static str]) -> Result<Field, Missing> {
        self.member(names).map(|(offset, kind)| Field { offset, width: width_of(kind) })
    }

    pub fn offset(&self, names: &[&'static str]) -> Result<u64, Missing> {
        self.member(names).map(|(offset, _)| offset)
    }

    /// The name of a member's type.
    pub fn type_of(&self, name: &'static str) -> Result<&'a str, Missing> {
        self.member(&[name]).map(|(_, kind)| kind)
    }

    /// The address of a static member.
    pub fn address(&self, names: &[&'static str]) -> Result<u64, Missing> {
        names.iter().find_map(|name| self.statics.get(&split(name)).copied()).ok_or(Missing(names[0]))
    }

    /// The address of the pointer to a class that the VM knows by name. JDKs spell that entry in many ways.
    pub fn well_known_class(&self, class: &'static str) -> Result<u64, Missing> {
        let mark = format!("::{class}_klass_knum");
        self.statics
            .iter()
            .find(|((_, member), _)| member.contains(&mark))
            .map(|(_, &address)| address)
            .ok_or(Missing(class))
    }

    pub fn size(&self, names: &[&'static str]) -> Result<u64, Missing> {
        names.iter().find_map(|name| self.sizes.get(name).copied()).ok_or(Missing(names[0]))
    }
}

/// Something that the tables lack.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("its tables lack {0}")]
pub struct Missing(pub &'static str);

/// The owner may be a nested type.
fn split(name: &str) -> (&str, &str) {
    name.rsplit_once("::").unwrap_or((name, ""))
}

fn width_of(kind: &str) -> usize {
    match kind.trim_start_matches("const ").trim_start_matches("volatile ") {
        "bool" | "u1" | "jbyte" | "signed char" | "unsigned char" => 1,
        "u2" | "int16_t" | "uint16_t" | "short" | "unsigned short" => 2,
        "int" | "u4" | "uint" | "jint" | "unsigned int" | "uint32_t" | "pid_t" | "OSThread::thread_id_t" => 4,
        _ => 8,
    }
}
