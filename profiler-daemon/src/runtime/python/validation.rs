//! Compares a release's layout with what an interpreter's file says about its own structures.

use std::ffi::CStr;

use profiler_common::runtime::python::PythonLayout;

use crate::address::ElfAddress;
use crate::elf::Image;
use crate::runtime::static_data::{pointer_at, word_at};

// Offsets in `PyTypeObject`, and in the `PyMemberDef`s through which Python code reads an object's members.
const TYPE_BASIC_SIZE: u64 = 32;
const TYPE_MEMBERS: u64 = 240;
const MEMBER_BYTES: u64 = 40;
const MEMBER_OFFSET: u64 = 16;
const MAX_MEMBERS: u64 = 32;

/// What differs from the `layout` of 3.`minor`, if anything. `symbol` gives the address of an exported variable.
pub fn mismatch(
    image: &Image,
    minor: u8,
    layout: &PythonLayout,
    symbol: impl Fn(&str) -> Option<ElfAddress>,
) -> Option<&'static str> {
    let type_object = |name| symbol(name)?.checked_add(layout.longer_header.into());
    let size = |of| word_at(image, type_object(of)?.checked_add(TYPE_BASIC_SIZE)?);
    let code = |name| member_offset(image, type_object("PyCode_Type")?, name);
    let mut facts = vec![
        // A string that is not compact has one pointer more.
        ("strings", size("PyUnicode_Type").and_then(|size| size.checked_sub(8)), layout.unicode_data),
        ("code objects", code("co_firstlineno"), layout.code_first_line),
        ("code objects", code("co_filename"), layout.code_file),
        ("code objects", code(if minor < 11 { "co_name" } else { "co_qualname" }), layout.code_name),
        ("code objects", code(if minor < 10 { "co_lnotab" } else { "co_linetable" }), layout.code_lines),
    ];
    facts.push(if minor < 11 {
        let back = symbol("PyFrame_Type").and_then(|frame| member_offset(image, frame, "f_back"));
        ("frames", back, layout.frame_previous)
    } else {
        ("code objects", size("PyCode_Type"), layout.code_instructions)
    });
    if minor >= 13 {
        // `_PyRuntime` begins with offsets for debuggers. Those of frames follow those of thread states.
        let state = if minor == 13 { 19 } else { 22 };
        let stated = |word: u64| word_at(image, symbol("_PyRuntime")?.checked_add(8 * (state + word))?);
        facts.extend([
            ("thread states", stated(4), layout.state_frame),
            ("thread states", stated(5), layout.state_thread),
            ("frames", stated(10), layout.frame_previous),
            ("frames", stated(11), layout.frame_code),
            ("frames", stated(12), layout.frame_position),
            ("frames", stated(14), layout.frame_mark),
        ]);
    }
    facts.into_iter().find(|&(_, stated, expected)| stated != Some(expected.into())).map(|(what, ..)| what)
}

/// The offset of the member `name` in objects of the type at `type_object`.
fn member_offset(image: &Image, type_object: ElfAddress, name: &str) -> Option<u64> {
    let members = pointer_at(image, type_object.checked_add(TYPE_MEMBERS)?)?;
    let mut named = (0..MAX_MEMBERS).map_while(|index| {
        let member = members.checked_add(index * MEMBER_BYTES)?;
        let text = image.bytes_from(pointer_at(image, member)?)?;
        Some((member, CStr::from_bytes_until_nul(&text[..text.len().min(64)]).ok()?))
    });
    let (member, _) = named.find(|(_, text)| text.to_bytes() == name.as_bytes())?;
    word_at(image, member.checked_add(MEMBER_OFFSET)?)
}
