//! The CPU target: Cranelift compiles each kernel, and the kernels call microkernels for their widest loops.
//!
//! It takes any program of core ops, scheduled or not, and holds no policy. Whatever the rules did, generated code
//! touches only its own tensors: each read is proved in range or checked as it runs.

mod code;
mod emit;
mod executable;
mod fence;
mod fork;
mod host;
mod kernel;
mod memory;
mod microkernel;
mod placement;
mod plan;
mod pool;
mod profile;
mod run;
mod strip;
mod x86;

pub use executable::{Cpu, Executable};
pub use fork::{allowing_forks, delaying_forks};
pub use host::{Target, instruction_sets, machine_parameters};
pub use memory::ensure_pages;
pub use profile::Timing;
pub use tenon_microkernels::Isa;
