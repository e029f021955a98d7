//! Follows a process with a libjvm.so from the library's loading to a running VM.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::jvm::Attach;
use super::vm_structs::LoadedLibjvm;
use super::{Jvm, JvmUnwinder};
use crate::address::Bias;
use crate::elf::Image;
use crate::modules::MmapCall;
use crate::runtime::doctor::{Findings, Subject};
use crate::runtime::{
    Binary, Context, Instance, Occasion, Status, ThreadClues, ThreadFacts, Verdict, WalkContext,
};
use crate::target::{LiveMemory, Mapping};
use crate::time::Monotonic;
use crate::trace::{FrameGuards, SpareIds, UnusedFrames, UpdateBuffer};
use crate::unwind::RuntimeUnwinder;

/// The backoff between looks at a JVM that is still starting. It runs Java code some 20 ms after it is
/// loaded.
const FIRST_BACKOFF: Duration = Duration::from_millis(1);
const LAST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_EARLY_RETRIES: u8 = 16;
const BLANK: &str = "its tables are empty, or in an unknown form";

/// What `image` holds. Its layout shows only in a running VM, which fills its tables in.
pub fn examine(image: &Image) -> Verdict {
    if let Some(code) = image.layout.foreign_code() {
        Verdict::Unsupported(format!("it is {code}"))
    } else if (LoadedLibjvm { image, bias: Bias::default() }).table_symbols().contains_key("Structs") {
        Verdict::Supported(Arc::new(Libjvm))
    } else {
        Verdict::Unsupported("it is not HotSpot, since it does not export gHotSpotVMStructs".into())
    }
}

struct Libjvm;

impl Binary for Libjvm {
    fn attach(self: Arc<Self>, _: &mut Context<'_>, _: &Image, mmap: &Rc<MmapCall>) -> Box<dyn Instance> {
        let phase = Phase::Starting { retry_at: Monotonic(0), backoff: FIRST_BACKOFF, early_retries: 0 };
        Box::new(HotSpot { library: Rc::clone(mmap), phase })
    }

    fn diagnose(&self, subject: &Subject<'_>, image: &Image, mapping: &Mapping, findings: &mut Findings) {
        let (guards, updates) = (FrameGuards::default(), &mut UpdateBuffer::new(SpareIds::default()));
        let attach = |memory| Jvm::attach(image, mapping, subject.pid, Rc::new(memory), &guards, updates);
        let jvm = match LiveMemory::open(subject.thread).map_or(Attach::Starting, attach) {
            Attach::Ready(jvm) => jvm,
            Attach::Starting => {
                return findings
                    .warn("libjvm.so is loaded, but runs no Java code yet: try again once it does");
            }
            Attach::Blank => return findings.unsupported(mapping, BLANK),
            Attach::Lacking(reason) | Attach::Unsupported(reason) => {
                return findings.unsupported(mapping, &reason);
            }
        };
        findings.names_generated_code = true;
        findings
            .ok(format_args!("it runs the HotSpot of JDK {}, whose Java frames can be read", jvm.release()));
        if !jvm.can_name_threads() {
            findings.warn(
                "its threads' layout is unknown, so they get the kernel's names: use a newer profiler-daemon",
            );
        }
        if jvm.has_exact_inlining() {
            findings.ok("inlined methods are exact, since it runs with -XX:+DebugNonSafepoints");
        } else {
            findings.warn(
                "the time of inlined methods stays with the compiled method that holds them: to tell them apart, \
                 start it with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
            );
        }
    }
}

enum Phase {
    Starting {
        retry_at: Monotonic,
        backoff: Duration,
        early_retries: u8,
    },
    /// Its tables have long held nothing.
    Blank {
        retry_at: Monotonic,
    },
    Unsupported,
    Running(Box<Jvm>),
}

struct HotSpot {
    library: Rc<MmapCall>,
    phase: Phase,
}

impl HotSpot {
    fn jvm(&mut self) -> Option<&mut Jvm> {
        if let Phase::Running(jvm) = &mut self.phase { Some(jvm) } else { None }
    }

