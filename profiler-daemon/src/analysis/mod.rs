//! From a finished profile to an answer: filtering, grouping, tables and comparing.
//!
//! HTTP, gRPC, the page and the commands all use this, on history, recordings and files alike.

mod comparison;
mod frame_filter;
mod functions;
mod group;
mod invert;
mod name_pattern;
mod native_origin;
mod outline;
mod select;
mod table;
#[cfg(test)]
mod tests;

pub use comparison::{By, Change, Comparison, Figures, NoiseTest, Side, Terms, Verdict};
pub use frame_filter::FrameFilter;
pub use functions::{Functions, Symbol};
pub use group::Group;
pub use invert::invert;
pub use name_pattern::NamePattern;
pub use outline::{Folding, Outline, OutlineRow};
pub use select::select;
pub use table::{Amount, Key, Row, Sums, Table, Tabulation};
