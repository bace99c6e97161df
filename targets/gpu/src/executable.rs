//! From a program to something that runs.

use std::sync::{Arc, Mutex};

use tenon_cpu::Cpu;
use tenon_ir::routine::{Kernel, Lowering, Place, Routine};
use tenon_ir::{Bindings, Constant, Context, DType, Device, Flow, Halt, MAX_CONTENTS, Program, Result, Tensor};

use crate::device::{failure, lock};
use crate::gpu::Gpu;
use crate::memory::{Data, DeviceTensor, Provenance, Purpose, narrowed};
use crate::plan::{Plan, Planner, capacity};
use crate::recording::Recording;
use crate::wgsl::{self, Abilities, FAULTS, Request, Storage};

/// How many bytes of weights may wait in staging memory.
const MAX_STAGED: usize = 64 << 20;

/// A compiled program. Its shaders are built by the first run that needs each.
pub struct Executable {
    gpu: Arc<Gpu>,
    /// The program's interface; its graph has only the inputs.
    interface: Program,
    flow: Flow,
    routines: Vec<Routine>,
    kernels: Vec<Kernel>,
    /// Those that only globals read are left out.
    stored: Vec<Option<DeviceTensor>>,
    /// The last plan of each routine.
    plans: Mutex<Vec<Option<Arc<Plan>>>>,
}

impl Executable {
    /// Runs a verified program's globals on the host, and moves its weights to the device.
    pub fn new(gpu: &Arc<Gpu>, cpu: &Cpu, program: &Program) -> Result<Executable> {
        let (flow, mut lowering, routines) = lower(program)?;
        let kernels = lowering.take_kernels();
        let given = |tensor: &Tensor| Provenance::Given(Constant { name: None, tensor: tensor.clone() });
        let mut provenances: Vec<Option<Provenance>> =
            lowering.stored.iter().map(|it| it.as_ref().map(given)).collect();
        for global in &lowering.initializers {
            let operands: Vec<Provenance> =
                global.operands.iter().filter_map(|&operand| provenances[operand].clone()).collect();
            for (position, &result) in global.results.iter().enumerate() {
                provenances[result] = Some(Provenance::Computed(global.body.clone(), operands.clone(), position));
            }
        }
        cpu.run_globals(&mut lowering)?;

        let _turn = gpu.device.turn()?;
        let (mut state, mut stored, mut staged) = (gpu.state(), vec![None; provenances.len()], 0);
        state.weights.retain(|_, data| data.strong_count() > 0);
        for place in routines.iter().flat_map(Routine::places) {
            let Place::Stored(position) = place else { continue };
            let (Some(tensor), Some(provenance)) = (lowering.stored[position].take(), provenances[position].take())
            else {
                continue;
            };
            let is_small = tensor.count() <= MAX_CONTENTS;
            let known = state.weights.entry(provenance).or_default();
            let data = known.upgrade().map_or_else(
                || {
                    let tensor = tensor.fetch()?;
                    staged += tensor.data().len();
                    match narrowed(&tensor)?.filter(|_| !is_small) {
                        Some(bytes) => gpu.upload(Purpose::Weight, DType::BF16, &bytes).map(Arc::new),
                        None => gpu.upload(Purpose::Weight, tensor.dtype(), tensor.data()).map(Arc::new),
                    }
                },
                Ok,
            )?;
            *known = Arc::downgrade(&data);
            tensor.release();
            // The host keeps a copy of what may be a condition or a count, so that reading it needs no submission.
            let host = is_small.then(|| tensor.copied()).transpose()?;
            stored[position] = Some(DeviceTensor { host, data: Some(data), ..tensor.into() });
            if staged > MAX_STAGED {
                gpu.device.queue.submit([]);
                (staged, _) = (0, gpu.device.inner.poll(wgpu::PollType::wait_indefinitely()).map_err(failure)?);
            }
        }
        gpu.device.check()?;
        let plans = Mutex::new(vec![None; routines.len()]);
        Ok(Executable { gpu: gpu.clone(), interface: program.interface(), flow, routines, kernels, stored, plans })
    }

