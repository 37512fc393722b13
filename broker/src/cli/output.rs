//! Tables and JSON lines. What users wrote reaches a terminal only as text.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// What a terminal would act on, or reorder text by.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_with(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_unsafe(c) { safe.push_str(&escape(c)) } else { safe.push(c) });
    safe
}

pub fn printable(text: &str) -> String {
    escape_with(text, |c| c.escape_default().to_string())
}

/// The start of a text that may be long, for a table.
pub fn excerpt(bytes: &[u8], characters: usize) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * characters + 4)]);
    let cut = text.char_indices().nth(characters);
    cut.map_or_else(|| text.to_string(), |(end, _)| format!("{}...", &text[..end]))
}

pub fn json_line(value: &Value) -> String {
    escape_with(&value.to_string(), |c| format!("\\u{:04x}", u32::from(c)))
}

/// Whether standard output is a pipe that nobody reads, or becomes one within `wait`.
pub fn reader_has_gone(wait: Option<std::time::Duration>) -> bool {
    let (output, wait) = (io::stdout(), wait.and_then(|wait| wait.try_into().ok()));
    // Asking for no event leaves only errors and hang-ups to be reported.
    let mut watched = [PollFd::new(&output, PollFlags::empty())];
    rustix::io::retry_on_intr(|| poll(&mut watched, wait.as_ref())).is_ok_and(|ready| ready > 0)
}

pub fn print(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn print_json(values: impl IntoIterator<Item = Value>) -> io::Result<()> {
    values.into_iter().try_for_each(|value| print(json_line(&value)))
}

/// Prints rows in aligned columns, under `header` unless that is empty.
pub fn print_table<R: IntoIterator<Item = String>>(
    header: &[&str],
    rows: impl IntoIterator<Item = R>,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    print(table.trim_fmt())
}

pub fn print_fields(fields: impl IntoIterator<Item = (&'static str, String)>) -> io::Result<()> {
    print_table(&[], fields.into_iter().map(|(name, value)| [format!("{name}:"), value]))
}

/// It shows only on a terminal.
pub fn progress_bar(total: u64, counts: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{wide_bar}} {counts}, {{eta}} left"));
    ProgressBar::new(total).with_style(style.expect("the template is ours"))
}
