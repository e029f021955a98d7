//! The API's parameters as flags. Their values are checked where the API checks them.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::api::Params;

/// The sets of parameters, as bits.
pub const FILTERS: u8 = 1;
pub const TIMES: u8 = 2;
pub const SUBJECT: u8 = 4;
pub const FRAMES: u8 = 8;
pub const TABLES: u8 = 16;
pub const TERMS: u8 = 32;
/// With [`TERMS`], these sets are there for the baseline too.
const OF_BASELINE: u8 = FILTERS | TIMES | SUBJECT | FRAMES;
/// Stands for the value of a flag that needs none.
const SWITCH: &str = "BOOL";

/// Each parameter's set, name, value and meaning.
#[rustfmt::skip]
const PARAMETERS: &[(u8, &str, &str, &str)] = &[
    (FILTERS, "pid", "PID,...", "These processes and their descendants"),
    (FILTERS, "tree", SWITCH, "With =false: not the descendants of --pid"),
    (FILTERS, "tid", "TID", "One thread"),
    (FILTERS, "comm", "NAME", "Processes of this name"),
    (FILTERS, "thread", "PATTERN", "Threads whose names match, such as 'worker-*'"),
    (FILTERS, "role", "ROLE", "Threads of this role, such as gc or compiler"),
    (FILTERS, "service", "NAME", "One service"),
    (FILTERS, "version", "NAME", "One version of it"),
    (FILTERS, "container", "NAME", "A container, by its name or the start of its id"),
    (FILTERS, "pod", "NAME", "A pod"),
    (FILTERS, "namespace", "NAME", "A Kubernetes namespace"),
    (FILTERS, "unit", "NAME", "A systemd unit"),
    (FILTERS, "node", "NAME", "A node"),
    (FILTERS, "label", "KEY=VALUE", "Processes with this label; may be repeated"),
    (TIMES, "since", "TIME", "From then until now, such as 10m or 23:49 [default: 30s]"),
    (TIMES, "from", "TIME", "The start, such as -10m, 23:49, '2026-01-31 23:49' or RFC 3339"),
    (TIMES, "until", "TIME", "The end, likewise"),
    (TIMES, "seconds", "N", "Record the next N seconds"),
    (TIMES, "frequency", "HZ", "With --seconds: samples per second"),
    (TIMES, "id", "ID", "A recording of the last 15 minutes again"),
    (SUBJECT, "type", "TYPE", "What to measure, such as cpu, wall or offcpu; in a file, its sample type"),
    (SUBJECT, "state", "STATE", "With wall or offcpu: running, runnable or blocked"),
    (SUBJECT, "alive", SWITCH, "With threadcreate: only threads that still live"),
    (SUBJECT, "range", "FILTER", "Only stacks with a frame in START/SIZE@PATH or SYMBOL@PATH"),
    (FRAMES, "focus", "REGEX", "Only stacks with such a frame"),
    (FRAMES, "ignore", "REGEX", "Not the stacks with such a frame"),
    (FRAMES, "hide", "REGEX", "Leave out such frames; their time goes to their callers"),
    (FRAMES, "frames", "KIND,...", "Only frames of these kinds: native, kernel or a language"),
    (FRAMES, "group", "ROOT", "Root each stack at its thread, creator, kernel, pid, role, label:KEY or none"),
    (TABLES, "invert", SWITCH, "Make the leaves the roots"),
    (TABLES, "view", "VIEW", "One table: functions, own, tree, callers, callees, lines, binaries or stacks"),
    (TABLES, "rows", "N", "The most rows of a table"),
    (TABLES, "own", "REGEX", "Which functions, files or binaries are your own code [default: a guess]"),
    (TERMS, "by", "MEASURE", "Compare seconds, cores or share [default: cores, or seconds for files]"),
    (TERMS, "per", "N", "Divide by so many requests"),
    (TERMS, "base.per", "N", "The same for the baseline"),
    (TERMS, "fail_above", "PERCENT", "Exit with 3 if the whole or a function has grown significantly, and by more"),
];

/// The parameters of `SETS` that were given.
pub struct ParameterFlags<const SETS: u8>(pub Params);

/// Each parameter of `sets`, and its flag.
fn flags(sets: u8) -> impl Iterator<Item = (String, Arg)> {
    let own = PARAMETERS.iter().filter(move |row| row.0 & sets != 0).map(|row| ("", row));
    let of_baseline = PARAMETERS.iter().filter(move |row| sets & TERMS != 0 && row.0 & OF_BASELINE != 0);
    own.chain(of_baseline.map(|row| ("base.", row))).map(|(prefix, &(set, name, value, help))| {
        let name = format!("{prefix}{name}");
        let heading = match set {
            FILTERS => "Whose samples",
            TIMES => "When",
            TERMS => "Comparing",
            _ => "What to show",
        };
        let flag = Arg::new(&name)
            .long(name.replace(['.', '_'], "-"))
            .value_name(value)
            .help(help)
            .help_heading(heading);
        let flag = match value {
            SWITCH => flag.num_args(0..=1).require_equals(true).default_missing_value("true"),
            _ => flag.allow_hyphen_values(["TIME", "PERCENT"].contains(&value)),
        };
        (name, flag.action(ArgAction::Append).hide(!prefix.is_empty()))
    })
}

/// Makes `--invert=true` of `--invert true`, in which the value would pass for a file.
pub fn join_switches(words: &mut Vec<OsString>) {
    let is_switch = |word: &str| {
        let name = word.strip_prefix("--").map(|name| name.trim_start_matches("base-"));
        PARAMETERS.iter().any(|row| Some(row.1) == name && row.2 == SWITCH)
    };
    words.dedup_by(|value, flag| {
        let is_truth = ["true", "false", "1", "0"].iter().any(|truth| value.eq_ignore_ascii_case(truth));
        (is_truth && flag.to_str().is_some_and(is_switch))
            .then(|| flag.extend([OsString::from("="), value.clone()]))
            .is_some()
    });
}

impl<const SETS: u8> Args for ParameterFlags<SETS> {
    fn augment_args(command: Command) -> Command {
        command.args(flags(SETS).map(|(_, flag)| flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const SETS: u8> FromArgMatches for ParameterFlags<SETS> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let add = |params: Params, (name, _): (String, Arg)| {
            let values = Vec::from_iter(matches.get_many::<String>(&name).into_iter().flatten().cloned());
            // As with `serve`, the flag may be repeated.
            if name.ends_with("pid") && values.len() > 1 {
                params.with(&name, [values.join(",")])
            } else {
                params.with(&name, values)
            }
        };
        Ok(Self(flags(SETS).fold(Params::default(), add)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
