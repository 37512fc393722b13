//! `reentry check` and `reentry backup`, which read a data directory and never change it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use reentry_engine::{Config, Leader, Losses, State};
use reentry_store::Survey;
use reentry_store::disk::{Disk, OsDisk};

use super::output::{print, printable};

#[derive(Args)]
pub struct Source {
    /// The data directory. A broker may be running there
    #[arg(long, env = "REENTRY_DATA_DIR", value_name = "DIR", default_value = "reentry-data")]
    data_dir: PathBuf,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    source: Source,
    /// Write every intact record to this new directory, and name what was lost
    #[arg(long, value_name = "NEW_DIR")]
    salvage: Option<PathBuf>,
}

#[derive(Args)]
pub struct Backup {
    #[command(flatten)]
    source: Source,
    /// A new directory, on which a broker can start
    #[arg(value_name = "NEW_DIR")]
    target: PathBuf,
}

fn survey(path: &Path) -> Result<Survey> {
    Ok(Survey::open(Arc::new(OsDisk::read_only(path)?))?)
}

fn empty_directory(path: &Path) -> Result<OsDisk> {
    let require_empty = |disk: OsDisk| {
        ensure!(disk.list()?.is_empty(), "{} is not empty", path.display());
        Ok(disk)
    };
    // Locking makes a file, which a directory that is refused should not get.
    if path.is_dir() {
        require_empty(OsDisk::read_only(path)?)?;
    }
    require_empty(OsDisk::lock(path)?)
}

fn print_losses(losses: &Losses) -> Result<()> {
    for damage in &losses.damage {
        print(damage)?;
    }
    for lost in &losses.lost {
        print(format_args!("lost: {}", printable(lost)))?;
    }
    if !losses.damage.is_empty() {
        print("the damaged bytes may have held more messages than can be named")?;
    }
    Ok(())
}

/// Replays a directory, and prints what is damaged. If nothing is, it gives the state to `inspect`,
/// and then gives the number of messages.
fn examine(path: &Path, inspect: impl FnOnce(&State) -> Result<()>) -> Result<Option<u64>> {
    let scratch = tempfile::tempdir().context("cannot make a temporary directory for an index")?;
    let disk = Arc::new(OsDisk::lock(scratch.path())?);
    let (state, losses) = State::examine(survey(path)?, disk, Config::default().store)?;
    print_losses(&losses)?;
    if !losses.damage.is_empty() || !losses.lost.is_empty() {
        return Ok(None);
    }
    inspect(&state)?;
    Ok(Some(losses.messages))
}

fn require_invariants(state: &State) -> Result<()> {
    let violations = state.check()?;
    for violation in &violations {
        print(format_args!("inconsistent: {}", printable(violation)))?;
    }
    ensure!(
        violations.is_empty(),
        "the files are intact, but the state that they give is inconsistent. \
         This is a fault in Reentry. Keep a copy of the directory, and report these lines"
    );
    Ok(())
}

impl Check {
    pub fn run(self) -> Result<()> {
        let source = &self.source.data_dir;
        let Some(target) = self.salvage else {
            let advice = "the directory is damaged. Restore a backup, or add --salvage NEW_DIR";
            let messages = examine(source, require_invariants)?.context(advice)?;
            return Ok(print(format_args!("no damage in {messages} messages"))?);
        };
        let survey = survey(source)?;
        let disk = Arc::new(empty_directory(&target)?);
        let losses = Leader::salvage(survey, disk, Config::default(), SystemTime::now().into())?;
        print_losses(&losses)?;
        if losses.orphans > 0 {
            print(format_args!("left out: {} records that spoke of what was lost", losses.orphans))?;
        }
        Ok(print(format_args!("{} messages are in {}", losses.messages, target.display()))?)
    }
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let survey = survey(&self.source.data_dir)?;
        let target = &self.target;
        let bytes = survey.copy_to(&empty_directory(target)?).context("the backup is not whole")?;
        // A true copy is a good backup, whatever the state in it is like.
        let messages = examine(target, |_| Ok(()))?
            .context("the backup is not whole; run `reentry check` on its source")?;
        Ok(print(format_args!("{messages} messages ({}) are in {}", ByteSize(bytes), target.display()))?)
    }
}
