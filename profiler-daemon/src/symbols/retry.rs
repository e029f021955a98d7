//! Decides when frames that the worker could not describe are symbolized again.

use std::time::Duration;

use crate::time::Monotonic;

/// A second attempt costs the unwinder its cached rules, so the delay doubles while attempts fail.
const FIRST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_DELAY: Duration = Duration::from_mins(10);
const FORGET_AFTER: Duration = Duration::from_hours(1);

/// When the next attempt is due.
#[derive(Default)]
pub struct Retry {
    due: Option<Monotonic>,
    delay: Duration,
    last_loss: Monotonic,
}

impl Retry {
    /// Notes that frames have lost their lines `now`, and that their file is not tried before `earliest`.
    pub fn note_loss(&mut self, now: Monotonic, earliest: Monotonic) {
        if now - std::mem::replace(&mut self.last_loss, now) > FORGET_AFTER {
            self.delay = Duration::ZERO;
        }
        let due = earliest.max(now + self.delay);
        self.due = Some(self.due.map_or(due, |known| known.min(due)));
    }

    pub fn is_pending(&self) -> bool {
        self.due.is_some()
    }

    /// True once for each attempt.
    pub fn take_due(&mut self, now: Monotonic) -> bool {
        let is_due = self.due.take_if(|due| *due <= now).is_some();
        if is_due {
            self.delay = (self.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> Monotonic {
        Monotonic(1) + Duration::from_secs(second)
    }

    #[test]
    fn lasting_outage_is_retried_ever_more_rarely() {
        let mut retry = Retry::default();
        let is_retried = |&second: &u64| {
            retry.note_loss(at(second), Monotonic(0));
            retry.take_due(at(second))
        };
        assert_eq!(
            (0..2000).filter(is_retried).collect::<Vec<_>>(),
            [0, 11, 32, 73, 154, 315, 636, 1237, 1838]
        );
    }

    #[test]
    fn one_loss_is_retried_once_when_its_file_may_be() {
        let mut retry = Retry::default();
        retry.note_loss(at(0), at(600));
        assert_eq!((0..2000).filter(|&second| retry.take_due(at(second))).collect::<Vec<_>>(), [600]);
    }
}
