//! Finds what a process belongs to, from its cgroups, its environment and the node's files.
//! `docs/tasks/containers.md` has the rules.

mod cgroup;
mod cgroup_info;
mod container;
mod environment;
mod node;
mod podman;
mod rootless;

use std::borrow::Cow;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

pub use self::cgroup::Membership;
use self::cgroup_info::CgroupCache;
pub use self::cgroup_info::CgroupInfo;
pub use self::container::Container;
pub use self::environment::Declared;
use self::node::NodeFiles;
#[cfg(test)]
pub use self::rootless::home_of;
use crate::model::{Labels, label};

/// Kubernetes' longest names fit.
const MAX_VALUE_BYTES: usize = 256;
const MAX_SHARED: usize = 1024;

/// What the operator says about labels.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Labels for every process. They override those that are found.
    pub fixed: Labels,
    /// The namespaces whose pods are not profiled.
    pub excluded_namespaces: Vec<String>,
    /// Where the node's root folder is, if it is not process 1's.
    pub node_root: Option<PathBuf>,
}

impl Settings {
    /// The labels that every process gets.
    pub fn of_host(&self) -> Labels {
        let uname = rustix::system::uname();
        let name = uname.nodename().to_string_lossy();
        self.fixed.iter().chain([(label::NODE, shortened(&name))]).collect()
    }
}

/// All that a process's labels depend on.
pub struct LabelInputs<'a> {
    /// Its name.
    pub comm: &'a str,
    /// What its cgroups say. None if it ended before they could be read.
    pub cgroup_info: Option<&'a CgroupInfo>,
    /// What it says of itself.
    pub declared: &'a Declared,
    /// The build id of its program, or empty.
    pub build_id: &'a str,
}

/// Makes labels. It belongs to the thread that made it.
pub struct Labeller {
    settings: Settings,
    of_host: Labels,
    cgroups: CgroupCache,
    /// Recent labels, by the values that they were chosen from. The processes of one program share a copy.
    shared: HashMap<Vec<u8>, Labels>,
    /// Recent programs, which are shared likewise.
    programs: HashSet<Arc<str>>,
    has_warned: bool,
}

impl Labeller {
    /// A labeller that follows `settings`.
    pub fn new(settings: Settings) -> Self {
        node::see_whole_cgroup_paths();
        let cgroups = CgroupCache::new(NodeFiles::at(settings.node_root.as_ref()));
        let (shared, programs) = Default::default();
        Self { of_host: settings.of_host(), settings, cgroups, shared, programs, has_warned: false }
    }

    /// The information that all processes with these cgroups share.
    pub fn cgroup_info(&mut self, membership: Membership) -> Rc<CgroupInfo> {
        self.cgroups.of(membership)
    }

    /// Whether a process with `cgroup_info` must not be profiled. That includes one which may be in an
    /// excluded namespace.
    pub fn excludes(&mut self, cgroup_info: Option<&CgroupInfo>) -> bool {
        let excluded = &self.settings.excluded_namespaces;
        let Some(cgroup_info) = cgroup_info.filter(|_| !excluded.is_empty()) else {
            return !excluded.is_empty();
        };
        if cgroup_info.lacks_namespace() && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "the node's files do not tell a pod's namespace, so --exclude-namespace leaves it out until they do: check --node-root"
            );
        }
        cgroup_info.lacks_namespace() || excluded.contains(&cgroup_info.found.borrow().container.namespace)
    }

    /// The labels of a process.
    pub fn labels(
        &mut self,
        LabelInputs { comm, cgroup_info, declared, build_id }: LabelInputs<'_>,
    ) -> Labels {
        let (found, nowhere) =
            (cgroup_info.map(|cgroup_info| cgroup_info.found.borrow()), Default::default());
        let cgroup_info::ContainerLookup { id, container, .. } = found.as_deref().unwrap_or(&nowhere);
        let unit =
            cgroup_info.and_then(|cgroup_info| cgroup_info.membership.unit.as_deref()).unwrap_or_default();
        let in_container = match (&*container.namespace, &*container.name) {
            ("", name) | (_, name @ "") => name.to_owned(),
            (namespace, name) => format!("{namespace}/{name}"),
        };
        // A login's scope has a new number each time, and holds whatever the user runs.
        let is_login = unit.starts_with("session-") && unit.ends_with(".scope");
        // For each name, the first value that is not empty counts.
        let candidates = [
            (label::CONTAINER_ID, &**id),
            (label::CONTAINER, &container.name),
            (label::POD, &container.pod),
            (label::NAMESPACE, &container.namespace),
            (label::UNIT, unit),
            (label::SERVICE, declared.service.as_deref().unwrap_or_default()),
            (label::SERVICE, &in_container),
            (label::SERVICE, if is_login { "" } else { unit }),
            (label::SERVICE, declared.program.as_deref().unwrap_or_default()),
            (label::SERVICE, comm),
            (label::SERVICE, "unknown_service"),
            (label::VERSION, declared.version.as_deref().unwrap_or_default()),
            (label::VERSION, &container.version),
            (label::VERSION, build_id.get(..label::DIGEST_DIGITS).unwrap_or(build_id)),
        ];
        let found = candidates.map(|(name, value)| (name, shortened(value)));
        // No text has this byte.
        let key = found.map(|(_, value)| value.as_bytes()).join(&0xff);
        if self.shared.len() >= MAX_SHARED && !self.shared.contains_key(&key) {
            self.shared.clear();
        }
        self.shared.entry(key).or_insert_with(|| self.of_host.iter().chain(found).collect()).clone()
    }

    /// The program of a process: the path of its `executable`, and what a runtime is `declared` to run.
    pub fn program(&mut self, executable: &str, declared: &Declared) -> Arc<str> {
        // The end of a path tells most.
        let cut = executable.ceil_char_boundary(executable.len().saturating_sub(MAX_VALUE_BYTES));
        let mut text = Cow::Borrowed(executable);
        if cut > 0 {
            text = format!("…{}", &executable[cut..]).into();
        }
        if let Some(script) = &declared.program {
            text = format!("{text} {script}").into();
        }
        if self.programs.len() >= MAX_SHARED && !self.programs.contains(&*text) {
            self.programs.clear();
        }
        Arc::clone(self.programs.get_or_insert_with(&*text, |text| text.into()))
    }

    /// Retries look-ups and drops unused entries. True if labels may have changed.
    pub fn tidy(&mut self) -> bool {
        self.cgroups.tidy()
    }
}

fn shortened(value: &str) -> &str {
    &value[..value.floor_char_boundary(MAX_VALUE_BYTES)]
}
