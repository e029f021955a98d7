//! Each format is written from a profile with a known answer, and read back.

mod details;
mod every_format;
pub mod files;
pub(crate) mod fixture;
pub(crate) mod read;
mod report;
