//! The functions that Rust supplies. Each is a general mechanism; docs/language.md describes them all.

mod actions;
mod chance;
mod control;
mod graph;
mod lists;
mod scalars;
mod tensors;
mod weights;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

pub(crate) use actions::edit;
pub(crate) use tensors::reshape;

use crate::stop::Outcome;
use crate::{Datum, Session};

/// A function that Rust supplies. `run` is given exactly `arity` arguments.
pub struct Builtin {
    pub name: &'static str,
    pub arity: usize,
    pub run: fn(&mut Session, &[Datum]) -> Outcome<Datum>,
}

/// Declares `BUILTINS` from entries of the form `name(session, arguments..) => result`.
macro_rules! builtins {
    ($($name:ident($session:pat $(, $argument:ident)*) => $result:expr,)*) => {
        pub(super) const BUILTINS: &[super::Builtin] = &[$(super::Builtin {
            name: stringify!($name),
            arity: <[&str]>::len(&[$(stringify!($argument)),*]),
            run: |$session, arguments| {
                let [$($argument),*] = arguments else { unreachable!("the caller counts the arguments") };
                Ok(crate::Datum::from($result))
            },
        },)*];
    };
}
use builtins;

struct Table {
    all: Vec<&'static Builtin>,
    by_name: FxHashMap<&'static str, Vec<usize>>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let groups = [
        lists::BUILTINS,
        scalars::BUILTINS,
        tensors::BUILTINS,
        control::BUILTINS,
        graph::BUILTINS,
        weights::BUILTINS,
        actions::BUILTINS,
        chance::BUILTINS,
    ];
    let mut table = Table { all: groups.into_iter().flatten().collect(), by_name: FxHashMap::default() };
    table.all.iter().enumerate().for_each(|(id, builtin)| table.by_name.entry(builtin.name).or_default().push(id));
    table
});

/// The position and arity of the builtin with this name, preferring one that takes `count` arguments.
pub fn find(name: &str, count: Option<usize>) -> Option<(usize, usize)> {
    let candidates = TABLE.by_name.get(name)?.iter().map(|&id| (id, get(id).arity));
    candidates.min_by_key(|(_, arity)| Some(*arity) != count)
}

pub fn get(id: usize) -> &'static Builtin {
    TABLE.all[id]
}

/// The name of every builtin function.
pub fn builtin_names() -> impl Iterator<Item = &'static str> {
    TABLE.all.iter().map(|builtin| builtin.name)
}
