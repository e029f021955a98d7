//! Reads the files of the token and the certificate: at the start, and again at each SIGHUP.

use std::path::PathBuf;
use std::thread;

use anyhow::{Result, bail};
use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;

use super::arguments::Serve;
use crate::api::{Secrets, Tls, Token};
use crate::model::printable;

/// The secrets that `arguments` name, which a thread keeps up to date.
pub fn follow(arguments: &Serve) -> Result<Secrets> {
    let tls = match (&arguments.tls_cert, &arguments.tls_key) {
        (Some(chain), Some(key)) => Some((chain.clone(), key.clone())),
        (None, None) => None,
        _ => bail!("--tls-cert and --tls-key go together: give both, or neither"),
    };
    let (mut hangups, secrets) = (Signals::new([SIGHUP])?, Secrets::default());
    let files = SecretFiles { token: arguments.token_file.clone(), tls, secrets: secrets.clone() };
    files.read().into_iter().try_for_each(|outcome| outcome.map(drop))?;
    thread::Builder::new()
        .name("reload".into())
        .spawn(move || hangups.forever().for_each(|_| files.reload()))?;
    Ok(secrets)
}

struct SecretFiles {
    token: Option<PathBuf>,
    /// The chain and its key.
    tls: Option<(PathBuf, PathBuf)>,
    secrets: Secrets,
}

impl SecretFiles {
    /// Each is read by itself, so that a broken certificate cannot keep a leaked token in force.
    fn read(&self) -> Vec<Result<&'static str>> {
        let token = self.token.iter().map(|path| {
            self.secrets.set_token(Token::read(path)?);
            Ok("token")
        });
        let tls = self.tls.iter().map(|(chain, key)| {
            self.secrets.set_tls(Tls::read(chain, key)?);
            Ok("certificate")
        });
        token.chain(tls).collect()
    }

    fn reload(&self) {
        let outcomes = self.read();
        if outcomes.is_empty() {
            tracing::info!("SIGHUP: there is no token or certificate to read again");
        }
        for outcome in outcomes {
            match outcome {
                Ok(secret) => tracing::info!("SIGHUP: read the {secret} again"),
                Err(error) => {
                    tracing::error!(
                        "SIGHUP: the earlier one stays in force: {}",
                        printable(&error.to_string())
                    );
                }
            }
        }
    }
}
