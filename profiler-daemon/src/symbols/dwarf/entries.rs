//! Names the functions that DWARF's entries describe.

use gimli::{AttributeValue, DwAt, EndianSlice, LittleEndian, UnitOffset};

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Bytes<'a>>;
pub type Unit<'a> = gimli::Unit<Bytes<'a>>;

/// References and scopes lead no further than this, unless the file is corrupt.
const MAX_STEPS: u32 = 32;
const LINKAGE_NAMES: [DwAt; 2] = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name];
const REFERENCES: [DwAt; 2] = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];

/// One entry.
#[derive(Clone, Copy)]
pub struct Entry<'a, 'data> {
    pub dwarf: &'a Dwarf<'data>,
    pub unit: &'a Unit<'data>,
    pub offset: UnitOffset,
}

impl<'data> Entry<'_, 'data> {
    /// The function's symbol, or else its name. GCC gives a C++ function that is local to its file no symbol, so there
    /// the name gets its namespaces and classes.
    pub fn name(self) -> Option<String> {
        let root = self.at(self.unit.header.root_offset());
        let is_cpp = matches!(
            root.first(&[gimli::DW_AT_language]),
            Some(AttributeValue::Language(
                gimli::DW_LANG_C_plus_plus
                    | gimli::DW_LANG_C_plus_plus_03
                    | gimli::DW_LANG_C_plus_plus_11
                    | gimli::DW_LANG_C_plus_plus_14
                    | gimli::DW_LANG_C_plus_plus_17
                    | gimli::DW_LANG_C_plus_plus_20
            ))
        );
        self.inherited(&LINKAGE_NAMES, MAX_STEPS)
            .or_else(|| is_cpp.then(|| self.scoped_name(false, MAX_STEPS))?)
            .or_else(|| self.inherited(&[gimli::DW_AT_name], MAX_STEPS))
    }

    fn at(self, offset: UnitOffset) -> Self {
        Self { offset, ..self }
    }

    fn first(self, attributes: &[DwAt]) -> Option<AttributeValue<Bytes<'data>>> {
        let entry = self.unit.entry(self.offset).ok()?;
        attributes.iter().find_map(|&it| entry.attr_value(it))
    }

    fn text(self, attributes: &[DwAt]) -> Option<String> {
        Some(self.dwarf.attr_string(self.unit, self.first(attributes)?).ok()?.to_string_lossy().into_owned())
    }

    /// The text of one of `attributes`, here or in the entries that this one completes.
    fn inherited(self, attributes: &[DwAt], steps: u32) -> Option<String> {
        self.text(attributes)
            .or_else(|| self.follow(|origin| origin.inherited(attributes, steps.checked_sub(1)?)))
    }

    /// What `read` makes of the entry that this one completes, which `dwz` may have moved to another unit or file.
    fn follow(self, read: impl FnOnce(Entry<'_, 'data>) -> Option<String>) -> Option<String> {
        let (dwarf, offset) = match self.first(&REFERENCES)? {
            AttributeValue::UnitRef(offset) => return read(self.at(offset)),
            AttributeValue::DebugInfoRef(offset) => (self.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.dwarf.sup()?, offset),
            _ => return None,
        };
        let mut headers = dwarf.units();
        let mut headers = std::iter::from_fn(|| headers.next().ok()?);
        let (offset, header) = headers.find_map(|header| Some((offset.to_unit_offset(&header)?, header)))?;
        read(Entry { dwarf, unit: &dwarf.unit(header).ok()?, offset })
    }

    /// `shop::Cart::total`, spelt as a demangler would. If it `is_called`, it is a class with an `operator()`.
    fn scoped_name(self, is_called: bool, steps: u32) -> Option<String> {
        let steps = steps.checked_sub(1)?;
        if self.first(&REFERENCES).is_some() {
            return self.follow(|origin| origin.scoped_name(is_called, steps));
        }
        let name = match self.text(&[gimli::DW_AT_name]).filter(|name| !name.starts_with("<lambda")) {
            Some(name) => name,
            None => match self.unit.entry(self.offset).ok()?.tag() {
                gimli::DW_TAG_subprogram => return None,
                gimli::DW_TAG_namespace => "(anonymous namespace)".into(),
                _ if is_called => "{lambda}".into(),
                _ => "{unnamed type}".into(),
            },
        };
        match self.scope() {
            Some(scope) => {
                Some(format!("{}::{name}", scope.scoped_name(name.starts_with("operator()"), steps)?))
            }
            None => Some(name),
        }
    }

    /// The nearest namespace, class or function around it. Entries do not know their parents, so it comes from the root.
    fn scope(self) -> Option<Self> {
        let (mut parent, mut scope) = (self.unit.header.root_offset(), None);
        for _ in 0..MAX_STEPS {
            let mut cursor = self.unit.entries_at_offset(parent).ok()?;
            cursor.next_dfs().ok()?.filter(|it| it.has_children())?;
            let mut child = cursor.next_dfs().ok()?.map(|it| (it.offset(), it.tag()))?;
            while let Some(next) = cursor.next_sibling().ok()?.filter(|it| it.offset() <= self.offset) {
                child = (next.offset(), next.tag());
            }
            if child.0 >= self.offset {
                break;
            }
            parent = child.0;
            scope = if child.1 == gimli::DW_TAG_lexical_block { scope } else { Some(parent) };
        }
        Some(self.at(scope?))
    }
}
