//! The name of the file, and its removal when the index that it describes is damaged.

use crate::Result;
use crate::disk::{Context, Disk};

pub(crate) const CHECKPOINT_FILE: &str = "checkpoint";

pub(crate) fn discard(disk: &dyn Disk) -> Result<()> {
    disk.remove_if_there(CHECKPOINT_FILE).and_then(|()| disk.sync()).context("remove", disk, CHECKPOINT_FILE)
}
