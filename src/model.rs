//! A compiled model, and its variants for inputs that break what it assumed.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tenon_cpu::{Cpu, Executable};
use tenon_ir::{Bindings, Program, Tensor, Type, ensure, suggestion};
use tenon_onnx::OnnxModel;
use tenon_pipeline::RunOptions;

use crate::{Compiler, Error, Options, Result, Source, Target};

/// How many variants are kept. The one used longest ago makes room.
const MAX_VARIANTS: usize = 16;

/// A model that is ready to run, on inputs of any shape that it declares, from any number of threads.
pub struct Model {
    compiler: Compiler,
    source: Source,
    cpu: Option<Cpu>,
    inputs: Vec<(String, Type)>,
    output_names: Vec<String>,
    /// There is none if some shape is known only once the inputs are.
    general: Option<Variant>,
    /// Each is for inputs of exactly one set of shapes. The one used last is first.
    variants: Mutex<VecDeque<Arc<Variant>>>,
    compilations: AtomicUsize,
}

struct Variant {
    /// With native code, this is only the interface.
    program: Program,
    /// The inputs whose values it was compiled for, with their positions.
    fixed: Vec<(usize, Tensor)>,
    executable: Option<Executable>,
}

impl Model {
    /// Reads and compiles an ONNX file, or the text IR in a `.tenon` file.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Model> {
        Model::new(Source::read(path.as_ref())?, options)
    }

    /// Compiles a model.
    pub fn new(source: Source, options: &Options) -> Result<Model> {
        let compiler = Compiler::new(options)?;
        let threads = options.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let cpu = (compiler.target == Target::Cpu).then(|| Cpu::new(compiler.isa, threads));
        let program = match compiler.import(&source) {
            Err(Error::Onnx(tenon_onnx::Error::NeedsValues(..))) => None,
            other => Some(other?),
        };
        let (inputs, output_names) = match (&source, &program) {
            (Source::Onnx(model), _) => (model.inputs().to_vec(), model.outputs().to_vec()),
            (_, Some(it)) => {
                (it.input_names.iter().cloned().zip(it.input_types().cloned()).collect(), it.output_names.clone())
            }
            (_, None) => unreachable!("only ONNX can need values"),
        };
        let (variants, compilations) = Default::default();
        let mut model = Model { compiler, source, cpu, inputs, output_names, general: None, variants, compilations };
        model.general = program.map(|program| model.compile(program, Vec::new())).transpose()?;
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
        let variants = self.variants.lock().unwrap_or_else(PoisonError::into_inner);
        let variant = self.general.as_ref().or(variants.front().map(Arc::as_ref));
        variant.and_then(|it| it.executable.as_ref()).map_or(0, Executable::launches)
    }

    /// Puts named tensors in the order of the inputs. One with an empty name goes by its position.
    pub fn arrange<'a>(&self, given: &'a [(String, Tensor)]) -> Result<Vec<&'a Tensor>> {
        let (names, mut placed) = (|| self.inputs.iter().map(|(name, _)| name.as_str()), vec![None; self.inputs.len()]);
        for (position, (name, tensor)) in given.iter().enumerate() {
            let place = if name.is_empty() { Some(position) } else { names().position(|known| known == name) };
            let Some(place) = place.filter(|&place| place < placed.len()) else {
                tenon_ir::bail!("the model has no input `{name}`{}", suggestion(name, names()))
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
        match (&self.general, &self.source) {
            (Some(general), Source::Text(..)) => general.run(inputs),
            (Some(general), _) if general.accepts(inputs) => general.run(inputs),
            (_, Source::Onnx(model)) => self.variant(model, inputs)?.run(inputs),
            (None, Source::Text(..)) => unreachable!("only ONNX can need values"),
        }
    }

    fn variant(&self, model: &OnnxModel, inputs: &[&Tensor]) -> Result<Arc<Variant>> {
        ensure!(inputs.len() == self.inputs.len(), "there must be {} inputs, not {}", self.inputs.len(), inputs.len());
        Bindings::of_inputs(self.inputs.iter().map(|(name, ty)| (name.as_str(), ty)), inputs)?;
        let mut variants = self.variants.lock().unwrap_or_else(PoisonError::into_inner);
        let known = variants.iter().position(|variant| variant.accepts(inputs));
        let variant = match known.and_then(|position| variants.remove(position)) {
            Some(variant) => variant,
            None => Arc::new(
                self.compiler
                    .import_exactly(model, inputs)
                    .and_then(|(program, fixed)| self.compile(program, fixed))?,
            ),
        };
        variants.push_front(variant.clone());
        variants.truncate(MAX_VARIANTS);
        Ok(variant)
    }

    fn compile(&self, mut program: Program, fixed: Vec<(usize, Tensor)>) -> Result<Variant> {
        self.compilations.fetch_add(1, Ordering::Relaxed);
        self.compiler.optimize(&mut program, RunOptions::default())?;
        let Some(cpu) = &self.cpu else { return Ok(Variant { program, fixed, executable: None }) };
        let release = |weight: &Tensor| {
            if let Source::Onnx(model) = &self.source {
                model.release(weight);
            }
        };
        Ok(Variant { executable: Some(cpu.compile(&program, &release)?), program: program.interface(), fixed })
    }
}

impl Variant {
    fn accepts(&self, inputs: &[&Tensor]) -> bool {
        self.program.bind(inputs).is_ok() && self.fixed.iter().all(|(position, value)| inputs[*position] == value)
    }

    fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Ok(self.executable.as_ref().map_or_else(|| tenon_reference::run(&self.program, inputs), |it| it.run(inputs))?)
    }
}
