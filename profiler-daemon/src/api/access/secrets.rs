//! The token and the certificate that are in force.

use std::sync::Arc;

use tokio::sync::watch;

use super::Token;
use crate::api::Tls;

/// Clones share their contents, so one can replace them while another serves.
#[derive(Clone, Default)]
pub struct Secrets {
    token: watch::Sender<Option<Arc<Token>>>,
    tls: watch::Sender<Option<Tls>>,
}

impl Secrets {
    /// Has every client present `token` from now on. Without one, each local user sees their own processes.
    pub fn set_token(&self, token: Token) {
        self.token.send_if_modified(|present| {
            let token = Arc::new(token);
            present.replace(Arc::clone(&token)) != Some(token)
        });
    }

    /// Has new connections speak only TLS, with this certificate.
    pub fn set_tls(&self, tls: Tls) {
        self.tls.send_replace(Some(tls));
    }

    pub(in crate::api) fn token(&self) -> Option<Arc<Token>> {
        self.token.borrow().clone()
    }

    pub(in crate::api) fn tls(&self) -> Option<Tls> {
        self.tls.borrow().clone()
    }

    /// Completes once the present token has been replaced by a different one.
    pub(in crate::api) fn token_revoked(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut token = self.token.subscribe();
        async move {
            if token.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }
}
