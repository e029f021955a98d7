//! Finds the script or module in the command line of `python`.

use crate::runtime::command_line::{Launcher, file_name};

pub const LAUNCHER: Launcher = Launcher { names: &["python", "pypy"], program };

fn program<'a>(arguments: &mut dyn Iterator<Item = &'a str>) -> Option<&'a str> {
    loop {
        let argument = arguments.next()?;
        let Some(letters) = argument.strip_prefix('-') else { return Some(file_name(argument)) };
        // Letters may be joined. The first that takes a value takes the rest, or else the next argument.
        match letters.find(['c', 'm', 'W', 'X']).map(|at| letters[at..].split_at(1)) {
            _ if letters.is_empty() => return None,
            _ if letters == "-check-hash-based-pycs" => _ = arguments.next(),
            _ if letters == "-" => {}
            _ if letters.starts_with('-') => return None,
            Some(("c", _)) => return None,
            Some(("m", "")) => return arguments.next(),
            Some(("m", module)) => return Some(module),
            Some((_, "")) => _ = arguments.next(),
            _ => {}
        }
    }
}
