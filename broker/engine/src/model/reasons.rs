//! Counts of why messages failed. Reasons often have an order's number or a time in them, and
//! thousands that are each counted once would hide that they are one cause.

use std::collections::BTreeMap;

use super::job::EntryName;

/// Reasons that differ only after this many bytes are counted together.
const REASON_COUNTED: usize = 200;
/// Further kinds of reason are counted under [`OTHER_REASONS`].
const MOST_KINDS: usize = 1000;
const OTHER_REASONS: &str = "(other reasons)";
/// So few are told apart, as HTTP 404 is from HTTP 503.
const MOST_VARIANTS: usize = 8;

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

/// With `#` for each word that has a digit.
pub(crate) fn without_numbers(text: &str) -> String {
    let is_wordy = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let parts = text
        .split_inclusive(|c| !is_wordy(c))
        .map(|part| part.split_at(part.trim_end_matches(|c| !is_wordy(c)).len()));
    parts
        .flat_map(|(word, rest)| [if word.contains(|c: char| c.is_ascii_digit()) { "#" } else { word }, rest])
        .collect()
}

/// What is counted of a reason: the start of its last line, where a stack trace has the error.
fn headline(reason: &str) -> &str {
    let line = reason.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
    &line[..line.floor_char_boundary(REASON_COUNTED)]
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
