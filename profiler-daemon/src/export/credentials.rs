//! Turns a tenant and secrets in files into headers. No error quotes a file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use crate::text_file;

/// These describe the body or the connection, so the client has to set them.
const RESERVED: [&str; 8] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "grpc-encoding",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// What to present to one back end.
#[derive(Clone, Default, Eq, PartialEq)]
pub struct Credentials {
    /// The value of `X-Scope-OrgID`.
    pub tenant: Option<String>,
    /// The name for Basic authentication.
    pub user: Option<String>,
    /// Its password.
    pub password_file: Option<PathBuf>,
    /// A bearer token.
    pub token_file: Option<PathBuf>,
    /// Lines of `Name: value`.
    pub headers_file: Option<PathBuf>,
}

/// What the files held when they were read. It has no `Debug`, so that it cannot slip into a message.
#[derive(Default, Eq, PartialEq)]
pub(super) struct Headers {
    pub map: HeaderMap,
    secrets: Vec<String>,
}

impl Credentials {
    /// Reads the files. `backend` is the first word of their flags.
    pub(super) fn read(&self, backend: &str) -> Result<Headers> {
        let mut headers = Headers::default();
        if let Some(path) = &self.headers_file {
            let flag = format!("--{backend}-headers-file");
            for (line, number) in text_file::read(path, &flag)?.lines().zip(1..) {
                headers
                    .add_line(line)
                    .with_context(|| format!("{flag} {}, line {number}", path.display()))?;
            }
        }
        if let Some(tenant) = self.tenant.as_deref().map(str::trim).filter(|tenant| !tenant.is_empty()) {
            let value = HeaderValue::from_str(tenant).ok();
            let value =
                value.with_context(|| format!("--{backend}-tenant has a control character: remove it"))?;
            headers.map.insert("x-scope-orgid", value);
        }
        let authorization = match (&self.user, &self.password_file, &self.token_file) {
            (None, None, None) => return Ok(headers),
            (None, None, Some(path)) => {
                format!("Bearer {}", secret(path, &format!("--{backend}-token-file"))?)
            }
            (Some(user), Some(path), None) => {
                let password = secret(path, &format!("--{backend}-password-file"))?;
                let pair = STANDARD.encode(format!("{}:{password}", user.trim()));
                headers.secrets.push(password);
                format!("Basic {pair}")
            }
            (_, _, None) => bail!("--{backend}-user and --{backend}-password-file go together: give both"),
            (_, _, Some(_)) => {
                bail!("--{backend}-token-file takes the place of a user and password: give one kind")
            }
        };
        if headers.map.contains_key(AUTHORIZATION) {
            bail!(
                "--{backend}-headers-file has an Authorization header, and so do the other flags: remove one"
            );
        }
        headers.add(AUTHORIZATION, &authorization)?;
        Ok(headers)
    }
}

impl Headers {
    pub fn has_secrets(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// `text` without the secrets, which a server may repeat in its errors.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "(withheld)"))
    }

    fn add_line(&mut self, line: &str) -> Result<()> {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        let header = line.split_once(':').and_then(|(name, value)| Some((name.trim().parse().ok()?, value)));
        let (name, value): (HeaderName, _) = header.context("this is no header: write `Name: value`")?;
        if RESERVED.contains(&name.as_str()) {
            bail!("the daemon sets {name} itself: remove the line");
        }
        self.add(name, value.trim())
    }

    fn add(&mut self, name: HeaderName, text: &str) -> Result<()> {
        let value = HeaderValue::from_str(text).ok();
        let mut value = value.context("the value has a control character: remove it")?;
        value.set_sensitive(true);
        self.map.append(name, value);
        // A server is likelier to repeat a token without the scheme before it.
        let secret = text.split_once(' ').map_or(text, |(_, rest)| rest.trim());
        self.secrets.extend((!secret.is_empty()).then(|| secret.to_owned()));
        // One secret may hold another.
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(())
    }
}

/// The one line of a file, without any white space around it.
fn secret(path: &Path, flag: &str) -> Result<String> {
    let secret = text_file::read(path, flag)?.trim().to_owned();
    if secret.is_empty() {
        bail!("{flag} {} is empty: write the secret into it", path.display());
    }
    if secret.contains(char::is_control) {
        bail!("{flag} {} has several lines or a control character: leave only the secret", path.display());
    }
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads the credentials that `choose` makes of a file that holds `text`.
    fn read(text: &str, choose: fn(Option<PathBuf>) -> Credentials) -> Result<Headers> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        choose(Some(file.path().to_owned())).read("otlp")
    }

    #[test]
    fn basic_login_is_encoded_and_withheld_in_both_forms() {
        let login = |password_file| Credentials { user: Some("me".into()), password_file, ..<_>::default() };
        let headers = read("\u{feff}hunter2\r\n", login).unwrap();
        assert_eq!(headers.map[AUTHORIZATION], "Basic bWU6aHVudGVyMg==");
        assert_eq!(headers.redact("bWU6aHVudGVyMg== is me:hunter2"), "(withheld) is me:(withheld)");
    }

    #[test]
    fn fault_is_named_and_the_file_is_not_quoted() {
        let headers = |headers_file| Credentials { headers_file, ..<_>::default() };
        let token = |token_file| Credentials { token_file, ..<_>::default() };
        let both =
            |file: Option<_>| Credentials { token_file: file.clone(), headers_file: file, ..<_>::default() };
        for (outcome, words) in [
            (read("# a\r\n\r\nhunter2\r\n", headers), "line 3: this is no header"),
            (read("hunter2 x: y", headers), "line 1: this is no header"),
            (read("A: hunter2\u{1}", headers), "line 1: the value has a control character"),
            (read("Content-Type: hunter2", headers), "sets content-type itself"),
            (read("hunter2\nhunter2", token), "has several lines"),
            (read("\r\n", token), "is empty"),
            (read("Authorization: hunter2", both), "remove one"),
            (read("hunter2", |password_file| Credentials { password_file, ..<_>::default() }), "go together"),
        ] {
            let error = format!("{:#}", outcome.err().unwrap());
            assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
        }
    }
}
