//! Records real programs, and replays their samples once they have ended. These tests need no privilege.

mod chain;
mod native;
mod player;
mod recorder;
mod runtimes;
mod stepping;
mod steps;
