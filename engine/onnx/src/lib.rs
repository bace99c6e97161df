//! Reads ONNX files, and writes them back after rules have changed them.
//!
//! The reader is generic: a node of type `T` becomes a use of the operator `onnx.T` (or `DOMAIN.T`), and what that
//! means is up to the rule files. Weights stay in the mapped file while a model loads.

mod body;
mod error;
mod export;
mod file;
mod import;
mod inputs;
mod mapping;
mod proto;
mod tensor;

pub use error::Error;
pub use export::{Editable, Exposed, NEWEST_OPSET, Written};
pub use file::{OnnxModel, data_files};
pub use inputs::Inputs;
pub use mapping::{Mappings, read_file};
pub use tensor::{decode_tensor, encode_tensor};
