//! Follows processes, their threads and their code, and unwinds each sample against them as they then were.

mod accounting;
mod accumulator;
mod cpu_limits;
mod events;
mod hook_manager;
mod identity;
mod kernel_code;
mod kernel_frames;
mod known_files;
mod label_sources;
mod labelling;
mod lost_records;
mod mappings;
mod off_cpu;
mod pace;
mod postponed;
mod program;
mod published;
mod sampling;
mod search;
mod state;
mod stored;
mod summary;
mod table;
mod thread;
mod thread_calls;
mod threads;
mod throttling;
mod tracker;

pub use search::{FileSearch, FoundFile, SearchResults};
pub use tracker::{Tracker, TrackerParts, TrackerUsage};
