//! The values of a program's symbols in one run.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Atom, Error, Expr, Range, Result, Shaped, Symbol, Type, ensure};

/// How many symbols are found by a search. Most programs have no more, and then binding allocates nothing.
const FEW: usize = 8;

/// The values of a program's symbols in one run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bindings {
    values: SmallVec<[(Arc<str>, i64); FEW]>,
    /// The position of each that is not among the first few.
    positions: FxHashMap<Arc<str>, usize>,
}

impl Bindings {
    /// Binds the symbols of some named input types to the shapes of actual tensors, or says which does not fit.
    pub fn of_inputs<'a>(
        declared: impl ExactSizeIterator<Item = (&'a str, &'a Type)>,
        inputs: &[&impl Shaped],
    ) -> Result<Bindings> {
        ensure!(inputs.len() == declared.len(), "there must be {} inputs, not {}", declared.len(), inputs.len());
        let mut bindings = Bindings::default();
        for ((name, ty), tensor) in declared.zip(inputs) {
            let ((dtype, shape), found) = (tensor.form(), || tensor.ty());
            ensure!(ty.dtype == dtype, "input `{name}` must be {ty}, but its element type is {dtype}");
            ensure!(ty.rank() == shape.len(), "input `{name}` must be {ty}, but {} has another rank", found());
            for (extent, &actual) in ty.shape.iter().zip(shape) {
                let actual = actual as i64;
                if let Some(symbol) = extent.as_symbol()
                    && bindings.get(&symbol.name).is_none()
                {
                    ensure!(
                        actual <= symbol.max,
                        "input `{name}` is {}, but {extent} is at most {}",
                        found(),
                        symbol.max
                    );
                    bindings.set(symbol.name.clone(), actual);
                }
                let expected = bindings.evaluate(extent)?;
                let reason = || {
                    if extent.as_constant().is_some() { String::new() } else { format!(" with {extent} = {expected}") }
                };
                ensure!(
                    expected == actual,
                    "input `{name}` must have the shape {ty}{}, but it is {}",
                    reason(),
                    found()
                );
            }
        }
        Ok(bindings)
    }

    /// Gives a symbol its value, unless it has one.
    pub fn set(&mut self, name: Arc<str>, value: i64) {
        if self.values.len() >= FEW {
            self.positions.entry(name.clone()).or_insert(self.values.len());
        }
        self.values.push((name, value));
    }

    /// How many symbols have values.
    pub(crate) fn count(&self) -> usize {
        self.values.len()
    }

    /// Forgets all but the first few.
    pub(crate) fn truncate(&mut self, count: usize) {
        for (name, _) in self.values.drain(count..) {
            self.positions.remove(&name);
        }
    }

    /// The values of only these symbols.
    pub(crate) fn only(&self, names: &[Arc<str>]) -> Bindings {
        let mut kept = Bindings::default();
        for name in names {
            self.get(name).into_iter().for_each(|value| kept.set(name.clone(), value));
        }
        kept
    }

    /// The value of the symbol with this name.
    pub fn get(&self, name: &str) -> Option<i64> {
        let early = self.values.iter().take(FEW).position(|(known, _)| **known == *name);
        Some(self.values[early.or_else(|| self.positions.get(name).copied())?].1)
    }

    /// Some symbols and their values, in words.
    pub fn describe(&self, symbols: &[Symbol]) -> String {
        let values = symbols.iter().filter_map(|Symbol { name, .. }| Some(format!("${name} is {}", self.get(name)?)));
        values.collect::<Vec<_>>().join(" and ")
    }

    /// The value of an atom that is a symbol.
    pub fn lookup(&self, atom: &Atom) -> Option<i64> {
        if let Atom::Symbol(symbol) = atom { self.get(&symbol.name) } else { None }
    }

    /// The value of an expression of symbols.
    pub fn evaluate(&self, expr: &Expr) -> Result<i64> {
        expr.evaluate(&|atom| self.lookup(atom)).ok_or_else(|| Error(format!("the extent `{expr}` is too large")))
    }

    /// The bounds of an expression over all positions of its loops.
    pub fn range(&self, expr: &Expr) -> Range {
        expr.substitute(&|atom| self.lookup(atom).map(Expr::from)).range()
    }

    /// The most that each extent of a type can be, in any tile.
    pub fn largest_shape(&self, ty: &Type) -> Vec<usize> {
        ty.shape.iter().map(|extent| self.range(extent).high.clamp(0, i64::MAX.into()) as usize).collect()
    }

    /// The shape that a type has in this run.
    pub fn shape(&self, ty: &Type) -> Result<Vec<usize>> {
        let extent =
            |expr| usize::try_from(self.evaluate(expr)?).map_err(|_| Error(format!("{ty} has a negative extent")));
        ty.shape.iter().map(extent).collect()
    }
}
