//! The `profiler-daemon` program.

fn main() -> std::process::ExitCode {
    // `cargo xtask dist` sets this feature for no other crate, so only this one can tell.
    if cfg!(target_feature = "crt-static") {
        profiler_daemon::host::resolver::use_only_built_in_sources();
    }
    profiler_daemon::cli::main()
}
