//! C programs: with glibc and musl, with and without pointer authentication.

#[allow(dead_code)]
#[path = "../system/native/expect.rs"]
pub mod expect;

use self::expect::{assert_always, assert_nearly_all_whole, assert_never, chosen, with};
use crate::watch::{Watched, record};

/// Runs `script` with each of `builds` as `$build`. For each triple, the stacks of that program which have the part must
/// be whole, and have the pattern.
fn assert_in_builds(builds: &[&str], script: &str, expected: &[[&str; 3]]) {
    for build in builds {
        let pairs =
            expected.iter().map(|[program, part, pattern]| (format!("{program}.*;...;{part}"), pattern));
        Watched::repeating(&format!("build={build}; {script}")).assert_true("", 0.0, &Vec::from_iter(pairs));
    }
}

fn assert_threads_signals_and_vdso(builds: &[&str]) {
    assert_in_builds(
        builds,
        "threads.$build; signals.$build; shapes.$build vdso",
        &[
            ["threads", "compare", "sort;...;compare"],
            ["threads", "main;sort", "*;*;main;sort"],
            ["threads", "worker", "*;worker"],
            ["signals", "spin", "main"],
            ["signals", "on_own_stack;...;first_handler;spin", "main;on_own_stack;raise;...;first_handler"],
            [
                "signals",
                "on_signal_stack;...;first_handler;spin",
                "main;on_signal_stack;raise;...;first_handler",
            ],
            ["signals", "second_handler", "main;on_*;...;first_handler;raise;...;second_handler"],
            ["signals", "fault_handler", "main;faults_at_once;*;fault_handler"],
            ["shapes", "read_clock;...;__kernel_clock_gettime", "main;read_clock;*;__kernel_clock_gettime"],
        ],
    );
}

#[test]
fn threads_signal_handlers_and_the_vdso_have_their_true_callers() {
    assert_threads_signals_and_vdso(&["gnu", "gnupac", "musl", "muslpac"]);
    assert_in_builds(
        &["gnu"],
        "signals.gnu",
        &[["signals", "fault_handler", "__kernel_rt_sigreturn;fault_handler"]],
    );
}

#[test]
#[ignore = "long"]
fn so_they_have_without_cfi_and_frame_pointers() {
    assert_threads_signals_and_vdso(&["bare"]);
}

#[test]
#[ignore = "long"]
fn sve_state_leaves_signal_frames_whole_and_cuts_frames_that_spill_it() {
    for bytes in [16, 64, 256] {
        let stacks = record(&format!("vectors.gnu {bytes}"));
        assert_always(&stacks, "handler;spin", "main;faults;*;handler");
        let marked = with(&stacks, "vectors.gnu;[incomplete: no unwind rule];spills;works").count(&[]);
        assert!(marked >= 50 && marked == stacks.count(&["works"]), "{stacks}");
    }
}

#[test]
#[ignore = "long"]
fn no_stack_has_an_impossible_edge() {
    assert_in_builds(
        &["gnu", "gnupac", "musl", "muslpac", "bare"],
        "edges.$build; shapes.$build realigned; shapes.$build noreturn",
        &[
            ["edges", "left_1", "main;left_1"],
            ["edges", "left_2", "main;left_1;left_2"],
            ["edges", "left_3", "main;left_1;left_2;left_3"],
            ["edges", "right_3", "main;right_1;right_2;right_3"],
            ["shapes", "with_alloca", "main;realigned_with_alloca;realigned;with_alloca"],
            ["shapes", "never_returns;spin", "main;ends_in_call;never_returns;spin"],
        ],
    );
}

#[test]
#[ignore = "long"]
fn fibers_lazy_binding_generated_code_and_return_probes_leave_stacks_whole() {
    assert_in_builds(
        &["gnupac"],
        "shapes.$build fiber; LD_BIND_NOT=1 shapes.$build plt; generated.$build; tampered.$build probes",
        &[
            ["shapes", "fiber", "shapes.gnupac;*;fiber"],
            ["shapes", "call_import;*;*", "_start;...;main;call_import"],
            ["generated", "enter_loop;[generated code]", "main;enter_loop;[generated code]"],
            ["generated", "callback", "main;enter_caller;[generated code];callback"],
            ["tampered", "spin", "_start;...;main;outer;middle;inner;spin"],
        ],
    );
}

const SQL: &str =
    "create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < $rows)
        select i, hex(randomblob(12)) as word, sqrt(i) as root from n;
    create index words on t(word);
    select count(*), sum(a.root) from t a join t b using (word) where a.word like '%A%';";

#[test]
fn sqlite_is_whole() {
    assert_nearly_all_whole(&record(&format!("rows=80000; sqlite3 data.db \"{SQL}\"")));
}

#[test]
#[ignore = "long"]
fn xz_openssl_and_a_shell_are_whole() {
    for script in [
        "seq 300000 >numbers; xz -T2 --block-size=500k <numbers >out; xz -d <out >back",
        "head -c 100M /dev/zero | openssl sha512; openssl speed -seconds 1 aes-256-cbc rsa2048 ecdsap256 2>&1",
        "for turn in $(seq 100); do ls -l /usr/bin | sort | wc; done",
    ] {
        assert_nearly_all_whole(&record(script));
    }
}

/// A whole program of 32-bit Arm: `b .`
fn program_of_32_bits() -> Vec<u8> {
    const BASE: u32 = 0x1_0000;
    let header =
        [0x464c_457f, 0x0001_0101, 0, 0, 0x0028_0002, 1, BASE + 84, 52, 0, 0x0500_0000, 0x0020_0034, 1, 0];
    let segment = [1, 0, BASE, BASE, 88, 88, 5, BASE];
    header.iter().chain(&segment).chain(&[0xeaff_fffe]).flat_map(|word: &u32| word.to_le_bytes()).collect()
}

#[test]
fn other_architectures_get_a_marker_and_no_caller() {
    std::fs::write("/tmp/arm32", program_of_32_bits()).unwrap();
    let stacks = record("foreign.gnu; chmod +x /tmp/arm32; timeout 0.3 /tmp/arm32 || true");
    for (program, marker) in
        [("foreign.gnu", "[incomplete: other architecture]"), ("arm32", "[incomplete: 32-bit code]")]
    {
        let marked = chosen(&stacks, |it| it.len() == 3 && it[..2] == [program, marker]);
        assert!(marked.count(&[]) >= 20, "{program}:\n{stacks}");
    }
    assert_never(&stacks, "main;count");
    assert_never(&stacks, "main;foreign-copy*");
}
