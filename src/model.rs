//! A compiled model, and its variants for inputs that break what it assumed.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenon_ir::{Bindings, Halt, Program, Seed, Shaped, Tensor, Type, bail, ensure, suggestion};
use tenon_onnx::OnnxModel;
use tenon_pipeline::RunOptions;
use tenon_rules::{Assumptions, Need};

use crate::backend::{Backend, Variant};
use crate::{Compiler, Error, Options, Result, Source};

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
    /// There is none if the model cannot be typed until its inputs are known.
    general: Option<Variant>,
    /// The one used last is first.
    variants: Mutex<VecDeque<Arc<Variant>>>,
    compilations: AtomicUsize,
    seed: u64,
    runs: AtomicU64,
}

/// Runs a variant on the inputs at hand. The flag says that it only answers a question about them.
type Execute<'a, V> = &'a dyn Fn(&Variant, Seed, bool) -> Attempt<V>;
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
        Model::new(Source::read(path.as_ref())?, options)
    }

    /// Compiles a model.
    pub fn new(source: Source, options: &Options) -> Result<Model> {
        let compiler = Compiler::new(options)?;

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
        let ((variants, compilations, runs), seed) =
            (Default::default(), options.seed.unwrap_or_else(|| fastrand::u64(..)));
        let mut model = Model {
            compiler,
            source,
            backend,
            inputs,
            output_names,
            general: None,
            variants,
            compilations,
            seed,
            runs,
        };
        model.general = program.map(|program| model.compile(program)).transpose()?;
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

    /// How many times the model has been compiled, counting each variant.
    pub fn compilations(&self) -> usize {
        self.compilations.load(Ordering::Relaxed)
    }

    /// How many kernels one run launches; none on the reference target.
    pub fn dispatches(&self) -> usize {
        let variants = self.variants();
        let variant = self.general.as_ref().or(variants.front().map(Arc::as_ref));
        variant.map_or(0, Variant::launches)
    }

    /// Puts named tensors in the order of the inputs. One with an empty name goes by its position.
    pub fn arrange<'a>(&self, given: &'a [(String, Tensor)]) -> Result<Vec<&'a Tensor>> {
        let (names, mut placed) = (|| self.inputs.iter().map(|(name, _)| name.as_str()), vec![None; self.inputs.len()]);
        for (position, (name, tensor)) in given.iter().enumerate() {
            let place = if name.is_empty() { Some(position) } else { names().position(|known| known == name) };
            let Some(place) = place.filter(|&place| place < placed.len()) else {
                bail!("the model has no input `{name}`{}", suggestion(name, names()))
            };
            ensure!(placed[place].replace(tensor).is_none(), "the input `{}` is given twice", self.inputs[place].0);
        }
        let missing: Vec<String> = self
            .inputs
            .iter()
            .zip(&placed)
            .filter(|(_, it)| it.is_none())
            .map(|((name, ty), _)| format!("`{name}` ({ty})"))
            .collect();
        ensure!(missing.is_empty(), "these inputs are missing: {}", missing.join(", "));
        Ok(placed.into_iter().flatten().collect())
    }

    /// Computes the outputs from inputs in the order of [`Model::inputs`].
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.run_variants(inputs, &|variant, seed, _| variant.run(inputs, seed), &|answer| Ok(answer.clone()))
    }

    /// Finds or compiles the variant for some inputs, and runs it.
    pub(crate) fn run_variants<V: Shaped>(&self, inputs: &[&V], execute: Execute<V>, read: Read<V>) -> Result<Vec<V>> {
        let execute = &|variant: &Variant, seed, is_question| {
            variant.program.bind(inputs).map_err(|error| Halt::Surprised(error, Vec::new()))?;
            execute(variant, seed, is_question)
        };
        let seed = Seed { model: self.seed, run: self.runs.fetch_add(1, Ordering::Relaxed) };
        let (model, halt) = match (&self.source, self.general.as_ref().map(|general| execute(general, seed, false))) {
            (Source::Onnx(model), None) => (model, None),
            (Source::Onnx(model), Some(Err(halt @ Halt::Surprised(..)))) => (model, Some(halt)),
            (_, outcome) => return Ok(outcome.expect("text IR always has a program")?),
        };
        ensure!(inputs.len() == self.inputs.len(), "there must be {} inputs, not {}", self.inputs.len(), inputs.len());
        Bindings::of_inputs(self.inputs.iter().map(|(name, ty)| (name.as_str(), ty)), inputs)?;
        let known = self.variants().clone();
        for variant in known {
            match execute(&variant, seed, false) {
                Err(Halt::Surprised(..)) => {}
                outcome => {
                    self.keep(variant);
                    return Ok(outcome?);
                }
            }
        }
        let mut search = Search::default();
        halt.map_or(Ok(()), |halt| search.learn(halt))?;
        self.run_new_variant(model, search, inputs, &|variant, is_question| execute(variant, seed, is_question), read)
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
            let imported = match search.exact {
                true => self.compiler.import_for(model, &shapes, &search.assumptions),
                false => self.compiler.import_generally(model, &search.assumptions),
            };
            let (program, question) = match imported {
                Ok(program) => (program, None),
                Err(tenon_onnx::Error::Needs(Need::Answer(name, program), _)) => (*program, Some(name)),
                Err(_) if !search.exact => {
                    search = Search { exact: true, ..Search::default() };
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            if let Err(error) = program.bind(inputs) {
                search.learn(Halt::Surprised(error, Vec::new()))?;
                continue;
            }
            let variant = self.compile(program)?;
            match (execute(&variant, question.is_some()), question) {
                (Ok(outputs), None) => {
                    self.keep(Arc::new(variant));
                    return Ok(outputs);
                }
                (Ok(outputs), Some(name)) => {
                    // A copy, since the answer may be a view of much more.
                    let answer = read(&outputs[0])?;
                    let copy = Tensor::joined(answer.dtype(), answer.shape().into(), std::slice::from_ref(&answer))?;
                    search.assumptions.answers.insert(name, copy);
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

    fn compile(&self, mut program: Program) -> Result<Variant> {
        self.compilations.fetch_add(1, Ordering::Relaxed);
        self.compiler.optimize(&mut program, RunOptions::default())?;
        let release = |weight: &Tensor| {
            if let Source::Onnx(model) = &self.source {
                model.release(weight);
            }
        };
        self.backend.compile(program, &release)
    }
}

impl Search {
    /// Takes the next step after a run has ended early: constants for the symbols at fault, or else exact shapes, or
    /// else unrolled loops.
    fn learn(&mut self, halt: Halt) -> Result<()> {
        let Halt::Surprised(error, mut values) = halt else { return Err(halt.into()) };
        values.retain(|(name, _)| !self.assumptions.answers.contains_key(name));
        if values.is_empty() {
            if self.assumptions.unroll {
                return Err(error.into());
            }
            *self = Search { exact: true, assumptions: Assumptions { unroll: self.exact, ..Assumptions::default() } };
        }
        for (name, value) in values {
            self.assumptions.answers.insert(name, Tensor::from_slice(&[], &[value])?);
        }
        Ok(())
    }
}
