//! What the Kokkos Tools library adds to the launch of a kernel.

use anyhow::Result;

use super::table::{Goal, Table};
use super::{Bench, Row};
use crate::arch::Arch;
use crate::dist;

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if !bench.wants(Row::Kokkos) {
        return Ok(());
    }
    let library = dist::kokkos_library(bench.dirs, Arch::HOST)?;
    bench.output(
        r#"g++ -O2 -I/usr/include/trilinos "$W/bench/launches.cpp" -ltrilinos_kokkoscore -o launches"#,
    )?;
    let nanos = |script: &str| -> Result<f64> { Ok(bench.output(script)?.trim().parse()?) };
    // The launches are in no region, so each has to claim its slot: the dearest case.
    let [bare, added] = bench.medians(|| {
        let bare = nanos("./launches")?;
        Ok([bare, nanos(&format!("KOKKOS_PROFILE_LIBRARY='{}' ./launches", library.display()))? - bare])
    })?;
    table.row("Added to a Kokkos launch by the library", added, "ns", Goal::Under(100.0));
    table.detail("an empty launch without it", bare, "ns");
    Ok(())
}
