//! Shows that the demo is waiting, and for how long.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// Moves a terminal's cursor to the start of its line, and erases the line.
const CLEAR_LINE: &str = "\r\x1b[K";

/// Waits for `awaited`, and meanwhile counts the seconds down to `due`, when `name` comes back, on standard error.
/// A terminal shows the count in one place. Any other output gets a line every five seconds.
pub async fn with_countdown<T>(awaited: impl Future<Output = T>, name: &str, due: Option<Instant>) -> T {
    let mut awaited = std::pin::pin!(awaited);
    let is_terminal = io::stderr().is_terminal();
    let mut last_shown = None;
    loop {
        if let Ok(value) = tokio::time::timeout(Duration::from_millis(100), &mut awaited).await {
            if is_terminal {
                _ = write!(io::stderr(), "{CLEAR_LINE}");
            }
            return value;
        }
        let Some(due) = due else { continue };
        let seconds = due.saturating_duration_since(Instant::now()).as_secs_f64().ceil() as u64;
        let text = format!("           {name}  comes back in {seconds} s");
        if is_terminal {
            _ = write!(io::stderr(), "{CLEAR_LINE}{text}");
        } else if seconds > 0 && seconds.is_multiple_of(5) && last_shown != Some(seconds) {
            _ = writeln!(io::stderr(), "{text}");
            last_shown = Some(seconds);
        }
    }
}
