//! The command line's grammar.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};
use tenon::Options;

/// A tensor compiler for ONNX whose operators and passes are text files.
#[derive(Parser)]
#[command(name = "tenon", version)]
pub enum Command {
    /// Run a model once
    Run(Run),
    /// Time loading and running a model
    Bench(Bench),
    /// Run the pipeline on a model and print the result
    Opt(Opt),
    /// List an ONNX model's inputs, outputs and operators
    Inspect(Inspect),
    /// List the operators that models can use, as Markdown
    Operators(Common),
    /// List the GPU adapters
    #[cfg(feature = "gpu")]
    Devices,
    /// Run golden files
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
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Bench {
    /// An ONNX file, or text IR in a .tenon file
    pub model: PathBuf,
    #[command(flatten)]
    pub inputs: Inputs,
    /// How long to keep running
    #[arg(long, default_value = "1", value_parser = seconds)]
    pub seconds: Duration,
    /// On the GPU, time each dispatch of one more run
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
    #[command(flatten)]
    pub common: Common,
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
pub struct Inputs {
    /// A .npz or .safetensors file, or a folder of input_N.pb
    #[arg(long, value_name = "PATH")]
    pub inputs: Option<PathBuf>,
    /// One input, from a .npy file
    #[arg(long, value_name = "NAME=FILE", value_parser = named_file)]
    pub input: Vec<(String, PathBuf)>,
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
    /// [default: one for each core]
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
    /// The precision of float arithmetic
    #[arg(long, default_value = "f32", value_parser = ["f32"])]
    precision: String,
}

impl Common {
    pub fn options(&self) -> tenon::Result<Options> {
        Ok(Options {
            target: self.target.as_deref().map(str::parse).transpose()?,
            pipeline: self.pipeline.clone(),
            patterns: self.patterns.clone(),
            stock: self.stock.clone(),
            threads: self.threads,
            instruction_set: self.isa.clone(),
            adapter: self.adapter.clone(),
            fetch: self.fetch.clone(),
            seed: self.seed,
        })
    }
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    text.split_once('=').map(|(name, file)| (name.into(), file.into())).ok_or("expected NAME=FILE")
}

fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
