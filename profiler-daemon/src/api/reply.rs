//! A reply's body on its way to a client that may be slow to read it.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use tokio::sync::OwnedSemaphorePermit;

use super::activity::Exchange;
use super::clients::Account;
use crate::budget::{Budget, Hold, Part};

/// hyper takes a frame of any size, and asks for the next once it has sent most of it. So only small frames
/// show whether a client reads.
const PIECE_BYTES: usize = 32 << 10;

/// Hands a body out in pieces, and keeps its request on the client's account until the last.
pub(super) struct Reply {
    body: Body,
    /// What is left of the latest frame, and that frame's size. All of it is in memory until nothing is left.
    rest: Bytes,
    held: Hold,
    exchange: Exchange,
    account: Arc<Account>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Reply {
    pub fn new(
        body: Body,
        exchange: Exchange,
        account: Arc<Account>,
        permit: Option<OwnedSemaphorePermit>,
        budget: &Budget,
    ) -> Self {
        exchange.wait_for_client(true);
        Self {
            body,
            rest: Bytes::new(),
            held: budget.hold(Part::Replies, 0),
            exchange,
            account,
            _permit: permit,
        }
    }

    fn hold(&mut self, data: Bytes) {
        self.account.unread.fetch_sub(self.held.bytes(), Relaxed);
        self.account.unread.fetch_add(data.len(), Relaxed);
        self.held.set(data.len());
        self.rest = data;
    }
}

impl HttpBody for Reply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.rest.is_empty() {
            let next = Pin::new(&mut self.body).poll_frame(context);
            self.exchange.wait_for_client(next.is_ready());
            match ready!(next) {
                Some(Ok(frame)) if frame.is_data() => self.hold(frame.into_data().unwrap_or_default()),
                other => return Poll::Ready(other),
            }
        }
        self.exchange.wait_for_client(true);
        let piece = if self.rest.len() > PIECE_BYTES {
            self.rest.split_to(PIECE_BYTES)
        } else {
            // A part would keep the whole frame in memory, off the account.
            let last = Bytes::copy_from_slice(&self.rest);
            self.hold(Bytes::new());
            last
        };
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |bytes| SizeHint::with_exact(bytes + self.rest.len() as u64))
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.hold(Bytes::new());
    }
}
