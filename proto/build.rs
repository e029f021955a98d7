//! Compiles the `.proto` files with protox, so that building needs no `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);

    let mut compiler = protox::Compiler::new(["proto"])?;
    // Source info carries the comments, which become both rustdoc and `grpcurl describe`.
    compiler.include_source_info(true).include_imports(true);
    compiler.open_files(["perftools/profiles/profile.proto", "profiler/v1/profiler.proto"])?;
    fs::write(out_dir.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    // The daemon serves no gRPC with these, so reflection does not list them.
    compiler.open_files(["otlp/profiles.proto", "pyroscope/querier.proto"])?;
    let mut querier = protox::Compiler::new(["proto"])?;
    querier.include_imports(true).open_file("pyroscope/querier.proto")?;
    fs::write(out_dir.join("querier.bin"), querier.encode_file_descriptor_set())?;

    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    tonic_prost_build::configure()
        .build_client(false)
        .build_transport(false)
        .compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}
