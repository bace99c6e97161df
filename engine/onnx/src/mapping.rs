//! A model's files as shared bytes.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use memmap2::{Mmap, MmapMut};
use tenon_ir::memory::{out_of_memory, reserved};
use tenon_ir::{ForEach, MappedFile, Tensor};

use crate::Error;

/// Files smaller than this are cheaper to read than to map. It is also how much one task copies.
const MAP_FROM: usize = 1 << 20;

/// Tensors smaller than this are copied out of a mapping at once.
const PAGE: usize = 4096;

/// How many of a model's files stay open, and so can be read even after they are replaced or deleted.
const MAX_OPEN: usize = 32;

/// The files that a model has mapped, and the weights that lie in them.
#[derive(Debug, Default)]
pub struct Mappings {
    files: Vec<Arc<Mapping>>,
    weights: Vec<Tensor>,
}

#[derive(Debug)]
struct Mapping {
    path: PathBuf,
    file: Option<File>,
    pages: Mmap,
}

struct Shared(Arc<Mapping>);

/// A copy of a file's bytes.
pub fn read_file(path: &Path) -> Result<Bytes, Error> {
    std::fs::read(path).map(Bytes::from).map_err(|source| Error::Read { path: path.into(), source })
}

impl Mappings {
    /// A file's bytes. A large file is mapped, and each tensor that is made of it must be [adopted](Mappings::adopt).
    pub fn open(&mut self, path: &Path) -> Result<Bytes, Error> {
        let mut open = || {
            let mut file = File::open(path)?;
            if file.metadata()?.len() < MAP_FROM as u64 {
                let mut bytes = Vec::new();
                return file.read_to_end(&mut bytes).map(|_| bytes.into());
            }
            // SAFETY: the file must not change while its model loads. After that, its weights are detached.
            let pages = unsafe { Mmap::map(&file) }?;
            let file = (self.files.len() < MAX_OPEN).then_some(file);
            let mapping = self.files.push_mut(Arc::new(Mapping { path: std::path::absolute(path)?, file, pages }));
            Ok(Bytes::from_owner(Shared(mapping.clone())))
        };
        open().map_err(|source| Error::Read { path: path.into(), source })
    }

    /// The same tensor, which knows its file if it lies in a mapped one.
    pub fn adopt(&mut self, tensor: Tensor) -> tenon_ir::Result<Tensor> {
        let data = tensor.data();
        match self.files.iter().find(|file| file.pages.as_ptr_range().contains(&data.as_ptr())) {
            Some(_) if data.len() < PAGE => tensor.copied(),
            Some(file) => Ok(self.weights.push_mut(tensor.backed_by(file.clone())).clone()),
            None => Ok(tensor),
        }
    }

    /// The tensors that lie in the files. Nothing else keeps them mapped.
    pub fn into_weights(self) -> Vec<Tensor> {
        self.weights
    }
}

impl Mapping {
    fn offset(&self, part: &[u8]) -> usize {
        part.as_ptr().addr() - self.pages.as_ptr().addr()
    }

    /// Reads without the mapping, so that a short file is an error and not a signal.
    fn read_at(&self, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        #[cfg(unix)]
        if let Some(file) = &self.file {
            return std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset as u64);
        }
        let mut file = File::open(&self.path)?;
        io::Seek::seek(&mut file, io::SeekFrom::Start(offset as u64))?;
        file.read_exact(bytes)
    }

    fn fill(&self, offset: usize, bytes: &mut [u8], for_each: ForEach) -> io::Result<()> {
        let pieces = Vec::from_iter(bytes.chunks_mut(MAP_FROM).map(|piece| Mutex::new((piece, Ok(())))));
        for_each(pieces.len(), &|number| {
            let (piece, outcome) = &mut *pieces[number].lock().unwrap_or_else(PoisonError::into_inner);
            *outcome = self.read_at(offset + number * MAP_FROM, piece);
        });
        pieces.into_iter().try_for_each(|piece| piece.into_inner().unwrap_or_else(PoisonError::into_inner).1)
    }
}

impl MappedFile for Mapping {
    fn release(&self, part: &[u8]) {
        #[cfg(unix)]
        // SAFETY: the mapping is read-only and backed by the file, so dropped pages come back unchanged.
        let _ = unsafe {
            self.pages.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, self.offset(part), part.len())
        };
    }

    fn copy(&self, part: &[u8], for_each: ForEach) -> tenon_ir::Result<Option<Bytes>> {
        let (offset, size) = (self.offset(part), part.len());
        let copy = if size < MAP_FROM {
            let mut bytes = reserved(size)?;
            bytes.resize(size, 0);
            self.read_at(offset, &mut bytes).map(|()| bytes.into())
        } else {
            let mut pages = MmapMut::map_anon(size).map_err(|_| out_of_memory(size))?;
            self.fill(offset, &mut pages, for_each).map(|()| Bytes::from_owner(pages))
        };
        match copy {
            Ok(copy) => Ok(Some(copy)),
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::NotFound) => Ok(None),
            Err(error) => tenon_ir::bail!("cannot read {self}: {error}"),
        }
    }
}

impl std::fmt::Display for Mapping {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.path.display().fmt(f)
    }
}

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0.pages
    }
}
