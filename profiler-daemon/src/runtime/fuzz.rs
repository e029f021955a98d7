//! The runtimes' targets for [`crate::fuzz`].

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;

use super::{Binary, Context, Instance, Loader, NativeStack, Shared, ThreadClues, Trigger, Verdict};
use crate::budget::Budget;
use crate::elf::Image;
use crate::fuzz::tampering::tampered;
use crate::model::{Pid, Tid};
use crate::modules::{AddressSpace, MmapCall};
use crate::target::{MemoryPool, NoHints, ProgramMemory, proc};
use crate::time::Monotonic;
use crate::trace::{Location, SpareIds, Update, UpdateBuffer};
use crate::unwind::UserState;

pub use super::go::fuzz::tables as go;
pub use super::hotspot::fuzz::{frames as hotspot_frames, tables as hotspot_tables};
pub use super::jit::fuzz::perf_map;
pub use super::python::fuzz::{frames as python_frames, lines as python_lines, threads as python_threads};
pub use super::ruby::fuzz::{frames as ruby_frames, getters as ruby_getters, lines as ruby_lines};

/// An interpreter that has printed its thread pointer, and waits for its input to end.
pub struct Blocked {
    child: Child,
    binary: Arc<dyn Binary>,
    image: Image,
    mmap: Rc<MmapCall>,
    thread_pointer: u64,
}

impl Blocked {
    pub fn start(loader: &Loader, command: &[&str]) -> Self {
        let Trigger::File { has_name, examine, .. } = loader.trigger else { panic!("no interpreter") };
        let child =
            Command::new(command[0]).args(&command[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let (mut child, mut line) = (child.expect("an interpreter, from `cargo xtask setup`"), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let mappings = proc::executable_mappings(Tid(child.id())).into_iter();
        let found = mappings.filter(|it| has_name(&it.path)).find_map(|mapping| {
            let image =
                Image::new(std::fs::File::open(&mapping.path).unwrap(), &Budget::unbounded()).unwrap();
            let Verdict::Supported(binary) = examine(&image) else { return None };
            Some((binary, image, MmapCall::new(mapping, None)))
        });
        let (binary, image, mmap) = found.unwrap_or_else(|| panic!("{} is not known", command[0]));
        Self { child, binary, image, mmap, thread_pointer: line.trim().parse().unwrap() }
    }

    /// What `read` makes of a new instance, whose memory is tampered with.
    fn attach<T>(&self, read: impl FnOnce(&mut dyn Instance, &mut Context<'_>) -> T) -> T {
        let shared =
            &mut Shared::new(UpdateBuffer::new(SpareIds::default()), Box::new(NoHints), Budget::unbounded());
        let (pid, time) = (Pid(self.child.id()), Monotonic::now());
        let (space, memory) = (&AddressSpace::default(), &ProgramMemory::new(&MemoryPool::new(tampered)));
        let cx =
            &mut Context { pid, started: time, thread: Some(pid.main_thread()), time, space, memory, shared };
        read(&mut *Arc::clone(&self.binary).attach(cx, &self.image, &self.mmap), cx)
    }

    /// The names of its threads, oldest first, and then that of the first as found by its thread pointer.
    pub fn thread_names(&self) -> Vec<Option<String>> {
        let pid = Pid(self.child.id());
        let threads = proc::threads(pid).into_iter().map(|tid| (tid, None));
        self.attach(|instance, cx| {
            let name = |(tid, thread_pointer)| {
                let clues = ThreadClues { tid, comm: "".into(), vm_thread: None, thread_pointer, name: None };
                instance.describe_thread(cx, &clues)?.name
            };
            threads.chain([(pid.main_thread(), Some(self.thread_pointer))]).map(name).collect()
        })
    }

    /// Its named functions with their files and lines, leaf first.
    pub fn functions(&self) -> Vec<String> {
        self.attach(|instance, cx| self.read_functions(instance, cx))
    }

    fn read_functions(&self, instance: &mut dyn Instance, cx: &mut Context<'_>) -> Vec<String> {
        let (mut user, mut frames) =
            (UserState { thread_pointer: self.thread_pointer, ..Default::default() }, Vec::new());
        instance.read_stopped(cx, &mut user, &mut (0..0));
        let attachment = user.attachment.unwrap();
        instance.merge(
            cx,
            &attachment,
            &NativeStack { frames: &[], is_whole: false, copy: &user.stack, thread_pointer: 0 },
            &mut frames,
        );
        assert!(frames.len() <= attachment.links.len() + 1);
        let functions = cx.shared.updates.take().into_iter().filter_map(|update| match update {
            Update::Define(_, Location::Known(frame)) if frame.kind.language().is_some() && frame.named => {
                let function = &frame.functions[0];
                assert!(function.name.chars().count() <= 1024);
                Some(format!(
                    "{} {}:{}",
                    function.name,
                    function.file.as_deref().unwrap_or_default(),
                    function.line
                ))
            }
            _ => None,
        });
        functions.collect()
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
