//! The command line's grammar.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};

use crate::{Model, Options, Tensor, arrays, samples};

/// A tensor compiler for ONNX whose operators and passes are text files.
#[derive(Parser)]
#[command(name = "tenon", bin_name = "tenon", version)]
#[command(after_help = "Examples:
  tenon inspect model.onnx
  tenon run model.onnx --inputs inputs.npz --output outputs.npz
  tenon bench model.onnx --dim batch=8 --target gpu

The exit status is 1 for input that is invalid or unsupported, and 2 for wrong usage.")]
pub enum Command {
    /// Run a model once
    #[command(after_help = "Examples:
  tenon run model.onnx --input pixels=cat.npy
  tenon run model.onnx --inputs inputs.npz --output outputs.npz
  tenon run model.onnx --inputs inputs.npz --fetch /encoder/Add_output_0 --json")]
    Run(Run),
    /// Time loading and running a model, on given or generated inputs
    #[command(after_help = "Examples:
  tenon bench model.onnx --dim batch_size=1 --dim sequence_length=128
  tenon bench model.onnx --inputs inputs.npz --threads 1 --json")]
    Bench(Bench),
    /// Run the pipeline on a model and print the result
    #[command(after_help = "Examples:
  tenon opt model.onnx --stop-after simplify --patterns mine.pat
  tenon opt model.onnx --timing --output model.tenon
  tenon opt model.onnx --pipeline simplify-onnx --output simple.onnx")]
    Opt(Opt),
    /// List an ONNX model's inputs, outputs and operators
    #[command(after_help = "Example:\n  tenon inspect model.onnx --json")]
    Inspect(Inspect),
    /// List the operators that models can use, as Markdown
    Operators(Common),
    /// List the GPU adapters
    #[cfg(feature = "gpu")]
    Devices(Devices),
    /// Write the stock patterns and pipelines out for editing
    #[command(after_help = "Example:\n  tenon init mine && tenon bench model.onnx --stock mine")]
    Init(Init),
    /// Run golden files
    #[command(after_help = "Examples:\n  tenon test tests/\n  tenon test my-rule.golden --bless")]
    Test(Test),
    /// Test rules on generated instances, and hold each to its class
    #[command(after_help = "Examples:\n  tenon check mine.pat\n  tenon check my-model.toml --rule fuse_gelu")]
    Check(Check),
    /// Say where a rule fires and why it misses, or why a fact holds
    #[command(after_help = "Examples:
  tenon explain model.onnx --patterns mine.pat --rule fuse_gelu
  tenon explain model.onnx --fact is_constant --node /encoder/MatMul")]
    Explain(Explain),
    /// Compare the optimised model with the unoptimised, and find the rule at fault
    #[command(after_help = "Example:\n  tenon verify model.onnx --pipeline my-model.toml --inputs inputs.npz")]
    Verify(Verify),
    /// Write an HTML page about the steps, dispatches and profile of a model
    #[command(after_help = "Example:\n  tenon report model.onnx --dim batch=8 --output model.html")]
    Report(Report),
}

