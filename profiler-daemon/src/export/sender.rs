//! Empties the queue of one back end, and backs off while that takes nothing.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::client::Client;
use super::queue::{PushRequest, Queue};
use super::reply::{Failure, Fault};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The most that a back end can ask for.
const LONGEST_WAIT: Duration = Duration::from_mins(5);
/// A profile on which the back end fails this often is given up, or it would hold up all later ones.
const MOST_FAILURES: u32 = 5;
/// Setbacks in a row after which a daemon that is stopping gives up.
const LAST_TRIES: u32 = 3;
/// The least time between two warnings of one kind.
const QUIET: Duration = Duration::from_mins(1);

pub(super) struct Sender {
    client: Arc<Client>,
    queue: Arc<Queue>,
    /// Batches in a row of which something had to be tried again.
    setbacks: u32,
    failures: Warning,
    refusals: Warning,
    drops: Warning,
    reported_drops: u64,
    /// Whether the last thing logged was trouble.
    is_in_trouble: bool,
}

/// When a kind of warning was last given.
#[derive(Default)]
struct Warning(Option<Instant>);

impl Warning {
    fn is_due(&mut self) -> bool {
        let is_due = self.0.is_none_or(|last| last.elapsed() >= QUIET);
        self.0 = if is_due { Some(Instant::now()) } else { self.0 };
        is_due
    }
}

impl Sender {
    pub fn new(client: Arc<Client>, queue: Arc<Queue>) -> Self {
        let (failures, refusals, drops) = Default::default();
        Self {
            client,
            queue,
            setbacks: 0,
            failures,
            refusals,
            drops,
            reported_drops: 0,
            is_in_trouble: false,
        }
    }

    /// Returns when the queue is closed, and is empty or the back end takes nothing.
    pub async fn run(mut self) {
        loop {
            // One request is enough to learn whether a back end is back.
            let batch = self.queue.take(self.setbacks == 0).await;
            if batch.is_empty() {
                return;
            }
            let wait = self.send(batch).await;
            self.report_drops();
            let Some(wait) = wait else {
                self.setbacks = 0;
                continue;
            };
            self.setbacks = self.setbacks.saturating_add(1);
            if !self.queue.is_closed() {
                tokio::select! {
                    () = sleep(pause(self.setbacks, wait)) => {}
                    () = self.queue.closed() => self.setbacks = 1,
                }
            } else if self.setbacks < LAST_TRIES {
                sleep(pause(1, wait)).await;
            } else {
                return;
            }
        }
    }

    /// If something is to be tried again, returns the wait that the back end asked for, which may be zero.
    async fn send(&mut self, batch: Vec<PushRequest>) -> Option<Duration> {
        let post = |push_request: PushRequest| {
            let client = Arc::clone(&self.client);
            let queue = Arc::clone(&self.queue);
            tokio::spawn(async move {
                // Counted at once, since the daemon may stop while another request of the batch hangs.
                let outcome =
                    client.post(&push_request.body).await.inspect(|()| queue.count_sent(&push_request));
                outcome.map_err(|failure| (push_request, failure))
            })
        };
        let posts: Vec<_> = batch.into_iter().map(post).collect();
        let (mut wait, mut are_all_taken) = (None, true);
        // Newest first, so that those that go back to the queue keep their order.
        for post in posts.into_iter().rev() {
            if let Ok(Err((push_request, failure))) = post.await {
                are_all_taken = false;
                wait = wait.max(self.settle(push_request, failure));
            }
        }
        if are_all_taken && std::mem::take(&mut self.is_in_trouble) {
            tracing::info!("{} takes profiles again", self.client);
        }
        wait
    }

    fn settle(
        &mut self,
        mut push_request: PushRequest,
        Failure { fault, reason, wait }: Failure,
    ) -> Option<Duration> {
        push_request.failures += u32::from(fault == Fault::Failed);
        if matches!(fault, Fault::Unavailable | Fault::Failed) && push_request.failures < MOST_FAILURES {
            if self.failures.is_due() {
                self.is_in_trouble = true;
                tracing::warn!("cannot push to {} ({reason}); trying again", self.client);
            }
            self.queue.retry(push_request);
            return Some(wait.unwrap_or_default());
        }
        if self.refusals.is_due() {
            self.is_in_trouble = true;
            let remedy = if fault == Fault::Unauthorized { ": check the tenant and credentials" } else { "" };
            tracing::warn!("{} refused a profile ({reason}){remedy}", self.client);
        }
        self.queue.count_refused(&push_request);
        None
    }

    fn report_drops(&mut self) {
        let dropped = self.queue.dropped_samples();
        if dropped > self.reported_drops && self.drops.is_due() {
            let new = dropped - std::mem::replace(&mut self.reported_drops, dropped);
            tracing::warn!(
                "dropped {new} samples that waited for {}: mend it, or raise --push-queue",
                self.client
            );
        }
    }
}

/// It is random within its upper half, so that a fleet does not return all at once.
fn pause(setbacks: u32, asked: Duration) -> Duration {
    let full =
        FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(setbacks.saturating_sub(1))).min(LONGEST_PAUSE);
    full.mul_f64(0.5 + fastrand::f64() / 2.0).max(asked.min(LONGEST_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pause_doubles_up_to_a_bound_and_yields_to_the_back_end() {
        for (setbacks, full) in [(1, 0.5), (2, 1.0), (5, 8.0), (7, 30.0), (u32::MAX, 30.0)] {
            assert!((full / 2.0..=full).contains(&pause(setbacks, Duration::ZERO).as_secs_f64()));
        }
        assert_eq!(pause(1, Duration::from_secs(40)), Duration::from_secs(40));
        assert_eq!(pause(1, Duration::MAX), LONGEST_WAIT);
    }
}
