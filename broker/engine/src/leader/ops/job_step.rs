//! Plans the next step of a job. It only reads.

use std::collections::BTreeMap;

use reentry_store::work::Quota;

use crate::leader::amqp::Load;
use crate::model::record::{self, Moved, Offsets, Overflow, Worked};
use crate::model::{
    Action, Address, Job, JobProgress, ListPosition, MessageList, MessageType, Result, SubscriptionId, names,
    unless_fatal,
};
use crate::state::{Entry, State};

/// A job with a rate takes up to this many steps in a second.
const STEPS_A_SECOND: u32 = 50;

#[derive(Default)]
pub(super) struct Step {
    /// The entries that it acts on, unless it gives them new addresses.
    targets: Vec<ListPosition>,
    moves: Vec<Moved>,
    /// How many of the moves go to each queue. They all go to one topic.
    moved_by_queue: BTreeMap<u32, u64>,
    /// The dead letter that it moves to an AMQP queue which refuses messages when it is full. It moves
    /// only one, as more might never fit.
    pub arrival: Option<(SubscriptionId, Load)>,
    progress: JobProgress,
    pub is_last: bool,
}

impl Step {
    pub fn plan(state: &State, job: &Job, most_rows: u32, quota: Quota) -> Result<Self> {
        let most = if job.rate == 0 { most_rows } else { most_rows.min(job.rate.div_ceil(STEPS_A_SECOND)) };
        let mut step = Self { progress: job.progress, ..Self::default() };
        while step.count() < most as usize
            && step.arrival.is_none()
            && (step.progress == job.progress || !quota.is_spent())
        {
            let Some(entry) = next_entry(state, job, step.progress.next)? else {
                step.is_last = true;
                break;
            };
            step.progress.next = entry.next_position();
            let is_later = job.action.list().is_of_topic() && !job.end.is_after(entry.address);
            step.progress.seen += u64::from(entry.is_listed() && !is_later);
            if !state.selects(&job.selection, entry)? || !state.came_before(entry, &job.end)? {
                continue;
            }
            if step.add(state, job, entry)? {
                step.progress.done += 1;
            } else {
                step.progress.left += 1;
            }
        }
        Ok(step)
    }

    /// Gives false if the job can do nothing with the entry.
    fn add(&mut self, state: &State, job: &Job, entry: Entry) -> Result<bool> {
        match job.action {
            Action::Redrive => {
                if entry.failure.is_none_or(|(item, _)| state.subscription(item.subscription).is_deleted) {
                    return Ok(false);
                }
                self.targets.push(entry.position);
            }
            Action::Move => return self.add_letter_to_move(state, &job.to_topic, entry.address),
            Action::Commit => {
                let open = state.tables().withheld(entry.address)?.expect("an open transaction is withheld");
                self.add_move(entry.address, state.end_of(open.topic, open.queue));
            }
            Action::Purge
            | Action::RetryNow
            | Action::CancelRetry
            | Action::CancelTimer
            | Action::Rollback => {
                self.targets.push(entry.position);
            }
        }
        Ok(true)
    }

    fn add_letter_to_move(&mut self, state: &State, to_topic: &str, letter: Address) -> Result<bool> {
        let Some(id) = state.catalog().topic_id(to_topic) else { return Ok(false) };
        let Ok(found) = unless_fatal(state.load_at(letter))? else { return Ok(false) };
        let topic = state.topic(id);
        // A move gives one address, so the readers of its lite topic would never get it.
        let lite_topic = names::lite_topic(&topic.name, &found.message.lite_topic);
        if topic.accepts == MessageType::Lite || state.catalog().topic_id(&lite_topic).is_some() {
            return Ok(false);
        }
        let queue = match &*found.message.message_group {
            "" => (self.progress.done % u64::from(topic.queue_count())) as u32,
            message_group => topic.queue_for_order(message_group),
        };
        let size = found.message.body.len();
        if let Some(id) = topic.amqp_queue
            && let Some(rules) = state.amqp_queue(id).map(|queue| queue.rules())
            && rules.overflow() != Overflow::DropHead
        {
            if rules.max_bytes.is_some_and(|most| size as u64 > most) {
                return Ok(false);
            }
            self.arrival = Some((id, Load::one(size)));
        }
        self.add_move(letter, state.end_of(id, queue));
        Ok(true)
    }

    fn add_move(&mut self, from: Address, end: Address) {
        let moved = self.moved_by_queue.entry(end.queue).or_default();
        self.moves.push(Moved { from: from.into(), to: end.at(end.offset + *moved).into() });
        *moved += 1;
    }

    /// How many entries it acts on.
    pub fn count(&self) -> usize {
        self.targets.len() + self.moves.len()
    }

    pub fn record(&self, job: &Job) -> Worked {
        Worked {
            job: job.id.0,
            action: record::Action::from(job.action).into(),
            targets: Offsets::of_keys(self.targets.clone()),
            moves: self.moves.clone(),
            progress: self.progress.into(),
        }
    }
}

/// Dead letters and transactions are in the order of their arrival, so a job can stop at the end that
/// it began with.
fn next_entry(state: &State, job: &Job, from: ListPosition) -> Result<Option<Entry>> {
    let list = job.action.list();
    let is_in_order = matches!(list, MessageList::Dead | MessageList::Transactions);
    Ok(state
        .entry_from(&job.owner, list, from)?
        .filter(|entry| !is_in_order || job.end.is_after(entry.address)))
}
