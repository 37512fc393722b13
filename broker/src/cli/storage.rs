//! `reentry check` and `reentry backup`, which read a data directory and never change it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use reentry_engine::{Config, Engine};
use reentry_store::disk::{Disk, OsDisk};
use reentry_store::{Finding, Survey};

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
    let disk = OsDisk::lock(path)?;
    ensure!(disk.list()?.is_empty(), "{} is not empty", path.display());
    Ok(disk)
}

/// Prints each damaged place, and gives their number and that of the intact records.
fn scan(path: &Path) -> Result<(u64, u64)> {
    let (mut damaged, mut intact) = (0, 0);
    survey(path)?.scan(0, |finding| {
        *if matches!(finding, Finding::Damage(_)) { &mut damaged } else { &mut intact } += 1;
        if let Finding::Damage(damage) = finding { print(damage) } else { Ok(()) }
    })?;
    Ok((damaged, intact))
}

impl Check {
    pub fn run(self) -> Result<()> {
        let source = &self.source.data_dir;
        let Some(target) = self.salvage else {
            let (damaged, intact) = scan(source)?;
            ensure!(
                damaged == 0,
                "damaged places: {damaged}; intact records: {intact}. Restore a backup, or add --salvage NEW_DIR"
            );
            return Ok(print(format_args!("no damage in {intact} records"))?);
        };
        let (survey, disk) = (survey(source)?, Arc::new(empty_directory(&target)?));
        let losses = Engine::salvage(survey, disk, Config::default(), SystemTime::now().into())?;
        losses.damage.iter().try_for_each(print)?;
        losses.lost.iter().try_for_each(|lost| print(format_args!("lost: {}", printable(lost))))?;
        if losses.orphans > 0 {
            print(format_args!("left out: {} records that spoke of what was lost", losses.orphans))?;
        }
        Ok(print(format_args!("{} messages are in {}", losses.messages, target.display()))?)
    }
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let (survey, target) = (survey(&self.source.data_dir)?, &self.target);
        let bytes = survey.copy_to(&empty_directory(target)?).context("the backup is not whole")?;
        let (damaged, intact) = scan(target)?;
        ensure!(damaged == 0, "the backup has damage; run `reentry check` on the data directory");
        Ok(print(format_args!("{intact} records ({}) are in {}", ByteSize(bytes), target.display()))?)
    }
}
