//! Names the class or module of a method.

use profiler_common::runtime::ruby::object;

use super::heap::{Heap, Object};
use super::release::ClassNames;

/// The hidden instance variables of a class, until 3.2.
const NAME_VARIABLE: &str = "__classpath__";
const ATTACHED_VARIABLE: &str = "__attached__";
/// They are among a class's first. Of one that has more than this many, they are not found.
const MAX_VARIABLES: usize = 256;
/// The word of every object that points to its class.
const OBJECT_CLASS: usize = 1;

// In 3.1: the word of a class that points to its extension, and where that points to its table.
const CLASS_EXTENSION: usize = 3;
const EXTENSION_TABLE: u64 = 8;
/// Where an `st_table` has its first index, its last and its entries. Each is a hash, a key and a value.
const TABLE_ENTRIES: u64 = 32;
const DELETED_HASH: u64 = u64::MAX;

// In 3.2: the word of a class that points to its variables, and the size of a shape.
const CLASS_VARIABLES: usize = 4;
const SHAPE_BYTES: u64 = 32;

/// What comes before the name of a method of `owner`: `Table#`, or `Table.` for a singleton method. As in Ruby's
/// backtraces, that is nothing for a class without a permanent name. None if `owner` cannot be read.
pub fn prefix(heap: &Heap<'_>, owner: u64) -> Option<String> {
    let is_module = |it: &Object| it.is(object::CLASS) || it.is(object::MODULE);
    let (mut class, mut separator) = (Some(heap.object(owner)).filter(is_module)?, '#');
    let (name_at, attached_at) = match heap.interpreter.release.class_names {
        ClassNames::Fields { name, attached } => (Some(name), Some(attached)),
        _ => (None, None),
    };
    let field = |class: &Object, offset: Option<u64>, variable: &str| match offset {
        Some(offset) => heap.word(class.address, offset),
        None => instance_variable(heap, class, variable),
    };
    if class.is(object::CLASS) && class.words[0] & heap.interpreter.release.singleton != 0 {
        let attached = field(&class, attached_at, ATTACHED_VARIABLE).map(|it| heap.object(it));
        match attached.filter(|it| is_module(it) && it.words[OBJECT_CLASS] == class.address) {
            Some(attached) => (class, separator) = (attached, '.'),
            None => return Some(String::new()),
        }
    }
    let name = field(&class, name_at, NAME_VARIABLE).and_then(|name| heap.string(name));
    Some(name.filter(|it| is_constant_path(it)).map(|name| format!("{name}{separator}")).unwrap_or_default())
}

/// Ruby lets no temporary name be one.
fn is_constant_path(name: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii();
    name.split("::").all(|part| part.starts_with(char::is_uppercase) && part.chars().all(is_letter))
}

fn instance_variable(heap: &Heap<'_>, class: &Object, name: &str) -> Option<u64> {
    let is_wanted = |id| heap.id_name(id).is_some_and(|it| it == name);
    let Some(shapes) = heap.interpreter.shapes else {
        let table = heap.word(class.words[CLASS_EXTENSION], EXTENSION_TABLE)?;
        let [first, end, entries] = heap.words(table.checked_add(TABLE_ENTRIES)?)?;
        let entry = |index: u64| heap.words::<3>(entries.wrapping_add(index.wrapping_mul(24)));
        let mut entries = (first..end).take(MAX_VARIABLES).map_while(entry);
        return entries.find(|&[hash, id, _]| hash != DELETED_HASH && is_wanted(id)).map(|[.., value]| value);
    };
    let list = heap.word(heap.word(heap.bias.to_process(shapes.vm).0, 0)?, shapes.offset)?;
    // A shape adds one variable to its parent. It has that variable's id, and how many there then are.
    let shape =
        |number: u64| heap.words::<4>(list.wrapping_add(number * SHAPE_BYTES)).filter(|_| number != 0);
    let lineage = std::iter::successors(shape(class.words[0] >> 32), |child| shape(child[3] >> 32));
    let lineage: Vec<_> = lineage.take(MAX_VARIABLES).collect();
    let [_, _, count, _] = lineage.into_iter().rfind(|&[_, id, ..]| is_wanted(id))?;
    heap.word(class.words[CLASS_VARIABLES], 8 * u64::from(count as u32).checked_sub(1)?)
}
