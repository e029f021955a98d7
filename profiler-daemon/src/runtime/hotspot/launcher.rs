//! Finds the jar, main class or module in the command line of `java`.

use crate::runtime::command_line::{Launcher, file_name};

pub const LAUNCHER: Launcher = Launcher { names: &["java"], program };

/// The `java` launcher's options whose value is the next argument.
const WITH_VALUE: [&str; 17] = [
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

/// Its long options that have no value.
const FLAGS: [&str; 4] =
    ["--enable-preview", "--show-version", "--show-module-resolution", "--disable-@files"];

fn program<'a>(mut arguments: &mut dyn Iterator<Item = &'a str>) -> Option<&'a str> {
    // A file of arguments may name the main class, and what follows is then the program's.
    let mut is_certain = true;
    loop {
        match arguments.next()? {
            "-jar" => {
                let is_archive = |name: &&str| name.ends_with(".jar") || name.ends_with(".war");
                let jar = (&mut arguments).find(|it| !it.starts_with("-X") && !it.starts_with("-D"));
                return jar.map(file_name).filter(is_archive);
            }
            "-m" | "--module" => return arguments.next().filter(|_| is_certain),
            option if WITH_VALUE.contains(&option) => _ = arguments.next(),
            option if option.starts_with("--module=") => {
                return option.strip_prefix("--module=").filter(|_| is_certain);
            }
            // An unknown option may have the next argument as its value.
            option if option.starts_with("--") => {
                is_certain &= option.contains('=') || FLAGS.contains(&option)
            }
            option if option.starts_with('-') => {}
            file if file.starts_with('@') => is_certain = false,
            source if source.ends_with(".java") => return is_certain.then(|| file_name(source)),
            class => return is_certain.then_some(class),
        }
    }
}
