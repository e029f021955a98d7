//! The thread hooks, on stand-ins for libjvm.so and on real JVMs.

mod analysis;
mod jvm;
mod lifecycle;
mod linking;
mod profiles;
mod reports;
mod stand_in;

use self::reports::{Thread, assert_nothing_is_left_in, await_hooks, hooks, threads};
