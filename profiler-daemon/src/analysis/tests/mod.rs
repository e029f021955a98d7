//! Answers from profiles whose contents are known.

mod comparing;
mod shaping;
mod tables;
