//! What the members of one subscription want, and what members wanted until lately.

use std::collections::BTreeMap;
use std::time::Duration;

use reentry_store::work;

use crate::model::{Filter, FilterSource, MemberId, RunTime};

/// How long a filter keeps its messages after its last member has left, or the broker has started.
/// Time in which the subscription has no member at all does not count.
const REJOIN_TIME: Duration = Duration::from_mins(10);
/// Each costs time for every message that no live member wants. Beyond this many, the oldest ends early.
const MOST_ABSENT_FILTERS: usize = 64;

struct AbsentFilter {
    filter: Filter,
    until: RunTime,
}

/// A filter that members have now.
struct SharedFilter {
    /// No other filter of this subscription has had it in this term.
    number: u64,
    members: usize,
}

#[derive(Default)]
pub(crate) struct MemberFilters {
    /// Each with the number of its filter.
    by_member: BTreeMap<MemberId, (Filter, u64)>,
    /// The distinct filters of the members, sorted.
    live: Vec<Filter>,
    /// For each of those, in the same order.
    shared: Vec<SharedFilter>,
    last_number: u64,
    /// The filters that no member has now, but one had lately, sorted.
    absent: Vec<AbsentFilter>,
    /// When a member last came or went. If there is none now, there has been none since.
    changed_at: RunTime,
}

impl MemberFilters {
    pub fn members(&self) -> impl ExactSizeIterator<Item = MemberId> {
        self.by_member.keys().copied()
    }

    pub fn has_members(&self) -> bool {
        !self.by_member.is_empty()
    }

    pub fn of(&self, member: MemberId) -> Option<&Filter> {
        self.by_member.get(&member).map(|(filter, _)| filter)
    }

    /// A number that is the same for all members with the same filter.
    pub fn number_of(&self, member: MemberId) -> Option<u64> {
        self.by_member.get(&member).map(|&(_, number)| number)
    }

    pub fn live(&self) -> &[Filter] {
        &self.live
    }

    pub fn is_live(&self, filter: &Filter) -> bool {
        self.find_live(filter.source()).is_ok()
    }

    pub fn absent(&self) -> impl Iterator<Item = &Filter> + Clone {
        self.absent.iter().map(|absent| &absent.filter)
    }

    /// The filters of the members. If there are no members, it gives those that were last `logged`.
    pub fn current(&self, logged: &[FilterSource]) -> Vec<FilterSource> {
        if self.live.is_empty() {
            return logged.to_vec();
        }
        self.live.iter().map(|filter| filter.source().clone()).collect()
    }

    /// Whether a member has this filter, or one is still expected back with it.
    pub fn keeps(&self, source: &FilterSource, now: RunTime) -> bool {
        self.find_live(source).is_ok()
            || self.absent.iter().any(|absent| absent.until > now && absent.filter.source() == source)
    }

    /// When the first of the absent filters is no longer expected back.
    pub fn next_expiry(&self) -> Option<RunTime> {
        self.absent.iter().map(|absent| absent.until).min()
    }

    pub fn forget_expired(&mut self, now: RunTime) {
        self.absent.retain(|absent| absent.until > now);
    }

    /// Gives a member a filter, or with `None` takes it out. Gives whether the live filters changed.
    pub fn set(&mut self, member: MemberId, filter: Option<Filter>) -> bool {
        if self.of(member) == filter.as_ref() {
            return false;
        }
        let old = self.by_member.remove(&member);
        let has_ended_one = old.is_some_and(|(old, _)| self.release(&old));
        let has_begun_one = filter.is_some_and(|filter| self.adopt(member, filter));
        if self.by_member.is_empty() {
            // Emptied lists keep their memory, and most subscriptions have no member.
            self.by_member = BTreeMap::new();
            self.live = Vec::new();
            self.shared = Vec::new();
        }
        has_ended_one || has_begun_one
    }

    /// Gives whether no other member has the filter.
    fn adopt(&mut self, member: MemberId, filter: Filter) -> bool {
        let nth = self.find_live(filter.source()).unwrap_or_else(|nth| {
            self.absent.retain(|absent| absent.filter != filter);
            self.last_number += 1;
            self.shared.insert(nth, SharedFilter { number: self.last_number, members: 0 });
            self.live.insert(nth, filter);
            nth
        });
        let shared = &mut self.shared[nth];
        shared.members += 1;
        self.by_member.insert(member, (self.live[nth].clone(), shared.number));
        shared.members == 1
    }

    /// Gives whether that was the filter's last member.
    fn release(&mut self, filter: &Filter) -> bool {
        let nth = self.find_live(filter.source()).expect("the filter of a member is live");
        self.shared[nth].members -= 1;
        let was_last = self.shared[nth].members == 0;
        if was_last {
            self.shared.remove(nth);
            self.live.remove(nth);
        }
        was_last
    }

    /// Where a filter is among the live ones, or where it belongs.
    fn find_live(&self, source: &FilterSource) -> Result<usize, usize> {
        self.live.binary_search_by(|live| {
            work::count(1);
            live.source().cmp(source)
        })
    }

    /// Comes before a member joins, leaves or changes its filter. It gives the absent filters back
    /// the time in which there was no member.
    pub fn note_change(&mut self, now: RunTime) {
        if self.by_member.is_empty() {
            for absent in &mut self.absent {
                absent.until = absent.until + now.since(self.changed_at);
            }
        }
        self.changed_at = now;
    }

    /// Lets a filter keep its messages for a while, unless a member has it.
    pub fn expect_back(&mut self, filter: Filter, now: RunTime) {
        if self.is_live(&filter) {
            return;
        }
        self.absent.retain(|absent| absent.filter != filter);
        self.absent.push(AbsentFilter { filter, until: now + REJOIN_TIME });
        if self.absent.len() > MOST_ABSENT_FILTERS {
            self.absent.sort_by_key(|absent| absent.until);
            self.absent.remove(0);
        }
        self.absent.sort_by(|a, b| a.filter.source().cmp(b.filter.source()));
    }
}
