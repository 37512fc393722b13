//! Durations, times and properties as people write and read them.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use reentry_client::Start;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

/// A duration such as 500ms, 30s or 7d.
#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(as = Duration, value_type = String)]
pub struct TextDuration(pub Duration);

/// Durations with spaces or commas between them.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct DurationList(pub Vec<Duration>);

/// A time in UTC, to the millisecond.
#[derive(Clone, Copy, Debug, ToSchema)]
#[schema(as = Time, value_type = String, format = DateTime)]
pub struct TextTime(pub SystemTime);

impl TextDuration {
    pub fn from_micros(micros: u64) -> Self {
        Self(Duration::from_micros(micros))
    }
}

impl FromStr for TextDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let problem = || format!("{text:?} is not a duration such as 500ms, 30s, 5m, 2h or 7d");
        let span: Span = text.parse().map_err(|_| problem())?;
        let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).map_err(|_| problem())?;
        let duration = Duration::try_from(signed).map_err(|_| problem())?;
        Ok(Self(duration))
    }
}

impl TryFrom<String> for TextDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for TextDuration {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let signed = SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX);
        formatter.write_str(&format!("{signed:#}").replace(' ', ""))
    }
}

impl Serialize for TextDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for DurationList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut durations = Vec::new();
        for word in text.split(|c: char| c.is_whitespace() || c == ',') {
            if !word.is_empty() {
                durations.push(word.parse::<TextDuration>()?.0);
            }
        }
        Ok(Self(durations))
    }
}

impl TryFrom<String> for DurationList {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl TextTime {
    /// The time that is `micros` microseconds after the start of 1970.
    pub fn from_micros(micros: u64) -> Self {
        Self(reentry_engine::Time(micros).into())
    }
}

/// Writes RFC 3339 with three decimals, or with as many as the format asks for: `{:.0}` has none.
impl fmt::Display for TextTime {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let decimals = formatter.precision().unwrap_or(3);
        let timestamp = Timestamp::try_from(self.0).unwrap_or(Timestamp::MAX);
        write!(formatter, "{timestamp:.decimals$}")
    }
}

impl Serialize for TextTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// It also takes a time as the console shows it, such as `2030-01-31 10:00:00 +01:00`.
pub fn parse_time(text: &str) -> Result<SystemTime, String> {
    let joined = match text.trim().rsplit_once(' ') {
        Some((time, "UTC" | "Z")) => format!("{time}Z"),
        Some((time, zone)) if zone.starts_with(['+', '-']) => format!("{time}{zone}"),
        _ => text.trim().into(),
    };
    let problem = || format!("{text:?} is not a time with its zone, such as 2030-01-31T09:00:00Z");
    let timestamp: Timestamp = joined.parse().map_err(|_| problem())?;
    SystemTime::try_from(timestamp).map_err(|_| problem())
}

/// Reads a time, or a duration that is counted back from now.
pub fn parse_past(text: &str) -> Result<SystemTime, String> {
    if let Ok(time) = parse_time(text) {
        return Ok(time);
    }
    if let Ok(TextDuration(ago)) = text.parse()
        && let Some(time) = SystemTime::now().checked_sub(ago)
    {
        return Ok(time);
    }
    Err(format!("{text:?} is neither a duration ago such as 2h, nor a time such as 2030-01-31T09:00:00Z"))
}

pub fn parse_start(text: &str) -> Result<Start, &'static str> {
    let expected =
        "expected oldest, newest, a duration ago such as 2h, or a time such as 2030-01-31T09:00:00Z";
    match text {
        "oldest" => Ok(Start::Oldest),
        "newest" => Ok(Start::Newest),
        _ => parse_past(text).map(Start::Time).map_err(|_| expected),
    }
}

/// The result is never zero, because the API takes zero to mean that no time was given.
pub fn micros_since_1970(time: SystemTime) -> u64 {
    reentry_engine::Time::from(time).0.max(1)
}

pub fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
