//! A compiled model.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use tenon_cpu::{allowing_forks, delaying_forks};
use tenon_ir::memory::ensure_headroom;
use tenon_ir::{Context, Program, Shaped, Tensor, Type, suggestion};
use tenon_onnx::OnnxModel;
use tenon_pipeline::StepReport;

use crate::backend::Backend;
use crate::history::Reason;
use crate::variants::{Builder, Execute, Positions, Read, Recent, Variants, lock, positions};
use crate::view::{self, Buffer, View};
use crate::{Compiler, Error, Options, Result, Source, loading};

/// A model that is ready to run, on inputs of any shape that it declares, from any number of threads. Clones share
/// everything.
#[derive(Clone)]
pub struct Model {
    shared: Arc<Shared>,
    variants: Arc<Variants>,
}

/// What a model shares with those that [feed](Model::feeding) more of its inputs.
struct Shared {
    builder: Builder,
    /// The compilations for other lists of inputs.
    fed: Recent<Variants>,
    default_positions: Positions,
    output_names: Vec<String>,
    output_positions: Positions,
    seed: u64,
    runs: AtomicU64,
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
        let typed = compiler.import(&source);
        let (inputs, defaults, output_names) = match (&source, &typed) {
            (Source::Onnx(model), _) => {
                let tenon_onnx::Inputs { required, defaults, .. } = model.inputs();
                (required.clone(), positions(defaults.iter().map(|(name, _)| name)), model.outputs().to_vec())
            }
            (_, Ok(program)) => {
                let inputs = program.input_names.iter().cloned().zip(program.input_types().cloned()).collect();
                (inputs, Positions::default(), program.output_names.clone())
            }
            (_, Err(_)) => Default::default(),
        };
        let (reports, history) = Default::default();
        let builder = Builder { compiler, source, backend, is_excerpt: !options.fetch.is_empty(), reports, history };
        let variants = Arc::new(Variants::new(&builder, inputs, typed)?);
        let shared = Shared {
            builder,
            fed: Recent::default(),
            default_positions: defaults,
            output_positions: positions(&output_names),
            output_names,
            seed: options.seed.unwrap_or_else(|| fastrand::u64(..)),
            runs: AtomicU64::default(),
        };
        Ok(Model { shared: Arc::new(shared), variants })
    }

    /// The same model, with those of its [defaults](Model::defaults) that have these names as its last inputs. Other
    /// names change nothing. It shares this one's weights, and is compiled only once for the same names.
    pub fn feeding(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Model> {
        let (shared, builder) = (&self.shared, &self.shared.builder);
        let unfed = |name: &str| shared.default_positions.get(name).filter(|_| self.input_position(name).is_none());
        let mut fed = Vec::from_iter(names.into_iter().filter_map(|name| unfed(name.as_ref()).copied()));
        let (Source::Onnx(model), false) = (&builder.source, fed.is_empty()) else {
            return Ok(self.clone());
        };
        fed.sort_unstable();
        fed.dedup();
        let added = || fed.iter().map(|&position| &self.defaults()[position]);
        let inputs = || self.inputs().iter().chain(added());
        let compile = || {
            ensure_headroom()?;
            let inputs = Vec::from_iter(inputs().cloned());
            let typed = builder.compiler.import_generally(model, &inputs).map_err(Error::from);
            let (variants, mut reason) = (Variants::new(builder, inputs, typed)?, Reason::default());
            if variants.output_types.is_some() {
                added().for_each(|(name, _)| reason.add(|| format!("input `{name}` is fed in place of its default")));
                lock(&builder.history).add_variant(&reason);
            }
            Ok::<_, Error>(Arc::new(variants))
        };
        let variants = delaying_forks(|| {
            let known = shared.fed.all().into_iter().find(|known| known.inputs.iter().eq(inputs()));
            known.map_or_else(compile, Ok).inspect(|variants| shared.fed.keep(variants.clone()))
        })?;
        Ok(Model { shared: shared.clone(), variants })
    }

    /// The name and declared type of each input. The type has no axes if the input [has no rank](Model::has_rank).
    pub fn inputs(&self) -> &[(String, Type)] {
        &self.variants.inputs
    }

    /// The name and declared type of each input that has an initialiser. It is a weight unless it is
    /// [fed](Model::feeding).
    pub fn defaults(&self) -> &[(String, Type)] {
        if let Source::Onnx(model) = &self.shared.builder.source { &model.inputs().defaults } else { &[] }
    }

    /// Whether the input of this name declares its rank. One that does not takes a tensor of any.
    pub fn has_rank(&self, input: &str) -> bool {
        !matches!(&self.shared.builder.source, Source::Onnx(model) if !model.inputs().has_rank(input))
    }

    /// The name of each output.
    pub fn output_names(&self) -> &[String] {
        &self.shared.output_names
    }

    /// The type of each output, unless the model cannot be typed before it sees its inputs.
    pub fn output_types(&self) -> Option<&[Type]> {
        self.variants.output_types.as_deref()
    }

    /// How many times anything has been compiled: the model, its variants, and the steps on the way to those.
    pub fn compilations(&self) -> usize {
        delaying_forks(|| lock(&self.shared.builder.history).compilations)
    }

    /// How many variants have been compiled since it loaded, for inputs that no earlier compilation could take.
    pub fn variants(&self) -> usize {
        delaying_forks(|| lock(&self.shared.builder.history).variants)
    }

    /// Why each of the last 32 variants was needed, oldest first.
    pub fn variant_reasons(&self) -> Vec<String> {
        delaying_forks(|| lock(&self.shared.builder.history).reasons.iter().cloned().collect())
    }

    /// The users' rules that did not fire when the model was last compiled.
    pub fn idle_rules(&self) -> Vec<&str> {
        self.compiler().idle_rules(&self.reports())
    }

    /// Its pipeline and machine.
    pub fn compiler(&self) -> &Compiler {
        &self.shared.builder.compiler
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.shared.builder.backend
    }

    /// The model as it was last typed.
    pub(crate) fn last_program(&self) -> Result<Program> {
        self.variants.last_program(&self.shared.builder)
    }

    pub(crate) fn reports(&self) -> Vec<StepReport> {
        lock(&self.shared.builder.reports).clone()
    }

    /// How many kernels one run launches; none on the reference target.
    pub fn dispatches(&self) -> usize {
        self.variants.launches()
    }

    /// The threads and timers of the CPU target, if that is the model's.
    pub fn cpu(&self) -> Option<&tenon_cpu::Cpu> {
        if let Backend::Cpu(cpu) = self.backend() { Some(cpu) } else { None }
    }

    /// Puts named inputs in the order of [`Model::inputs`]. One with an empty name goes by its position.
    pub fn arrange<T>(&self, given: impl IntoIterator<Item = (impl AsRef<str>, T)>) -> Result<Vec<T>> {
        let mut placed: Vec<Option<T>> = self.inputs().iter().map(|_| None).collect();
        for (position, (name, input)) in given.into_iter().enumerate() {
            let name = name.as_ref();
            let place = if name.is_empty() { Some(position) } else { self.input_position(name) };
            let Some(place) = place.filter(|&place| place < placed.len()) else { return Err(self.unknown_input(name)) };
            if placed[place].replace(input).is_some() {
                return Err(Error::Input(format!("the input `{}` is given twice", self.inputs()[place].0)));
            }
        }
        let missing = self.inputs().iter().zip(&placed).filter(|(_, it)| it.is_none());
        let missing: Vec<String> = missing.map(|((name, ty), _)| format!("`{name}` ({ty})")).collect();
        if !missing.is_empty() {
            return Err(Error::Input(format!("these inputs are missing: {}", missing.join(", "))));
        }
        Ok(placed.into_iter().flatten().collect())
    }

    fn input_position(&self, name: &str) -> Option<usize> {
        self.variants.positions.get(name).copied()
    }

    fn unknown_input(&self, name: &str) -> Error {
        if self.shared.default_positions.contains_key(name) {
            return Error::Input(format!(
                "the input `{name}` has a default; `Model::feeding` gives a model that takes it"
            ));
        }
        let names = self.inputs().iter().chain(self.defaults()).map(|(name, _)| name.as_str());
        Error::Input(format!("the model has no input `{name}`{}", suggestion(name, names)))
    }

    /// The position of the output with this name.
    pub fn output_position(&self, name: &str) -> Result<usize> {
        let names = self.output_names().iter().map(String::as_str);
        let unknown = || Error::Input(format!("the model has no output `{name}`{}", suggestion(name, names)));
        self.shared.output_positions.get(name).copied().ok_or_else(unknown)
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
        let (given, needed) = (buffers.len(), self.output_names().len());
        if given != needed {
            return Err(Error::Input(format!("there must be {needed} buffers for the outputs, not {given}")));
        }
        let outputs = self.run_views(inputs)?;
        for ((name, output), buffer) in self.output_names().iter().zip(&outputs).zip(&*buffers) {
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
        let Shared { builder, seed, runs, .. } = &*self.shared;
        let context =
            Context { seed: *seed, run: runs.fetch_add(1, Ordering::Relaxed), should_stop: Some(&between_trips) };
        delaying_forks(|| self.variants.run(builder, inputs, context, execute, read))
    }
}
