//! The actions. Each gives a new value that equals its first argument, or refuses, which fails the match.

use tenon_ir::{Expr, Graph, OpKind, Schedule, Spread, Touch, Type, Value, bail, ensure, transform};

use super::builtins;
use super::control::tentatively;
use super::graph::inputs;
use crate::stop::{Outcome, Stop};
use crate::{Datum, Session};

/// The most vectors that a schedule may work on at once.
const MAX_UNROLL: usize = 16;

builtins! {
    replace(_, old, new) => edit(&old.tensors()?, &new.tensors()?)?,
    expand(session, tensor) => expand(session, tensor.tensor()?)?,
    with_inputs(session, tensor, operands) => with_inputs(session, tensor.tensor()?, &operands.tensors()?)?,
    inline(session, consumer, producer) => act(session, &[consumer, producer], |graph, it| transform::inline(graph, it[0], it[1]))?,
    dispatch(session, root, members) => act(session, &[root, members], |graph, it| transform::wrap_dispatch(graph, it[0], &it[1..]))?,
    global(session, root, members) => act(session, &[root, members], |graph, it| transform::wrap_global(graph, it[0], &it[1..]))?,
    clone_into(session, dispatch, producers) => clone_into(session, dispatch, producers)?,
    tile(session, tensor, sizes) => tile(session, tensor, sizes)?,
    fuse(session, tiles, producer) => act(session, &[tiles, producer], |graph, it| transform::fuse(graph, it[0], it[1]))?,
    merge_tiles(session, tiles) => act(session, &[tiles], |graph, it| transform::with_tiles(graph, it[0], |tiles| tiles.merged = true))?,
    distribute(session, tiles, threads) => distribute(session, tiles, threads.index()?)?,
    vectorize(session, tensor, unroll) => vectorize(session, tensor.tensor()?, Schedule::Vectorize(unrolling(unroll)?))?,
    vectorize_reductions(session, tensor, unroll) => vectorize(session, tensor.tensor()?, Schedule::VectorizeReductions(unrolling(unroll)?))?,
    hint(session, tensor, note) => schedule(session, tensor.tensor()?, Schedule::Hint(note.text()?.clone()))?,
    spread(session, tensor, ways) => spread(session, tensor.tensor()?, ways.list()?)?,
    microkernel(session, tensor, name, settings) => microkernel(session, tensor.tensor()?, name, settings)?,
}

/// Runs an action on the tensors of some arguments, the first of which is a lone tensor.
fn act<T>(
    session: &mut Session,
    arguments: &[&Datum],
    action: impl FnOnce(&mut Graph, &[Value]) -> tenon_ir::Result<T>,
) -> Outcome<T> {
    let mut values = vec![arguments[0].tensor()?];
    for argument in &arguments[1..] {
        values.extend(argument.tensors()?);
    }
    values.iter().try_for_each(|&value| session.look_at(Touch::Operands(value)))?;
    action(&mut session.graph, &values).map_err(Stop::refused)
}

pub(crate) fn edit(old: &[Value], new: &[Value]) -> Outcome<Datum> {
    ensure!(old.len() == new.len(), "{} values cannot be replaced by {}", old.len(), new.len());
    Ok(Datum::Edit(old.iter().copied().zip(new.iter().copied()).collect()))
}

/// What stands for an op's results: the one value, or an edit of them all.
fn all_results(session: &Session, tensor: Value, new: &[Value]) -> Outcome<Datum> {
    match new {
        [only] => Ok((*only).into()),
        _ => edit(session.graph.producer(tensor).map_or(&[], |op| &op.results), new),
    }
}

fn expand(session: &mut Session, tensor: Value) -> Outcome<Datum> {
    let operands = inputs(session, tensor)?;
    let Some(OpKind::Named(named)) = session.graph.kind(tensor).cloned() else {
        return Err(Stop::refused(tenon_ir::Error("a core op has no definition".into())));
    };
    let results = session.expand_named(&named, &operands)?.tensors()?;
    all_results(session, tensor, &results)
}

fn with_inputs(session: &mut Session, tensor: Value, operands: &[Value]) -> Outcome<Datum> {
    let count = inputs(session, tensor)?.len();
    ensure!(operands.len() == count, "the op has {count} inputs, not {}", operands.len());
    let Some(OpKind::Named(named)) = session.graph.kind(tensor).cloned() else {
        return Err(Stop::refused(tenon_ir::Error("a core op is no use of an operator".into())));
    };
    Ok(tentatively(session, |session| session.draft_again(&named, operands))?.tensors()?.into_iter().collect())
}

