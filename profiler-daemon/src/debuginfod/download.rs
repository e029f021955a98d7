//! Gets one file from one server. What a server sends is untrusted.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{StatusCode, Url};

use super::Cache;
use crate::budget::Budget;
use crate::elf::Image;
use crate::export::{is_local, tls};
use crate::model::printable;

const LONGEST_CONNECT: Duration = Duration::from_secs(10);
/// A server may have to unpack a large package before it sends anything.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);
const LONGEST_DOWNLOAD: Duration = Duration::from_mins(15);
const MAX_REDIRECTS: usize = 3;
/// A download makes progress, and room in the cache, in steps of this size.
const STEP_BYTES: u64 = 128 << 10;

/// Why there is no file.
pub enum Failure {
    /// The server has none.
    Absent,
    /// What it has sent is of no use, or cannot be kept.
    Unusable(String),
    /// It would probably fail for other files too.
    Unavailable(String),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::Unavailable(
            printable(&anyhow::Error::from(error.without_url()).root_cause().to_string()).into_owned(),
        )
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unusable(format!("the cache cannot be written ({error})"))
    }
}

pub struct Server {
    http: reqwest::Client,
    url: Url,
}

/// A server may send the daemon to its own storage, but not to what answers in the clear on the daemon's network.
fn judge_redirect(attempt: Attempt<'_>) -> reqwest::redirect::Action {
    let is_same_server = attempt.previous().first().is_some_and(|it| it.origin() == attempt.url().origin());
    let may_follow =
        attempt.previous().len() <= MAX_REDIRECTS && (is_same_server || attempt.url().scheme() == "https");
    if may_follow { attempt.follow() } else { attempt.stop() }
}

impl Server {
    pub fn new(url: &Url) -> Result<Self> {
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::config(tls::usual_roots(), &["h2", "http/1.1"])?)
            .user_agent(concat!("profiler-daemon/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::custom(judge_redirect))
            // Nothing tends an idle connection between two downloads.
            .pool_max_idle_per_host(0)
            .connect_timeout(LONGEST_CONNECT)
            .read_timeout(LONGEST_SILENCE)
            .timeout(LONGEST_DOWNLOAD);
        if is_local(url) {
            builder = builder.no_proxy();
        }
        Ok(Self {
            http: builder.build().context("cannot set up the client for --debuginfod")?,
            url: url.clone(),
        })
    }

    /// Puts the file of `id` into `cache`, but not in place of that of `spared`.
    pub async fn download(
        &self,
        id: &str,
        spared: &str,
        cache: &Cache,
        budget: &Budget,
        note_progress: impl Fn(),
    ) -> Result<Image, Failure> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/buildid/{id}/debuginfo", self.url.path().trim_end_matches('/')));
        let mut response = self.http.get(url).send().await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Err(Failure::Absent),
            status => return Err(Failure::Unavailable(format!("HTTP {status}"))),
        }
        let too_large = || {
            Failure::Unusable(format!(
                "it does not fit in the cache, which may take {} KiB",
                cache.limit >> 10
            ))
        };
        if response.content_length().is_some_and(|length| length > cache.limit) {
            return Err(too_large());
        }
        // Room is made as the bytes come, so that a mere claim evicts nothing.
        let (mut partial, mut length, mut room) = (cache.begin()?, 0, 0);
        let most = response.content_length().unwrap_or(cache.limit / 2);
        while let Some(chunk) = response.chunk().await? {
            if length == 0 && chunk.iter().zip(b"\x7fELF").any(|(found, wanted)| found != wanted) {
                return Err(Failure::Unusable("it is not ELF".into()));
            }
            length += chunk.len() as u64;
            if length > room {
                room = (length + STEP_BYTES).min(most);
                if length > most || !cache.make_room(room, Some(&partial), spared) {
                    return Err(too_large());
                }
                note_progress();
            }
            partial.file.write_all(&chunk)?;
        }
        let image = Image::new(partial.file.try_clone()?, budget).filter(Image::has_names);
        let image = image.ok_or_else(|| Failure::Unusable("it is corrupt, or has no names".into()))?;
        if !image.has_id(id) {
            return Err(Failure::Unusable("it has another build id".into()));
        }
        cache.keep(&partial, id)?;
        Ok(image)
    }
}

/// The rest of the URL may hold a secret.
impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "debuginfod at {}", self.url.origin().ascii_serialization())
    }
}
