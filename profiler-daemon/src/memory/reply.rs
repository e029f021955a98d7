//! Room for the answers to queries, whose size clients choose.

use std::cell::RefCell;
use std::time::Duration;

use super::{Hold, Part, Promise, headroom, ledger, plan};
use crate::time::Monotonic;

/// How long an answer waits for others to be finished, before it makes do with what they leave.
const PATIENCE: Duration = Duration::from_secs(10);

/// An answer of this size fits in the plan's margin.
const SMALL_BYTES: usize = 512 << 10;

thread_local! {
    /// None outside [`scope`].
    static GRANTED: RefCell<Option<Option<(Promise, Hold)>>> = const { RefCell::new(None) };
}

/// Runs `job`, which builds an answer. What it is granted is kept for it until it ends.
pub fn scope<T>(job: impl FnOnce() -> T) -> T {
    struct End;
    impl Drop for End {
        fn drop(&mut self) {
            GRANTED.set(None);
        }
    }
    let _end = End;
    GRANTED.set(Some(None));
    job()
}

/// Gives back what this thread was granted, and returns what it could be granted now.
pub fn available() -> usize {
    GRANTED.with_borrow_mut(|granted| granted.as_mut().map(Option::take));
    // The rest is for the symbols of the frames that arrive meanwhile.
    let headroom = headroom();
    (headroom - plan().buffer.min(headroom / 4)).max(SMALL_BYTES)
}

/// Grants this thread `bytes` more than it has allocated so far. False if they do not fit.
pub fn grant(bytes: usize) -> bool {
    let Some(promise) = (bytes <= available()).then(|| Promise::new(bytes)).flatten() else {
        return bytes <= SMALL_BYTES;
    };
    let grant = (promise, Hold::new(Part::Replies, bytes));
    GRANTED.with_borrow_mut(|granted| granted.as_mut().map(|slot| slot.replace(grant)));
    true
}

/// What `acquire` gives, such as a lock, at a moment when no large answer is being built.
pub fn in_turn<T>(acquire: impl Fn() -> T) -> T {
    let deadline = Monotonic::now() + PATIENCE;
    loop {
        let (acquired, plan) = (acquire(), plan());
        if !plan.is_bounded()
            || ledger::promised() < (plan.ceiling - plan.usual) / 3
            || Monotonic::now() > deadline
        {
            return acquired;
        }
        drop(acquired);
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Has debug information make way, and waits a little for `bytes` to become available. Returns what is.
pub fn wait_for(bytes: usize) -> usize {
    let deadline = Monotonic::now() + PATIENCE / 5;
    if available() < bytes {
        // Earlier answers have left free pages behind.
        super::trim_heap();
    }
    loop {
        let available = available();
        let borrowed = ledger::symbol_bytes().saturating_sub(plan().usual_symbols);
        if available >= bytes || borrowed + ledger::promised() == 0 || Monotonic::now() > deadline {
            return available;
        }
        Promise::ask_for_room();
        std::thread::sleep(Duration::from_millis(10));
    }
}
