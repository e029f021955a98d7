//! Bounds on what clients can have the daemon do at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::ApiError;

/// Queries and renderings that run at once. Each holds a whole profile in memory.
pub(super) const WORKERS: usize = 4;
/// Requests about history that run or wait for a worker.
pub(super) const MOST_QUERIES: usize = 64;
/// Requests with `seconds`, and streams.
pub(super) const MOST_LIVE: usize = 32;

/// Places for one kind of request. Whoever finds none is refused.
pub(super) struct Places {
    free: Arc<Semaphore>,
    total: usize,
    kind: &'static str,
}

/// One of the [`Places`], until it is dropped.
pub(super) type Place = OwnedSemaphorePermit;

impl Places {
    pub fn new(total: usize, kind: &'static str) -> Self {
        Self { free: Arc::new(Semaphore::new(total)), total, kind }
    }

    pub fn claim(&self) -> Result<Place, ApiError> {
        self.free.clone().try_acquire_owned().map_err(|_| {
            ApiError::busy(format!(
                "{} {} are in progress: try again when one has ended",
                self.total, self.kind
            ))
        })
    }

    pub fn in_use(&self) -> usize {
        self.total - self.free.available_permits()
    }
}

/// Runs blocking jobs, a few at a time and in the order of their arrival.
pub(super) struct Workers(Arc<Semaphore>);

impl Workers {
    pub fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let worker = self.0.clone().acquire_owned().await.map_err(ApiError::internal)?;
        blocking(move || {
            // A job runs on after its client has left, so it is the job that holds the permit.
            let _worker = worker;
            job()
        })
        .await
    }
}

/// Runs `job` off the async threads. The caller bounds how many there are.
pub(super) async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(job).await.map_err(ApiError::internal)?
}
