//! A whole program: a graph, the names of its inputs and outputs, and what it assumes of their shapes.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Atom, Error, Expr, Graph, Range, Result, Shaped, Symbol, Type, Value, ensure};

/// A graph with its interface.
#[derive(Debug, Clone, Default)]
pub struct Program {
    /// The ops.
    pub graph: Graph,
    /// The name of each input.
    pub input_names: Vec<String>,
    /// The name of each output. The graph may have more: [anchors](crate::Action), which are computed first.
    pub output_names: Vec<String>,
    /// What was assumed while typing. The program may run only on inputs for which all hold.
    pub guards: Vec<Guard>,
    /// The modules that the model's nodes were exported from, as far as its file says.
    pub modules: Modules,
}

/// For the name of a node, the paths of the modules around it, outermost first.
pub type Modules = Arc<rustc_hash::FxHashMap<Arc<str>, Vec<String>>>;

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
    pub fn input_types(&self) -> impl ExactSizeIterator<Item = &Type> {
        self.graph.inputs().iter().map(|&input| self.graph.ty(input))
    }

    /// The type of each output.
    pub fn output_types(&self) -> impl Iterator<Item = &Type> {
        self.outputs_and_anchors().0.iter().map(|&output| self.graph.ty(output))
    }

    /// The values that the program gives, and its anchors.
    pub fn outputs_and_anchors(&self) -> (&[Value], &[Value]) {
        self.graph.outputs().split_at(self.output_names.len())
    }

    /// A copy with the inputs, names and guards, but no ops.
    pub fn interface(&self) -> Program {
        let mut graph = Graph::default();
        self.input_types().for_each(|ty| _ = graph.add_input(ty.clone()));
        Program {
            graph,
            input_names: self.input_names.clone(),
            output_names: self.output_names.clone(),
            guards: self.guards.clone(),
            modules: Modules::default(),
        }
    }

    /// The symbols of the inputs, in the order that they first appear.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        for extent in self.input_types().flat_map(|ty| ty.shape.iter()) {
            if let Some(symbol) = extent.as_symbol()
                && !symbols.contains(symbol)
            {
                symbols.push(symbol.clone());
            }
        }
        symbols
    }

    /// The symbols of the inputs, and then those that control ops define.
    pub fn all_symbols(&self) -> Vec<Symbol> {
        let defined = self.graph.controls().flat_map(|(_, control)| control.defines.iter().cloned());
        self.symbols().into_iter().chain(defined).collect()
    }

    /// Input types that make some guards hold by construction, by merging, fixing or bounding symbols; `None` if no
    /// guard can be solved that way. Typing the model again with them leaves simpler extents.
    pub fn refined_input_types(&self) -> Option<Vec<Type>> {
        let mut types: Vec<Type> = self.input_types().cloned().collect();
        let mut guards = self.guards.clone();
        let order = self.symbols();
        guards.retain(|guard| guard.symbols().iter().all(|symbol| order.contains(symbol)));
        for position in 0..guards.len() {
            let Some((symbol, value)) = guards[position].solve(&order) else { continue };
            let replace = |atom: &Atom| matches!(atom, Atom::Symbol(it) if *it == symbol).then(|| value.clone());
            for ty in &mut types {
                *ty = Type::new(ty.dtype, ty.shape.iter().map(|extent| extent.substitute(&replace)));
            }
            for Guard::Equal(a, b) | Guard::AtMost(a, b) in &mut guards[position..] {
                (*a, *b) = (a.substitute(&replace), b.substitute(&replace));
            }
        }
        (!types.iter().eq(self.input_types())).then_some(types)
    }

    /// Binds the symbols to the shapes of some inputs, and checks the guards that this decides.
    pub fn bind(&self, inputs: &[&impl Shaped]) -> Result<Bindings> {
        let bindings =
            Bindings::of_inputs(self.input_names.iter().map(String::as_str).zip(self.input_types()), inputs)?;
        match self.guards.iter().find(|guard| guard.fails(&bindings)) {
            Some(guard) => Err(Error(format!("the shapes of the inputs must satisfy `{guard}`"))),
            None => Ok(bindings),
        }
    }
}

impl Graph {
    /// A program of some values and all that they depend on. Its inputs are `x0` and so on, and its outputs `y0`.
    pub fn excerpt(&self, values: &[Value]) -> Program {
        let graph = Graph::clone(&self.extract(values, Vec::new(), |_| true).0);
        let names = |stem: &str, count: usize| (0..count).map(|number| format!("{stem}{number}")).collect();
        let (input_names, output_names) = (names("x", graph.inputs().len()), names("y", values.len()));
        Program { graph, input_names, output_names, ..Program::default() }
    }
}

impl Guard {
    /// A symbol, and what to put in its place so that the guard holds. Of two symbols, the earlier in `order` stays.
    fn solve(&self, order: &[Symbol]) -> Option<(Symbol, Expr)> {
        let symbol = |expr: &Expr| expr.as_symbol().cloned();
        let bounded = |it: Symbol, max: i64| (it.clone(), Atom::Symbol(Symbol { max: it.max.min(max), ..it }).into());
        let (a, b) = match self {
            Guard::AtMost(a, b) => return Some(bounded(symbol(a)?, b.as_constant().filter(|max| *max > 1)?)),
            Guard::Equal(a, b) => (a, b),
        };
        let shared = Expr::from_terms(a.terms().iter().filter(|term| b.terms().contains(term)).cloned().collect(), 0);
        let (a, b) = (&(a - &shared), &(b - &shared));
        [(a, b), (b, a)].into_iter().find_map(|(own, other)| {
            let own_symbol = symbol(own)?;
            let rank = |it: &Symbol| order.iter().position(|known| known.name == it.name);
            match (other.as_atom(), other.as_constant()) {
                (Some(Atom::Min(x, limit)), _) if x == own => Some(bounded(own_symbol, limit.as_constant()?)),
                (Some(Atom::Symbol(it)), _) if rank(it) < rank(&own_symbol) => Some((own_symbol, other.clone())),
                (_, Some(0..)) => Some((own_symbol, other.clone())),
                _ => None,
            }
        })
    }

    /// Whether all its symbols have values, and it does not hold for them.
    pub fn fails(&self, bindings: &Bindings) -> bool {
        let (Guard::Equal(a, b) | Guard::AtMost(a, b)) = self;
        match (bindings.evaluate(a), bindings.evaluate(b)) {
            (Ok(a), Ok(b)) => a > b || (a < b && matches!(self, Guard::Equal(..))),
            _ => self.symbols().iter().all(|symbol| bindings.get(&symbol.name).is_some()),
        }
    }

    /// The symbols that it mentions.
    pub fn symbols(&self) -> Vec<Symbol> {
        let (Guard::Equal(a, b) | Guard::AtMost(a, b)) = self;
        let mut symbols = Vec::new();
        [a, b].into_iter().for_each(|side| side.collect_symbols(&mut symbols));
        symbols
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

    /// Gives a symbol its value.
    pub fn set(&mut self, name: Arc<str>, value: i64) {
        self.0.push((name, value));
    }

    /// How many symbols have values.
    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    /// Forgets all but the first few.
    pub(crate) fn truncate(&mut self, count: usize) {
        self.0.truncate(count);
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
