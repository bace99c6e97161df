//! A compiled model, and its variants for inputs that break what it assumed.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tenon_cpu::{Cpu, Executable};
use tenon_ir::{Bindings, Program, Tensor, Type, ensure, suggestion};
use tenon_pipeline::RunOptions;

use crate::{Compiler, Options, Result, Source, Target};

/// How many variants are kept. The one used longest ago makes room.
const MAX_VARIANTS: usize = 16;

/// A model that is ready to run, on inputs of any shape that it declares, from any number of threads.
pub struct Model {
    compiler: Compiler,
    source: Source,
    cpu: Option<Cpu>,
    inputs: Vec<(String, Type)>,
    general: Variant,
    /// Each is for inputs of exactly one set of shapes. The one used last is first.
    variants: Mutex<VecDeque<Arc<Variant>>>,
    compilations: AtomicUsize,
}

struct Variant {
    /// With native code, this is only the interface.
    program: Program,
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
        let mut program = compiler.import(&source)?;
        let inputs = match &source {
            Source::Onnx(model) => model.inputs().to_vec(),
            Source::Text(..) => program.input_names.iter().cloned().zip(program.input_types().cloned()).collect(),
        };
        compiler.optimize(&mut program, RunOptions::default())?;
        let general = Variant::new(&source, cpu.as_ref(), program)?;
        Ok(Model {
            compiler,
            source,
            cpu,
            inputs,
            general,
            variants: Mutex::default(),
            compilations: AtomicUsize::new(1),
        })
    }

    /// The name and declared type of each input.
    pub fn inputs(&self) -> &[(String, Type)] {
        &self.inputs
    }

    /// The name of each output.
    pub fn output_names(&self) -> &[String] {
        &self.general.program.output_names
    }

    /// How many times the model has been compiled: once, and once more for each variant.
    pub fn compilations(&self) -> usize {
        self.compilations.load(Ordering::Relaxed)
    }

    /// How many kernels one run launches; none on the reference target.
    pub fn dispatches(&self) -> usize {
        self.general.executable.as_ref().map_or(0, Executable::launches)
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
        let mismatch = match self.general.program.bind(inputs) {
            Ok(_) => return self.general.run(inputs),
            Err(mismatch) => mismatch,
        };
        let (Source::Onnx(model), true) = (&self.source, inputs.len() == self.inputs.len()) else {
            return Err(mismatch.into());
        };
        Bindings::of_inputs(self.inputs.iter().map(|(name, ty)| (name.as_str(), ty)), inputs)?;

        let mut variants = self.variants.lock().unwrap_or_else(PoisonError::into_inner);
        let known = variants.iter().position(|variant| variant.program.bind(inputs).is_ok());
        let variant = match known.and_then(|position| variants.remove(position)) {
            Some(variant) => variant,
            None => {
                let mut program =
                    self.compiler.import_for(model, &inputs.iter().map(|input| input.ty()).collect::<Vec<_>>())?;
                self.compiler.optimize(&mut program, RunOptions::default())?;
                self.compilations.fetch_add(1, Ordering::Relaxed);
                Arc::new(Variant::new(&self.source, self.cpu.as_ref(), program)?)
            }
        };
        variants.push_front(variant.clone());
        variants.truncate(MAX_VARIANTS);
        drop(variants);
        variant.run(inputs)
    }
}

impl Variant {
    fn new(source: &Source, cpu: Option<&Cpu>, program: Program) -> Result<Variant> {
        let Some(cpu) = cpu else { return Ok(Variant { program, executable: None }) };
        let release = |weight: &Tensor| {
            if let Source::Onnx(model) = source {
                model.release(weight);
            }
        };
        Ok(Variant { executable: Some(cpu.compile(&program, &release)?), program: program.interface() })
    }

    fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Ok(self.executable.as_ref().map_or_else(|| tenon_reference::run(&self.program, inputs), |it| it.run(inputs))?)
    }
}
