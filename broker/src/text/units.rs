//! Durations and times as people write and read them.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use reentry_client::Start;
use serde::Deserialize;

/// A duration such as `500ms`, `30s`, `1h30m` or `7d`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Lapse(pub Duration);

/// Durations with spaces or commas between them.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Lapses(pub Vec<Duration>);

impl FromStr for Lapse {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let signed =
            text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        let duration = signed.ok().and_then(|signed| signed.try_into().ok());
        duration
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a duration such as 500ms, 30s, 5m, 2h or 7d"))
    }
}

impl FromStr for Lapses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let entries = text.split(|c: char| c.is_whitespace() || c == ',').filter(|entry| !entry.is_empty());
        entries.map(|entry| entry.parse().map(|Lapse(duration)| duration)).collect::<Result<_, _>>().map(Self)
    }
}

impl TryFrom<String> for Lapse {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl TryFrom<String> for Lapses {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

pub fn parse_time(text: &str) -> Result<SystemTime, String> {
    let example = || format!("{text:?} is not a time with its zone, such as 2030-01-31T09:00:00Z");
    text.parse::<Timestamp>().ok().and_then(|time| time.try_into().ok()).ok_or_else(example)
}

pub fn parse_past(text: &str) -> Result<SystemTime, String> {
    let ago = || SystemTime::now().checked_sub(text.parse::<Lapse>().ok()?.0);
    let expected =
        || format!("{text:?} is neither a duration ago such as 2h, nor a time such as 2030-01-31T09:00:00Z");
    parse_time(text).ok().or_else(ago).ok_or_else(expected)
}

/// Never zero, which stands for no time.
pub fn micros_since_1970(time: SystemTime) -> u64 {
    reentry_engine::Time::from(time).0.max(1)
}

pub fn parse_start(text: &str) -> Result<Start, String> {
    match text {
        "oldest" => Ok(Start::Oldest),
        "newest" => Ok(Start::Newest),
        _ => parse_past(text).ok().map(Start::Time).ok_or(
            "expected oldest, newest, a duration ago such as 2h, or a time such as 2030-01-31T09:00:00Z"
                .into(),
        ),
    }
}

/// The inverse of [`Lapse::from_str`].
pub fn show_duration(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX)).replace(' ', "")
}

pub fn show_micros(micros: u64) -> String {
    show_duration(Duration::from_micros(micros))
}

/// RFC 3339 in UTC, with `digits` decimals.
pub fn show_time(time: SystemTime, digits: usize) -> String {
    format!("{:.digits$}", Timestamp::try_from(time).unwrap_or(Timestamp::MAX))
}

/// The same, to the millisecond, of microseconds since 1970.
pub fn show_moment(micros: u64) -> String {
    show_time(reentry_engine::Time(micros).into(), 3)
}
