//! Builtins for loops, choices and randomness. Each calls the functions that it is given to draft their ops.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use tenon_ir::{
    Action, Control, DType, Expr, Guard, Loop, MAX_CONTENTS, Scalar, Schedule, Symbol, Type, Value, bail, ensure,
};

use super::builtins;
use crate::stop::{Outcome, Stop};
use crate::{Datum, Session};

builtins! {
    iterate(session, limit, start, states, step) => tentatively(session, |session| iterate(session, limit, start, states, step))?,
    choose(session, condition, yes, no) => choose(session, condition.tensor()?, [yes, no])?,
    random_key(session) => random_key(session)?,
}

/// Makes any failure a refusal that leaves no trace, so that a definition can try another way.
pub(super) fn tentatively<T>(session: &mut Session, work: impl FnOnce(&mut Session) -> Outcome<T>) -> Outcome<T> {
    let (mark, trips) = (session.mark(), session.staging.trips.len());
    work(session).map_err(|stop| {
        session.retreat(mark);
        session.staging.trips.truncate(trips);
        if let Stop::Failed(fault) = stop { Stop::Refused(fault) } else { stop }
    })
}

fn iterate(session: &mut Session, limit: &Datum, start: &Datum, first: &Datum, step: &Datum) -> Outcome<Datum> {
    let (limit, start, first) = (scalar(session, limit)?, scalar(session, start)?, first.tensors()?);
    let (mark, mut varying) = (session.mark(), Vec::new());
    // The body is typed again each time that an extent turns out to change from one trip to the next.
    let (inside, mut body, others) = loop {
        let mut enter = Results::default();
        enter.types.push(Type::new(DType::I64, []));
        for (state, &value) in first.iter().enumerate() {
            let ty = session.graph.ty(value).clone();
            enter.add(session, &ty, |axis| varying.contains(&(state, axis)));
        }
        let label = session.graph.next_value().as_u32();
        let inside = session.control(enter.of(Action::Enter(label)), &[&[limit, start], &first[..]].concat())?;
        session.staging.trips.push(inside[0]);
        let body = session.invoke(step, inside.iter().copied().collect())?;
        session.staging.trips.pop();
        let Some((body, others)) = body.list()?.split_at_checked(inside.len()) else {
            bail!("a trip must give a condition and {} states", first.len())
        };
        let body: Vec<Value> = body.iter().map(|item| scalar(session, item)).collect::<Outcome<_>>()?;
        let known = varying.len();
        for (state, (&old, &new)) in inside[1..].iter().zip(&body[1..]).enumerate() {
            let changed = differing_axes(session, old, new)?.into_iter().map(|axis| (state, axis));
            varying.extend(changed.filter(|it| !varying.contains(it)).collect::<Vec<_>>());
        }
        if varying.len() == known {
            break (inside, body, others.to_vec());
        }
        session.retreat(mark);
    };
    let anchors = session.close(mark);
    let local = defined_by(session, &anchors);
    ensure!(
        anchors.is_empty() || !session.staging.assumptions.unroll,
        "the shapes in this loop vary from trip to trip"
    );

    let mut leave = Results::default();
    for &state in &inside[1..] {
        leave.add_outside(session, &session.graph.ty(state).clone(), &local, |_| false);
    }
    let others: Vec<Emitted> =
        others.iter().map(|other| Emitted::new(session, other, &local)).collect::<Outcome<_>>()?;
    if !others.is_empty() {
        let holds =
            |value| session.graph.contents(value).and_then(|it| it[0].as_number()).is_some_and(|it| it.is_true());
        let planned = session.graph.contents(limit).filter(|_| holds(start) && holds(body[0]));
        let planned = planned.and_then(|it| Some(it[0].as_index()?.greater(&Expr::ZERO)));
        let trips = planned.unwrap_or_else(|| leave.symbol(session));
        for other in &others {
            if let Some((rows, _)) = other.ragged {
                leave.add_outside(session, &session.graph.ty(rows).clone(), &local, |_| false);
                body.push(rows);
            }
            let each = session.graph.ty(other.stacked);
            let stacked = Type::new(each.dtype, [trips.clone()].into_iter().chain(each.shape.iter().cloned()));
            leave.add_outside(session, &stacked, &local, |_| false);
            body.push(other.stacked);
        }
    }
    let results = leave.draft(session, Action::Leave, &[&inside[..1], &body, &anchors].concat())?;
    let mut results = results.list()?.iter().cloned();
    let mut given: Vec<Datum> = results.by_ref().take(first.len()).collect();
    given.extend(others.iter().map(|other| other.result(&mut results)));
    Ok(given.into_iter().collect())
}

