//! Reads what the daemon says, in every format.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::Command;

use flate2::read::GzDecoder;
use profiler_proto::pprof;
use prost::Message;
use serde_json::Value;

use super::Daemon;

/// Every format's name and extension.
pub const FORMATS: [(&str, &str); 5] =
    [("pprof", "pb.gz"), ("folded", "folded"), ("svg", "svg"), ("text", "txt"), ("speedscope", "json")];

/// Each name in a profile, of processes too, with the share of the time that is under it.
/// The profile has to be valid, and free of recursion.
pub fn shares_by_name(format: &str, profile: &[u8]) -> BTreeMap<String, f64> {
    let text = || std::str::from_utf8(profile).expect("UTF-8");
    match format {
        "pprof" => sum(pprof_stacks(profile)),
        "folded" => {
            sum(super::Stacks::parse(text()).0.into_iter().map(|(names, n)| (names, n as f64)).collect())
        }
        "speedscope" => sum(speedscope_stacks(text())),
        "svg" => svg_shares(text()),
        _ => text_shares(text()),
    }
}

fn sum(stacks: Vec<(Vec<String>, f64)>) -> BTreeMap<String, f64> {
    let whole: f64 = stacks.iter().map(|(_, weight)| weight).sum();
    let mut shares = BTreeMap::new();
    for (names, weight) in stacks {
        names.into_iter().for_each(|name| *shares.entry(name).or_default() += weight / whole);
    }
    shares
}

/// The message in a pprof profile.
pub fn decode_pprof(gzipped: &[u8]) -> pprof::Profile {
    let mut bytes = Vec::new();
    GzDecoder::new(gzipped).read_to_end(&mut bytes).expect("gzip");
    pprof::Profile::decode(&*bytes).expect("pprof")
}

/// The comments of a pprof profile, one to a line.
pub fn pprof_comments(gzipped: &[u8]) -> String {
    let profile = decode_pprof(gzipped);
    profile.comment.iter().map(|&index| profile.string_table[index as usize].clone() + "\n").collect()
}

fn pprof_stacks(gzipped: &[u8]) -> Vec<(Vec<String>, f64)> {
    let profile = decode_pprof(gzipped);
    let string = |index: i64| profile.string_table[index as usize].clone();
    let stack = |sample: &pprof::Sample| {
        let comm = sample.label.iter().filter(|label| string(label.key) == "comm").map(|label| label.str);
        let lines = sample.location_id.iter().flat_map(|&id| &profile.location[id as usize - 1].line);
        let functions = lines.map(|line| profile.function[line.function_id as usize - 1].name);
        (comm.chain(functions).map(string).collect(), sample.value[1] as f64)
    };
    profile.sample.iter().map(stack).collect()
}

fn speedscope_stacks(json: &str) -> Vec<(Vec<String>, f64)> {
    let file: Value = serde_json::from_str(json).expect("JSON");
    let list = |value: &Value| value.as_array().expect("a list").clone();
    let name = |index: &Value| {
        let frame = &file["shared"]["frames"][index.as_u64().expect("an index") as usize];
        frame["name"].as_str().expect("a name").to_owned()
    };
    let mut stacks = Vec::new();
    for thread in list(&file["profiles"]) {
        for (stack, weight) in list(&thread["samples"]).iter().zip(list(&thread["weights"])) {
            stacks.push((list(stack).iter().map(name).collect(), weight.as_f64().expect("a weight")));
        }
    }
    stacks
}

fn percentage(word: &str) -> f64 {
    word.trim_end_matches(['%', ')']).parse::<f64>().expect("a percentage") / 100.0
}

/// Each box has a title such as `main (12 samples, 3.00%)`.
fn svg_shares(svg: &str) -> BTreeMap<String, f64> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(svg, options).expect("XML");
    assert!(document.descendants().filter(|node| node.has_tag_name("script")).count() <= 1);
    let mut shares = BTreeMap::new();
    for title in document.descendants().filter(|node| node.has_tag_name("title")) {
        let (name, figures) = title.text().and_then(|text| text.rsplit_once(" (")).expect("a title");
        *shares.entry(name.to_owned()).or_default() +=
            percentage(figures.rsplit(' ').next().expect("a word"));
    }
    shares
}

fn text_shares(text: &str) -> BTreeMap<String, f64> {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    let table = text.lines().skip_while(|line| !line.contains("Total  Function")).skip(1);
    let functions = table.map_while(|row| Some((row.rsplit_once("s  ")?.1, row.split_whitespace().nth(2)?)));
    let programs = text.lines().find_map(|line| line.strip_prefix("  Programs ")).unwrap_or_default();
    let processes =
        programs.split_inclusive("%, ").filter_map(|it| it.trim_end_matches(", ").rsplit_once(' '));
    let mut shares = BTreeMap::new();
    for (name, share) in functions.chain(processes) {
        *shares.entry(name.to_owned()).or_default() += percentage(share);
    }
    shares
}

/// The number that stands before `words` in a profile's remarks, such as `12 lost`.
#[track_caller]
pub fn figure_before(remarks: &str, words: &str) -> f64 {
    let before = remarks.split_once(words).and_then(|(before, _)| before.split_whitespace().last());
    before.and_then(|word| word.parse().ok()).unwrap_or_else(|| panic!("no {words:?} in:\n{remarks}"))
}

/// Asserts that `found` is within `tolerance`, a fraction, of `truth`.
#[track_caller]
pub fn assert_within(found: f64, truth: f64, tolerance: f64) {
    assert!((found / truth - 1.0).abs() <= tolerance, "{found} is not within {tolerance} of {truth}");
}

impl Daemon {
    /// The rows of `/processes`.
    pub fn process_rows(&self, parameters: &str) -> Vec<Value> {
        serde_json::from_str(&self.text(&format!("/processes?{parameters}"))).expect("a JSON array")
    }

    /// The present value of the metric `name`, with its labels if it has any.
    pub fn metric_value(&self, name: &str) -> f64 {
        let metrics = self.text("/metrics");
        let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in:\n{metrics}"))
    }

    /// grpcurl, ready to call `method` with the JSON `request`.
    pub fn grpcurl(&self, method: &str, request: &str) -> Command {
        let mut command = Command::new("grpcurl");
        command.args(["-plaintext", "-emit-defaults", "-d", request, &self.address, method]);
        command
    }

    /// The reply to a gRPC call that must succeed.
    pub fn grpc_reply(&self, method: &str, request: &str) -> Value {
        let output = self.grpcurl(method, request).output().expect("grpcurl, from `cargo xtask setup`");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).expect("JSON")
    }

    /// Sends it a signal.
    pub fn send_signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .expect("a living daemon");
    }
}
