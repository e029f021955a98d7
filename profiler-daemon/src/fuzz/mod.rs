//! Feeds damaged input to all that reads untrusted bytes. `docs/contributing.md` tells how to run it.
//!
//! Each target is one test. As a rule it tries a fixed series of mutations; under `cargo xtask fuzz`,
//! libFuzzer chooses them.

mod btf;
pub mod budget;
mod elf;
mod findings;
mod guided;
mod history;
mod labels;
mod mutations;
pub mod samples;
pub mod tampering;
mod unwind;

/// Panics if an invariant breaks. True if the input got past the first checks.
type Attempt = Box<dyn FnMut(&[u8]) -> bool>;

/// A reader of untrusted bytes.
pub struct Target {
    /// Valid inputs.
    seeds: Vec<Vec<u8>>,
    attempt: Attempt,
}

impl Target {
    pub fn new<Seed: Into<Vec<u8>>>(
        seeds: impl IntoIterator<Item = Seed>,
        attempt: impl FnMut(&[u8]) -> bool + 'static,
    ) -> Self {
        Self { seeds: seeds.into_iter().map(Into::into).collect(), attempt: Box::new(attempt) }
    }

    fn attempt(&mut self, input: &[u8]) -> bool {
        budget::within(input.len(), || (self.attempt)(input))
    }

    fn run(mut self, cases: u32) {
        for (index, seed) in self.seeds.clone().iter().enumerate() {
            assert!(self.attempt(seed), "seed {index} is not valid");
        }
        match std::env::var("PROFILER_FUZZ") {
            Ok(arguments) => guided::run(self, &arguments),
            Err(_) => mutations::run(self, cases),
        }
    }
}

/// Asserts that a refusal can be shown to anybody.
pub fn assert_one_short_line(sentence: &str) {
    assert!(sentence.len() < 2048 && !sentence.contains(char::is_control), "{sentence:?}");
}

mod targets {
    macro_rules! targets {
        ($($name:ident: $target:path, $cases:literal;)*) => {
            $(#[test] fn $name() { $target().run($cases) })*
        };
    }

    targets! {
        btf: super::btf::target, 3000;
        cfi: super::unwind::cfi, 250;
        cgroups: super::labels::cgroups, 2000;
        containers: super::labels::containers, 2000;
        dwarf_replies: crate::symbols::fuzz::replies, 2000;
        elf: super::elf::tables, 1500;
        expressions: super::unwind::expressions, 1500;
        go: crate::runtime::fuzz::go, 600;
        history_files: super::history::files, 600;
        history_parts: super::history::parts, 3000;
        hotspot_frames: crate::runtime::fuzz::hotspot_frames, 1500;
        hotspot_tables: crate::runtime::fuzz::hotspot_tables, 60;
        instructions: super::unwind::instructions, 250;
        parameters: crate::api::fuzz::parameters, 3000;
        perf_map: crate::runtime::fuzz::perf_map, 600;
        pprof: crate::formats::tests::files::target, 3000;
        python_frames: crate::runtime::fuzz::python_frames, 1500;
        python_lines: crate::runtime::fuzz::python_lines, 2000;
        python_threads: crate::runtime::fuzz::python_threads, 1500;
        ranges: super::elf::ranges, 400;
        ruby_frames: crate::runtime::fuzz::ruby_frames, 1000;
        ruby_getters: crate::runtime::fuzz::ruby_getters, 2000;
        ruby_lines: crate::runtime::fuzz::ruby_lines, 2000;
        selectors: crate::api::fuzz::selectors, 2000;
        label_slots: super::labels::label_slots, 2000;
        symbols: super::elf::symbols, 400;
        walk: super::unwind::stacks, 1500;
    }
}
