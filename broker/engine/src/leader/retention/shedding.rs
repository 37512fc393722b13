//! Topics that lose messages from their front: deleted ones, and those with a limit of age or size.

use std::time::Duration;

use super::judge::{Judge, Judgement};
use crate::leader::parts::arrivals::Arrivals;
use crate::leader::whole::Leader;
use crate::model::{Result, STEP_LIMIT, Time, TopicId};

impl Leader {
    /// Takes the topics in turn, and gives whether it has yet to come to some.
    pub(super) fn shed_from_topics(&mut self, now: Time) -> Result<bool> {
        let mut steps = 0;
        while let Some(&id) =
            self.state.catalog().shrinking_topics().range(self.sweeper.shedding.next_topic..).next()
        {
            let mut front = self.sweeper.shedding.fronts.remove(&id).unwrap_or_default();
            let judgement = self.judge_front(id, &mut front, now)?;
            let is_done = judgement.steps < STEP_LIMIT;
            steps += 1 + judgement.steps;
            self.record_judgement(judgement, now)?;
            self.sweeper.shedding.fronts.insert(id, front);
            self.sweeper.shedding.next_topic = if is_done { TopicId(id.0 + 1) } else { id };
            if steps >= STEP_LIMIT {
                return Ok(true);
            }
        }
        let shrinking = self.state.catalog().shrinking_topics();
        self.sweeper.shedding.next_topic = TopicId::default();
        self.sweeper.shedding.fronts.retain(|id, _| shrinking.contains(id));
        Ok(false)
    }

    /// Judges the oldest messages of a topic, and moves `front` past them. Messages that cannot be
    /// dropped yet are left for the regular visits of segments.
    fn judge_front(&self, id: TopicId, front: &mut Vec<u64>, now: Time) -> Result<Judgement> {
        let topic = self.state.topic(id);
        let max_age = Duration::from_micros(topic.max_age);
        let mut excess = if topic.max_bytes > 0 { topic.bytes().saturating_sub(topic.max_bytes) } else { 0 };
        front.resize(topic.queues.len(), 0);
        let mut arrivals = Arrivals::new(&self.state, &self.commits, id, (0..).zip(front.iter().copied()))?;
        let mut judge = Judge::new(self, false, now);
        while judge.judgement.steps < STEP_LIMIT
            && let Some((address, slot)) = arrivals.peek()
        {
            let is_too_old = !max_age.is_zero() && now.since(self.state.arrived_at(address, slot)) >= max_age;
            if !topic.is_deleted && excess == 0 && !is_too_old {
                break;
            }
            if judge.shed(address, slot)? {
                excess = excess.saturating_sub(slot.size.into());
            }
            front[address.queue as usize] = address.offset + 1;
            arrivals.advance()?;
        }
        Ok(judge.judgement)
    }
}
