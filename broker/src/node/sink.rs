//! Where the engine's batches go: to this broker's disk alone, or to a majority of a cluster.

use reentry_cluster::Office;
use reentry_engine::{Leader, Result, Writer};
use reentry_store::{Batch, Removal};

use super::handle::stopped;

pub(super) enum Sink {
    Disk(Writer),
    Cluster { office: Office, committed: u64 },
}

/// The engine ends in the same way whether its node has been deposed or Raft has stopped. The cluster
/// reports the latter by itself.
fn as_engine_error(error: reentry_cluster::Error) -> reentry_engine::Error {
    match error {
        reentry_cluster::Error::Store(failure) => failure.into(),
        _ => stopped(),
    }
}

impl Sink {
    /// In a cluster it also waits for the commit, as every entry is synced there.
    pub fn write(&mut self, batch: Batch) -> Result<()> {
        match self {
            Self::Disk(writer) => writer.write(batch)?,
            Self::Cluster { office, committed } => {
                let last = office.runtime().block_on(office.commit(batch)).map_err(as_engine_error)?;
                *committed = last.unwrap_or(*committed);
            }
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        match self {
            Self::Disk(writer) => Ok(writer.sync()?),
            Self::Cluster { .. } => Ok(()),
        }
    }

    pub fn is_synced(&self) -> bool {
        match self {
            Self::Disk(writer) => writer.is_synced(),
            Self::Cluster { .. } => true,
        }
    }

    /// The last entry that a checkpoint or a removal may rely on.
    pub fn durable_index(&self) -> u64 {
        match self {
            Self::Disk(writer) => writer.durable_index(),
            Self::Cluster { committed, .. } => *committed,
        }
    }

    /// Tells the engine what has been done.
    pub fn report_to(&mut self, engine: &mut Leader) -> Result<()> {
        match self {
            Self::Disk(writer) => engine.advance(writer.progress()),
            Self::Cluster { committed, .. } => engine.advance_to(*committed)?,
        }
        Ok(())
    }

    /// Commits all that the engine has, on the caller's thread.
    pub fn flush(&mut self, engine: &mut Leader) -> Result<()> {
        self.write(engine.take_batch())?;
        self.sync()?;
        self.report_to(engine)
    }

    /// Gives the work of a removal, for another thread.
    pub fn removing(&self, removal: Removal) -> Box<dyn FnOnce() -> Result<()> + Send> {
        let durable = self.durable_index();
        let Self::Cluster { office, .. } = self else { return Box::new(move || Ok(removal.run(durable)?)) };
        let office = office.clone();
        Box::new(move || office.runtime().block_on(office.remove(removal)).map_err(as_engine_error))
    }

    /// Lets another node lead, once the last batch has been committed.
    pub fn resign(&self) {
        if let Self::Cluster { office, .. } = self {
            office.runtime().block_on(office.resign());
        }
    }
}
