//! How often `diff --fail-above 10` fires on runs of a real program: the same again, and with one function slower.

use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::table::{Goal, Table};
use super::{Bench, Row};

const SECONDS_OF_A_RUN: f64 = 4.0;
/// The function that is made slower, its share, and by what factor.
const SLOWED: (&str, f64, f64) = ("checksum", 0.1, 1.5);

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if !bench.wants(Row::Gate) {
        return Ok(());
    }
    let (function, share, factor) = SLOWED;
    bench.output(r#"gcc -O2 -g "$W/bench/indexer.c" -o indexer"#)?;
    let record = |file: &str, rounds: f64, bytes: f64| {
        bench.output(&format!(r#""$PROFILER" record -o {file}.pb.gz -- ./indexer {rounds:.0} {bytes:.0}"#))
    };
    // The work is fixed, and sized for this machine.
    let (trial_rounds, trial_bytes, began) = (2000.0, 100_000.0, Instant::now());
    record("trial", trial_rounds, trial_bytes)?;
    let (seconds, found) = (began.elapsed().as_secs_f64(), share_of(bench, "trial", function)?);
    let correction = |found: f64| (share / (1.0 - share)) / (found / (1.0 - found));
    let mut bytes = trial_bytes * correction(found);
    let rounds = trial_rounds * SECONDS_OF_A_RUN / (seconds * (1.0 - found) / (1.0 - share));

    let comparisons = bench.length(100).as_secs().max(1) as usize;
    let cpus = std::thread::available_parallelism()?.get();
    let (mut false_alarms, mut fired, mut named, mut shares) = (0.0, 0.0, 0.0, 0.0);
    for batch in Vec::from_iter(0..comparisons).chunks(cpus) {
        let files = |round: usize| ["base", "same", "slow"].map(|side| format!("gate-{round}-{side}"));
        // As in the manual's recipe, the runs to compare take turns on one CPU, and so meet the same neighbours.
        let mut script = String::new();
        for (cpu, &round) in batch.iter().enumerate() {
            for (file, bytes) in files(round).iter().zip([bytes, bytes, bytes * factor]) {
                let program = format!("taskset -c {cpu} setarch -R ./indexer {rounds:.0} {bytes:.0}");
                script +=
                    &format!(r#"rm -f {file}.pb.gz; "$PROFILER" record -o {file}.pb.gz -- {program} & "#);
            }
        }
        bench.output(&format!("{script} wait"))?;
        for [base, same, slow] in batch.iter().copied().map(files) {
            let found = share_of(bench, &base, function)?;
            shares += found;
            // Neighbours slow some code more than other code, so the share would drift.
            bytes *= correction(found).powf(0.5 / cpus as f64);
            false_alarms += f64::from(first_if_failed(bench, &base, &same)?.is_some());
            let first = first_if_failed(bench, &base, &slow)?;
            fired += f64::from(first.is_some());
            named += f64::from(first.as_deref() == Some(function));
        }
    }
    let of_100 = |count: f64| count * 100.0 / comparisons as f64;
    table.row("The gate fires on identical runs", of_100(false_alarms), "%", Goal::Under(2.5));
    table.row("It fires on a slower function, and names it first", of_100(named), "%", Goal::AtLeast(95.0));
    table.detail("it fires at all", of_100(fired), "%");
    table.detail("that function's share, before", of_100(shares), "%");
    Ok(())
}

fn share_of(bench: &Bench<'_>, file: &str, function: &str) -> Result<f64> {
    let table = bench
        .output(&format!(r#""$PROFILER" query {file}.pb.gz --focus '^{function}$' --view functions"#))?;
    let row = table.lines().find(|line| line.ends_with(&format!(" {function}")));
    let total = row.and_then(|row| row.split_whitespace().nth(2)?.trim_end_matches('%').parse::<f64>().ok());
    Ok(total.with_context(|| format!("{function} is not in:\n{table}"))? / 100.0)
}

/// The first function of the comparison, if the gate fires.
fn first_if_failed(bench: &Bench<'_>, base: &str, new: &str) -> Result<Option<String>> {
    let output = bench
        .shell(&format!(r#"exec "$PROFILER" diff {base}.pb.gz {new}.pb.gz --fail-above 10"#))?
        .output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let first = text
        .lines()
        .skip_while(|line| !line.contains("Factor"))
        .nth(1)
        .and_then(|row| row.rsplit("  ").next());
    match output.status.code() {
        Some(0) => Ok(None),
        Some(3) => Ok(Some(first.unwrap_or_default().to_owned())),
        _ => bail!("diff of {base} and {new} failed: {}", String::from_utf8_lossy(&output.stderr)),
    }
}
