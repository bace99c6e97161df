//! Known contents: the elements of small tensors that follow from constants and extents.
//!
//! They are derived from every structured op as it is made, so any operator that is defined as one passes them on.

use std::sync::Arc;

use crate::{
    DType, Expr, Function, Graph, Loop, Node, OpKind, Read, Result, Scalar, Structured, Tensor, Type, Value, ensure,
};

/// The elements of a small tensor in row-major order, each a number or an index expression.
pub type Contents = Arc<[Scalar]>;

/// The most elements for which contents are kept.
pub const MAX_CONTENTS: usize = 64;

/// Float contents serve only as scales and bounds, so fewer are kept, and a bias stays plain data.
const MAX_FLOAT_CONTENTS: usize = 8;

/// How many scalar nodes may be evaluated for one op.
const EFFORT: u32 = 20_000;

impl Graph {
    /// Drafts a tensor whose elements are numbers and index expressions.
    pub fn literal(&mut self, ty: Type, contents: Contents) -> Result<Value> {
        ensure!(ty.count() == contents.len().into(), "{ty} cannot hold {} elements", contents.len());
        ensure!(ty.static_shape().is_some(), "the shape of a literal must be constant, but it is {ty}");
        for element in contents.iter() {
            ensure!(is_known(element), "an element of a literal must be a number or an expression of extents");
            ensure!(element.dtype() == ty.dtype, "an element of {ty} is {}", element.dtype());
        }
        Ok(self.draft_one(OpKind::Literal(ty.clone(), contents.clone()), &[], (ty, Some(contents))))
    }
}

pub(crate) fn of_tensor(tensor: &Tensor) -> Option<Contents> {
    is_small(&tensor.ty(), tensor.count()).then(|| tensor.numbers().map(Scalar::from).collect())
}

pub(crate) fn of_structured(graph: &Graph, op: &Structured, operands: &[Value]) -> Option<Contents> {
    if !operands.iter().all(|&operand| graph.contents(operand).is_some()) {
        return None;
    }
    let points = points(&op.loops).filter(|points| is_small(&op.ty(), points.len()))?;
    let mut evaluator = Evaluator { elements: &mut Operands(graph, operands), effort: EFFORT };
    points.iter().map(|point| evaluator.evaluate(&op.body.substitute(point).ok()?).filter(is_known)).collect()
}

/// The tensors that the body of a structured op reads.
pub trait Elements {
    /// The type of the tensor that a read names.
    fn ty(&self, read: &Read) -> &Type;

    /// Its element at a row-major position, if that can be known.
    fn element(&mut self, read: &Read, position: usize) -> Option<Scalar>;
}

impl Structured {
    /// The element at a row-major position of a static shape. Only the elements that it needs are asked for.
    pub fn element(&self, mut position: usize, elements: &mut dyn Elements) -> Option<Scalar> {
        let mut point = Vec::new();
        for (it, extent) in self.loops.iter().zip(self.ty().static_shape()?).rev() {
            point.push((it.clone(), position.checked_rem(extent)?.into()));
            position /= extent;
        }
        Evaluator { elements, effort: EFFORT }.evaluate(&self.body.substitute(&point).ok()?)
    }
}

/// Those of a stored op.
struct Operands<'a>(&'a Graph, &'a [Value]);

impl Elements for Operands<'_> {
    fn ty(&self, read: &Read) -> &Type {
        self.0.ty(self.1[read.tensor as usize])
    }

    fn element(&mut self, read: &Read, position: usize) -> Option<Scalar> {
        Some(self.0.contents(self.1[read.tensor as usize])?[position].clone())
    }
}

fn is_small(ty: &Type, count: usize) -> bool {
    count <= if ty.dtype.is_float() { MAX_FLOAT_CONTENTS } else { MAX_CONTENTS }
}

fn is_known(scalar: &Scalar) -> bool {
    scalar.as_number().is_some()
        || scalar.as_extent().is_some_and(|index| index.level().is_none() && !index.overflowed())
}

/// Every position of a short nest of loops with constant extents, in row-major order.
fn points(loops: &[Loop]) -> Option<Vec<Vec<(Loop, Expr)>>> {
    loops.iter().try_fold(vec![Vec::new()], |points, it| {
        let trips = it
            .extent
            .as_constant()
            .filter(|trips| trips.saturating_mul(1.max(points.len() as i64)) <= MAX_CONTENTS as i64)?;
        let step = |point: &Vec<_>, trip: i64| [point.clone(), vec![(it.clone(), trip.into())]].concat();
        Some(points.iter().flat_map(|point| (0..trips).map(move |trip| step(point, trip))).collect())
    })
}

struct Evaluator<'a> {
    elements: &'a mut dyn Elements,
    effort: u32,
}

impl Evaluator<'_> {
    fn evaluate(&mut self, scalar: &Scalar) -> Option<Scalar> {
        self.effort = self.effort.checked_sub(1)?;
        match scalar.node() {
            Node::Read(read) => {
                let mut position = 0;
                for (index, extent) in read.indices.iter().zip(self.elements.ty(read).static_shape()?) {
                    match usize::try_from(self.evaluate(index)?.as_index()?.as_constant()?) {
                        Ok(index) if index < extent => position = position * extent + index,
                        _ => return self.evaluate(read.default.as_ref()?),
                    }
                }
                self.elements.element(read, position)
            }
            Node::Reduce(reduce) => {
                let dtype = scalar.dtype();
                let wide = if dtype.is_float() { DType::F64 } else { dtype };
                let mut total = Scalar::from(reduce.combiner.identity(wide)?);
                for point in points(&reduce.loops)? {
                    let element = self.evaluate(&reduce.body.substitute(&point).ok()?)?.cast(wide).ok()?;
                    total = apply(reduce.combiner, &[total, element], wide)?;
                }
                total.cast(dtype).ok()
            }
            Node::Cast(inner) => widened(&self.evaluate(inner)?).cast(scalar.dtype()).ok(),
            Node::Apply(function, arguments) => {
                let arguments = arguments.iter().map(|it| self.evaluate(it)).collect::<Option<Vec<_>>>()?;
                apply(*function, &arguments, scalar.dtype())
            }
            Node::Number(_) | Node::Index(_) => Some(scalar.clone()),
        }
    }
}

/// Arithmetic on an i32 that holds a symbol is done in i64, where extents can be combined.
fn apply(function: Function, arguments: &[Scalar], dtype: DType) -> Option<Scalar> {
    if arguments.iter().all(|it| it.dtype() != DType::I32 || it.as_number().is_some()) {
        return Scalar::apply(function, arguments).ok();
    }
    Scalar::apply(function, &arguments.iter().map(widened).collect::<Vec<_>>()).ok()?.cast(dtype).ok()
}

fn widened(scalar: &Scalar) -> Scalar {
    match scalar.as_number() {
        Some(number) if number.dtype() == DType::I32 => number.cast(DType::I64).into(),
        _ => scalar.as_extent().map_or_else(|| scalar.clone(), |extent| extent.clone().into()),
    }
}
