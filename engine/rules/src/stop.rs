//! Why an evaluation ends early, and the error that reaches the caller.

use std::fmt;

use crate::code::Place;

/// A fault in a rule file, or in the program that it was applied to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(pub(crate) String);

pub type Outcome<T> = Result<T, Stop>;

#[derive(Debug)]
pub enum Stop {
    /// An action does not apply, so the search for a match goes on.
    Refused(Box<Fault>),
    /// Something is wrong.
    Failed(Box<Fault>),
    /// Facts are nested too deeply for the stack: this one must be worked out first.
    Deferred(usize),
}

#[derive(Debug, Default)]
pub struct Fault {
    pub message: String,
    pub place: Option<Place>,
    /// Whether the message already shows its place.
    pub shown: bool,
    /// Whether it is a requirement that fails whatever the symbols are.
    pub sure: bool,
}

impl Stop {
    pub fn failed(message: impl Into<String>) -> Stop {
        Stop::Failed(Box::new(Fault { message: message.into(), ..Fault::default() }))
    }

    /// A requirement that fails whatever the symbols are.
    pub fn unmet(message: String) -> Stop {
        Stop::Failed(Box::new(Fault { message, sure: true, ..Fault::default() }))
    }

    pub fn refused(reason: tenon_ir::Error) -> Stop {
        Stop::Refused(Box::new(Fault { message: reason.0, ..Fault::default() }))
    }

    /// Says what was being done.
    pub fn within(mut self, context: impl FnOnce() -> String) -> Stop {
        if let Stop::Failed(fault) | Stop::Refused(fault) = &mut self {
            fault.message = format!("{}: {}", context(), fault.message);
        }
        self
    }
}

/// Turns a refusal into `None`.
pub fn unless_refused<T>(outcome: Outcome<T>) -> Outcome<Option<T>> {
    match outcome {
        Err(Stop::Refused(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl From<tenon_ir::Error> for Stop {
    fn from(error: tenon_ir::Error) -> Stop {
        Stop::failed(error.0)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(Box::new(Fault { message: error.0, shown: true, ..Fault::default() }))
    }
}

impl From<(Place, String)> for Stop {
    fn from((place, message): (Place, String)) -> Stop {
        Stop::Failed(Box::new(Fault { message, place: Some(place), ..Fault::default() }))
    }
}

impl From<tenon_syntax::Diagnostic> for Error {
    fn from(diagnostic: tenon_syntax::Diagnostic) -> Error {
        Error(diagnostic.to_string())
    }
}

impl From<tenon_ir::Error> for Error {
    fn from(error: tenon_ir::Error) -> Error {
        Error(error.0)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
