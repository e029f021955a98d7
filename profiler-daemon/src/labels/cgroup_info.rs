//! What is known about a set of cgroups. All processes with the same cgroups share one entry, which is looked
//! up once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::node::NodeFiles;
use super::{Container, Membership};
use crate::time::Monotonic;

/// The kubelet makes a container's log link only after it has started, so a miss is tried again.
const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_mins(5);

/// The container, pod and unit of a set of cgroups, as far as it has any.
pub struct CgroupInfo {
    pub(super) membership: Membership,
    pub(super) found: RefCell<ContainerLookup>,
}

/// What the node's files have told so far.
#[derive(Default)]
pub(super) struct ContainerLookup {
    pub id: String,
    pub container: Container,
    /// None once no name is missing.
    retry: Option<Retry>,
}

#[derive(Clone, Copy)]
struct Retry {
    at: Monotonic,
    backoff: Duration,
}

impl CgroupInfo {
    /// Whether it is a pod of which the namespace is not known.
    pub(super) fn lacks_namespace(&self) -> bool {
        self.membership.pod.is_some() && self.found.borrow().container.namespace.is_empty()
    }
}

/// The [`CgroupInfo`] of each set of cgroups in use.
pub(super) struct CgroupCache {
    files: NodeFiles,
    all: HashMap<Membership, Rc<CgroupInfo>>,
}

impl CgroupCache {
    pub fn new(files: NodeFiles) -> Self {
        Self { files, all: HashMap::new() }
    }

    pub fn of(&mut self, membership: Membership) -> Rc<CgroupInfo> {
        Rc::clone(self.all.entry(membership).or_insert_with_key(|membership| {
            let found = RefCell::new(look_up(&self.files, membership, MIN_BACKOFF));
            Rc::new(CgroupInfo { membership: membership.clone(), found })
        }))
    }

    /// Drops unused entries, and looks again for missing names. True if it finds any.
    pub fn tidy(&mut self) -> bool {
        self.all.retain(|_, cgroup_info| Rc::strong_count(cgroup_info) > 1);
        let (now, mut has_news) = (Monotonic::now(), false);
        for cgroup_info in self.all.values() {
            let mut found = cgroup_info.found.borrow_mut();
            let Some(Retry { backoff, .. }) = found.retry.filter(|retry| retry.at <= now) else { continue };
            let again = look_up(&self.files, &cgroup_info.membership, (backoff * 2).min(MAX_BACKOFF));
            // The files of a container that has ended are removed.
            if again.container == Container::default() {
                found.retry = again.retry;
            } else {
                has_news |= again.container != found.container;
                *found = again;
            }
        }
        has_news
    }
}

fn look_up(files: &NodeFiles, membership: &Membership, backoff: Duration) -> ContainerLookup {
    let outermost = membership.containers.first().map_or("", String::as_str);
    let known = files.container(membership);
    let is_complete = known.is_some() || outermost.is_empty();
    let (id, mut container) = known.unwrap_or((outermost, Container::default()));
    let lacks_pod = |container: &Container| container.pod.is_empty() || container.namespace.is_empty();
    if let Some(pod) =
        membership.pod.as_ref().filter(|_| lacks_pod(&container)).and_then(|uid| files.pod(uid))
    {
        container = Container { pod: pod.pod, namespace: pod.namespace, ..container };
    }
    let is_complete = is_complete && !(membership.pod.is_some() && lacks_pod(&container));
    ContainerLookup {
        id: id.to_owned(),
        container,
        retry: (!is_complete).then(|| Retry { at: Monotonic::now() + backoff, backoff }),
    }
}
