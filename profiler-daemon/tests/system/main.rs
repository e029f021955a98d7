//! Runs the real program, with its real BPF programs, on real child processes. These tests need root.

mod smoke;

mod support;