    /// Computes the outputs, and brings to the host those for whose position `download` holds.
    pub fn run(
        &self,
        inputs: &[&DeviceTensor],
        context: Context,
        download: &dyn Fn(usize) -> bool,
    ) -> std::result::Result<Vec<DeviceTensor>, Halt> {
        let bindings = self.interface.bind(inputs)?;
        let mut run = Run { executable: self, recording: Recording::new(&self.gpu)? };
        let resident =
            |input: &&DeviceTensor| Ok(DeviceTensor { data: Some(run.recording.data(input)?), ..(*input).clone() });
        let inputs = inputs.iter().map(resident).collect::<Result<Vec<_>>>()?;
        let mut outputs = self.flow.run(&mut run, &inputs.iter().collect::<Vec<_>>(), bindings, context)?;
        let wanted: Vec<usize> = (0..outputs.len()).filter(|&position| download(position)).collect();
        let tensors = run.finish(&wanted.iter().map(|&position| &outputs[position]).collect::<Vec<_>>())?;
        wanted.into_iter().zip(tensors).for_each(|(position, tensor)| outputs[position] = tensor.into());
        Ok(outputs)
    }

    /// How many kernels one run launches, counting each loop and branch once.
    pub fn launches(&self) -> usize {
        self.routines.iter().map(|routine| routine.launches.len()).sum()
    }
}

impl Gpu {
    /// Brings a tensor to the host.
    pub fn download(&self, tensor: &DeviceTensor) -> Result<Tensor> {
        Ok(Recording::new(self)?.finish(&[tensor])?.0.remove(0))
    }
}

/// One run of an executable.
struct Run<'a> {
    executable: &'a Executable,
    recording: Recording<'a>,
}

impl Run<'_> {
    /// Submits what is recorded, and fails if a shader has met a fault.
    fn finish(&mut self, tensors: &[&DeviceTensor]) -> Result<Vec<Tensor>> {
        let (tensors, status) = self.recording.finish(tensors)?;
        let (plans, Some(fault)) = (std::mem::take(&mut self.recording.plans), status.checked_sub(1)) else {
            return Ok(tensors);
        };
        let mut launches = self.executable.routines.iter().flat_map(|routine| &routine.launches);
        let message = plans.iter().find_map(|plan| {
            let (step, ..) = plan.launches.get((fault / FAULTS).checked_sub(plan.first_launch)?)?.as_ref()?;
            step.shader.faults.get(fault % FAULTS)
        });
        Err(launches.nth(fault / FAULTS).zip(message).map_or_else(
            || failure("a shader reported a fault that it does not have"),
            |(launch, it)| launch.fault(it),
        ))
    }

    fn plan(&mut self, segment: usize, bindings: &Bindings, inputs: Vec<DType>) -> Result<Arc<Plan>> {
        let Executable { gpu, routines, kernels, stored, plans, .. } = self.executable;
        let last = &mut lock(plans)[segment];
        let plan = match last.take() {
            Some(plan) if plan.bindings == *bindings && plan.inputs == inputs => plan,
            _ => {
                let first_launch = routines[..segment].iter().map(|routine| routine.launches.len()).sum();
                let planner = Planner { gpu, routine: &routines[segment], kernels, stored, first_launch };
                Arc::new(planner.plan(&mut self.recording.state.shaders, bindings, inputs)?)
            }
        };
        self.recording.plans.push(plan.clone());
        Ok(last.insert(plan).clone())
    }
}

