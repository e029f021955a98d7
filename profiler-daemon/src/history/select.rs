//! What a query's filter chooses.

use std::ops::Range;
use std::sync::Arc;

use super::tables::Tables;
use crate::model::{Filter, Glob, Matcher, Pid, QueryError, Role, Tid, Uid, comm_bytes, comm_text};
use crate::time::Monotonic;
use crate::trace::{Family, Owner, ProcessKey, ProcessRecord, ProcessTable, ThreadRecord};

pub const ALL_TIME: Range<Monotonic> = Monotonic(0)..Monotonic::NEVER;

/// A filter, with its pid or tid resolved to one process.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub process: Option<ProcessKey>,
    pub family: Option<Family>,
    /// Empty unless the filter has a list of processes.
    pub among: Vec<ProcessKey>,
    tid: Option<Tid>,
    role: Option<Role>,
    pub comm: Option<Arc<str>>,
    thread: Option<Glob>,
    labels: Vec<Matcher>,
    user: Option<Uid>,
}

impl Selection {
    /// What `filter` chooses within `process` and `family`, which stand for its pids.
    pub fn new(filter: &Filter, process: Option<ProcessKey>, family: Option<Family>) -> Self {
        Self {
            process,
            family,
            among: Vec::new(),
            tid: filter.tid,
            role: filter.role,
            comm: filter.comm.as_ref().map(|comm| comm_text(&comm_bytes(comm))),
            thread: filter.thread.clone(),
            labels: filter.labels.clone(),
            user: filter.user,
        }
    }

    /// What `filter` chooses from now on. `thread_pid` is the process of the filter's thread, if that is alive.
    pub fn of_present(tables: &Tables, filter: &Filter, thread_pid: Option<Pid>) -> Result<Self, QueryError> {
        let newest = |pid: Pid| {
            tables.processes.iter().filter(|it| it.pid == pid).max_by_key(|it| (it.started, it.key))
        };
        let find = |pid: Pid| check_user(filter, newest(pid).ok_or_else(|| no_such_process(pid))?);
        let keys = |pids: &[Pid]| pids.iter().map(|&pid| Ok(find(pid)?.key)).collect::<Result<Vec<_>, _>>();
        let (mut process, roots, among) =
            (filter.pid.map(find).transpose()?, keys(&filter.trees)?, keys(&filter.among)?);
        if let Some(tid) = filter.tid {
            let in_process = |record: &&ProcessRecord| process.is_none_or(|wanted| wanted.key == record.key);
            let same_id = tables.threads.iter().map(|thread| &thread.record).filter(|it| it.tid == tid);
            let listed = same_id
                .filter_map(|it| Some((it.started, tables.processes.get(it.process).filter(in_process)?)));
            let found = thread_pid
                .and_then(newest)
                .filter(in_process)
                .or(listed.max_by_key(|it| it.0).map(|it| it.1));
            process = Some(check_user(filter, found.ok_or_else(|| no_such_thread(tid, filter))?)?);
        }
        Ok(Self { among, ..Self::new(filter, process.map(|it| it.key), families(&tables.processes, roots)) })
    }

    /// The same for all of the chosen process's family in `table`, if `filter` chooses just one whole process.
    pub fn descendants(&self, filter: &Filter, table: &ProcessTable) -> Option<Self> {
        let root = self.process.filter(|_| filter.pid.is_some() && filter.tid.is_none())?;
        Some(Self { process: None, family: Some(table.family(root)), ..self.clone() })
    }

    /// Whether it chooses `owner`, whatever its role. An owner does not tell that: see [`Selection::includes_role`].
    pub fn includes(&self, owner: &Owner) -> bool {
        self.tid.is_none_or(|tid| tid == owner.task.tid)
            && self.includes_process_of(owner)
            && self.thread.as_ref().is_none_or(|glob| glob.matches(&owner.task.thread))
    }

    /// Whether it chooses the process of `owner`, whatever its thread.
    pub fn includes_process_of(&self, owner: &Owner) -> bool {
        self.chooses(owner.process)
            && self.may_see(owner.user)
            && self.comm.as_ref().is_none_or(|comm| *comm == owner.task.comm)
            && self.labels.iter().all(|matcher| matcher.matches(owner.task.subject()))
    }

