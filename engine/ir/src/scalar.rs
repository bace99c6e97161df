//! Scalar expressions: the bodies of structured ops.
//!
//! A [`Scalar`] is an immutable, well-typed tree. Its constructors fold constants and index arithmetic, and do
//! nothing that could change a bit of the result.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::{DType, Expr, Function, Loop, Number, Result, ensure};

/// Limits on one expression, which bound the time and stack that any walk over it takes.
const MAX_SIZE: u32 = 20_000;
const MAX_DEPTH: u32 = 200;

/// A scalar expression. Clones share their storage.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scalar(Arc<Stored>);

#[derive(Debug, PartialEq, Eq)]
struct Stored {
    hash: u64,
    dtype: DType,
    size: u32,
    depth: u32,
    level: Option<u64>,
    node: Node,
}

/// The top of a scalar expression.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Node {
    /// A constant of any type but i64.
    Number(Number),
    /// An i64 that follows from the loops and symbols.
    Index(Expr),
    /// An element of a tensor.
    Read(Read),
    /// A function of other scalars.
    Apply(Function, SmallVec<[Scalar; 3]>),
    /// A conversion to the expression's own type.
    Cast(Scalar),
    /// A combination of many values.
    Reduce(Reduce),
}

/// An element of a tensor.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Read {
    /// In a stored op, the position of an operand; in an open body, a value's number (see `Graph::open`).
    pub tensor: u32,
    /// An i64 for each axis.
    pub indices: Vec<Scalar>,
    /// The value outside the tensor, evaluated only there. Without one, such a read is a run-time error.
    pub default: Option<Scalar>,
}

/// The combination of a body's values over a nest of loops, in no fixed order.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Reduce {
    /// A function that has an [identity](Function::identity).
    pub combiner: Function,
    /// At least one loop, outermost first.
    pub loops: Vec<Loop>,
    /// What is combined.
    pub body: Scalar,
}

impl Scalar {
    /// Reads a tensor whose elements are of type `dtype`.
    pub fn read(dtype: DType, read: Read) -> Result<Scalar> {
        for index in &read.indices {
            ensure!(index.dtype() == DType::I64, "an index must be i64, but one is {}", index.dtype());
        }
        let default = read.default.as_ref().map_or(dtype, Scalar::dtype);
        ensure!(default == dtype, "the default of a read must be {dtype}, but it is {default}");
        Scalar::new(dtype, Node::Read(read)).limited()
    }

    /// Applies a function.
    pub fn apply(function: Function, arguments: &[Scalar]) -> Result<Scalar> {
        let dtype = function.result_type(&arguments.iter().map(Scalar::dtype).collect::<SmallVec<[_; 3]>>())?;
        let numbers: Option<SmallVec<[_; 3]>> = arguments.iter().map(Scalar::as_number).collect();
        let folded = match numbers {
            Some(numbers) => function.evaluate(&numbers).ok().map(Scalar::from),
            None => fold(function, arguments),
        };
        folded.map_or_else(
            || Scalar::new(dtype, Node::Apply(function, arguments.iter().cloned().collect())).limited(),
            Ok,
        )
    }

    /// Converts to another type, as [`Number::cast`] does.
    pub fn cast(&self, dtype: DType) -> Result<Scalar> {
        match self.as_number() {
            _ if self.dtype() == dtype => Ok(self.clone()),
            Some(number) => Ok(number.cast(dtype).into()),
            None => Scalar::new(dtype, Node::Cast(self.clone())).limited(),
        }
    }

    /// Combines a body over loops. Loops of one trip are dropped.
    pub fn reduce(combiner: Function, mut loops: Vec<Loop>, body: Scalar) -> Result<Scalar> {
        let dtype = combiner.result_type(&[body.dtype(); 2])?;
        ensure!(combiner.identity(dtype).is_some(), "`{}` cannot combine a reduction", combiner.name());
        loops.retain(|it| it.extent != Expr::ONE);
        if loops.is_empty() {
            Ok(body)
        } else {
            Scalar::new(dtype, Node::Reduce(Reduce { combiner, loops, body })).limited()
        }
    }

    /// The top of the expression.
    pub fn node(&self) -> &Node {
        &self.0.node
    }

    /// The type of the value.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The number of nodes, counting a shared one each time and a plain index never.
    pub fn size(&self) -> u32 {
        self.0.size
    }

