//! The requests that wait for one back end. Every one that is added is counted as sent, refused or dropped.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::metrics::{BackendMetrics, OutcomeCounters};
use crate::sync::lock;
use crate::time::since_boot;

/// Pyroscope refuses what began an hour ago, and a profile begins up to 10 minutes before it is made.
const OLDEST: Duration = Duration::from_mins(45);
/// Requests that are under way at once: a host has a request for each container, and a back end may be far.
const LARGEST_BATCH: usize = 8;
/// Their compressed size. Unpacked, they should stay below Pyroscope's burst of 2 MB.
const BATCH_BYTES: usize = 256 << 10;

/// The body of one request.
pub(super) struct PushRequest {
    pub body: Box<[u8]>,
    pub samples: u64,
    /// How often the back end has failed on it.
    pub failures: u32,
    made: Duration,
}

impl PushRequest {
    pub fn new(body: Vec<u8>, samples: u64) -> Self {
        Self { body: body.into(), samples, failures: 0, made: since_boot() }
    }

    fn bytes(&self) -> usize {
        self.body.len() + size_of::<Self>()
    }
}

pub(super) struct Queue {
    state: Mutex<QueueState>,
    capacity: usize,
    counts: BackendMetrics,
    added: Notify,
    closed: watch::Sender<bool>,
}

#[derive(Default)]
struct QueueState {
    push_requests: VecDeque<PushRequest>,
    bytes: usize,
    /// All that were ever added.
    samples: u64,
}

impl Queue {
    pub fn new(capacity: usize, counts: BackendMetrics) -> Self {
        Self {
            state: Mutex::default(),
            capacity,
            counts,
            added: Notify::new(),
            closed: watch::Sender::new(false),
        }
    }

    /// Never waits: the oldest requests make room.
    pub fn add(&self, push_requests: Vec<PushRequest>) {
        let mut state = lock(&self.state);
        state.bytes += push_requests.iter().map(PushRequest::bytes).sum::<usize>();
        state.samples += push_requests.iter().map(|push_request| push_request.samples).sum::<u64>();
        state.push_requests.extend(push_requests);
        self.trim(&mut state, since_boot());
        self.added.notify_one();
    }

    /// Takes back a request that is to be tried again, as the oldest.
    pub fn retry(&self, push_request: PushRequest) {
        self.counts.retried.inc();
        let mut state = lock(&self.state);
        state.bytes += push_request.bytes();
        state.push_requests.push_front(push_request);
        self.trim(&mut state, since_boot());
    }

    pub fn count_sent(&self, push_request: &PushRequest) {
        count(&self.counts.sent, push_request);
    }

    pub fn count_refused(&self, push_request: &PushRequest) {
        count(&self.counts.refused, push_request);
    }

    /// Counts as dropped the `samples` of which no request could be made.
    pub fn count_unmade(&self, samples: u64) {
        lock(&self.state).samples += samples;
        count(&self.counts.dropped, &PushRequest::new(Vec::new(), samples));
    }

    pub fn dropped_samples(&self) -> u64 {
        self.counts.dropped.samples.get()
    }

    /// The samples that wait, or are under way.
    pub fn unsettled_samples(&self) -> u64 {
        let BackendMetrics { sent, refused, dropped, .. } = &self.counts;
        let settled: u64 = [sent, refused, dropped].iter().map(|counters| counters.samples.get()).sum();
        lock(&self.state).samples - settled
    }

    /// Says that nothing more will be added.
    pub fn close(&self) {
        self.closed.send_replace(true);
    }

    pub fn is_closed(&self) -> bool {
        *self.closed.borrow()
    }

    /// Completes once it is closed.
    pub async fn closed(&self) {
        // The sender is a field, so it outlives the call.
        let _ = self.closed.subscribe().wait_for(|&closed| closed).await;
    }

    /// Waits for the oldest request, or for several. There are none only once it is closed and empty.
    pub async fn take(&self, several: bool) -> Vec<PushRequest> {
        loop {
            let was_closed = self.is_closed();
            let batch = self.take_now(if several { LARGEST_BATCH } else { 1 }, since_boot());
            if was_closed || !batch.is_empty() {
                return batch;
            }
            tokio::select! { () = self.added.notified() => {}, () = self.closed() => {} }
        }
    }

    fn take_now(&self, most: usize, now: Duration) -> Vec<PushRequest> {
        let mut state = lock(&self.state);
        self.trim(&mut state, now);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < most
            && let Some(push_request) =
                state.push_requests.pop_front_if(|next| bytes == 0 || bytes + next.bytes() <= BATCH_BYTES)
        {
            bytes += push_request.bytes();
            batch.push(push_request);
        }
        state.bytes -= bytes;
        self.counts.queue_bytes.set(state.bytes as i64);
        batch
    }

    /// The newest request stays even if it alone is too large, so that any capacity lets something through.
    fn trim(&self, state: &mut QueueState, now: Duration) {
        loop {
            let is_full = state.bytes > self.capacity && state.push_requests.len() > 1;
            let Some(push_request) =
                state.push_requests.pop_front_if(|oldest| is_full || oldest.made + OLDEST < now)
            else {
                break;
            };
            state.bytes -= push_request.bytes();
            count(&self.counts.dropped, &push_request);
        }
        self.counts.queue_bytes.set(state.bytes as i64);
    }
}

fn count(counters: &OutcomeCounters, push_request: &PushRequest) {
    counters.requests.inc();
    counters.samples.inc_by(push_request.samples);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::metrics::Metrics;

    /// A queue that was given requests of `bytes` each, with 1, 2, 3 and 4 samples.
    fn filled(capacity: usize, bytes: usize) -> Queue {
        let queue = Queue::new(capacity, Metrics::default().of("test"));
        queue.add((1..=4).map(|samples| PushRequest::new(vec![0; bytes], samples)).collect());
        queue
    }

    fn taken(queue: &Queue, now: Duration) -> Vec<u64> {
        queue.take_now(LARGEST_BATCH, now).iter().map(|push_request| push_request.samples).collect()
    }

    #[test]
    fn oldest_make_room_and_are_counted() {
        let queue = filled(2500, 1000);
        queue.retry(PushRequest::new(vec![0; 1000], 0));
        assert_eq!((queue.dropped_samples(), queue.counts.dropped.requests.get()), (3, 3));
        assert_eq!((queue.unsettled_samples(), taken(&queue, since_boot())), (7, vec![3, 4]));
        assert_eq!(queue.counts.queue_bytes.get(), 0);
    }

    #[test]
    fn what_has_waited_too_long_is_dropped() {
        let queue = filled(usize::MAX, 1);
        assert_eq!((taken(&queue, since_boot() + OLDEST * 2), queue.dropped_samples()), (vec![], 10));
    }

    #[test]
    fn large_requests_go_one_by_one() {
        assert_eq!(taken(&filled(usize::MAX, BATCH_BYTES), since_boot()), [1]);
        assert_eq!(taken(&filled(0, 1000), since_boot()), [4]);
    }
}
