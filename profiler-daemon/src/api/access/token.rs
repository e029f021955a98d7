//! The secret that every client must present.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use axum::http::{HeaderMap, HeaderValue, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use crate::text_file;

/// A shared secret. It has no `Debug` or `Display`, so that it cannot slip into a message.
#[derive(PartialEq)]
pub struct Token(String);

impl Token {
    /// Reads the file's one line, without any white space around it.
    pub fn read(path: &Path) -> Result<Self> {
        let text = text_file::read(path, "--token-file")?;
        Self::parse(&text).map_err(|fault| anyhow!("--token-file {} {fault}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let token = text.trim();
        if token.is_empty() {
            bail!("is empty: write a token into it, as `openssl rand -hex 32` makes one");
        }
        if token.contains(char::is_control) {
            bail!("has several lines or a control character: leave only the token in it");
        }
        Ok(Self(token.to_owned()))
    }

    /// The header with which a client presents it.
    pub fn authorization(&self) -> Result<HeaderValue> {
        let mut value = HeaderValue::from_bytes(format!("Bearer {}", self.0).as_bytes())?;
        value.set_sensitive(true);
        Ok(value)
    }

    /// Whether `headers` have it as a bearer token or as a Basic password.
    pub(super) fn is_presented_in(&self, headers: &HeaderMap) -> bool {
        let presented = headers.get(header::AUTHORIZATION).and_then(|value| secret_of(value.as_bytes()));
        presented.is_some_and(|secret| secret.ct_eq(self.0.as_bytes()).into())
    }

    /// Whether a part of a URL holds it, escaped or not. This takes no constant time, so it is only for
    /// the text of a client that has presented the token.
    pub(super) fn occurs_in(&self, text: &str) -> bool {
        // Escaped, these two make the whole text one name. A `+` may or may not stand for a space.
        let whole = text.replace('&', "%26").replace('=', "%3D");
        let decodes_to_it =
            |text: &str| form_urlencoded::parse(text.as_bytes()).any(|(name, _)| name.contains(&self.0));
        text.contains(&self.0) || decodes_to_it(&whole) || decodes_to_it(&whole.replace('+', "%2B"))
    }
}

fn secret_of(authorization: &[u8]) -> Option<Vec<u8>> {
    let (scheme, credentials) = str::from_utf8(authorization).ok()?.trim().split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            let pair = STANDARD.decode(credentials.trim()).ok()?;
            Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.to_vec())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(authorization: &str) -> bool {
        let headers = HeaderMap::from_iter([(header::AUTHORIZATION, authorization.parse().unwrap())]);
        Token::parse("a:b+c\r\n").unwrap().is_presented_in(&headers)
    }

    #[test]
    fn only_the_whole_token_is_accepted() {
        let basic = |pair| format!("Basic {}", STANDARD.encode(pair));
        for right in ["Bearer a:b+c", "bearer  a:b+c", &basic(":a:b+c"), &basic("anyone:a:b+c")] {
            assert!(accepts(right), "{right}");
        }
        for wrong in ["", "Bearer ", "Bearer a:b", "Bearer a:b+cd", "a:b+c", "Basic a:b+c", &basic("a:b+c")] {
            assert!(!accepts(wrong), "{wrong}");
        }
    }

    #[test]
    fn file_must_hold_one_line() {
        assert!(["", " \r\n", "one\ntwo\n"].iter().all(|text| Token::parse(text).is_err()));
    }

    #[test]
    fn token_is_found_in_a_url_however_it_is_escaped() {
        let token = Token::parse("a+b/c=").unwrap();
        assert!(
            ["/?t=a+b/c=", "/?x=1&t=a%2Bb%2fc%3D", "/?t=a+b%2Fc="].iter().all(|url| token.occurs_in(url))
        );
        assert!(!token.occurs_in("/profile?pid=7"));
    }
}
