//! Shares out the clocks of live requests. Each is a timer on every CPU, and so costs whatever runs there.

use std::collections::BTreeSet;

use super::Audience;
use crate::model::QueryError;

const MAX_RATES: usize = 4;
/// All ordinary users together leave one for root.
const MAX_RATES_OF_USERS: usize = MAX_RATES - 1;
/// The sum of one ordinary user's rates.
const MAX_HERTZ_OF_USER: u64 = 1000;

/// Refuses a clock for `new` if it is too much, beside those of `running`.
pub fn admit_rate(new: Audience, running: &[Audience]) -> Result<(), QueryError> {
    let hertz = |audience: &Audience| 1_000_000_000 / audience.period();
    let rates = |is_counted: &dyn Fn(&Audience) -> bool| -> BTreeSet<u64> {
        running.iter().filter(|it| is_counted(it)).map(hertz).collect()
    };
    let wanted = hertz(&new);
    if let Some(user) = new.user() {
        if wanted > MAX_HERTZ_OF_USER {
            return Err(QueryError::Invalid(format!(
                "frequency must be at most {MAX_HERTZ_OF_USER} hertz, since a clock interrupts other users' programs \
                 too: lower it, or ask as root or with a token"
            )));
        }
        // A shared clock counts too, since it would outlive the request that began it.
        let others: u64 = rates(&|it| it.user() == Some(user) && hertz(it) != wanted).iter().sum();
        if others + wanted > MAX_HERTZ_OF_USER {
            return Err(QueryError::Busy(format!(
                "your other requests take {others} of the {MAX_HERTZ_OF_USER} hertz that a user may have: try later, \
                 leave frequency out, or share their rate"
            )));
        }
        share_or_add(wanted, &rates(&|it| it.user().is_some()), MAX_RATES_OF_USERS)?;
    }
    share_or_add(wanted, &rates(&|_| true), MAX_RATES)
}

fn share_or_add(wanted: u64, rates: &BTreeSet<u64>, most: usize) -> Result<(), QueryError> {
    if rates.contains(&wanted) || rates.len() < most {
        return Ok(());
    }
    let rates: Vec<String> = rates.iter().map(u64::to_string).collect();
    Err(QueryError::Busy(format!(
        "{most} other rates are in use: try later, leave frequency out, or share one of {} hertz",
        rates.join(", ")
    )))
}
