//! Answers the parameters of `/profile` and `/diff` from files, for the commands.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::diff::Compared;
use super::diff_request::{check, split};
use super::params::Params;
use super::presentation::take_presentation;
use super::request::{check_type, take_filter};
use crate::analysis::{By, select};
use crate::formats::{Format, Presentation, Product, RenderedDiff, read_pprof};
use crate::model::{Completeness, Profile, QueryError};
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
    let (mut profile, presentation) = read(path, params)?;
    presentation.shape(&mut profile)?;
    check_size(presentation.product(Product::Rendering), &mut [&mut profile])?;
    Ok((presentation.render(&profile)?, profile.completeness))
}

/// What `/diff` would answer for a baseline's file and a new one. It compares seconds by default.
pub fn diff(paths: [&Path; 2], params: Params) -> Result<RenderedDiff> {
    let ([base, new], terms) = split(params, By::Seconds)?;
    let sides = [read(paths[0], base)?, read(paths[1], new)?];
    check(&sides[1].1, &terms)?;
    Ok(Compared::new(sides, terms, Product::Rendering, check_size)?.rendered)
}

/// A file is never thinned to fit.
fn check_size(product: Product, profiles: &mut [&mut Profile]) -> Result<(), QueryError> {
    if product.bytes_for_all(profiles) <= MOST_BYTES_TO_WRITE {
        return Ok(());
    }
    Err(QueryError::Invalid(
        "writing that would take over 2 GiB of memory: ask for `--view functions`, or narrow it with `--focus`".into(),
    ))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::tests::fixture::folded;

    #[test]
    fn huge_output_of_a_small_file_is_refused_unless_a_filter_leaves_little() {
        let mut deep = folded(&format!("app;{} 1\napp;main;small 2", "f".repeat(4000)));
        deep.samples[0].stack = deep.samples[0].stack.repeat(600_000);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, Format::Pprof.render(&deep).unwrap()).unwrap();
        for (filter, is_refused) in [("", true), ("&focus=small", false)] {
            let params = || Params::from_query(&format!("format=svg{filter}"));
            for outcome in [
                profile(file.path(), params()).map(|(bytes, _)| bytes),
                diff([file.path(); 2], params()).map(|it| it.bytes),
            ] {
                match outcome {
                    Ok(bytes) => assert!(!is_refused && String::from_utf8(bytes).unwrap().contains("small")),
                    Err(error) => assert!(is_refused && error.to_string().contains("2 GiB"), "{error}"),
                }
            }
        }
    }
}