#[derive(Args)]
pub struct Run {
    /// An ONNX file, or text IR in a .tenon file
    pub model: PathBuf,
    #[command(flatten)]
    pub inputs: Inputs,
    /// A .npz or .safetensors file, a folder for output_N.pb, or for one output a .npy or .pb file [default: print a summary]
    #[arg(long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// Print the whole outputs as one line of JSON
    #[arg(long, conflicts_with = "output")]
    pub json: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Bench {
    /// An ONNX file, or text IR in a .tenon file
    pub model: PathBuf,
    #[command(flatten)]
    pub samples: Samples,
    /// How long to keep running
    #[arg(long, default_value = "1", value_parser = seconds)]
    pub seconds: Duration,
    /// Time each dispatch too
    #[arg(long)]
    pub profile: bool,
    /// Print one line of JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Opt {
    /// An ONNX file, or text IR in a .tenon file
    pub model: PathBuf,
    /// Write to this file; for the IR, large weights go to FILE.safetensors
    #[arg(long, value_name = "FILE", required_if_eq("emit", "onnx"))]
    pub output: Option<PathBuf>,
    /// The last step to run
    #[arg(long, value_name = "STEP")]
    pub stop_after: Option<String>,
    /// What to write [default: what the output's extension says, or else ir]
    #[arg(long)]
    pub emit: Option<Emit>,
    /// For ONNX, the opset to write [default: the model's, or the least that the new nodes need]
    #[arg(long, value_name = "N")]
    pub opset: Option<u32>,
    /// Report each step's milliseconds and rules on standard error
    #[arg(long)]
    pub timing: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Inspect {
    /// An ONNX file
    pub model: PathBuf,
    /// Print one line of JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub common: Common,
}

#[cfg(feature = "gpu")]
#[derive(Args)]
pub struct Devices {
    /// Print one line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Init {
    /// Where patterns/ and pipelines/ go
    pub folder: PathBuf,
}

#[derive(Args)]
pub struct Test {
    /// Golden files, or folders to search for them
    #[arg(required = true)]
    pub paths: Vec<PathBuf>,
    /// Rewrite the expected text, provided that the numbers agree
    #[arg(long)]
    pub bless: bool,
    /// A folder whose patterns/ and pipelines/ replace the stock ones
    #[arg(long, value_name = "FOLDER")]
    pub stock: Option<PathBuf>,
}

#[derive(Args)]
pub struct Check {
    /// Rule files and pipelines, or folders to search for them and for golden files
    #[arg(required = true)]
    pub paths: Vec<PathBuf>,
    /// Check only this rule
    #[arg(long, value_name = "NAME")]
    pub rule: Vec<String>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Explain {
    /// An ONNX file, or text IR in a .tenon file
    pub model: PathBuf,
    /// The rule to explain
    #[arg(long, value_name = "NAME", required_unless_present = "fact", conflicts_with_all = ["fact", "after"])]
    pub rule: Option<String>,
    /// The fact or function to explain, for the value of a node
    #[arg(long, value_name = "NAME", requires = "node")]
    pub fact: Option<String>,
    /// The name of the one node to look at
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// For a fact, the last step to run first [default: none]
    #[arg(long, value_name = "STEP")]
    pub after: Option<String>,
    /// Look at the model as rules see it when it is written as ONNX
    #[arg(long)]
    pub exported: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Verify {
    /// An ONNX file, or text IR in a .tenon file
    pub model: PathBuf,
    #[command(flatten)]
    pub samples: Samples,
    /// The error allowed, relative to an element or to its tensor's root mean square [default: 1e-3; 2e-2 for 16 bits]
    #[arg(long, value_name = "X")]
    pub tolerance: Option<f64>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Report {
    /// An ONNX file, or text IR in a .tenon file
    pub model: PathBuf,
    #[command(flatten)]
    pub samples: Samples,
    /// The page to write
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    pub output: PathBuf,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[group(skip)]
pub struct Samples {
    #[command(flatten)]
    inputs: Inputs,
    /// The value of a symbolic extent in generated inputs [default: 1]
    #[arg(long, value_name = "NAME=N", value_parser = named::<u32>, conflicts_with_all = ["inputs", "input"])]
    dim: Vec<(String, u32)>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Emit {
    /// The text IR
    Ir,
    /// The model as ONNX, after the steps before `lower-onnx`
    Onnx,
    /// Each kernel's Cranelift IR
    Clif,
    /// Each kernel's WGSL, for the GPU target
    #[cfg(feature = "gpu")]
    Wgsl,
}

#[derive(Args)]
#[group(skip)]
pub struct Inputs {
    /// A .npz or .safetensors file, or a folder of input_N.pb
    #[arg(long, value_name = "PATH")]
    inputs: Option<PathBuf>,
    /// One input, from a .npy file
    #[arg(long, value_name = "NAME=FILE", value_parser = named::<PathBuf>)]
    input: Vec<(String, PathBuf)>,
}

#[derive(Args)]
pub struct Common {
    /// `cpu`, `gpu` or `reference` [default: the pipeline's target]
    #[arg(long)]
    target: Option<String>,
    /// A stock pipeline or a .toml file [default: the target's]
    #[arg(long, value_name = "NAME|FILE")]
    pipeline: Option<String>,
    /// A rule file with more operators and rules
    #[arg(long, value_name = "FILE")]
    patterns: Vec<PathBuf>,
    /// A folder whose patterns/ and pipelines/ replace the stock ones
    #[arg(long, value_name = "FOLDER")]
    stock: Option<PathBuf>,
    /// How many threads run the model [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The instruction set of the CPU, such as `avx2` [default: the host's best]
    #[arg(long, value_name = "NAME")]
    isa: Option<String>,
    /// Puts guard pages around every buffer on the CPU, so that a stray access ends the process. This is slow.
    #[arg(long)]
    guard_pages: bool,
    /// The GPU adapter: its number in `tenon devices`, or part of its name [default: the first]
    #[arg(long, value_name = "N|NAME")]
    adapter: Option<String>,
    /// A value of the ONNX graph to give, in place of the model's outputs
    #[arg(long, value_name = "NAME")]
    fetch: Vec<String>,
    /// Makes the draws of random operators repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// With `bf16`, products with weights round their factors, on a CPU where that is faster
    #[arg(long, default_value = "f32", value_parser = ["f32", "bf16"])]
    precision: String,
}

impl Samples {
    pub fn are_given(&self) -> bool {
        self.inputs.inputs.is_some() || !self.inputs.input.is_empty()
    }

    /// The inputs, and the model as it takes them.
    pub fn for_model(&self, model: &Model) -> crate::Result<(Model, Vec<Tensor>)> {
        if self.are_given() {
            return self.inputs.for_model(model);
        }
        if let Some((name, _)) = model.inputs().iter().find(|(name, _)| !model.has_rank(name)) {
            tenon_ir::bail!("input `{name}` declares no rank, so it cannot be generated; give it with `--inputs`");
        }
        let generated = samples::plausible(model.inputs(), &self.dim)?;
        model.inputs().iter().zip(&generated).for_each(|((name, _), it)| eprintln!("generated {name}: {}", it.ty()));
        Ok((model.clone(), generated))
    }
}

impl Inputs {
    /// The inputs in order, and the model as it takes them: some may stand in for its defaults.
    pub fn for_model(&self, model: &Model) -> crate::Result<(Model, Vec<Tensor>)> {
        let given = self.read()?;
        let model = model.feeding(given.iter().map(|(name, _)| name))?;
        model.arrange(given).map(|inputs| (model, inputs))
    }

    fn read(&self) -> crate::Result<Vec<(String, Tensor)>> {
        let mut given = self.inputs.as_deref().map(arrays::read).transpose()?.unwrap_or_default();
        for (name, path) in &self.input {
            given.push((name.clone(), arrays::read_npy(path)?));
        }
        Ok(given)
    }
}

impl Common {
    pub fn options(&self) -> crate::Result<Options> {
        Ok(Options {
            target: self.target.as_deref().map(str::parse).transpose()?,
            pipeline: self.pipeline.clone(),
            patterns: self.patterns.clone(),
            stock: self.stock.clone(),
            precision: self.precision.parse()?,
            threads: self.threads,
            instruction_set: self.isa.clone(),
            adapter: self.adapter.clone(),
            fetch: self.fetch.clone(),
            seed: self.seed,
            guard_pages: self.guard_pages,
        })
    }
}

fn named<T: FromStr<Err: ToString>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("expected a name, `=` and a value")?;
    Ok((name.into(), value.parse().map_err(|error: T::Err| error.to_string())?))
}

fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
