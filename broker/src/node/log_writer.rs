//! The thread that writes and syncs the log: group commit.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use reentry_engine::{Flush, Leader, Result};
use reentry_store::disk::{Patience, with_patience};
use reentry_store::{Batch, Checkpoint, Removal, WriteBack};
use tokio_util::sync::CancellationToken;

use super::handle::{Node, State, Wake};
use super::sink::Sink;

/// How long a write stays unsynced when nobody waits for it: a lease, or anything under `flush = async`.
const LAZY_SYNC: Duration = Duration::from_millis(100);
/// How long after a write the next may wait if nobody waits for it. Waking for each lease costs more
/// than writing it.
const LAZY_WRITE: Duration = Duration::from_millis(1);
/// After a batch with so many messages, more are on their way. The next write then waits that long too, unless
/// a caller is in a hurry. Each sync takes CPU time from them.
const BUSY_BATCH: u64 = 16;
/// How long the log is idle before a commit marker is written, which shows that the last entry is whole.
const COMMIT_MARKER_AFTER: Duration = Duration::from_millis(100);
const WAIT_FOR_SPACE: Duration = Duration::from_millis(50);
const LOG_WAITING_EVERY: Duration = Duration::from_mins(1);

enum Work {
    Write { batch: Batch, sync: bool, chores: Chores },
    Wait(Option<Instant>),
    Finish,
}

/// What other threads are to do once a batch has been written.
struct Chores {
    checkpoint: Option<Box<Checkpoint>>,
    removal: Option<Removal>,
    write_back: Option<WriteBack>,
}

struct LogWriter {
    node: Node,
    sink: Sink,
    patience: Patience,
    last_write: Instant,
    last_lazy_write: Instant,
    /// How many had been sent or failed when the last batch was taken.
    messages_taken: u64,
    is_busy: bool,
    sync_by: Option<Instant>,
    saving: Option<JoinHandle<()>>,
    removing: Option<JoinHandle<()>>,
    writing_back: Option<JoinHandle<()>>,
}

/// Another program has taken even the reserve. The broker waits, and goes on when there is space again.
pub(crate) fn patience(stopping: CancellationToken) -> Patience {
    let logged_at = Cell::new(None::<Instant>);
    Rc::new(move || {
        if logged_at.get().is_none_or(|time| time.elapsed() > LOG_WAITING_EVERY) {
            logged_at.set(Some(Instant::now()));
            tracing::error!(
                "the disk is full and the reserve is used up; writing goes on when space is freed"
            );
        }
        thread::sleep(WAIT_FOR_SPACE);
        !stopping.is_cancelled()
    })
}

pub(super) fn spawn(node: Node, sink: Sink, rings: Receiver<()>) -> JoinHandle<()> {
    let run = move || {
        let mut log = LogWriter {
            patience: patience(node.0.stopping.clone()),
            node,
            sink,
            last_write: Instant::now(),
            last_lazy_write: Instant::now(),
            messages_taken: 0,
            is_busy: false,
            sync_by: None,
            saving: None,
            removing: None,
            writing_back: None,
        };
        let failure = match catch_unwind(AssertUnwindSafe(|| log.run(&rings).and_then(|()| log.finish()))) {
            Ok(result) => result.err().map(crate::Error::from),
            Err(_) => Some(crate::Error::Panicked),
        };
        let mut state = log.node.0.state.lock();
        match failure {
            Some(failure) => _ = log.node.fail(&mut state, failure),
            None => *state = None,
        }
        drop(state);
        log.await_checkpoint();
        log.removing.take().map(JoinHandle::join);
        log.writing_back.take().map(JoinHandle::join);
    };
    thread::Builder::new().name("log-writer".into()).spawn(run).expect("the system can start a thread")
}

impl LogWriter {
    fn run(&mut self, rings: &Receiver<()>) -> Result<()> {
        loop {
            let node = self.node.clone();
            let (committed, work) = node.with_state(|state| {
                self.sink.report_to(&mut state.engine)?;
                let done = state.commits.partition_point(|(entry, _)| *entry <= state.engine.committed());
                let committed: Vec<_> = state.commits.drain(..done).collect();
                Ok((committed, self.next_work(state)?))
            })?;
            for (_, done) in committed {
                _ = done.send(());
            }
            match work {
                Work::Write { batch, sync, chores: Chores { checkpoint, removal, write_back } } => {
                    self.write(batch, sync)?;
                    if let Some(checkpoint) = checkpoint {
                        self.save(*checkpoint);
                    }
                    if let Some(removal) = removal {
                        self.remove(removal);
                    }
                    if let Some(write_back) = write_back {
                        self.write_back(write_back);
                    }
                }
                Work::Wait(Some(deadline)) => _ = rings.recv_deadline(deadline),
                Work::Wait(None) => _ = rings.recv(),
                Work::Finish => return Ok(()),
            }
        }
    }