fn clone_into(session: &mut Session, dispatch: &Datum, producers: &Datum) -> Outcome<Datum> {
    let op = act(session, &[dispatch, producers], |graph, it| transform::clone_into(graph, it[0], &it[1..]))?;
    all_results(session, dispatch.tensor()?, &session.graph.op(op).results)
}

fn tile(session: &mut Session, tensor: &Datum, sizes: &Datum) -> Outcome<Value> {
    let pair = |pair: &Datum| -> Outcome<_> {
        let [axis, size] = pair.list()? else { bail!("expected `[axis, size]`, but found {pair}") };
        Ok((axis.count()?, size.index()?.clone()))
    };
    let sizes = sizes.list()?.iter().map(pair).collect::<Outcome<Vec<_>>>()?;
    act(session, &[tensor], |graph, it| transform::tile(graph, it[0], &sizes))
}

fn distribute(session: &mut Session, tiles: &Datum, threads: &Expr) -> Outcome<Value> {
    // An estimate of work that is too involved to hold must not stop the program from running.
    let threads = if threads.overflowed() { tenon_ir::MAX_EXTENT.into() } else { threads.clone() };
    act(session, &[tiles], |graph, it| transform::with_tiles(graph, it[0], |tiles| tiles.threads = threads))
}

fn unrolling(unroll: &Datum) -> Outcome<u32> {
    ensure!(
        (1..=MAX_UNROLL).contains(&unroll.count()?),
        "the unrolling must be from 1 to {MAX_UNROLL}, but it is {unroll}"
    );
    Ok(unroll.count()? as u32)
}

fn schedule(session: &mut Session, tensor: Value, schedule: Schedule) -> Outcome<Value> {
    session.look_at(Touch::Operands(tensor))?;
    transform::with_schedule(&mut session.graph, tensor, schedule).map_err(Stop::refused)
}

fn spread(session: &mut Session, tensor: Value, ways: &[Datum]) -> Outcome<Value> {
    fn counts<T: TryFrom<Vec<usize>>>(list: &Datum) -> Outcome<T> {
        let counts = list.list()?.iter().map(Datum::count).collect::<Result<Vec<_>, _>>()?;
        Ok(counts.try_into().map_err(|_| list.mismatch("a list of another length"))?)
    }
    let way = |way: &Datum| {
        let [batch, rows, columns, lanes, step, stage, least] = way.list()? else {
            bail!("expected `[batch, rows, columns, lanes, step, stage, least]`, but found {way}")
        };
        let (lanes, step, stage) = (lanes.count()?, step.count()?, stage.count()?);
        let spread = Spread {
            batch: counts(batch)?,
            rows: counts(rows)?,
            columns: counts(columns)?,
            lanes,
            step,
            stage,
            least: counts(least)?,
        };
        Ok(spread.check(session.graph.ty(tensor).rank()).map(|()| spread)?)
    };
    ensure!(!ways.is_empty(), "there must be a way to spread the op");
    let ways = ways.iter().map(way).collect::<Outcome<_>>()?;
    schedule(session, tensor, Schedule::Spread(ways))
}

/// Stored text may ask for vectors where there can be none, and must still open.
fn vectorize(session: &mut Session, tensor: Value, vectors: Schedule) -> Outcome<Value> {
    if session.is_stored_schedule { schedule(session, tensor, vectors) } else { checked(session, tensor, vectors) }
}

fn microkernel(session: &mut Session, tensor: Value, name: &Datum, settings: &Datum) -> Outcome<Value> {
    let settings = settings.list()?.iter().map(Datum::integer).collect::<Result<Vec<_>, _>>()?;
    checked(session, tensor, Schedule::Microkernel(name.text()?.clone(), settings))
}

/// Gives an op a schedule, or refuses if the target cannot honour it.
fn checked(session: &mut Session, tensor: Value, wanted: Schedule) -> Outcome<Value> {
    let operands = inputs(session, tensor)?;
    let Some(OpKind::Structured(op)) = session.graph.kind(tensor) else {
        return Err(Stop::refused(tenon_ir::Error("only a structured op can have this schedule".into())));
    };
    let types: Vec<Type> = operands.iter().map(|&operand| session.graph.ty(operand).clone()).collect();
    session.schedules.check(&wanted, op, &types).map_err(Stop::refused)?;
    schedule(session, tensor, wanted)
}
