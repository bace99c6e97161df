//! The verifier. A program is valid when:
//!
//! - exactly the ops that an output depends on are live, they form no cycle, and their use counts are right;
//! - each core op's operands and results have the types that its kind implies;
//! - every loop that an expression mentions is in scope, and every symbol is an extent of an input or is defined
//!   by one control op;
//! - control ops are at the top level, and no value of a loop is used outside it;
//! - tiles cover their result exactly once;
//! - a global is at the top level, reads only constants and globals, and mentions no symbol.
//!
//! Named ops are typed by the rule language as they are made, and reads are bounded by the targets.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashSet;

use crate::structured::check_shape;
use crate::{Atom, Error, Expr, Flow, Graph, Guard, OpData, OpKind, Program, Result, Symbol, Value, bail, ensure};

/// Those whose values are known.
type Symbols = FxHashSet<Symbol>;

/// Checks a program's invariants.
pub fn verify(program: &Program) -> Result<()> {
    ensure!(program.input_names.len() == program.graph.inputs().len(), "not every input has one name");
    ensure!(program.output_names.len() <= program.graph.outputs().len(), "not every output has a value");
    let (symbols, mut names) = (program.all_symbols(), FxHashSet::default());
    if let Some(symbol) = symbols.iter().find(|symbol| !names.insert(&symbol.name)) {
        bail!("the symbol ${} is defined twice", symbol.name);
    }
    let [symbols, given] = [symbols, program.symbols()].map(Symbols::from_iter);
    program.input_types().flat_map(|ty| ty.shape.iter()).try_for_each(|extent| check_symbols(extent, &given))?;
    for guard in &program.guards {
        let (Guard::Equal(a, b) | Guard::AtMost(a, b)) = guard;
        check_symbols(a, &symbols).and(check_symbols(b, &symbols))?;
    }
    verify_graph(&program.graph, &symbols, true)?;
    Flow::new(program).map(drop)
}

impl Graph {
    /// Whether the op that gives a value is not a control op and mentions no symbol. Its operands are not looked at.
    pub fn is_static(&self, value: Value) -> bool {
        self.producer(value).is_some_and(|op| {
            matches!(op.kind, OpKind::Global(_)) || verify_op(self, op, &Symbols::default(), false).is_ok()
        })
    }
}

/// Checks that a region can run before any input is known.
pub(crate) fn check_load_time(region: &Graph) -> Result<()> {
    verify_graph(region, &Symbols::default(), false)
}

fn verify_graph(graph: &Graph, symbols: &Symbols, top: bool) -> Result<()> {
    let order = graph.order();
    ensure!(order.len() == graph.live_ops().count(), "an op that no output depends on is live");
    let (mut done, mut uses) = (EntitySet::new(), SecondaryMap::<Value, usize>::new());
    for &input in graph.inputs() {
        graph.ty(input).shape.iter().try_for_each(|extent| check_symbols(extent, symbols))?;
    }
    for &op in &order {
        let data = graph.op(op);
        for &operand in &data.operands {
            ensure!(graph.defining_op(operand).is_none_or(|producer| done.contains(producer)), "the ops form a cycle");
            uses[operand] += 1;
        }
        verify_op(graph, data, symbols, top).map_err(|error| match &data.origin {
            Some(origin) => Error(format!("node `{origin}`: {error}")),
            None => error,
        })?;
        done.insert(op);
    }
    graph.outputs().iter().for_each(|&output| uses[output] += 1);
    let values = order.iter().flat_map(|&op| &graph.op(op).results).chain(graph.inputs());
    ensure!(values.copied().all(|value| uses[value] == graph.use_count(value)), "a use count is out of date");
    Ok(())
}

fn verify_op(graph: &Graph, op: &OpData, symbols: &Symbols, top: bool) -> Result<()> {
    op.results.iter().try_for_each(|&result| check_shape(graph.ty(result), &graph.tile_loops))?;
    let operand_types = || op.operands.iter().map(|&operand| graph.ty(operand));
    match &op.kind {
        OpKind::Constant(_) | OpKind::Literal(..) | OpKind::Named(_) | OpKind::Dispatch(_) => {}
        OpKind::Reshape(ty) => {
            let source = graph.ty(op.operands[0]);
            let differ = (source.count() - ty.count()).as_constant().is_some_and(|difference| difference != 0);
            ensure!(source.dtype == ty.dtype && !differ, "{source} cannot be reshaped to {ty}");
        }
        OpKind::Structured(structured) => {
            structured.check_scopes(&graph.tile_loops)?;
            let mut fitting = true;
            structured.body.walk(&mut |scalar| {
                if let Some(read) = scalar.as_read() {
                    let ty = operand_types().nth(read.tensor as usize);
                    fitting &= ty.is_some_and(|ty| ty.dtype == scalar.dtype() && ty.rank() == read.indices.len());
                }
            });
            ensure!(fitting, "a read does not fit its operand");
        }
        OpKind::Primitive(primitive) => {
            let ty = primitive.result_type(&operand_types().collect::<Vec<_>>())?;
            ensure!(
                ty == *graph.ty(op.results[0]),
                "a {} does not have the type that its operands imply",
                primitive.name()
            );
        }
        OpKind::Control(control) => {
            ensure!(top, "`{}` is inside a region", control.action.name());
            control.check(&operand_types().collect::<Vec<_>>())?;
        }
        OpKind::Tiles(tiles) => tiles.check(&graph.tile_loops)?,
        OpKind::Global(_) => {
            ensure!(top, "a global is inside a region");
            let loaded = |&operand: &Value| match graph.kind(operand) {
                Some(OpKind::Literal(_, contents)) => contents.iter().all(|element| element.as_number().is_some()),
                other => matches!(other, Some(OpKind::Constant(_) | OpKind::Global(_))),
            };
            ensure!(op.operands.iter().all(loaded), "a global reads a value that is neither a constant nor a global");
        }
    }
    if let Some(region) = op.kind.region() {
        ensure!(
            region.inputs().iter().map(|&it| region.ty(it)).eq(operand_types()),
            "a region's inputs differ from its operands"
        );
        match op.kind {
            OpKind::Global(_) => check_load_time(region)?,
            _ => verify_graph(region, symbols, false)?,
        }
    }
    graph.expressions(op).into_iter().try_for_each(|expr| check_symbols(expr, symbols))
}

fn check_symbols(expr: &Expr, symbols: &Symbols) -> Result<()> {
    let unbound = expr.any_atom(&mut |atom| matches!(atom, Atom::Symbol(symbol) if !symbols.contains(symbol)));
    ensure!(!unbound, "`{expr}` has a symbol whose value is not known there");
    Ok(())
}
