//! Strips: the inner loops of a structured op as vector code, in terms that name no instruction set.
//!
//! A strip is a nest of counted loops in which every address moves by equal steps, or is gathered. The kernel around it
//! runs any other loops, and works out its arguments. Each read is proved in range, or masked to the lanes that are.
//!
//! Whether an op can be a strip never depends on the machine: what a back end lacks is made from what it has.

mod arithmetic;
mod builder;
mod casts;
mod expand;
mod formula;
mod index;
mod lower;
mod memory;
mod parts;
mod read;
mod reduce;
mod settings;
mod steps;

pub use lower::{check, lower};
pub use settings::{Limits, Settings};
pub use steps::*;
