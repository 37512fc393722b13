//! Reads which entries of a list a file names, for `--entries`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use reentry::text::export::{LONGEST_LINE, from_line};
use reentry::text::input::text_of;
use reentry::text::lines::{Line, read_lines};
use reentry_engine::EntryName;
use serde::Deserialize;

use crate::cli::files::{cannot_read, open_input};

/// The fields that matter here, of a line that `dlq export` or `retry list --json` wrote.
#[derive(Deserialize)]
struct Listed {
    entry: Option<String>,
    group: Option<String>,
}

/// A line is a listed message or a bare entry. A blank line gives `None`.
fn entry_in(line: Line, group: &str) -> Result<Option<EntryName>> {
    let line = line.context("it is too long")?;
    let text = line.trim_ascii();
    if text.is_empty() {
        return Ok(None);
    }
    if !text.starts_with(b"{") {
        return Ok(Some(String::from_utf8_lossy(text).parse()?));
    }
    let listed: Listed = from_line(text)?;
    if let Some(other) = listed.group {
        ensure!(other == group, "it is from the group {other:?}, not {group:?}");
    }
    let entry = listed.entry.context("it has no field \"entry\", which an export gives each line")?;
    Ok(Some(entry.parse()?))
}

/// Fails at the first line that names no entry, so that nothing is done with half a file.
pub fn read(path: &Path, group: &str) -> Result<Vec<String>> {
    let mut names = BTreeSet::new();
    let mut problem = None;
    let mut line_number = 0;
    let take = |lines: Vec<Line>| {
        for line in lines {
            line_number += 1;
            match entry_in(line, group) {
                Ok(Some(name)) => _ = names.insert(name),
                Ok(None) => {}
                Err(error) => {
                    problem = Some(error.context(format!("line {line_number} of {}", path.display())));
                    return false;
                }
            }
        }
        true
    };
    open_input(path)
        .and_then(text_of)
        .and_then(|text| read_lines(text, LONGEST_LINE, take))
        .with_context(|| cannot_read(path))?;
    match problem {
        Some(error) => Err(error.context("nothing was done")),
        None => Ok(names.iter().map(EntryName::to_string).collect()),
    }
}
