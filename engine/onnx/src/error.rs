//! What can go wrong with an ONNX file.

use std::path::PathBuf;

/// Why an ONNX file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read.
    #[error("cannot read {}: {source}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// Why.
        source: std::io::Error,
    },
    /// The file breaks the rules of ONNX.
    #[error("{0}")]
    Invalid(String),
    /// The file is sound, but needs something that Tenon lacks.
    #[error("{0}")]
    Unsupported(String),
    /// The model cannot be typed until more is known about its inputs.
    #[error("{1}\nSuch a model is compiled only when it runs, for the inputs at hand.")]
    Needs(tenon_rules::Need, tenon_rules::Error),
    /// The model cannot be typed until the rank of this input is known.
    #[error("input `{0}` declares no rank.\nSuch a model is compiled only when it runs, for the inputs at hand.")]
    NeedsRank(String),
    /// An operator's definition does not accept a node.
    #[error(transparent)]
    Operator(#[from] tenon_rules::Error),
}

impl From<tenon_ir::Error> for Error {
    fn from(error: tenon_ir::Error) -> Error {
        Error::Invalid(error.0)
    }
}
