//! Whom the daemon trusts when it is the client.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::text_file;

/// The certificates in the file that `flag` names.
pub fn roots_in(path: &Path, flag: &str) -> Result<RootCertStore> {
    let text = text_file::read(path, flag)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(text.as_bytes()).map_while(Result::ok));
    if roots.is_empty() {
        bail!("{flag} {} holds no certificate: give a PEM file", path.display());
    }
    Ok(roots)
}

/// The system's certificates, or Mozilla's where it has none, as in an image that holds only the daemon.
pub fn usual_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        roots.add_parsable_certificates(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned());
    }
    roots
}

/// TLS 1.2 and 1.3, offering the application `protocols`.
pub fn config(roots: RootCertStore, protocols: &[&str]) -> Result<ClientConfig> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is a far smaller C build")]
    let provider = Arc::new(ring::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Ok(config)
}
