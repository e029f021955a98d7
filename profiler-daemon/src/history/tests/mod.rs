//! History from updates to answers, on a clock that the test turns.

mod ageing;
mod crashes;
pub mod feed;
mod fixture;
mod folder;
pub mod host;
mod lists;
mod namesakes;
mod present;
mod restarts;
