//! What `doctor --pid` says about the runtimes in a process.

use std::fmt::Display;

use super::{LOADERS, TABLE_READERS, Trigger, Verdict};
use crate::budget::Budget;
use crate::elf::Image;
use crate::model::{Pid, Tid};
use crate::modules::Locator;
use crate::target::Mapping;

/// The process that `doctor` looks at.
pub struct Subject<'a> {
    /// Its id.
    pub pid: Pid,
    /// One of its living threads.
    pub thread: Tid,
    /// Its executable mappings.
    pub mappings: &'a [Mapping],
    /// What its files count against.
    pub budget: &'a Budget,
}

/// One line of the answer.
pub enum Finding {
    /// Something works.
    Ok(String),
    /// Profiles will be poorer than they could be.
    Warning(String),
}

/// The answer.
#[derive(Default)]
pub struct Findings {
    /// Its lines.
    pub lines: Vec<Finding>,
    /// Whether a runtime has said that it names the process's generated code.
    pub names_generated_code: bool,
}

impl Findings {
    /// Adds a [`Finding::Ok`].
    pub fn ok(&mut self, text: impl Display) {
        self.lines.push(Finding::Ok(text.to_string()));
    }

    /// Adds a [`Finding::Warning`].
    pub fn warn(&mut self, text: impl Display) {
        self.lines.push(Finding::Warning(text.to_string()));
    }

    /// Says why the file of `mapping` gives none of its runtime's frames.
    pub fn unsupported(&mut self, mapping: &Mapping, reason: &str) {
        self.warn(format_args!("{} gives native stacks only: {reason}", mapping.path.display()));
    }
}

/// Reports on `image` if a language with tables of its own has built it. True if those can be read.
pub fn examine_file(
    subject: &Subject<'_>,
    image: &Image,
    mapping: &Mapping,
    findings: &mut Findings,
) -> bool {
    for loader in LOADERS {
        let Trigger::Tables { examine } = loader.trigger else { continue };
        if let Verdict::Supported(binary) = examine(image) {
            binary.diagnose(subject, image, mapping, findings);
            return true;
        }
    }
    for reader in TABLE_READERS.iter().filter(|reader| (reader.has_built)(image)) {
        let (path, title, oldest) = (mapping.path.display(), reader.language.title, reader.oldest_release);
        findings.warn(format_args!(
            "{path} has {title}'s tables in an unknown form, so it counts as native code: build it with {title} \
             {oldest} or later, or use a newer profiler-daemon"
        ));
    }
    false
}

/// Reports on the runtimes that are found by a file, or by generated code.
pub fn examine_process(subject: &Subject<'_>, findings: &mut Findings) {
    let locator = Locator::new(Some(subject.thread), None);
    for loader in LOADERS {
        match loader.trigger {
            Trigger::File { has_name, may_be_embedded, examine } => {
                for (index, mapping) in subject.mappings.iter().filter(|it| it.is_file()).enumerate() {
                    let has_name = has_name(mapping.original_path());
                    let image = (has_name || index == 0)
                        .then(|| locator.open(mapping, None).and_then(|it| Image::new(it, subject.budget)));
                    let Some(image) = image.flatten().filter(|it| has_name || may_be_embedded(it)) else {
                        continue;
                    };
                    match examine(&image) {
                        Verdict::Other => continue,
                        Verdict::Unsupported(reason) => findings.unsupported(mapping, &reason),
                        Verdict::Supported(binary) => binary.diagnose(subject, &image, mapping, findings),
                    }
                    break;
                }
            }
            Trigger::GeneratedCode { diagnose, .. }
                if !findings.names_generated_code && subject.mappings.iter().any(Mapping::is_generated) =>
            {
                diagnose(subject, findings);
            }
            _ => {}
        }
    }
}
