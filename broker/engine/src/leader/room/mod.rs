//! Who may use the room on the disk.
//!
//! `need.rs` says what each record needs, and `Leader::record` asks it before every record. What frees
//! space always goes on. What takes space is refused when the room of its tier is used up, and an alarm
//! that meets such a refusal waits for room. The failure of a delivery cannot be refused, so its room is
//! reserved with its lease.

mod deliveries;
mod footprint;
mod full_disk;
mod holders;
mod need;
mod tiers;
mod waiting;

pub(super) use footprint::Footprint;
pub(super) use tiers::{Tier, kept_for_small_topics};
