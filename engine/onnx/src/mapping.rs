//! Files as shared bytes.

#![allow(unsafe_code)]

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;

use crate::Error;

/// Files smaller than this are cheaper to read than to map.
const MAP_FROM: u64 = 1 << 20;

/// A file's bytes. A large file is mapped, and must not be changed in place while they are in use.
pub fn map_file(path: &Path) -> Result<Bytes, Error> {
    Mappings::default().open(path)
}

/// The files that a model has mapped.
#[derive(Debug, Default)]
pub(crate) struct Mappings(Vec<Arc<Mmap>>);

struct Shared(Arc<Mmap>);

impl Mappings {
    pub fn open(&mut self, path: &Path) -> Result<Bytes, Error> {
        let mut open = || {
            if path.metadata()?.len() < MAP_FROM {
                return std::fs::read(path).map(Bytes::from);
            }
            // SAFETY: Tenon replaces files by renaming and never writes into one; others are asked to do the same.
            let map = Arc::new(unsafe { Mmap::map(&File::open(path)?) }?);
            self.0.push(map.clone());
            Ok(Bytes::from_owner(Shared(map)))
        };
        open().map_err(|source| Error::Read { path: path.into(), source })
    }

    /// Gives back the memory behind some bytes, if they are part of a mapped file. They stay readable.
    pub fn release(&self, bytes: &[u8]) {
        #[cfg(unix)]
        for map in self.0.iter().filter(|map| map.as_ptr_range().contains(&bytes.as_ptr())) {
            let offset = bytes.as_ptr().addr() - map.as_ptr().addr();
            // SAFETY: the mapping is read-only and backed by the file, so dropped pages come back unchanged.
            _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, bytes.len()) };
        }
    }
}

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
