//! The types that the build generates from the files in `proto/`.

#[allow(clippy::module_inception, reason = "the generator gives the oneof of `Record` a module")]
#[allow(clippy::large_enum_variant, reason = "the largest event is the commonest, and a box would slow it")]
pub(crate) mod record {
    include!(concat!(env!("OUT_DIR"), "/reentry.record.rs"));
}

pub(crate) mod snapshot {
    include!(concat!(env!("OUT_DIR"), "/reentry.snapshot.rs"));
}
