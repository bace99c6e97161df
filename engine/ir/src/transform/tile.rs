//! Computing a structured op one tile at a time, and bringing its producers into the tile.

use std::sync::Arc;

use crate::op::tile_box;
use crate::{Expr, Graph, Loop, Node, OpKind, Result, Scalar, Structured, TileLoop, Tiles, Value, bail, ensure};

/// The start and extent of part of a tensor on each axis.
type Part = Vec<(Expr, Expr)>;

/// A structured op computed in tiles, with a loop for each listed axis and size, outermost first.
pub fn tile(graph: &mut Graph, value: Value, sizes: &[(usize, Expr)]) -> Result<Value> {
    let (op, ty) = (graph.open(value)?, graph.ty(value).clone());
    let mut loops = Vec::new();
    for (axis, size) in sizes {
        ensure!(*axis < ty.rank(), "{ty} has no axis {axis}");
        if !ty.shape[*axis].is_at_most(size) {
            loops.push(TileLoop::new(&ty, *axis, size.clone(), graph.tile_loops.len() + loops.len()));
        }
    }
    let outer = graph.tile_loops.clone();
    graph.tile_loops.extend(loops.iter().map(|it| it.counter.clone()));
    let part = restrict(graph, &op, &tile_box(&ty, &loops));
    let inner = std::mem::replace(&mut graph.tile_loops, outer);
    let part = part?;
    inherit_origin(graph, part, graph.producer(value).and_then(|op| op.origin.clone()));
    let (body, captures) = graph.extract(&[part], inner, |it| it == part);
    let tiles = Tiles { ty, loops, merged: false, threads: Expr::ONE, body };
    tiles.check(&graph.tile_loops)?;
    let op = graph.region_op(OpKind::Tiles(Arc::new(tiles)), &captures);
    Ok(graph.op(op).results[0])
}

/// The same tiles, each of which computes for itself the part of `producer` that it reads.
pub fn fuse(graph: &mut Graph, value: Value, producer: Value) -> Result<Value> {
    let (Some(op), Some(OpKind::Tiles(tiles))) = (graph.defining_op(value), graph.kind(value).cloned()) else {
        bail!("expected tiles")
    };
    let mut operands = graph.operands(value).to_vec();
    let places: Vec<usize> = (0..operands.len()).filter(|&place| operands[place] == producer).collect();
    let [place] = places[..] else { bail!("the tiles must capture the producer once") };
    let mut body = Graph::clone(&tiles.body);
    let whole = body.inputs()[place];
    ensure!(!body.is_output(whole), "the tile is the producer itself");
    let users: Vec<Value> = body
        .order()
        .into_iter()
        .map(|op| body.op(op).results[0])
        .filter(|&it| body.operands(it).contains(&whole))
        .collect();
    let part = part_read(&body, whole, &users)?;

    let mut source = graph.open(producer)?;
    source.body = source.body.map_reads(&mut |_, read| {
        let place = operands.iter().position(|&operand| operand == read.value()).unwrap_or_else(|| {
            body.add_input(graph.ty(read.value()).clone());
            operands.push(read.value());
            operands.len() - 1
        });
        body.read(body.inputs()[place], read.indices.clone(), read.default.clone()).map(Some)
    })?;
    let local = restrict(&mut body, &source, &part)?;
    inherit_origin(&mut body, local, graph.producer(producer).and_then(|op| op.origin.clone()));

    for user in users {
        let old = body.open(user)?;
        let shifted = old.body.map_reads(&mut |_, read| {
            if read.value() != whole {
                return Ok(None);
            }
            let shift = |(index, (start, _)): (&Scalar, &(Expr, Expr))| {
                index.as_index().map_or(index.clone(), |it| (it - start).into())
            };
            body.read(local, read.indices.iter().zip(&part).map(shift).collect(), read.default.clone()).map(Some)
        })?;
        let new = body.structured(&old.loops, &shifted, old.schedule)?;
        body.replace(user, new, &mut Vec::new());
    }
    let op = graph.with_body(op, &body, &operands);
    Ok(graph.op(op).results[0])
}

fn inherit_origin(graph: &mut Graph, value: Value, origin: Option<Arc<str>>) {
    if let Some(op) = graph.defining_op(value) {
        graph.attribute_to(op, origin.as_ref());
    }
}

/// Drafts the op that computes one part of what an open op computes.
fn restrict(graph: &mut Graph, op: &Structured, part: &Part) -> Result<Value> {
    let loops = Loop::over(&part.iter().map(|(_, extent)| extent.clone()).collect::<Vec<_>>());
    let positions = loops.iter().zip(part).map(|(it, (start, _))| start + it.position());
    let body = op.body.substitute(&op.loops.iter().cloned().zip(positions).collect::<Vec<_>>())?;
    graph.structured(&loops, &body, op.schedule.clone())
}

/// A part of a tensor that holds all that its users read. An axis is whole unless every read provably stays inside
/// one and the same stretch of it.
fn part_read(graph: &Graph, tensor: Value, users: &[Value]) -> Result<Part> {
    let mut stretches: Vec<Vec<Option<(Expr, Expr)>>> = Vec::new();
    for &user in users {
        let op = graph.open(user)?;
        collect_stretches(&op.body, tensor, &mut op.loops.clone(), &mut stretches);
    }
    let axis_part = |(axis, extent): (usize, &Expr)| {
        let first = stretches.first().and_then(|read| read[axis].clone());
        let shared = first.filter(|first| stretches.iter().all(|read| read[axis].as_ref() == Some(first)));
        let inside = shared.filter(|(low, high)| low.is_nonnegative() && high.is_less_than(extent));
        // The ends may cross if a loop is empty.
        let part = inside.map(|(low, high)| (low.clone(), high - low + Expr::ONE));
        part.filter(|(_, length)| length.is_nonnegative()).unwrap_or_else(|| (Expr::ZERO, extent.clone()))
    };
    Ok(graph.ty(tensor).shape.iter().enumerate().map(axis_part).collect())
}

fn collect_stretches(
    scalar: &Scalar,
    tensor: Value,
    loops: &mut Vec<Loop>,
    found: &mut Vec<Vec<Option<(Expr, Expr)>>>,
) {
    let outer = loops.len();
    match scalar.node() {
        Node::Read(read) if read.value() == tensor => {
            found.push(read.indices.iter().map(|index| index.as_index()?.extremes(loops)).collect());
        }
        Node::Reduce(reduce) => loops.extend(reduce.loops.iter().cloned()),
        _ => {}
    }
    scalar.children().for_each(|child| collect_stretches(child, tensor, loops, found));
    loops.truncate(outer);
}
