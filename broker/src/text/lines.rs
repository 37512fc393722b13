//! Splits text into lines, the same whatever system it was saved on.

use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;

pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A line without its ending, or `None` for one that is too long.
pub type Line = Option<Bytes>;

/// Removes the line ending, and from the first line also a byte order mark.
fn without_marks(mut line: &[u8], is_first: bool) -> &[u8] {
    if is_first {
        line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    }
    line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// Gives the lines of `input` to `take` in batches, until the input ends or `take` returns false.
/// A batch is passed on before any read that may block, so that a single line is not delayed.
pub fn read_lines(
    input: impl Read,
    longest: usize,
    mut take: impl FnMut(Vec<Line>) -> bool,
) -> io::Result<()> {
    let read_limit = BYTE_ORDER_MARK.len() + longest + "\r\n".len();
    let mut input = BufReader::with_capacity(256 << 10, input);
    let mut line = Vec::new();
    let mut batch = Vec::new();
    let mut is_first = true;
    while input.by_ref().take(read_limit as u64).read_until(b'\n', &mut line)? > 0 {
        let is_cut = line.len() == read_limit && !line.ends_with(b"\n");
        if is_cut {
            input.skip_until(b'\n')?;
        }
        let text = without_marks(&line, is_first);
        if is_cut || text.len() > longest {
            batch.push(None);
        } else {
            batch.push(Some(Bytes::copy_from_slice(text)));
        }
        let next_read_may_block = !input.buffer().contains(&b'\n');
        if next_read_may_block && !take(std::mem::take(&mut batch)) {
            break;
        }
        line.clear();
        is_first = false;
    }
    Ok(())
}
