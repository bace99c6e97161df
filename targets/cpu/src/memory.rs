//! Memory that kernels write into.

#![allow(unsafe_code)]

use std::sync::Arc;

use bytes::Bytes;
use memmap2::{MmapOptions, MmapRaw};
use tenon_ir::Result;
use tenon_ir::memory::{self, out_of_memory};

/// Every buffer starts on a cache line.
pub const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
const LARGE: usize = 2 * HUGE_PAGE;

/// Fails unless the system could give so much memory now. This is for memory that does not come from the program's
/// allocator, and whose user would not survive a refusal.
pub fn ensure_pages(size: usize) -> Result<()> {
    MmapOptions::new().len(size).map_anon().map(drop).map_err(|_| out_of_memory(size))
}

/// Zeroed pages.
#[derive(Debug)]
pub struct Arena {
    pages: MmapRaw,
    start: usize,
    size: usize,
}

/// A buffer that one kernel fills, and that then becomes a tensor's data.
pub enum Block {
    /// Room for so many bytes.
    Heap(Vec<u8>, usize),
    /// An offset and a length in an arena, which no other block overlaps.
    Shared(Arc<Arena>, usize, usize),
}

impl Arena {
    pub fn new(size: usize) -> Result<Arena> {
        let (large, mut options) = (size >= LARGE, MmapOptions::new());
        if !large {
            // One call is cheaper than a fault for each page.
            options.populate();
        }
        let reserved = if large { size.next_multiple_of(HUGE_PAGE) + HUGE_PAGE } else { size.max(1) };
        let pages = MmapRaw::from(options.len(reserved).map_anon().map_err(|_| out_of_memory(size))?);
        Ok(Arena { start: if large { pages.as_ptr().align_offset(HUGE_PAGE) } else { 0 }, pages, size })
    }

    /// Asks for huge pages: at once for memory that is still untouched, and in the system's own time for the rest.
    /// They are a little faster to use, but in a virtual machine a fresh one can take milliseconds to arrive.
    pub fn prefer_huge_pages(&self) {
        #[cfg(target_os = "linux")]
        if self.size >= LARGE {
            _ = self.pages.advise(memmap2::Advice::HugePage);
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn address(&self) -> *mut u8 {
        self.pages.as_mut_ptr().wrapping_add(self.start)
    }
}

impl Block {
    pub fn on_heap(size: usize) -> Result<Block> {
        Ok(Block::Heap(memory::reserved(size)?, size))
    }

    pub fn address(&mut self) -> *mut u8 {
        match self {
            Block::Heap(bytes, _) => bytes.as_mut_ptr(),
            Block::Shared(arena, offset, _) => arena.address().wrapping_add(*offset),
        }
    }

    /// Ends the writing.
    ///
    /// # Safety
    /// All of it must have been written.
    pub unsafe fn freeze(self) -> Bytes {
        let Block::Heap(mut bytes, size) = self else { return Bytes::from_owner(self) };
        // SAFETY: by the contract above.
        unsafe { bytes.set_len(size) };
        bytes.into()
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        match self {
            Block::Heap(bytes, _) => bytes,
            Block::Shared(arena, offset, length) => {
                assert!(offset + length <= arena.size);
                // SAFETY: the range is mapped for as long as the arena lives, and only this block's owner writes it.
                unsafe { std::slice::from_raw_parts(arena.address().add(*offset), *length) }
            }
        }
    }
}
