//! C programs: with glibc and musl, with and without pointer authentication.

#[allow(dead_code)]
#[path = "../system/native/expect.rs"]
pub mod expect;

use self::expect::{assert_always, assert_many, assert_nearly_all_whole, assert_never, chosen, has, with};
use crate::record;
use crate::support::Stacks;

/// `bare` has neither CFI nor frame pointers.
const BUILDS: [&str; 5] = ["gnu", "gnupac", "musl", "muslpac", "bare"];

/// Profiles each of `commands`, in which `$build` is that of the program, and gives `check` the stacks of each build.
fn for_each_build(commands: &str, check: impl Fn(&dyn Fn(&str) -> Stacks)) {
    let stacks = record(&format!("for build in {}; do {commands}; done", BUILDS.join(" ")));
    for build in BUILDS {
        println!("{build}");
        check(&|program| with(&stacks, &format!("{program}.{build}")));
    }
}

#[test]
fn threads_signal_handlers_and_the_vdso_have_their_true_callers() {
    for_each_build("threads.$build; signals.$build; shapes.$build vdso", |of| {
        assert_always(&of("threads"), "compare", "sort;...;compare");
        assert_many(&of("threads"), "worker;sort;...;compare");
        assert_many(&of("threads"), "main;sort;...;compare");
        for caller in ["on_own_stack", "on_signal_stack"] {
            assert_many(&of("signals"), &format!("main;{caller};...;first_handler;spin"));
            assert_many(&of("signals"), &format!("main;{caller};...;first_handler;...;second_handler;spin"));
        }
        assert_always(&of("signals"), "fault_handler", "main;faults_at_once;*;fault_handler");
        assert_always(&of("signals"), "spin", "main");
        assert_always(
            &of("shapes"),
            "read_clock;...;__kernel_clock_gettime",
            "main;read_clock;*;__kernel_clock_gettime",
        );
    });
}

#[test]
#[ignore = "long"]
fn no_stack_has_an_impossible_edge() {
    for_each_build("edges.$build; shapes.$build realigned; shapes.$build noreturn", |of| {
        assert_always(
            &of("shapes"),
            "with_alloca;spin",
            "main;realigned_with_alloca;realigned;with_alloca;spin",
        );
        assert_always(&of("shapes"), "never_returns;spin", "main;ends_in_call;never_returns;spin");
        for side in ["left", "right"] {
            let mut path = String::from("main");
            for depth in 1..=3 {
                let function = format!("{side}_{depth}");
                path = format!("{path};{function}");
                let wrong = chosen(&of("edges"), |stack| has(stack, &function) && !has(stack, &path));
                assert!(wrong.0.is_empty(), "{wrong}");
            }
            assert_many(&of("edges"), &format!("main;{side}_1"));
        }
    });
}

#[test]
#[ignore = "long"]
fn fibers_lazy_binding_generated_code_and_return_probes_leave_stacks_whole() {
    let stacks = record(
        "shapes.gnu fiber; LD_BIND_NOT=1 shapes.gnupac plt; generated.gnu; tampered.gnupac probes </dev/null",
    );
    assert_always(&with(&stacks, "shapes.gnu"), "spin", "shapes.gnu;*;fiber;spin");
    assert_always(&with(&stacks, "shapes.gnupac"), "call_import", "_start;...;main;call_import");
    assert_many(&stacks, "main;enter_loop;[generated code]");
    assert_always(&stacks, "callback", "main;enter_caller;[generated code];callback");
    assert_always(&with(&stacks, "tampered.gnupac"), "spin", "_start;...;main;outer;middle;inner;spin");
}

const SQL: &str =
    "create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < $rows)
        select i, hex(randomblob(12)) as word, sqrt(i) as root from n;
    create index words on t(word);
    select count(*), sum(a.root) from t a join t b using (word) where a.word like '%A%';";

#[test]
fn sqlite_is_whole() {
    assert_nearly_all_whole(&record(&format!("rows=40000; sqlite3 data.db \"{SQL}\"")));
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
    let stacks = record("foreign.gnu; chmod +x /tmp/arm32; timeout 0.5 /tmp/arm32 || true");
    for program in ["foreign.gnu", "arm32"] {
        let marked = chosen(&stacks, |it| it.len() == 3 && it[..2] == [program, "[incomplete: unsupported]"]);
        assert!(marked.count(&[]) >= 50, "{program}:\n{stacks}");
    }
    assert_never(&stacks, "main;count");
    assert_never(&stacks, "main;foreign-copy*");
}
