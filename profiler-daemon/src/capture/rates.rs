//! Shares out the clocks and counters of live requests. Each is on every CPU, and so costs whatever runs there.

use std::collections::BTreeSet;

use super::TargetFilter;
use crate::model::QueryError;
use crate::trace::Trigger;

/// All of them may be counters.
const MAX_RATES: usize = profiler_common::COUNTER_SLOTS as usize;
/// All ordinary users together leave one for root.
const MAX_RATES_OF_USERS: usize = MAX_RATES - 1;
/// The sum of one ordinary user's rates.
const MAX_HERTZ_OF_USER: u64 = 1000;

/// Refuses a clock or a counter for `new` if it is too much, beside those of `running`.
pub fn admit_rate(new: TargetFilter, running: &[TargetFilter]) -> Result<(), QueryError> {
    let rates = |is_counted: &dyn Fn(&TargetFilter) -> bool| -> BTreeSet<Trigger> {
        running.iter().filter(|it| is_counted(it)).map(|it| it.trigger()).collect()
    };
    let wanted = new.trigger();
    if let Some(user) = new.user() {
        if wanted.hertz() > MAX_HERTZ_OF_USER {
            return Err(QueryError::Invalid(format!(
                "frequency must be at most {MAX_HERTZ_OF_USER} hertz, since a clock interrupts other users' programs \
                 too: lower it, or ask as root or with a token"
            )));
        }
        // A shared clock counts too, since it would outlive the request that began it.
        let others: u64 =
            rates(&|it| it.user() == Some(user) && it.trigger() != wanted).iter().map(|it| it.hertz()).sum();
        if others + wanted.hertz() > MAX_HERTZ_OF_USER {
            return Err(QueryError::Busy(format!(
                "your other requests take {others} of the {MAX_HERTZ_OF_USER} hertz that a user may have: try later, \
                 leave frequency out, or share their rate"
            )));
        }
        share_or_add(wanted, &rates(&|it| it.user().is_some()), MAX_RATES_OF_USERS)?;
    }
    share_or_add(wanted, &rates(&|_| true), MAX_RATES)
}

fn share_or_add(wanted: Trigger, rates: &BTreeSet<Trigger>, most: usize) -> Result<(), QueryError> {
    if rates.contains(&wanted) || rates.len() < most {
        return Ok(());
    }
    // Of one counter, the longest period is the last.
    let alike = rates.iter().rev().filter(|it| it.counter() == wanted.counter());
    let shareable: Vec<String> = alike.map(|it| it.hertz().to_string()).collect();
    let shared = format!("share one of {} hertz", shareable.join(", "));
    let remedy = match (wanted.counter(), shareable.is_empty()) {
        (None, false) => format!("try later, leave frequency out, or {shared}"),
        (None, true) => "try later, or leave frequency out".to_owned(),
        (Some(_), false) => format!("try later, or {shared}"),
        (Some(_), true) => "try later".to_owned(),
    };
    Err(QueryError::Busy(format!("{most} other rates are in use: {remedy}")))
}
