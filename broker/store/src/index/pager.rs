//! The index file's pages, behind a cache of fixed size.
//!
//! A page that a checkpoint refers to is never overwritten. Its first change copies it to a free page. The
//! old page is reused only after a newer checkpoint is on disk. So the file needs no journal: after any
//! crash, the pages of the last checkpoint are intact.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::allocator::{Allocation, Allocator, Frozen};
use super::holes::{Discarded, discard_after_opening};
use super::page::{PAGE_BYTES, Page, PageId};
use super::read_ahead::ReadAhead;
use super::slices::NewPages;
use crate::checkpoint;
use crate::disk::{Context, Disk, File, is_full};
use crate::{Error, Result, work};

pub(crate) const INDEX_FILE: &str = "index";
/// The work of reading a page from the file, or of writing it.
const WORK_OF_PAGE: usize = 32;
/// The work of copying a page in memory.
const WORK_OF_COPY: usize = 8;

/// What is left to do with the index's file for a checkpoint. Any thread may do it.
pub(crate) struct FrozenPages {
    /// Copies of the pages that the file does not have yet.
    pub unwritten: Vec<(PageId, Box<Page>)>,
    /// The ranges of the file to write back, one at a time, before it is synced.
    pub slices: Vec<Range<u64>>,
    /// The pages whose space can be given back when the checkpoint has been saved.
    pub unneeded: Vec<u32>,
    /// So many at the start of the checkpoint's free pages are holes already.
    pub hole_count: usize,
}

/// New pages that are to go to the disk before the next checkpoint. Any thread may send them.
///
/// The system would otherwise let hundreds of megabytes gather, and then write them all at once.
pub struct WriteBack {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) file: Arc<dyn File>,
    pub(crate) slices: Vec<Range<u64>>,
}

impl WriteBack {
    /// Sends them, a slice at a time.
    pub fn run(self) -> Result<()> {
        let written = self.slices.into_iter().try_for_each(|slice| self.file.write_back(slice));
        written.context("sync", &*self.disk, INDEX_FILE)
    }
}

struct Frame {
    id: PageId,
    page: Box<Page>,
    dirty: bool,
    /// Whether the file has never had the page.
    is_new: bool,
    recently_used: bool,
    /// This increases when the frame gets another page, or when its page gets another range of keys.
    stamp: u64,
}

/// A direct reference to a page in the cache. It is valid for as long as [`Pager::holds`] says so.
#[derive(Clone, Copy)]
pub(crate) struct CachedPage {
    frame: usize,
    stamp: u64,
}

pub(crate) struct Pager {
    disk: Arc<dyn Disk>,
    pub file: Arc<dyn File>,
    salt: u64,
    /// The pages of earlier generations belong to a checkpoint.
    generation: u32,
    allocator: Allocator,
    /// The pages that are new since the last checkpoint.
    new_pages: NewPages,
    /// Those that have left the cache since the last write-back or checkpoint.
    evicted_pages: NewPages,
    read_ahead: ReadAhead,
    frames: Vec<Frame>,
    frame_of: HashMap<u32, usize>,
    vacant: Vec<usize>,
    capacity: usize,
    clock_hand: usize,
}

impl Pager {
    pub fn new(disk: Arc<dyn Disk>, file: Arc<dyn File>, saved: Allocation, cache_bytes: usize) -> Self {
        let Allocation { salt, generation, page_count, free } = saved;
        let free = discard_after_opening(&*file, free);
        Self {
            disk,
            file,
            salt,
            generation: generation + 1,
            allocator: Allocator::new(page_count, free),
            new_pages: NewPages::default(),
            evicted_pages: NewPages::default(),
            read_ahead: ReadAhead::default(),
            frames: Vec::new(),
            frame_of: HashMap::default(),
            vacant: Vec::new(),
            capacity: (cache_bytes / PAGE_BYTES).max(1),
            clock_hand: 0,
        }
    }

    pub fn get(&mut self, id: PageId) -> Result<&Page> {
        let frame = self.load(id)?;
        Ok(&self.frames[frame].page)
    }

