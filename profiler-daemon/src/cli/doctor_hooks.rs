//! `doctor --pid`: where the thread hooks would go. Nothing is attached.

use super::report::Report;
use crate::budget::Budget;
use crate::hooks::{Hook, HookedLibrary, is_hooked_library};
use crate::model::Tid;
use crate::runtime::HOOKED_LIBRARY;
use crate::target::Mapping;

/// Reports on the libjvm.so among `mappings`, which the process of `thread` has mapped.
pub fn examine(report: &mut Report, thread: Tid, mappings: &[Mapping], budget: &Budget) {
    let Some(mapping) = mappings.iter().find(|mapping| is_hooked_library(mapping)) else {
        return report.ok(format_args!("it has no {HOOKED_LIBRARY}, so it needs no thread hooks"));
    };
    let library = match HookedLibrary::open(thread, mapping, budget) {
        Ok(library) => library,
        Err(obstacle) => return report.warn(format_args!("it gets no thread hooks: {obstacle}")),
    };
    for hook in Hook::ALL {
        let symbol = hook.symbol();
        for import in library.imports.iter().filter(|import| import.symbol == symbol) {
            let (section, slot) = (import.table.section(), import.slot);
            report.ok(format_args!(
                "{HOOKED_LIBRARY} imports {symbol} in {section}, through the GOT slot at {slot:#x}"
            ));
        }
        match library.site(hook) {
            Ok(site) => report.ok(format_args!("the hook on {symbol} goes on {site}")),
            Err(obstacle) => report.warn(format_args!("{symbol} gets no hook: {obstacle}")),
        }
    }
}
