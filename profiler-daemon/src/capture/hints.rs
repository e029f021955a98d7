//! Stores the unwinder's hints in the BPF programs' maps.

use std::sync::Arc;

use aya::maps::{HashMap, MapData};
use profiler_common::{FileKey, InterpreterHint, Patience, ProcessPatience, StackTop, ThreadHints};

use super::walkers::Walkers;
use crate::model::{Pid, Tid};
use crate::target::Hints;

/// The maps, with values of types that aya accepts.
pub struct HintMaps {
    pub(super) stack_tops: HashMap<MapData, u32, [u64; 2]>,
    pub(super) threads: HashMap<MapData, u32, [u64; size_of::<ThreadHints>() / 8]>,
    pub(super) label_tables: HashMap<MapData, u32, u64>,
    pub(super) interpreters: HashMap<MapData, u32, [u64; size_of::<InterpreterHint>() / 8]>,
    pub(super) patiences: HashMap<MapData, u32, [u64; size_of::<ProcessPatience>() / 8]>,
    pub(super) known_files: HashMap<MapData, [u64; size_of::<FileKey>() / 8], u32>,
    pub(super) walkers: Arc<Walkers>,
}

fn store<K: aya::Pod, V: aya::Pod>(map: &mut HashMap<MapData, K, V>, key: K, value: Option<V>) {
    let _ = match value {
        Some(value) => map.insert(key, value, 0),
        None => map.remove(&key),
    };
}

impl Hints for HintMaps {
    fn set_stack_top(&mut self, tid: Tid, top: Option<StackTop>) {
        store(&mut self.stack_tops, tid.0, top.map(bytemuck::cast));
    }

    fn set_thread(&mut self, tid: Tid, hints: ThreadHints) {
        store(&mut self.threads, tid.0, Some(bytemuck::cast(hints)));
    }

    fn set_patience(&mut self, pid: Pid, patience: ProcessPatience) {
        store(&mut self.patiences, pid.0, Some(bytemuck::cast(patience)));
    }

    fn set_known_file(&mut self, file: FileKey, patience: Option<Patience>) {
        store(&mut self.known_files, bytemuck::cast(file), patience.map(|it| it.0));
    }

    fn set_label_table(&mut self, pid: Pid, address: u64) {
        store(&mut self.label_tables, pid.0, Some(address));
    }

    fn set_interpreter(&mut self, pid: Pid, hint: Option<InterpreterHint>) {
        let hint = hint.filter(|hint| self.walkers.provide(hint.slot));
        store(&mut self.interpreters, pid.0, hint.map(bytemuck::cast));
    }
}
