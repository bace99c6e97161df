//! Makes a program of the part of a model that rules can work on. Its types hold for every input that is valid.
//!
//! So no two axes are alike for having one name, an input's default is not its value, and of what the file declares
//! about other values only element types and ranks are believed. What the nodes themselves require is then used to
//! type the model again, with fewer symbols and fewer guesses.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Expr, Graph, Guard, OpKind, Program, Type, Value};
use tenon_rules::{Datum, Session, Trial};

use super::read::Editable;
use super::schema::Schema;
use crate::body::Node;
use crate::import::{Context, Values};
use crate::inputs::Symbols;
use crate::proto;

/// How often a model is typed again with what its nodes require.
const REFINEMENTS: usize = 4;

/// The part of a model that rules see.
#[derive(Clone)]
pub struct Exposed {
    /// Its inputs and outputs have the names of the model's values.
    pub program: Program,
    /// The operator of each node that is kept as it is.
    pub kept_operators: Vec<String>,
    /// The positions of the kept nodes in the file.
    pub(super) kept: Vec<usize>,
}

/// What holds for every valid input, as far as has been found.
#[derive(Default)]
struct Knowledge {
    facts: Vec<Guard>,
    /// Simpler types for the inputs and the results of kept nodes.
    refined: FxHashMap<String, Type>,
    /// A symbol stands for the same axis of the same value each time, so that facts about it stay true.
    axes: FxHashMap<(String, usize), Expr>,
    symbols: Symbols,
}

/// One pass over a model's nodes.
struct Typing<'a, 'l> {
    session: Session<'l>,
    knowledge: &'a mut Knowledge,
    values: Values<'a>,
    /// The values whose rank may differ from run to run, whatever is declared.
    unranked: FxHashSet<&'a str>,
    input_names: Vec<String>,
    /// The symbols of the program's inputs.
    given: FxHashSet<Expr>,
    has_guessed: bool,
}

impl Editable {
    /// Types as much of the model as can be, with a new session for each attempt.
    pub fn expose<'l>(&self, session: &dyn Fn() -> Session<'l>) -> Exposed {
        let (mut knowledge, mut refinements) = (Knowledge::default(), 0..REFINEMENTS);
        loop {
            let (exposed, has_guessed) = self.expose_with(session(), &mut knowledge);
            if !knowledge.learn(&exposed.program, has_guessed) || refinements.next().is_none() {
                return exposed;
            }
        }
    }

    /// Also says whether a node was kept for a guess.
    fn expose_with(&self, session: Session, knowledge: &mut Knowledge) -> (Exposed, bool) {
        let (values, unranked, input_names, given) = Default::default();
        let mut typing = Typing { session, knowledge, values, unranked, input_names, given, has_guessed: false };
        for (name, tensor) in &self.body.weights {
            typing.values.insert(name, typing.session.graph.constant(Some(name.clone()), tensor.clone()).into());
        }
        self.graph.input.iter().for_each(|input| typing.add_declared_input(input));
        let declared = self.graph.value_info.iter().chain(&self.graph.output);
        let declared = FxHashMap::from_iter(declared.map(|it| (it.name.as_str(), it)));
        let (context, mut wanted) = (Context::new(self.functions.clone()), Vec::from_iter(&self.body.outputs));
        let mut kept = Vec::new();
        for (&position, node) in self.body.positions().iter().zip(self.body.nodes()) {
            if !typing.add_node(&context, node, &declared) {
                kept.push((position, node.operator.clone()));
                wanted.extend(node.reads());
            }
        }
        let Typing { mut session, values, input_names, has_guessed, .. } = typing;
        let (mut seen, mut output_names) = (FxHashSet::default(), Vec::new());
        for name in wanted.into_iter().filter(|name| seen.insert(*name)) {
            if let Some(value) = values.get(name.as_str()).and_then(tensor) {
                session.graph.add_output(value);
                output_names.push(name.clone());
            }
        }
        let (program, (kept, kept_operators)) = (session.finish(input_names, output_names), kept.into_iter().unzip());
        let mut program = Program { modules: self.body.modules(), is_unguarded: true, ..program };
        program.guards.extend(signs_of_extents(&program.graph));
        (Exposed { program, kept_operators, kept }, has_guessed)
    }
}

impl Knowledge {
    /// Takes in what a program's nodes require, and says whether the model may now be typed better.
    fn learn(&mut self, program: &Program, has_guessed: bool) -> bool {
        let (known, count) = (FxHashSet::from_iter(self.facts.iter().cloned()), self.facts.len());
        self.facts.extend(program.guards.iter().filter(|guard| !known.contains(guard)).cloned());
        let refined = program.refined_input_types();
        let is_better = refined.is_some() || (has_guessed && self.facts.len() > count);
        self.refined.extend(program.input_names.iter().cloned().zip(refined.into_iter().flatten()));
        is_better
    }

    fn symbol(&mut self, value: &str, axis: usize) -> Expr {
        self.axes.entry((value.into(), axis)).or_insert_with(|| self.symbols.for_axis(value, axis)).clone()
    }
}

