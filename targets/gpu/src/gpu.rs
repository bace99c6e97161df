//! One model's use of a device.

use std::sync::{Arc, Mutex, MutexGuard};

use tenon_ir::{DType, Result, ensure};
use wgpu::Features;

use crate::device::{Adapter, Device, Limits, lock};
use crate::memory::{Data, Lease, Pool, Purpose, Weights, ensure_driver_room};
use crate::shaders::Shaders;

/// Smaller writes fit in the blocks that wgpu already has.
const LARGE_WRITE: usize = 1 << 20;

/// What has passed between the host and the device.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "each field counts what it names")]
pub struct Traffic {
    pub dispatches: usize,
    pub submissions: usize,
    pub uploaded_bytes: usize,
    pub downloaded_bytes: usize,
    /// If it is being profiled: the node and the milliseconds of each dispatch.
    pub times: Vec<(String, f64)>,
}

/// An open device, with the memory and shaders that all the variants of one model share.
pub struct Gpu {
    pub(crate) device: Device,
    pub(crate) pool: Arc<Pool>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub shaders: Shaders,
    pub weights: Weights,
    pub traffic: Traffic,
    pub profiles: bool,
}

impl Adapter {
    /// Opens a device, within these limits as well as its own.
    pub fn open(&self, wanted: Limits) -> Result<Gpu> {
        Ok(Gpu { device: self.device(wanted)?, pool: Arc::default(), state: Mutex::default() })
    }
}

impl Gpu {
    /// The traffic since this was last called.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.state().traffic)
    }

    /// Has each later dispatch timed, which makes runs slower.
    pub fn profile(&self) -> Result<()> {
        ensure!(self.device.inner.features().contains(Features::TIMESTAMP_QUERY), "this adapter cannot time its work");
        self.state().profiles = true;
        Ok(())
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// How many buffers a tensor of this size needs.
    pub(crate) fn parts(&self, bytes: usize) -> usize {
        bytes.div_ceil(self.device.abilities.part_bytes).max(1)
    }

    pub(crate) fn allocate(&self, purpose: Purpose, dtype: DType, bytes: usize) -> Result<Data> {
        ensure!(
            bytes < 1 << 32 && bytes / dtype.size() < 1 << 31,
            "a tensor of {bytes} bytes is too large for the GPU target: the limits are 4 GiB and 2^31 elements"
        );
        let most = self.device.abilities.part_bytes;
        Ok(Data {
            dtype,
            bytes,
            parts: (0..self.parts(bytes))
                .map(|part| self.lease(purpose, most.min(bytes - part * most)))
                .collect::<Result<_>>()?,
        })
    }

    /// Copies bytes to the device, before the commands of the next submission.
    pub(crate) fn upload(&self, purpose: Purpose, dtype: DType, bytes: &[u8]) -> Result<Data> {
        let data = self.allocate(purpose, dtype, bytes.len())?;
        data.parts
            .iter()
            .zip(bytes.chunks(self.device.abilities.part_bytes))
            .try_for_each(|(lease, bytes)| self.write(lease, bytes))?;
        Ok(data)
    }

    pub(crate) fn write(&self, lease: &Lease, bytes: &[u8]) -> Result<()> {
        if bytes.len() >= LARGE_WRITE {
            ensure_driver_room(bytes.len())?;
        }
        let (words, rest) = bytes.split_at(bytes.len() / 4 * 4);
        self.device.queue.write_buffer(&lease.buffer, 0, words);
        if !rest.is_empty() {
            self.device.queue.write_buffer(&lease.buffer, words.len() as u64, &[rest, &[0; 3]].concat()[..4]);
        }
        Ok(())
    }

    pub(crate) fn lease(&self, purpose: Purpose, bytes: usize) -> Result<Lease> {
        self.pool.lease(&self.device.inner, purpose, bytes)
    }

    /// Each buffer of some data, and how many of its bytes are in use.
    pub(crate) fn sized_parts<'a>(&self, data: &'a Data) -> impl Iterator<Item = (&'a Lease, usize)> + use<'a> {
        let most = self.device.abilities.part_bytes;
        data.parts.iter().enumerate().map(move |(part, lease)| (lease, most.min(data.bytes - part * most)))
    }

    /// Whether some data is on this device and not another.
    pub(crate) fn holds(&self, data: &Data) -> bool {
        Arc::ptr_eq(&data.parts[0].pool, &self.pool)
    }
}
