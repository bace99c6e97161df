//! Reads a model with all that it holds, and makes a program of the part that rules can work on.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Expr, Graph, Guard, OpKind, Program, Type, Value};
use tenon_rules::{Datum, Session, Trial};

use super::schema::Schema;
use crate::body::{Body, Decoder, Function, Node, domain_name};
use crate::file::{decode_model, with_file};
use crate::import::{Context, Values};
use crate::inputs::Symbols;
use crate::tensor::ExternalData;
use crate::{Error, proto};

/// How often the inputs' types are made more specific by what the model requires of them.
const REFINEMENTS: usize = 4;

/// An ONNX model that can be written back.
pub struct Editable {
    pub(super) model: proto::Model,
    pub(super) graph: proto::Graph,
    pub(super) body: Body,
    pub(super) functions: Arc<FxHashMap<String, Function>>,
    /// Whether any of its weights came from another file.
    pub(super) has_external_data: bool,
}

/// The part of a model that rules see.
#[derive(Clone)]
pub struct Exposed {
    /// Its inputs and outputs have the names of the model's values.
    pub program: Program,
    /// The operator of each node that is kept as it is.
    pub kept_operators: Vec<String>,
    /// What its extents rest on, although the model also runs where that does not hold.
    pub guesses: Vec<Guard>,
    /// The positions of the kept nodes in the file.
    pub(super) kept: Vec<usize>,
}

impl Editable {
    /// Reads a file, and any external data beside it.
    pub fn read(path: &Path) -> Result<Editable, Error> {
        with_file(path, Editable::decode)
    }

    /// The model's version of ONNX's own operator set.
    pub fn opset(&self) -> u32 {
        let own = self.model.opset_import.iter().find(|set| domain_name(&set.domain) == "onnx");
        own.map_or(7, |set| u32::try_from(set.version).unwrap_or(0))
    }

