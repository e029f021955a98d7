//! Connects a process and its threads to the language runtime in it.

use std::sync::Arc;

use crate::model::Role;

/// What is known about a process's runtime. A new program starts without.
#[derive(Default)]
pub struct ProcessRuntime {}

/// What a thread's runtime says about it.
#[derive(Clone, Default)]
pub struct ThreadIdentity {
    /// Its whole name, where the runtime has one.
    pub full_name: Option<Arc<str>>,
    pub role: Role,
    /// The address of the runtime's own object for it.
    pub vm_thread: Option<u64>,
}
