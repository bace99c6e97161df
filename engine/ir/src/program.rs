//! A whole program: a graph, the names of its inputs and outputs, and what it assumes of their shapes.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Atom, Error, Expr, Graph, Result, Symbol, Tensor, Type, ensure};

/// A graph with its interface.
#[derive(Debug, Clone, Default)]
pub struct Program {
    /// The ops.
    pub graph: Graph,
    /// The name of each input.
    pub input_names: Vec<String>,
    /// The name of each output.
    pub output_names: Vec<String>,
    /// What was assumed while typing. The program may run only on inputs for which all hold.
    pub guards: Vec<Guard>,
}

/// An assumption about extents.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Guard {
    /// The two are equal.
    Equal(Expr, Expr),
    /// The first is no greater than the second.
    AtMost(Expr, Expr),
}

/// The values of a program's symbols in one run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bindings(SmallVec<[(Arc<str>, i64); 4]>);

impl Program {
    /// The type of each input.
    pub fn input_types(&self) -> impl Iterator<Item = &Type> {
        self.graph.inputs().iter().map(|&input| self.graph.ty(input))
    }

    /// The symbols, in the order that they first appear among the inputs' extents.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        for extent in self.input_types().flat_map(|ty| ty.shape.iter()) {
            if let Some(Atom::Symbol(symbol)) = extent.as_atom()
                && !symbols.contains(symbol)
            {
                symbols.push(symbol.clone());
            }
        }
        symbols
    }
}

impl Guard {
    /// Whether it holds for these values of the symbols.
    pub fn holds(&self, bindings: &Bindings) -> bool {
        let (Guard::Equal(a, b) | Guard::AtMost(a, b)) = self;
        let (Ok(a), Ok(b)) = (bindings.evaluate(a), bindings.evaluate(b)) else { return false };
        if matches!(self, Guard::Equal(..)) { a == b } else { a <= b }
    }
}

impl std::fmt::Display for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Guard::Equal(a, b) => write!(f, "{a} == {b}"),
            Guard::AtMost(a, b) => write!(f, "{a} <= {b}"),
        }
    }
}

impl Bindings {
    /// Binds the symbols of some named input types to the shapes of actual tensors, or says which does not fit.
    pub fn of_inputs<'a>(declared: impl IntoIterator<Item = (&'a str, &'a Type)>, inputs: &[&Tensor]) -> Result<Bindings> {
        let mut bindings = Bindings::default();
        for ((name, ty), tensor) in declared.into_iter().zip(inputs) {
            let found = || tensor.ty();
            ensure!(ty.dtype == tensor.dtype(), "input `{name}` must be {ty}, but its element type is {}", tensor.dtype());
            ensure!(ty.rank() == tensor.shape().len(), "input `{name}` must be {ty}, but {} has another rank", found());
            for (extent, &actual) in ty.shape.iter().zip(tensor.shape()) {
                let actual = actual as i64;
                if let Some(Atom::Symbol(symbol)) = extent.as_atom()
                    && bindings.get(&symbol.name).is_none()
                {
                    ensure!(actual <= symbol.max, "input `{name}` is {}, but {extent} is at most {}", found(), symbol.max);
                    bindings.set(symbol.name.clone(), actual);
                }
                let expected = bindings.evaluate(extent)?;
                let reason = || if extent.as_constant().is_some() { String::new() } else { format!(" with {extent} = {expected}") };
                ensure!(expected == actual, "input `{name}` must have the shape {ty}{}, but it is {}", reason(), found());
            }
        }
        Ok(bindings)
    }

    /// Gives a symbol its value.
    pub fn set(&mut self, name: Arc<str>, value: i64) {
        self.0.push((name, value));
    }

    /// The value of the symbol with this name.
    pub fn get(&self, name: &str) -> Option<i64> {
        self.0.iter().find(|(known, _)| **known == *name).map(|(_, value)| *value)
    }

    /// The value of an atom that is a symbol.
    pub fn lookup(&self, atom: &Atom) -> Option<i64> {
        if let Atom::Symbol(symbol) = atom { self.get(&symbol.name) } else { None }
    }

    /// The value of an expression of symbols.
    pub fn evaluate(&self, expr: &Expr) -> Result<i64> {
        expr.evaluate(&|atom| self.lookup(atom)).ok_or_else(|| Error(format!("the extent `{expr}` is too large")))
    }

    /// The shape that a type has in this run.
    pub fn shape(&self, ty: &Type) -> Result<Vec<usize>> {
        let extent = |expr| usize::try_from(self.evaluate(expr)?).map_err(|_| Error(format!("{ty} has a negative extent")));
        ty.shape.iter().map(extent).collect()
    }
}
