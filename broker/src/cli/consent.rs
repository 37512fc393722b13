//! Asks the user before a command destroys data.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::Args;

use super::output::printable;

/// For a command that destroys data.
#[derive(Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Whether the user has agreed in advance, with `--yes`.
    pub fn is_given(&self) -> bool {
        self.yes
    }

    /// Fails unless the user agrees.
    pub fn ask(&self, question: impl Display) -> Result<()> {
        if self.is_given() {
            return Ok(());
        }
        _ = write!(io::stderr(), "{} [y/N] ", printable(&question.to_string()));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let answer = answer.trim().to_lowercase();
        ensure!(answer == "y" || answer == "yes", "nothing was done; answer y, or pass --yes");
        Ok(())
    }
}
