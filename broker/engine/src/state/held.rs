//! Applies the steps of timed messages and transactions, which wait in a system topic.

use super::ledger::{Due, Holding};
use crate::alarms::Alarm;
use crate::record::{Checked, Held};
use crate::{Address, Engine, Result, Time};

impl Engine {
    pub(super) fn hold(&mut self, address: Address, Held { topic, queue, due, owner }: Held) -> Result<()> {
        self.topics[topic].held += 1;
        self.put_holding(
            address,
            Holding { topic, queue, owner, due: Time(due), checks: 0, epoch: self.run.epoch },
        )
    }

    pub(super) fn apply_checked(&mut self, Checked { address, checks, next_due }: Checked) -> Result<()> {
        let holding = self.take_holding(address)?;
        self.put_holding(address, Holding { checks, due: Time(next_due), ..holding })
    }

    pub(super) fn apply_unheld(&mut self, address: Address, to: Option<Address>, now: Time) -> Result<()> {
        let holding = self.take_holding(address)?;
        if let Some(to) = to {
            self.point(address, to, now)?;
        }
        self.ledger().set_outcome(address, to, holding.epoch, now)?;
        self.topics[holding.topic].held -= 1;
        self.drop_topic_if_unused(holding.topic);
        self.dequeue(address)
    }

    fn put_holding(&mut self, address: Address, holding: Holding) -> Result<()> {
        let owner = holding.owner;
        self.alarms.arm(Alarm::Schedule(owner), holding.due);
        self.ledger().schedule(owner, Due { time: holding.due, key: address.key() })?;
        Ok(self.ledger().set_holding(address, Some(holding))?)
    }

    fn take_holding(&mut self, address: Address) -> Result<Holding> {
        let holding = self.ledger().holding(address)?.expect("only a held message is moved or checked");
        self.ledger().unschedule(holding.owner, Due { time: holding.due, key: address.key() })?;
        self.ledger().set_holding(address, None)?;
        Ok(holding)
    }
}
