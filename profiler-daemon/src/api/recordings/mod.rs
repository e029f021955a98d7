//! Finished live profiles, kept for a while so that they can be regrouped, downloaded and linked.

mod packed;

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::AbortHandle;

use self::packed::Packed;
use super::error::ApiError;
use crate::budget::{Budget, Hold, Part, Shed};
use crate::model::{Profile, Uid};
use crate::sync::lock;

const KEPT_FOR: Duration = Duration::from_mins(15);
/// A recording counts as at least this large, which bounds their number.
const LEAST_BYTES: usize = 8 << 10;

/// Names a recording. It is random so that a link from before a restart finds nothing, and it grants no access.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct RecordingId(u64);

impl fmt::Display for RecordingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for RecordingId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        u64::from_str_radix(text, 16)
            .map(Self)
            .map_err(|_| "expected the X-Profile-Id of a reply to `seconds`".to_owned())
    }
}

struct Entry {
    id: RecordingId,
    /// The user to whose processes it was confined, if it was.
    user: Option<Uid>,
    packed: Arc<Packed>,
    memory: Hold,
    expiry: AbortHandle,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.expiry.abort();
    }
}

/// All recordings, oldest first. Clones share them.
#[derive(Clone)]
pub(super) struct Recordings {
    entries: Arc<Mutex<VecDeque<Entry>>>,
    budget: Budget,
}

impl Recordings {
    pub fn new(budget: &Budget) -> Self {
        Self { entries: Arc::default(), budget: budget.clone() }
    }

    /// Keeps a copy of what `user` has recorded. None if there is no memory for it. It blocks, within the runtime.
    pub fn keep(&self, profile: &Profile, user: Option<Uid>) -> Option<RecordingId> {
        let (packed, allowance) = (Packed::new(profile).ok()?, self.budget.plan().recordings());
        let (id, bytes) = (RecordingId(fastrand::u64(..)), packed.bytes.max(LEAST_BYTES));
        if bytes > allowance {
            self.budget.shed(Shed::Reply);
            return None;
        }
        let all = Arc::downgrade(&self.entries);
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            all.upgrade().inspect(|all| lock(all).retain(|entry| entry.id != id));
        });
        let (packed, memory) = (Arc::new(packed), self.budget.hold(Part::Recordings, bytes));
        let mut entries = lock(&self.entries);
        entries.push_back(Entry { id, user, packed, memory, expiry: expiry.abort_handle() });
        while self.budget.held(Part::Recordings) > allowance && evict(&mut entries) {}
        entries.back().map(|entry| entry.id).filter(|newest| *newest == id)
    }

    /// The recording `id`, for a client that is confined to `user`. It blocks.
    pub fn get(&self, id: RecordingId, user: Option<Uid>) -> Result<Profile, ApiError> {
        let found = lock(&self.entries)
            .iter()
            .find(|entry| entry.id == id)
            .map(|it| (it.user, Arc::clone(&it.packed)));
        let (recorder, packed) = found.ok_or_else(|| {
            let minutes = KEPT_FOR.as_secs() / 60;
            ApiError::not_found(format!(
                "there is no recording {id}: one is kept for {minutes} minutes, unless memory runs short or the daemon \
                 restarts; record again"
            ))
        })?;
        if user.is_some() && user != recorder && user != packed.profile.sole_user {
            return Err(ApiError::forbidden(
                "that recording has processes of other users: ask as root, or record your own",
            ));
        }
        self.budget.replies().reserve(packed.unpacked_bytes)?;
        packed.unpack().map_err(ApiError::internal)
    }

    /// Drops all. False if there were none.
    pub fn clear(&self) -> bool {
        lock(&self.entries).drain(..).count() > 0
    }
}

/// Drops the oldest of the user who holds the most, so that nobody pushes out the few of another. False if there is none.
fn evict(entries: &mut VecDeque<Entry>) -> bool {
    let mut held: HashMap<Option<Uid>, usize> = HashMap::new();
    entries.iter().for_each(|entry| *held.entry(entry.user).or_default() += entry.memory.bytes());
    let greediest = held.into_iter().max_by_key(|&(_, bytes)| bytes).map(|(user, _)| user);
    entries
        .iter()
        .position(|entry| Some(entry.user) == greediest)
        .and_then(|oldest| entries.remove(oldest))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::tests::fixture::{self, PERIOD, add, native, task};

    fn sorted(mut profile: Profile) -> Profile {
        profile.samples.sort_by_key(|sample| sample.stack.clone());
        profile
    }

    #[tokio::test(start_paused = true)]
    async fn recording_comes_back_whole_until_it_expires() {
        let (budget, mut profile) = (Budget::unbounded(), fixture::seventy_thirty());
        let model = profile.samples[2].clone();
        profile.samples.push(crate::model::Sample { stack: model.stack[..2].to_vec(), ..model });
        let recordings = Recordings::new(&budget);
        let id = recordings.keep(&profile, None).unwrap();
        tokio::time::sleep(KEPT_FOR - Duration::from_secs(1)).await;
        assert_eq!(sorted(recordings.get(id.to_string().parse().unwrap(), None).unwrap()), sorted(profile));
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert!(recordings.get(id, None).unwrap_err().sentence.contains("15 minutes"));
        assert_eq!(budget.held(Part::Recordings), 0);
    }

    #[tokio::test]
    async fn user_sees_only_recordings_of_nothing_but_their_own() {
        let (recordings, user) = (Recordings::new(&Budget::unbounded()), Some(Uid(7)));
        for (recorder, sole_user, is_visible) in
            [(user, None, true), (None, user, true), (None, None, false), (Some(Uid(8)), Some(Uid(8)), false)]
        {
            let id = recordings.keep(&Profile { sole_user, ..fixture::seventy_thirty() }, recorder).unwrap();
            assert_eq!(
                (recordings.get(id, user).is_ok(), recordings.get(id, None).is_ok()),
                (is_visible, true)
            );
        }
    }

    #[tokio::test]
    async fn flood_of_one_user_stays_within_the_allowance_and_spares_others() {
        let budget = Budget::new(128 << 20, 8 << 20);
        let (recordings, mut large) = (Recordings::new(&budget), fixture::empty());
        add(&mut large, &task(7, "app", "app"), [native(&"f".repeat(1 << 20))], PERIOD);
        let modest = recordings.keep(&fixture::seventy_thirty(), None).unwrap();
        let flood: Vec<_> = (0..50).map(|_| recordings.keep(&large, Some(Uid(7))).unwrap()).collect();
        assert!(budget.held(Part::Recordings) <= budget.plan().recordings());
        let has = |id| lock(&recordings.entries).iter().any(|entry| entry.id == id);
        assert_eq!([modest, flood[0], flood[49]].map(has), [true, false, true]);
    }
}