/// What a trip gives beside its states.
struct Emitted {
    /// The value itself; or if it is ragged, its extent along the axis that varies.
    stacked: Value,
    /// Whether it is an item of a sequence.
    is_item: bool,
    /// If it is an item that varies along one axis: the item with that axis first, and the axis.
    ragged: Option<(Value, usize)>,
}

impl Emitted {
    fn new(session: &mut Session, given: &Datum, local: &[Symbol]) -> Outcome<Emitted> {
        let Ok([item]) = given.list() else {
            return Ok(Emitted { stacked: scalar(session, given)?, is_item: false, ragged: None });
        };
        let (item, graph) = (item.tensor()?, &mut session.graph);
        let mut shape = graph.ty(item).shape.to_vec();
        let [axis] = Vec::from_iter((0..shape.len()).filter(|&axis| mentions(&shape[axis], local)))[..] else {
            return Ok(Emitted { stacked: item, is_item: true, ragged: None });
        };
        shape[..=axis].rotate_right(1);
        let loops = Loop::over(&shape);
        let mut indices = Vec::from_iter(loops.iter().map(|it| Scalar::from(it.position())));
        indices[..=axis].rotate_left(1);
        let rows = graph.structured(&loops, &graph.read(item, indices, None)?, Schedule::Plain)?;
        Ok(Emitted {
            stacked: session.scalar_literal(shape[0].clone().into())?,
            is_item: true,
            ragged: Some((rows, axis)),
        })
    }

    /// Takes its share of the loop's results.
    fn result(&self, results: &mut impl Iterator<Item = Datum>) -> Datum {
        match self.ragged {
            Some((_, axis)) => results.take(2).chain([axis.into()]).collect(),
            None if self.is_item => results.take(1).collect(),
            None => results.next().into(),
        }
    }
}

/// Only the branch that is taken is typed if the condition is known or is an option of the model, or if the two do
/// not go together.
fn choose(session: &mut Session, condition: Value, branches: [&Datum; 2]) -> Outcome<Datum> {
    let ty = session.graph.ty(condition).clone();
    let is_one = session.equal(&ty.count().into(), &Expr::ONE.into()).and_then(|it| session.assume(&it))?;
    ensure!(ty.dtype == DType::Bool && is_one, "a condition must be one bool, but it is {ty}");
    if session.graph.contents(condition).is_none()
        && !(session.defining && is_option(session, condition))
        && let Ok(results) = tentatively(session, |session| choose_at_run_time(session, condition, branches))
    {
        return Ok(results);
    }
    let known = session.required(condition)?;
    let holds = session.graph.contents(known).and_then(|it| it[0].as_number()).is_some_and(|it| it.is_true());
    session.invoke(branches[usize::from(!holds)], Datum::List([].into()))
}

fn choose_at_run_time(session: &mut Session, condition: Value, branches: [&Datum; 2]) -> Outcome<Datum> {
    let mut branch = |function| {
        let mark = session.mark();
        let results = session.invoke(function, Datum::List([].into()))?.tensors()?;
        Ok::<_, Stop>((results, session.close(mark)))
    };
    let ((yes, yes_anchors), (no, no_anchors)) = (branch(branches[0])?, branch(branches[1])?);
    ensure!(yes.len() == no.len(), "the branches give {} and {} values", yes.len(), no.len());
    let (local, mut results) = (defined_by(session, &[&yes_anchors[..], &no_anchors].concat()), Results::default());
    for (&a, &b) in yes.iter().zip(&no) {
        let differing = differing_axes(session, a, b)?;
        results.add_outside(session, &session.graph.ty(a).clone(), &local, |axis| differing.contains(&axis));
    }
    let (condition, action) = (session.graph.reshape(condition, &[])?, Action::Choose(yes.len() + yes_anchors.len()));
    results.draft(session, action, &[vec![condition], yes, yes_anchors, no, no_anchors].concat())
}

