//! Lets a test look on at each change to a folder, and fail it.

use std::cell::RefCell;
use std::io;

type Observer = Box<dyn FnMut(&'static str) -> io::Result<()>>;

thread_local! {
    /// It is told of the steps that this thread takes.
    pub static OBSERVER: RefCell<Option<Observer>> = RefCell::default();
}

pub fn before(step: &'static str) -> io::Result<()> {
    OBSERVER.with_borrow_mut(|observer| observer.as_mut().map_or(Ok(()), |observe| observe(step)))
}