    fn chooses(&self, process: ProcessKey) -> bool {
        self.process.is_none_or(|key| key == process)
            && (self.among.is_empty() || self.among.contains(&process))
            && self.family.as_ref().is_none_or(|it| it.contains(process))
    }

    /// Whether it chooses threads of the role that `role` looks up.
    pub fn includes_role(&self, role: impl FnOnce() -> Role) -> bool {
        self.role.is_none_or(|wanted| wanted == role())
    }

    /// Whether it tells the threads of one process apart.
    pub fn is_about_threads(&self) -> bool {
        self.tid.is_some() || self.thread.is_some() || self.role.is_some()
    }

    /// Chooses a new process too, if it descends from a chosen tree.
    pub fn adopt(&mut self, child: &ProcessRecord, table: &ProcessTable) {
        self.family.iter_mut().for_each(|family| family.adopt(child, table));
    }

    /// Forgets the processes that `table` has dropped.
    pub fn prune(&mut self, table: &ProcessTable) {
        self.family.iter_mut().for_each(|family| family.prune(table));
    }

    /// Whether whoever asks may see what is `user`'s.
    pub fn may_see(&self, user: Uid) -> bool {
        self.user.is_none_or(|asker| asker == user)
    }

    /// Whether it chooses the thread as it is now, given that it chooses its process.
    pub fn includes_thread(&self, record: &ThreadRecord) -> bool {
        self.tid.is_none_or(|tid| tid == record.tid)
            && self.includes_role(|| record.role)
            && self.thread.as_ref().is_none_or(|glob| glob.matches(&record.name))
    }

    /// Whether it chooses the process as it is now.
    pub fn includes_process(&self, record: &ProcessRecord) -> bool {
        self.chooses(record.key)
            && self.may_see(record.user)
            && self.comm.as_ref().is_none_or(|comm| *comm == record.comm)
            && self.labels.iter().all(|matcher| matcher.matches(record.subject()))
    }

    /// Whether it chooses one of `members` that lived in `span`.
    pub fn includes_any(
        &self,
        members: &[ProcessKey],
        table: &ProcessTable,
        span: &Range<Monotonic>,
    ) -> bool {
        let mut records = members.iter().filter_map(|&key| table.get(key));
        records.any(|record| self.includes_process(record) && record.lived_in(span))
    }
}

/// The `roots`, and all in `table` that descend from them. None without roots.
pub fn families(table: &ProcessTable, roots: impl IntoIterator<Item = ProcessKey>) -> Option<Family> {
    roots.into_iter().map(|root| table.family(root)).reduce(|mut all, next| {
        table.iter().filter(|record| next.contains(record.key)).for_each(|record| _ = all.add(record));
        all
    })
}

/// The share of `span` that lies in `window`.
pub fn overlap(span: &Range<Monotonic>, window: &Range<Monotonic>) -> f64 {
    let inside = span.end.min(window.end) - span.start.max(window.start);
    if inside.is_zero() { 0.0 } else { inside.div_duration_f64(span.end - span.start) }
}

/// `process`, if the user of `filter` may ask about it.
pub fn check_user<'a>(filter: &Filter, process: &'a ProcessRecord) -> Result<&'a ProcessRecord, QueryError> {
    match filter.user {
        Some(user) if user != process.user => Err(QueryError::Forbidden(format!(
            "that process is another user's, or has privileges that user {} lacks: ask as its user or as root",
            user.0
        ))),
        _ => Ok(process),
    }
}

fn not_found(what: &str) -> QueryError {
    QueryError::NotFound(format!(
        "{what} is neither alive in this daemon's scope nor in its history: /processes lists what is"
    ))
}

pub fn no_such_process(pid: Pid) -> QueryError {
    not_found(&format!("process {pid}"))
}

pub fn no_such_thread(tid: Tid, filter: &Filter) -> QueryError {
    not_found(&format!(
        "thread {tid}{}",
        filter.pid.map_or(String::new(), |pid| format!(" of process {pid}"))
    ))
}