    pub fn cache(&mut self, id: PageId) -> Result<CachedPage> {
        self.load(id).map(|frame| CachedPage { frame, stamp: self.frames[frame].stamp })
    }

    #[inline]
    pub fn holds(&self, cached: CachedPage) -> bool {
        self.frames[cached.frame].stamp == cached.stamp
    }

    #[inline]
    pub fn at(&mut self, cached: CachedPage) -> &Page {
        debug_assert!(self.holds(cached));
        let frame = &mut self.frames[cached.frame];
        frame.recently_used = true;
        &frame.page
    }

    /// Returns `None` if a checkpoint uses the page, because such a page must not change.
    #[inline]
    pub fn at_mut(&mut self, cached: CachedPage) -> Option<&mut Page> {
        debug_assert!(self.holds(cached));
        let frame = &mut self.frames[cached.frame];
        (frame.id.generation == self.generation).then(|| {
            frame.dirty = true;
            &mut *frame.page
        })
    }

    /// Invalidates every [`CachedPage`] that refers to the page.
    pub fn invalidate(&mut self, id: PageId) {
        if let Some(&frame) = self.frame_of.get(&id.number) {
            self.frames[frame].stamp += 1;
        }
    }

    fn is_writable(&self, id: PageId) -> bool {
        id.generation == self.generation
    }

    pub fn get_mut(&mut self, id: PageId) -> Result<&mut Page> {
        assert!(self.is_writable(id), "a checkpoint's page is never changed in place");
        let frame = self.load(id)?;
        self.frames[frame].dirty = true;
        Ok(&mut self.frames[frame].page)
    }

    /// Returns the id under which the page may be changed. If that id is new, the caller must store it in
    /// the parent.
    pub fn make_writable(&mut self, id: PageId) -> Result<PageId> {
        if self.is_writable(id) { Ok(id) } else { self.copy(id) }
    }

    #[inline(never)]
    fn copy(&mut self, id: PageId) -> Result<PageId> {
        let page = self.get(id)?.clone();
        self.free(id);
        self.add(page)
    }

    pub fn add(&mut self, page: Page) -> Result<PageId> {
        let number = self.allocator.take();
        let id = PageId { number, generation: self.generation };
        self.new_pages.add(number);
        self.admit(id, page, true)?;
        Ok(id)
    }

    pub fn free(&mut self, id: PageId) {
        self.invalidate(id);
        if let Some(frame) = self.frame_of.remove(&id.number) {
            self.frames[frame].dirty = false;
            self.vacant.push(frame);
        }
        if self.is_writable(id) {
            self.allocator.free_now(id.number);
        } else {
            self.allocator.free_later(id.number);
        }
    }

