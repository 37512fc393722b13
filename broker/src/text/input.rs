//! Gets the text out of a file or a stream.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use infer::MatcherType;

/// The length of gzip's signature, and of the longest byte order mark.
const MARK_LENGTH: usize = 3;

/// An input whose start has been looked at, and is still to be read.
struct Peeked<'a>(Chain<Cursor<Vec<u8>>, Box<dyn Read + 'a>>);

impl<'a> Peeked<'a> {
    /// Looks at what has arrived. It never waits past a line ending, so that a single line is not delayed.
    fn new(input: impl Read + 'a) -> io::Result<Self> {
        let mut input = BufReader::new(input);
        let mut start = Vec::new();
        input.by_ref().take(MARK_LENGTH as u64).read_until(b'\n', &mut start)?;
        start.extend(input.buffer());
        Ok(Self(Cursor::new(start).chain(Box::new(input.into_inner()))))
    }

    fn start(&self) -> &[u8] {
        let (start, _rest) = self.0.get_ref();
        start.get_ref()
    }
}

/// Unpacks gzip, refuses other archives, and turns what is marked as UTF-16 into UTF-8. All other
/// bytes stay as they are.
pub fn text_of<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut input = Peeked::new(input)?;
    if infer::archive::is_gz(input.start()) {
        input = Peeked::new(Gzip(MultiGzDecoder::new(input.0)))?;
    }
    // Some signatures are plain letters, with which a text may begin too. But a text seldom has a zero byte.
    if input.start().contains(&0)
        && let Some(kind) = infer::get(input.start())
        && matches!(kind.matcher_type(), MatcherType::Archive | MatcherType::Doc)
    {
        let problem = format!("it is a .{} file, not text; unpack it first", kind.extension());
        return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    }
    // The decoder would hold back a line that is shorter than a byte order mark.
    if input.start().len() < MARK_LENGTH {
        return Ok(Box::new(input.0));
    }
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input.0)))
}

/// Says in its errors that they come from gzip, which the user has not asked for by name.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("its gzip data is damaged or cut short: {error}"))
        };
        self.0.read(buffer).map_err(explain)
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    #[test]
    fn gzip_is_unpacked_wherever_a_pipe_splits_it() {
        let mut packed = Vec::new();
        GzEncoder::new(&b"first\nsecond\n"[..], Compression::default()).read_to_end(&mut packed).unwrap();
        for split in 0..packed.len() {
            let (early, late) = packed.split_at(split);
            let text = io::read_to_string(text_of(early.chain(late)).unwrap()).unwrap();
            assert_eq!(text, "first\nsecond\n", "split at {split}");
        }
    }
}
