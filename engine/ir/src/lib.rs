//! Tenon's IR: one graph form that holds a model from ONNX operators down to tiled loops.
//!
//! The core is small: index expressions ([`Expr`]), scalar expressions ([`Scalar`]), the structured op, regions, a
//! few [`Primitive`]s, and [`Control`].
//! Every other operator is a [`Named`] op whose meaning this crate does not know.

mod access;
mod backing;
mod bindings;
mod bounds;
mod contents;
mod control;
mod dtype;
mod error;
mod flow;
mod function;
mod graph;
mod guard;
mod index;
pub mod memory;
mod mentions;
mod minifloat;
pub mod nest;
mod number;
mod op;
mod primitive;
mod print;
mod program;
mod region;
pub mod routine;
mod scalar;
mod spread;
mod structured;
mod tensor;
pub mod transform;
mod types;
mod verify;

pub use access::{Access, dense_strides};
pub use backing::{ForEach, MappedFile};
pub use bindings::Bindings;
pub use bounds::Bounds;
pub use contents::{Contents, Elements, MAX_CONTENTS};
pub use control::{Action, Control};
pub use dtype::DType;
pub use error::{Error, Result, suggestion};
pub use flow::{Context, Device, Feed, Flow, Halt, Recurrence, Segment, Surprise};
pub use function::Function;
pub use graph::{Definition, Graph, Op, OpData, Touch, Value};
pub use guard::Guard;
pub use index::{Atom, Expr, Loop, MAX_EXTENT, Range, Symbol, Term};
pub use minifloat::Minifloat;
pub use number::Number;
pub use op::{Attribute, Constant, Named, OpKind, Region, Schedule, Schedules, Structured, TileLoop, Tiles};
pub use primitive::Primitive;
pub use print::{FORMAT_VERSION, Printed, print, print_labelled};
pub use program::{Modules, Program};
pub use scalar::{Node, Read, Reduce, Scalar};
pub use spread::Spread;
pub use tensor::{Element, Shaped, Tensor};
pub use types::Type;
pub use verify::verify;
