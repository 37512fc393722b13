//! Knows which pages of the index's file are free, and chooses the place of each new page.

use super::holes::Discarded;

/// The allocator's state, as a checkpoint stores it.
#[derive(Default)]
pub(crate) struct Allocation {
    /// This differs each time that an index is built, so pages of two builds cannot be mixed up.
    pub salt: u64,
    pub generation: u32,
    pub page_count: u32,
    pub free: Vec<u32>,
}

/// Each list is used from its end.
#[derive(Default)]
pub(super) struct Allocator {
    page_count: u32,
    /// Pages that no checkpoint uses. They have their space on the disk.
    free: Vec<u32>,
    /// The same, but a checkpoint has found their space not worth giving back.
    scattered: Vec<u32>,
    /// Free pages that take no space.
    holes: Vec<u32>,
    /// Pages that the last checkpoint uses, and that the next checkpoint will not use.
    replaced: Vec<u32>,
    /// Pages that become free when the current checkpoint has been saved, and keep their space.
    recycling: Vec<u32>,
}

/// The pages as a checkpoint finds them.
pub(super) struct Frozen {
    pub page_count: u32,
    /// All that the checkpoint does not use. The holes come first.
    pub free: Vec<u32>,
    pub hole_count: usize,
    /// Those whose space can be given back when it has been saved.
    pub unneeded: Vec<u32>,
}

impl Allocator {
    pub fn new(page_count: u32, free: Discarded) -> Self {
        let mut allocator = Self { page_count, ..Self::default() };
        allocator.take_back(free);
        allocator
    }

    /// All tables share the end of the file. Rows that were made together are mostly removed together, so a
    /// large job then reads the file in order.
    pub fn take(&mut self) -> u32 {
        let with_space = self.free.pop().or_else(|| self.scattered.pop());
        let number = with_space.or_else(|| self.holes.pop()).unwrap_or(self.page_count);
        self.page_count = self.page_count.max(number + 1);
        number
    }

    /// For a page that no checkpoint uses.
    pub fn free_now(&mut self, number: u32) {
        self.free.push(number);
    }

    /// For a page that the last checkpoint uses.
    pub fn free_later(&mut self, number: u32) {
        self.replaced.push(number);
    }

    pub fn pages_with_space(&self) -> usize {
        self.page_count as usize - self.holes.len()
    }

    /// Those whose space a checkpoint could give back.
    pub fn unneeded_pages(&self) -> usize {
        self.free.len() + self.replaced.len() + self.scattered.len()
    }

    pub fn scattered_pages(&self) -> usize {
        self.scattered.len()
    }

    /// If `recycles` is true, only the pages that have been free since the last checkpoint count as
    /// unneeded. A busy index would need the others again immediately.
    pub fn freeze(&mut self, recycles: bool) -> Frozen {
        let mut unneeded = std::mem::take(&mut self.scattered);
        unneeded.append(&mut self.free);
        if recycles {
            self.recycling.append(&mut self.replaced);
        } else {
            unneeded.append(&mut self.replaced);
        }
        let free = [&self.holes[..], &unneeded, &self.recycling].concat();
        Frozen { page_count: self.page_count, free, hole_count: self.holes.len(), unneeded }
    }

    pub fn checkpoint_saved(&mut self, discarded: Discarded) {
        self.take_back(discarded);
        self.free.append(&mut self.recycling);
    }

    /// They will be used in the order of the file, in which the system reads ahead.
    fn take_back(&mut self, Discarded { holes, scattered }: Discarded) {
        self.holes.extend(holes.iter().rev());
        self.scattered.extend(scattered.iter().rev());
    }
}
