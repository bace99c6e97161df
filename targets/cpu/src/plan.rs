//! Everything about a run that follows from the shapes of its inputs: one memory plan, and each kernel's parameters.

use rustc_hash::FxHashMap;
use tenon_ir::routine::{Extents, Routine};
use tenon_ir::{Bindings, Result, Tensor, ensure};

use crate::code::Compiled;
use crate::kernel::Parameter;
use crate::memory::ALIGNMENT;

#[derive(Debug)]
pub struct Plan {
    pub bindings: Bindings,
    /// Each buffer's size, and its offset in the arena unless it is an output.
    pub sizes: Vec<usize>,
    pub offsets: Vec<usize>,
    /// The arena holds the buffers, and then each thread's scratch.
    pub buffer_bytes: usize,
    pub scratch_bytes: usize,
    pub literals: Vec<Tensor>,
    pub kernels: FxHashMap<usize, KernelPlan>,
    pub output_shapes: Vec<Vec<usize>>,
}

#[derive(Debug)]
pub struct KernelPlan {
    pub parameters: Vec<i64>,
    pub tasks: usize,
    pub threads: usize,
    scratch_bytes: usize,
}

impl Plan {
    pub fn new(routine: &Routine, compiled: &[Compiled], bindings: Bindings) -> Result<Plan> {
        let Extents { sizes, literals, output_shapes } = routine.extents(&bindings)?;
        let (offsets, buffer_bytes) = place_buffers(routine, &sizes);
        let mut kernels = FxHashMap::default();
        for launch in routine.launches.iter().filter(|launch| launch.is_needed(&sizes)) {
            if let std::collections::hash_map::Entry::Vacant(entry) = kernels.entry(launch.kernel) {
                entry.insert(KernelPlan::new(&compiled[launch.kernel], &bindings)?);
            }
        }
        Ok(Plan {
            sizes,
            offsets,
            buffer_bytes,
            scratch_bytes: kernels.values().map(|kernel| kernel.scratch_bytes).max().unwrap_or(0),
            literals,
            kernels,
            output_shapes,
            bindings,
        })
    }
}

impl KernelPlan {
    fn new(compiled: &Compiled, bindings: &Bindings) -> Result<KernelPlan> {
        for expr in &compiled.interface.risky {
            ensure!(bindings.range(expr).is_modest(), "the index `{expr}` is too large");
        }
        for expr in &compiled.interface.narrow {
            ensure!(bindings.range(expr).fits_i32(), "the index `{expr}` is too large");
        }
        let (mut parameters, mut scratch_bytes) = (Vec::new(), 0);
        for parameter in &compiled.interface.parameters {
            parameters.push(match parameter {
                Parameter::Extent(expr) => bindings.evaluate(expr)?,
                Parameter::Strip(number) => compiled.strips[*number] as i64,
                Parameter::Scratch(ty) => {
                    let offset = scratch_bytes;
                    scratch_bytes +=
                        Tensor::byte_size(ty.dtype, &bindings.largest_shape(ty))?.next_multiple_of(ALIGNMENT);
                    offset as i64
                }
            });
        }
        let count = |expr| bindings.evaluate(expr).map(|count| count.max(0) as usize);
        Ok(KernelPlan {
            parameters,
            tasks: compiled.kernel.grid().into_iter().map(count).product::<Result<_>>()?,
            threads: compiled.interface.threads.as_ref().map_or(Ok(1), count)?,
            scratch_bytes,
        })
    }
}

/// Gives each buffer the lowest offset that is free for its lifetime, which reuses memory that is still in cache.
fn place_buffers(routine: &Routine, sizes: &[usize]) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..sizes.len()).filter(|&buffer| !routine.buffers[buffer].is_output).collect();
    order.sort_by_key(|&buffer| routine.buffers[buffer].lifetime.start);
    let (mut offsets, mut total, mut live) = (vec![0; sizes.len()], 0, Vec::<usize>::new());
    for buffer in order {
        live.retain(|&other| routine.buffers[other].lifetime.end > routine.buffers[buffer].lifetime.start);
        let end = |other: usize| (offsets[other] + sizes[other]).next_multiple_of(ALIGNMENT);
        let gap_start = |gap: usize| gap.checked_sub(1).map_or(0, |before| end(live[before]));
        let gap =
            (0..live.len()).find(|&gap| gap_start(gap) + sizes[buffer] <= offsets[live[gap]]).unwrap_or(live.len());
        offsets[buffer] = gap_start(gap);
        total = total.max((offsets[buffer] + sizes[buffer]).next_multiple_of(ALIGNMENT));
        live.insert(gap, buffer);
    }
    (offsets, total)
}
