//! The true stacks of `workloads/go`.

/// For a part of a stack, what all stacks that have it look like.
pub const PURE: [(&str, &str); 7] = [
    (
        "main.inner;main.spin",
        "runtime.goexit;runtime.main;main.main;main.outer;main.middle;main.inner;main.spin",
    ),
    ("time.Now", "runtime.goexit;runtime.main;main.main;main.clock;time.Now"),
    ("runtime.callers.func1", "runtime.systemstack;runtime.callers.func1"),
    (
        "runtime.Callers;runtime.callers;runtime.systemstack*",
        "runtime.main;main.main;main.callers;runtime.Callers",
    ),
    ("main.descend;runtime.morestack;runtime.newstack", "runtime.goexit;...;main.descend;runtime.morestack"),
    ("runtime.gosched_m", "tour;runtime.mcall;runtime.gosched_m"),
    ("runtime.sigtramp", "runtime.sigtramp"),
];

pub const WITH_C: [(&str, &str); 4] = [
    ("c_outer;c_spin", "runtime.goexit;runtime.main;main.main;main.callC;...;runtime.asmcgocall;...;c_outer"),
    (
        "main.calledBack;main.spin",
        "main.main;main.callC;...;c_outer;calledBack;crosscall2;runtime.cgocallback",
    ),
    (
        "c_inner;c_spin",
        "main.main;main.callC;...;c_outer;...;main.calledBack;...;runtime.asmcgocall;...;c_inner",
    ),
    ("main.calledOnThread;main.spin", "c_thread;calledOnThread;crosscall2;runtime.cgocallback"),
];
