//! Reads how long CPU limits have held each cgroup back, under cgroup v1 and v2.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::model::Throttled;
use crate::target::mounts;
use crate::time::Monotonic;
use crate::trace::{ProcessKey, Throttling};

/// Between queries, a cgroup that has never had a limit is read this often.
const RECHECK_UNLIMITED: Duration = Duration::from_secs(10);

/// A cgroup of the hierarchy that has the CPU controller.
pub struct CpuGroup {
    folder: PathBuf,
    parent: Option<Rc<CpuGroup>>,
    latest: RefCell<CpuStat>,
    /// As last reported, so that history's entries share one list.
    members: RefCell<Arc<[ProcessKey]>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct CpuStat {
    time: Monotonic,
    has_had_limit: bool,
    total: Throttled,
}

impl CpuGroup {
    /// This cgroup and its ancestors, any of which may have the limit: a pod has one besides its containers.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |group| group.parent.as_deref())
    }

    /// Whether it should be read at `now`, if nobody asks for it.
    pub fn is_due(&self, now: Monotonic) -> bool {
        let latest = self.latest.borrow();
        latest.has_had_limit || now - latest.time >= RECHECK_UNLIMITED
    }

    /// How it has been throttled since the last call, if at all. `members` lists the processes in and below it.
    pub fn new_throttling(&self, members: impl FnOnce() -> Vec<ProcessKey>) -> Option<Throttling> {
        let new = read(&self.folder)?;
        let old = self.latest.replace(new);
        // The counts start over if the folder is made anew.
        let throttled = Throttled {
            time: new.total.time.saturating_sub(old.total.time),
            periods: new.total.periods.saturating_sub(old.total.periods),
        };
        if throttled == Throttled::default() {
            return None;
        }
        let (mut members, mut shared) = (members(), self.members.borrow_mut());
        members.sort_unstable();
        if **shared != *members {
            *shared = members.into();
        }
        Some(Throttling { span: old.time..new.time, members: Arc::clone(&shared), throttled })
    }
}

/// Zeros if the cgroup is gone. None after any other failure, such as a lack of descriptors: zeros would make
/// all of the cgroup's past look new at the next reading.
fn read(folder: &Path) -> Option<CpuStat> {
    match fs::read_to_string(folder.join("cpu.stat")) {
        Err(error) if error.kind() != ErrorKind::NotFound => None,
        text => Some(parse_stat(&text.unwrap_or_default(), Monotonic::now())),
    }
}

fn parse_stat(text: &str, time: Monotonic) -> CpuStat {
    let field = |name: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.and_then(|value| value.parse().ok()).unwrap_or(0)
    };
    // v1 has the first, and v2 the second.
    let held =
        Duration::from_nanos(field("throttled_time")).max(Duration::from_micros(field("throttled_usec")));
    let total = Throttled { time: held, periods: field("nr_throttled") };
    CpuStat { time, has_had_limit: field("nr_periods") > 0, total }
}

/// Where a hierarchy, from its cgroup `root` down, is mounted.
#[derive(Debug, PartialEq)]
struct CgroupMount {
    is_v1: bool,
    root: PathBuf,
    folder: PathBuf,
}

/// The cgroups that processes are in, and those above them.
#[derive(Default)]
pub struct CpuGroups {
    /// Widest first.
    mounts: Option<Vec<CgroupMount>>,
    all: HashMap<PathBuf, Rc<CpuGroup>>,
}

impl CpuGroups {
    /// The cgroup of a process whose `/proc/PID/cgroup` is `text`. None if no mount shows it.
    pub fn of(&mut self, text: &str) -> Option<Rc<CpuGroup>> {
        let (mount, below) = locate(self.mounts.get_or_insert_with(find_mounts), text)?;
        let mut group = None;
        for path in below.ancestors().collect::<Vec<_>>().into_iter().rev() {
            let entry = self.all.entry(mount.folder.join(path)).or_insert_with_key(|folder| {
                let (latest, members) = (RefCell::new(read(folder).unwrap_or_default()), RefCell::default());
                Rc::new(CpuGroup { folder: folder.clone(), parent: group.take(), latest, members })
            });
            group = Some(Rc::clone(entry));
        }
        group
    }

    /// Forgets those that are empty, and returns the others.
    pub fn in_use(&mut self) -> impl Iterator<Item = &CpuGroup> {
        self.all.retain(|_, group| Rc::strong_count(group) > 1);
        self.all.values().map(|group| &**group)
    }
}

