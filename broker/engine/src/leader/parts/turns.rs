//! Deals the ready messages of an AMQP queue out to its consumers in turn.
//!
//! RabbitMQ pushes each message to the next consumer as it arrives. Here a consumer's connection
//! fetches its messages once they are committed. So each consumer is dealt a *share*: a number of
//! messages that no other consumer takes, and which a get, a purge or a delete waits for.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::model::{ClockStep, MemberId, Time};

/// How long a share waits for a consumer that does not come, and has not said that it is stalled.
const PATIENCE: Duration = Duration::from_secs(1);

/// One consumer's part in the dealing.
#[derive(Default)]
struct Account {
    /// How many messages it has been dealt in all.
    dealt: u64,
    /// How many of those it has taken, or lost to the others.
    settled: u64,
    /// When it loses its share.
    overdue_at: Time,
    /// It cannot take messages for now, so it is dealt none.
    is_stalled: bool,
}

impl Account {
    fn share(&self) -> u64 {
        self.dealt - self.settled
    }
}

/// The consumers that had a share at one moment, each with how many it had been dealt in all.
pub(crate) struct Shares(Vec<(MemberId, u64)>);

#[derive(Default)]
pub(crate) struct Turns {
    accounts: BTreeMap<MemberId, Account>,
    /// The next message is for the first of these that has room.
    order: VecDeque<MemberId>,
    /// The sum of all shares.
    outstanding: u64,
    /// No share is overdue before this.
    next_check: Time,
    /// Whether a handover waits to hear of the next delivery.
    pub is_watched: bool,
}

impl Turns {
    pub fn add(&mut self, member: MemberId) {
        self.accounts.insert(member, Account::default());
        self.order.push_back(member);
    }

    pub fn remove(&mut self, member: MemberId) {
        self.take_back_share(member);
        self.accounts.remove(&member);
        self.order.retain(|&other| other != member);
    }

    pub fn shift_clock(&mut self, step: ClockStep) {
        self.next_check = step.apply(self.next_check);
        for account in self.accounts.values_mut() {
            account.overdue_at = step.apply(account.overdue_at);
        }
    }

    pub fn outstanding(&self) -> u64 {
        self.outstanding
    }

    pub fn next_check(&self) -> Time {
        self.next_check
    }

    pub fn share_of(&self, member: MemberId) -> u64 {
        self.accounts.get(&member).map_or(0, Account::share)
    }

    pub fn shares(&self) -> Shares {
        let with_share = self.accounts.iter().filter(|(_, account)| account.share() > 0);
        Shares(with_share.map(|(&member, account)| (member, account.dealt)).collect())
    }

    /// Whether all of those shares have been taken or lost by now.
    pub fn has_settled(&self, shares: &Shares) -> bool {
        shares.0.iter().all(|(member, dealt)| self.accounts.get(member).is_none_or(|it| it.settled >= *dealt))
    }

    /// Notes that a consumer has come for its share.
    pub fn note_present(&mut self, member: MemberId, now: Time) {
        if let Some(account) = self.accounts.get_mut(&member) {
            account.is_stalled = false;
            account.overdue_at = now + PATIENCE;
        }
    }

    pub fn set_stalled(&mut self, member: MemberId, is_stalled: bool) {
        if let Some(account) = self.accounts.get_mut(&member) {
            account.is_stalled = is_stalled;
        }
    }

    /// Takes up to `most` messages off a consumer's share, and gives whether there were any.
    pub fn settle(&mut self, member: MemberId, most: u64) -> bool {
        let Some(account) = self.accounts.get_mut(&member) else { return false };
        let count = account.share().min(most);
        account.settled += count;
        self.outstanding -= count;
        count > 0
    }

    /// Gives whether the consumer had a share.
    pub fn take_back_share(&mut self, member: MemberId) -> bool {
        self.settle(member, u64::MAX)
    }

    pub fn take_back_all_shares(&mut self) {
        if std::mem::take(&mut self.outstanding) > 0 {
            for account in self.accounts.values_mut() {
                account.settled = account.dealt;
            }
        }
    }

    pub fn take_back_overdue_shares(&mut self, now: Time) {
        if self.outstanding == 0 || now < self.next_check {
            return;
        }
        self.next_check = now + PATIENCE;
        for account in self.accounts.values_mut().filter(|account| account.share() > 0) {
            if account.overdue_at <= now {
                self.outstanding -= account.share();
                account.settled = account.dealt;
                account.is_stalled = true;
            } else {
                self.next_check = self.next_check.min(account.overdue_at);
            }
        }
    }

    /// Deals `count` messages as if one at a time, to consumers that have as much room as `rooms` says.
    pub fn deal(&mut self, mut count: u64, mut rooms: BTreeMap<MemberId, u64>, now: Time) {
        if self.outstanding == 0 {
            self.next_check = now + PATIENCE;
        }
        loop {
            rooms.retain(|member, room| {
                let account = &self.accounts[member];
                !account.is_stalled && *room > account.share()
            });
            if rooms.is_empty() {
                return;
            }
            let each = (count / rooms.len() as u64).max(1);
            for _ in 0..self.order.len() {
                let member = self.order[0];
                self.order.rotate_left(1);
                let (Some(room), Some(account)) = (rooms.get(&member), self.accounts.get_mut(&member)) else {
                    continue;
                };
                if account.share() == 0 {
                    account.overdue_at = now + PATIENCE;
                }
                let given = each.min(room - account.share());
                account.dealt += given;
                self.outstanding += given;
                count -= given;
                if count == 0 {
                    return;
                }
            }
        }
    }
}
