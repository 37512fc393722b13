//! Generates the types of the log's records and of the snapshot from the files in `proto/`.

use std::error::Error;

use prost_types::field_descriptor_proto::{Label, Type};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    // protox stands in for protoc, so that building needs nothing but Rust.
    let mut files = protox::compile(["record.proto", "snapshot.proto"], ["proto"])?;
    // The engine always writes a nested message unless its field says `optional`. Marking the
    // others as required gives them plain Rust types in place of an `Option`.
    for message in files.file.iter_mut().flat_map(|file| &mut file.message_type) {
        for field in &mut message.field {
            let is_nested = field.r#type() == Type::Message && field.label() == Label::Optional;
            if is_nested && field.oneof_index.is_none() {
                field.set_label(Label::Required);
            }
        }
    }
    prost_build::Config::new()
        .bytes(["."])
        .btree_map(["."])
        .type_attribute(".reentry.record.Binding", "#[derive(PartialOrd, Ord)]")
        .compile_fds(files)?;
    Ok(())
}
