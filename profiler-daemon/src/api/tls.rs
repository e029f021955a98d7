//! The server's certificate and key.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::text_file;

/// What the server needs to speak TLS 1.2 and 1.3.
#[derive(Clone)]
pub struct Tls(pub(super) TlsAcceptor);

impl Tls {
    /// Reads a certificate chain, leaf first, and its private key from PEM files, which may be the same.
    pub fn read(chain_path: &Path, key_path: &Path) -> Result<Self> {
        let (chain_name, key_name) = (chain_path.display(), key_path.display());
        let chain = CertificateDer::pem_slice_iter(text_file::read(chain_path, "--tls-cert")?.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty())
            .with_context(|| format!("--tls-cert {chain_name} holds no certificate: give a PEM file"))?;
        // The parser's errors quote lines of the file.
        let key = PrivateKeyDer::from_pem_slice(text_file::read(key_path, "--tls-key")?.as_bytes()).map_err(
            |_| anyhow!("--tls-key {key_name} holds no private key: give a PEM file without a passphrase"),
        )?;
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is a far smaller C build")]
        let provider = Arc::new(ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .map_err(|error| {
                anyhow!(
                    "cannot use --tls-key {key_name} with --tls-cert {chain_name} ({error}): give the key of the first certificate"
                )
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }
}
