//! Applies the steps of timed messages and transactions, which wait in a topic of the broker's own.

use reentry_store::Result;

use super::change::Change;
use crate::model::record::{self, Checked, OutcomesForgotten};
use crate::model::{Address, Time, TopicId};
use crate::state::effect::Effect;
use crate::state::parts::rows::{Due, Outcome, ScheduleOwner, WaitsFor, Withheld};

impl Change<'_> {
    pub(super) fn withhold(&mut self, address: Address, bound: &record::Withheld) -> Result<()> {
        let withheld = Withheld {
            topic: TopicId(bound.topic),
            queue: bound.queue,
            waits_for: WaitsFor::from_number(bound.waits_for),
            due: Time(bound.due),
            checks: 0,
            epoch: self.state.started.epoch,
        };
        self.topic_mut(withheld.topic).withheld += 1;
        self.put_withheld(address, withheld)
    }

    pub(super) fn apply_checked(&mut self, checked: &Checked) -> Result<()> {
        let address = Address::from(checked.address);
        let withheld = self.take_withheld(address)?;
        self.put_withheld(
            address,
            Withheld { checks: checked.checks, due: Time(checked.next_due), ..withheld },
        )
    }

    /// Moves a withheld message to `went_to`, or drops it.
    pub(super) fn stop_withholding(&mut self, address: Address, went_to: Option<Address>) -> Result<()> {
        let withheld = self.take_withheld(address)?;
        if let Some(to) = went_to {
            self.add_address(address, to)?;
        }
        let decided = Due::of_address(address, self.now());
        self.tables_mut().schedule(ScheduleOwner::Outcomes, decided)?;
        self.tables_mut().set_outcome(address, Some(Outcome { went_to, epoch: withheld.epoch }))?;
        self.topic_mut(withheld.topic).withheld -= 1;
        self.drop_topic_if_unused(withheld.topic);
        self.dequeue(address)
    }

    pub(super) fn apply_outcomes_forgotten(&mut self, forgotten: &OutcomesForgotten) -> Result<()> {
        for _ in 0..forgotten.most {
            let Some(oldest) = self.state.oldest_outcome_before(Time(forgotten.before))? else { break };
            self.tables_mut().unschedule(ScheduleOwner::Outcomes, oldest)?;
            self.tables_mut().set_outcome(oldest.address(), None)?;
        }
        Ok(())
    }

    fn put_withheld(&mut self, address: Address, withheld: Withheld) -> Result<()> {
        self.emit(Effect::Scheduled(withheld.owner(), withheld.due));
        self.tables_mut().schedule(withheld.owner(), Due::of_address(address, withheld.due))?;
        self.tables_mut().set_withheld(address, Some(withheld))
    }

    fn take_withheld(&mut self, address: Address) -> Result<Withheld> {
        let withheld = self.tables().withheld(address)?.expect("only a withheld message is moved or checked");
        self.tables_mut().unschedule(withheld.owner(), Due::of_address(address, withheld.due))?;
        self.tables_mut().set_withheld(address, None)?;
        Ok(withheld)
    }
}
