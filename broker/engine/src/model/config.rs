//! The settings of the engine.

use std::fmt;
use std::time::Duration;

use super::error::{Result, require};
use super::limits::{MAX_DELAY_LEVELS, MAX_DELAY_SETTING, check_queue_count};

/// RocketMQ's delay levels 1 to 18, in seconds.
const DELAY_LEVELS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// The level that the first retry waits.
const FIRST_RETRY_LEVEL: usize = 3;

/// This is many times the work of ending or rescheduling one pending message, because the pages of its
/// rows may have to come from the disk.
const WORK_PER_ROW: u64 = 128;

/// When a step counts as done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flush {
    /// Once it is on disk.
    #[default]
    Sync,
    /// Once the operating system has it: it survives the broker, but not yet a power cut.
    Async,
}

/// A secret of 128 bits.
#[derive(Clone, Copy)]
pub struct SealKey(pub [u8; 16]);

impl Default for SealKey {
    fn default() -> Self {
        let mut key = [0; 16];
        getrandom::fill(&mut key).expect("the system has randomness");
        Self(key)
    }
}

impl fmt::Debug for SealKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("SealKey(..)")
    }
}

/// The broker-wide rules. Any may change between runs; what already waits keeps its due time.
#[derive(Clone, Debug)]
pub struct Config {
    /// When sends and acks are acknowledged.
    pub flush: Flush,
    /// The delay of each level, from level 1.
    pub delay_levels: Vec<Duration>,
    /// How often a message comes back before it is dead, unless its group says otherwise.
    pub max_reconsume_times: u32,
    /// Whether a topic is made on first use.
    pub auto_create_topics: bool,
    /// How many queues a topic gets unless it asks for a number.
    pub default_queues: u32,
    /// The size beyond which a topic that was made on first use drops its oldest messages.
    pub default_topic_max_size: Option<u64>,
    /// How far ahead a message may be scheduled.
    pub max_delay: Duration,
    /// The age at which a message goes, unless it is still owed.
    pub retention: Duration,
    /// The most topics, AMQP queues and lite topics together, and the most exchanges.
    pub max_topics: usize,
    /// The most groups, AMQP queues among them. Classic producer groups have the same limit, apart.
    pub max_groups: usize,
    /// The [work](crate::work) after which a call stops, and leaves the rest for later. The default is
    /// about 2 ms.
    pub work_per_call: u64,
    /// How many messages of a blocked message group get a row in the index. The rest wait in the log alone.
    pub fifo_rows: usize,
    /// The key that seals handles and tickets, if the log has none yet. It is random by default.
    pub seal_key: SealKey,
    /// Sizes for the store, and the seed of all other random choices.
    pub store: reentry_store::Options,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            flush: Flush::Sync,
            delay_levels: DELAY_LEVELS.map(Duration::from_secs).into(),
            max_reconsume_times: 16,
            auto_create_topics: true,
            default_queues: 8,
            default_topic_max_size: None,
            max_delay: Duration::from_hours(366 * 24),
            retention: Duration::from_hours(72),
            max_topics: 1_000_000,
            max_groups: 200_000,
            work_per_call: 20_000,
            fifo_rows: 64,
            seal_key: SealKey::default(),
            store: reentry_store::Options::default(),
        }
    }
}

/// It rounds up, so a delay that is over a limit of whole days reads so too.
fn in_words(delay: Duration) -> String {
    match delay.as_secs().div_ceil(Duration::from_hours(24).as_secs()) {
        days @ 3.. => format!("{days} days"),
        _ => format!("{} s", delay.as_secs()),
    }
}

impl Config {
    /// Refuses a setting that is out of range, by name.
    pub fn check(&self) -> Result<()> {
        let levels = self.delay_levels.len();
        require!(
            (1..=MAX_DELAY_LEVELS).contains(&levels),
            IllegalSetting,
            "delay_levels must list 1 to {MAX_DELAY_LEVELS} delays, not {levels}"
        );
        require!(self.max_delay <= MAX_DELAY_SETTING, IllegalSetting, "max_delay may be ten years at most");
        require!(
            self.delay_levels.iter().all(|level| *level <= MAX_DELAY_SETTING),
            IllegalSetting,
            "each of delay_levels may be ten years at most"
        );
        require!(self.retention >= Duration::from_secs(1), IllegalSetting, "retention must be 1s or more");
        require!(self.work_per_call > 0, IllegalSetting, "work_per_call must be above 0");
        require!((1..=1024).contains(&self.fifo_rows), IllegalSetting, "fifo_rows must be 1 to 1,024");
        check_queue_count(self.default_queues)
    }

    /// How many messages one record may deal with. Applying a record cannot stop at a quota, so
    /// this keeps it to a part of one.
    pub(crate) fn rows_per_record(&self) -> u32 {
        u32::try_from(self.work_per_call.div_ceil(WORK_PER_ROW)).unwrap_or(u32::MAX)
    }

    /// Refuses a delay that is longer than `max_delay`.
    pub(crate) fn check_delay(&self, delay: Duration) -> Result<()> {
        require!(
            delay <= self.max_delay,
            IllegalDeliveryTime,
            "the delay is too long: {}, and max_delay is {}",
            in_words(delay),
            in_words(self.max_delay)
        );
        Ok(())
    }

    /// The delay of `level`, counted from 1. A level beyond the last counts as the last.
    pub fn level(&self, level: u32) -> Duration {
        self.delay_levels[(level as usize).clamp(1, self.delay_levels.len()) - 1]
    }

    /// What retries 1, 2, ... wait in a group with no list of its own. The last entry repeats.
    pub fn default_backoff(&self) -> &[Duration] {
        &self.delay_levels[FIRST_RETRY_LEVEL.min(self.delay_levels.len()) - 1..]
    }

    /// The queue of the schedule topic under which `delay` shows: that of the nearest level.
    pub(crate) fn schedule_queue(&self, delay: Duration) -> u32 {
        let nearest = (0..).zip(&self.delay_levels).min_by_key(|(_, level)| level.abs_diff(delay));
        nearest.map_or(0, |(queue, _)| queue)
    }
}
