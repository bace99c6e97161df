//! The syntax tree. It borrows its names from the text, or from the stored form of a precompiled file.

#![expect(missing_docs, reason = "the fields mirror grammar.pest")]

use serde::{Deserialize, Serialize};

use crate::Span;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Name<'s> {
    pub text: &'s str,
    pub span: Span,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 's"))]
pub struct Declaration<'s> {
    pub name: Name<'s>,
    pub kind: DeclarationKind<'s>,
    pub body: Expression<'s>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 's"))]
pub enum DeclarationKind<'s> {
    Operator { operands: Vec<Operand<'s>>, attributes: Vec<Attribute<'s>>, since: Option<u32>, commutative: bool },
    Function { parameters: Vec<Name<'s>>, is_fact: bool },
    Parameter,
    Rule { class: Class, scope: Scope, pattern: Expression<'s>, clauses: Vec<Clause<'s>> },
}

/// How far a rule may change the numbers, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// It keeps the bits.
    Exact,
    /// It holds over the real numbers, and turns no NaN or infinity into a number.
    Real,
    /// Anything else.
    Approximate,
}

/// Which graphs a rule looks at.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scope {
    /// The program, and the bodies of globals.
    Graph,
    /// The bodies of dispatches.
    Dispatch,
    /// The bodies of tile loops.
    Tiles,
    /// Every graph.
    Any,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 's"))]
pub struct Operand<'s> {
    pub name: Name<'s>,
    pub arity: Arity,
    pub ty: Option<Expression<'s>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arity {
    One,
    Optional,
    Many,
}

/// `name = value`, or a bare name.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 's"))]
pub struct Attribute<'s> {
    pub name: Name<'s>,
    pub value: Option<Expression<'s>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 's"))]
pub enum Clause<'s> {
    If(Expression<'s>),
    Let(Expression<'s>, Expression<'s>),
    For(Expression<'s>, Expression<'s>),
    Require(Expression<'s>, Expression<'s>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 's"))]
pub struct Expression<'s> {
    pub form: Form<'s>,
    pub span: Span,
}

type Boxed<'s> = Box<Expression<'s>>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 's"))]
pub enum Form<'s> {
    Integer(i128),
    Float(f64),
    Text(String),
    /// A variable, or a `%value` or `$symbol` with its sign.
    Name(&'s str),
    List(Vec<Expression<'s>>),
    Spread(Option<Boxed<'s>>),
    Comprehension(Boxed<'s>, Vec<Clause<'s>>),
    Subscript(Boxed<'s>, Boxed<'s>),
    Call(Box<Call<'s>>),
    Negate(Boxed<'s>),
    Not(Boxed<'s>),
    Binary(Operator, Boxed<'s>, Boxed<'s>),
    If(Boxed<'s>, Boxed<'s>, Boxed<'s>),
    Match(Boxed<'s>, Vec<Arm<'s>>),
    Block(Vec<Clause<'s>>, Boxed<'s>),
    Lambda(Name<'s>, Boxed<'s>),
    Nest(&'s str, Vec<Binder<'s>>, Boxed<'s>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 's"))]
pub struct Call<'s> {
    pub name: Name<'s>,
    pub arguments: Vec<Expression<'s>>,
    pub attributes: Vec<Attribute<'s>>,
    /// Whether the attributes end in `..`.
    pub open: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Otherwise,
    And,
    Or,
    In,
    Is,
    Alias,
    Either,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 's"))]
pub struct Arm<'s> {
    pub pattern: Expression<'s>,
    pub clauses: Vec<Clause<'s>>,
    pub value: Expression<'s>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 's"))]
pub struct Binder<'s> {
    pub name: Name<'s>,
    pub many: bool,
    pub extent: Option<Expression<'s>>,
}

/// The name by which a schedule's action is given the op that it follows.
pub const SCHEDULED: &str = "%";

/// A program in the text IR.
#[derive(Debug, Default)]
pub struct Program<'s> {
    pub version: (u32, Span),
    pub bounds: Vec<(Name<'s>, u32)>,
    pub signed: Vec<Name<'s>>,
    pub inputs: Vec<(String, Name<'s>, TensorType<'s>)>,
    pub guards: Vec<Expression<'s>>,
    pub statements: Vec<Statement<'s>>,
    pub outputs: Vec<(String, Name<'s>)>,
    pub anchors: Vec<Name<'s>>,
}

#[derive(Debug)]
pub struct TensorType<'s> {
    pub dtype: Name<'s>,
    pub shape: Expression<'s>,
}

#[derive(Debug)]
pub struct Statement<'s> {
    pub results: Vec<Name<'s>>,
    pub op: Op<'s>,
    pub span: Span,
}

#[derive(Debug)]
pub enum Op<'s> {
    Plain {
        value: Expression<'s>,
        schedule: Option<Expression<'s>>,
        types: Vec<TensorType<'s>>,
    },
    Control {
        action: Name<'s>,
        /// In the groups that a `;` makes.
        operands: Vec<Vec<Name<'s>>>,
        defines: Vec<Name<'s>>,
        types: Vec<TensorType<'s>>,
    },
    Dispatch(Region<'s>),
    Global(Region<'s>),
    Tiles {
        ty: TensorType<'s>,
        loops: Vec<TileLoop<'s>>,
        merged: bool,
        threads: Option<Expression<'s>>,
        body: Region<'s>,
    },
}

#[derive(Debug)]
pub struct TileLoop<'s> {
    pub name: Name<'s>,
    pub axis: u32,
    pub size: Expression<'s>,
}

#[derive(Debug)]
pub struct Region<'s> {
    pub statements: Vec<Statement<'s>>,
    pub outputs: Vec<Name<'s>>,
}