impl Device for Run<'_> {
    type Value = DeviceTensor;

    fn run(&mut self, segment: usize, inputs: &[&DeviceTensor], bindings: &Bindings) -> Result<Vec<DeviceTensor>> {
        let (Executable { gpu, stored, .. }, routine) = (self.executable, &self.executable.routines[segment]);
        let given = inputs.iter().map(|input| self.recording.data(input)).collect::<Result<Vec<_>>>()?;
        let plan = self.plan(segment, bindings, given.iter().map(|data| data.dtype).collect())?;
        let mut buffers: Vec<Option<Arc<Data>>> = vec![None; routine.buffers.len()];
        routine
            .literals
            .iter()
            .zip(&plan.literals)
            .for_each(|((buffer, _), data)| buffers[*buffer] = Some(data.clone()));
        let data = |buffers: &[Option<Arc<Data>>], place: Place| match place {
            Place::Input(position) => Some(given[position].clone()),
            Place::Stored(position) => stored[position].as_ref()?.data.clone(),
            Place::Buffer(buffer) => buffers[buffer].clone(),
        };
        for (number, launch) in routine.launches.iter().enumerate() {
            let result = gpu.allocate(
                Purpose::Work,
                routine.buffers[launch.result].ty.dtype,
                plan.extents.sizes[launch.result],
            )?;
            let operands: Vec<Arc<Data>> = launch.operands.iter().filter_map(|&place| data(&buffers, place)).collect();
            let name = || format!("{} {}", launch.origin.as_deref().unwrap_or("?"), routine.buffers[launch.result].ty);
            self.recording.launch(
                &plan,
                number,
                &operands.iter().map(Arc::as_ref).collect::<Vec<_>>(),
                &result,
                &name,
            )?;
            buffers[launch.result] = Some(Arc::new(result));
            for place in &launch.operands {
                if let Place::Buffer(buffer) = *place
                    && !routine.buffers[buffer].is_output
                    && routine.buffers[buffer].lifetime.end == number + 1
                {
                    buffers[buffer] = None;
                }
            }
        }
        let output = |((place, ty), shape): (&(Place, tenon_ir::Type), &Vec<usize>)| {
            let host = match *place {
                Place::Input(position) => inputs[position].host.as_ref(),
                Place::Stored(position) => stored[position].as_ref().and_then(|it| it.host.as_ref()),
                Place::Buffer(buffer) => {
                    routine.literals.iter().position(|it| it.0 == buffer).map(|it| &plan.extents.literals[it])
                }
            };
            let host = host.map(|host| Tensor::from_bytes(ty.dtype, shape.clone(), host.data().clone())).transpose()?;
            Ok(DeviceTensor { dtype: ty.dtype, shape: shape.clone(), host, data: data(&buffers, *place) })
        };
        routine.outputs.iter().zip(&plan.extents.output_shapes).map(output).collect()
    }

    fn read(&mut self, value: &DeviceTensor) -> Result<Tensor> {
        value.host.clone().map_or_else(|| Ok(self.finish(&[value])?.remove(0)), Ok)
    }

    fn stack(&mut self, dtype: DType, shape: Vec<usize>, values: &[DeviceTensor]) -> Result<DeviceTensor> {
        let parts = values.iter().map(|value| self.recording.data(value)).collect::<Result<Vec<_>>>()?;
        // The device copies only whole words.
        if parts.iter().any(|part| part.dtype != dtype || part.bytes % 4 != 0) {
            return Tensor::joined(dtype, shape, &self.finish(&values.iter().collect::<Vec<_>>())?).map(Into::into);
        }
        let data = self.executable.gpu.allocate(Purpose::Work, dtype, Tensor::byte_size(dtype, &shape)?)?;
        let mut offset = 0;
        for part in &parts {
            self.recording.copy(part, &data, offset);
            offset += part.bytes;
        }
        Ok(DeviceTensor { dtype, shape, host: None, data: Some(Arc::new(data)) })
    }
}

fn lower(program: &Program) -> Result<(Flow, Lowering, Vec<Routine>)> {
    let ((flow, segments), mut lowering) = (Flow::new(program)?, Lowering::default());
    let routines = segments.iter().map(|segment| lowering.routine(&program.graph, segment)).collect::<Result<_>>()?;
    Ok((flow, lowering, routines))
}

/// The shader of each spread of each kernel, for an adapter that has every feature. It needs no adapter at all.
pub fn shaders(program: &Program) -> Result<Vec<String>> {
    let abilities = Abilities {
        part_bytes: 1 << 30,
        workgroup_memory: 48 << 10,
        subgroup: Some(32),
        has_i64: true,
        has_f64: true,
        is_software: false,
    };
    // The room for temporaries depends on the extents, so these stand in for them.
    let (mut bindings, mut shaders) = (Bindings::default(), Vec::new());
    program.all_symbols().into_iter().for_each(|symbol| bindings.set(symbol.name, symbol.max.min(128)));
    for kernel in lower(program)?.1.take_kernels() {
        let types = kernel.operands.iter().cloned().chain([kernel.result_type()?]);
        let storage: Vec<Storage> = types.map(|ty| Storage { dtype: ty.dtype, parts: 1 }).collect();
        let nest = kernel.nest()?;
        let capacities = nest.temporaries.iter().map(|it| capacity(&it.ty, &bindings)).collect::<Result<Vec<_>>>()?;
        for way in 0..nest.ops().into_iter().map(|op| wgsl::spreads(op).len()).fold(1, usize::max) {
            let request =
                Request { kernel: kernel.clone(), way, storage: storage.clone(), capacities: capacities.clone() };
            shaders.push(wgsl::write(&request, &abilities)?.text);
        }
    }
    Ok(shaders)
}