    /// Looks at a VM that is not running yet, if that is due.
    fn try_to_attach(&mut self, cx: &mut Context<'_>) {
        let (backoff, early_retries) = match self.phase {
            _ if cx.thread.is_none() => return,
            Phase::Starting { retry_at, backoff, early_retries } if Monotonic::now() >= retry_at => {
                (backoff, early_retries)
            }
            Phase::Blank { retry_at } if Monotonic::now() >= retry_at => (LAST_BACKOFF, MAX_EARLY_RETRIES),
            _ => return,
        };
        let module = cx.open(&self.library);
        let image = module.as_ref().and_then(|module| module.image()).filter(|image| image.prefetch());
        let attach = image.zip(cx.remote_memory()).map_or(Attach::Starting, |(image, memory)| {
            Jvm::attach(
                &image,
                &self.library.mapping,
                cx.pid,
                memory,
                &cx.shared.guards,
                &mut cx.shared.updates,
            )
        });
        let mut report = |reason: &str| {
            module.iter().for_each(|it| cx.shared.registry.report_unsupported(&it.binary, cx.pid, reason));
        };
        let retry_at = Monotonic::now() + backoff;
        let retry = Phase::Starting { retry_at, backoff: (backoff * 3 / 2).min(LAST_BACKOFF), early_retries };
        self.phase = match attach {
            Attach::Ready(jvm) => Phase::Running(jvm),
            Attach::Starting => retry,
            Attach::Lacking(_) | Attach::Blank if backoff < LAST_BACKOFF => retry,
            Attach::Blank => {
                report(BLANK);
                Phase::Blank { retry_at }
            }
            Attach::Lacking(reason) | Attach::Unsupported(reason) => {
                report(&reason);
                Phase::Unsupported
            }
        };
    }
}

impl Instance for HotSpot {
    fn status(&self) -> Status {
        match self.phase {
            Phase::Starting { .. } => Status::Pending,
            Phase::Blank { .. } | Phase::Unsupported => Status::Unsupported,
            Phase::Running(_) => Status::Ready,
        }
    }

    fn claims_process(&self) -> bool {
        !matches!(self.phase, Phase::Unsupported)
    }

    fn stable_since(&self) -> Monotonic {
        if let Phase::Running(jvm) = &self.phase { jvm.stable_since() } else { Monotonic::NEVER }
    }

    fn can_wait_longer(&self) -> bool {
        true
    }

    fn refresh(&mut self, cx: &mut Context<'_>, occasion: Occasion) {
        self.try_to_attach(cx);
        if let Some(jvm) = self.jvm().filter(|_| occasion == Occasion::Upkeep) {
            jvm.tend(cx.time);
        }
    }

    /// A JVM that was slow to make its heap has a long backoff by the time that it runs its own code.
    fn retry_now(&mut self) -> bool {
        let Phase::Starting { retry_at, early_retries: early @ ..MAX_EARLY_RETRIES, .. } = &mut self.phase
        else {
            return false;
        };
        (*retry_at, *early) = (Monotonic(0), *early + 1);
        true
    }

    fn unwinder<'a>(&'a mut self, cx: WalkContext<'a>) -> Option<Box<dyn RuntimeUnwinder + 'a>> {
        Some(Box::new(JvmUnwinder::new(self.jvm()?, cx.updates, cx.user, cx.time)))
    }

    fn knows_threads(&self) -> bool {
        self.status() == Status::Ready
    }

    fn describe_thread(&mut self, _: &mut Context<'_>, clues: &ThreadClues) -> Option<ThreadFacts> {
        self.jvm()?.describe_thread(clues)
    }

    fn forget_unused(&mut self, unused: &UnusedFrames, now: Monotonic) {
        self.jvm().into_iter().for_each(|jvm| jvm.forget_unused(unused, now));
    }

    fn evict(&mut self) {
        self.jvm().into_iter().for_each(Jvm::forget_code);
    }
}
