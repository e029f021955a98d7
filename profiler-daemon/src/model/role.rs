//! What a thread is for.

use std::str::FromStr;

/// A thread's part in its runtime.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum Role {
    /// It runs the application's Java code.
    Java,
    /// It collects garbage.
    Gc,
    /// It compiles bytecode, or tends the compiled code.
    Compiler,
    /// It does other work of the virtual machine.
    Vm,
    /// No runtime knows it.
    #[default]
    Native,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 5] = [Self::Java, Self::Gc, Self::Compiler, Self::Vm, Self::Native];

    /// The role of every thread that is created below `function`, if that tells it.
    pub fn of_threads_made_by(function: &str) -> Option<Self> {
        // The native half of `Thread.start`. It is exported, so a stripped libjvm has its name too.
        (function == "JVM_StartThread").then_some(Self::Java)
    }

    /// The word for it in replies.
    pub fn name(self) -> &'static str {
        match self {
            Self::Java => "java",
            Self::Gc => "gc",
            Self::Compiler => "compiler",
            Self::Vm => "vm",
            Self::Native => "native",
        }
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|role| text.trim().eq_ignore_ascii_case(role.name()));
        found.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}
