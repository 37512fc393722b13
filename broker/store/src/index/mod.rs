//! Sorted tables on disk, derived from the log. They share one file and one cache of fixed size,
//! so neither memory nor open files grow with the number of queues or rows.

mod allocator;
mod check;
mod copy;
mod holes;
mod journal;
mod keys;
mod page;
mod pager;
mod read_ahead;
mod runs;
mod slices;
mod slot;
mod slots;
mod staging;
mod tables;
mod tree;
mod upkeep;
mod walk;

pub(crate) use allocator::Allocation;
pub(crate) use copy::{Builder, Rows, read_frozen};
pub(crate) use holes::{Discarded, Need, discard_pages};
pub use keys::KeyCursor;
pub(crate) use page::PageId;
pub use pager::WriteBack;
pub(crate) use pager::{FrozenPages, INDEX_FILE, write_page};
pub use slot::{Slot, SlotKey};
pub use tables::{Index, Table, Usage};
pub(crate) use tables::{IndexState, TABLES};
pub(crate) use tree::Shape;
pub use walk::Walk;
