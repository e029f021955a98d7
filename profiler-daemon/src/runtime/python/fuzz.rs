//! CPython's structures, as six real interpreters have them but for a few damaged bytes.
//!
//! An input is an interpreter's number and a list of changes, which are laid over what is read as for HotSpot.

use super::LOADER;
use super::lines::Lines;
use crate::fuzz::Target;
use crate::fuzz::tampering::{Change, OVERLAY, overlay, reads_of};
use crate::runtime::fuzz::Blocked;

/// It ends with its input, and so with the test.
const SCRIPT: &str = "import os, threading
def größe():
    os.write(1, b'%d\\n' % threading.get_ident()); os.read(0, 1)
def items():
    yield größe()
list(items())";

/// One thread has a `__dict__`, and the other only its values.
const THREADS: &str = "import os, threading
def start(name):
    thread = threading.Thread(target=threading.Event().wait, name=name, daemon=True); thread.start(); return thread
start('größe'); vars(start('worker'))
while threading._limbo: pass
os.write(1, b'%d\\n' % threading.get_ident()); os.read(0, 1)";

pub fn frames() -> Target {
    tampering(SCRIPT, |it| it.functions() == ["größe <string>:3", "items <string>:5", "<module> <string>:6"])
}

pub fn threads() -> Target {
    tampering(THREADS, |blocked| {
        let names = blocked.thread_names();
        assert!(names.iter().flatten().all(|name| (1..=1024).contains(&name.chars().count())));
        names == ["MainThread", "größe", "worker", "MainThread"].map(|name| Some(name.to_owned()))
    })
}

/// `walk` tells whether an interpreter that waits in `script` is found to be as it is.
fn tampering(script: &str, walk: fn(&Blocked) -> bool) -> Target {
    let subjects = [9, 10, 11, 12, 13, 14].map(|minor| {
        let blocked = Blocked::start(&LOADER, &[&format!("python-3.{minor}"), "-X", "utf8", "-c", script]);
        let reads = reads_of(|| assert!(walk(&blocked), "3.{minor}"));
        (blocked, reads)
    });
    let seeds =
        (0..subjects.len() as u8).map(|index| [vec![index], vec![0; 3 * size_of::<Change>()]].concat());
    Target::new(seeds, move |input| {
        let Some((&index, changes)) = input.split_first() else { return false };
        let (blocked, reads) = &subjects[usize::from(index) % subjects.len()];
        OVERLAY.set(overlay(changes.as_chunks().0, reads));
        let is_right = walk(blocked);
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
