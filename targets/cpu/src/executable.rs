//! From a program to something that runs.

use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustc_hash::FxHashMap;
use tenon_ir::routine::{Initializer, Launch, Lowering, Place, Routine};
use tenon_ir::{
    Bindings, Constant, Context, DType, Device, Flow, Halt, Program, Recurrence, Region, Result, Segment, Tensor,
};

use crate::code::{Code, warm_up};
use crate::host::Target;
use crate::memory::{ALIGNMENT, Arena, Block};
use crate::pool::Pool;
use crate::profile::Timing;
use crate::run::{Runner, Workspace};

const MAX_THREADS: usize = 1024;

type Globals = FxHashMap<(Region, Vec<Constant>), Weak<[Tensor]>>;

/// What all the compiled variants of one model share: its threads and its globals.
pub struct Cpu {
    target: Target,
    is_fenced: bool,
    pool: Arc<Pool>,
    /// The results of each global, by its body and operands, for as long as an executable has them.
    globals: Mutex<Globals>,
    profile: Arc<Profile>,
}

/// The launches since it was last taken, if they are being timed.
#[derive(Default)]
struct Profile {
    is_on: AtomicBool,
    timings: Mutex<Vec<Timing>>,
}

/// A compiled program. Any number of threads may run it at once.
pub struct Executable {
    /// The program's interface; its graph has only the inputs.
    interface: Program,
    flow: Flow,
    /// One for each segment.
    routines: Vec<Routine>,
    code: Code,
    stored: Vec<Option<Tensor>>,
    /// Keeps these on offer to other variants.
    _globals: Vec<Arc<[Tensor]>>,
    is_fenced: bool,
    pool: Arc<Pool>,
    idle: Mutex<Vec<Workspace>>,
    profile: Arc<Profile>,
}

impl Cpu {
    /// Starts the threads, counting the caller's. They get ready to compile while the caller runs the rules.
    pub fn new(target: Target, threads: usize) -> Cpu {
        Cpu {
            target,
            is_fenced: false,
            pool: Arc::new(Pool::new(threads.min(MAX_THREADS), move || _ = warm_up(&target))),
            globals: Mutex::default(),
            profile: Arc::default(),
        }
    }

    /// Says whether kernels run on copies of their buffers that lie between guard pages.
    pub fn with_guard_pages(self, is_fenced: bool) -> Cpu {
        Cpu { is_fenced, ..self }
    }

    /// Compiles a verified program and runs its globals.
    pub fn compile(&self, program: &Program) -> Result<Executable> {
        let (flow, segments) = Flow::new(program)?;
        let (mut lowering, routines, initializers) = lower(program, &segments)?;
        let code = Code::compile(lowering.take_kernels(), &self.target, &self.pool)?;
        let _globals = self.initialize(&mut lowering, &initializers, &code)?;
        self.keep(&mut lowering.stored, &routines)?;
        let interface = program.interface();
        Ok(Executable {
            interface,
            flow,
            routines,
            code,
            stored: lowering.stored,
            _globals,
            is_fenced: self.is_fenced,
            pool: self.pool.clone(),
            idle: Mutex::default(),
            profile: self.profile.clone(),
        })
    }

