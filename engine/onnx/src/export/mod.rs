//! ONNX in, ONNX out.
//!
//! Rules see a program with a hole for each node that cannot be a plain op: one whose operator or types are unknown, or
//! that has a subgraph, a sequence, or a shape that comes from data or would be a guess. What such a *kept* node reads is an output of the program, and
//! what it gives is an input. It is written back as it was.

mod assemble;
mod attribute;
mod expose;
mod read;
mod schema;
mod write;

pub use assemble::Written;
pub use expose::Exposed;
pub use read::Editable;
pub use schema::NEWEST_OPSET;
