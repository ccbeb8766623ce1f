//! Turns proto/ into Rust messages, and links the binary so that little of it is resident.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

const FIRST_GLIBC_WITH_PACKED_RELOCATIONS: (u32, u32) = (2, 36);

fn main() -> Result<(), Box<dyn Error>> {
    compile_protocol()?;
    link_compactly()
}

/// Also writes the descriptors that gRPC reflection serves.
fn compile_protocol() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.open_file("inference.proto")?;
    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("inference.bin");
    std::fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    let messages_only = tonic_prost_build::configure().build_client(false).build_server(false);
    Ok(messages_only.compile_fds(compiler.file_descriptor_set())?)
}

fn link_compactly() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=layout.ld");
    let target = env::var("TARGET")?;
    // Flags may choose a linker, and not all of them read such a script.
    let has_usual_linker =
        env::var_os("RUSTC_LINKER").is_none() && env::var("CARGO_ENCODED_RUSTFLAGS")?.is_empty();
    if env::var("PROFILE")? != "release" || !target.ends_with("linux-gnu") || !has_usual_linker {
        return Ok(());
    }
    // The build folder may outlive the checkout, and Cargo keeps these lines there.
    let script = PathBuf::from(env::var("OUT_DIR")?).join("layout.ld");
    std::fs::copy("layout.ld", &script)?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    println!("cargo::rustc-link-arg-bins=-Wl,-z,max-page-size=65536");
    // The loader reads every relocation, and unpacked they take 2.5 MiB.
    if target == env::var("HOST")? && glibc_version() >= Some(FIRST_GLIBC_WITH_PACKED_RELOCATIONS) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    Ok(())
}

fn glibc_version() -> Option<(u32, u32)> {
    let printed =
        String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = printed.trim().strip_prefix("glibc ")?.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
