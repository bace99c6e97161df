//! Allocations that can fail. Rust ends the process when any other does.

use bytes::Bytes;

use crate::{Error, Result};

/// More than a step of compilation or a stretch of trips allocates in small pieces.
const HEADROOM: usize = 32 << 20;

/// What the message has, wherever in a load or a run an allocation has failed.
pub const OUT_OF_MEMORY: &str = "out of memory";

/// The error for an allocation that failed.
pub fn out_of_memory(bytes: usize) -> Error {
    Error(format!("{OUT_OF_MEMORY}: cannot allocate {bytes} bytes"))
}

/// An empty list with room for so many items.
pub fn reserved<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| out_of_memory(count.saturating_mul(size_of::<T>())))?;
    Ok(items)
}

/// A list of the first `count` items.
pub fn collected<T>(count: usize, items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let mut list = reserved(count)?;
    list.extend(items.into_iter().take(count));
    Ok(list)
}

/// Some bytes, one stretch after another.
pub fn concatenated(parts: &[impl AsRef<[u8]>]) -> Result<Bytes> {
    let mut bytes = reserved(parts.iter().map(|part| part.as_ref().len()).sum())?;
    parts.iter().for_each(|part| bytes.extend_from_slice(part.as_ref()));
    Ok(bytes.into())
}

/// Fails if memory is nearly used up. Work that makes many small allocations asks first, and again now and then. The
/// pages are never touched, so this costs about as much as a system call.
pub fn ensure_headroom() -> Result<()> {
    reserved::<u8>(HEADROOM).map(|room| drop(std::hint::black_box(room)))
}

/// Asks for headroom whenever what has piled up since it last did is a good part of that.
#[derive(Debug, Default)]
pub(crate) struct Growth(usize);

impl Growth {
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.0 += bytes;
        if self.0 < HEADROOM / 8 {
            return Ok(());
        }
        self.0 = 0;
        ensure_headroom()
    }
}
