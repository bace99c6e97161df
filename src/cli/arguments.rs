//! The command line's grammar.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};

use crate::{Options, Tensor, arrays};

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
  tenon opt model.onnx --timing --output model.tenon")]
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
}

#[derive(Args)]
pub struct Run {
    /// An ONNX file, or text IR in a .tenon file
    pub model: PathBuf,
    #[command(flatten)]
    pub inputs: Inputs,
    /// A .npz or .safetensors file, or a folder for output_N.pb [default: print a summary]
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
    pub inputs: Inputs,
    /// The value of a symbolic extent in generated inputs [default: 1]
    #[arg(long, value_name = "NAME=N", value_parser = named::<u32>, conflicts_with_all = ["inputs", "input"])]
    pub dim: Vec<(String, u32)>,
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
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The last step to run
    #[arg(long, value_name = "STEP")]
    pub stop_after: Option<String>,
    /// What to print
    #[arg(long, default_value = "ir")]
    pub emit: Emit,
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

#[derive(Clone, Copy, ValueEnum)]
pub enum Emit {
    /// The text IR
    Ir,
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
    /// The instruction set of the microkernels, such as `avx2` [default: the host's best]
    #[arg(long, value_name = "NAME")]
    isa: Option<String>,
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

impl Inputs {
    pub fn are_given(&self) -> bool {
        self.inputs.is_some() || !self.input.is_empty()
    }

    pub fn read(&self) -> crate::Result<Vec<(String, Tensor)>> {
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
