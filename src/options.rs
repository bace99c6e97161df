//! How a model is compiled.

use std::num::NonZeroUsize;
use std::path::PathBuf;

/// What runs a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// Native code.
    Cpu,
    /// Compute shaders, through wgpu.
    Gpu,
    /// A slow, plain interpreter, to check results against.
    Reference,
}

/// How float arithmetic is done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Nothing is rounded to a type narrower than the model's own.
    #[default]
    F32,
    /// On a CPU with instructions for that, products with weights round their factors to bf16, and sum in f32.
    Bf16,
}

/// How a model is compiled. The defaults are the fast choice.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// By default, the pipeline's target.
    pub target: Option<Target>,
    /// The name of a stock pipeline, or the path of a `.toml` file. By default, the target's stock pipeline.
    pub pipeline: Option<String>,
    /// More rule files, with operators and rules.
    pub patterns: Vec<PathBuf>,
    /// A folder whose `patterns/` and `pipelines/` replace the stock ones.
    pub stock: Option<PathBuf>,
    /// By default, full.
    pub precision: Precision,
    /// By default, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// One of [`instruction_sets`](crate::instruction_sets). By default, the best.
    pub instruction_set: Option<String>,
    /// A position among the GPU adapters, or part of a name. By default, the first.
    pub adapter: Option<String>,
    /// The ONNX names of the values to give, inner ones too. By default, the model's outputs.
    pub fetch: Vec<String>,
    /// Makes the sequence of draws of random operators repeatable. By default, it differs for each model loaded.
    pub seed: Option<u64>,
    /// For tests of schedules: the CPU's kernels run, slowly, with guard pages around every buffer. A stray access then
    /// ends the process.
    pub guard_pages: bool,
}

impl Options {
    pub(crate) fn thread_count(&self) -> usize {
        self.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from)
    }
}

impl Target {
    pub(crate) const ALL: [Target; 3] = [Target::Cpu, Target::Gpu, Target::Reference];

    /// The target's name, which is also that of its stock pipeline.
    pub fn name(self) -> &'static str {
        match self {
            Target::Cpu => "cpu",
            Target::Gpu => "gpu",
            Target::Reference => "reference",
        }
    }
}

impl std::str::FromStr for Target {
    type Err = tenon_ir::Error;

    fn from_str(name: &str) -> Result<Target, tenon_ir::Error> {
        let found = Target::ALL.into_iter().find(|target| target.name() == name);
        found.ok_or_else(|| {
            tenon_ir::Error(format!("there is no target `{name}`; the targets are `cpu`, `gpu` and `reference`"))
        })
    }
}

impl std::str::FromStr for Precision {
    type Err = tenon_ir::Error;

    fn from_str(name: &str) -> Result<Precision, tenon_ir::Error> {
        match name {
            "f32" => Ok(Precision::F32),
            "bf16" => Ok(Precision::Bf16),
            _ => tenon_ir::bail!("there is no precision `{name}`; there are `f32` and `bf16`"),
        }
    }
}
