//! The config file. Its values become the defaults of the flags, so every flag is a key, is checked by the
//! same parser, and yields to the flag itself and to its variable.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use clap::{Arg, ArgAction, Command};
use toml::{Spanned, Value};

use super::history_flags::is_no_folder;
use crate::text_file::{self, line_at};

/// Gives the flags of `command` the values in the file at `path`.
pub fn apply(path: &Path, command: Command) -> Result<Command> {
    let text = text_file::read(path, "--config")?;
    let folder = path.parent().unwrap_or(path);
    apply_text(&text, folder, command).map_err(|error| anyhow!("{}, {error}", path.display()))
}

fn apply_text(text: &str, folder: &Path, mut command: Command) -> Result<Command> {
    let table: BTreeMap<Spanned<String>, Value> =
        toml::from_str(text).map_err(|error| syntax_error(text, &error, &command))?;
    let mut entries: Vec<_> = table.into_iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut lines = BTreeMap::new();
    for (key, value) in entries {
        let (line, key) = (line_at(text.as_bytes(), key.span().start), key.into_inner());
        let Some(flag) = flag_of(&command, &key) else {
            let known: Vec<_> = flags(&command).filter_map(Arg::get_long).collect();
            bail!("line {line}: unknown key `{key}`: expected {}", known.join(", "));
        };
        let id = flag.get_id().clone();
        if let Some(earlier) = lines.insert(id.clone(), line) {
            bail!("line {line}: `{key}` is already set in line {earlier}: remove one");
        }
        let values =
            values_for(flag, value, folder).map_err(|fault| anyhow!("line {line}: `{key}`: {fault}"))?;
        command = command.mut_arg(id, |flag| flag.default_values(values));
    }
    Ok(command)
}

fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|flag| flag.get_id() != "config")
}

fn flag_of<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    let name = key.trim().to_ascii_lowercase().replace('_', "-");
    flags(command).find(|flag| flag.get_long() == Some(&name))
}

/// The parser's own report quotes the line, which may hold a secret.
fn syntax_error(text: &str, error: &toml::de::Error, command: &Command) -> anyhow::Error {
    let line = line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
    let key = text.lines().nth(line - 1).and_then(|line| line.split(['=', ':']).next());
    let named = key.filter(|key| flag_of(command, key).is_some()).map(|key| format!(" `{}`:", key.trim()));
    let (named, fault) = (named.unwrap_or_default(), error.message());
    anyhow!("line {line}:{named} {fault}: write each key once, as in history = \"24h\"")
}

fn values_for(flag: &Arg, value: Value, folder: &Path) -> Result<Vec<OsString>> {
    let takes =
        |kind: &str| flag.get_value_names().is_some_and(|names| names.iter().any(|name| name == kind));
    let items = match value {
        Value::Table(pairs) if takes("KEY=VALUE") => {
            let text = |value: Value| match value {
                Value::String(text) => Ok(text),
                other => Err(anyhow!("expected text in quotes, but found: {}", other.type_str())),
            };
            pairs
                .into_iter()
                .map(|(key, value)| Ok(format!("{key}={}", text(value)?).into()))
                .collect::<Result<_>>()?
        }
        Value::Array(items) if matches!(flag.get_action(), ArgAction::Append) => items,
        Value::Array(_) => bail!("expected one value, not a list"),
        single => vec![single],
    };
    let is_path = |text: &str| takes("FILE") || (takes("DIR") && !is_no_folder(text.as_ref()));
    let convert = |item| {
        let text = match item {
            Value::String(text) => text,
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            Value::Boolean(truth) => truth.to_string(),
            other => bail!("expected text, a number, true or false, but found: {}", other.type_str()),
        };
        check(flag, &text)?;
        // A daemon's working folder is rarely the one that the file's author had in mind.
        Ok(if is_path(&text) { folder.join(text).into() } else { text.into() })
    };
    items.into_iter().map(convert).collect()
}

