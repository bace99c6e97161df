//! Finding and opening an adapter.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use tenon_ir::{Error, Result, bail, ensure};
use wgpu::{DeviceType, Features};

use crate::wgsl::Abilities;

/// A GPU, or a program that stands in for one.
#[derive(Debug)]
pub struct Adapter(wgpu::Adapter, &'static OnceLock<Result<Shared>>);

/// An adapter's device. All models share it, since some drivers hang if threads open and close devices at once.
#[derive(Debug)]
struct Shared {
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// Whoever holds this may use the device, and owns any failure.
    turn: Mutex<()>,
    failure: Arc<Mutex<Option<String>>>,
}

/// The limits that kernels are kept within. A pipeline may set them below the adapter's.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most storage buffers that a shader can use.
    pub bindings: usize,
    /// The size of the largest.
    pub binding_bytes: usize,
    /// The bytes of memory that the threads of a workgroup share.
    pub workgroup_memory: usize,
}

/// An adapter's device, as one model may use it.
pub struct Device {
    pub inner: wgpu::Device,
    pub queue: wgpu::Queue,
    pub limits: Limits,
    pub abilities: Abilities,
    shared: &'static Shared,
}

/// The process that started the drivers.
static OWNER: OnceLock<u32> = OnceLock::new();

/// A forked process has none of a driver's threads, and would wait for them for ever.
fn ensure_not_forked() -> Result<()> {
    let process = std::process::id();
    ensure!(
        *OWNER.get_or_init(|| process) == process,
        "a process that is forked from one that used the GPU cannot use it"
    );
    Ok(())
}

/// Every adapter, the likeliest to be fast first.
pub fn adapters() -> Vec<Adapter> {
    if ensure_not_forked().is_err() {
        return Vec::new();
    }
    static ALL: LazyLock<Vec<(wgpu::Adapter, OnceLock<Result<Shared>>)>> =
        LazyLock::new(|| enumerate().into_iter().map(|adapter| (adapter, OnceLock::new())).collect());
    ALL.iter().map(|(adapter, shared)| Adapter(adapter.clone(), shared)).collect()
}

fn enumerate() -> Vec<wgpu::Adapter> {
    let defaults = wgpu::InstanceDescriptor::new_without_display_handle();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor { flags: wgpu::InstanceFlags::empty(), ..defaults });
    let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    let order = [
        DeviceType::DiscreteGpu,
        DeviceType::IntegratedGpu,
        DeviceType::VirtualGpu,
        DeviceType::Other,
        DeviceType::Cpu,
    ];
    adapters.sort_by_key(|adapter| order.iter().position(|kind| *kind == adapter.get_info().device_type));
    adapters
}

impl Adapter {
    /// The adapter at this position among [`adapters`], or the first whose description has this text; else the first.
    pub fn find(wanted: Option<&str>) -> Result<Adapter> {
        ensure_not_forked()?;
        let mut all = adapters();
        let fits = |(position, adapter): (usize, &Adapter)| match wanted {
            Some(wanted) if let Ok(number) = wanted.parse::<usize>() => number == position,
            _ => adapter.to_string().to_lowercase().contains(&wanted.unwrap_or_default().to_lowercase()),
        };
        match all.iter().enumerate().position(fits) {
            Some(position) => Ok(all.swap_remove(position)),
            None if all.is_empty() => {
                bail!("there is no GPU adapter: this target needs a Vulkan, Metal or Direct3D 12 driver")
            }
            None => bail!("no GPU adapter matches `{}`; `tenon devices` lists them", wanted.unwrap_or_default()),
        }
    }

    /// Values for the parameters in `patterns/lib/target.pat`.
    pub fn machine_parameters(&self) -> [(&'static str, i64); 4] {
        let Limits { bindings, binding_bytes, workgroup_memory } = self.limits();
        [
            ("software_adapter", self.is_software().into()),
            ("max_bindings", bindings as i64),
            ("max_binding_bytes", binding_bytes as i64),
            ("workgroup_memory", workgroup_memory as i64),
        ]
    }

    /// Opens a device, within these limits as well as its own.
    pub(crate) fn device(&self, wanted: Limits) -> Result<Device> {
        let (own, info) = (self.limits(), self.0.get_info());
        let limits = Limits {
            bindings: own.bindings.min(wanted.bindings),
            binding_bytes: own.binding_bytes.min(wanted.binding_bytes).max(256),
            workgroup_memory: own.workgroup_memory.min(wanted.workgroup_memory),
        };
        let shared = self.1.get_or_init(|| self.open_device()).as_ref().map_err(Clone::clone)?;
        let (device, queue, features) = (shared.device.clone(), shared.queue.clone(), shared.device.features());
        let has_subgroups = features.contains(Features::SUBGROUP) && info.subgroup_min_size == info.subgroup_max_size;
        let abilities = Abilities {
            part_bytes: 1 << limits.binding_bytes.ilog2(),
            workgroup_memory: limits.workgroup_memory,
            subgroup: has_subgroups.then_some(info.subgroup_min_size as usize),
            has_i64: features.contains(Features::SHADER_INT64),
            has_f64: features.contains(Features::SHADER_F64),
            is_software: self.is_software(),
        };
        Ok(Device { inner: device, queue, limits, abilities, shared })
    }

    fn open_device(&self) -> Result<Shared> {
        let wanted = Features::SHADER_INT64 | Features::SHADER_F64 | Features::SUBGROUP | Features::TIMESTAMP_QUERY;
        let descriptor = wgpu::DeviceDescriptor {
            required_features: self.0.features() & wanted,
            required_limits: self.0.limits(),
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(self.0.request_device(&descriptor))
            .map_err(|error| Error(format!("cannot open {self}: {error}")))?;
        // By default wgpu panics.
        let failure: Arc<Mutex<Option<String>>> = Arc::default();
        let noted = failure.clone();
        device.on_uncaptured_error(Arc::new(move |error| _ = lock(&noted).get_or_insert_with(|| error.to_string())));
        Ok(Shared { device, queue, turn: Mutex::default(), failure })
    }

    fn is_software(&self) -> bool {
        self.0.get_info().device_type == DeviceType::Cpu
    }

    fn limits(&self) -> Limits {
        let limits = self.0.limits();
        Limits {
            bindings: limits.max_storage_buffers_per_shader_stage.min(64) as usize,
            binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 30) as usize,
            workgroup_memory: limits.max_compute_workgroup_storage_size as usize,
        }
    }
}

impl std::fmt::Display for Adapter {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let info = self.0.get_info();
        write!(f, "{} ({:?}, {}, {} {})", info.name, info.device_type, info.backend, info.driver, info.driver_info)
    }
}

impl Device {
    /// Runs take turns, as they would on the device anyway.
    pub fn turn(&self) -> Result<MutexGuard<'static, ()>> {
        ensure_not_forked()?;
        // The run whose turn it is may itself be waiting for a fork.
        Ok(tenon_cpu::allowing_forks(|| lock(&self.shared.turn)))
    }

    /// Fails if wgpu has reported an error since this was last called.
    pub fn check(&self) -> Result<()> {
        lock(&self.shared.failure).take().map_or(Ok(()), |message| Err(failure(message)))
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn failure(error: impl std::fmt::Display) -> Error {
    Error(format!("the GPU failed: {error}"))
}
