//! `java-accuracy`: how whole and how true Java stacks are on real work. docs/figures.md has the method.

pub mod folded;
mod inlining;
mod spring;

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use self::folded::Folded;
use self::inlining::Inlining;
use crate::command::{Run, cargo, path_with, which};
use crate::dirs::Dirs;
use crate::setup;

const SOURCES: &str = "org.apache.commons:commons-math3:3.6.1:jar:sources";
/// async-profiler, as Maven names it.
pub const PEER: &str = "tools.profiler:async-profiler:4.6";
const HERTZ: u32 = 499;
const LEAST_WHOLE_PERCENT: f64 = 99.5;
const MOST_UNKNOWN_PERCENT: f64 = 0.5;
const MOST_POINTS_APART: f64 = 2.0;
const HOTTEST: usize = 20;
const EXACT_INLINING: [&str; 2] = ["-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints"];
/// These change neither the code nor what is recorded about it.
const LOG_INLINING: [&str; 3] =
    ["-XX:+UnlockDiagnosticVMOptions", "-XX:+LogCompilation", "-XX:LogFile=compilers.xml"];

/// What to measure.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The JDKs
    #[arg(default_values = ["8", "11", "17", "21", "25"])]
    releases: Vec<u32>,
    /// The workloads
    #[arg(long, value_delimiter = ',', default_value = "javac,spring,mixed")]
    work: Vec<Work>,
    /// The collectors
    #[arg(long, value_delimiter = ',', default_value = "G1,Serial")]
    collector: Vec<String>,
    /// Measure this profiler-daemon instead of building one
    #[arg(long, value_name = "FILE")]
    daemon: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Work {
    Javac,
    Spring,
    Mixed,
}

/// The profiler, the JDKs and a folder to work in.
struct Bench {
    profiler: PathBuf,
    tools: PathBuf,
    workloads: PathBuf,
    folder: PathBuf,
}

/// Prints the figures, and fails if one misses its goal.
pub fn run(dirs: &Dirs, options: &Options) -> Result<()> {
    ensure!(which("mvn").is_some(), "the workloads come from Maven: install it with `apt-get install maven`");
    setup::for_tests(dirs)?;
    let profiler = if let Some(daemon) = &options.daemon {
        daemon.canonicalize().with_context(|| format!("no {}", daemon.display()))?
    } else {
        cargo()
            .args(["build", "--release", "--locked", "--package", "profiler-daemon"])
            .current_dir(&dirs.root)
            .run()?;
        dirs.target.join("release/profiler-daemon")
    };
    let bench = Bench {
        profiler,
        tools: setup::bin(dirs),
        workloads: dirs.root.join("xtask/workloads"),
        folder: dirs.target.join("java-accuracy"),
    };
    bench.prepare()?;
    let mut is_met = true;
    for &release in &options.releases {
        for &work in options.work.iter().filter(|&&work| work != Work::Spring || release >= 17) {
            for collector in &options.collector {
                is_met &= bench.measure(work, release, collector)?;
            }
        }
    }
    ensure!(is_met, "a figure misses its goal");
    Ok(())
}

fn report_wholeness(title: &str, profile: &Folded) -> bool {
    let (samples, whole, unknown) = profile.java_wholeness();
    println!(
        "{title}: {whole:.2}% of {samples} Java stacks reach the root; {unknown:.2}% have an unknown method"
    );
    whole >= LEAST_WHOLE_PERCENT && unknown < MOST_UNKNOWN_PERCENT
}

/// `ours` and `inlining` are of a run under default flags, and `exact` of one under `DebugNonSafepoints`.
fn report_self_time(title: &str, ours: &Folded, inlining: &Inlining, exact: &Folded) -> Result<bool> {
    let (own, held) = (ours.self_shares(), exact.shares_with_inlined(inlining));
    let (method, excess) = folded::largest_excess(&own, &held).context("a profile has no Java frames")?;
    println!(
        "{title}: no method has over {excess:.2} points more self time than it has with its inlined callees \
         ({method}); {:.0}% of the time is in inlined methods",
        exact.inlined_percent()
    );
    Ok(excess <= MOST_POINTS_APART)
}

