//! What the fuzzer has found, each reduced to its cause.

use std::sync::Arc;

use goblin::elf::Elf;
use goblin::elf::section_header::SHF_COMPRESSED;

use super::budget::within;
use super::elf::places;
use super::samples::{FLAGS, library};
use crate::address::{ElfAddress, FileOffset};
use crate::budget::Budget;
use crate::elf::{Image, Layout};
use crate::model::Binary;
use crate::symbols::{Isolation, Symbolizer};
use crate::trace::Location;

/// The first program header is that of the segment with the code.
const P_OFFSET: usize = 64 + 8;
const P_FILESZ: usize = 64 + 32;

fn set(file: &mut [u8], at: usize, value: u64) {
    file[at..at + 8].copy_from_slice(&value.to_le_bytes());
}

#[test]
fn segment_that_wraps_around_holds_nothing_before_its_start() {
    let mut file = library(FLAGS[0]);
    set(&mut file, P_OFFSET, 100);
    set(&mut file, P_FILESZ, u64::MAX);
    let layout = Layout::parse(&file).unwrap();
    assert_eq!([98, 100].map(|offset| layout.address_of(FileOffset(offset))), [None, Some(ElfAddress(0))]);
}

/// Gives the section `name` a compression header.
fn claim(file: &mut [u8], name: &str, method: u64, length: u64) {
    let (header, start) = {
        let elf = Elf::parse(file).expect("ELF");
        let mut headers = elf.section_headers.iter();
        let index = headers.position(|it| elf.shdr_strtab.get_at(it.sh_name) == Some(name)).expect(name);
        (elf.header.e_shoff as usize + index * 64, elf.section_headers[index].sh_offset as usize)
    };
    set(file, header + 8, SHF_COMPRESSED.into());
    set(file, start, method);
    set(file, start + 8, length);
}

#[test]
fn size_that_a_compressed_section_claims_is_not_allocated() {
    let mut file = library(FLAGS[4]);
    for (method, length) in [(1, 46 << 20), (2, 46 << 20), (1, u64::MAX), (2, u64::MAX)] {
        for name in [".debug_info", ".debug_frame"] {
            claim(&mut file, name, method, length);
        }
        let image = Arc::new(Image::from_bytes(&file, &Budget::unbounded()).unwrap());
        let binary = Arc::new(Binary::new("/lib", ""));
        let frames: Vec<_> = within(0, || {
            assert!(image.layout.section_data(&file, ".debug_frame", &Budget::unbounded()).is_none());
            let mut symbolizer = Symbolizer::new(Isolation::InProcess, &Budget::unbounded());
            let location = |offset| Location::File { image: image.clone(), binary: binary.clone(), offset };
            places(&image, 24).map(|offset| symbolizer.symbolize(location(offset))).collect()
        });
        assert!(frames.iter().any(|frame| frame.named), "symbols still give names");
        assert!(frames.iter().all(|frame| frame.functions[0].line == 0));
    }
}
