//! The flags that say where debug files are.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use reqwest::Url;

use crate::budget::Budget;
use crate::debuginfod::{Cache, Client};
use crate::elf::{Arrivals, DebugSources};
use crate::store::Limits;

/// The cache's folder in the data folder, and its part of `--disk`.
const CACHE_FOLDER: &str = "debuginfod";
const CACHE_PART: u64 = 4;
/// The limit of a cache that is in no data folder.
const USER_CACHE_BYTES: u64 = 1 << 30;

#[derive(Args)]
pub struct DebugFlags {
    /// A further folder of debug files, which are matched by build id; may be repeated
    #[arg(long, env = "PROFILER_DEBUG_DIR", value_name = "DIR")]
    pub debug_dir: Vec<PathBuf>,
    /// Fetch debug files from this debuginfod server, or with `env`, from those in DEBUGINFOD_URLS. It learns the build
    /// ids of what is sampled; may be repeated
    #[arg(long, env = "PROFILER_DEBUGINFOD", value_name = "URL", hide_env_values = true)]
    pub debuginfod: Vec<String>,
}

impl DebugFlags {
    /// The sources of a daemon with `limits`, in which it sets room for the cache aside.
    pub fn for_daemon(&self, limits: &mut Limits, budget: &Budget) -> Result<DebugSources> {
        let urls = self.urls()?;
        let Some(folder) = &limits.folder else {
            return self.sources(&urls, user_cache(&urls)?, None, budget);
        };
        let cache = Cache { folder: folder.join(CACHE_FOLDER), limit: limits.disk / CACHE_PART };
        // What was fetched earlier still names the past.
        let taken = cache.bytes();
        if taken > cache.limit {
            cache.make_room(0, None, "");
        }
        limits.set_aside = if urls.is_empty() { taken.min(cache.limit) } else { cache.limit };
        self.sources(&urls, (limits.set_aside > 0).then_some(cache), None, budget)
    }

    /// The sources of a command that writes nothing to the data `folder`, but reads what a daemon has fetched.
    pub fn for_reader(
        &self,
        folder: Option<&Path>,
        may_fetch: bool,
        budget: &Budget,
    ) -> Result<DebugSources> {
        let (mut urls, mut debug_dir) = (self.urls()?, self.debug_dir.clone());
        let cache = user_cache(&urls)?;
        urls.retain(|_| may_fetch);
        debug_dir.extend(folder.map(|it| it.join(CACHE_FOLDER)).filter(|it| it.is_dir()));
        Self { debug_dir, debuginfod: Vec::new() }.sources(&urls, cache, None, budget)
    }

    /// The sources of `record`, which waits for downloads unless a signal comes.
    pub fn for_recording(&self, budget: &Budget) -> Result<DebugSources> {
        let (urls, interrupt) = (self.urls()?, Arc::<AtomicBool>::default());
        self.sources(&urls, user_cache(&urls)?, Some(interrupt), budget)
    }

    fn sources(
        &self,
        urls: &[Url],
        cache: Option<Cache>,
        interrupt: Option<Arc<AtomicBool>>,
        budget: &Budget,
    ) -> Result<DebugSources> {
        let folder = |path: &PathBuf| {
            // One that is missing may be a mount that is yet to come.
            ensure!(
                path.is_dir() || !path.exists(),
                "--debug-dir {} is not a folder: give the one that it is in",
                path.display()
            );
            if let Err(error) = std::fs::read_dir(path) {
                tracing::warn!(
                    "--debug-dir {} cannot be read ({error}), and gives no names until it can",
                    path.display()
                );
            }
            Ok(path::absolute(path)?)
        };
        let (folders, arrivals) =
            (self.debug_dir.iter().map(folder).collect::<Result<_>>()?, Arrivals::default());
        for (flag, signal) in interrupt
            .iter()
            .filter(|_| !urls.is_empty())
            .flat_map(|it| [(it, libc::SIGINT), (it, libc::SIGTERM)])
        {
            signal_hook::flag::register(signal, Arc::clone(flag))?;
        }
        let client =
            cache.map(|cache| Client::start(urls, cache, arrivals.clone(), interrupt, budget)).transpose()?;
        Ok(DebugSources::new(folders, client.map(|it| Box::new(it) as _), arrivals))
    }

    /// No error quotes a URL, which may hold a secret.
    fn urls(&self) -> Result<Vec<Url>> {
        let mut urls = Vec::new();
        for word in self.debuginfod.iter().flat_map(|it| it.split_whitespace()) {
            if !word.eq_ignore_ascii_case("env") {
                urls.push(
                    parse_url(word)
                        .context("--debuginfod is not a URL: give one such as https://HOST, or `env`")?,
                );
                continue;
            }
            let listed = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
            // Fedora's list has words on how to check signatures, and elfutils takes local folders too.
            let others = ["ima:", "file:"];
            let words: Vec<_> = listed
                .split_whitespace()
                .filter(|it| !others.iter().any(|other| it.starts_with(other)))
                .collect();
            if words.is_empty() {
                bail!(
                    "--debuginfod env finds no server in DEBUGINFOD_URLS: set that (sudo drops it), or give a URL"
                );
            }
            for word in words {
                urls.push(
                    parse_url(word)
                        .context("DEBUGINFOD_URLS has a word that is no URL: part them with spaces")?,
                );
            }
        }
        Ok(urls)
    }
}

/// As for other clients, a host alone means HTTP.
fn parse_url(word: &str) -> Option<Url> {
    let has_scheme = word.contains("://");
    let url = Url::parse(&if has_scheme { word.to_owned() } else { format!("http://{word}") }).ok()?;
    (["http", "https"].contains(&url.scheme())
        && (has_scheme || (word.contains([':', '.']) && !word.starts_with(['/', '.']))))
    .then_some(url)
}

/// The cache of a command that has no data folder, if it has `urls` to fetch from.
fn user_cache(urls: &[Url]) -> Result<Option<Cache>> {
    if urls.is_empty() {
        return Ok(None);
    }
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let base = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let base =
        base.context("--debuginfod needs a place for its cache: give --data-dir, or set XDG_CACHE_HOME")?;
    Ok(Some(Cache { folder: base.join("profiler-daemon").join(CACHE_FOLDER), limit: USER_CACHE_BYTES }))
}
