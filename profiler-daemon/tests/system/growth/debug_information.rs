//! Debug information is used if it fits. If not, or if it is made to exhaust memory, symbols still give names.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use goblin::elf::section_header::SHF_COMPRESSED;

use super::meter::Metered;
use super::{EVER, MIB, command};
use crate::support::{Scratch, Stacks, Target, eventually};

pub const PLAIN: &[&str] = &["main", "shop::checkout", "spin"];
pub const INLINED: &[&str] = &["main", "shop::checkout", "shop::scan", "shop::Till<double>::add", "spin"];
const SMALL: &str = "--memory 56MiB";

fn built(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("g++ -O2 -g {flags} $W/native/inlined.cpp -o program"));
    scratch
}

/// Has `write` append new contents for the section `name` of `program`, given the old ones.
fn replace_section(scratch: &Scratch, name: &str, flags: u32, write: impl FnOnce(&[u8], &mut File)) {
    let bytes = fs::read(scratch.path("program")).expect("the program");
    let elf = goblin::elf::Elf::parse(&bytes).expect("ELF");
    let index = elf.section_headers.iter().position(|it| elf.shdr_strtab.get_at(it.sh_name) == Some(name));
    let index = index.expect(name);
    let mut file = File::options().write(true).open(scratch.path("program")).expect("the program");
    let start = file.seek(SeekFrom::End(0)).expect("its end");
    write(&bytes[elf.section_headers[index].file_range().expect("contents")], &mut file);
    let header =
        [flags.into(), 0, start, file.stream_position().expect("its end") - start].map(u64::to_le_bytes);
    file.write_all_at(header.as_flattened(), elf.header.e_shoff + index as u64 * 64 + 8).expect("a header");
}

/// A program with that many bytes of DWARF: its own unit, and then copies of one that describes no code.
pub fn with_dwarf_of(bytes: u64) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("g++ -O2 -g -fno-eliminate-unused-debug-types -include vector -x c++ -c /dev/null -o types.o
        g++ -O2 -g $W/native/inlined.cpp types.o -o program");
    replace_section(&scratch, ".debug_info", 0, |units, file| {
        let types = &units[4 + u32::from_le_bytes(*units.first_chunk().expect("a length")) as usize..];
        file.write_all(units).expect("room on the disk");
        (0..bytes / types.len() as u64).for_each(|_| file.write_all(types).expect("room on the disk"));
    });
    scratch
}

/// Runs `program` below a daemon with `flags`.
pub fn profile_of(scratch: &Scratch, flags: &str) -> (Metered, Stacks) {
    let mut target = Target::start(scratch, "read go; ./program; echo ready; read end");
    let daemon = Metered::start(scratch, &target, &format!("--frequency 997 {flags}"));
    command(&mut target, "go");
    let stacks =
        eventually("samples", || Some(daemon.folded(EVER)).filter(|it| it.count(&["program"]) > 150));
    (daemon, stacks)
}

/// Asserts that the program has the names of its symbols, and that the daemon has kept to its budget.
#[track_caller]
fn assert_plain(scratch: &Scratch) -> Metered {
    let (daemon, stacks) = profile_of(scratch, SMALL);
    assert!(stacks.count(PLAIN) > 100 && stacks.count(INLINED) == 0, "{stacks}");
    daemon.assert_peak_below(56);
    daemon
}

#[test]
fn debug_information_is_used_if_it_fits_and_else_given_up_aloud() {
    let scratch = with_dwarf_of(40 * MIB);
    assert!(assert_plain(&scratch).shed("debug_information") > 0.0);
    assert!(scratch.sh("cat log").contains("program: its debug information does not fit"));

    let (daemon, stacks) = profile_of(&scratch, "--memory 256MiB");
    assert!(stacks.count(INLINED) > 100, "{stacks}");
    daemon.assert_peak_below(256);
}

#[test]
fn zstd_sections_are_read() {
    let scratch = built("");
    scratch.sh("objcopy --compress-debug-sections=zstd program; readelf -t program | grep -q ZSTD");
    let (_, stacks) = profile_of(&scratch, "");
    assert!(stacks.count(INLINED) > 100, "{stacks}");
}

/// A zlib stream of 4 GiB of zeros, which never ends.
fn zlib_bomb() -> Vec<u8> {
    let mut encoder = flate2::Compress::new(flate2::Compression::best(), false);
    let mut block = Vec::with_capacity(1 << 20);
    encoder.compress_vec(&vec![0; 1 << 20], &mut block, flate2::FlushCompress::Full).expect("deflate");
    [vec![0x78, 0xda], block.repeat(4096)].concat()
}

/// A zstd frame with a window of 2 GiB, and twice that in blocks of one repeated byte.
fn zstd_bomb() -> Vec<u8> {
    [vec![0x28, 0xb5, 0x2f, 0xfd, 0, 21 << 3], [2, 0, 0x10, 0].repeat(1 << 15)].concat()
}

#[test]
fn compressed_sections_cannot_outgrow_the_budget_whatever_they_claim() {
    for (method, claimed, stream) in
        [(1, 4 << 30, zlib_bomb()), (1, 1 << 20, zlib_bomb()), (2, 1 << 20, zstd_bomb())]
    {
        let scratch = built("");
        replace_section(&scratch, ".debug_info", SHF_COMPRESSED, |_, file| {
            let header = [method, claimed, 1].map(u64::to_le_bytes);
            file.write_all(&[header.as_flattened(), &stream].concat()).expect("a section");
        });
        assert_plain(&scratch);
    }
}

#[test]
fn mini_debug_info_cannot_outgrow_the_budget() {
    let scratch = built("-rdynamic");
    scratch.sh("head -c 100M /dev/zero | xz -0 > bomb; objcopy --strip-all --add-section .gnu_debugdata=bomb program");
    let (daemon, stacks) = profile_of(&scratch, SMALL);
    assert!(stacks.count(&["main"]) > 100, "{stacks}");
    daemon.assert_peak_below(56);
}

/// Gives `program` a line table that takes 96 MiB once it is parsed.
pub fn swell_line_table(scratch: &Scratch) {
    // Each of these bytes is a row of the line table, which takes 24 when it is parsed.
    replace_section(scratch, ".debug_line", 0, |old, file| {
        let length = u32::from_le_bytes(*old.first_chunk().expect("a length")) as usize;
        let unit = [&old[4..4 + length], &vec![0x30; 4 << 20], &[0, 1, 1]].concat();
        file.write_all(&[&(unit.len() as u32).to_le_bytes()[..], &unit].concat()).expect("a section");
    });
}

#[test]
fn dwarf_that_swells_when_it_is_parsed_cannot_outgrow_the_budget() {
    let scratch = built("");
    swell_line_table(&scratch);
    assert!(assert_plain(&scratch).shed("debug_information") > 0.0);
}
