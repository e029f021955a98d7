//! What `doctor --pid` says about a Python process's stacks.

use super::report::Report;
use crate::elf::Image;
use crate::modules::Locator;
use crate::runtime::python::{Verdict, has_python_name, has_python_section};
use crate::target::Mapping;

/// Reports on the CPython among `mappings`, if there is one.
pub fn examine(report: &mut Report, mappings: &[Mapping], locator: &Locator) {
    for (index, mapping) in mappings.iter().filter(|mapping| mapping.is_file()).enumerate() {
        let has_name = has_python_name(mapping.original_path());
        let image = (has_name || index == 0).then(|| locator.open(mapping, None).and_then(Image::new));
        let Some(image) = image.flatten().filter(|image| has_name || has_python_section(image)) else {
            continue;
        };
        match Verdict::of(&image) {
            Verdict::Other => {}
            Verdict::Unsupported(reason) => {
                let path = mapping.path.display();
                return report.warn(format_args!("{path} gives native stacks only: {reason}"));
            }
            Verdict::Supported(interpreter) => {
                let minor = interpreter.minor;
                return report.ok(format_args!("it runs CPython 3.{minor}, whose Python frames can be read"));
            }
        }
    }
}
