//! Putting ops into dispatches and globals. The originals stay for as long as something else uses them.

use rustc_hash::FxHashSet;

use crate::{Graph, Op, OpKind, Region, Result, Value, bail, ensure};

/// A dispatch that computes `root` with its own copy of each of `members`.
pub fn wrap_dispatch(graph: &mut Graph, root: Value, members: &[Value]) -> Result<Value> {
    let (region, captures) = enclose(graph, root, members)?;
    let op = graph.region_op(OpKind::Dispatch(region), &captures);
    Ok(graph.op(op).results[0])
}

/// A global that computes `root` at load, with its own copy of each of `members`. Whatever else they read must be a
/// constant, or have become a global by the time that the step ends.
pub fn wrap_global(graph: &mut Graph, root: Value, members: &[Value]) -> Result<Value> {
    let (region, captures) = enclose(graph, root, members)?;
    crate::verify::check_load_time(&region)?;
    ensure!(captures.iter().all(|&it| graph.defining_op(it).is_some()), "a global cannot read an input");
    let op = graph.region_op(OpKind::Global(region), &captures);
    Ok(graph.op(op).results[0])
}

/// The dispatch that gives `value`, with its own copy of each of `producers`.
pub fn clone_into(graph: &mut Graph, value: Value, producers: &[Value]) -> Result<Op> {
    let Some(OpKind::Dispatch(region)) = graph.kind(value).cloned() else { bail!("expected a dispatch") };
    let operands = graph.operands(value).to_vec();
    ensure!(operands.iter().any(|operand| producers.contains(operand)), "the dispatch reads none of the producers");
    let producers = members(graph, producers)?;
    let outputs = graph.splice(&region, &operands);
    let spliced = graph.postorder(&outputs, |it| Some(it).filter(|it| !operands.contains(it)));
    let spliced: FxHashSet<Op> = spliced.into_iter().collect();
    let inside = |it| graph.defining_op(it).is_some_and(|op| spliced.contains(&op) || producers.contains(&op));
    let (region, captures) = graph.extract(&outputs, graph.tile_loops.clone(), inside);
    Ok(graph.region_op(OpKind::Dispatch(region), &captures))
}

fn enclose(graph: &Graph, root: Value, others: &[Value]) -> Result<(Region, Vec<Value>)> {
    let inside = members(graph, &[others, &[root]].concat())?;
    let is_member = |value| graph.defining_op(value).is_some_and(|op| inside.contains(&op));
    Ok(graph.extract(&[root], graph.tile_loops.clone(), is_member))
}

fn members(graph: &Graph, values: &[Value]) -> Result<FxHashSet<Op>> {
    let member = |&value: &Value| match (graph.defining_op(value), graph.kind(value)) {
        (_, Some(OpKind::Global(_))) => bail!("a global cannot go into a region"),
        (_, Some(OpKind::Control(_))) => bail!("a control op cannot go into a region"),
        (Some(op), _) => Ok(op),
        (None, _) => bail!("an input cannot go into a region"),
    };
    values.iter().map(member).collect()
}
