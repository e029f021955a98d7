//! `imports`: where a library imports the hooked functions.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;

use super::arguments::Imports;
use super::output::print;
use crate::budget::Budget;
use crate::elf::{Image, Import, plt_stubs};
use crate::hooks::{Hook, hooked_imports};
use crate::runtime::HOOKED_LIBRARY;
use crate::target::open_regular;

#[derive(Serialize)]
struct Row {
    symbol: &'static str,
    section: &'static str,
    got_offset: u64,
}

pub fn run(arguments: &Imports) -> Result<ExitCode> {
    let path = arguments.file.display();
    let file = open_regular(&arguments.file)
        .with_context(|| format!("cannot read {path}: name a regular file that you may read"))?;
    let image = Image::new(file, &Budget::unbounded())
        .filter(|image| image.layout.architecture.is_some())
        .ok_or_else(|| anyhow!("{path} is not a 64-bit ELF file for x86-64 or aarch64: name a library such as {HOOKED_LIBRARY}"))?;
    let imports = hooked_imports(&image);
    let text = if arguments.json { json(&imports)? } else { table(&image, &imports)? };
    print(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn json(imports: &[Import<'static>]) -> Result<String> {
    let row =
        |it: &Import<'static>| Row { symbol: it.symbol, section: it.table.section(), got_offset: it.slot.0 };
    Ok(serde_json::to_string(&imports.iter().map(row).collect::<Vec<_>>())? + "\n")
}

fn table(image: &Image, imports: &[Import<'_>]) -> Result<String> {
    let mut text = format!("{:<21}{:<11}{:<12}PLT stub\n", "Symbol", "Table", "GOT slot");
    for symbol in Hook::ALL.map(Hook::symbol) {
        if imports.iter().all(|import| import.symbol != symbol) {
            writeln!(text, "{symbol:<21}not imported")?;
        }
        for Import { table, slot, .. } in imports.iter().filter(|import| import.symbol == symbol) {
            let stub = plt_stubs::stub_of_slot(image, *slot).map_or("-".into(), |stub| format!("{stub:#x}"));
            writeln!(text, "{symbol:<21}{:<11}{slot:<#12x}{stub}", table.section())?;
        }
    }
    Ok(text)
}
