//! The library's error.

use std::path::{Path, PathBuf};

/// Why something failed. The message names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written, or is not of the format expected.
    #[error("{}: {source}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// Why.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// An ONNX model is invalid or unsupported.
    #[error(transparent)]
    Onnx(#[from] tenon_onnx::Error),
    /// A pipeline or one of its rule files is wrong.
    #[error(transparent)]
    Pipeline(#[from] tenon_pipeline::Error),
    /// Text IR is wrong.
    #[error(transparent)]
    Text(#[from] tenon_rules::Error),
    /// The options, the inputs or the program are invalid.
    #[error(transparent)]
    Invalid(#[from] tenon_ir::Error),
}

/// A result with the library's error.
pub type Result<T> = std::result::Result<T, Error>;

impl From<tenon_ir::Halt> for Error {
    fn from(halt: tenon_ir::Halt) -> Error {
        Error::Invalid(halt.into())
    }
}

/// Ties an error to the file that it is about.
pub(crate) fn in_file<E: Into<Box<dyn std::error::Error + Send + Sync>>>(path: &Path) -> impl FnOnce(E) -> Error {
    move |source| Error::File { path: path.into(), source: source.into() }
}
