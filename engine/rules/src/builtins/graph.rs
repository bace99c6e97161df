//! Builtins that look at the graph. Each records what it saw, so that an edit there has the rule tried again.

use smallvec::SmallVec;
use tenon_ir::{Definition, Expr, Op, OpKind, Primitive, Schedule, Touch, Value, bail, ensure};

use super::builtins;
use crate::stop::Outcome;
use crate::twins::is_small_constant;
use crate::{Datum, Session};

builtins! {
    name(session, tensor) => name(session, tensor.tensor()?)?,
    inputs(session, tensor) => inputs(session, tensor.tensor()?)?.iter().copied().collect::<Datum>(),
    results(session, tensor) => results(session, tensor.tensor()?)?,
    users(session, tensor) => users(session, tensor.tensor()?)?.iter().map(|&op| session.graph.op(op).results[0]).collect::<Datum>(),
    use_count(session, tensor) => used(session, tensor.tensor()?).map(|it| session.graph.use_count(it))?,
    is_output(session, tensor) => used(session, tensor.tensor()?).map(|it| session.graph.is_output(it))?,
    upstream(session, tensor, follow) => upstream(session, tensor.tensor()?, follow)?,
    twin(session, tensor) => twin(session, tensor.tensor()?)?,
    loops(session, tensor) => session.open(tensor.tensor()?)?[0].clone(),
    body(session, tensor) => session.open(tensor.tensor()?)?[1].clone(),
    is_scheduled(session, tensor) => !matches!(schedule(session, tensor.tensor()?), Schedule::Plain | Schedule::Hint(_)),
    hint(session, tensor) => if let Schedule::Hint(note) = schedule(session, tensor.tensor()?) { Datum::Text(note.clone()) } else { Datum::None },
    tile_counts(session, tensor) => tile_counts(session, tensor.tensor()?)?,
    combiner(session, tensor) => combiner(session, tensor.tensor()?)?,
    has_symbols(session, tensor) => !session.graph.is_static(tensor.tensor()?),
    input_with(session, extent) => input_with(session, extent.index()?)?,
    values(session) => values(session)?,
    region(session) => session.region,
}

fn name(session: &mut Session, tensor: Value) -> Outcome<Datum> {
    session.may_see_graph()?;
    let name = match session.graph.kind(tensor) {
        Some(OpKind::Named(named)) => return Ok(Datum::Text(named.name.clone())),
        other => other.map_or("input", OpKind::name),
    };
    let known = session.core_names.iter().find(|known| ***known == *name).cloned();
    Ok(Datum::Text(known.unwrap_or_else(|| session.core_names.push_mut(name.into()).clone())))
}

pub(super) fn inputs(session: &mut Session, tensor: Value) -> Outcome<SmallVec<[Value; 4]>> {
    session.look_at(Touch::Operands(tensor))?;
    Ok(session.graph.operands(tensor).into())
}

fn results(session: &mut Session, tensor: Value) -> Outcome<Datum> {
    session.look_at(Touch::Operands(tensor))?;
    Ok(session.graph.producer(tensor).map_or(&[tensor][..], |op| &op.results).iter().copied().collect())
}

fn used(session: &mut Session, tensor: Value) -> Outcome<Value> {
    session.look_at(Touch::Users(tensor)).map(|()| tensor)
}

fn users(session: &mut Session, tensor: Value) -> Outcome<SmallVec<[Op; 4]>> {
    let users = used(session, tensor).map(|it| session.graph.users(it))?;
    session.burn(users.len()).map(|()| users)
}

/// The values above a tensor that can be reached through values for which `follow` holds, nearest first.
fn upstream(session: &mut Session, tensor: Value, follow: &Datum) -> Outcome<Datum> {
    let (mut found, mut seen, mut next) = (vec![tensor], rustc_hash::FxHashSet::default(), 0);
    while let Some(&value) = found.get(next) {
        for operand in inputs(session, value)? {
            if seen.insert(operand) && session.invoke(follow, operand.into())?.holds()? {
                found.push(operand);
            }
        }
        next += 1;
    }
    Ok(found.into_iter().skip(1).collect())
}

/// The same result of an older op that does the same thing to the same operands, or to equal small constants.
fn twin(session: &mut Session, tensor: Value) -> Outcome<Option<Value>> {
    let (operands, graph) = (inputs(session, tensor)?, &session.graph);
    let rarest = operands.iter().copied().min_by_key(|&it| (is_small_constant(graph, it), graph.use_count(it)));
    let (Some(rarest), Definition::Result(op, position)) = (rarest, session.graph.definition(tensor)) else {
        return Ok(None);
    };
    if used(session, rarest).map(|it| session.graph.use_count(it))? == 1 {
        return Ok(None);
    }
    let older = session.memory.twins.older(&session.graph, op, rarest);
    Ok(older.map(|older| session.graph.op(older).results[position]))
}

fn schedule<'s>(session: &'s Session, tensor: Value) -> &'s Schedule {
    if let Some(OpKind::Structured(op)) = session.graph.kind(tensor) { &op.schedule } else { &Schedule::Plain }
}

fn combiner(session: &Session, tensor: Value) -> Outcome<Option<&'static str>> {
    session.may_see_graph()?;
    match session.graph.kind(tensor) {
        Some(OpKind::Primitive(Primitive::Scan(function))) => Ok(Some(function.name())),
        Some(OpKind::Primitive(Primitive::Scatter(function))) => Ok(function.map(|it| it.name())),
        _ => bail!("expected a scan or a scatter"),
    }
}

fn tile_counts(session: &mut Session, tensor: Value) -> Outcome<Datum> {
    session.look_at(Touch::Operands(tensor))?;
    let Some(OpKind::Tiles(tiles)) = session.graph.kind(tensor) else { bail!("expected tiles") };
    Ok(tiles.loops.iter().map(|it| it.counter.extent.clone()).collect())
}

/// The first input that has an extent, and its axis.
fn input_with(session: &Session, extent: &Expr) -> Outcome<Option<Datum>> {
    session.may_see_graph()?;
    let axis = |input| session.graph.ty(input).shape.iter().position(|it| it == extent);
    Ok(session
        .graph
        .inputs()
        .iter()
        .find_map(|&input| Some([input.into(), Datum::from(axis(input)?)].into_iter().collect())))
}

/// Every result of the graph at hand, in the order that they are computed.
fn values(session: &mut Session) -> Outcome<Datum> {
    ensure!(session.memory.asker.is_none() && !session.defining, "`values` needs a step with `snapshot = true`");
    let order = session.graph.order();
    session.burn(order.len())?;
    Ok(order.into_iter().flat_map(|op| session.graph.op(op).results.clone()).collect())
}