    fn next_work(&mut self, state: &mut State) -> Result<Work> {
        let now = Instant::now();
        let marker_at = self.last_write + COMMIT_MARKER_AFTER;
        if now >= marker_at {
            state.engine.add_commit_marker();
        }
        let store = state.engine.store();
        let is_overdue =
            store.checkpoint_is_due() || store.has_removal() || self.sync_by.is_some_and(|due| due <= now);
        let sync = is_overdue || state.wants_commit() && state.engine.config().flush == Flush::Sync;
        let (wake_in_rest, rest_since) = match self.is_busy {
            true => (Wake::IfHurried, self.last_write),
            false => (Wake::IfUrgent, self.last_lazy_write),
        };
        let is_urgent = is_overdue || state.is_urgent_for(wake_in_rest);
        let rest_until = Some(rest_since + LAZY_WRITE).filter(|&end| now < end && !is_urgent);
        let (wake, work) = match rest_until {
            Some(end) => (wake_in_rest, Work::Wait(Some(end))),
            None if sync || store.has_batch() => {
                if !is_urgent {
                    self.last_lazy_write = now;
                }
                self.note_traffic(&state.engine);
                let chores = self.take_chores(&mut state.engine)?;
                (Wake::Never, Work::Write { batch: state.engine.take_batch(), sync, chores })
            }
            None if state.closing => (Wake::Never, Work::Finish),
            None => (
                Wake::ForAnyWork,
                Work::Wait(self.sync_by.or(store.needs_commit_marker().then_some(marker_at))),
            ),
        };
        state.wake_writer = wake;
        Ok(work)
    }

    fn note_traffic(&mut self, engine: &Leader) {
        let traffic = engine.traffic();
        let messages = traffic.stored + traffic.failed;
        self.is_busy = messages - self.messages_taken >= BUSY_BATCH;
        self.messages_taken = messages;
    }

    fn take_chores(&self, engine: &mut Leader) -> Result<Chores> {
        let checkpoint = engine.store().checkpoint_is_due().then(|| engine.checkpoint()).transpose()?;
        let is_free = self.writing_back.as_ref().is_none_or(JoinHandle::is_finished);
        let write_back = if is_free { engine.take_write_back() } else { None };
        Ok(Chores { checkpoint: checkpoint.map(Box::new), removal: engine.take_removal(), write_back })
    }

    fn write(&mut self, batch: Batch, sync: bool) -> Result<()> {
        let (mut began, durable) = (Instant::now(), self.sink.durable_index());
        with_patience(&self.patience, || self.sink.write(batch))?;
        if sync && !self.sink.is_synced() {
            began = Instant::now();
            self.sink.sync()?;
        }
        if self.sink.durable_index() > durable {
            self.node.0.sync_times.observe(began.elapsed().as_secs_f64());
        }
        self.last_write = Instant::now();
        self.sync_by = (!self.sink.is_synced()).then(|| self.sync_by.unwrap_or(self.last_write + LAZY_SYNC));
        Ok(())
    }

    fn save(&mut self, checkpoint: Checkpoint) {
        self.await_checkpoint();
        let node = self.node.clone();
        let durable = self.sink.durable_index();
        self.saving = Some(thread::spawn(move || {
            let saved = with_patience(&patience(node.0.stopping.clone()), || checkpoint.save(durable));
            _ = node.with_state(|state| {
                state.engine.checkpoint_saved(saved?);
                // The reserve takes the space of the old files, before another program does.
                state.engine.files_changed()
            });
        }));
    }

    /// Removing a large file takes long enough to hold up commits.
    fn remove(&mut self, removal: Removal) {
        let node = self.node.clone();
        let remove = self.sink.removing(removal);
        let earlier = self.removing.take();
        self.removing = Some(thread::spawn(move || {
            earlier.map(JoinHandle::join);
            let removed = remove();
            _ = node.with_state(|state| removed.and_then(|()| state.engine.files_changed()));
        }));
    }

    fn write_back(&mut self, write_back: WriteBack) {
        let node = self.node.clone();
        self.writing_back = Some(thread::spawn(move || {
            if let Err(failure) = write_back.run() {
                node.fail(&mut node.0.state.lock(), failure.into());
            }
        }));
    }

    fn await_checkpoint(&mut self) {
        self.saving.take().map(JoinHandle::join);
    }

    /// A last checkpoint makes the next start quick, and shows that the end of the log is whole.
    fn finish(&mut self) -> Result<()> {
        self.await_checkpoint();
        self.node.with_state(|state| {
            state.engine.end_term()?;
            let checkpoint = state.engine.checkpoint()?;
            self.sink.flush(&mut state.engine)?;
            self.sink.resign();
            Ok(checkpoint.save(self.sink.durable_index()).map(drop)?)
        })
    }
}
