//! A kernel as a function that is called once for each task.

use tenon_ir::{Expr, Type};

use crate::x86::Assembled;

/// The function's arguments are the addresses of the operands and then of the result, followed by a number that no other
/// launch has; the parameters, this thread's
/// scratch memory, and the task's number. It returns zero, or one more than the position of a fault.
pub type Entry = unsafe extern "C" fn(*const *const u8, *const i64, *mut u8, i64) -> i64;

/// What the host must do for a kernel's code.
#[derive(Debug, Default)]
pub struct Interface {
    pub parameters: Vec<Parameter>,
    /// The most threads that its tasks are worth, if it has several.
    pub threads: Option<Expr>,
    /// What each fault means.
    pub faults: Vec<String>,
    /// Expressions that the code needs to fit 63 bits, but that could overflow for absurd extents.
    pub risky: Vec<Expr>,
    /// The same for 31 bits.
    pub narrow: Vec<Expr>,
    /// The code of the strips that it calls.
    pub strips: Vec<Assembled>,
    /// What each of its ops runs as, such as `strip` or `scalar`, with no repeats.
    pub methods: Vec<&'static str>,
}

/// A number that the host works out once for each set of input shapes.
#[derive(Debug, Clone, PartialEq)]
pub enum Parameter {
    /// The value of an expression of symbols.
    Extent(Expr),
    /// The offset in scratch memory of a buffer that can hold this type in any tile.
    Scratch(Type),
    /// The address of the strip at this position.
    Strip(usize),
}
