//! Pipelines: which rules run, in what order, with which parameters.

mod config;
mod error;
mod expectation;
mod files;
mod pipeline;
mod resolve;
mod run;

pub use config::{Config, Params};
pub use error::Error;
pub use files::{Stock, StockFile, files_below, has_extension};
pub use pipeline::{Pipeline, Request};
pub use run::{Part, RunOptions, StepReport};