    /// Types as much of the model as can be, with a new session for each attempt.
    pub fn expose<'l>(&self, session: &dyn Fn() -> Session<'l>) -> Exposed {
        let mut symbols = Symbols::default();
        let declared = self.graph.input.iter().filter(|input| self.body.inputs.contains(&input.name));
        let (names, mut types): (Vec<_>, Vec<_>) =
            declared.filter_map(|input| Some((input.name.clone(), symbols.input_type(input).ok()?))).unzip();
        let mut refinements = 0..REFINEMENTS;
        loop {
            let exposed = self.expose_for(&mut session(), names.iter().zip(&types), symbols.clone());
            let mut required = exposed.program.interface();
            required.guards.retain(|guard| !exposed.guesses.contains(guard));
            match required.refined_input_types().filter(|it| it[..types.len()] != types && refinements.next().is_some())
            {
                Some(refined) => types = refined[..types.len()].into(),
                None => return exposed,
            }
        }
    }

    fn expose_for<'a>(
        &'a self,
        session: &mut Session,
        inputs: impl Iterator<Item = (&'a String, &'a Type)>,
        mut symbols: Symbols,
    ) -> Exposed {
        let (mut values, mut input_names, mut kept) = (Values::default(), Vec::new(), Vec::new());
        for (name, ty) in inputs {
            values.insert(name, session.graph.add_input(ty.clone()).into());
            input_names.push(name.clone());
        }
        for (name, tensor) in &self.body.weights {
            values.insert(name, session.graph.constant(Some(name.clone()), tensor.clone()).into());
        }
        let hints =
            FxHashMap::from_iter(self.graph.value_info.iter().chain(&self.graph.output).map(|it| (&it.name, it)));
        let (context, mut wanted) = (Context::new(self.functions.clone()), Vec::from_iter(&self.body.outputs));
        for (&position, node) in self.body.positions().iter().zip(self.body.nodes()) {
            let (results, is_guess) = match self.try_node(session, &context, node, &values) {
                Trial::Kept(results) => {
                    for (name, result) in node.outputs.iter().zip(results).filter(|(name, _)| !name.is_empty()) {
                        tensor(&result)
                            .into_iter()
                            .for_each(|value| session.graph.set_label(value, name.as_str().into()));
                        values.insert(name, result);
                    }
                    continue;
                }
                Trial::Forgotten(results, is_guess) => (results, is_guess),
            };
            kept.push((position, node.operator.clone()));
            wanted.extend(node.reads());
            for (place, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
                let (ty, is_guess) = match (results.get(place), hints.get(name)) {
                    (Some(Datum::Tensor(result)), _) => (session.graph.ty(*result).clone(), is_guess),
                    (Some(sequence), _) => {
                        values.insert(name, sequence.clone());
                        continue;
                    }
                    (None, Some(hint)) if let Ok(ty) = symbols.input_type(hint) => (ty, false),
                    (None, _) => continue,
                };
                let is_known = |extent: &Expr| {
                    let mut given = session.graph.inputs().iter().flat_map(|&it| session.graph.ty(it).shape.iter());
                    !is_guess && (extent.as_constant().is_some() || given.any(|it| it == extent))
                };
                let shape = ty.shape.iter().map(|it| if is_known(it) { it.clone() } else { symbols.fresh(name) });
                let ty = Type::new(ty.dtype, shape);
                values.insert(name, session.graph.add_input(ty).into());
                input_names.push(name.clone());
            }
        }
        let (mut seen, mut output_names) = (FxHashSet::default(), Vec::new());
        for name in wanted.into_iter().filter(|name| seen.insert(*name)) {
            if let Some(value) = values.get(name.as_str()).and_then(tensor) {
                session.graph.add_output(value);
                output_names.push(name.clone());
            }
        }
        let guesses = Vec::from_iter(session.guesses.drain(..).filter(|guard| !is_bound(guard)));
        let (program, (kept, kept_operators)) = (session.finish(input_names, output_names), kept.into_iter().unzip());
        Exposed { program: Program { modules: self.body.modules(), ..program }, kept_operators, guesses, kept }
    }

    /// A node's results, as far as they can be typed. They stay only if they come from ops that can be written back.
    fn try_node(&self, session: &mut Session, context: &Context, node: &Node, values: &Values) -> Trial<Vec<Datum>> {
        let Some(operands) = node.reads().map(|name| values.get(name.as_str())).collect::<Option<Vec<_>>>() else {
            return Trial::Forgotten(Vec::new(), false);
        };
        let schema = node.operator.strip_prefix("onnx.").and_then(|own| Schema::find(own, node.version).ok());
        let is_writable = schema.is_none_or(|schema| !schema.has_containers());
        let is_plain =
            is_writable && node.subgraphs().next().is_none() && operands.into_iter().all(|it| tensor(it).is_some());
        let (first, wanted) = (session.graph.next_value(), node.outputs.iter().rposition(|it| !it.is_empty()));
        session.tentatively(
            |session| context.node(session, node, values).unwrap_or_default(),
            |graph, results| is_plain && wanted < Some(results.len()) && are_foreign(graph, results, first),
        )
    }

    fn decode(bytes: Bytes, mut external: ExternalData) -> Result<Editable, Error> {
        let (mut model, mut graph) = decode_model(&bytes)?;
        let has_external_data = graph.initializer.iter().any(|weight| weight.data_location == 1);
        model.tensors(&mut graph).into_iter().try_for_each(|tensor| external.embed(tensor))?;
        let mut decoder = Decoder { sets: &model.opset_import, external: &mut external, is_lenient: true };
        let body = decoder.main(graph.clone())?;
        let functions = model.functions.iter().map(|it| decoder.function(it.clone())).collect::<Result<_, _>>()?;
        Ok(Editable { model, graph, body, functions: Arc::new(functions), has_external_data })
    }
}

impl Decoder<'_> {
    pub(super) fn main(&mut self, graph: proto::Graph) -> Result<Body, Error> {
        let weights = FxHashSet::from_iter(graph.initializer.iter().map(|weight| &weight.name));
        let inputs =
            graph.input.iter().map(|input| input.name.clone()).filter(|name| !weights.contains(name)).collect();
        let body = self.graph(graph, inputs)?;
        body.check_closed().map(|()| body)
    }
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

/// Whether a guard says that a slice of a table is as long as was asked for. If it is not, neither is of extent 1, so
/// they cannot broadcast.
fn is_bound(guard: &Guard) -> bool {
    let is_cut = |cut: &Expr, whole: &Expr| match cut.as_atom() {
        Some(tenon_ir::Atom::Min(own, limit)) => own == whole && limit.range().low > 1,
        _ => false,
    };
    matches!(guard, Guard::Equal(a, b) if is_cut(a, b) || is_cut(b, a))
}