/// The mount that shows the CPU cgroup of `text`, and its path below that.
fn locate<'a>(mounts: &'a [CgroupMount], text: &'a str) -> Option<(&'a CgroupMount, &'a Path)> {
    let lines = || text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let v1 = lines().find(|(controllers, _)| has_cpu(controllers));
    let (_, path) = v1.or_else(|| lines().find(|(controllers, _)| controllers.is_empty()))?;
    // It lies outside this thread's cgroup namespace.
    let path = Some(Path::new(path)).filter(|path| !path.starts_with("/.."))?;
    let mut fitting = mounts.iter().filter(|mount| mount.is_v1 == v1.is_some());
    fitting.find_map(|mount| Some((mount, path.strip_prefix(&mount.root).ok()?)))
}

fn has_cpu(list: &str) -> bool {
    list.split(',').any(|name| name == "cpu")
}

fn find_mounts() -> Vec<CgroupMount> {
    let of = |process: &str, root: &str| parse_mounts(&mounts::read(process), root);
    let mut mounts = of("thread-self", "");
    // A container's own mounts show only its own cgroup. With the host's pids, process 1 has the node's.
    if !mounts.iter().any(|mount| mount.root == Path::new("/")) {
        mounts.extend(of("1", "/proc/1/root"));
    }
    mounts.sort_by_key(|mount| mount.root.as_os_str().len());
    mounts
}

fn parse_mounts(mountinfo: &str, prefix: &str) -> Vec<CgroupMount> {
    let has_limits =
        |it: &mounts::Mount<'_>| it.kind == "cgroup2" || (it.kind == "cgroup" && has_cpu(it.options));
    let mounts = mounts::parse(mountinfo).filter(has_limits);
    mounts
        .map(|it| CgroupMount {
            is_v1: it.kind == "cgroup",
            root: it.root.into(),
            folder: format!("{prefix}{}", it.point).into(),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "\
30 24 0:26 / /sys/fs/cgroup/cpuset rw shared:8 - cgroup cgroup rw,cpuset
31 24 0:27 /pods /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
32 24 0:28 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate
";

    #[test]
    fn folder_is_in_the_hierarchy_that_has_the_controller() {
        let mounts = parse_mounts(MOUNTS, "/node");
        let folder = |text| locate(&mounts, text).map(|(mount, below)| mount.folder.join(below));
        let hybrid = "3:cpuset:/a\n2:cpu,cpuacct:/pods/b\n0::/c\n";
        assert_eq!(folder(hybrid), Some("/node/sys/fs/cgroup/cpu,cpuacct/b".into()));
        assert_eq!(folder("0::/c/d\n"), Some("/node/sys/fs/cgroup/unified/c/d".into()));
        assert_eq!(["2:cpu:/elsewhere\n0::/c", "0::/../c", ""].map(folder), [None, None, None]);
    }

    #[test]
    fn failed_reading_does_not_make_the_past_look_new() {
        let folder = tempfile::TempDir::new().unwrap();
        let mount = CgroupMount { is_v1: false, root: "/".into(), folder: folder.path().into() };
        let file = folder.path().join("cpu.stat");
        fs::write(&file, "nr_throttled 20\n").unwrap();
        let group = CpuGroups { mounts: Some(vec![mount]), all: HashMap::new() }.of("0::/\n").unwrap();
        // What is not UTF-8 cannot be read as text.
        fs::write(&file, b"\xff").unwrap();
        assert!(group.new_throttling(Vec::new).is_none());
        fs::write(&file, "nr_throttled 23\n").unwrap();
        assert_eq!(group.new_throttling(Vec::new).unwrap().throttled.periods, 3);
    }

    #[test]
    fn both_versions_of_the_file_give_the_same_reading() {
        let total = Throttled { time: Duration::from_millis(1500), periods: 20 };
        for text in [
            "nr_periods 30\nnr_throttled 20\nthrottled_time 1500000000\n",
            "usage_usec 9\nnr_periods 30\nnr_throttled 20\nthrottled_usec 1500000\nnr_bursts 0\n",
        ] {
            assert_eq!(
                parse_stat(text, Monotonic(0)),
                CpuStat { time: Monotonic(0), has_had_limit: true, total }
            );
        }
        assert_eq!(parse_stat("usage_usec 9\n", Monotonic(0)), CpuStat::default());
    }
}
