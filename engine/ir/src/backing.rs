//! Weights whose data is still in their model's file.
//!
//! While a model loads, such a weight is read through a mapping, which copies nothing. Then it is *detached*, and the
//! mapping is never read again, since anyone may change or truncate the file. What runs read has been *kept* in memory
//! by then. What only globals read is copied from the file if a variant needs it, and must still have its fingerprint.

use std::any::Any;
use std::panic::RefUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use twox_hash::XxHash3_64;

use crate::{Error, Result, Tensor};

/// How much of a weight is in memory at once while its fingerprint is taken.
const PIECE: usize = 4 << 20;

/// Calls a function with each number below a count, perhaps on several threads.
pub type ForEach<'a> = &'a dyn Fn(usize, &(dyn Fn(usize) + Sync));

/// A file that is mapped into memory. Each method is given a part of the mapping, and does not read it.
pub trait MappedFile: std::fmt::Debug + std::fmt::Display + Send + Sync + RefUnwindSafe {
    /// Gives back the memory behind the part, which stays readable.
    fn release(&self, part: &[u8]);

    /// What the file has there now; `None` if it has become too short.
    fn copy(&self, part: &[u8], for_each: ForEach) -> Result<Option<Bytes>>;
}

/// What all the clones of a weight share.
#[derive(Debug)]
pub(crate) struct Backing {
    file: Arc<dyn MappedFile>,
    is_detached: AtomicBool,
    fingerprint: OnceLock<u64>,
    kept: OnceLock<Bytes>,
    answers: Mutex<FxHashMap<Question, Box<dyn Any + Send>>>,
}

/// The name of something that follows from a weight's elements, and its argument.
type Question = (&'static str, i64);

impl Tensor {
    /// Says that the data is part of a mapped file. Once such a tensor is [detached](Tensor::detach), its elements
    /// must be read through [`Tensor::fetch`] or [`Tensor::keep`].
    pub fn backed_by(mut self, file: Arc<dyn MappedFile>) -> Tensor {
        let (is_detached, fingerprint, kept, answers) = Default::default();
        self.backing = Some(Arc::new(Backing { file, is_detached, fingerprint, kept, answers }));
        self
    }

    /// The same tensor, to be read now and then dropped.
    pub fn fetch(&self) -> Result<Tensor> {
        let Some(backing) = &self.backing else { return Ok(self.clone()) };
        self.with_data(match backing.kept.get() {
            Some(kept) => kept.clone(),
            None if backing.is_detached.load(Ordering::Acquire) => self.copy_from(backing, &in_turn)?,
            None => self.data().clone(),
        })
    }

    /// The same tensor, in memory that depends on no file. All its clones share one copy.
    pub fn keep(&self, for_each: Option<ForEach>) -> Result<Tensor> {
        let Some(backing) = self.backing.as_ref().filter(|it| it.kept.get().is_none()) else { return self.fetch() };
        self.release();
        let copy = self.copy_from(backing, for_each.unwrap_or(&in_turn))?;
        self.with_data(backing.kept.get_or_init(|| copy).clone())
    }

    /// Says that it will not be read for now, so that its file's pages need not stay in memory.
    pub fn release(&self) {
        self.backing.iter().for_each(|backing| backing.file.release(self.data()));
    }

    /// Something that follows from the elements. It is remembered, so that a later variant need not read the file.
    pub fn answer<T: Clone + Send + 'static>(&self, question: Question, read: impl FnOnce(&Tensor) -> T) -> Result<T> {
        let Some(backing) = &self.backing else { return Ok(read(self)) };
        let answers = || backing.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = answers().get(&question).and_then(|it| it.downcast_ref::<T>()) {
            return Ok(known.clone());
        }
        let answer = read(&self.fetch()?);
        answers().insert(question, Box::new(answer.clone()));
        Ok(answer)
    }

    /// Does the slow part of [`Tensor::detach`] ahead of time.
    pub fn take_fingerprint(&self) {
        let Some(backing) = &self.backing else { return };
        // One that is kept, even meanwhile, never needs its fingerprint.
        let pieces = self.data().chunks(PIECE).take_while(|_| backing.kept.get().is_none());
        backing.fingerprint.get_or_init(|| fingerprint(pieces, |piece| backing.file.release(piece)));
    }

    /// Stops trusting the file.
    pub fn detach(&self) {
        self.take_fingerprint();
        self.release();
        self.backing.iter().for_each(|backing| backing.is_detached.store(true, Ordering::Release));
    }

    /// Whether its data is part of a mapped file.
    pub fn is_mapped(&self) -> bool {
        self.backing.is_some()
    }

    fn copy_from(&self, backing: &Backing, for_each: ForEach) -> Result<Bytes> {
        let is_trusted = !backing.is_detached.load(Ordering::Acquire);
        let is_same =
            |copy: &Bytes| is_trusted || backing.fingerprint.get() == Some(&fingerprint(copy.chunks(PIECE), |_| {}));
        let copy = backing.file.copy(self.data(), for_each)?.filter(is_same);
        copy.ok_or_else(|| {
            let file = &backing.file;
            Error(format!("cannot compile for these inputs: {file} has changed since the model was loaded"))
        })
    }

    fn with_data(&self, data: Bytes) -> Result<Tensor> {
        Tensor::from_bytes(self.dtype(), self.shape().into(), data)
    }
}

fn fingerprint<'a>(pieces: impl Iterator<Item = &'a [u8]>, done_with: impl Fn(&[u8])) -> u64 {
    pieces.fold(0, |so_far, piece| {
        let hash = XxHash3_64::oneshot_with_seed(so_far, piece);
        done_with(piece);
        hash
    })
}

fn in_turn(count: usize, task: &(dyn Fn(usize) + Sync)) {
    (0..count).for_each(task);
}
