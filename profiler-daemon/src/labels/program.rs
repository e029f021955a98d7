//! Finds the jar, main class, script or module in a runtime's command line.
//!
//! The other arguments hold secrets. So wherever an argument may be something else, nothing is found.

/// The `java` launcher's options whose value is the next argument.
const JAVA_WITH_VALUE: [&str; 17] = [
    "-cp",
    "-classpath",
    "--class-path",
    "-p",
    "--module-path",
    "--upgrade-module-path",
    "--add-modules",
    "--enable-native-access",
    "--limit-modules",
    "--add-exports",
    "--add-opens",
    "--add-reads",
    "--patch-module",
    "--describe-module",
    "-d",
    "--source",
    "--enable-final-field-mutation",
];

/// How the long options begin that take the program's text in place of a file, less one dash.
const INLINE: [&str; 4] = ["-eval", "-print", "-run", "-process-"];

/// A runtime whose options are too many to know, and whose programs are told by their extensions.
struct Runtime {
    names: &'static [&'static str],
    extensions: &'static [&'static str],
    /// The short options that take the program's text in place of a file.
    inline: &'static str,
    /// The options whose value is the next argument, and may be a script.
    with_value: &'static [&'static str],
}

const RUNTIMES: [Runtime; 5] = [
    Runtime {
        names: &["node", "nodejs"],
        extensions: &["js", "mjs", "cjs", "ts"],
        inline: "ep",
        with_value: &["-r", "--require", "--import", "--loader", "--experimental-loader"],
    },
    Runtime { names: &["ruby"], extensions: &["rb"], inline: "e", with_value: &["-r", "-I", "-C"] },
    Runtime { names: &["php"], extensions: &["php", "phar"], inline: "rRBES", with_value: &["-d", "-c"] },
    Runtime { names: &["perl"], extensions: &["pl"], inline: "eE", with_value: &["-I"] },
    Runtime {
        names: &["dotnet"],
        extensions: &["dll"],
        inline: "",
        with_value: &["--depsfile", "--runtimeconfig"],
    },
];

/// What a runtime runs, from arguments that each end in a zero byte. None for any other program.
pub fn of(command_line: &[u8]) -> Option<&str> {
    let whole = command_line.split_inclusive(|&byte| byte == 0).map_while(|it| it.strip_suffix(b"\0"));
    let mut arguments = whole.map_while(|it| std::str::from_utf8(it).ok());
    match without_version(file_name(arguments.next()?)) {
        "java" => java(arguments),
        "python" | "pypy" => python(arguments),
        runtime => RUNTIMES.iter().find(|it| it.names.contains(&runtime))?.script(arguments),
    }
}

/// `python` for `python3.13t` and `java` for `java-21`, but all of `node-exporter`.
fn without_version(name: &str) -> &str {
    let (stem, version) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
    let is_version =
        version.trim_end_matches(['d', 'm', 't']).chars().all(|c| c.is_ascii_digit() || c == '.');
    if is_version && !version.is_empty() { stem.trim_end_matches('-') } else { name }
}

fn java<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // A file of arguments may name the main class, and what follows is then the program's.
    let mut is_certain = true;
    loop {
        match arguments.next()? {
            "-jar" => {
                let is_archive = |name: &&str| name.ends_with(".jar") || name.ends_with(".war");
                let jar = arguments.find(|it| !it.starts_with("-X") && !it.starts_with("-D"));
                return jar.map(file_name).filter(is_archive);
            }
            "-m" | "--module" => return arguments.next().filter(|_| is_certain),
            option if JAVA_WITH_VALUE.contains(&option) => _ = arguments.next(),
            option if option.starts_with("--module=") => {
                return option.strip_prefix("--module=").filter(|_| is_certain);
            }
            option if option.starts_with('-') => {}
            file if file.starts_with('@') => is_certain = false,
            source if source.ends_with(".java") => return is_certain.then(|| file_name(source)),
            class => return is_certain.then_some(class),
        }
    }
}

fn python<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Option<&'a str> {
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

impl Runtime {
    fn script<'a>(&self, mut arguments: impl Iterator<Item = &'a str>) -> Option<&'a str> {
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

fn file_name(path: &str) -> &str {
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
        ("java -jar -Xmx1g /srv/shop.jar", "shop.jar"),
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
