//! ELF headers, relocations, symbols and names.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use goblin::elf::program_header::PF_X;
use iced_x86::{Decoder, DecoderOptions, FlowControl};

use super::Target;
use super::samples::{FLAGS, library};
use crate::address::{ElfAddress, FileOffset};
use crate::budget::Budget;
use crate::elf::{Image, SymbolTable, defines_function, imports, plt_stubs};
use crate::model::{Binary, CodePart, RangeReading};
use crate::runtime::has_own_tables;
use crate::symbols::{Isolation, Symbolizer, read_range};
use crate::trace::Location;

/// Some offsets in the file's code, or near its start if it does not say where that is.
pub fn places(image: &Image, count: usize) -> impl Iterator<Item = u64> + use<> {
    let start = image.layout.section(".plt").or(image.layout.section(".text")).map_or(0, |it| it.range.start);
    let end = image.layout.section(".text").map_or(2048, |text| text.range.end);
    (start as u64..end as u64).step_by(end.saturating_sub(start) / count + 1)
}

pub fn tables() -> Target {
    Target::new(FLAGS.map(library), |bytes| {
        let Some(mut image) = Image::from_bytes(bytes, &Budget::unbounded()) else { return false };
        // With no root to look in, the links are read and nothing is opened.
        image.find_debug_files(Path::new("/lib"), &Default::default(), Vec::new);
        let layout = &image.layout;
        assert!(layout.build_id.len() <= 64);
        layout.section_data(bytes, ".debug_frame", &Budget::unbounded());
        layout.function_addresses(bytes, &Budget::unbounded());

        let (found, mut slots) = (imports(&image), HashSet::new());
        for import in found.iter().take(32) {
            assert!(slots.insert(import.slot), "two imports share a slot");
            plt_stubs::stub_of_slot(&image, import.slot)
                .inspect(|&stub| check_stub(&image, stub.0, import.slot.0));
        }
        for address in places(&image, 32).filter_map(|offset| layout.address_of(FileOffset(offset))) {
            plt_stubs::slot_of_stub_at(&image, address);
            layout.offset_of(address);
        }
        let mut named = 0;
        for table in [SymbolTable::full(&image), SymbolTable::dynamic(&image)].into_iter().flatten() {
            for (name, function) in
                table.functions().take(16).filter_map(|it| Some((table.name(it.name)?, it)))
            {
                defines_function(&image, name, function.address);
                named += 1;
            }
        }
        named > 0 && (!found.is_empty() || !layout.is_64_bit())
    })
}

/// A breakpoint may go there, so a disassembler has to agree that it is code that jumps through the slot.
fn check_stub(image: &Image, stub: u64, slot: u64) {
    assert!(stub.is_multiple_of(16));
    let mut code = image.layout.loads().filter(|segment| segment.p_flags & PF_X != 0);
    assert!(
        code.any(|segment| stub.wrapping_sub(segment.p_vaddr) < segment.p_filesz),
        "the stub is in no code"
    );
    let bytes = image.bytes_from(ElfAddress(stub)).unwrap();
    let mut instructions = Decoder::with_ip(64, bytes, stub, DecoderOptions::NONE).into_iter();
    let jump = instructions.find(|it| it.flow_control() != FlowControl::Next).unwrap();
    assert_eq!((jump.flow_control(), jump.ip_rel_memory_address()), (FlowControl::IndirectBranch, slot));
}

pub fn symbols() -> Target {
    Target::new(FLAGS.map(library), |bytes| {
        let Some(image) = Image::from_bytes(bytes, &Budget::unbounded()).map(Arc::new) else { return false };
        let binary = Arc::new(Binary::new("/lib", image.build_id()));
        let (mut symbolizer, mut is_any_named) =
            (Symbolizer::new(Isolation::InProcess, &Budget::unbounded()), false);
        for offset in places(&image, 24) {
            let frame =
                symbolizer.symbolize(Location::File { image: image.clone(), binary: binary.clone(), offset });
            assert!(!frame.functions.is_empty() && frame.functions.iter().all(|it| it.name.len() <= 2048));
            assert!(frame.named || frame.functions[0].name.starts_with("lib+0x"));
            assert_eq!(frame.file_offset, offset);
            is_any_named |= frame.named;
        }
        is_any_named
    })
}

pub fn ranges() -> Target {
    Target::new(FLAGS.map(library), |bytes| {
        let Some(image) = Image::from_bytes(bytes, &Budget::unbounded()) else { return false };
        let binary = Arc::new(Binary::new("/lib", image.build_id()));
        let symbols = ["grows", "outer::inner<int>", "operator new"].map(|it| CodePart::Symbol(it.into()));
        let mut is_any_found = false;
        for part in symbols.into_iter().chain([0..1, 1..u64::MAX].map(CodePart::Offsets)) {
            let mut reading = RangeReading::empty(Arc::clone(&binary), "/lib".into());
            let is_read = read_range(&image, &part, has_own_tables, &mut reading).is_ok();
            assert!(is_read || reading.offsets.is_empty());
            assert!(
                reading.offsets.iter().all(|it| reading.contains(it.start) && reading.contains(it.end - 1))
            );
            assert!(reading.functions.len() <= RangeReading::MAX_FUNCTIONS);
            is_any_found |= reading.function_count > 0;
        }
        is_any_found
    })
}
