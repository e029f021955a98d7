//! Unwind rules for code that no readable file holds, from the instructions in the living process.

use std::time::Duration;

use hashbrown::HashMap;

use super::space::AddressRange;
use crate::address::ProcessAddress;
use crate::model::Stop;
use crate::time::Monotonic;
use crate::unwind::arch::instructions::Code;
use crate::unwind::rule::Rule;
use crate::unwind::{Position, SiteRule};

/// Such code may be rewritten at any time, so a rule is cached only this long.
const LIFETIME: Duration = Duration::from_secs(1);
/// The most addresses that are analysed in that time, which bounds what a busy JIT costs the daemon.
const BUDGET: usize = 512;
const BYTES_BEFORE: u64 = 256;
const BYTES_AFTER: u64 = 4096;

/// The recent rules for one process's generated code.
#[derive(Default)]
pub struct GeneratedCode {
    rules: HashMap<(u64, bool), Option<SiteRule>>,
    since: Monotonic,
}

impl GeneratedCode {
    /// The rule at `address` in `range`, whose code `read` gives. None if it cannot be a return address.
    pub fn site_rule(
        &mut self,
        read: impl FnOnce(u64, usize) -> Vec<u8>,
        range: &AddressRange,
        ProcessAddress(address): ProcessAddress,
        position: Position,
        now: Monotonic,
    ) -> Option<SiteRule> {
        if now - self.since > LIFETIME {
            self.forget();
            self.since = now;
        }
        let is_return = matches!(position, Position::AfterCall);
        if let Some(site_rule) = self.rules.get(&(address, is_return)) {
            return site_rule.clone();
        }
        let unknown = |stop| Some(SiteRule { rule: Rule::Unknown(stop), look_back: is_return.into() });
        if self.rules.len() >= BUDGET {
            return unknown(Stop::NoRule);
        }
        let start = address.saturating_sub(BYTES_BEFORE).max(range.start.0);
        let length = (address.saturating_add(BYTES_AFTER).min(range.end.0) - start) as usize;
        let bytes = read(start, length);
        let site_rule = if start + bytes.len() as u64 > address {
            let code = Code { bytes: &bytes, address: start, function_starts: &[], data: &|_| None };
            SiteRule::from_instructions(&code, address, position)
        } else {
            unknown(Stop::NoFile)
        };
        self.rules.insert((address, is_return), site_rule.clone());
        site_rule
    }

    /// When a rule was last asked for, to within [`LIFETIME`].
    pub fn last_used(&self) -> Monotonic {
        self.since
    }

    /// Empties the cache.
    pub fn forget(&mut self) {
        self.rules = HashMap::new();
    }
}
