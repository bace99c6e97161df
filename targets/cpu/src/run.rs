//! Runs a routine.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use smallvec::SmallVec;
use tenon_ir::memory::concatenated;
use tenon_ir::routine::{Launch, Place, Routine};
use tenon_ir::{Bindings, Context, Feed, Halt, Recurrence, Result, Tensor, Type};

use crate::code::Compiled;
use crate::fence;
use crate::memory::{Arena, Block};
use crate::plan::{KernelPlan, Plan};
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
    /// Whether launches go through [`fence`].
    pub is_fenced: bool,
}

/// The arguments of a launch, which its tasks share.
struct Arguments<'a> {
    addresses: &'a [*const u8],
    scratch: *mut u8,
}

// SAFETY: tasks only read the operands, write tiles that do not overlap, and each thread has its own scratch.
unsafe impl Sync for Arguments<'_> {}

/// A routine with a place for each of its buffers.
struct Frame<'a> {
    runner: &'a Runner<'a>,
    plan: &'a Plan,
    buffers: SmallVec<[*mut u8; 64]>,
    scratch: *mut u8,
    launches: &'a mut usize,
    timings: Option<&'a mut Vec<(usize, usize, Duration)>>,
}

/// Something for each buffer that is an output, in order.
type Outputs<T> = SmallVec<[(usize, T); 4]>;

impl Runner<'_> {
    /// `inputs` must have the routine's input types under `bindings`. `allocate` supplies the outputs' memory.
    pub fn run(
        &self,
        workspace: &mut Workspace,
        inputs: &[&Tensor],
        bindings: &Bindings,
        allocate: &mut dyn FnMut(usize) -> Result<Block>,
    ) -> Result<Vec<Tensor>> {
        let mut frame = self.frame(workspace, bindings)?;
        let blocks = frame.outputs(&mut |_, size| allocate(size))?;
        frame.run(&SmallVec::<[_; 8]>::from_iter(inputs.iter().map(|it| it.data().as_ptr())))?;
        // SAFETY: each buffer is a literal or the result of a launch, which writes all of it unless it meets a fault.
        let written = unsafe { freeze(blocks) };
        let output = |((place, ty), shape): (&(Place, Type), &Vec<usize>)| {
            let data = match *place {
                Place::Input(position) => inputs[position].data(),
                Place::Stored(position) => self.stored(position),
                Place::Buffer(buffer) => find(&written, buffer),
            };
            Tensor::from_bytes(ty.dtype, shape.clone(), data.clone())
        };
        self.routine.outputs.iter().zip(&frame.plan.output_shapes).map(output).collect()
    }

    /// Makes all the trips of a loop, as [`Device::recur`](tenon_ir::Device::recur) does. Each trip writes into the stacks,
    /// and the next reads its states from there. An output that is not stacked has two buffers, which take turns.
    pub fn recur(
        &self,
        workspace: &mut Workspace,
        (recurrence, trips): (&Recurrence, usize),
        (inputs, bindings): (&[&Tensor], &Bindings),
        context: Context,
    ) -> std::result::Result<Option<Vec<Tensor>>, Halt> {
        let buffer = |(place, _): &(Place, Type)| if let Place::Buffer(buffer) = *place { Some(buffer) } else { None };
        let Some(buffers) = self.routine.outputs.iter().map(buffer).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let is_stacked = |buffer| recurrence.stacked.iter().any(|&output| buffers[output] == buffer);
        let slices = |buffer| if is_stacked(buffer) { trips } else { trips.min(2) };
        let mut frame = self.frame(workspace, bindings)?;
        let (plan, mut sources) = (frame.plan, Vec::from_iter(inputs.iter().map(|it| it.data().as_ptr())));
        let blocks = frame.outputs(&mut |buffer, size| Block::on_heap(size.saturating_mul(slices(buffer))))?;
        let starts = Vec::from_iter(blocks.iter().map(|&(buffer, _)| (buffer, frame.buffers[buffer], slices(buffer))));
        for trip in 0..trips {
            context.may_go_on()?;
            let number = trip as i64;
            for (source, feed) in sources.iter_mut().zip(&recurrence.feeds) {
                match *feed {
                    Feed::Trip => *source = (&raw const number).cast(),
                    Feed::Output(output) if trip > 0 => *source = frame.buffers[buffers[output]],
                    _ => {}
                }
            }
            for &(buffer, start, slices) in &starts {
                frame.buffers[buffer] = start.wrapping_add(trip % slices * plan.sizes[buffer]);
            }
            frame.run(&sources)?;
        }
        // SAFETY: a trip has written each slice.
        let written = unsafe { freeze(blocks) };
        let tensor = |output: usize, outer: &[usize], data| {
            Tensor::from_bytes(
                self.routine.outputs[output].1.dtype,
                [outer, &plan.output_shapes[output]].concat(),
                data,
            )
        };
        let states = recurrence.states.iter().map(|&output| {
            let (buffer, size) = (buffers[output], plan.sizes[buffers[output]]);
            tensor(
                output,
                &[],
                concatenated(&[&find(&written, buffer)[(trips - 1) % slices(buffer) * size..][..size]])?,
            )
        });
        let stacks =
            recurrence.stacked.iter().map(|&output| tensor(output, &[trips], find(&written, buffers[output]).clone()));
        Ok(Some(states.chain(stacks).collect::<Result<_>>()?))
    }

    fn frame<'w>(&'w self, workspace: &'w mut Workspace, bindings: &Bindings) -> Result<Frame<'w>> {
        if workspace.plans.len() <= self.number {
            workspace.plans.resize_with(self.number + 1, || None);
        }
        let kept = &mut workspace.plans[self.number];
        let plan = match kept {
            Some(plan) if plan.bindings == *bindings => kept.as_ref().expect("it is there"),
            _ => kept.insert(Plan::new(self.routine, self.kernels, bindings.clone())?),
        };
        let needed = plan.buffer_bytes + plan.scratch_bytes * self.pool.threads();
        let arena = workspace
            .arena
            .take()
            .filter(|arena| arena.size() >= needed)
            .map_or_else(|| Arena::new(needed).inspect(Arena::prefer_huge_pages), Ok)?;
        let arena = workspace.arena.insert(arena).address();
        Ok(Frame {
            runner: self,
            plan,
            buffers: plan.offsets.iter().map(|&offset| arena.wrapping_add(offset)).collect(),
            scratch: arena.wrapping_add(plan.buffer_bytes),
            launches: &mut workspace.launches,
            timings: workspace.timings.as_mut(),
        })
    }

    fn stored(&self, position: usize) -> &Bytes {
        self.stored[position].as_ref().expect("globals run before their users").data()
    }

    fn launch(&self, launch: &Launch, plan: &Plan, arguments: &Arguments) -> Result<()> {
        let (compiled, sizes) = (&self.kernels[launch.kernel], &plan.kernels[&launch.kernel]);
        let status = match self.is_fenced {
            // SAFETY: the plan gave each address room for its type under these bindings.
            true => unsafe { fence::launch(compiled, sizes, &plan.bindings, arguments.addresses)? },
            false => self.share(compiled, sizes, plan.scratch_bytes, arguments),
        };
        let Some(fault) = (status as usize).checked_sub(1) else { return Ok(()) };
        Err(launch.fault(&compiled.interface.faults[fault]))
    }

    /// Shares the tasks of a kernel among the threads, and returns the greatest status.
    fn share(&self, compiled: &Compiled, sizes: &KernelPlan, scratch_bytes: usize, arguments: &Arguments) -> i64 {
        let fault = AtomicI64::new(0);
        self.pool.run(sizes.tasks, sizes.threads, |task, thread| {
            let Arguments { addresses, scratch } = *{ arguments };
            let scratch = scratch.wrapping_add(thread * scratch_bytes);
            // SAFETY: the plan gave each address room for the type that the kernel was compiled for, under the same
            // bindings as the parameters, and the code stays within those types.
            let status =
                unsafe { (compiled.entry)(addresses.as_ptr(), sizes.parameters.as_ptr(), scratch, task as i64) };
            if status != 0 {
                fault.fetch_max(status, Ordering::Relaxed);
            }
        });
        fault.into_inner()
    }
}

