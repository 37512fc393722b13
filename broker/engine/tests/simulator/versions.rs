//! A change that is not acknowledged yet may or may not survive a crash. So the model keeps every
//! version of a value, and after a crash it finds out which one the engine has.

use std::fmt::Debug;

/// The versions of a value, oldest first. Each has the log entry that made it.
#[derive(Debug)]
pub struct Versions<T>(Vec<(u64, T)>);

impl<T: Copy + Debug> Versions<T> {
    /// A value that no crash can take.
    pub fn new(value: T) -> Self {
        Self(vec![(0, value)])
    }

    pub fn latest(&self) -> &T {
        &self.0[self.0.len() - 1].1
    }

    pub fn push(&mut self, entry: u64, value: T) {
        self.0.push((entry, value));
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    /// The versions that a crash may leave, if it must keep the entries up to `safe_entry`.
    pub fn possible(&self, safe_entry: u64) -> Vec<T> {
        let last_safe = self.0.iter().rposition(|&(entry, _)| entry <= safe_entry).unwrap();
        self.0[last_safe..].iter().map(|&(_, value)| value).collect()
    }

    /// Keeps only the oldest possible version that `fits` what the engine has after a crash.
    pub fn recover(&mut self, safe_entry: u64, what: impl Debug, fits: impl Fn(T) -> bool) {
        let possible = self.possible(safe_entry);
        match possible.iter().find(|&&value| fits(value)) {
            Some(&value) => *self = Self::new(value),
            None => panic!("after a crash, {what:?} is none of {possible:?}"),
        }
    }
}
