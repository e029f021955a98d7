//! Names that a target chose stay text, in every format.

use crate::support::dialogue::AT_TEST_RATE;
use crate::support::replies::{FORMATS, shares_by_name};
use crate::support::{Daemon, Scratch, Target};

/// The kernel keeps 15 bytes, which end inside the last character.
const PROGRAM_NAME: &str = "<i>a;b\n\"&xxxxxé";

#[test]
fn separators_markup_and_broken_characters_leave_every_format_valid() {
    let scratch = Scratch::with_workloads(&["split"]);
    scratch.sh(r#"objcopy split odd --redefine-sym "heavy=$(printf '<script>f;g\n\033[2J]]>&')" \
        --redefine-sym light=größe_计算 --redefine-sym "spin=$(printf 'cut\303')""#);
    std::fs::rename(scratch.path("odd"), scratch.path(PROGRAM_NAME)).unwrap();
    let mut target = Target::start(&scratch, "exec ./'<'*");
    target.ask("0");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    target.ask("0.5");

    for (format, _) in FORMATS {
        let shares = shares_by_name(format, &daemon.get(&format!("/profile?format={format}")).1);
        let separator = if matches!(format, "folded" | "svg") { ':' } else { ';' };
        let process = format!(r#"<i>a{separator}b\n"&xxxxx"#);
        // A symbol that is not UTF-8 is replaced by the file's name and an offset.
        let stand_ins = shares.iter().filter(|(name, _)| name.starts_with(&format!("{process}é+0x")));
        assert!(stand_ins.map(|(_, share)| share).sum::<f64>() > 0.9, "{format}: {shares:#?}");
        for (name, share) in [
            (process, 1.0),
            (format!(r"<script>f{separator}g\n\u{{1b}}[2J]]>&"), 0.7),
            ("größe_计算".to_owned(), 0.3),
        ] {
            let found = shares.get(&name).copied().unwrap_or(0.0);
            assert!((found - share).abs() < 0.08, "{format}: {name} in {shares:#?}");
        }
    }
    let whole_name: String = form_urlencoded::byte_serialize(PROGRAM_NAME.as_bytes()).collect();
    assert_eq!(daemon.process_rows(&format!("comm={whole_name}"))[0]["pid"], target.pid());
}
