//! A compiled model, and its variants for inputs that break what it assumed.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tenon_cpu::{allowing_forks, delaying_forks};
use tenon_ir::memory::ensure_headroom;
use tenon_ir::{Bindings, Context, Halt, Program, Shaped, Tensor, Type, bail, suggestion};
use tenon_onnx::OnnxModel;
use tenon_pipeline::{RunOptions, StepReport};
use tenon_rules::{Assumptions, Need, Watch};

use crate::backend::{Backend, Variant};
use crate::view::{self, Buffer, View};
use crate::{Compiler, Error, Options, Result, Source, loading};

/// How many variants are kept. The one used longest ago makes room.
const MAX_VARIANTS: usize = 16;

/// How often a model may be typed in search of the variant for one run.
const MAX_ATTEMPTS: usize = 512;

/// A model that is ready to run, on inputs of any shape that it declares, from any number of threads.
pub struct Model {
    compiler: Compiler,
    source: Source,
    pub(crate) backend: Backend,
    inputs: Vec<(String, Type)>,
    output_names: Vec<String>,
    output_types: Option<Vec<Type>>,
    /// There is none if the model cannot be typed until its inputs are known.
    general: Option<Variant>,
    /// The one used last is first.
    variants: Mutex<VecDeque<Arc<Variant>>>,
    compilations: AtomicUsize,
    /// What the steps did in the last compilation of the whole model.
    reports: Mutex<Vec<StepReport>>,
    /// What the last new variant was compiled for.
    last_search: Mutex<Search>,
    /// Whether its outputs are other than its own.
    is_excerpt: bool,
    seed: u64,
    runs: AtomicU64,
}

/// Runs a variant on the inputs at hand. The flag says that it only answers a question about them.
type Execute<'a, V> = &'a dyn Fn(&Variant, Context, bool) -> Attempt<V>;
type Attempt<V> = std::result::Result<Vec<V>, Halt>;

/// Brings a value to the host.
type Read<'a, V> = &'a dyn Fn(&V) -> tenon_ir::Result<Tensor>;

/// What is known so far about the variant that one run needs.
#[derive(Default)]
struct Search {
    /// Whether it is for exactly the shapes at hand.
    exact: bool,
    assumptions: Assumptions,
}

