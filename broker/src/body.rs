//! Compressed bodies, for readers that do not know their producer's codec.

use std::io::Read;

use bytes::Bytes;
use flate2::read::{GzEncoder, MultiGzDecoder};
use reentry_engine::{Codec, Message};

/// A body that would grow past this stays compressed.
const MAX_DECOMPRESSED: u64 = 64 << 20;

/// Decompresses the body. One that is not what its producer said, or is too large, stays as it came.
pub(crate) fn decompress(message: &mut Message) {
    let decoder = match message.codec() {
        Codec::Identity => return,
        Codec::Gzip => MultiGzDecoder::new(&message.body[..]),
    };
    let mut plain = Vec::new();
    if decoder
        .take(MAX_DECOMPRESSED + 1)
        .read_to_end(&mut plain)
        .is_ok_and(|size| size as u64 <= MAX_DECOMPRESSED)
    {
        (message.body, message.codec) = (plain.into(), Codec::Identity.into());
    }
}

pub(crate) fn gzip(body: &[u8]) -> Bytes {
    let mut compressed = Vec::new();
    GzEncoder::new(body, flate2::Compression::fast())
        .read_to_end(&mut compressed)
        .expect("memory does not fail");
    compressed.into()
}