    /// The value, if it is a constant.
    pub fn as_number(&self) -> Option<Number> {
        match self.node() {
            Node::Number(number) => Some(*number),
            _ => self.as_index()?.as_constant().map(Number::from),
        }
    }

    /// The index expression, if it is one.
    pub fn as_index(&self) -> Option<&Expr> {
        if let Node::Index(index) = self.node() { Some(index) } else { None }
    }

    /// The index expression, if it is one or is the i32 that surely equals one. Exporters compute shapes in both types.
    pub fn as_extent(&self) -> Option<&Expr> {
        match (self.node(), self.dtype()) {
            (Node::Cast(inner), DType::I32) => inner.as_index().filter(|index| {
                [index.range().low, index.range().high].into_iter().all(|bound| i32::try_from(bound).is_ok())
            }),
            _ => self.as_index(),
        }
    }

    /// The read, if it is one.
    pub fn as_read(&self) -> Option<&Read> {
        if let Node::Read(read) = self.node() { Some(read) } else { None }
    }

    /// The expressions directly inside this one.
    pub fn children(&self) -> impl Iterator<Item = &Scalar> {
        self.node().children()
    }

    /// Calls `visit` on this expression and all inside it, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Scalar)) {
        visit(self);
        self.children().for_each(|child| child.walk(visit));
    }

    /// Every read, in the order of [`Scalar::walk`].
    pub fn reads(&self) -> Vec<&Read> {
        let mut reads = Vec::new();
        self.walk(&mut |scalar| reads.extend(scalar.as_read()));
        reads
    }

    /// Whether the value depends on a loop.
    pub fn uses(&self, target: &Loop) -> bool {
        self.0.level >= Some(target.id)
            && match self.node() {
                Node::Index(index) => index.uses(target),
                Node::Reduce(reduce) if reduce.loops.contains(target) => false,
                Node::Reduce(reduce) if reduce.loops.iter().any(|it| it.extent.uses(target)) => true,
                _ => self.children().any(|child| child.uses(target)),
            }
    }

    /// The same node over children that `change` has rewritten.
    pub fn map_children<E: From<crate::Error>>(
        &self,
        mut change: impl FnMut(&Scalar) -> std::result::Result<Scalar, E>,
    ) -> std::result::Result<Scalar, E> {
        let mut children = self.children().map(&mut change).collect::<std::result::Result<SmallVec<[_; 4]>, E>>()?;
        if children.iter().eq(self.children()) {
            return Ok(self.clone());
        }
        Ok(match self.node() {
            Node::Read(read) => {
                let default = read.default.as_ref().and_then(|_| children.pop());
                Scalar::read(self.dtype(), Read { tensor: read.tensor, indices: children.into_vec(), default })?
            }
            Node::Apply(function, _) => Scalar::apply(*function, &children)?,
            Node::Cast(_) => children[0].cast(self.dtype())?,
            Node::Reduce(reduce) => Scalar::reduce(reduce.combiner, reduce.loops.clone(), children.remove(0))?,
            Node::Number(_) | Node::Index(_) => self.clone(),
        })
    }

    /// Rewrites every read, innermost first. `change` returns `None` to keep one.
    pub fn map_reads(&self, change: &mut impl FnMut(DType, &Read) -> Result<Option<Scalar>>) -> Result<Scalar> {
        if self.size() == 0 {
            return Ok(self.clone());
        }
        let is_leaf = self.children().all(|child| child.size() == 0);
        let mapped = if is_leaf { self.clone() } else { self.map_children(|child| child.map_reads(change))? };
        let changed = if let (Some(_), Some(read)) = (self.as_read(), mapped.as_read()) {
            change(self.dtype(), read)?
        } else {
            None
        };
        Ok(changed.unwrap_or(mapped))
    }

    /// Replaces the positions of loops, all at once.
    pub fn substitute(&self, positions: &[(Loop, Expr)]) -> Result<Scalar> {
        // Reductions move above every id in sight, so that they capture nothing.
        let highest = positions.iter().filter_map(|(_, new)| new.level()).chain(self.0.level).max();
        self.renumber(&mut positions.to_vec(), highest.unwrap_or(0).max(Loop::FIRST_ELEMENT) + 1)
    }

    /// Replaces the positions of loops, and numbers the loops of reductions by their depth, from `next`.
    pub(crate) fn renumber(&self, positions: &mut Vec<(Loop, Expr)>, next: u64) -> Result<Scalar> {
        match self.node() {
            _ if self.0.level.is_none() => Ok(self.clone()),
            Node::Index(index) => Ok(index.substitute_loops(positions).into()),
            Node::Reduce(reduce) => {
                let (outer, mut loops) = (positions.len(), Vec::new());
                for old in &reduce.loops {
                    let new = Loop { id: next + loops.len() as u64, extent: old.extent.substitute_loops(positions) };
                    positions.push((old.clone(), new.position()));
                    loops.extend(Some(new).filter(|it| it.extent != Expr::ONE));
                }
                let body = reduce.body.renumber(positions, next + loops.len() as u64)?;
                positions.truncate(outer);
                Scalar::reduce(reduce.combiner, loops, body)
            }
            _ => self.map_children(|child| child.renumber(positions, next)),
        }
    }

    fn new(dtype: DType, node: Node) -> Scalar {
        let (mut size, mut depth, mut level) = match &node {
            Node::Index(index) => (0, 0, index.level()),
            Node::Reduce(reduce) => (1, 1, reduce.loops.iter().map(|it| it.id).max()),
            _ => (1, 1, None),
        };
        for child in node.children() {
            (size, depth, level) = (size + child.0.size, depth.max(child.0.depth + 1), level.max(child.0.level));
        }
        Scalar(Arc::new(Stored { hash: FxBuildHasher.hash_one((dtype, &node)), dtype, size, depth, level, node }))
    }

    fn limited(self) -> Result<Scalar> {
        ensure!(self.0.size <= MAX_SIZE, "a scalar expression has more than {MAX_SIZE} nodes");
        ensure!(self.0.depth <= MAX_DEPTH, "a scalar expression is nested more than {MAX_DEPTH} deep");
        Ok(self)
    }
}

