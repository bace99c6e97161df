//! Runs a routine.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tenon_ir::routine::{Launch, Place, Routine};
use tenon_ir::{Bindings, Result, Tensor};

use crate::code::Compiled;
use crate::memory::{Arena, Block};
use crate::plan::Plan;
use crate::pool::Pool;

/// The memory of one run at a time, with the last plan of each routine.
#[derive(Debug, Default)]
pub struct Workspace {
    pub plans: Vec<Option<Plan>>,
    /// If this is there, each launch adds the number of its routine, its own, and its time.
    pub timings: Option<Vec<(usize, usize, Duration)>>,
    arena: Option<Arena>,
    /// How many have used the arena. By this number a kernel knows what its earlier tasks left in scratch memory.
    launches: usize,
}

/// What a routine runs with.
pub struct Runner<'a> {
    pub routine: &'a Routine,
    /// Where in a workspace its plan is kept.
    pub number: usize,
    pub kernels: &'a [Compiled],
    pub stored: &'a [Option<Tensor>],
    pub pool: &'a Pool,
}

/// The arguments of a launch, which its tasks share.
struct Arguments<'a> {
    addresses: &'a [*const u8],
    scratch: *mut u8,
}

// SAFETY: tasks only read the operands, write tiles that do not overlap, and each thread has its own scratch.
unsafe impl Sync for Arguments<'_> {}

impl Runner<'_> {
    /// `inputs` must have the routine's input types under `bindings`. `allocate` supplies the outputs' memory.
    pub fn run(
        &self,
        workspace: &mut Workspace,
        inputs: &[&Tensor],
        bindings: &Bindings,
        allocate: &mut dyn FnMut(usize) -> Result<Block>,
    ) -> Result<Vec<Tensor>> {
        if workspace.plans.len() <= self.number {
            workspace.plans.resize_with(self.number + 1, || None);
        }
        let plan = match &mut workspace.plans[self.number] {
            Some(plan) if plan.bindings == *bindings => &*plan,
            stale => stale.insert(Plan::new(self.routine, self.kernels, bindings.clone())?),
        };
        let needed = plan.buffer_bytes + plan.scratch_bytes * self.pool.threads();
        let arena = workspace
            .arena
            .take()
            .filter(|arena| arena.size() >= needed)
            .map_or_else(|| Arena::new(needed).inspect(Arena::prefer_huge_pages), Ok)?;
        let arena = workspace.arena.insert(arena).address();

        let mut buffers: SmallVec<[*mut u8; 64]> =
            plan.offsets.iter().map(|&offset| arena.wrapping_add(offset)).collect();
        let mut blocks: SmallVec<[(usize, Block); 4]> = SmallVec::new();
        for buffer in (0..buffers.len()).filter(|&buffer| self.routine.buffers[buffer].is_output) {
            let mut block = allocate(plan.sizes[buffer])?;
            buffers[buffer] = block.address();
            blocks.push((buffer, block));
        }
        for ((buffer, _), literal) in self.routine.literals.iter().zip(&plan.literals) {
            // SAFETY: the plan sized the buffer by the literal's type.
            unsafe { buffers[*buffer].copy_from_nonoverlapping(literal.data().as_ptr(), literal.data().len()) };
        }
        let given = |place: Place| match place {
            Place::Input(position) => Ok(inputs[position].data()),
            Place::Stored(position) => {
                Ok(self.stored[position].as_ref().expect("globals run before their users").data())
            }
            Place::Buffer(buffer) => Err(buffer),
        };
        for (number, launch) in self.routine.launches.iter().enumerate().filter(|it| it.1.is_needed(&plan.sizes)) {
            workspace.launches += 1;
            let places = launch.operands.iter().copied().chain([Place::Buffer(launch.result)]);
            let addresses: SmallVec<[_; 8]> = places
                .map(|it| given(it).map_or_else(|buffer| buffers[buffer].cast_const(), |data| data.as_ptr()))
                .chain([std::ptr::without_provenance(workspace.launches)])
                .collect();
            let start = workspace.timings.is_some().then(Instant::now);
            self.launch(
                launch,
                plan,
                &Arguments { addresses: &addresses, scratch: arena.wrapping_add(plan.buffer_bytes) },
            )?;
            if let Some((timings, time)) = workspace.timings.as_mut().zip(start.map(|start| start.elapsed())) {
                timings.push((self.number, number, time));
            }
        }

        // SAFETY: each buffer is a literal or the result of a launch, which writes all of it unless it meets a fault.
        let frozen = |(buffer, block): (usize, Block)| (buffer, unsafe { block.freeze() });
        let written: SmallVec<[_; 4]> = blocks.into_iter().map(frozen).collect();
        let output = |((place, ty), shape): (&(Place, tenon_ir::Type), &Vec<usize>)| {
            let data = given(*place)
                .unwrap_or_else(|buffer| &written[written.partition_point(|(known, _)| *known < buffer)].1);
            Tensor::from_bytes(ty.dtype, shape.clone(), data.clone())
        };
        self.routine.outputs.iter().zip(&plan.output_shapes).map(output).collect()
    }

    fn launch(&self, launch: &Launch, plan: &Plan, arguments: &Arguments) -> Result<()> {
        let (compiled, sizes, fault) = (&self.kernels[launch.kernel], &plan.kernels[&launch.kernel], AtomicI64::new(0));
        self.pool.run(sizes.tasks, sizes.threads, |task, thread| {
            let Arguments { addresses, scratch } = *{ arguments };
            let scratch = scratch.wrapping_add(thread * plan.scratch_bytes);
            // SAFETY: the plan gave each address room for the type that the kernel was compiled for, under the same
            // bindings as the parameters, and the code stays within those types.
            let status =
                unsafe { (compiled.entry)(addresses.as_ptr(), sizes.parameters.as_ptr(), scratch, task as i64) };
            if status != 0 {
                fault.fetch_max(status, Ordering::Relaxed);
            }
        });
        let Some(fault) = (fault.into_inner() as usize).checked_sub(1) else { return Ok(()) };
        Err(launch.fault(&compiled.interface.faults[fault]))
    }
}
