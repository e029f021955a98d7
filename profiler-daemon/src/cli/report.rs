//! The lines that `doctor` prints.

use std::fmt::{Display, Write};

use anyhow::Result;

use crate::model::printable;
use crate::runtime::doctor::{Finding, Findings};

/// Findings, one to a line, under headings.
#[derive(Default)]
pub struct Report {
    text: String,
    failed: bool,
}

impl Report {
    pub fn heading(&mut self, title: impl Display) {
        let gap = if self.text.is_empty() { "" } else { "\n" };
        let _ = writeln!(self.text, "{gap}{}", printable(&title.to_string()));
    }

    /// Something works.
    pub fn ok(&mut self, finding: impl Display) {
        self.line("ok", finding);
    }

    /// A fact that is neither good nor bad.
    pub fn note(&mut self, finding: impl Display) {
        self.line("note", finding);
    }

    /// Profiles will be poorer than they could be.
    pub fn warn(&mut self, finding: impl Display) {
        self.line("warn", finding);
    }

    /// There will be no profile.
    pub fn fail(&mut self, finding: impl Display) {
        self.failed = true;
        self.line("FAIL", finding);
    }

    /// Reports `outcome`: its value if it is a success.
    pub fn check(&mut self, outcome: Result<impl Display>) {
        match outcome {
            Ok(finding) => self.ok(finding),
            Err(error) => self.fail(format_args!("{error:#}")),
        }
    }

    /// Adds what runtimes have found.
    pub fn extend(&mut self, findings: Findings) {
        for finding in findings.lines {
            match finding {
                Finding::Ok(text) => self.ok(text),
                Finding::Warning(text) => self.warn(text),
            }
        }
    }

    fn line(&mut self, verdict: &str, finding: impl Display) {
        let _ = writeln!(self.text, "  {verdict:<5} {}", printable(&finding.to_string()));
    }

    pub fn has_failed(&self) -> bool {
        self.failed
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}
