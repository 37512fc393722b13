//! Reads everything that is still readable in a segment, however damaged it is.

use bytes::Bytes;

use super::format::{ENTRY_ALIGNMENT, EntryHeader, FIRST_ENTRY, Frame, kind};
use super::location::Location;
use super::segment::Segment;

/// A consecutive part of a segment.
pub(crate) enum Piece {
    /// The intact header of an entry. Its records follow.
    Entry(EntryHeader),
    /// An intact frame, with what it holds.
    Frame(Location, Bytes),
    /// Damaged bytes, either where an entry's header should be or between records.
    Gap { position: usize, size: usize, is_header: bool },
}

/// The pieces of a segment up to its trailing zeros, and the position at which the last entry ends.
pub(crate) fn scan(segment: &Segment) -> (Vec<Piece>, usize) {
    let bytes = segment.get_as_opened(0..segment.header.size).unwrap_or_default();
    let data_end = super::recovery::without_trailing_zeros(&bytes[..segment.data_end]);
    let header_at = |position: usize| {
        let header = EntryHeader::decode(&segment.header, position, bytes.get(position..)?)?;
        (position + header.entry_size() <= segment.header.size).then_some(header)
    };
    let mut pieces = Vec::new();
    let mut position = FIRST_ENTRY;
    while position < data_end {
        let payload = position + EntryHeader::SIZE;
        let (end, next) = match header_at(position) {
            Some(header) => {
                pieces.push(Piece::Entry(header));
                (payload + header.payload_size, position + header.entry_size())
            }
            None => {
                pieces.push(Piece::Gap { position, size: EntryHeader::SIZE, is_header: true });
                let next = (position..data_end).step_by(ENTRY_ALIGNMENT).find(|&at| header_at(at).is_some());
                (next.unwrap_or(bytes.len()), next.unwrap_or(data_end))
            }
        };
        let first_piece = pieces.len();
        let reached = scan_records(segment, &bytes.slice(..end.min(bytes.len())), payload, &mut pieces);
        if header_at(position).is_some_and(|header| header.kind == kind::MEMBERSHIP) {
            pieces.extract_if(first_piece.., |piece| matches!(piece, Piece::Frame(..))).for_each(drop);
        }
        if header_at(position).is_some() && reached < end {
            pieces.push(Piece::Gap { position: reached, size: end - reached, is_header: false });
        }
        position = next;
    }
    (pieces, position)
}

/// Returns the position after the last piece. Only zeros follow it.
fn scan_records(segment: &Segment, bytes: &Bytes, mut position: usize, pieces: &mut Vec<Piece>) -> usize {
    let record_at = |position: usize| {
        Frame::record_at(Location::new(segment.header.number, position), bytes.get(position..)?)
    };
    let data_end = super::recovery::without_trailing_zeros(bytes);
    while position < data_end {
        if let Some(record) = record_at(position) {
            let end = position + Frame::SIZE + record.len();
            let location = Location::new(segment.header.number, position);
            pieces.push(Piece::Frame(location, bytes.slice(position..end)));
            position = end;
            continue;
        }
        // Try the size in the frame first, so that bytes in a damaged body are not mistaken for a record.
        let framed = Frame::decode(&bytes[position..]).map(|frame| position + Frame::SIZE + frame.size);
        let next = framed
            .filter(|&next| (data_end..=bytes.len()).contains(&next) || record_at(next).is_some())
            .or_else(|| (position + 1..data_end).find(|&next| record_at(next).is_some()))
            .unwrap_or(data_end);
        pieces.push(Piece::Gap { position, size: next - position, is_header: false });
        position = next;
    }
    position
}
