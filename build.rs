//! Turns proto/ into Rust messages, and writes the descriptors that gRPC reflection serves.

use std::env;
use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.open_file("inference.proto")?;
    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("inference.bin");
    std::fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    let messages_only = tonic_prost_build::configure().build_client(false).build_server(false);
    Ok(messages_only.compile_fds(compiler.file_descriptor_set())?)
}
