//! The rule language: a checker that resolves names, an interpreter, and the driver that applies rules to a graph.
//!
//! Rules are pure. They draft new values, and only the driver replaces one value by another, after checking its type.
//! This crate knows no operator and no pass by name.

mod builtins;
mod check;
mod code;
mod datum;
mod driver;
mod eval;
mod guards;
mod instance;
mod library;
mod measure;
mod memory;
mod names;
mod oversight;
mod session;
mod staging;
mod stop;
mod text;
mod twins;
mod unguarded;

pub use builtins::builtin_names;
pub use check::File;
pub use datum::{Datum, Foreign};
pub use driver::{Firings, Mode};
pub use library::{Library, OperatorId, ParameterId, RuleId};
pub use oversight::{Firing, Miss, Oversight, Watch};
pub use session::{Session, Weights};
pub use staging::{Assumptions, Need, Question};
pub use stop::Error;
pub use tenon_syntax::ast::Class;
pub use unguarded::Trial;
