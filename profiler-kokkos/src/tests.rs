//! Calls the library as Kokkos does, and reads the label table as the sampler does.

use std::ffi::{CStr, CString};
use std::sync::{Barrier, Mutex};
use std::{ptr, thread};

use profiler_common::{LabelTable, SlotHeader};

use crate::label_table::{TABLE, thread_pointer};
use crate::tool::*;

/// The fallback slot depends on all threads, so the tests take turns.
static TURN: Mutex<()> = Mutex::new(());

fn read<T>(address: u64) -> T {
    // SAFETY: each address is the table's, or one that the table gives.
    unsafe { (address as *const T).read_volatile() }
}

/// The labels that a sample of the thread with that thread pointer would get.
fn seen_by(thread: u64) -> String {
    let table: LabelTable = read(&raw const TABLE as u64);
    let Some(slot) = table.slot(thread, &read(table.bucket(thread)), true) else { return String::new() };
    let text: Vec<u8> =
        (0..read::<SlotHeader>(slot).length.into()).map(|at: u64| read(slot + 8 + at)).collect();
    String::from_utf8_lossy(&text).replace("kokkos_", "").replace('\0', ";")
}

fn seen() -> String {
    seen_by(thread_pointer())
}

/// A real thread may get the stack of another test's launcher, and with that its idle slot.
fn seen_by_worker() -> String {
    seen_by(0x1000)
}

fn region(name: &CStr) {
    // SAFETY: the name is a C string.
    unsafe { kokkosp_push_profile_region(name.as_ptr()) };
}

fn kernel(name: &CStr) -> u64 {
    let mut id = u64::MAX;
    // SAFETY: both pointers come from references.
    unsafe { kokkosp_begin_parallel_for(name.as_ptr(), 0, &raw mut id) };
    id
}

#[test]
fn launcher_and_workers_have_the_regions_and_the_kernel() {
    let _turn = TURN.lock();
    region(c"step");
    region(c"solve");
    let id = kernel(c"axpy");
    assert_eq!([seen(), seen_by_worker()], ["region=step;region=solve;kernel=axpy;"; 2]);
    kokkosp_end_parallel_for(id);
    kokkosp_pop_profile_region();
    assert_eq!([seen(), seen_by_worker()], ["region=step;"; 2]);
    kokkosp_pop_profile_region();
    assert_eq!([seen(), seen_by_worker()], [""; 2]);
}

#[test]
fn workers_of_two_launchers_have_no_labels_rather_than_wrong_ones() {
    let _turn = TURN.lock();
    let id = kernel(c"first");
    thread::scope(|scope| {
        scope.spawn(|| {
            let id = kernel(c"second");
            assert_eq!([seen(), seen_by_worker()], ["kernel=second;", ""]);
            kokkosp_end_parallel_for(id);
            assert_eq!([seen(), seen_by_worker()], ["", "kernel=first;"]);
        });
    });
    kokkosp_end_parallel_for(id);
}

#[test]
fn long_names_and_deep_regions_leave_room_for_the_kernel() {
    let _turn = TURN.lock();
    let long = CString::new("x".repeat(5000)).unwrap();
    for (name, depth) in [(&*long, 10), (c"r", 1000)] {
        (0..depth).for_each(|_| region(name));
        let id = kernel(&long);
        assert!(seen().ends_with(&format!(";kernel={};", "x".repeat(255))), "{}", seen());
        kokkosp_end_parallel_for(id);
        (1..depth).for_each(|_| kokkosp_pop_profile_region());
        assert_eq!(seen().matches(';').count(), 1);
        kokkosp_pop_profile_region();
    }
}

#[test]
fn null_pointers_and_stray_ends_do_no_harm() {
    let _turn = TURN.lock();
    kokkosp_pop_profile_region();
    let mut fences = [true; 256];
    // SAFETY: each function takes null.
    unsafe {
        kokkosp_push_profile_region(ptr::null());
        kokkosp_begin_parallel_scan(ptr::null(), 0, ptr::null_mut());
        kokkosp_request_tool_settings(1, ptr::null_mut());
        kokkosp_request_tool_settings(1, fences.as_mut_ptr());
    }
    assert!(!fences[0] && fences[1..] == [true; 255]);
    [0, 2, u64::MAX].into_iter().for_each(|id| kokkosp_end_parallel_reduce(id));
    assert_eq!(seen(), "region=;");
    kokkosp_pop_profile_region();
    assert_eq!(seen_by_worker(), "");
}

#[test]
fn more_launchers_than_slots_never_see_each_others_labels() {
    const THREADS: usize = 400;
    let _turn = TURN.lock();
    let (barrier, labelled) = (Barrier::new(THREADS), Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for number in 0..THREADS {
            let (barrier, labelled) = (&barrier, &labelled);
            scope.spawn(move || {
                let id = kernel(&CString::new(number.to_string()).unwrap());
                barrier.wait();
                labelled.lock().unwrap().push((number, seen()));
                barrier.wait();
                kokkosp_end_parallel_for(id);
            });
        }
    });
    let mut labelled = labelled.into_inner().unwrap();
    labelled.retain(|(_, seen)| !seen.is_empty());
    assert!(
        labelled.len() > 200 && labelled.iter().all(|(number, seen)| *seen == format!("kernel={number};"))
    );
    // The slots of threads that have ended are free again.
    let id = kernel(c"later");
    assert_eq!(seen(), "kernel=later;");
    kokkosp_end_parallel_for(id);
}
