//! The syntax of rule files and of the text IR. This crate knows no names and no meanings.

pub mod ast;
mod diagnostic;
mod expression;
mod parse;
mod stored;
mod tokens;

pub use diagnostic::{Diagnostic, Source, Span};
pub use parse::{parse_program, parse_rules};
pub use stored::{Stored, outlines, precompile};
