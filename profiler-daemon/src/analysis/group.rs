//! Roots each stack at something that tells its samples from others.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::model::{
    Detail, Frame, FrameKind, NO_CREATOR, Profile, Published, Role, Sample, Task, ThreadDetail,
};

/// Stands for the kernel of a sample that is in none.
const NO_KERNEL: &str = "[no kernel]";

/// What to put at the root of each stack, after the name of its process.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Group {
    /// The name of its thread.
    Thread,
    /// The stack that made its thread.
    Creator,
    /// The Kokkos regions and kernel that it was in.
    Kernel,
    /// The id of its process.
    Pid,
    /// The role of its thread.
    Role,
    /// The value of this label, of its process or else of the sample.
    Label(String),
    /// Nothing, and not the name of its process either.
    None,
}

impl Group {
    /// What a profile needs, to be grouped so.
    pub fn detail(&self) -> Detail {
        let threads = matches!(self, Self::Thread | Self::Creator | Self::Role);
        Detail {
            processes: *self == Self::Pid,
            threads,
            roles: *self == Self::Role,
            creators: *self == Self::Creator,
        }
    }

    /// Groups `profile`, which has that [detail](Self::detail).
    pub fn apply(&self, profile: &mut Profile) {
        if *self == Self::None {
            profile.has_process_roots = false;
            return;
        }
        let Profile { frames, samples, threads, .. } = profile;
        let threads: HashMap<*const Task, &ThreadDetail> =
            threads.iter().map(|it| (Arc::as_ptr(&it.task), it)).collect();
        let mut roots =
            Roots { frames, markers: HashMap::new(), of_creators: HashMap::new(), stack: Vec::new() };
        for sample in samples {
            // It stands for a thread whose creator is unknown, and is no thread's stack.
            if matches!(self, Self::Thread | Self::Creator) && &*sample.task.thread == NO_CREATOR {
                continue;
            }
            self.add_roots(sample, threads.get(&Arc::as_ptr(&sample.task)).copied(), &mut roots);
            sample.stack = [&roots.stack[..], &sample.stack].concat();
            roots.stack.clear();
        }
    }

    fn add_roots(
        &self,
        Sample { task, published, .. }: &Sample,
        thread: Option<&ThreadDetail>,
        roots: &mut Roots<'_>,
    ) {
        match self {
            Self::None => {}
            Self::Thread => roots.add_marker(&task.thread),
            Self::Pid => roots.add_marker(&task.pid.to_string()),
            Self::Role => roots.add_marker(thread.map_or(Role::default(), |it| it.role).name()),
            Self::Creator => match thread.and_then(|it| it.creation.as_ref()) {
                Some(stack) => stack.iter().for_each(|frame| roots.add_frame(frame)),
                None => roots.add_marker(NO_CREATOR),
            },
            Self::Kernel => {
                let of_kokkos =
                    published.iter().filter(|(key, _)| [Published::KERNEL, Published::REGION].contains(key));
                of_kokkos.for_each(|(_, name)| roots.add_marker(name));
                if published.iter().all(|(key, _)| key != Published::KERNEL) {
                    roots.add_marker(NO_KERNEL);
                }
            }
            Self::Label(key) => {
                let own = || {
                    published
                        .joined()
                        .into_iter()
                        .find(|(known, _)| known == key)
                        .map(|(_, it)| Cow::from(it))
                };
                let value = Some(task.subject().value(key)).filter(|value| !value.is_empty()).or_else(own);
                roots.add_marker(&value.unwrap_or_else(|| format!("[no {key}]").into()));
            }
        }
    }
}

/// The frames to put before one stack. Each is listed once for all stacks.
struct Roots<'a> {
    frames: &'a mut Vec<Arc<Frame>>,
    markers: HashMap<String, u32>,
    of_creators: HashMap<*const Frame, u32>,
    stack: Vec<u32>,
}

impl Roots<'_> {
    fn add_marker(&mut self, name: &str) {
        self.stack.push(*self.markers.entry_ref(name).or_insert_with(|| {
            self.frames.push(Arc::new(Frame::plain(FrameKind::Marker, name)));
            self.frames.len() as u32 - 1
        }));
    }

    fn add_frame(&mut self, frame: &Arc<Frame>) {
        self.stack.push(*self.of_creators.entry(Arc::as_ptr(frame)).or_insert_with(|| {
            self.frames.push(Arc::clone(frame));
            self.frames.len() as u32 - 1
        }));
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Thread => "thread",
            Self::Creator => "creator",
            Self::Kernel => "kernel",
            Self::Pid => "pid",
            Self::Role => "role",
            Self::Label(key) => key,
            Self::None => "none",
        })
    }
}

impl FromStr for Group {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (word, key) = text.split_once(':').map_or((text, None), |(word, key)| (word, Some(key.trim())));
        let is_key = |key: &str| (1..=64).contains(&key.len()) && key.bytes().all(|it| it.is_ascii_graphic());
        match (&*word.trim().to_ascii_lowercase(), key) {
            ("thread", None) => Ok(Self::Thread),
            ("creator", None) => Ok(Self::Creator),
            ("kernel", None) => Ok(Self::Kernel),
            ("pid", None) | ("label", Some("pid")) => Ok(Self::Pid),
            ("role", None) => Ok(Self::Role),
            ("none", None) => Ok(Self::None),
            ("label", Some(key)) if is_key(key) => Ok(Self::Label(key.to_owned())),
            _ => Err("expected thread, creator, kernel, pid, role, label:KEY or none".to_owned()),
        }
    }
}
