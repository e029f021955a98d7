//! Unwind rules for code that no readable file holds, from the instructions in the living process.

use std::time::Duration;

use hashbrown::HashMap;

use super::space::AddressRange;
use crate::address::ProcessAddress;
use crate::model::Stop;
use crate::time::Monotonic;
use crate::unwind::Code;
use crate::unwind::rule::Rule;
use crate::unwind::{Position, SiteRule};

/// Such code may be rewritten at any time, so a rule is cached only this long.
const LIFETIME: Duration = Duration::from_secs(1);
/// The most addresses that are analysed in that time, which bounds what a busy JIT costs the daemon.
const BUDGET: usize = 512;
/// How much code before and after an address is read: at first, and if that gives no rule. A regular expression or
/// a trace has its only return anywhere in its code.
const WINDOWS: [(u64, u64); 2] = [(256, 4096), (32 << 10, 32 << 10)];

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
        read: impl Fn(u64, usize) -> Vec<u8>,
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
        let mut site_rule = unknown(Stop::NoFile);
        for (before, after) in WINDOWS {
            let start = address.saturating_sub(before).max(range.start.0);
            let bytes = read(start, (address.saturating_add(after).min(range.end.0) - start) as usize);
            if start + bytes.len() as u64 <= address {
                break;
            }
            let code = Code { bytes: &bytes, address: start, function_starts: &[], data: &|_| None };
            site_rule = SiteRule::from_instructions(&code, address, position);
            if !matches!(site_rule, Some(SiteRule { rule: Rule::Unknown(_), .. })) {
                break;
            }
        }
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