    /// The launches since this was last called. Only after the first call are any timed.
    pub fn take_timings(&self) -> Vec<Timing> {
        self.profile.is_on.store(true, Relaxed);
        std::mem::take(&mut self.profile.timings.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Measures how many f32 operations all the threads can do in a second.
    pub fn peak_operations(&self) -> f64 {
        self.target.isa.peak_operations() * self.pool.threads() as f64
    }

    /// Runs the globals of routines that another target runs, and stores their results.
    pub fn run_globals(&self, lowering: &mut Lowering) -> Result<()> {
        let initializers = lower_globals(lowering)?;
        let code = Code::compile(lowering.take_kernels(), &self.target, &self.pool)?;
        self.initialize(lowering, &initializers, &code).map(drop)
    }

    /// Generates the code of a program and throws it away, so that this can be timed.
    pub fn generate_code(&self, program: &Program) -> Result<()> {
        Code::compile(lower(program, &Flow::new(program)?.1)?.0.take_kernels(), &self.target, &self.pool).map(drop)
    }

    /// The Cranelift IR of every kernel of a program.
    pub fn listing(&self, program: &Program) -> Result<String> {
        Code::listing(&lower(program, &Flow::new(program)?.1)?.0.take_kernels(), &self.target)
    }

    /// Takes the constants that some routines read out of the model's files.
    fn keep<'a>(&self, stored: &mut [Option<Tensor>], routines: impl IntoIterator<Item = &'a Routine>) -> Result<()> {
        for place in routines.into_iter().flat_map(Routine::places) {
            if let Place::Stored(position) = place
                && let Some(tensor) = &mut stored[position]
            {
                *tensor = self.kept(tensor)?;
            }
        }
        Ok(())
    }

    fn kept(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.keep(Some(&|tasks, task| self.pool.run(tasks, usize::MAX, |number, _| task(number))))
    }

    fn initialize(
        &self,
        lowering: &mut Lowering,
        routines: &FxHashMap<Region, Routine>,
        code: &Code,
    ) -> Result<Vec<Arc<[Tensor]>>> {
        self.keep(&mut lowering.stored, routines.values())?;
        let sizes = |it: &Initializer| {
            let size = |&output| {
                it.body
                    .ty(output)
                    .static_shape()
                    .map_or(Ok(0), |shape| Tensor::byte_size(it.body.ty(output).dtype, &shape))
            };
            it.body.outputs().iter().map(|output| Ok(size(output)?.next_multiple_of(ALIGNMENT))).sum::<Result<usize>>()
        };
        // Pages that are never touched cost nothing, so globals that have run before need not be left out.
        let arena = Arc::new(Arena::new(lowering.initializers.iter().map(sizes).sum::<Result<usize>>()?)?);
        let mut used = 0;
        let mut allocate = |size: usize| {
            let offset = used;
            used += size.next_multiple_of(ALIGNMENT);
            assert!(used <= arena.size(), "the arena was sized for every output of every global");
            Ok(Block::Shared(arena.clone(), offset, size))
        };
        let (mut globals, mut workspace) =
            (self.globals.lock().unwrap_or_else(PoisonError::into_inner), Workspace::default());
        globals.retain(|_, results| results.strong_count() > 0);
        let mut held = Vec::new();
        for Initializer { body, operands, results } in &lowering.initializers {
            let operands: Vec<&Tensor> =
                operands.iter().filter_map(|&position| lowering.stored[position].as_ref()).collect();
            let key = (
                body.clone(),
                operands.iter().map(|&tensor| Constant { name: None, tensor: tensor.clone() }).collect(),
            );
            let tensors = match globals.get(&key).and_then(Weak::upgrade) {
                Some(known) => known,
                None => {
                    let runner = Runner {
                        routine: &routines[body],
                        number: 0,
                        kernels: &code.kernels,
                        stored: &lowering.stored,
                        pool: &self.pool,
                        is_fenced: self.is_fenced,
                    };
                    workspace.plans.clear();
                    // A result may be a view of an operand.
                    let is_result = |at| runner.routine.outputs.iter().any(|(place, _)| *place == Place::Input(at));
                    let read = |(at, it): (_, &&Tensor)| if is_result(at) { self.kept(it) } else { it.fetch() };
                    let inputs = operands.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
                    let inputs = Vec::from_iter(&inputs);
                    let tensors: Arc<[Tensor]> =
                        runner.run(&mut workspace, &inputs, &Bindings::default(), &mut allocate)?.into();
                    operands.into_iter().for_each(Tensor::release);
                    globals.insert(key, Arc::downgrade(&tensors));
                    tensors
                }
            };
            results
                .iter()
                .zip(&*tensors)
                .for_each(|(&position, tensor)| lowering.stored[position] = Some(tensor.clone()));
            held.push(tensors);
        }
        arena.prefer_huge_pages();
        Ok(held)
    }
}

/// A routine for each segment of a program, and for each distinct body of a global.
fn lower(program: &Program, segments: &[Segment]) -> Result<(Lowering, Vec<Routine>, FxHashMap<Region, Routine>)> {
    let mut lowering = Lowering::default();
    let routines = segments.iter().map(|segment| lowering.routine(&program.graph, segment)).collect::<Result<_>>()?;
    let initializers = lower_globals(&mut lowering)?;
    Ok((lowering, routines, initializers))
}

fn lower_globals(lowering: &mut Lowering) -> Result<FxHashMap<Region, Routine>> {
    let mut initializers = FxHashMap::default();
    for body in lowering.initializers.iter().map(|it| it.body.clone()).collect::<Vec<_>>() {
        if let Entry::Vacant(new) = initializers.entry(body) {
            let routine = lowering.routine(new.key(), &Segment::whole(new.key()))?;
            new.insert(routine);
        }
    }
    Ok(initializers)
}

impl Executable {
    /// Computes the outputs. Once it has seen their shapes, it allocates only those of each segment.
    pub fn run(&self, inputs: &[&Tensor], context: Context) -> std::result::Result<Vec<Tensor>, Halt> {
        let bindings = self.interface.bind(inputs)?;
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut workspace = idle().pop().unwrap_or_default();
        workspace.timings = self.profile.is_on.load(Relaxed).then(Vec::new);
        let outputs = self.flow.run(
            &mut Host { executable: self, workspace: &mut workspace, context },
            inputs,
            bindings,
            context,
        );
        for (routine, launch, time) in workspace.timings.take().into_iter().flatten() {
            let (plan, routine) = (workspace.plans[routine].as_ref().expect("it has run"), &self.routines[routine]);
            let Launch { kernel, result, origin, .. } = &routine.launches[launch];
            let (kernel, result) = ((*kernel, &self.code.kernels[*kernel]), &routine.buffers[*result].ty);
            let timing = Timing::new(origin.as_deref(), kernel, result, &plan.bindings, time);
            self.profile.timings.lock().unwrap_or_else(PoisonError::into_inner).push(timing);
        }
        idle().push(workspace);
        outputs
    }

