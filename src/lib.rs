//! Tenon compiles ONNX models to native code and compute shaders. All that it knows about operators and optimisation
//! is text that it reads at run time.
//!
//! ```
//! use tenon::{Model, Options, Tensor};
//!
//! let model = Model::load("examples/digits/model.onnx", &Options::default())?;
//! let blank = Tensor::from_slice(&[1, 1, 8, 8], &[0.0_f32; 64])?;
//! let outputs = model.run(&[&blank])?;
//! assert_eq!(outputs[0].shape(), [1, 10]);
//! # Ok::<(), tenon::Error>(())
//! ```

pub mod arrays;
mod backend;
mod compiler;
mod error;
mod files;
pub mod golden;
#[cfg(feature = "gpu")]
pub mod gpu;
mod model;
mod options;
pub mod samples;

pub use compiler::{Compiler, Source};
pub use error::{Error, Result};
pub use files::{save_program, write_files};
pub use model::Model;
pub use options::{Options, Target};
pub use tenon_ir::{self as ir, DType, Tensor, Type};
pub use tenon_pipeline::{RunOptions, StepReport};

/// The names of the instruction sets that the CPU target can use on this host, best first.
pub fn instruction_sets() -> Vec<&'static str> {
    tenon_cpu::instruction_sets().iter().map(|isa| isa.name).collect()
}