/// Whether a value follows from small inputs, such as a flag that says whether there is a cache.
fn is_option(session: &Session, value: Value) -> bool {
    let (graph, mut inputs, mut data) = (&session.graph, false, false);
    graph.postorder(&[value], |it| {
        let unknown = graph.contents(it).is_none();
        inputs |= graph.kind(it).is_none();
        data |= unknown && graph.ty(it).count().range().high > MAX_CONTENTS as i128;
        data |= graph.kind(it).is_some_and(|kind| kind.control().is_some());
        Some(it).filter(|_| unknown && !data)
    });
    inputs && !data
}

/// The seed, a number that differs for each use, and the trip's number in each loop around.
fn random_key(session: &mut Session) -> Outcome<Datum> {
    let types = vec![Type::new(DType::I64, [Expr::constant(2)])];
    let seed = session.control(Control { action: Action::Seed, types, defines: Vec::new() }, &[])?[0];
    let own = FxBuildHasher.hash_one(session.fresh_name("")) as i64;
    Ok([seed.into(), own.into()].into_iter().chain(session.staging.trips.iter().map(|&it| Datum::from(it))).collect())
}

/// A tensor, or a number as one.
fn scalar(session: &mut Session, value: &Datum) -> Outcome<Value> {
    value.tensor().or_else(|_| session.scalar_literal(value.scalar(None)?))
}

fn differing_axes(session: &Session, a: Value, b: Value) -> Outcome<Vec<usize>> {
    let (a, b) = (session.graph.ty(a), session.graph.ty(b));
    if (a.dtype, a.rank()) != (b.dtype, b.rank()) {
        bail!("one value is both {a} and {b}");
    }
    Ok((0..a.rank()).filter(|&axis| a.shape[axis] != b.shape[axis]).collect())
}

fn defined_by(session: &Session, anchors: &[Value]) -> Vec<Symbol> {
    let controls = anchors.iter().filter_map(|&anchor| session.graph.kind(anchor)?.control());
    controls.flat_map(|control| control.defines.iter().cloned()).collect()
}

fn mentions(extent: &Expr, symbols: &[Symbol]) -> bool {
    extent.symbols().iter().any(|symbol| symbols.contains(symbol))
}

/// The types of a control op's results, and the symbols that it defines.
#[derive(Default)]
struct Results {
    types: Vec<Type>,
    defines: Vec<Symbol>,
    /// The symbols that are assumed to be constants.
    fixed: Vec<(Symbol, Expr)>,
}

impl Results {
    fn symbol(&mut self, session: &mut Session) -> Expr {
        let (name, answer) = session.fresh_symbol();
        let symbol = Symbol::extent(name);
        self.fixed.extend(answer.map(|answer| (symbol.clone(), Expr::constant(answer.get(0).to_i128() as i64))));
        self.defines.push_mut(symbol).clone().into()
    }

    /// Adds a type with new symbols on some axes.
    fn add(&mut self, session: &mut Session, ty: &Type, is_new: impl Fn(usize) -> bool) {
        let extent = |(axis, old): (usize, &Expr)| if is_new(axis) { self.symbol(session) } else { old.clone() };
        let ty = Type::new(ty.dtype, ty.shape.iter().enumerate().map(extent));
        self.types.push(ty);
    }

    /// The same, and also where an extent mentions a symbol that is local to the loop or branch.
    fn add_outside(&mut self, session: &mut Session, ty: &Type, local: &[Symbol], is_new: impl Fn(usize) -> bool) {
        self.add(session, ty, |axis| is_new(axis) || mentions(&ty.shape[axis], local));
    }

    fn of(&self, action: Action) -> Control {
        Control { action, types: self.types.clone(), defines: self.defines.clone() }
    }

    /// Drafts the op, and returns its results with the constants in place of their symbols.
    fn draft(self, session: &mut Session, action: Action, operands: &[Value]) -> Outcome<Datum> {
        let results = session.control(self.of(action), operands)?;
        if self.fixed.is_empty() {
            return Ok(results.into_iter().collect());
        }
        self.fixed.iter().for_each(|(symbol, it)| session.guards.add(Guard::Equal(symbol.clone().into(), it.clone())));
        let fixed = |extent: &Expr| {
            self.fixed.iter().find(|(symbol, _)| extent.as_symbol() == Some(symbol)).map_or(extent, |it| &it.1).clone()
        };
        let view = |(result, ty): (Value, &Type)| {
            Ok(session.graph.reshape(result, &ty.shape.iter().map(fixed).collect::<Vec<_>>())?)
        };
        Ok(results.into_iter().zip(&self.types).map(view).collect::<Outcome<Vec<_>>>()?.into_iter().collect())
    }
}
