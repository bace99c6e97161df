//! Everything about a run of a routine that follows from the shapes of its inputs: its shaders, grids and uniforms.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_ir::routine::{Extents, Kernel, Launch, Place, Routine};
use tenon_ir::{Bindings, DType, Expr, Node, Result, Spread, Structured, Tensor, Type, ensure};

use crate::gpu::Gpu;
use crate::memory::{Data, Lease, Purpose};
use crate::shaders::{Pipeline, Shaders};
use crate::wgsl::{self, Blocks, FAULTS, Parameter, Request, Shader, Storage};

/// The most workgroups along one axis of a grid.
const MAX_GRID: usize = 65535;

/// Every adapter accepts uniforms that start at a multiple of this.
const UNIFORM_ALIGNMENT: usize = 256;

pub struct Plan {
    pub bindings: Bindings,
    /// The type that each input is kept in.
    pub inputs: Vec<DType>,
    pub extents: Extents,
    pub literals: Vec<Arc<Data>>,
    /// There is none for a launch that has no work.
    pub launches: Vec<Option<Planned>>,
    pub uniforms: Lease,
    pub first_launch: usize,
}

/// A launch's step, its pipeline, and where its uniform is.
type Planned = (Arc<Step>, Arc<Pipeline>, Range<u64>);

/// What the launches of one kernel share.
pub struct Step {
    pub shader: Arc<Shader>,
    pub grid: [u32; 2],
    /// Each operand that is copied into the shared buffer, and which of its bytes that takes.
    pub gathered: Vec<(usize, Range<usize>)>,
    pub scratch_bytes: usize,
    parameters: Vec<i32>,
}

/// A routine, and what a plan for it needs of its program.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub gpu: &'a Gpu,
    pub routine: &'a Routine,
    pub kernels: &'a [Kernel],
    pub stored: &'a [Option<crate::DeviceTensor>],
    /// How many launches the routines before it have.
    pub first_launch: usize,
}

