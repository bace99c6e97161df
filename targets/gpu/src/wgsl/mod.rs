//! Prints a kernel as a WGSL compute shader.
//!
//! A thread holds several elements, so every expression is printed for a list of *points* at once. Each value is a
//! `let` that is shared by its text, and that alone makes the points reuse each other's loads and indices.

mod arithmetic;
mod block;
mod blocks;
mod formula;
mod index;
mod kernel;
mod library;
mod memory;
mod multiples;
mod reduce;
mod scalar;
mod shader;
mod stage;
mod text;
mod types;
mod writer;

pub use blocks::Blocks;
pub use kernel::{spreads, workgroups, write};
pub use memory::padded;
pub use shader::{Abilities, Binding, FAULTS, Parameter, Request, Shader, Storage};
