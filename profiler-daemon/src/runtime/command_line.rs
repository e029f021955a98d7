//! Finds the jar, main class, script or module in a runtime's command line.
//!
//! The other arguments hold secrets. So wherever an argument may be something else, nothing is found.

use super::LOADERS;

/// The commands that start one runtime.
pub struct Launcher {
    /// Their names, without a version.
    pub names: &'static [&'static str],
    /// Finds the program among their arguments.
    pub program: for<'a> fn(&mut dyn Iterator<Item = &'a str>) -> Option<&'a str>,
}

/// How the long options begin that take the program's text in place of a file, less one dash.
const INLINE: [&str; 4] = ["-eval", "-print", "-run", "-process-"];

/// The command line of a runtime whose options are too many to know, and whose programs are told by their extensions.
pub(super) struct Syntax {
    pub names: &'static [&'static str],
    pub extensions: &'static [&'static str],
    /// The short options that take the program's text in place of a file.
    pub inline: &'static str,
    /// The options whose value is the next argument, and may be a script.
    pub with_value: &'static [&'static str],
}

/// The runtimes that have no loader.
const OTHERS: [Syntax; 4] = [
    Syntax {
        names: &["node", "nodejs"],
        extensions: &["js", "mjs", "cjs", "ts"],
        inline: "ep",
        with_value: &["-r", "--require", "--import", "--loader", "--experimental-loader"],
    },
    Syntax { names: &["php"], extensions: &["php", "phar"], inline: "rRBES", with_value: &["-d", "-c"] },
    Syntax { names: &["perl"], extensions: &["pl"], inline: "eE", with_value: &["-I"] },
    Syntax {
        names: &["dotnet"],
        extensions: &["dll"],
        inline: "",
        with_value: &["--depsfile", "--runtimeconfig"],
    },
];

/// What a runtime runs, from arguments that each end in a zero byte. None for any other program.
pub fn of(command_line: &[u8]) -> Option<&str> {
    let whole = command_line.split_inclusive(|&byte| byte == 0).map_while(|it| it.strip_suffix(b"\0"));
    let mut last = "";
    let mut arguments = whole.map_while(|it| std::str::from_utf8(it).ok()).inspect(|it| last = *it);
    let name = without_version(file_name(arguments.next()?));
    let program = match launchers().find(|it| it.names.contains(&name)) {
        Some(launcher) => (launcher.program)(&mut arguments),
        None => OTHERS.iter().find(|it| it.names.contains(&name))?.script(&mut arguments),
    }?;
    // Wrong quotes and rewritten titles join several arguments into one.
    (!last.contains(char::is_whitespace) && !last.contains("://") && !program.contains('='))
        .then_some(program)
}

/// Whether `executable` is named like a runtime's. Any other program can claim to be one in its first argument.
pub fn may_be_launcher(executable: &str) -> bool {
    let mut names = launchers().flat_map(|it| it.names).chain(OTHERS.iter().flat_map(|it| it.names));
    names.any(|name| file_name(executable).contains(name))
}

fn launchers() -> impl Iterator<Item = &'static Launcher> {
    LOADERS.into_iter().filter_map(|it| it.launcher.as_ref())
}

/// `python` for `python3.13t` and `java` for `java-21`, but all of `node-exporter`.
fn without_version(name: &str) -> &str {
    let (stem, version) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
    let is_version =
        version.trim_end_matches(['d', 'm', 't']).chars().all(|c| c.is_ascii_digit() || c == '.');
    if is_version && !version.is_empty() { stem.trim_end_matches('-') } else { name }
}

impl Syntax {
    /// The script among `arguments`.
    pub fn script<'a>(&self, arguments: &mut dyn Iterator<Item = &'a str>) -> Option<&'a str> {
        // Whether an option has come that might take the next argument.
        let mut is_doubtful = false;
        loop {
            let argument = arguments.next()?;
            match argument.strip_prefix('-') {
                Some(_) if self.with_value.contains(&argument) => _ = arguments.next(),
                Some("") => return None,
                Some(long) if INLINE.iter().any(|option| long.starts_with(option)) => return None,
                Some(short) if !short.starts_with('-') && short.contains(|c| self.inline.contains(c)) => {
                    return None;
                }
                Some(option) => is_doubtful |= !option.contains('='),
                None if argument == "exec" && self.names == ["dotnet"] => {}
                None => {
                    let is_script =
                        argument.rsplit_once('.').is_some_and(|it| self.extensions.contains(&it.1));
                    return (is_script || !is_doubtful).then(|| file_name(argument));
                }
            }
        }
    }
}

/// The last part of `path`.
pub(super) fn file_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn found(line: &str) -> Option<String> {
        of((line.replace(' ', "\0") + "\0").as_bytes()).map(String::from)
    }

    const KNOWN: [(&str, &str); 12] = [
        ("/jdk/bin/java -Dkey=SECRET -cp a.jar:b.jar shop.Main", "shop.Main"),
        ("java --enable-preview -jar -Xmx1g /srv/shop.jar", "shop.jar"),
        ("java @options -jar shop.jar", "shop.jar"),
        ("java -p mods -m shop/shop.Main", "shop/shop.Main"),
        ("java --source 21 src/Shop.java", "Shop.java"),
        ("python3.13t -uX dev -Wignore /srv/shop.py", "shop.py"),
        ("python -Bm http.server", "http.server"),
        ("python3 -mshop", "shop"),
        ("node -r ./trace.js --perf-basic-prof shop.js", "shop.js"),
        ("ruby3.1 bin/rails", "rails"),
        ("php -d key=SECRET artisan", "artisan"),
        ("dotnet exec shop.dll", "shop.dll"),
    ];

    #[test]
    fn other_arguments_are_never_taken_for_the_program() {
        for line in [
            "java @options SECRET",
            "java --password SECRET Main",
            "java -D key=SECRET Main",
            "ruby -e SECRET a.rb",
            "ruby -W0 -ne SECRET",
            "node --db https://me:SECRET@host/SECRET.js a.js",
            "python -c SECRET a.py",
            "python -Ic SECRET",
            "python - SECRET",
            "node -e SECRET a.js",
            "node --title SECRET a.js",
            "perl -ne SECRET a.pl",
            "mysql SECRET",
            "node-agent SECRET",
            "python3-worker SECRET",
            "python --password SECRET",
            "php --run=f(); SECRET",
        ] {
            assert_eq!(found(line), None, "{line}");
        }
        assert_eq!(of(b"python\0cut_sho"), None);
        assert_eq!(of(b"python\0a.py --key /SECRET\0"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn program_is_found_whatever_follows_it(rest in "( (-jar|-m|-c|-e|-|@|a.js|é|-é))*") {
            for (line, program) in KNOWN {
                prop_assert_eq!(found(&format!("{line}{rest}")), Some(program.to_owned()));
            }
            for runtime in ["java", "python", "node"] {
                found(&format!("{runtime}{rest}"));
            }
        }
    }
}
