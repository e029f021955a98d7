//! Gives each distinct text of published labels an id.

use hashbrown::HashMap;

use crate::model::Published;
use crate::trace::{FrameId, UpdateBuffer};

/// The most memory for cached texts. An evicted text gets a new id when it comes again.
const MAX_TEXT_BYTES: usize = 128 << 10;

/// The ids of the latest texts, of whichever process.
#[derive(Default)]
pub struct LabelIds {
    ids: HashMap<Box<[u8]>, FrameId>,
    bytes: usize,
}

impl LabelIds {
    /// The id that stands for the labels in `text`.
    pub fn id(&mut self, text: &[u8], updates: &mut UpdateBuffer) -> FrameId {
        if let Some(&id) = self.ids.get(text) {
            return id;
        }
        if self.bytes > MAX_TEXT_BYTES {
            updates.release(std::mem::take(self).ids.into_values());
        }
        let labels = Published::parse(text);
        self.bytes += text.len() + labels.bytes() + 64;
        let id = updates.define_labels(labels);
        self.ids.insert(text.into(), id);
        id
    }
}
