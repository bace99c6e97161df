//! Builtins for extents, loops and scalar expressions.

use tenon_ir::{DType, Expr, Loop, Node, Number, Scalar, bail, ensure};

use super::builtins;
use crate::stop::{Outcome, Stop};
use crate::{Datum, Session};

builtins! {
    known(_, condition) => condition.holds()?,
    assume(session, condition) => session.guess(condition)?,
    hope(session, condition) => session.hope(condition)?,
    abbreviated(session, index, most) => session.abbreviated(index.index()?, most.count()?)?,
    can_guard(session) => session.can_guard(),
    broadcast_extent(_, a, b) => Some(a.index()?.broadcast(b.index()?)).filter(|extent| !extent.overflowed()),
    is_static(_, index) => index.index()?.as_constant().is_some(),
    operation(_, index) => {
        index.index()?.operation().map(|(name, a, b)| Datum::from_iter([Datum::from(name), a.into(), b.into()]))
    },
    required_constant(_, index) => index.integer()?,
    upper_bound(_, index) => index.index()?.range().high.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
    extent(_, position) => loop_at(position)?.map_or(Expr::ONE, |it| it.extent.clone()),
    uses(_, value, position) => loop_at(position)?.map_or(Ok(false), |it| uses(value, it))?,
    stride(_, index, position) => loop_at(position)?.map_or(Some(Expr::ZERO), |it| index.index().ok()?.stride(it)),
    substitute(_, value, loops, positions) => substitute(value, loops.list()?, positions.indices()?)?,
    size(_, value) => value.scalar(None)?.size() as usize,
    parts(session, value) => parts(session, value, |_| true)?,
    reads(session, value) => parts(session, value, |part| part.as_read().is_some())?,
    reductions(session, value) => parts(session, value, |part| matches!(part.node(), Node::Reduce(_)))?,
    rewrite(session, value, change) => rewrite(session, &value.scalar(None)?, change)?,
    cast(session, value, dtype) => session.cast(value, dtype.dtype()?)?,
    lowest(_, dtype) => Scalar::from(Number::lowest(dtype.dtype()?)),
    highest(_, dtype) => Scalar::from(Number::highest(dtype.dtype()?)),
    is_float(_, dtype) => dtype.dtype()?.is_float(),
    numbered_type(_, code) => DType::from_onnx_code(code.integer()?),
    bit_width(_, dtype) => dtype.dtype()?.bits(),
    width(_, dtype) => dtype.dtype()?.size(),
}

/// The loop whose position this is; `None` for a loop of one trip, whose position is zero.
fn loop_at(position: &Datum) -> Outcome<Option<&Loop>> {
    let index = position.index()?;
    ensure!(index.as_loop().is_some() || *index == Expr::ZERO, "expected a loop, but found {index}");
    Ok(index.as_loop())
}

fn uses(value: &Datum, target: &Loop) -> Outcome<bool> {
    match value {
        Datum::Index(index) => Ok(index.uses(target)),
        Datum::List(items) => items.iter().try_fold(false, |found, item| Ok(found || uses(item, target)?)),
        _ => Ok(value.scalar(None)?.uses(target)),
    }
}

fn substitute(value: &Datum, loops: &[Datum], positions: Vec<Expr>) -> Outcome<Scalar> {
    ensure!(loops.len() == positions.len(), "{} loops are given {} positions", loops.len(), positions.len());
    let mut pairs = Vec::new();
    for (old, new) in loops.iter().zip(positions) {
        pairs.extend(loop_at(old)?.map(|old| (old.clone(), new)));
    }
    Ok(value.scalar(None)?.substitute(&pairs)?)
}

/// The expressions inside a scalar that are not plain indices, parents first.
fn parts(session: &mut Session, value: &Datum, wanted: fn(&Scalar) -> bool) -> Outcome<Datum> {
    let (scalar, mut found) = (value.scalar(None)?, Vec::new());
    session.burn(scalar.size() as usize)?;
    scalar.walk(&mut |part| found.extend((part.as_index().is_none() && wanted(part)).then(|| part.clone())));
    Ok(found.into_iter().collect())
}

/// Replaces each outermost part for which `change` gives something other than `none`.
fn rewrite(session: &mut Session, scalar: &Scalar, change: &Datum) -> Outcome<Scalar> {
    if scalar.as_index().is_some() {
        return Ok(scalar.clone());
    }
    match session.invoke(change, scalar.clone().into())? {
        Datum::None => scalar.map_children::<Stop>(|child| rewrite(session, child, change)),
        new => match new.scalar(Some(scalar.dtype()))? {
            new if new.dtype() == scalar.dtype() => Ok(new),
            new => bail!("a part of type {} cannot be rewritten to {}", scalar.dtype(), new.dtype()),
        },
    }
}
