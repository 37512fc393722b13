//! How much of a batch goes into one response.
//!
//! The engine bounds a batch by its stored size. For a reader that lacks their codec, the bodies
//! may become a thousand times larger.

use reentry_engine::{Delivery, Found, Result};
use reentry_proto::v1;

use crate::service::Caller;

const LARGEST_PORTION: usize = 8 << 20;
/// About what any protocol writes for a message beside its body.
const BESIDE_A_BODY: usize = 256;

/// About what a message takes in a response, with its body as it is stored.
pub(super) fn stored_size(found: &Found) -> usize {
    found.message.body.len() + BESIDE_A_BODY
}

/// The same, with its body decompressed.
pub(super) fn plain_size(found: &Found) -> usize {
    found.message.plain_size() + BESIDE_A_BODY
}

/// Leaves in `batch` what fits into one response, which is one message at least. Gives the size
/// of that, and the rest.
pub(super) fn cut<T>(batch: &mut Vec<T>, size_of: impl Fn(&T) -> usize) -> (usize, Vec<T>) {
    let mut total = 0;
    for (count, message) in batch.iter().enumerate() {
        let size = size_of(message);
        if count > 0 && total + size > LARGEST_PORTION {
            return (total, batch.split_off(count));
        }
        total += size;
    }
    (total, Vec::new())
}

/// The same for messages under timed leases. Those that are left out go back to their group.
pub(super) fn release_what_does_not_fit(
    caller: &Caller,
    group: &str,
    batch: &mut Vec<Delivery>,
) -> Result<usize> {
    let (size, rest) = cut(batch, |delivery| plain_size(&delivery.found));
    if !rest.is_empty() {
        let releases = rest.iter().map(|delivery| delivery.handle.to_bytes().to_vec().into()).collect();
        drop(caller.settle(group, v1::Settlement { releases, ..Default::default() })?);
    }
    Ok(size)
}
