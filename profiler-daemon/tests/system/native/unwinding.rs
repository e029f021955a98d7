//! Every frame is followed by its true caller.

use super::expect::{
    assert_always, assert_many, assert_nearly_all_whole, assert_never, built, chosen, has, record_script,
    with,
};
use crate::support::Scratch;

const NO_CFI: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

#[test]
fn debug_frame_serves_where_there_is_no_eh_frame() {
    // The instructions give no rule for the outermost of these frames, so it takes CFI to pass.
    let scratch = built("shapes", &format!("-g {NO_CFI}"));
    scratch.sh("objcopy --only-keep-debug --compress-debug-sections shapes split.debug
         objcopy --strip-all --add-gnu-debuglink=split.debug shapes split");
    let stacks = record_script(&scratch, "./shapes realigned; ./split realigned");
    for program in ["shapes", "split"] {
        assert_always(
            &with(&stacks, program),
            "spin",
            "main;realigned_with_alloca;realigned;with_alloca;spin",
        );
    }
}

#[test]
fn threads_reach_their_roots_with_glibc_and_musl_and_without_cfi() {
    let scratch = Scratch::new();
    let builds = [("glibc", "gcc"), ("musl", "musl-gcc"), ("musl-static", "musl-gcc -static")];
    for (name, compiler) in builds {
        scratch.sh(&format!("{compiler} -O2 {NO_CFI} -pthread $W/native/threads.c -o {name}"));
    }
    let stacks = record_script(&scratch, "./glibc; ./musl; ./musl-static");
    for (name, _) in builds {
        let stacks = with(&stacks, name);
        assert_nearly_all_whole(&stacks);
        assert_many(&stacks, "main;sort;...;compare");
        assert_many(&stacks, "worker;sort;...;compare");
    }
}

#[test]
fn function_that_ends_in_a_call_is_not_taken_for_its_neighbour() {
    for cfi in ["", NO_CFI] {
        let scratch = built(
            "shapes",
            &format!("-fno-toplevel-reorder -fno-reorder-functions -falign-functions=1 {cfi}"),
        );
        assert_always(&scratch.record("./shapes noreturn"), "spin", "main;ends_in_call;never_returns;spin");
    }
}

#[test]
fn signal_handlers_lead_to_the_interrupted_code() {
    for compiler in ["gcc", "musl-gcc"] {
        let scratch = Scratch::new();
        scratch.sh(&format!("{compiler} -O2 $W/native/signals.c -o signals"));
        let stacks = scratch.record("./signals");
        for caller in ["on_own_stack", "on_signal_stack"] {
            assert_many(&stacks, &format!("main;{caller};...;first_handler;spin"));
            assert_many(&stacks, &format!("main;{caller};...;first_handler;...;second_handler;spin"));
        }
        assert_always(&stacks, "fault_handler", "main;faults_at_once;*;fault_handler");
        assert_always(&stacks, "spin", "main");
    }
}

#[test]
fn fiber_is_whole_at_its_first_function() {
    // The frame between the process and the fiber is the C library's, for the fiber to return to.
    assert_always(&built("shapes", "").record("./shapes fiber"), "spin", "shapes;*;fiber;spin");
}

#[test]
fn realigned_frames_and_alloca_are_crossed() {
    let stacks = built("shapes", "").record("./shapes realigned");
    assert_always(&stacks, "spin", "main;realigned_with_alloca;realigned;with_alloca;spin");
}

#[test]
fn plt_stub_is_named_and_has_its_caller() {
    for flags in ["-Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt", "-fuse-ld=lld", "-fuse-ld=mold"] {
        let stacks = built("shapes", &format!("-fno-builtin {flags}")).record("./shapes plt");
        // How many samples fall on a stub's one jump depends on the processor.
        let stubs = chosen(&stacks, |stack| {
            stack.iter().any(|frame| frame.ends_with("plt") && frame.starts_with("labs"))
        });
        assert_eq!(
            with(&stubs, "_start;...;main;call_import;labs@plt").count(&[]),
            stubs.count(&[]),
            "{stubs}"
        );
        assert!(with(&stacks, "call_import;shapes+0x*").0.is_empty(), "{flags}:\n{stacks}");
        assert_nearly_all_whole(&stacks);
    }
}

#[test]
fn lazy_binding_has_its_caller() {
    // With this variable the loader resolves the import anew at every call.
    let stacks = built("shapes", "-fno-builtin -Wl,-z,lazy").record("env LD_BIND_NOT=1 ./shapes plt");
    assert_many(&stacks, "main;call_import;*;*");
    assert_nearly_all_whole(&stacks);
}

#[test]
fn vdso_has_its_caller() {
    let stacks = built("shapes", "").record("./shapes vdso");
    assert_many(&stacks, "main;read_clock;clock_gettime;*");
    // With a namesake in the vDSO, the C library's function would get its file added to its name.
    assert_never(&stacks, "clock_gettime (*");
    assert_nearly_all_whole(&stacks);
}

#[test]
fn generated_code_keeps_its_share_and_its_callers() {
    let stacks = built("generated", "").record("./generated");
    stacks.assert_time(&["main", "compiled"], 0.3);
    stacks.assert_time(&["main", "enter_loop", "[generated code]"], 0.3);
    assert_always(&stacks, "callback", "main;enter_caller;[generated code];callback");
}

#[test]
fn no_stack_has_an_impossible_edge() {
    for flags in ["", "-fno-omit-frame-pointer", NO_CFI, &format!("-O0 -fno-omit-frame-pointer {NO_CFI}")] {
        let stacks = built("edges", flags).record("./edges");
        assert_nearly_all_whole(&stacks);
        for side in ["left", "right"] {
            let mut path = String::from("main");
            for depth in 1..=3 {
                let function = format!("{side}_{depth}");
                path = format!("{path};{function}");
                let wrong = chosen(&stacks, |stack| has(stack, &function) && !has(stack, &path));
                assert!(wrong.0.is_empty(), "{flags}:\n{wrong}");
            }
        }
    }
}

#[test]
fn rule_that_goes_on_for_ever_ends_as_a_cut_stack() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -pthread $W/endless_rule.c -o endless");
    scratch.record("./endless").assert_time(&["[incomplete: bad frame]", "own_caller"], 0.3);
}
