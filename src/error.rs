//! The library's error.

use std::path::{Path, PathBuf};

use tenon_ir::Halt;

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
    /// The inputs of a run, or the buffers for its outputs, are not what the model needs.
    #[error("{0}")]
    Input(String),
    /// A run failed, as for an index that is out of range or for lack of memory.
    #[error("{0}")]
    Run(String),
    /// The caller of a run stopped it.
    #[error("the run was interrupted")]
    Interrupted,
    /// The options or the program are invalid.
    #[error(transparent)]
    Invalid(#[from] tenon_ir::Error),
}

/// A result with the library's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whether the cause is a lack of memory, and not a fault of the model or its inputs.
    pub fn is_out_of_memory(&self) -> bool {
        self.to_string().contains(tenon_ir::memory::OUT_OF_MEMORY)
    }
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Error {
        match halt {
            Halt::Failed(error) => Error::Run(error.0),
            Halt::Surprised(surprise) => Error::Input(surprise.error.0),
            Halt::Interrupted => Error::Interrupted,
        }
    }
}

/// Ties an error to the file that it is about.
pub(crate) fn in_file<E: Into<Box<dyn std::error::Error + Send + Sync>>>(path: &Path) -> impl FnOnce(E) -> Error {
    move |source| Error::File { path: path.into(), source: source.into() }
}