impl Frame<'_> {
    /// Places the outputs, given memory for each buffer and its size.
    fn outputs(&mut self, allocate: &mut dyn FnMut(usize, usize) -> Result<Block>) -> Result<Outputs<Block>> {
        let mut blocks = Outputs::new();
        for buffer in (0..self.buffers.len()).filter(|&buffer| self.runner.routine.buffers[buffer].is_output) {
            let mut block = allocate(buffer, self.plan.sizes[buffer])?;
            self.buffers[buffer] = block.address();
            blocks.push((buffer, block));
        }
        Ok(blocks)
    }

    /// Writes the literals and makes the launches. Each input must have its type's bytes.
    fn run(&mut self, inputs: &[*const u8]) -> Result<()> {
        let Frame { runner, plan, ref buffers, scratch, .. } = *self;
        for ((buffer, _), literal) in runner.routine.literals.iter().zip(&plan.literals) {
            // SAFETY: the plan sized the buffer by the literal's type.
            unsafe { buffers[*buffer].copy_from_nonoverlapping(literal.data().as_ptr(), literal.data().len()) };
        }
        let mut addresses = SmallVec::<[*const u8; 24]>::new();
        for (number, launch) in runner.routine.launches.iter().enumerate().filter(|it| it.1.is_needed(&plan.sizes)) {
            addresses.clear();
            for &place in &launch.operands {
                addresses.push(match place {
                    Place::Input(position) => inputs[position],
                    Place::Stored(position) => runner.stored(position).as_ptr(),
                    Place::Buffer(buffer) => buffers[buffer],
                });
            }
            *self.launches += 1;
            addresses.push(buffers[launch.result]);
            addresses.push(std::ptr::without_provenance(*self.launches));
            let start = self.timings.is_some().then(Instant::now);
            runner.launch(launch, plan, &Arguments { addresses: &addresses, scratch })?;
            if let Some((timings, time)) = self.timings.as_mut().zip(start.map(|start| start.elapsed())) {
                timings.push((runner.number, number, time));
            }
        }
        Ok(())
    }
}

/// # Safety
/// All of each block must have been written.
unsafe fn freeze(blocks: Outputs<Block>) -> Outputs<Bytes> {
    // SAFETY: by the contract above.
    blocks.into_iter().map(|(buffer, block)| (buffer, unsafe { block.freeze() })).collect()
}

fn find(written: &Outputs<Bytes>, buffer: usize) -> &Bytes {
    &written[written.partition_point(|(known, _)| *known < buffer)].1
}
