//! The `profiler-daemon` program.

#[global_allocator]
static ALLOCATOR: profiler_daemon::budget::Allocator = profiler_daemon::budget::Allocator;

fn main() -> std::process::ExitCode {
    profiler_daemon::budget::configure_allocator();
    if let Some(code) = profiler_daemon::symbols::run_dwarf_worker_if_asked() {
        return code;
    }
    // `cargo xtask dist` sets this feature for no other crate, so only this one can tell.
    if cfg!(target_feature = "crt-static") {
        profiler_daemon::host::resolver::use_only_built_in_sources();
    }
    profiler_daemon::cli::main()
}
