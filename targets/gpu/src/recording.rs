//! The commands of one submission, and the results that come back from it.

use std::sync::{Arc, MutexGuard};

use bytes::Bytes;
use tenon_ir::memory::concatenated;
use tenon_ir::{DType, Result, Tensor};

use crate::device::failure;
use crate::gpu::{Gpu, State};
use crate::memory::{Data, DeviceTensor, Lease, Purpose};
use crate::plan::Plan;
use crate::wgsl::Binding;

/// How many dispatches one submission can time.
const MAX_TIMED: u32 = 2048;

/// What wgpu and the driver may need to record commands.
const COMMAND_ROOM: usize = 16 << 20;

pub struct Recording<'a> {
    pub gpu: &'a Gpu,
    pub state: MutexGuard<'a, State>,
    /// The pass goes before its encoder, as it must be dropped first.
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    /// The uploads that the commands read, and the plan of each routine that they run.
    uploads: Vec<Arc<Data>>,
    pub plans: Vec<Arc<Plan>>,
    status: Option<Lease>,
    timer: Option<(wgpu::QuerySet, Vec<String>)>,
    _turn: MutexGuard<'static, ()>,
}

impl<'a> Recording<'a> {
    pub fn new(gpu: &'a Gpu) -> Result<Recording<'a>> {
        tenon_cpu::ensure_pages(COMMAND_ROOM)?;
        Ok(Recording {
            _turn: gpu.device.turn()?,
            gpu,
            state: gpu.state(),
            pass: None,
            encoder: None,
            uploads: Vec::new(),
            plans: Vec::new(),
            status: None,
            timer: None,
        })
    }

    /// A tensor's data on the device.
    pub fn data(&mut self, tensor: &DeviceTensor) -> Result<Arc<Data>> {
        let data = match (&tensor.data, &tensor.host) {
            (Some(data), _) if self.gpu.holds(data) => data.clone(),
            (_, Some(host)) => {
                self.state.traffic.uploaded_bytes += host.data().len();
                Arc::new(self.gpu.upload(Purpose::Upload, host.dtype(), host.data())?)
            }
            _ => tenon_ir::bail!("a tensor is on the device of another model"),
        };
        self.uploads.extend(data.is_upload().then(|| data.clone()));
        Ok(data)
    }

    /// Copies whole words into some data, at an offset. They may cross from one of its parts into the next.
    pub fn copy(&mut self, source: &Data, target: &Data, offset: usize) {
        let (most, mut done, bytes) = (self.gpu.device.abilities.part_bytes, 0, source.bytes.next_multiple_of(4));
        while done < bytes {
            let (from, to) = (done, offset + done);
            let count = (bytes - done).min(most - from % most).min(most - to % most);
            let [source, target] = [&source.parts[from / most], &target.parts[to / most]].map(|lease| &lease.buffer);
            self.encoder().copy_buffer_to_buffer(
                source,
                (from % most) as u64,
                target,
                (to % most) as u64,
                count as u64,
            );
            done += count;
        }
    }

    /// Records a launch of a plan, if it has any work.
    pub fn launch(
        &mut self,
        plan: &Plan,
        number: usize,
        operands: &[&Data],
        result: &Data,
        name: &dyn Fn() -> String,
    ) -> Result<()> {
        let Some((step, pipeline, uniform)) = &plan.launches[number] else { return Ok(()) };
        let gpu = self.gpu;
        let gathered =
            step.gathered.last().map(|(_, bytes)| gpu.allocate(Purpose::Work, DType::U8, bytes.end)).transpose()?;
        for (target, (operand, bytes)) in gathered.iter().cycle().zip(&step.gathered) {
            self.copy(operands[*operand], target, bytes.start);
        }
        let scratch = (step.scratch_bytes > 0).then(|| gpu.lease(Purpose::Work, step.scratch_bytes)).transpose()?;
        if self.status.is_none() && !step.shader.faults.is_empty() {
            let status = gpu.lease(Purpose::Upload, 4)?;
            gpu.write(&status, &[0; 4])?;
            self.status = Some(status);
        }
        self.open_pass(name);
        let buffer = |binding: &Binding| match *binding {
            Binding::Operand(operand, part) => Some(&operands[operand].parts[part]),
            Binding::Result(part) => Some(&result.parts[part]),
            Binding::Gathered => gathered.as_ref().map(|data| &data.parts[0]),
            Binding::Scratch => scratch.as_ref(),
            Binding::Status => self.status.as_ref(),
        };
        let buffers: Vec<&Lease> = step.shader.bindings.iter().filter_map(buffer).collect();
        let pass = self.pass.as_mut().expect("it was opened");
        pass.set_pipeline(&pipeline.pipeline);
        pass.set_bind_group(
            0,
            self.state.shaders.bind(&gpu.device, pipeline, (&plan.uniforms, uniform.clone()), &buffers),
            &[],
        );
        pass.dispatch_workgroups(step.grid[0], step.grid[1], 1);
        self.state.traffic.dispatches += 1;
        Ok(())
    }

    /// Submits the commands, waits for them, and brings some tensors to the host. Returns the status too.
    pub fn finish(&mut self, tensors: &[&DeviceTensor]) -> Result<(Vec<Tensor>, usize)> {
        let remote =
            tensors.iter().filter(|it| it.host.is_none()).map(|it| self.data(it)).collect::<Result<Vec<_>>>()?;
        let mut sources: Vec<(&Lease, usize)> = remote.iter().flat_map(|data| self.gpu.sized_parts(data)).collect();
        self.state.traffic.downloaded_bytes += remote.iter().map(|data| data.bytes).sum::<usize>();
        let status = self.status.take();
        sources.extend(status.as_ref().map(|lease| (lease, 4)));
        let mut downloads = self.submit(&sources)?.into_iter();
        let mut remote = remote.iter();
        let tensor = |tensor: &&DeviceTensor| {
            if let Some(host) = &tensor.host {
                return Ok(host.clone());
            }
            let data = remote.next().expect("it is not on the host");
            let mut parts = Vec::from_iter(downloads.by_ref().take(data.parts.len()));
            let bytes = if parts.len() == 1 { parts.remove(0) } else { concatenated(&parts)? };
            let stored = Tensor::from_bytes(data.dtype, tensor.shape.clone(), bytes)?;
            if data.dtype == tensor.dtype {
                Ok(stored)
            } else {
                Tensor::from_numbers(tensor.dtype, tensor.shape.clone(), stored.numbers())
            }
        };
        let tensors = tensors.iter().map(tensor).collect::<Result<_>>()?;
        Ok((tensors, downloads.next().map_or(0, |bytes| bytemuck::pod_read_unaligned::<u32>(&bytes) as usize)))
    }

    /// Returns the first bytes of some buffers, as the commands leave them.
    fn submit(&mut self, sources: &[(&Lease, usize)]) -> Result<Vec<Bytes>> {
        let gpu = self.gpu;
        let download = |this: &mut Self, buffer: &wgpu::Buffer, bytes: usize| {
            let lease = gpu.lease(Purpose::Download, bytes)?;
            this.encoder().copy_buffer_to_buffer(buffer, 0, &lease.buffer, 0, bytes.next_multiple_of(4) as u64);
            Ok((lease, bytes))
        };
        let mut leases =
            sources.iter().map(|(lease, bytes)| download(self, &lease.buffer, *bytes)).collect::<Result<Vec<_>>>()?;
        let timer = self.timer.take();
        if let Some((queries, names)) = &timer {
            let (size, usage) =
                (16 * names.len() as u64, wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC);
            let stamps = gpu.device.inner.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage,
                mapped_at_creation: false,
            });
            self.encoder().resolve_query_set(queries, 0..2 * names.len() as u32, &stamps, 0);
            leases.push(download(self, &stamps, size as usize)?);
        }
        self.pass = None;
        let Some(encoder) = self.encoder.take() else { return Ok(Vec::new()) };
        gpu.device.queue.submit([encoder.finish()]);
        self.state.traffic.submissions += 1;
        // If the mapping fails, so does asking for the mapped range.
        leases.iter().for_each(|(lease, _)| lease.buffer.map_async(wgpu::MapMode::Read, .., drop));
        let waited = gpu.device.inner.poll(wgpu::PollType::wait_indefinitely());
        let read = |(lease, bytes): &(Lease, usize)| {
            let read = lease.buffer.get_mapped_range(..).map(|mapped| concatenated(&[&mapped[..*bytes]]));
            lease.buffer.unmap();
            read.map_err(failure)?
        };
        let downloads: Vec<Result<Bytes>> = leases.iter().map(read).collect();
        self.uploads.clear();
        gpu.device.check().and(waited.map_err(failure))?;
        let mut downloads = downloads.into_iter().collect::<Result<Vec<_>>>()?;
        if let Some((_, names)) = timer {
            let stamps: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(&downloads.pop().unwrap_or_default());
            let milliseconds = |[start, end]: [u64; 2]| {
                end.wrapping_sub(start) as f64 * f64::from(gpu.device.queue.get_timestamp_period()) / 1e6
            };
            self.state.traffic.times.extend(names.into_iter().zip(stamps.into_iter().map(milliseconds)));
        }
        Ok(downloads)
    }

    /// All dispatches share a pass, unless each is timed.
    fn open_pass(&mut self, name: &dyn Fn() -> String) {
        if self.pass.is_some() && !self.state.profiles {
            return;
        }
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 * MAX_TIMED };
        let mut timer = self
            .timer
            .take()
            .or_else(|| self.state.profiles.then(|| (self.gpu.device.inner.create_query_set(&descriptor), Vec::new())));
        let timestamp_writes =
            timer.as_mut().filter(|(_, names)| names.len() < MAX_TIMED as usize).map(|(query_set, names)| {
                let first = 2 * names.len() as u32;
                names.push(name());
                wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: Some(first),
                    end_of_pass_write_index: Some(first + 1),
                }
            });
        self.pass = Some(
            self.encoder()
                .begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes })
                .forget_lifetime(),
        );
        self.timer = timer;
    }

    /// The encoder, outside any pass.
    fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.pass = None;
        self.encoder.get_or_insert_with(|| self.gpu.device.inner.create_command_encoder(&Default::default()))
    }
}