impl<'a> Typing<'a, '_> {
    /// An input that has a default may still be fed, so it hides the weight of its name.
    fn add_declared_input(&mut self, input: &'a proto::ValueInfo) {
        self.values.remove(input.name.as_str());
        match Symbols::default().declared_type(input) {
            Ok((ty, true)) => self.add_input(&input.name, &ty, |axis| ty.shape[axis].as_constant().is_some()),
            Ok((_, false)) => _ = self.unranked.insert(&input.name),
            Err(_) => {}
        }
    }

    /// Makes a value an input of the program. Each extent that is not sure to be right gets a symbol of its own.
    fn add_input(&mut self, name: &'a str, ty: &Type, is_sure: impl Fn(usize) -> bool) {
        let mut shape = Vec::new();
        for (axis, extent) in ty.shape.iter().enumerate() {
            let own = self.knowledge.symbol(name, axis);
            let is_given = |extent: &&Expr| extent.as_constant().is_some() || self.given.contains(*extent);
            let is_own = |extent: &Expr| extent.as_symbol().map(|it| &it.name) == own.as_symbol().map(|it| &it.name);
            let refined = self.knowledge.refined.get(name).and_then(|ty| ty.shape.get(axis));
            let known = Some(extent).filter(|_| is_sure(axis)).filter(is_given);
            let extent = known.or(refined.filter(|it| is_given(it) || is_own(it))).unwrap_or(&own).clone();
            self.given.insert(shape.push_mut(extent).clone());
        }
        self.values.insert(name, self.session.graph.add_input(Type::new(ty.dtype, shape)).into());
        self.input_names.push(name.into());
    }

    /// Types a node's results as far as that can be done, and says whether it is part of the program.
    fn add_node(&mut self, context: &Context, node: &'a Node, declared: &FxHashMap<&str, &proto::ValueInfo>) -> bool {
        let outputs = node.outputs.iter().map(String::as_str).enumerate().filter(|(_, name)| !name.is_empty());
        match self.try_node(context, node) {
            Trial::Kept(results) => {
                for (place, name) in outputs {
                    tensor(&results[place]).into_iter().for_each(|it| self.session.graph.set_label(it, name.into()));
                    self.values.insert(name, results[place].clone());
                }
                return true;
            }
            Trial::Forgotten { outcomes, is_complete } => {
                self.has_guessed |= outcomes.len() > 1 || !is_complete;
                for (place, name) in outputs {
                    self.add_result(name, &Vec::from_iter(outcomes.iter().map(|it| it.get(place))), is_complete);
                }
            }
            Trial::Undecided => self.unranked.extend(outputs.map(|(_, name)| name)),
            Trial::Failed => {
                for (_, name) in outputs {
                    if let Some(Ok((ty, true))) = declared.get(name).map(|it| Symbols::default().declared_type(it)) {
                        self.add_input(name, &ty, |_| false);
                    }
                }
            }
        }
        false
    }

    /// Gives a kept node's result the type that it has in every way through the node's guesses.
    fn add_result(&mut self, name: &'a str, ways: &[Option<&Datum>], is_complete: bool) {
        let ty = |result: &Option<&Datum>| Some(self.session.graph.ty(tensor((*result)?)?).clone());
        let is_alike =
            |types: &Vec<Type>| types.iter().all(|it| (it.dtype, it.rank()) == (types[0].dtype, types[0].rank()));
        match (ways.iter().map(ty).collect::<Option<Vec<_>>>().filter(is_alike), ways) {
            (Some(types), _) => {
                let is_sure = |axis| is_complete && types.iter().all(|it| it.shape[axis] == types[0].shape[axis]);
                self.add_input(name, &types[0], is_sure);
            }
            (None, [Some(sequence)]) if is_complete => _ = self.values.insert(name, (*sequence).clone()),
            (None, _) => _ = self.unranked.insert(name),
        }
    }

    /// A node's results stay only if they come from ops that can be written back.
    fn try_node(&mut self, context: &Context, node: &Node) -> Trial<Vec<Datum>> {
        let Some(operands) = node.reads().map(|name| self.values.get(name.as_str())).collect::<Option<Vec<_>>>() else {
            let is_undecided = node.reads().any(|name| self.unranked.contains(name.as_str()));
            return if is_undecided { Trial::Undecided } else { Trial::Failed };
        };
        let schema = node.operator.strip_prefix("onnx.").and_then(|own| Schema::find(own, node.version).ok());
        let is_writable = schema.is_none_or(|schema| !schema.has_containers());
        let is_plain =
            is_writable && node.subgraphs().next().is_none() && operands.into_iter().all(|it| tensor(it).is_some());
        let (first, wanted) = (self.session.graph.next_value(), node.outputs.iter().rposition(|it| !it.is_empty()));
        self.session.tentatively(
            &mut self.knowledge.facts,
            |session| context.node(session, node, &self.values).ok(),
            |graph, results| is_plain && wanted < Some(results.len()) && are_foreign(graph, results, first),
        )
    }
}

/// That no extent is negative, for those whose form does not show it.
fn signs_of_extents(graph: &Graph) -> Vec<Guard> {
    let (values, mut seen) = (graph.order().into_iter().flat_map(|op| &graph.op(op).results), FxHashSet::default());
    let extents = values.flat_map(|&value| graph.ty(value).shape.iter());
    extents
        .filter(|it| it.range().low < 0 && seen.insert(*it))
        .map(|it| Guard::AtMost(Expr::ZERO, it.clone()))
        .collect()
}

fn tensor(datum: &Datum) -> Option<Value> {
    if let Datum::Tensor(value) = datum { Some(*value) } else { None }
}

/// Whether some results come only from constants and operators with a domain, back to a value.
fn are_foreign(graph: &Graph, results: &[Datum], first: Value) -> bool {
    let Some(results) = results.iter().map(tensor).collect::<Option<Vec<_>>>() else { return false };
    let ops = graph.postorder(&results, |value| Some(value).filter(|&value| value >= first));
    let is_foreign = |kind: &OpKind| matches!(kind, OpKind::Constant(_)) || kind.name().contains('.');
    results.iter().all(|&result| result >= first) && ops.into_iter().all(|op| is_foreign(&graph.op(op).kind))
}
