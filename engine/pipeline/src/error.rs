//! What can go wrong with a pipeline.

use std::path::PathBuf;

/// A fault in a pipeline, in one of its rule files, or in running it.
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
    /// The pipeline itself is wrong.
    #[error("{0}")]
    Invalid(String),
    /// A rule file is wrong, or a rule failed.
    #[error(transparent)]
    Rules(#[from] tenon_rules::Error),
}

impl From<tenon_ir::Error> for Error {
    fn from(error: tenon_ir::Error) -> Error {
        Error::Invalid(error.0)
    }
}
