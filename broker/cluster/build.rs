//! Generates the types that nodes send to each other.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["cluster.proto"], ["proto"])?;
    prost_build::Config::new()
        .bytes(["."])
        .btree_map(["."])
        .extern_path(".reentry.store", "::reentry_store")
        .compile_fds(files)?;
    Ok(())
}
