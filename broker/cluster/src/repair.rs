//! Repairs the damage in a segment with the copies of other nodes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use prost::Message as _;
use reentry_store::disk::Disk;
use reentry_store::{Copies, Examination, Identity, Location, Look};
use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};
use crate::host::Host;
use crate::peers::link::call;
use crate::peers::wire::{Hello, Members, answer, call::Kind};
use crate::replica::Replica;

const PATIENCE: Duration = Duration::from_secs(2);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(200);
/// After a power cut, the other nodes may need a while to start.
const PATIENCE_AT_START: Duration = Duration::from_secs(10);

/// What has come of an examination.
#[derive(Clone, Copy)]
pub(crate) struct Verdict {
    /// How many entries and headers have been written again.
    pub repairs: u64,
    /// Whether a majority has answered, wherever no node had a copy.
    is_final: bool,
    pub has_gaps: bool,
    /// Of its entries. None if the file has been removed.
    pub checksum: Option<u32>,
}

impl Verdict {
    /// Whether damage is left, of which a node that has not answered may have a good copy.
    pub fn awaits_repair(self) -> bool {
        self.has_gaps && !self.is_final
    }
}

/// What came of asking for the entry at one place.
enum Fetched {
    Copy,
    /// A majority of the voters has none. So either there is none, or the damage is not that of a minority.
    Nothing,
    TooFewAnswers,
}

struct Examiner<'a> {
    host: &'a Arc<dyn Host>,
    /// It is away while it waits for the disk.
    examination: Option<Examination>,
}

async fn ask_for_copies(host: &dyn Host, address: &str, hello: Hello, place: Location) -> Option<Copies> {
    match call(host, address, &hello, Kind::Fetch(place.to_word()), PATIENCE).await {
        Ok(answer::Kind::Copies(copies)) => Some(copies),
        _ => None,
    }
}

impl Examiner<'_> {
    fn examination(&self) -> &Examination {
        self.examination.as_ref().expect("it is not away")
    }

    async fn on_disk<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Examination) -> reentry_store::Result<T> + Send + 'static,
    ) -> reentry_store::Result<T> {
        let mut examination = self.examination.take().expect("it is not away");
        let (result, examination) = self.host.blocking(move || (work(&mut examination), examination)).await;
        self.examination = Some(examination);
        result
    }

    async fn fetch(&mut self, place: Location) -> reentry_store::Result<Fetched> {
        let Identity { cluster, node: own } = self.examination().identity();
        let membership = self.examination().membership().map(|it| it.bytes.clone()).unwrap_or_default();
        let members = Members::decode(membership).expect("it has passed its checksum");
        let host = &**self.host;
        let others = members.addresses.iter().filter(|&(&node, _)| node != own);
        let mut answers = FuturesUnordered::from_iter(others.map(|(&node, address)| async move {
            let hello = Hello { cluster, to: node, ..Hello::default() };
            (node, ask_for_copies(host, address, hello, place).await)
        }));
        let mut without_copy = members.latest_voters();
        let voters = without_copy.len();
        while let Some((node, copies)) = answers.next().await {
            if copies.as_ref().is_none_or(|copies| !self.examination().is_answered_by(copies)) {
                without_copy.remove(&node);
            }
            if let Some(copies) = copies
                && self.on_disk(|examination| examination.offer(copies)).await?
            {
                return Ok(Fetched::Copy);
            }
        }
        Ok(if 2 * without_copy.len() > voters { Fetched::Nothing } else { Fetched::TooFewAnswers })
    }

    async fn run(&mut self) -> reentry_store::Result<Verdict> {
        let mut is_final = true;
        loop {
            match self.examination().look() {
                Look::GoesOn => self.on_disk(Examination::step).await?,
                Look::Lacks(place) => match self.fetch(place).await? {
                    Fetched::Copy => {}
                    lacking => {
                        is_final &= matches!(lacking, Fetched::Nothing);
                        self.on_disk(Examination::give_up).await?;
                    }
                },
                Look::Done => break,
            }
        }
        let repairs = self.examination().repairs();
        if repairs > 0 {
            let path = self.examination().path();
            tracing::warn!("{} was damaged, and has been repaired from other nodes", path.display());
        }
        let has_gaps = !self.examination().gaps().is_empty();
        Ok(Verdict { repairs, is_final, has_gaps, checksum: Some(self.examination().checksum()) })
    }
}

