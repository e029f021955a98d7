//! The long run: libFuzzer, which `cargo xtask fuzz` links into this test binary.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

use super::Target;

type Callback = extern "C" fn(*const u8, usize) -> c_int;
type Driver = unsafe extern "C" fn(*mut c_int, *mut *mut *const c_char, Callback) -> c_int;

thread_local! {
    static TARGET: RefCell<Option<Target>> = const { RefCell::new(None) };
}

extern "C" fn attempt(data: *const u8, length: usize) -> c_int {
    // SAFETY: libFuzzer passes a buffer of its own, which is not null even if it is empty.
    let input = unsafe { std::slice::from_raw_parts(data, length) };
    let attempt = || TARGET.with_borrow_mut(|target| target.as_mut().unwrap().attempt(input));
    // libFuzzer saves the input when the process aborts.
    catch_unwind(AssertUnwindSafe(attempt)).map_or_else(|_| std::process::abort(), |_| 0)
}

/// `arguments` are libFuzzer's, one to a line. The seeds go into `seeds` in the present folder.
pub fn run(target: Target, arguments: &str) {
    for (index, seed) in target.seeds.iter().enumerate() {
        std::fs::write(Path::new("seeds").join(index.to_string()), seed).unwrap();
    }
    TARGET.set(Some(target));
    let words: Vec<_> = ["fuzz"].into_iter().chain(arguments.lines()).flat_map(CString::new).collect();
    let mut pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    let (mut count, mut list) = (words.len() as c_int, pointers.as_mut_ptr());
    forward_alarms();
    // SAFETY: the symbol has this type in libFuzzer's `FuzzerDriver.cpp`, and the arguments outlive the call.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"LLVMFuzzerRunDriver".as_ptr());
        assert!(!symbol.is_null(), "this binary has no libFuzzer: use `cargo xtask fuzz`");
        std::mem::transmute::<*mut c_void, Driver>(symbol)(&mut count, &mut list, attempt);
    }
}

/// libFuzzer looks for a hang only when its alarm reaches its own thread, and a test's is not the main one.
fn forward_alarms() {
    // SAFETY: it has no preconditions.
    let thread = unsafe { libc::pthread_self() };
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(Duration::from_secs(10));
            // SAFETY: the thread lives until libFuzzer ends the process.
            unsafe { libc::pthread_kill(thread, libc::SIGALRM) };
        }
    });
}
