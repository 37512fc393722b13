//! Opens the files that the user names.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

/// Opens a file, or standard input for `-`.
pub fn open_input(path: &Path) -> io::Result<File> {
    if path == "-" {
        let standard_input = io::stdin().as_fd().try_clone_to_owned()?;
        return Ok(standard_input.into());
    }
    File::open(path)
}

/// The start of the error message for a file that could not be read.
pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
