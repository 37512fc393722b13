//! The time that the engine is told.
//!
//! It runs on the monotonic clock, and is set to the wall clock several times a second. So the
//! engine learns of a step of the wall clock, or of a pause, before it sees the time that follows.

use std::time::{Duration, Instant, SystemTime};

use reentry_cluster::{Absence, Office};
use reentry_engine::{ClockStep, Leader, Result, Time};

/// The engine is called at least this often, so a much longer gap between calls is a pause.
pub(super) const TICK: Duration = Duration::from_millis(100);
/// A shorter pause or a smaller step does no harm.
const NOTICED: Duration = Duration::from_millis(300);
/// The two clocks count as the same if they are this close.
const PRECISION: Duration = Duration::from_millis(2);
/// The start of 2020. A clock that shows less has not been set yet.
const EARLIEST_BELIEVED: Time = Time(1_577_836_800_000_000);

pub(super) struct Clock {
    /// In a cluster, its time stands in for the wall clock.
    office: Option<Office>,
    /// What the wall clock showed at `set_at`.
    wall: Time,
    set_at: Instant,
    last_read: Instant,
    pauses: Absence,
}

fn wall_clock(office: Option<&Office>) -> Time {
    office.map_or_else(|| SystemTime::now().into(), Office::now)
}

impl Clock {
    pub fn new(office: Option<Office>) -> Self {
        let instant = Instant::now();
        let wall = wall_clock(office.as_ref()).max(EARLIEST_BELIEVED);
        Self { office, wall, set_at: instant, last_read: instant, pauses: Absence::default() }
    }

    fn at(&self, instant: Instant) -> Time {
        self.wall + instant.duration_since(self.set_at)
    }

    /// The time, for an engine that is yet to be opened.
    pub fn peek(&self) -> Time {
        self.at(Instant::now())
    }

    /// The time for a call of the engine that begins at `instant`. The engine is first told if the broker
    /// has been paused.
    pub fn read(&mut self, engine: &mut Leader, instant: Instant) -> Result<Time> {
        let now = self.at(instant);
        let gap = instant.duration_since(self.last_read);
        self.last_read = instant;
        if gap >= NOTICED {
            self.pauses.note(gap);
            engine.note_pause(gap, now)?;
            // Or a slow answer to one pause would be taken for the next.
            self.last_read = Instant::now();
        }
        Ok(now)
    }

    /// Whether the broker has just been paused or cut off, for so long that clients may have given it up.
    pub fn was_lately_away(&self) -> bool {
        self.pauses.is_recent() || self.office.as_ref().is_some_and(Office::was_lately_away)
    }

    /// Sets it to the wall clock, and tells the engine if that has been stepped.
    pub fn follow_wall_clock(&mut self, engine: &mut Leader) -> Result<()> {
        let instant = Instant::now();
        let wall = wall_clock(self.office.as_ref());
        let was_interrupted = instant.elapsed() > PRECISION / 2;
        let expected = self.at(instant);
        let difference = wall.since(expected).max(expected.since(wall));
        if was_interrupted || wall < EARLIEST_BELIEVED || difference <= PRECISION {
            return Ok(());
        }
        self.wall = wall;
        self.set_at = instant;
        if difference >= NOTICED {
            let direction = if wall > expected { "forward" } else { "back" };
            tracing::warn!("the system's clock was set {direction} by {difference:.1?}");
            engine.note_clock_step(ClockStep::between(expected, wall), wall)?;
        }
        Ok(())
    }
}
