//! Counts of why messages failed. Reasons often have an order's number or a time in them, and
//! thousands that are each counted once would hide that they are one cause.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::amqp::content::{Properties, as_text};
use super::limits::label;
use super::selection::EntryName;

/// Reasons that differ only after this many bytes are counted together.
const REASON_COUNTED: usize = 200;
/// The headline is looked for in so many bytes at the end. That covers Java's longest list of frames.
const REASON_SEARCHED: usize = 256 << 10;
/// Further kinds of reason are counted under [`OTHER_REASONS`].
const MOST_KINDS: usize = 1000;
const OTHER_REASONS: &str = "(other reasons)";
/// So few are told apart, though they differ only in numbers.
const MOST_VARIANTS: usize = 8;
/// A short number after one of these words names the cause, and not the message.
const BEFORE_A_CODE: [&str; 7] = ["http", "status", "statuscode", "code", "errorcode", "errno", "sqlstate"];
const LONGEST_CODE: usize = 5;
/// Where Spring AMQP, MassTransit and NServiceBus write why a message has failed.
const HEADERS_OF_REASONS: [&str; 3] =
    ["x-exception-message", "MT-Fault-Message", "NServiceBus.ExceptionInfo.Message"];

/// How many messages last failed for each reason.
#[derive(Default)]
pub struct Reasons {
    kinds: BTreeMap<String, Kind>,
    /// The retries that were not counted because a consumer held them. They may yet be handed back.
    pub in_flight: Vec<EntryName>,
}

#[derive(Default)]
struct Kind {
    count: u64,
    variants: BTreeMap<String, u64>,
}

/// The reason that a message itself has, in its `properties` or in the headers among its AMQP properties.
pub fn carried_reason(
    properties: &BTreeMap<String, String>,
    amqp_properties: Option<&Bytes>,
) -> Option<String> {
    if let Some(reason) = HEADERS_OF_REASONS.iter().find_map(|&name| properties.get(name)) {
        return Some(reason.clone());
    }
    // A header of several lines is no legal property.
    let headers = Properties::parse(amqp_properties?.clone()).ok()?.headers().ok()?;
    HEADERS_OF_REASONS.iter().find_map(|&name| as_text(headers.get(name)?)).map(String::from)
}

/// With `#` for each word that has a digit, unless it is a code such as that of `HTTP Error 503`.
pub(crate) fn without_numbers(text: &str) -> String {
    let is_wordy = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let mut pattern = String::with_capacity(text.len());
    let mut expects_code = false;
    for part in text.split_inclusive(|c| !is_wordy(c)) {
        let (word, rest) = part.split_at(part.trim_end_matches(|c| !is_wordy(c)).len());
        let is_number = word.contains(|c: char| c.is_ascii_digit());
        let is_code = is_number && expects_code && word.len() <= LONGEST_CODE;
        pattern.push_str(if is_number && !is_code { "#" } else { word });
        pattern.push_str(rest);
        // The version in `HTTP/1.1 503` is not the code yet.
        let comes_between =
            word.is_empty() || word.eq_ignore_ascii_case("error") || is_code && word.len() == 1;
        expects_code = expects_code && comes_between
            || BEFORE_A_CODE.iter().any(|known| word.eq_ignore_ascii_case(known));
    }
    pattern
}

/// What is counted of a reason: the start of its last line, where a stack trace has the error. Java's
/// has its frames after that.
pub fn headline(reason: &str) -> &str {
    let is_frame = |line: &str| line.starts_with("\tat ") || line.starts_with("\t... ");
    let line = reason.lines().rfind(|line| !line.trim().is_empty() && !is_frame(line)).unwrap_or_default();
    &line[..line.floor_char_boundary(REASON_COUNTED)]
}

fn last_whole_lines(reason: &str) -> &str {
    if reason.len() <= REASON_SEARCHED {
        return reason;
    }
    let end = &reason[reason.floor_char_boundary(reason.len() - REASON_SEARCHED)..];
    end.split_once('\n').map_or("", |(_, whole_lines)| whole_lines)
}

/// What is kept of a reason: its start, and its headline if that would be cut off.
pub(crate) fn shortened_reason(reason: &str) -> String {
    let start = label(reason);
    if start.len() == reason.len() {
        return start.into();
    }
    let last_line = match headline(last_whole_lines(reason)) {
        "" => headline(start.lines().next().unwrap_or_default()),
        found => found,
    };
    if last_line == headline(start) {
        return start.into();
    }
    let ending = format!("\n...\n{last_line}");
    format!("{}{ending}", &start[..start.floor_char_boundary(start.len() - ending.len())])
}

/// Whether `reason` is one of those that [`Reasons::ranked`] shows as `shown`.
pub(crate) fn is_counted_as(reason: &str, shown: &str) -> bool {
    let line = headline(reason);
    line == shown || shown.contains('#') && without_numbers(line) == shown
}

impl Reasons {
    pub(crate) fn add(&mut self, reason: &str) {
        let line = headline(reason);
        let pattern = without_numbers(line);
        let has_room = self.kinds.len() < MOST_KINDS || self.kinds.contains_key(&pattern);
        let kind = self.kinds.entry(if has_room { pattern } else { OTHER_REASONS.into() }).or_default();
        kind.count += 1;
        if has_room && kind.variants.len() <= MOST_VARIANTS {
            *kind.variants.entry(line.into()).or_default() += 1;
        }
    }

    /// Each reason with its count, the commonest first.
    pub fn ranked(self) -> Vec<(String, u64)> {
        let mut all = Vec::new();
        for (pattern, kind) in self.kinds {
            // A reason that reads like its own pattern selects the whole kind, so it must count that too.
            let is_told_apart =
                (1..=MOST_VARIANTS).contains(&kind.variants.len()) && !kind.variants.contains_key(&pattern);
            if is_told_apart {
                all.extend(kind.variants);
            } else {
                all.push((pattern, kind.count));
            }
        }
        all.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        all
    }
}
