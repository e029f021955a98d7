//! Native stacks are whole and rightly named. The workloads are in `workloads/native`.

mod counting;
mod debug_files;
mod depth;
pub mod expect;
mod homonyms;
mod identity;
mod late_names;
mod layout;
mod names;
mod programs;
mod unusual;
mod unwinding;