/// Runs the flag's parser, which clap offers only as part of a command.
fn check(flag: &Arg, text: &str) -> Result<()> {
    let value = Arg::new("value")
        .value_parser(flag.get_value_parser().clone())
        .value_delimiter(flag.get_value_delimiter());
    match Command::new("check").arg(value).try_get_matches_from(["check", "--", text]) {
        Ok(_) => Ok(()),
        Err(_) if !flag.get_action().takes_values() => bail!("expected true or false"),
        Err(error) => bail!(error.source().map_or("expected a value".to_owned(), ToString::to_string)),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::{Args, FromArgMatches};

    use super::*;
    use crate::cli::arguments::Serve;
    use crate::model::Pid;

    fn serve(text: &str, flags: &[&str]) -> Result<Serve> {
        let command = Serve::augment_args(Command::new("serve").no_binary_name(true));
        let matches = apply_text(text, Path::new("/etc/p"), command)?.try_get_matches_from(flags)?;
        Ok(Serve::from_arg_matches(&matches)?)
    }

    #[test]
    fn each_kind_of_value_reaches_its_flag() {
        let text = "pid = [1, '2,3']\r\nhistory = '5m'\r\nMax_Frequency = 500\r\nno-hooks = true\r\n\
                    token-file = 'token'\r\ncgroup = 'a,b'\r\nlisten = 7\r\n";
        let serve = serve(text, &[]).unwrap();
        assert_eq!(serve.pid, [1, 2, 3].map(Pid));
        assert_eq!((serve.store.history, serve.max_frequency), (Some(Duration::from_mins(5)), 500));
        assert_eq!((serve.hooks.no_hooks, serve.listen.port(), serve.frequency), (true, 7, 97));
        assert_eq!(serve.token_file.unwrap(), Path::new("/etc/p/token"));
        assert_eq!(serve.cgroup, [Path::new("a,b")]);
    }

    #[test]
    fn data_dir_is_relative_to_the_file_unless_it_is_none() {
        let folder = |text| serve(text, &[]).unwrap().store.folder.path(false);
        assert_eq!(folder("data-dir = 'history'").unwrap(), Path::new("/etc/p/history"));
        assert_eq!([folder("data-dir = 'none'"), folder("data_dir = ' None'")], [None, None]);
    }

    #[test]
    fn labels_are_a_list_or_a_table() {
        for text in
            ["label = ['a=1', 'b = x y']", "label = { a = '1', b = 'x y' }", "[label]\na = '1'\nb = 'x y'"]
        {
            let fixed = serve(text, &[]).unwrap().labels.settings().unwrap().fixed;
            assert_eq!(fixed.iter().collect::<Vec<_>>(), [("a", "1"), ("b", "x y")], "{text}");
        }
    }

    #[test]
    fn flag_replaces_the_whole_list() {
        assert_eq!(serve("pid = [1, 2]", &["--pid", "3"]).unwrap().pid, [Pid(3)]);
    }

    #[test]
    fn error_names_the_key_and_the_line() {
        for (line, words) in [
            ("frequency = 0", "`frequency`: expected a whole number"),
            ("frequency = [1]", "`frequency`: expected one value"),
            ("pid = [1, -2]", "`pid`: expected a process id"),
            ("no-hooks = 'perhaps'", "`no-hooks`: expected true or false"),
            ("tls-key = ''", "`tls-key`: expected a value"),
            ("history = 24h", "`history`: "),
            ("max-frequency = 2", "`max-frequency`: duplicate"),
            ("max_frequency = 2", "`max_frequency` is already set in line 2"),
            ("token = 'hunter2'", "unknown key `token`: expected listen"),
            ("config = 'other.toml'", "unknown key `config`"),
            ("[serve]", "unknown key `serve`"),
        ] {
            let error = serve(&format!("# é\nmax-frequency = 1\n{line}\n"), &[]).err().unwrap().to_string();
            assert!(error.starts_with(&format!("line 3: {words}")) && !error.contains("hunter2"), "{error}");
        }
    }
}
