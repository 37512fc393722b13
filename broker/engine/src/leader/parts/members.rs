//! The consumers that are in groups now.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::spans::Spans;
use crate::model::{GroupId, MemberId, Refusal, Result, RunTime, SubscriptionId, require};

/// How many of its latest batches a member can ask for again.
const REMEMBERED_ATTEMPTS: usize = 256;
/// One connection can make any number of members that are known by name. So their memory has limits.
const MOST_BYTES_OF_NAMED: usize = 128 << 20;
const MOST_BYTES_OF_NAMED_IN_GROUP: usize = 16 << 20;
const BYTES_BESIDE_A_NAME: usize = 512;

pub(crate) struct Member {
    group: GroupId,
    name: Arc<str>,
    pub subscriptions: BTreeSet<SubscriptionId>,
    pub leased: Spans,
    /// It has met a message that must be handled alone, and is to be woken when it has no others.
    pub must_drain: bool,
    /// What it has, if anything, is such a message.
    pub has_suspect: bool,
    /// It is at its prefetch limit, and is to be woken when it has fewer messages.
    pub awaits_room: bool,
    /// When it counts as vanished, if it is known by its heartbeats.
    pub silent_at: Option<RunTime>,
    /// Oldest first.
    attempts: VecDeque<Attempted>,
}

/// A batch that was asked for with an attempt id.
#[derive(Clone, Copy)]
pub(crate) struct Attempted {
    /// The hash of the attempt id.
    pub attempt: u64,
    pub subscription: SubscriptionId,
    /// The token of the batch's leases.
    pub token: u64,
}

impl Member {
    pub fn group(&self) -> GroupId {
        self.group
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn remember(&mut self, batch: Attempted) {
        if self.attempts.len() == REMEMBERED_ATTEMPTS {
            self.attempts.pop_front();
        }
        self.attempts.push_back(batch);
    }

    /// The token of the batch that it got for this attempt.
    pub fn token_of(&self, attempt: u64, subscription: SubscriptionId) -> Option<u64> {
        let batch =
            self.attempts.iter().rfind(|it| it.attempt == attempt && it.subscription == subscription)?;
        Some(batch.token)
    }
}

#[derive(Default)]
pub(crate) struct Members {
    by_id: BTreeMap<MemberId, Member>,
    by_group: BTreeSet<(GroupId, MemberId)>,
    /// The members that are known by their heartbeats: by name, and then by group.
    by_name: BTreeMap<Arc<str>, BTreeMap<GroupId, MemberId>>,
    /// About what those take, in all and in each group that has any.
    bytes_of_named: usize,
    bytes_of_named_in: BTreeMap<GroupId, usize>,
}

impl Members {
    pub fn get(&self, id: MemberId) -> Option<&Member> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: MemberId) -> Option<&mut Member> {
        self.by_id.get_mut(&id)
    }

    pub fn require(&self, id: MemberId) -> Result<&Member> {
        self.get(id).ok_or_else(|| Refusal::NotAMember.because("the consumer has left its group"))
    }

    /// Oldest first.
    pub fn of_group(&self, group: GroupId) -> impl Iterator<Item = MemberId> {
        self.by_group.range((group, MemberId(0))..=(group, MemberId(u64::MAX))).map(|&(_, id)| id)
    }

    /// The members that are known by this name, in any group.
    pub fn named(&self, name: &str) -> impl Iterator<Item = MemberId> + use<'_> {
        self.by_name.get(name).into_iter().flat_map(|groups| groups.values().copied())
    }

    pub fn named_in(&self, group: GroupId, name: &str) -> Option<MemberId> {
        self.by_name.get(name)?.get(&group).copied()
    }

    pub fn add(&mut self, id: MemberId, group: GroupId, name: &str, is_known_by_name: bool) -> Result<()> {
        if is_known_by_name {
            self.charge_for_named(group, name)?;
        }
        let member = Member {
            group,
            name: name.into(),
            subscriptions: BTreeSet::new(),
            leased: Spans::default(),
            must_drain: false,
            has_suspect: false,
            awaits_room: false,
            silent_at: None,
            attempts: VecDeque::new(),
        };
        if is_known_by_name {
            self.by_name.entry(member.name.clone()).or_default().insert(group, id);
        }
        self.by_group.insert((group, id));
        self.by_id.insert(id, member);
        Ok(())
    }

    fn charge_for_named(&mut self, group: GroupId, name: &str) -> Result<()> {
        let bytes = name.len() + BYTES_BESIDE_A_NAME;
        let in_group = self.bytes_of_named_in.get(&group).unwrap_or(&0) + bytes;
        let advice =
            "a name is forgotten when it has been silent for a while, so let each consumer keep its name";
        require!(
            in_group <= MOST_BYTES_OF_NAMED_IN_GROUP,
            TooMany,
            "the group has too many consumers; {advice}"
        );
        let in_all = self.bytes_of_named + bytes;
        require!(in_all <= MOST_BYTES_OF_NAMED, TooMany, "the broker has too many consumers; {advice}");
        self.bytes_of_named_in.insert(group, in_group);
        self.bytes_of_named = in_all;
        Ok(())
    }

    fn refund_for_named(&mut self, member: &Member) {
        let bytes = member.name.len() + BYTES_BESIDE_A_NAME;
        self.bytes_of_named -= bytes;
        let in_group = self.bytes_of_named_in.get_mut(&member.group).expect("it was charged when it joined");
        *in_group -= bytes;
        if *in_group == 0 {
            self.bytes_of_named_in.remove(&member.group);
        }
    }

    pub fn remove(&mut self, id: MemberId) -> Option<Member> {
        let member = self.by_id.remove(&id)?;
        self.by_group.remove(&(member.group, id));
        if self.named_in(member.group, &member.name) == Some(id) {
            self.refund_for_named(&member);
        }
        if let Some(groups) = self.by_name.get_mut(&member.name) {
            groups.retain(|_, named| *named != id);
            if groups.is_empty() {
                self.by_name.remove(&member.name);
            }
        }
        Some(member)
    }
}