/// Both profiles are of the same run, so the JIT's choices are the same for both.
fn report_beside_peer(title: &str, ours: &Folded, peers: &Folded) -> Result<bool> {
    let apart = |is_total| {
        let (ours, peers) = (ours.method_shares(is_total), peers.method_shares(is_total));
        let largest = folded::largest_difference(&ours, &peers, HOTTEST);
        largest.map(|(method, points)| (method.to_owned(), points)).context("a profile has no Java frames")
    };
    let ((method, by_self), (_, by_total)) = (apart(false)?, apart(true)?);
    // A stack that has lost its callers still has its leaf, so only self time can be held to the goal.
    let rootless = |profile: &Folded| 100.0 - profile.method_shares(true).get("Mixed.main").unwrap_or(&0.0);
    println!(
        "{title}, beside async-profiler: the {HOTTEST} hottest methods are within {by_self:.2} points by self \
         time ({method}) and {by_total:.2} by total time; Java stacks without main: ours {:.1}%, its {:.1}%",
        rootless(ours),
        rootless(peers),
    );
    Ok(by_self <= MOST_POINTS_APART)
}

impl Bench {
    fn shell(&self, script: &str) -> Result<()> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.folder).env("W", &self.workloads);
        shell.env("PATH", path_with([self.tools.clone()])?).run()
    }

    fn prepare(&self) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        self.shell(&format!(
            r#"for artifact in {SOURCES} {PEER}; do mvn -q -B dependency:copy -Dartifact=$artifact -DoutputDirectory=.; done
            mkdir -p sources classes
            (cd sources && jar xf ../commons-math3-*-sources.jar)
            find sources -name '*.java' > files
            jar xf async-profiler-4.6.jar linux-x64/libasyncProfiler.so
            javac -nowarn --release 8 -d . "$W/Mixed.java"
            cp -r "$W/spring" . && (cd spring && mvn -q -B package -Dmaven.test.skip)"#
        ))
    }

    /// A program of one JDK.
    fn jdk(&self, release: u32, program: &str) -> Result<PathBuf> {
        let java = self.tools.join(format!("java-{release}")).canonicalize();
        Ok(java
            .with_context(|| format!("there is no JDK {release}: choose 8, 11, 17, 21 or 25"))?
            .with_file_name(program))
    }

    /// `record`, for `program`'s arguments to be added to.
    fn record(&self, program: &Path) -> Command {
        let mut command = Command::new(&self.profiler);
        command
            .args(["record", "--frequency", &HERTZ.to_string(), "--output", "ours.folded", "--"])
            .arg(program);
        command.current_dir(&self.folder).stdout(Stdio::null());
        command
    }

    fn read(&self, name: &str) -> Result<Folded> {
        Ok(Folded::parse(&fs::read_to_string(self.folder.join(name)).with_context(|| format!("no {name}"))?))
    }

    /// Our profile of `work`, in a JVM with `flags`.
    fn profile(&self, work: Work, release: u32, flags: &[&str]) -> Result<Folded> {
        let mut command =
            self.record(&self.jdk(release, if work == Work::Javac { "javac" } else { "java" })?);
        match work {
            Work::Javac => {
                command.args(flags.iter().map(|flag| format!("-J{flag}")));
                command
                    .args(["-nowarn", "-XDsuppressNotes", "-encoding", "utf8", "-d", "classes", "@files"])
                    .run()?;
            }
            Work::Spring => spring::under_load(command.args(flags))?,
            Work::Mixed => command.args(flags).args(["Mixed", "5000"]).run()?,
        }
        self.read("ours.folded")
    }

    /// Runs `work` under default flags, and then with exact inlining and async-profiler, which marks inlined frames.
    fn measure(&self, work: Work, release: u32, collector: &str) -> Result<bool> {
        let (title, collector) =
            (format!("{work:?}, JDK {release}, {collector}"), format!("-XX:+Use{collector}GC"));
        let by_default = self.profile(work, release, &[&LOG_INLINING[..], &[&collector]].concat())?;
        let inlining = Inlining::parse(BufReader::new(File::open(self.folder.join("compilers.xml"))?))?;
        // A rate that shares no factor with ours.
        let agent = format!(
            "-agentpath:{}=start,event=cpu,interval=2111us,collapsed,dot,ann,file=peer.folded",
            self.folder.join("linux-x64/libasyncProfiler.so").display()
        );
        let exact = self.profile(work, release, &[&EXACT_INLINING[..], &[&collector, &agent]].concat())?;
        let peers = self.read("peer.folded")?;
        let mut is_met = report_wholeness(&title, &by_default);
        is_met &= report_self_time(&title, &by_default, &inlining, &peers)?;
        if work == Work::Mixed {
            is_met &= report_beside_peer(&title, &exact, &peers)?;
        }
        Ok(is_met)
    }
}
