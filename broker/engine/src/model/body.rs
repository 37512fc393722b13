//! Compressed bodies, for readers that do not know their producer's codec.

use std::io::Read;

use flate2::read::{MultiGzDecoder, ZlibDecoder};

use super::message::{Codec, Message};

/// A body that would grow past this stays compressed. It leaves room for the rest of a classic frame.
const MAX_DECOMPRESSED: u64 = 15 << 20;

impl Message {
    /// Decompresses the body. One that is not what its producer said, or is too large, stays as it came.
    pub fn decompress(&mut self) {
        if let Some(plain) = decompressed(&self.body, self.codec) {
            self.body = plain.into();
            self.codec = Codec::Identity;
        }
    }
}

fn decompressed(body: &[u8], codec: Codec) -> Option<Vec<u8>> {
    let decoder: Box<dyn Read> = match codec {
        Codec::Identity => return None,
        Codec::Gzip => Box::new(MultiGzDecoder::new(body)),
        Codec::Zlib => Box::new(ZlibDecoder::new(body)),
        Codec::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        Codec::Zstd => Box::new(ruzstd::decoding::StreamingDecoder::new(body).ok()?),
    };
    let mut plain = Vec::new();
    let size = decoder.take(MAX_DECOMPRESSED + 1).read_to_end(&mut plain).ok()?;
    (1..=MAX_DECOMPRESSED).contains(&(size as u64)).then_some(plain)
}
