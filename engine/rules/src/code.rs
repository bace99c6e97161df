//! Checked code: every name is a slot or a table position, so running it looks nothing up.

use std::sync::Arc;

use tenon_ir::{DType, Function};
use tenon_syntax::Span;

use crate::Datum;

/// A place in one of the library's files.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub file: usize,
    pub span: Span,
}

/// The result of checking: else a message and its place.
pub type Checked<T> = Result<T, (Place, String)>;

/// An expression.
#[derive(Debug)]
pub struct Code {
    pub kind: Kind,
    pub place: Place,
}

#[derive(Debug)]
pub enum Kind {
    Constant(Datum),
    Local(usize),
    Parameter(usize),
    List(Vec<Item>),
    Comprehension(Gather, Box<Code>, Vec<Clause>),
    Subscript(Box<Code>, Vec<Item>),
    Call(Callee, Vec<Item>),
    /// An operator, its operands, and each attribute that is given.
    Operator(usize, Vec<Item>, Vec<(usize, Code)>),
    Binary(Binary, Box<Code>, Box<Code>),
    Is(Box<Code>, Box<Pattern>),
    If(Box<[Code; 3]>),
    Match(Box<Code>, Vec<Arm>),
    Block(Vec<Clause>, Box<Code>),
    Lambda(Arc<Lambda>),
    /// A reduction with its combiner, or else a structured op.
    Nest(Option<Function>, Vec<Binder>, Box<Code>),
}

/// An element of a list or of a call's arguments.
#[derive(Debug)]
pub struct Item {
    pub code: Code,
    pub spread: bool,
}

/// What a comprehension makes of its elements. All but the first stop as soon as they know.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Gather {
    List,
    All,
    Any,
    First,
}

#[derive(Debug, Clone, Copy)]
pub enum Callee {
    Scalar(Function),
    Cast(DType),
    Builtin(usize),
    Function(usize),
    Local(usize),
}

/// The operators that are not scalar functions.
#[derive(Debug, Clone, Copy)]
pub enum Binary {
    FloorDivide,
    Modulo,
    Equal,
    In,
    Otherwise,
    And,
    Or,
}

#[derive(Debug)]
pub enum Clause {
    If(Code),
    Let(Pattern, Code),
    For(Pattern, Code),
    Require(Code, Code),
}

impl Clause {
    /// The condition or value.
    pub fn code(&self) -> &Code {
        let (Clause::If(code) | Clause::Let(_, code) | Clause::For(_, code) | Clause::Require(code, _)) = self;
        code
    }
}

#[derive(Debug)]
pub struct Arm {
    pub pattern: Pattern,
    pub clauses: Vec<Clause>,
    pub value: Code,
}

/// One entry in the brackets of a nest.
#[derive(Debug)]
pub struct Binder {
    pub slot: usize,
    pub many: bool,
    /// Without an extent, the slot already holds the loops.
    pub extent: Option<Code>,
}

#[derive(Debug)]
pub struct Lambda {
    pub slot: usize,
    pub body: Code,
}

#[derive(Debug)]
pub enum Pattern {
    Any,
    Bind(usize),
    /// A literal, or a variable that is bound already.
    Same(Code),
    /// A number, within a relative tolerance.
    About(Box<[Code; 2]>),
    Alias(usize, Box<Pattern>),
    Either(Box<[Pattern; 2]>),
    List(ListPattern),
    Operator(usize, ListPattern, Vec<(usize, Pattern)>),
    /// A scalar function, or the operator of the same name.
    Function(Function, Vec<Pattern>),
    /// `cast(x, type)`, of a scalar or a tensor.
    Cast(Box<[Pattern; 2]>),
    /// `reshape(x, shape)`.
    Reshape(Box<[Pattern; 2]>),
    /// A read's tensor, indices and default. No default matches as `none`.
    Read(Box<[Pattern; 3]>),
    /// The loops and body of a reduction with this combiner, or else of a structured op.
    Nest(Option<Function>, Box<[Pattern; 2]>),
    /// A part of a rule's own patterns, at which a near miss can be reported.
    Placed(Place, Box<Pattern>),
}

#[derive(Debug)]
pub struct ListPattern {
    pub before: Vec<Pattern>,
    pub rest: Option<Box<Pattern>>,
    pub after: Vec<Pattern>,
}

/// Code with the number of variables that it needs.
#[derive(Debug)]
pub struct Body {
    pub code: Code,
    pub slots: usize,
}

/// The type that an operator asks of an operand: an element type and a shape.
#[derive(Debug)]
pub struct TypePattern {
    pub pattern: [Pattern; 2],
    pub place: Place,
}

/// How many levels of a recursive walk may pass between looks at the stack, which cost more than most levels do.
const UNCHECKED_LEVELS: usize = 128;

/// Runs one level of a recursive walk, on a new piece of stack if this one is nearly full.
#[inline]
pub fn with_stack<T>(level: usize, work: impl FnOnce() -> T) -> T {
    if level.is_multiple_of(UNCHECKED_LEVELS) { grow(work) } else { work() }
}

#[cold]
fn grow<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(1 << 20, 8 << 20, work)
}
