//! The syntax of rule files and of the text IR. This crate knows no names and no meanings.

pub mod ast;
mod diagnostic;
mod expression;
mod parse;
mod tokens;

pub use diagnostic::{Diagnostic, Source, Span};
pub use parse::{parse_program, parse_rules};

/// Parses a rule file into a compact form, so that a build can do it ahead of time.
pub fn precompile(source: &Source) -> Result<Vec<u8>, Diagnostic> {
    Ok(postcard::to_stdvec(&parse_rules(source)?).expect("a syntax tree can always be stored"))
}

/// The declarations that [`precompile`] stored.
pub fn precompiled(stored: &[u8]) -> Vec<ast::Declaration<'_>> {
    postcard::from_bytes(stored).expect("the same build stored them")
}
