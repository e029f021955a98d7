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
use crate::formats::Format;
use crate::model::{Profile, Recording};

/// A recording and its schedule. A client that leaves drops the future that owns it, which ends it.
pub(super) struct Live {
    backend: Arc<Backend>,
    recording: Box<dyn Recording>,
    place: Place,
    format: Format,
    delivery: Delivery,
    length: Duration,
    due: Instant,
}

impl Live {
    /// Starting and taking wait for no worker: that would shift the time that the profile covers.
    pub async fn start(
        backend: &Arc<Backend>,
        request: LiveRequest,
        delivery: Delivery,
    ) -> Result<Self, ApiError> {
        let (place, backend) = (backend.live.claim()?, backend.clone());
        let LiveRequest { query, format, length, frequency } = request;
        let source = backend.source.for_client()?;
        blocking(backend.budget.clone(), move |_| {
            let recording = source.record(&query, frequency)?;
            Ok(Self { backend, recording, place, format, delivery, length, due: Instant::now() + length })
        })
        .await
    }

    /// Waits for the one profile that is wanted.
    pub async fn finish(self) -> Result<Rendered, ApiError> {
        let (Self { backend, recording, place: _place, format, delivery, .. }, profile) =
            self.take_when_due().await?;
        drop(recording);
        backend.workers.run(move |budget| Rendered::new(budget, profile, format, delivery)).await
    }

    /// One profile after another, until the stream is dropped, the daemon stops, or after an error.
    pub fn into_stream(self) -> ReceiverStream<Result<Rendered, ApiError>> {
        let (client, stream) = mpsc::channel(1);
        tokio::spawn(Account::current().scope(async move {
            let result = tokio::select! {
                result = self.feed(&client) => result,
                () = client.closed() => Ok(()),
            };
            if let Err(error) = result {
                // This fails only if the client has left.
                let _ = client.send(Err(error)).await;
            }
        }));
        ReceiverStream::new(stream)
    }

    async fn feed(mut self, client: &mpsc::Sender<Result<Rendered, ApiError>>) -> Result<(), ApiError> {
        loop {
            let (live, profile) = self.take_when_due().await?;
            self = live;
            let (format, delivery, is_last) = (self.format, self.delivery, self.backend.is_stopping());
            let rendered = self
                .backend
                .workers
                .run(move |budget| Rendered::new(budget, profile, format, delivery))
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