impl Planner<'_> {
    pub fn plan(&self, shaders: &mut Shaders, bindings: &Bindings, inputs: Vec<DType>) -> Result<Plan> {
        let extents = self.routine.extents(bindings)?;
        let (mut steps, mut launches, mut uniforms) = (FxHashMap::default(), Vec::new(), Vec::<i32>::new());
        for (launch, number) in self.routine.launches.iter().zip(self.first_launch..) {
            if !launch.is_needed(&extents.sizes) {
                launches.push(None);
                continue;
            }
            let dtype = |place: &Place| match *place {
                Place::Input(position) => inputs[position],
                Place::Stored(position) => {
                    self.stored[position].iter().flat_map(|it| &it.data).next().expect("it is uploaded").dtype
                }
                Place::Buffer(buffer) => self.routine.buffers[buffer].ty.dtype,
            };
            let key = (
                launch.kernel,
                launch.operands.iter().chain([&Place::Buffer(launch.result)]).map(dtype).collect::<Vec<_>>(),
            );
            let step: &Arc<Step> = match steps.entry(key) {
                std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
                std::collections::hash_map::Entry::Vacant(new) => {
                    let step =
                        self.step(shaders, launch, &new.key().1, bindings).map_err(|error| launch.fault(&error.0))?;
                    new.insert(Arc::new(step))
                }
            };
            let start = uniforms.len();
            uniforms.extend([(number * FAULTS) as i32].iter().chain(&step.parameters));
            uniforms.resize(uniforms.len().next_multiple_of(UNIFORM_ALIGNMENT / 4), 0);
            launches.push(Some((step.clone(), 4 * start as u64..4 * uniforms.len() as u64)));
        }
        let printed: Vec<&Shader> = launches.iter().flatten().map(|(step, _)| &*step.shader).collect();
        let mut pipelines = shaders.build(&self.gpu.device, &printed)?.into_iter();
        let with_pipeline = |it: Option<(_, _)>| it.and_then(|(step, range)| Some((step, pipelines.next()?, range)));
        let upload = |literal: &Tensor| self.gpu.upload(Purpose::Upload, literal.dtype(), literal.data()).map(Arc::new);
        let lease = self.gpu.lease(Purpose::Upload, 4 * uniforms.len())?;
        self.gpu.write(&lease, bytemuck::cast_slice(&uniforms))?;
        Ok(Plan {
            bindings: bindings.clone(),
            literals: extents.literals.iter().map(upload).collect::<Result<_>>()?,
            launches: launches.into_iter().map(with_pipeline).collect(),
            uniforms: lease,
            first_launch: self.first_launch,
            inputs,
            extents,
        })
    }

    fn step(&self, shaders: &mut Shaders, launch: &Launch, dtypes: &[DType], bindings: &Bindings) -> Result<Step> {
        let (gpu, kernel) = (self.gpu, &self.kernels[launch.kernel]);
        let types = kernel.operands.iter().chain([&self.routine.buffers[launch.result].ty]);
        let sizes = types
            .zip(dtypes)
            .map(|(ty, &dtype)| Tensor::byte_size(dtype, &bindings.shape(ty)?))
            .collect::<Result<Vec<_>>>()?;
        let mut storage: Vec<Storage> =
            dtypes.iter().zip(&sizes).map(|(&dtype, &size)| Storage { dtype, parts: gpu.parts(size) }).collect();
        let nest = kernel.nest()?;
        let capacities = nest.temporaries.iter().map(|it| capacity(&it.ty, bindings)).collect::<Result<Vec<_>>>()?;
        let way = nest.ops().into_iter().map(|op| choose_way(op, bindings)).max().unwrap_or(0);

        // With more operands than bindings, the smallest are copied into one buffer.
        let (mut by_size, mut gathered): (Vec<usize>, Vec<(usize, Range<usize>)>) =
            ((0..kernel.operands.len()).collect(), Vec::new());
        by_size.sort_by_key(|&operand| std::cmp::Reverse(sizes[operand]));
        let shader = loop {
            let request =
                Request { kernel: kernel.clone(), way, storage: storage.clone(), capacities: capacities.clone() };
            let shader = shaders.print(&gpu.device, request)?;
            if shader.bindings.len() <= gpu.device.limits.bindings {
                break shader;
            }
            for _ in gpu.device.limits.bindings..shader.bindings.len() + usize::from(gathered.is_empty()) {
                let start = gathered.last().map_or(0, |(_, bytes)| bytes.end.next_multiple_of(16));
                let operand =
                    by_size.pop().filter(|&operand| start + sizes[operand] <= gpu.device.abilities.part_bytes);
                let Some(operand) = operand else {
                    tenon_ir::bail!("its tensors do not fit {} bindings", gpu.device.limits.bindings)
                };
                gathered.push((operand, start..start + sizes[operand].next_multiple_of(4)));
                storage[operand].parts = 0;
            }
        };
        if let Some(expr) = shader.risky.iter().find(|expr| !bindings.range(expr).fits_i32()) {
            tenon_ir::bail!("the index `{expr}` is too large for the GPU target");
        }
        let parameter = |parameter: &Parameter| match parameter {
            Parameter::Extent(expr) => bindings.evaluate(expr).map(|value| value as i32),
            Parameter::Start(wanted) => Ok(gathered
                .iter()
                .find(|(operand, _)| operand == wanted)
                .map_or(0, |(_, bytes)| bytes.start as i32 / 16)),
        };
        let mut workgroups = bindings.evaluate(&wgsl::workgroups(kernel, way))?.max(1) as usize;
        if let Some(most) = gpu
            .device
            .abilities
            .part_bytes
            .min(64 << 20)
            .max(4 * shader.scratch_words)
            .checked_div(4 * shader.scratch_words)
        {
            ensure!(
                4 * shader.scratch_words <= gpu.device.abilities.part_bytes,
                "the temporaries of one tile do not fit a binding"
            );
            workgroups = workgroups.min(most).min(MAX_GRID);
        }
        let rows = workgroups.div_ceil(MAX_GRID);
        Ok(Step {
            parameters: shader.parameters.iter().map(parameter).collect::<Result<_>>()?,
            grid: [workgroups.div_ceil(rows) as u32, rows as u32],
            scratch_bytes: 4 * shader.scratch_words * workgroups,
            gathered,
            shader,
        })
    }
}

/// Room for a temporary. It is a power of two unless the size is a constant, so that few shaders serve all sizes.
pub fn capacity(ty: &Type, bindings: &Bindings) -> Result<usize> {
    let ty = wgsl::padded(ty);
    let [count, most] =
        [bindings, &Bindings::default()].map(|bindings| Tensor::byte_size(DType::U8, &bindings.largest_shape(&ty)));
    Ok(count?.next_power_of_two().max(256).min(most.unwrap_or(usize::MAX)))
}

/// The first spread for which the op is large enough.
fn choose_way(op: &Structured, bindings: &Bindings) -> usize {
    let mut terms = 0;
    op.body.walk(&mut |part| {
        let (mut part, mut count) = (part, Expr::ONE);
        while let Node::Reduce(reduce) = part.node() {
            (part, count) = (&reduce.body, reduce.loops.iter().fold(count, |count, it| count * &it.extent));
        }
        terms = terms.max(bindings.range(&count).high);
    });
    let ways = wgsl::spreads(op);
    let suits = |spread: &Spread| {
        let blocks = Blocks::new(op, spread);
        let found = [bindings.range(&blocks.row_count()).high, bindings.range(&blocks.count()).high, terms];
        found.into_iter().zip(spread.least).all(|(found, least)| found >= least as i128)
    };
    ways.iter().position(suits).unwrap_or(ways.len() - 1)
}
