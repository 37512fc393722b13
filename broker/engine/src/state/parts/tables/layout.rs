//! The tables, and the words of their keys. An address and an item each take two words.

use reentry_store::Table;

/// (owner, due time, item or address).
pub(super) const SCHEDULE: Table<4, 0> = Table::new(0);
/// From an item to its `Pending`.
pub(super) const PENDING: Table<2, 5> = Table::new(1);
/// (subscription and queue, FIFO key, offset): the pending messages of each message group, in order.
pub(super) const FIFOS: Table<3, 0> = Table::new(2);
/// The keys of `HistoryRow`.
pub(super) const HISTORY: Table<4, 0> = Table::new(3);
/// From an address to its `Cause`.
pub(super) const CAUSES: Table<2, 5> = Table::new(4);
/// From an address to its `Withheld`.
pub(super) const WITHHELD: Table<2, 4> = Table::new(5);
/// From the address at which a message was withheld to its `Outcome`.
pub(super) const OUTCOMES: Table<2, 3> = Table::new(6);
/// The items that have left an AMQP queue, though its cursor has not reached them.
pub(super) const SKIPPED: Table<2, 0> = Table::new(7);
/// From an address to the time at which the own TTL of that AMQP message ends.
pub(super) const DEADLINES: Table<2, 1> = Table::new(8);
/// The addresses of the dead letters and undecided transactions that some group has consumed.
pub(super) const HANDLED: Table<2, 0> = Table::new(9);
/// From the item at the end of a run of offsets that were passed unconsumed to the run's first offset.
pub(super) const PASSED: Table<2, 1> = Table::new(10);
/// From (group, queue) to its `QueueLock`.
pub(super) const QUEUE_LOCKS: Table<2, 2> = Table::new(11);
/// (key of a piece, number of the row): the bytes of that piece. It is no part of the digest, as
/// replicas may save a piece at different times.
pub(super) const PIECES: Table<3, 7> = Table::new(12);
/// From (user, producer) to a `Producer` that has not sent lately.
pub(in crate::state) const PRODUCERS: Table<2, 8> = Table::new(13);
/// From (user, producer, last sequence number) to each `Run` of a producer but its latest.
pub(in crate::state) const SEND_RUNS: Table<3, 3> = Table::new(14);
/// (origin, address) for each row of `CAUSES`: the dead letters and retries that were made of a message.
pub(super) const DERIVED: Table<4, 0> = Table::new(15);
/// From an address in the schedule topic to its `WaitingRetry`.
pub(super) const WAITING_RETRIES: Table<2, 4> = Table::new(16);
