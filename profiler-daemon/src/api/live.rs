//! Profiles of the time to come.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;

use super::backend::{Backend, Delivery, Rendered};
use super::clients::Account;
use super::error::ApiError;
use super::limits::{Place, blocking};
use super::request::LiveRequest;
use crate::budget::trim_heap;
use crate::formats::Presentation;
use crate::model::{Profile, QueryError, Recording};

/// A recording and its schedule. A client that leaves drops the future that owns it, which ends it.
pub(super) struct Live {
    backend: Arc<Backend>,
    recording: Box<dyn Recording>,
    place: Place,
    length: Duration,
    due: Instant,
}

impl Live {
    /// Starting and taking wait for no worker: that would shift the time that the profile covers.
    pub async fn start(backend: &Arc<Backend>, request: LiveRequest) -> Result<Self, ApiError> {
        let (place, backend) = (backend.live.claim()?, backend.clone());
        let LiveRequest { query, length, frequency, .. } = request;
        let source = backend.source.for_client()?;
        blocking(backend.budget.clone(), move |budget| {
            let lacks_memory = || query.kind.has_off_cpu() && budget.headroom() < budget.plan().timing;
            let recording = match source.record(&query, frequency) {
                // A new recording is worth more than old ones.
                Err(QueryError::Busy(_)) if lacks_memory() && backend.recordings.clear() => {
                    trim_heap();
                    source.record(&query, frequency)
                }
                outcome => outcome,
            }?;
            Ok(Self { backend, recording, place, length, due: Instant::now() + length })
        })
        .await
    }

    /// Waits for the one profile that is wanted.
    pub async fn finish(self) -> Result<(Profile, Place), ApiError> {
        self.take_when_due().await.map(|(live, profile)| (profile, live.place))
    }

    /// One profile after another, until the stream is dropped, the daemon stops, or after an error.
    pub fn into_stream(
        self,
        presentation: Presentation,
        delivery: Delivery,
    ) -> ReceiverStream<Result<Rendered, ApiError>> {
        let (client, stream) = mpsc::channel(1);
        tokio::spawn(Account::current().scope(async move {
            let result = tokio::select! {
                result = self.feed(&client, Arc::new(presentation), delivery) => result,
                () = client.closed() => Ok(()),
            };
            if let Err(error) = result {
                // This fails only if the client has left.
                let _ = client.send(Err(error)).await;
            }
        }));
        ReceiverStream::new(stream)
    }

    async fn feed(
        mut self,
        client: &mpsc::Sender<Result<Rendered, ApiError>>,
        presentation: Arc<Presentation>,
        delivery: Delivery,
    ) -> Result<(), ApiError> {
        loop {
            let (live, profile) = self.take_when_due().await?;
            self = live;
            let (presentation, is_last) = (Arc::clone(&presentation), self.backend.is_stopping());
            let rendered = self
                .backend
                .workers
                .run(move |budget| Rendered::new(budget, profile, &presentation, delivery))
                .await?;
            // A client that stops reading loses its connection, which ends this wait.
            if client.send(Ok(rendered)).await.is_err() || is_last {
                return Ok(());
            }
        }
    }

    async fn take_when_due(mut self) -> Result<(Self, Profile), ApiError> {
        self.backend.wait_until(self.due).await;
        // Keep the beat; but after a stall, do not catch up with a burst of empty profiles.
        self.due += self.length;
        if self.due < Instant::now() {
            self.due = Instant::now() + self.length;
        }
        blocking(self.backend.budget.clone(), move |_| {
            let profile = self.recording.take()?;
            Ok((self, profile))
        })
        .await
    }
}
