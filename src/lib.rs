//! Tenon compiles ONNX models to native code and compute shaders. All that it knows about operators and optimisation
//! is text that it reads at run time.
//!
//! ```
//! use tenon::{Model, Options, View};
//!
//! let model = Model::load("examples/digits/model.onnx", &Options::default())?;
//! let pixels = [0.0_f32; 64];
//! let outputs = model.run_views(&[View::new(&[1, 1, 8, 8], &pixels)])?;
//! assert_eq!(outputs[0].shape(), [1, 10]);
//! # Ok::<(), tenon::Error>(())
//! ```
//!
//! A [`Model`] is `Send + Sync` and runs through `&self`. The library neither prints nor reads the environment.

pub mod arrays;
mod backend;
pub mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod compiler;
mod error;
mod explain;
mod export;
mod files;
pub mod golden;
#[cfg(feature = "gpu")]
pub mod gpu;
mod history;
mod judge;
mod loading;
mod model;
mod options;
mod profile;
mod report;
pub mod samples;
mod search;
mod variants;
pub mod verify;
mod view;
mod writing;

pub use compiler::{Compiler, Source};
pub use error::{Error, Result};
pub use export::{Exported, Exporter};
pub use files::{save_program, write_stock};
pub use model::Model;
pub use options::{Options, Precision, Target};
pub use profile::{Profile, ProfileLine};
pub use tenon_ir::{self as ir, DType, Element, Tensor, Type};
pub use tenon_pipeline::{Part, RunOptions, StepReport};
#[cfg(feature = "ndarray")]
pub use view::to_array;
pub use view::{Buffer, View};
pub use writing::write_files;

/// The names of the instruction sets that the CPU target can use on this host, best first.
pub fn instruction_sets() -> Vec<&'static str> {
    tenon_cpu::instruction_sets().iter().map(|isa| isa.name).collect()
}