/// Repairs what has kept a directory from opening, so that it is worth another try. Gives the number of
/// repairs. The node neither votes nor answers meanwhile.
pub(crate) async fn repair_at_start(
    host: &Arc<dyn Host>,
    disk: &Arc<dyn Disk>,
    failure: reentry_store::Error,
) -> Result<u64> {
    let Some(number) = failure.damaged_segment() else { return Err(Error::of_own_files(failure)) };
    let give_up_at = Instant::now() + PATIENCE_AT_START;
    loop {
        let disk = disk.clone();
        let examination = host.blocking(move || Examination::at_start(disk, number)).await;
        let mut examiner = Examiner { host, examination: Some(examination.map_err(Error::of_own_files)?) };
        match examiner.run().await.map_err(Error::of_own_files)? {
            Verdict { repairs: 0, is_final: true, .. } => return Err(Error::BeyondRepair(failure)),
            Verdict { repairs: 0, .. } if Instant::now() >= give_up_at => {
                return Err(Error::AwaitsRepair(failure));
            }
            Verdict { repairs: 0, .. } => sleep(ASK_AGAIN_AFTER).await,
            Verdict { repairs, .. } => return Ok(repairs),
        }
    }
}

/// What becomes of a segment whose file is not there.
#[derive(Clone, Copy, PartialEq)]
enum IfMissing {
    /// Retention may have removed it just now.
    Leave,
    Restore,
}

impl Replica {
    /// Reads the committed entries of a segment, and repairs what it can.
    pub async fn examine(&self, number: u32) -> reentry_store::Result<Verdict> {
        self.examine_up_to(number, self.settled()).await
    }

    /// The same up to the entry `last`, which must be settled.
    pub async fn examine_up_to(&self, number: u32, last: u64) -> reentry_store::Result<Verdict> {
        self.examine_or(number, last, IfMissing::Leave).await
    }

    async fn examine_or(
        &self,
        number: u32,
        last: u64,
        if_missing: IfMissing,
    ) -> reentry_store::Result<Verdict> {
        let examination = self.on_disk(move |log| log.examine(number, last)).await?;
        let was_missing = examination.is_missing();
        if was_missing && if_missing == IfMissing::Leave {
            return Ok(Verdict { repairs: 0, is_final: true, has_gaps: false, checksum: None });
        }
        let mut examiner = Examiner { host: &self.host, examination: Some(examination) };
        let verdict = examiner.run().await?;
        let examination = examiner.examination();
        if was_missing {
            self.log.note_restored(examination);
        }
        self.repairs.fetch_add(verdict.repairs, Relaxed);
        if verdict.is_final {
            self.log.suspects().set_gaps(number, examination.gaps());
            if verdict.has_gaps {
                tracing::error!(
                    "{} is damaged, and no other node has a good copy",
                    examination.path().display()
                );
            }
        }
        Ok(verdict)
    }

    /// Waits for as long as too few nodes answer. Gives whether it has repaired anything.
    async fn examine_until_final(&self, number: u32, if_missing: IfMissing) -> Result<bool> {
        let mut has_repaired = false;
        loop {
            let verdict =
                self.examine_or(number, self.settled(), if_missing).await.map_err(Error::of_own_files)?;
            has_repaired |= verdict.repairs > 0;
            if verdict.is_final || has_repaired && if_missing == IfMissing::Restore {
                return Ok(has_repaired);
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
    }

    /// Deals with the damage that the last term has met. Its engine must have been closed.
    pub async fn clear_suspects(&self) -> Result<()> {
        let suspects = self.log.suspects();
        while let Some(number) = suspects.first_segment() {
            suspects.close(number, self.examine_until_final(number, IfMissing::Leave).await?);
        }
        Ok(())
    }

    /// Repairs what has stopped the engine of a follower, so that it is worth another try. Another task may
    /// have done that already. So it gives up only if the same failure has come `before` with nothing to repair.
    pub async fn repair(&self, failure: reentry_store::Error, before: &mut Option<String>) -> Result<()> {
        let Some(number) = failure.damaged_segment() else { return Err(Error::of_own_files(failure)) };
        let has_repaired = self.examine_until_final(number, IfMissing::Restore).await?;
        let unrepaired = (!has_repaired).then(|| failure.to_string());
        if unrepaired.is_some() && *before == unrepaired {
            return Err(Error::BeyondRepair(failure));
        }
        *before = unrepaired;
        Ok(())
    }
}
