//! Buffers on the device, and the pool that they return to.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;
use tenon_ir::memory::collected;
use tenon_ir::{Constant, DType, Region, Result, Shaped, Tensor};
use wgpu::BufferUsages;

use crate::device::lock;

/// wgpu takes memory in blocks of up to this size, and a driver's compiler needs less.
const DRIVER_ROOM: usize = 256 << 20;

/// A tensor that may be on the host, on the device, or both.
#[derive(Debug, Clone)]
pub struct DeviceTensor {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) host: Option<Tensor>,
    pub(crate) data: Option<Arc<Data>>,
}

/// A tensor's elements, in as many buffers as the size of a binding makes them need.
#[derive(Debug)]
pub struct Data {
    /// The tensor's own type, or a narrower one that holds all its values.
    pub dtype: DType,
    pub bytes: usize,
    pub parts: Vec<Lease>,
}

/// Where a stored tensor comes from: the model, or a result of a global.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Provenance {
    Given(Constant),
    Computed(Region, Vec<Provenance>, usize),
}

/// The weights that some variant has on the device.
pub type Weights = FxHashMap<Provenance, Weak<Data>>;

/// What a buffer is for. Commands run in order, so one for work is free as soon as its last reader is recorded. But
/// uploads all happen before a submission's commands, so those buffers are kept apart, and held until it ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Work,
    Upload,
    Download,
    /// It has its exact size, and is not pooled.
    Weight,
}

/// A buffer that goes back to its pool when dropped.
#[derive(Debug)]
pub struct Lease {
    pub buffer: wgpu::Buffer,
    pub id: u64,
    purpose: Purpose,
    pub pool: Arc<Pool>,
}

/// Of the free buffers of one size the oldest is taken, so that equal runs use the same ones and their bind groups.
#[derive(Debug, Default)]
pub struct Pool {
    free: Mutex<BTreeMap<(Purpose, u64, u64), wgpu::Buffer>>,
    made: AtomicU64,
}

impl DeviceTensor {
    /// The tensor on the host, if it is there.
    pub fn on_host(&self) -> Option<&Tensor> {
        self.host.as_ref()
    }
}

impl From<Tensor> for DeviceTensor {
    fn from(tensor: Tensor) -> DeviceTensor {
        DeviceTensor { dtype: tensor.dtype(), shape: tensor.shape().into(), host: Some(tensor), data: None }
    }
}

impl Shaped for DeviceTensor {
    fn form(&self) -> (DType, &[usize]) {
        (self.dtype, &self.shape)
    }
}

impl Data {
    pub fn is_upload(&self) -> bool {
        self.parts[0].purpose == Purpose::Upload
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.purpose != Purpose::Weight {
            lock(&self.pool.free).insert((self.purpose, self.buffer.size(), self.id), self.buffer.clone());
        }
    }
}

impl Pool {
    /// A buffer of at least this size. There are four sizes to each doubling, and no buffer is empty.
    pub fn lease(self: &Arc<Pool>, device: &wgpu::Device, purpose: Purpose, bytes: usize) -> Result<Lease> {
        let step = if purpose == Purpose::Weight { 16 } else { (bytes.next_power_of_two() / 8).max(256) };
        let size = bytes.max(1).next_multiple_of(step) as u64;
        let free = lock(&self.free).extract_if((purpose, size, 0)..=(purpose, size, u64::MAX), |_, _| true).next();
        if free.is_none() {
            ensure_driver_room(bytes)?;
        }
        let (id, buffer) = free.map(|((.., id), buffer)| (id, buffer)).unwrap_or_else(|| {
            let usage = BufferUsages::COPY_DST
                | match purpose {
                    Purpose::Download => BufferUsages::MAP_READ,
                    Purpose::Upload => BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::UNIFORM,
                    _ => BufferUsages::STORAGE | BufferUsages::COPY_SRC,
                };
            let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
            (self.made.fetch_add(1, Ordering::Relaxed), device.create_buffer(&descriptor))
        });
        Ok(Lease { buffer, id, purpose, pool: self.clone() })
    }
}

/// Fails if the host is short of memory for a driver, since some crash when they are refused any.
pub fn ensure_driver_room(bytes: usize) -> Result<()> {
    tenon_cpu::ensure_pages(DRIVER_ROOM + bytes)
}

/// The bytes of an f32 tensor as bf16, if that loses nothing.
pub fn narrowed(tensor: &Tensor) -> Result<Option<Vec<u8>>> {
    let elements = tensor.data().as_chunks::<4>().0;
    let is_exact = tensor.dtype() == DType::F32 && elements.iter().all(|bytes| bytes[..2] == [0, 0]);
    let halves = elements.iter().flat_map(|bytes| [bytes[2], bytes[3]]);
    is_exact.then(|| collected(2 * elements.len(), halves)).transpose()
}
