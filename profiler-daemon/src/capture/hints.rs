//! What the unwinder tells the BPF program about single threads and processes.

use aya::maps::{HashMap, MapData};
use bytemuck::Zeroable;
use profiler_common::{GoLayout, PeekList, RuntimeHints, StackTop};

use super::python::PythonProcesses;
use crate::model::{Pid, Tid};

type Words = [u64; size_of::<RuntimeHints>() / 8];

/// The maps of hints. Samples are taken without them too, so a failure to store one is no error.
/// The BPF programs drop a thread's hints when it ends.
pub struct Hints {
    pub(super) stack_tops: HashMap<MapData, u32, [u64; 2]>,
    pub(super) peek_lists: HashMap<MapData, u32, Words>,
    pub(super) boards: HashMap<MapData, u32, u64>,
    /// The processes that run CPython.
    pub pythons: PythonProcesses,
}

impl Hints {
    /// Stores the true top of a thread's stack, which spares its samples its static TLS; or forgets it.
    pub fn set_stack_top(&mut self, tid: Tid, top: Option<StackTop>) {
        let _ = match top {
            Some(top) => self.stack_tops.insert(tid.0, bytemuck::cast::<_, [u64; 2]>(top), 0),
            None => self.stack_tops.remove(&tid.0),
        };
    }

    /// Has the words in `list` copied with each sample of a thread.
    pub fn set_peek_list(&mut self, tid: Tid, list: PeekList) {
        self.set_runtime_hints(tid, RuntimeHints { peeks: list, ..Zeroable::zeroed() });
    }

    /// Has both stacks of a Go thread copied, for as long as its program has the stack pointer `initial_sp`.
    pub fn set_go_layout(&mut self, tid: Tid, initial_sp: u64, go: GoLayout) {
        self.set_runtime_hints(tid, RuntimeHints { go_program: initial_sp, go, ..Zeroable::zeroed() });
    }

    /// Has the samples of a process come with the labels on its board at `address`.
    pub fn set_board(&mut self, pid: Pid, address: u64) {
        let _ = self.boards.insert(pid.0, address, 0);
    }

    fn set_runtime_hints(&mut self, tid: Tid, hints: RuntimeHints) {
        let _ = self.peek_lists.insert(tid.0, bytemuck::cast::<_, Words>(hints), 0);
    }
}