    fn runner(&self, number: usize) -> Runner<'_> {
        Runner {
            routine: &self.routines[number],
            number,
            kernels: &self.code.kernels,
            stored: &self.stored,
            pool: &self.pool,
            is_fenced: self.is_fenced,
        }
    }

    /// How many kernels one run launches, counting each loop and branch once.
    pub fn launches(&self) -> usize {
        self.routines.iter().map(|routine| routine.launches.len()).sum()
    }
}

/// One run of an executable.
struct Host<'a> {
    executable: &'a Executable,
    workspace: &'a mut Workspace,
    context: Context<'a>,
}

impl Device for Host<'_> {
    type Value = Tensor;

    fn run(&mut self, segment: usize, inputs: &[&Tensor], bindings: &Bindings) -> Result<Vec<Tensor>> {
        self.executable.runner(segment).run(self.workspace, inputs, bindings, &mut Block::on_heap)
    }

    fn recur(
        &mut self,
        recurrence: &Recurrence,
        trips: usize,
        inputs: &[&Tensor],
        bindings: &Bindings,
    ) -> std::result::Result<Option<Vec<Tensor>>, Halt> {
        let runner = self.executable.runner(recurrence.segment);
        runner.recur(self.workspace, (recurrence, trips), (inputs, bindings), self.context)
    }

    fn read(&mut self, value: &Tensor) -> Result<Tensor> {
        Ok(value.clone())
    }

    fn stack(&mut self, dtype: DType, shape: Vec<usize>, values: &[Tensor]) -> Result<Tensor> {
        Tensor::joined(dtype, shape, values)
    }
}
