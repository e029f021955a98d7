//! Answers the parameters of `/profile` and `/diff` from files, for the commands.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::backend::Rendered;
use super::diff::Compared;
use super::diff_request::{check, split};
use super::params::Params;
use super::presentation::take_presentation;
use super::request::{check_type, take_filter};
use crate::analysis::{By, select};
use crate::budget::Budget;
use crate::formats::{Format, Presentation, Product, RenderedDiff, read_pprof};
use crate::model::{Completeness, Profile};
use crate::runtime::languages;

/// Only a daemon can answer these.
const NEEDING_A_DAEMON: [&str; 9] =
    ["since", "from", "until", "seconds", "frequency", "id", "alive", "range", "role"];
/// A small file of deep stacks can be a huge text.
const MOST_BYTES_TO_WRITE: usize = 2 << 30;

/// The presentation that `params` ask for. They may have nothing else.
pub fn parse_presentation(mut params: Params) -> Result<Presentation> {
    let presentation = take_presentation(&mut params, Format::Text)?;
    params.finish()?;
    Ok(presentation)
}

/// What `/profile` would answer if it had the samples of the pprof file at `path`.
pub fn profile(path: &Path, params: Params) -> Result<(Vec<u8>, Completeness)> {
    let (profile, presentation) = read(path, params)?;
    check_size(&profile, presentation.product(Product::Rendering))?;
    let rendered = Rendered::new(&Budget::unbounded(), profile, &presentation, Product::Rendering)?;
    Ok((rendered.bytes, rendered.completeness))
}

/// What `/diff` would answer for a baseline's file and a new one. It compares seconds by default.
pub fn diff(paths: [&Path; 2], params: Params) -> Result<RenderedDiff> {
    let ([base, new], terms) = split(params, By::Seconds)?;
    let sides = [read(paths[0], base)?, read(paths[1], new)?];
    check(&sides[1].1, &terms)?;
    sides
        .iter()
        .try_for_each(|(profile, its)| check_size(profile, its.product_of_diff(Product::Rendering)))?;
    Ok(Compared::new(&Budget::unbounded(), sides, terms, Product::Rendering)?.rendered)
}

fn check_size(profile: &Profile, product: Product) -> Result<()> {
    ensure!(
        product.bytes_for(profile) <= MOST_BYTES_TO_WRITE,
        "writing that would take over 2 GiB of memory: ask for `--view functions`, or write a part of it with \
         `--focus NAME -o part.pb.gz` and read that"
    );
    Ok(())
}

fn read(path: &Path, mut params: Params) -> Result<(Profile, Presentation)> {
    if let Some(name) = NEEDING_A_DAEMON.into_iter().find(|name| params.get(name).is_some()) {
        bail!("--{name} needs a daemon, since a file has only its stacks and labels: leave it out");
    }
    let (filter, state) = (take_filter(&mut params)?, params.take("state", str::parse)?);
    let sample_type = params.take("type", |text| Ok(text.to_owned()))?;
    let presentation = take_presentation(&mut params, Format::Text)?;
    params.finish()?;
    let detail = presentation.detail();
    ensure!(
        !detail.roles && !detail.creators,
        "a file has no roles or creators of threads: choose another --group"
    );

    let (file, name): (Box<dyn Read>, _) = if path == Path::new("-") {
        (Box::new(io::stdin()), "standard input".into())
    } else {
        let file = File::open(path)
            .map_err(|error| anyhow!("cannot read {} ({error}): check its path", path.display()))?;
        (Box::new(file), path.display().to_string())
    };
    let mut profile =
        read_pprof(file, sample_type.as_deref(), &languages()).map_err(|error| anyhow!("{name} {error}"))?;
    check_type(profile.kind, state, &filter, &presentation)?;
    select(&mut profile, &filter, state);
    Ok((profile, presentation))
}
