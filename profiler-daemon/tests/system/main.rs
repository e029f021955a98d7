//! Runs the real program, with its real BPF programs, on real child processes. These tests need root.

mod absence;
mod access;
mod backends;
mod bad_input;
mod clients;
mod completeness;
mod config;
mod counters;
mod doctor;
mod faults;
mod growth;
mod history;
mod hooks;
mod java;
mod kokkos;
mod labels;
mod live;
mod namespaces;
mod native;
mod odd_text;
mod page;
mod processes;
mod python;
mod range;
mod record;
mod retention;
mod ruby;
mod runtimes;
mod sampling;
mod scope;
mod smoke;
mod store;
mod supervisor;
mod waiting;

mod support;
