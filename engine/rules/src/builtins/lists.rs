//! Builtins for lists and strings.

use rustc_hash::FxHashSet;
use tenon_ir::{Function, bail, ensure};

use super::builtins;
use crate::stop::Outcome;
use crate::{Datum, Session};

builtins! {
    len(_, list) => list.list()?.len(),
    range(session, end) => range(session, 0, end.integer()?)?,
    range(session, start, end) => range(session, start.integer()?, end.integer()?)?,
    take(session, list, count) => copy(session, split(list, count)?.0)?,
    drop(session, list, count) => copy(session, split(list, count)?.1)?,
    zip(session, left, right) => zip(session, left.list()?, right.list()?)?,
    position(_, list, item) => list.list()?.iter().position(|other| other == item),
    unique(session, list) => unique(session, list.list()?)?,
    sort_by(session, list, key) => sort_by(session, list.list()?, key)?,
    sum(session, list) => session.fold(Function::Add, 0_i64.into(), list.list()?)?,
    prod(session, list) => session.fold(Function::Mul, 1_i64.into(), list.list()?)?,
    min(session, list) => extreme(session, Function::Min, list.list()?)?,
    max(session, list) => extreme(session, Function::Max, list.list()?)?,
    starts_with(_, text, start) => text.text()?.starts_with(&**start.text()?),
    contains(_, text, part) => text.text()?.contains(&**part.text()?),
    characters(_, text) => text.text()?.chars().map(|it| Datum::Text(it.to_string().into())).collect::<Datum>(),
    sort_of(_, value) => value.sort(),
}

fn range(session: &mut Session, start: i64, end: i64) -> Outcome<Datum> {
    session.burn(end.saturating_sub(start).max(0) as usize)?;
    Ok((start..end).collect())
}

/// A list cut after `count` items; a negative count is from the end.
fn split<'a>(list: &'a Datum, count: &Datum) -> Outcome<(&'a [Datum], &'a [Datum])> {
    let (items, count) = (list.list()?, count.integer()?);
    let cut = usize::try_from(if count < 0 { count + items.len() as i64 } else { count });
    let Some(halves) = cut.ok().and_then(|cut| items.split_at_checked(cut)) else {
        bail!("{list} cannot be cut at {count}")
    };
    Ok(halves)
}

fn copy(session: &mut Session, items: &[Datum]) -> Outcome<Datum> {
    session.burn(items.len())?;
    Ok(Datum::List(items.into()))
}

fn zip(session: &mut Session, left: &[Datum], right: &[Datum]) -> Outcome<Datum> {
    ensure!(left.len() == right.len(), "lists of {} and {} items cannot be zipped", left.len(), right.len());
    session.burn(left.len())?;
    Ok(left.iter().zip(right).map(|(a, b)| Datum::from_iter([a.clone(), b.clone()])).collect())
}

fn unique(session: &mut Session, items: &[Datum]) -> Outcome<Datum> {
    session.burn(items.len())?;
    let mut seen = FxHashSet::default();
    Ok(items.iter().filter(|item| seen.insert(*item)).cloned().collect())
}

fn sort_by(session: &mut Session, items: &[Datum], key: &Datum) -> Outcome<Datum> {
    let keyed = items.iter().map(|item| Ok((session.invoke(key, item.clone())?.integer()?, item.clone())));
    let mut keyed = keyed.collect::<Outcome<Vec<_>>>()?;
    keyed.sort_by_key(|(key, _)| *key);
    Ok(keyed.into_iter().map(|(_, item)| item).collect())
}

fn extreme(session: &mut Session, function: Function, items: &[Datum]) -> Outcome<Datum> {
    let Some((first, rest)) = items.split_first() else { bail!("an empty list has no {}", function.name()) };
    session.fold(function, first.clone(), rest)
}
