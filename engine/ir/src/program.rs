//! A whole program: a graph, the names of its inputs and outputs, and what it assumes of their shapes.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::guard::Solution;
use crate::{Bindings, Error, Expr, Graph, Guard, Result, Shaped, Symbol, Type, Value};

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
    /// What it assumes, by a guard or the range of a symbol, only to be simpler: it can be typed without these.
    pub hopes: Vec<Guard>,
    /// Whether nothing will check the guards. Then they hold for every valid input, and rules may add none.
    pub is_unguarded: bool,
    /// The modules that the model's nodes were exported from, as far as its file says.
    pub modules: Modules,
}

/// For the name of a node, the paths of the modules around it, outermost first.
pub type Modules = Arc<rustc_hash::FxHashMap<Arc<str>, Vec<String>>>;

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
            hopes: self.hopes.clone(),
            is_unguarded: self.is_unguarded,
            modules: Modules::default(),
        }
    }

    /// The symbols of the inputs, in the order that they first appear.
    pub fn symbols(&self) -> Vec<Symbol> {
        let (symbols, mut seen) = (self.input_types().flat_map(|ty| ty.shape.iter()), FxHashSet::default());
        symbols.filter_map(Expr::as_symbol).filter(|symbol| seen.insert(*symbol)).cloned().collect()
    }

    /// The symbols of the inputs, and then those that control ops define.
    pub fn all_symbols(&self) -> Vec<Symbol> {
        let defined = self.graph.controls().flat_map(|(_, control)| control.defines.iter().cloned());
        self.symbols().into_iter().chain(defined).collect()
    }

    /// Input types that make some guards hold by construction, by merging, fixing or bounding symbols; `None` if no
    /// guard can be solved that way. Typing the model again with them leaves simpler extents.
    pub fn refined_input_types(&self) -> Option<Vec<Type>> {
        let mut solution = Solution::new(self.symbols());
        self.guards.iter().for_each(|guard| solution.satisfy(guard));
        let refine = |ty: &Type| Type::new(ty.dtype, ty.shape.iter().map(|extent| solution.apply(extent)));
        let types: Vec<Type> = self.input_types().map(refine).collect();
        (!types.iter().eq(self.input_types())).then_some(types)
    }

    /// Binds the symbols to the shapes of some inputs.
    pub fn bind_symbols(&self, inputs: &[&impl Shaped]) -> Result<Bindings> {
        Bindings::of_inputs(self.input_names.iter().map(String::as_str).zip(self.input_types()), inputs)
    }

    /// Binds the symbols to the shapes of some inputs, and checks the guards that this decides.
    pub fn bind(&self, inputs: &[&impl Shaped]) -> Result<Bindings> {
        let bindings = self.bind_symbols(inputs)?;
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