impl Node {
    fn children(&self) -> impl Iterator<Item = &Scalar> {
        let (many, one): (&[Scalar], _) = match self {
            Node::Number(_) | Node::Index(_) => (&[], None),
            Node::Read(read) => (&read.indices, read.default.as_ref()),
            Node::Apply(_, arguments) => (arguments, None),
            Node::Cast(inner) | Node::Reduce(Reduce { body: inner, .. }) => (&[], Some(inner)),
        };
        many.iter().chain(one)
    }
}

impl Reduce {
    /// The keyword of each combiner.
    pub const KEYWORDS: [(Function, &str); 4] =
        [(Function::Add, "sum"), (Function::Mul, "prod"), (Function::Min, "min"), (Function::Max, "max")];
}

/// Simplifies a function whose arguments are not all constants.
fn fold(function: Function, arguments: &[Scalar]) -> Option<Scalar> {
    let truth = |position: usize| arguments[position].as_number().map(Number::is_true);
    match function {
        Function::Select => return Some(arguments[if truth(0)? { 1 } else { 2 }].clone()),
        Function::And | Function::Or => {
            let (known, value) = (0..2).find_map(|position| Some((position, truth(position)?)))?;
            return Some(arguments[if value == (function == Function::Or) { known } else { 1 - known }].clone());
        }
        _ => {}
    }
    let (a, b) = (arguments[0].as_index()?, arguments[arguments.len() - 1].as_index()?);
    let decided = |yes: bool, no: &dyn Fn() -> bool| (yes || no()).then(|| Number::from(yes).into());
    let index = match function {
        Function::Neg => -a,
        Function::Abs => a.greater(&-a),
        Function::Add => a + b,
        Function::Sub => a - b,
        Function::Mul => a * b,
        Function::Min => a.lesser(b),
        Function::Max => a.greater(b),
        Function::Div if a.is_nonnegative() && b.range().low > 0 => a.floor_div(b),
        Function::Rem if a.is_nonnegative() && b.range().low > 0 => a.modulo(b),
        Function::Equal => return decided(a == b, &|| a.is_less_than(b) || b.is_less_than(a)),
        Function::Less => return decided(a.is_less_than(b), &|| b.is_at_most(a)),
        Function::LessEqual => return decided(a.is_at_most(b), &|| b.is_less_than(a)),
        _ => return None,
    };
    (!index.overflowed()).then(|| index.into())
}

impl From<Expr> for Scalar {
    fn from(index: Expr) -> Scalar {
        Scalar::new(DType::I64, Node::Index(index))
    }
}

impl From<Number> for Scalar {
    fn from(number: Number) -> Scalar {
        match number.dtype() {
            DType::I64 => Expr::constant(number.to_i128() as i64).into(),
            dtype => Scalar::new(dtype, Node::Number(number)),
        }
    }
}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}