    /// How many pages the cache holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn bytes(&self) -> u64 {
        self.allocator.pages_with_space() as u64 * PAGE_BYTES as u64
    }

    /// The space that a checkpoint could give back to the file system.
    pub fn unneeded_bytes(&self) -> u64 {
        self.allocator.unneeded_pages() as u64 * PAGE_BYTES as u64
    }

    /// The part of that which an earlier checkpoint found not worth giving back.
    pub fn scattered_bytes(&self) -> u64 {
        self.allocator.scattered_pages() as u64 * PAGE_BYTES as u64
    }

    /// Freezes all pages for a checkpoint, and writes none. A changed page stays dirty until the checkpoint
    /// is saved, so it may be written twice, with the same bytes.
    pub fn freeze(&mut self, recycles: bool) -> (Allocation, FrozenPages) {
        let dirty = self.frames.iter().filter(|frame| frame.dirty);
        let unwritten = Vec::from_iter(dirty.map(|frame| (frame.id, frame.page.clone())));
        work::count(WORK_OF_COPY * unwritten.len());
        let Frozen { page_count, free, hole_count, unneeded } = self.allocator.freeze(recycles);
        let frozen = Allocation { salt: self.salt, generation: self.generation, page_count, free };
        self.generation += 1;
        self.evicted_pages = NewPages::default();
        let slices = std::mem::take(&mut self.new_pages).into_slices();
        (frozen, FrozenPages { unwritten, slices, unneeded, hole_count })
    }

    pub fn take_write_back(&mut self) -> Option<WriteBack> {
        self.evicted_pages.are_many().then(|| WriteBack {
            disk: self.disk.clone(),
            file: self.file.clone(),
            slices: std::mem::take(&mut self.evicted_pages).into_slices(),
        })
    }

    pub fn checkpoint_saved(&mut self, discarded: Discarded) {
        for frame in &mut self.frames {
            frame.dirty &= frame.id.generation == self.generation;
        }
        self.allocator.checkpoint_saved(discarded);
    }

    fn load(&mut self, id: PageId) -> Result<usize> {
        if let Some(&frame) = self.frame_of.get(&id.number) {
            self.frames[frame].recently_used = true;
            return Ok(frame);
        }
        self.fetch(id)
    }

    /// This is separate from `load`, so that a cache hit does not set up a stack frame for three pages.
    #[inline(never)]
    fn fetch(&mut self, id: PageId) -> Result<usize> {
        work::count(WORK_OF_PAGE);
        if let Some(range) = self.read_ahead.note_read(id.number) {
            // If this fails, each page is read when it is needed.
            _ = self.file.read_early(range);
        }
        let page = read_page(&*self.disk, &*self.file, id, self.salt);
        if let Err(Error::IndexDamaged { .. }) = page {
            checkpoint::discard(&*self.disk)?;
        }
        self.admit(id, page?, false)
    }

    fn admit(&mut self, id: PageId, page: Page, dirty: bool) -> Result<usize> {
        let is_cache_full = self.frames.len() >= self.capacity;
        let reusable = match self.vacant.pop() {
            None if is_cache_full => self.evict()?,
            vacant => vacant,
        };
        let frame = if let Some(frame) = reusable {
            let reused = &mut self.frames[frame];
            reused.id = id;
            *reused.page = page;
            reused.dirty = dirty;
            reused.is_new = dirty;
            reused.recently_used = true;
            reused.stamp += 1;
            frame
        } else {
            self.frames.push(Frame {
                id,
                page: Box::new(page),
                dirty,
                is_new: dirty,
                recently_used: true,
                stamp: 0,
            });
            self.frames.len() - 1
        };
        self.frame_of.insert(id.number, frame);
        Ok(frame)
    }

    /// Gives `None` if the disk has no space for the page. The cache then has to grow.
    fn evict(&mut self) -> Result<Option<usize>> {
        loop {
            self.clock_hand = (self.clock_hand + 1) % self.frames.len();
            if !std::mem::take(&mut self.frames[self.clock_hand].recently_used) {
                match self.write_back(self.clock_hand) {
                    Err(Error::Io { cause, .. }) if is_full(&cause) => return Ok(None),
                    written => written?,
                }
                self.frame_of.remove(&self.frames[self.clock_hand].id.number);
                return Ok(Some(self.clock_hand));
            }
        }
    }

    fn write_back(&mut self, frame: usize) -> Result<()> {
        let frame = &mut self.frames[frame];
        if frame.dirty {
            work::count(WORK_OF_PAGE);
            write_page(&*self.disk, &*self.file, frame.id, self.salt, &frame.page)?;
            frame.dirty = false;
            if frame.is_new {
                self.evicted_pages.add(frame.id.number);
            }
        }
        Ok(())
    }
}

pub(crate) fn write_page(disk: &dyn Disk, file: &dyn File, id: PageId, salt: u64, page: &Page) -> Result<()> {
    let mut bytes = [0; PAGE_BYTES];
    page.encode(id, salt, &mut bytes);
    file.write_at(&bytes, position(id)).context("write", disk, INDEX_FILE)
}

pub(crate) fn read_page(disk: &dyn Disk, file: &dyn File, id: PageId, salt: u64) -> Result<Page> {
    let mut bytes = [0; PAGE_BYTES];
    let page = match file.read_at(&mut bytes, position(id)) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
        read => read.context("read", disk, INDEX_FILE).map(|()| Page::decode(id, salt, &bytes))?,
    };
    page.ok_or_else(|| Error::IndexDamaged { path: disk.path(INDEX_FILE), page: id.number })
}

fn position(id: PageId) -> u64 {
    u64::from(id.number) * PAGE_BYTES as u64
}
