//! Split debug files are found in the target's own mounts, and believed only if they match.

use super::expect::{assert_always, assert_many, assert_never, record_script, with};
use crate::support::{Scratch, Stacks};

const NAMED: &str = "main;outer;inner;spin";
const NAMELESS: &str = "chain+0x*;chain+0x*;chain+0x*;chain+0x*";
/// Sets `$by_id` to the place of `chain`'s debug file in a build-id folder, and makes that folder.
const BY_ID: &str = r"by_id=usr/debug/.build-id/$(readelf -n chain | sed -n 's|.*Build ID: \(..\)|\1/|p').debug
    mkdir -p $(dirname $by_id)";

/// A stripped `chain` with a link to `chain.debug`. `stale.debug` is of a build with other names.
fn split(build_id: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "gcc -O2 -g -Wl,--build-id={build_id} $W/chain.c -o chain
         gcc -O2 -g -Wl,--build-id={build_id} -Dinner=stale $W/chain.c -o stale
         objcopy --only-keep-debug chain chain.debug
         objcopy --only-keep-debug stale stale.debug
         objcopy --strip-all --add-gnu-debuglink=chain.debug chain
         mkdir -p app usr/debug mounted"
    ));
    scratch
}

/// Runs `app/chain` as `mounted/chain`, with `usr/debug` as `/usr/lib/debug`. The profiler sees neither mount.
fn record_in_own_mounts(scratch: &Scratch, program: &str) -> Stacks {
    // A host need not have `/usr/lib/debug` to mount on, so it comes as a layer over `/usr/lib`.
    record_script(
        scratch,
        &format!(
            "cp {program} app; unshare --mount sh -ec 'mount --bind app mounted
             mount -t overlay overlay -o lowerdir=usr:/usr/lib /usr/lib; mounted/{program} 0.3'"
        ),
    )
}

#[test]
fn debuglink_is_followed_to_each_usual_place() {
    for (build_id, folder) in
        [("sha1", "app"), ("none", "app/.debug"), ("none", "usr/debug$(pwd -P)/mounted")]
    {
        let scratch = split(build_id);
        scratch.sh(&format!("mkdir -p {folder}; mv chain.debug {folder}"));
        assert_always(&record_in_own_mounts(&scratch, "chain"), "spin", NAMED);
    }
}

#[test]
fn build_id_folder_is_searched_and_its_links_stay_in_the_target() {
    let scratch = split("sha1");
    scratch.sh(&format!("{BY_ID}; mv chain.debug usr/debug/real; ln -s /usr/lib/debug/real $by_id"));
    assert_always(&record_in_own_mounts(&scratch, "chain"), "spin", NAMED);
}

#[test]
fn stale_debug_file_is_not_believed() {
    for build_id in ["sha1", "none"] {
        let scratch = split(build_id);
        scratch
            .sh(&format!("{BY_ID}; rm chain.debug; cp stale.debug $by_id; cp stale.debug app/chain.debug"));
        let stacks = record_in_own_mounts(&scratch, "chain");
        assert_many(&stacks, NAMELESS);
        assert_never(&stacks, "stale");
    }
}

#[test]
fn mini_debug_info_gives_names() {
    let scratch = split("sha1");
    scratch.sh("objcopy --strip-debug chain.debug mini; rm chain.debug; xz mini
         objcopy --remove-section .gnu_debuglink --add-section .gnu_debugdata=mini.xz chain");
    assert_always(&record_in_own_mounts(&scratch, "chain"), "spin", NAMED);
}

#[test]
fn dwz_supplement_gives_the_names_of_inlined_functions() {
    let scratch = Scratch::new();
    scratch.sh("mkdir -p app usr/debug/.dwz mounted
         g++ -O2 -g $W/native/inlined.cpp -o inlined; cp inlined twin
         dwz -m usr/debug/.dwz/shared -M /usr/lib/debug/.dwz/shared inlined twin
         objcopy --only-keep-debug --compress-debug-sections inlined app/inlined.debug
         objcopy --strip-all --add-gnu-debuglink=app/inlined.debug inlined");
    let pattern = "main;shop::checkout;shop::scan;shop::Till<double>::add;spin";
    assert_always(&record_in_own_mounts(&scratch, "inlined"), "spin", pattern);
}

#[test]
fn links_to_a_fifo_do_not_hang_the_profiler() {
    let scratch = split("sha1");
    scratch.sh(r"gcc -O2 -g $W/chain.c -o linked; gcc -O2 -g $W/chain.c -o supplemented
         objcopy --add-gnu-debuglink=chain.debug linked
         printf '%s\000%s' $PWD/chain.debug 01234567890123456789 > link
         objcopy --add-section .gnu_debugaltlink=link supplemented
         rm chain.debug; mkfifo chain.debug");
    let stacks = record_script(&scratch, "./chain 0.2; ./linked 0.2; ./supplemented 0.2");
    assert_many(&stacks, NAMELESS);
    assert_many(&stacks, &format!("linked;...;{NAMED}"));
    assert_many(&stacks, &format!("supplemented;...;{NAMED}"));
}

#[test]
fn each_form_of_debug_information_gives_inlined_functions() {
    let scratch = Scratch::new();
    scratch.sh("build() { g++ -O2 -g $2 -c $W/native/inlined.cpp -o $1.o; g++ $1.o -o $1; }
         build dwo5 -gsplit-dwarf; build dwo4 '-gdwarf-4 -gsplit-dwarf'
         build packed '-gdwarf-4 -gsplit-dwarf'; dwp -e packed; rm packed.dwo
         build zdebug; objcopy --compress-debug-sections=zlib-gnu zdebug
         build sup; cp sup twin; dwz --dwarf-5 -m $PWD/shared.sup sup twin
         build stale -gsplit-dwarf; g++ -O2 -g -gsplit-dwarf -Dscan=other -c $W/native/inlined.cpp -o stale.o");
    let programs = ["dwo5", "dwo4", "packed", "zdebug", "sup"];
    let stacks = record_script(&scratch, &format!("./{}; ./stale", programs.join("; ./")));
    for program in programs {
        let pattern = "main;shop::checkout;shop::scan;shop::Till<double>::add;spin";
        assert_always(&with(&stacks, program), "spin", pattern);
    }
    assert_always(&with(&stacks, "stale"), "spin", "main;shop::checkout;spin");
}

#[test]
fn inlined_function_without_a_linkage_name_keeps_its_namespace_and_class() {
    let scratch = Scratch::new();
    scratch.sh("g++ -O2 -g $W/native/local_classes.cpp -o local");
    let shelf = "shop::(anonymous namespace)::Shelf";
    assert_always(
        &scratch.record("./local"),
        "spin",
        &format!("main;{shelf}::count;{shelf}::Row::count;spin"),
    );
}
