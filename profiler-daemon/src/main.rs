//! The `profiler-daemon` program.

fn main() -> std::process::ExitCode {
    profiler_daemon::cli::main()
}
