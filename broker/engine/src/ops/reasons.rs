//! Counts of why messages failed. Reasons often have an order's number or a time in them, and
//! thousands that are each counted once would hide that they are one cause.

use std::collections::BTreeMap;

/// Further kinds of reason are counted under [`OTHER_REASONS`].
const MOST_KINDS: usize = 1000;
const OTHER_REASONS: &str = "(other reasons)";
/// So few are told apart, as HTTP 404 is from HTTP 503.
const MOST_VARIANTS: usize = 8;

/// How many messages last failed for each reason.
#[derive(Default)]
pub struct Reasons(BTreeMap<String, Kind>);

#[derive(Default)]
struct Kind {
    count: u64,
    variants: BTreeMap<String, u64>,
}

/// With `#` for each word that has a digit.
pub(super) fn without_numbers(text: &str) -> String {
    let is_wordy = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let parts = text
        .split_inclusive(|c| !is_wordy(c))
        .map(|part| part.split_at(part.trim_end_matches(|c| !is_wordy(c)).len()));
    parts
        .flat_map(|(word, rest)| [if word.contains(|c: char| c.is_ascii_digit()) { "#" } else { word }, rest])
        .collect()
}

impl Reasons {
    pub(super) fn add(&mut self, reason: &str) {
        let pattern = without_numbers(reason);
        let has_room = self.0.len() < MOST_KINDS || self.0.contains_key(&pattern);
        let kind = self.0.entry(if has_room { pattern } else { OTHER_REASONS.into() }).or_default();
        kind.count += 1;
        if kind.variants.len() <= MOST_VARIANTS {
            *kind.variants.entry(reason.into()).or_default() += 1;
        }
    }

    /// Each reason with its count, the commonest first.
    pub fn ranked(self) -> Vec<(String, u64)> {
        let shown = |(pattern, kind): (String, Kind)| match kind.variants.len() {
            ..=MOST_VARIANTS => kind.variants,
            _ => [(pattern, kind.count)].into(),
        };
        let mut all: Vec<_> = self.0.into_iter().flat_map(shown).collect();
        all.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        all
    }
}
