//! The checkpoint file holds the index's roots and the caller's state, as of one log entry. It only saves
//! time. If it is missing, damaged or of another version, the replay is just longer.

mod contents;
mod file;
mod save;

pub(crate) use contents::{Contents, load};
pub(crate) use file::{CHECKPOINT_FILE, discard};
pub use save::{Checkpoint, Saved};
