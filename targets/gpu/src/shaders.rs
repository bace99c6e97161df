//! Builds each distinct shader once, and remembers its bind groups.

#![allow(unsafe_code)]

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_ir::Result;

use crate::device::{Device, lock};
use crate::memory::{Lease, ensure_driver_room};
use crate::wgsl::{self, Binding, Request, Shader};

/// How many bind groups are kept before they are all dropped.
const MAX_GROUPS: usize = 1 << 14;

#[derive(Default)]
pub struct Shaders {
    by_request: FxHashMap<Request, Arc<Shader>>,
    /// Kernels that differ only in their symbols' names print alike.
    pipelines: FxHashMap<String, Arc<Pipeline>>,
    /// By the pipeline, the offset of the uniform, and the ids of the buffers.
    groups: FxHashMap<Vec<u64>, wgpu::BindGroup>,
}

pub struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

impl Shaders {
    pub fn print(&mut self, device: &Device, request: Request) -> Result<Arc<Shader>> {
        if let Some(known) = self.by_request.get(&request) {
            return Ok(known.clone());
        }
        let shader = Arc::new(wgsl::write(&request, &device.abilities)?);
        Ok(self.by_request.entry(request).or_insert(shader).clone())
    }

    /// The pipeline of each shader. The new ones are built in parallel, since that is most of a first run.
    pub fn build(&mut self, device: &Device, shaders: &[&Shader]) -> Result<Vec<Arc<Pipeline>>> {
        let new: FxHashMap<&str, &Shader> =
            shaders.iter().filter(|it| !self.pipelines.contains_key(&it.text)).map(|it| (&*it.text, *it)).collect();
        let threads =
            if new.is_empty() { 0 } else { std::thread::available_parallelism().map_or(1, usize::from).min(new.len()) };
        if threads > 0 {
            ensure_driver_room(0)?;
        }
        let waiting = std::sync::Mutex::new(new.into_values());
        let work = || {
            let next = || lock(&waiting).next();
            std::iter::from_fn(next)
                .map(|shader| (shader.text.clone(), Arc::new(Pipeline::new(device, shader))))
                .collect::<Vec<_>>()
        };
        let built: Vec<_> = std::thread::scope(|scope| {
            // If the system refuses a thread, the others do its share.
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let (workers, own) = (Vec::from_iter((1..threads).map_while(spawn)), work());
            let built = workers.into_iter().flat_map(|it| it.join().expect("errors go to the device's handler"));
            built.chain(own).collect()
        });
        device.check()?;
        self.pipelines.extend(built);
        Ok(shaders.iter().map(|shader| self.pipelines[&shader.text].clone()).collect())
    }

    /// Binds part of a buffer as the uniform, and then whole buffers.
    pub fn bind(
        &mut self,
        device: &Device,
        pipeline: &Pipeline,
        uniform: (&Lease, std::ops::Range<u64>),
        buffers: &[&Lease],
    ) -> &wgpu::BindGroup {
        if self.groups.len() > MAX_GROUPS {
            self.groups.clear();
        }
        let (lease, range) = uniform;
        let key = [std::ptr::from_ref(pipeline).addr() as u64, range.start, lease.id]
            .into_iter()
            .chain(buffers.iter().map(|it| it.id));
        self.groups.entry(key.collect()).or_insert_with(|| {
            let size = wgpu::BufferSize::new(range.end - range.start);
            let uniform =
                wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &lease.buffer, offset: range.start, size });
            let resources = [uniform].into_iter().chain(buffers.iter().map(|it| it.buffer.as_entire_binding()));
            let entries: Vec<_> =
                resources.zip(0..).map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource }).collect();
            device.inner.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.layout,
                entries: &entries,
            })
        })
    }
}

impl Pipeline {
    fn new(device: &Device, shader: &Shader) -> Pipeline {
        let storage = |binding: &Binding| wgpu::BufferBindingType::Storage {
            read_only: matches!(binding, Binding::Operand(..) | Binding::Gathered),
        };
        let entry = |(ty, binding)| {
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
        };
        let entries: Vec<_> = [wgpu::BufferBindingType::Uniform]
            .into_iter()
            .chain(shader.bindings.iter().map(storage))
            .zip(0..)
            .map(entry)
            .collect();
        let layout =
            device.inner.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let layouts =
            wgpu::PipelineLayoutDescriptor { label: None, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
        let source =
            wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(shader.text.as_str().into()) };
        let checks =
            wgpu::ShaderRuntimeChecks { bounds_checks: false, force_loop_bounding: false, ..Default::default() };
        // SAFETY: every access in a printed shader is proved in range or replaced by one that is, and every loop counts
        // up to a fixed end.
        let module = unsafe { device.inner.create_shader_module_trusted(source, checks) };
        let pipeline = device.inner.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&device.inner.create_pipeline_layout(&layouts)),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { pipeline, layout }
    }
}