impl Model {
    /// Reads and compiles an ONNX file, or the text IR in a `.tenon` file.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Model> {
        delaying_forks(|| Model::new(Source::read(path.as_ref())?, options))
    }

    /// Compiles the contents of an ONNX file that has no external data.
    pub fn from_bytes(bytes: impl Into<Bytes>, options: &Options) -> Result<Model> {
        delaying_forks(|| Model::new(Source::Onnx(OnnxModel::from_bytes(bytes.into())?), options))
    }

    /// Compiles a model.
    pub fn new(source: Source, options: &Options) -> Result<Model> {
        ensure_headroom()?;
        delaying_forks(|| Model::with_compiler(Compiler::new(options)?, source, options))
    }

    pub(crate) fn with_compiler(compiler: Compiler, source: Source, options: &Options) -> Result<Model> {
        loading::detaching(compiler, source, |compiler, source| Model::build(compiler, source, options))
    }

    fn build(compiler: Compiler, source: Source, options: &Options) -> Result<Model> {
        let backend = Backend::new(&compiler)?;
        let source = source.fetching(&options.fetch)?;
        let program = match compiler.import(&source) {
            Err(Error::Onnx(tenon_onnx::Error::Needs(..))) => None,
            other => Some(other?),
        };
        let (inputs, output_names) = match (&source, &program) {
            (Source::Onnx(model), _) => (model.inputs().to_vec(), model.outputs().to_vec()),
            (_, Some(it)) => {
                (it.input_names.iter().cloned().zip(it.input_types().cloned()).collect(), it.output_names.clone())
            }
            (_, None) => unreachable!("only ONNX can need values"),
        };
        let ((variants, compilations, reports, last_search, runs), seed) =
            (Default::default(), options.seed.unwrap_or_else(|| fastrand::u64(..)));
        let mut model = Model {
            compiler,
            source,
            backend,
            inputs,
            output_names,
            output_types: program.as_ref().map(|it| it.output_types().cloned().collect()),
            general: None,
            variants,
            compilations,
            reports,
            last_search,
            is_excerpt: !options.fetch.is_empty(),
            seed,
            runs,
        };
        model.general = program.map(|program| model.compile(program, false)).transpose()?;
        Ok(model)
    }

    /// The name and declared type of each input.
    pub fn inputs(&self) -> &[(String, Type)] {
        &self.inputs
    }

    /// The name of each output.
    pub fn output_names(&self) -> &[String] {
        &self.output_names
    }

    /// The type of each output, unless the model cannot be typed before it sees its inputs.
    pub fn output_types(&self) -> Option<&[Type]> {
        self.output_types.as_deref()
    }

    /// How many times the model has been compiled, counting each variant.
    pub fn compilations(&self) -> usize {
        self.compilations.load(Ordering::Relaxed)
    }

    /// The users' rules that did not fire when the model was last compiled.
    pub fn idle_rules(&self) -> Vec<&str> {
        self.compiler.idle_rules(&self.reports())
    }

    /// Its pipeline and machine.
    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// The model as it was last typed, given the inputs of the last run.
    pub(crate) fn program_for(&self, inputs: &[&Tensor]) -> Result<Program> {
        let Source::Onnx(model) = &self.source else { return self.compiler.import(&self.source) };
        let shapes = Vec::from_iter(inputs.iter().map(|input| input.ty()));
        Ok(self.last_search.lock().unwrap_or_else(PoisonError::into_inner).import(&self.compiler, model, &shapes)?)
    }

    pub(crate) fn reports(&self) -> Vec<StepReport> {
        self.reports.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// How many kernels one run launches; none on the reference target.
    pub fn dispatches(&self) -> usize {
        let variants = self.variants();
        let variant = self.general.as_ref().or(variants.front().map(Arc::as_ref));
        variant.map_or(0, Variant::launches)
    }

    /// The threads and timers of the CPU target, if that is the model's.
    pub fn cpu(&self) -> Option<&tenon_cpu::Cpu> {
        if let Backend::Cpu(cpu) = &self.backend { Some(cpu) } else { None }
    }

    /// Puts named inputs in the order of [`Model::inputs`]. One with an empty name goes by its position.
    pub fn arrange<T>(&self, given: impl IntoIterator<Item = (impl AsRef<str>, T)>) -> Result<Vec<T>> {
        let names = || self.inputs.iter().map(|(name, _)| name.as_str());
        let mut placed: Vec<Option<T>> = names().map(|_| None).collect();
        for (position, (name, input)) in given.into_iter().enumerate() {
            let name = name.as_ref();
            let place = if name.is_empty() { Some(position) } else { names().position(|known| known == name) };
            let Some(place) = place.filter(|&place| place < placed.len()) else {
                return Err(Error::Input(format!("the model has no input `{name}`{}", suggestion(name, names()))));
            };
            if placed[place].replace(input).is_some() {
                return Err(Error::Input(format!("the input `{}` is given twice", self.inputs[place].0)));
            }
        }
        let missing = self.inputs.iter().zip(&placed).filter(|(_, it)| it.is_none());
        let missing: Vec<String> = missing.map(|((name, ty), _)| format!("`{name}` ({ty})")).collect();
        if !missing.is_empty() {
            return Err(Error::Input(format!("these inputs are missing: {}", missing.join(", "))));
        }
        Ok(placed.into_iter().flatten().collect())
    }

    /// The position of the output with this name.
    pub fn output_position(&self, name: &str) -> Result<usize> {
        let names = || self.output_names.iter().map(String::as_str);
        let unknown = || Error::Input(format!("the model has no output `{name}`{}", suggestion(name, names())));
        names().position(|known| known == name).ok_or_else(unknown)
    }

    /// Computes the outputs from inputs in the order of [`Model::inputs`].
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.run_on_host(inputs, None)
    }

    /// Like [`Model::run`], for inputs that are borrowed from slices or arrays.
    pub fn run_views(&self, inputs: &[View]) -> Result<Vec<Tensor>> {
        view::lend(inputs, |inputs| self.run_on_host(inputs, None))
    }

    /// Like [`Model::run_views`], but it ends with [`Error::Interrupted`] once `should_stop` holds. That is asked on
    /// this thread, before each trip of each of the model's loops.
    pub fn run_until(&self, inputs: &[View], should_stop: &dyn Fn() -> bool) -> Result<Vec<Tensor>> {
        view::lend(inputs, |inputs| self.run_on_host(inputs, Some(should_stop)))
    }

    /// Copies each output to the start of a buffer, and returns their shapes. If it fails, no buffer has changed.
    pub fn run_into(&self, inputs: &[View], buffers: &mut [Buffer]) -> Result<Vec<Vec<usize>>> {
        let (given, needed) = (buffers.len(), self.output_names.len());
        if given != needed {
            return Err(Error::Input(format!("there must be {needed} buffers for the outputs, not {given}")));
        }
        let outputs = self.run_views(inputs)?;
        for ((name, output), buffer) in self.output_names.iter().zip(&outputs).zip(&*buffers) {
            buffer.check(name, output)?;
        }
        buffers.iter_mut().zip(&outputs).for_each(|(buffer, output)| buffer.fill(output));
        Ok(outputs.iter().map(|output| output.shape().into()).collect())
    }

    fn run_on_host(&self, inputs: &[&Tensor], should_stop: Option<&dyn Fn() -> bool>) -> Result<Vec<Tensor>> {
        let execute: Execute<Tensor> = &|variant, context, _| variant.run(inputs, context);
        self.run_variants(inputs, should_stop, execute, &|answer| Ok(answer.clone()))
    }

    /// Finds or compiles the variant for some inputs, and runs it.
    pub(crate) fn run_variants<V: Shaped>(
        &self,
        inputs: &[&V],
        should_stop: Option<&dyn Fn() -> bool>,
        execute: Execute<V>,
        read: Read<V>,
    ) -> Result<Vec<V>> {
        // A loop may go on for long, and the caller's function may wait for the thread that forks.
        let between_trips = || allowing_forks(|| should_stop.is_some_and(|should_stop| should_stop()));
        delaying_forks(|| self.try_variants(inputs, Some(&between_trips), execute, read))
    }

    fn try_variants<V: Shaped>(
        &self,
        inputs: &[&V],
        should_stop: Option<&dyn Fn() -> bool>,
        execute: Execute<V>,
        read: Read<V>,
    ) -> Result<Vec<V>> {
        let execute = &|variant: &Variant, context: Context, is_question| {
            variant.program.bind(inputs).map_err(|error| Halt::Surprised(error, Vec::new()))?;
            execute(variant, context, is_question)
        };
        let context = Context { seed: self.seed, run: self.runs.fetch_add(1, Ordering::Relaxed), should_stop };
        let (model, halt) = match (&self.source, self.general.as_ref().map(|general| execute(general, context, false)))
        {
            (Source::Onnx(model), None) => (model, None),
            (Source::Onnx(model), Some(Err(halt @ Halt::Surprised(..)))) => (model, Some(halt)),
            (_, outcome) => return Ok(outcome.expect("text IR always has a program")?),
        };
        let declared = self.inputs.iter().map(|(name, ty)| (name.as_str(), ty));
        Bindings::of_inputs(declared, inputs).map_err(|error| Error::Input(error.0))?;
        let known = self.variants().clone();
        for variant in known {
            match execute(&variant, context, false) {
                Err(Halt::Surprised(..)) => {}
                outcome => {
                    self.keep(variant);
                    return Ok(outcome?);
                }
            }
        }
        let mut search = Search::default();
        halt.map_or(Ok(()), |halt| search.learn(halt))?;
        self.run_new_variant(
            model,
            search,
            inputs,
            &|variant, is_question| execute(variant, context, is_question),
            read,
        )
    }

    /// Types the model for ever more of what these inputs show, until it runs.
    fn run_new_variant<V: Shaped>(
        &self,
        model: &OnnxModel,
        mut search: Search,
        inputs: &[&V],
        execute: &dyn Fn(&Variant, bool) -> Attempt<V>,
        read: Read<V>,
    ) -> Result<Vec<V>> {
        let shapes: Vec<Type> = inputs.iter().map(|input| input.ty()).collect();
        for _ in 0..MAX_ATTEMPTS {
            ensure_headroom()?;
            let (program, question) = match search.import(&self.compiler, model, &shapes) {
                Ok(program) => (program, None),
                Err(tenon_onnx::Error::Needs(Need::Answer(name, program), _)) => (*program, Some(name)),
                Err(_) if !search.exact => {
                    search = Search { exact: true, ..Search::default() };
                    continue;
                }
                Err(tenon_onnx::Error::Operator(error)) => return Err(Error::Input(error.to_string())),
                Err(error) => return Err(error.into()),
            };
            if let Err(error) = program.bind(inputs) {
                search.learn(Halt::Surprised(error, Vec::new()))?;
                continue;
            }
            let variant = self.compile(program, question.is_some())?;
            match (execute(&variant, question.is_some()), question) {
                (Ok(outputs), None) => {
                    self.keep(Arc::new(variant));
                    *self.last_search.lock().unwrap_or_else(PoisonError::into_inner) = search;
                    return Ok(outputs);
                }
                (Ok(outputs), Some(name)) => {
                    // A copy, since the answer may be a view of much more.
                    search.assumptions.answers.insert(name, read(&outputs[0])?.copied()?);
                }
                (Err(halt), _) => search.learn(halt)?,
            }
        }
        bail!("the model must be typed more than {MAX_ATTEMPTS} times to find out its shapes")
    }

    fn keep(&self, variant: Arc<Variant>) {
        let mut variants = self.variants();
        variants.retain(|other| !Arc::ptr_eq(other, &variant));
        variants.push_front(variant);
        variants.truncate(MAX_VARIANTS);
    }

    fn variants(&self) -> MutexGuard<'_, VecDeque<Arc<Variant>>> {
        self.variants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn compile(&self, mut program: Program, is_question: bool) -> Result<Variant> {
        self.compilations.fetch_add(1, Ordering::Relaxed);
        let limit = self.compiler.limit;
        let (watch, is_excerpt) = (
            Watch { limit, logs: limit.is_some(), ..Watch::default() },
            self.is_excerpt || is_question || limit.is_some(),
        );
        let options = RunOptions { watch, is_excerpt, ..RunOptions::default() };
        let reports = self.compiler.optimize(&mut program, options)?;
        if limit.is_some() {
            self.compiler.expand(&mut program)?;
        }
        if !is_question {
            *self.reports.lock().unwrap_or_else(PoisonError::into_inner) = reports;
        }
        self.backend.compile(program)
    }
}

impl Search {
    fn import(&self, compiler: &Compiler, model: &OnnxModel, shapes: &[Type]) -> Result<Program, tenon_onnx::Error> {
        match self.exact {
            true => compiler.import_for(model, shapes, &self.assumptions),
            false => compiler.import_generally(model, &self.assumptions),
        }
    }

    /// Takes the next step after a run has ended early: constants for the symbols at fault, or else exact shapes, or
    /// else unrolled loops.
    fn learn(&mut self, halt: Halt) -> Result<()> {
        let Halt::Surprised(error, mut values) = halt else { return Err(halt.into()) };
        values.retain(|(name, _)| !self.assumptions.answers.contains_key(name));
        if values.is_empty() {
            if self.assumptions.unroll {
                return Err(Error::Input(error.0));
            }
            *self = Search { exact: true, assumptions: Assumptions { unroll: self.exact, ..Assumptions::default() } };
        }
        for (name, value) in values {
            self.assumptions.answers.insert(name, Tensor::from_slice(&[], &[value])?);
        }
        Ok(())
    }
}
