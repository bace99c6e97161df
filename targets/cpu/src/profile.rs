//! Where the time of a run goes.

use std::time::Duration;

use tenon_ir::{Bindings, Loop, Node, OpKind, Scalar, Type};

use crate::code::Compiled;

/// One launch of a kernel.
#[derive(Debug, Clone)]
pub struct Timing {
    /// The node that it comes from, the type of its result, and what its ops run as.
    pub name: String,
    /// Its kernel's number among those of the program.
    pub kernel: usize,
    /// How long it took.
    pub time: Duration,
    /// About how many scalar functions it applied.
    pub operations: f64,
    /// About how much of its operands and its result it touched.
    pub bytes: f64,
}

impl Timing {
    pub(crate) fn new(
        origin: Option<&str>,
        (number, Compiled { kernel, interface, .. }): (usize, &Compiled),
        result: &Type,
        bindings: &Bindings,
        time: Duration,
    ) -> Timing {
        // A lookup reads only a little of its table.
        let operations = operations(&kernel.kind, bindings);
        let touched =
            |ty: &Type| count(ty, bindings).min(operations.max(count(result, bindings))) * ty.dtype.size() as f64;
        Timing {
            kernel: number,
            name: format!(
                "{} {}{:?} as {}",
                origin.unwrap_or("?"),
                result.dtype,
                bindings.largest_shape(result),
                interface.methods.join(", ")
            ),
            time,
            operations,
            bytes: kernel.operands.iter().chain([result]).map(touched).sum(),
        }
    }
}

fn count(ty: &Type, bindings: &Bindings) -> f64 {
    bindings.largest_shape(ty).into_iter().map(|extent| extent as f64).product()
}

/// A partial tile counts as its share of a whole one.
fn operations(kind: &OpKind, bindings: &Bindings) -> f64 {
    match kind {
        OpKind::Structured(op) => trips(&op.loops, bindings) * of_scalar(&op.body, bindings),
        OpKind::Tiles(tiles) => {
            let each: f64 = tiles.body.order().iter().map(|&op| operations(&tiles.body.op(op).kind, bindings)).sum();
            each * count(&tiles.ty, bindings) / count(&tiles.tile_type(), bindings).max(1.0)
        }
        _ => 0.0,
    }
}

fn of_scalar(scalar: &Scalar, bindings: &Bindings) -> f64 {
    let inner: f64 = scalar.children().map(|child| of_scalar(child, bindings)).sum();
    match scalar.node() {
        Node::Apply(..) => inner + 1.0,
        Node::Reduce(reduce) if matches!(reduce.body.node(), Node::Reduce(_)) => trips(&reduce.loops, bindings) * inner,
        Node::Reduce(reduce) => trips(&reduce.loops, bindings) * (inner + 1.0),
        _ => inner,
    }
}

fn trips(loops: &[Loop], bindings: &Bindings) -> f64 {
    loops.iter().map(|it| bindings.range(&it.extent).high.max(0) as f64).product()
}
