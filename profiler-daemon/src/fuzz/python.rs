//! CPython's structures, as six real interpreters have them but for a few damaged bytes.
//!
//! An input is an interpreter's number and a list of changes, which are laid over what is read as for HotSpot.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::Target;
use super::tampering::{Change, OVERLAY, overlay, reads_of, tampered};
use crate::elf::Image;
use crate::model::{FrameKind, Tid};
use crate::runtime::python::{Interpreter, Lines, Markers, NativeStack, Python, Verdict, has_python_name};
use crate::target::{Mapping, MemoryPool, ProgramMemory, proc};
use crate::time::Monotonic;
use crate::trace::{FrameGuards, Location, SpareIds, Update, UpdateBuffer};
use crate::unwind::Stack;

/// It ends with its input, and so with the test.
const SCRIPT: &str = "import os, threading
def größe():
    os.write(1, b'%d\\n' % threading.get_ident()); os.read(0, 1)
def items():
    yield größe()
list(items())";

/// An interpreter that waits in [`SCRIPT`].
struct Blocked {
    child: Child,
    interpreter: Interpreter,
    image: Image,
    mapping: Mapping,
    thread_pointer: u64,
}

impl Blocked {
    fn start(minor: u8) -> Self {
        let mut command = Command::new(format!("python-3.{minor}"));
        command.args(["-X", "utf8", "-c", SCRIPT]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut child, mut line) =
            (command.spawn().expect("Python, from `cargo xtask setup`"), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let mappings = proc::executable_mappings(Tid(child.id()));
        let mapping = mappings.into_iter().find(|it| has_python_name(&it.path)).unwrap();
        let image = Image::new(std::fs::File::open(&mapping.path).unwrap()).unwrap();
        let Verdict::Supported(interpreter) = Verdict::of(&image) else { panic!("3.{minor} is not known") };
        Self { child, interpreter, image, mapping, thread_pointer: line.trim().parse().unwrap() }
    }

    /// Whether its frames are found to be what they are.
    fn walk(&self) -> bool {
        let mut python = Python::new(self.interpreter.clone(), &self.image, &self.mapping);
        let (mut updates, mut frames) = (UpdateBuffer::new(SpareIds::default()), Vec::new());
        let (markers, thread) =
            (Markers::new(&FrameGuards::default(), &mut updates), Some(Tid(self.child.id())));
        let memory = ProgramMemory::new(&MemoryPool::new(tampered));
        let thread = (&memory, thread);
        let chain = python.read_chain(thread, self.thread_pointer);
        let native = NativeStack { frames: &[], is_whole: false, copy: &Stack::default() };
        python.weave((&chain, &native), (thread, Monotonic::now()), &markers, &mut updates, &mut frames);
        assert!(frames.len() <= chain.links.len() + 1);
        let functions = updates.take().into_iter().filter_map(|update| match update {
            Update::Define(_, Location::Known(frame)) if frame.kind == FrameKind::Python && frame.named => {
                let function = &frame.functions[0];
                assert!(function.name.chars().count() <= 1024);
                Some(format!("{} {}:{}", function.name, function.file.as_deref()?, function.line))
            }
            _ => None,
        });
        functions.collect::<Vec<_>>() == ["größe <string>:3", "items <string>:5", "<module> <string>:6"]
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

pub fn frames() -> Target {
    let subjects = [9, 10, 11, 12, 13, 14].map(Blocked::start).map(|blocked| {
        let reads = reads_of(|| assert!(blocked.walk(), "3.{}", blocked.interpreter.minor));
        (blocked, reads)
    });
    let seeds =
        (0..subjects.len() as u8).map(|index| [vec![index], vec![0; 3 * size_of::<Change>()]].concat());
    Target::new(seeds, move |input| {
        let Some((&index, changes)) = input.split_first() else { return false };
        let (blocked, reads) = &subjects[usize::from(index) % subjects.len()];
        OVERLAY.set(overlay(changes.as_chunks().0, reads));
        let is_right = blocked.walk();
        OVERLAY.take();
        is_right
    })
}

/// The input is read as each form of a table of lines.
pub fn lines() -> Target {
    let seed: &[u8] = b"\x80\x01\xd8\x04\x08\xf0\x47\x01\x00\x05\x09\xe9\x03\xf8\xe0\x01\x02";
    Target::new([seed], |input| {
        [9, 10, 11].map(|minor| Lines::decode(minor, input, 1)).iter().all(|lines| {
            assert!(lines.bytes() <= 8 * (input.len() + 1));
            assert!((0..64).chain([u32::MAX]).all(|offset| lines.at(offset).cast_signed() >= 0));
            lines.at(0) != 0
        })
    })
}
