//! Pipelines: which rules run, in what order, with which parameters.

mod config;
mod error;
mod files;
mod pipeline;
mod run;

pub use config::{Config, Params};
pub use error::Error;
pub use files::{Stock, StockFile, has_extension};
pub use pipeline::{Pipeline, Request};
pub use run::{RunOptions, StepReport};
