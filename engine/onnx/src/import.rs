//! Turns a model's nodes into typed ops. A function is inlined, and a subgraph is a function that a definition calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;
use tenon_ir::{Program, Type, bail, ensure};
use tenon_rules::{Datum, Foreign, Library, Session};

use crate::body::{Body, Function, Node, Setting};
use crate::{Error, OnnxModel};

/// A definition that declares this attribute is told how many outputs its node has.
pub const OUTPUT_COUNT: &str = "output_count";

/// How deeply functions and subgraphs may nest, and how many nodes they may come to once they are inlined.
const MAX_DEPTH: usize = 64;
const MAX_INLINED: usize = 250_000;

type Outcome<T> = Result<T, tenon_rules::Error>;

/// The tensors, sequences and absent optionals that are in scope.
pub type Values<'a> = FxHashMap<&'a str, Datum>;

/// What a body is imported with.
#[derive(Clone)]
pub struct Context {
    functions: Arc<FxHashMap<String, Function>>,
    /// The attributes of the call, within a function.
    settings: Arc<[(String, Datum)]>,
    depth: usize,
    inlined: Arc<AtomicUsize>,
}

impl OnnxModel {
    /// Builds the program for these inputs: the required ones, and then any that are fed in place of their defaults.
    /// Their types may be more specific than the declared ones.
    pub fn import(&self, session: &mut Session, inputs: &[(String, Type)]) -> Result<Program, Error> {
        self.check_operators(session.library())?;
        let given =
            inputs.iter().map(|(name, ty)| (name.as_str(), session.graph.add_input(ty.clone()).into())).collect();
        let names = Vec::from_iter(inputs.iter().map(|(name, _)| name.clone()));
        let outputs = Context::new(self.functions.clone()).body(session, &self.main, given);
        let outputs = outputs.map_err(|cause| match session.need(names.clone()) {
            Some(need) => Error::Needs(need, cause),
            None => Error::Operator(cause),
        })?;
        for (name, output) in self.main.outputs.iter().zip(outputs) {
            let Datum::Tensor(output) = output else {
                return Err(Error::Unsupported(format!("output `{name}` is a sequence or an empty optional")));
            };
            session.graph.add_output(output);
        }
        Ok(Program { modules: self.main.modules(), ..session.finish(names, self.main.outputs.clone()) })
    }

    /// Checks that the library defines every operator that the model needs.
    pub fn check_operators(&self, library: &Library) -> Result<(), Error> {
        let missing =
            self.operator_counts().into_keys().filter(|(name, version)| library.operator_at(name, *version).is_none());
        let missing: Vec<String> = missing.map(|(name, version)| format!("{name} (opset {version})")).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let list = missing.join(", ");
        Err(Error::Unsupported(format!("these operators have no definition: {list}; a rule file can add them")))
    }
}

impl Context {
    pub fn new(functions: Arc<FxHashMap<String, Function>>) -> Context {
        Context { functions, settings: Arc::default(), depth: 0, inlined: Arc::default() }
    }

    /// A value that is given takes the place of a weight of its name.
    fn body<'a>(&self, session: &mut Session, body: &'a Body, mut values: Values<'a>) -> Outcome<Vec<Datum>> {
        ensure!(self.depth <= MAX_DEPTH, "functions and subgraphs are nested more than {MAX_DEPTH} deep");
        for (name, tensor) in &body.weights {
            values.entry(name).or_insert_with(|| session.graph.constant(Some(name.clone()), tensor.clone()).into());
        }
        for node in body.nodes() {
            let inlined = if self.depth == 0 { 0 } else { self.inlined.fetch_add(1, Ordering::Relaxed) };
            ensure!(inlined < MAX_INLINED, "functions and unrolled loops come to more than {MAX_INLINED} nodes");
            let results = self.node(session, node, &values)?;
            let wanted = node.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
            let (name, operator, given) = (&node.name, &node.operator, results.len());
            ensure!(wanted <= given, "node `{name}` ({operator}) has {wanted} outputs, but can have only {given}");
            values.extend(node.outputs.iter().map(String::as_str).zip(results).filter(|(name, _)| !name.is_empty()));
        }
        Ok(look_up(&values, &body.outputs))
    }

    pub fn node(&self, session: &mut Session, node: &Node, values: &Values) -> Outcome<Vec<Datum>> {
        let (operands, mut attributes) =
            (look_up(values, &node.inputs), self.attributes(session, node, &node.attributes, values)?);
        if let Some(function) = self.functions.get(&node.operator) {
            let (count, most) = (operands.len(), function.body.inputs.len());
            ensure!(count <= most, "node `{}` has {count} inputs, but its function takes {most}", node.name);
            attributes.extend(self.attributes(session, node, &function.defaults, &Values::default())?);
            let settings = attributes.into_iter().map(|(name, value)| (name.into(), value)).collect();
            return Context { settings, ..self.deeper() }.body(
                session,
                &function.body,
                bind(&function.body, &[], &operands),
            );
        }
        let library = session.library();
        let Some(operator) = library.operator_at(&node.operator, node.version) else {
            bail!("node `{}`: {} has no definition", node.name, node.operator)
        };
        if library.has_attribute(operator, OUTPUT_COUNT) {
            attributes.push((OUTPUT_COUNT, node.outputs.len().into()));
        }
        let first = session.graph.next_value();
        let results = session.call(&node.name, operator, &operands, attributes)?;
        session.graph.attribute_since(first, &node.name);
        Ok(results)
    }

    /// A reference to an attribute that the call leaves out is left out too.
    fn attributes<'a>(
        &self,
        session: &mut Session,
        node: &Node,
        settings: &'a [(String, Setting)],
        values: &Values,
    ) -> Outcome<Vec<(&'a str, Datum)>> {
        let mut attributes = Vec::new();
        for (name, setting) in settings {
            let value = match setting {
                Setting::Value(value) => Some(Datum::from_attribute(&mut session.graph, value)),
                Setting::Graph(body) => Some(self.subgraph(body.clone(), look_up(values, &body.captures))),
                Setting::Reference(outer) => self.settings.iter().find(|it| it.0 == *outer).map(|it| it.1.clone()),
                Setting::Unsupported(reason) => bail!("node `{}`, attribute `{name}`: {reason}", node.name),
            };
            attributes.extend(value.map(|value| (name.as_str(), value)));
        }
        Ok(attributes)
    }

    fn subgraph(&self, body: Arc<Body>, captures: Vec<Datum>) -> Datum {
        let context = self.deeper();
        Datum::Foreign(Foreign(Arc::new(move |session, inputs| {
            let (wanted, given) = (body.inputs.len(), inputs.len());
            ensure!(wanted == given, "its subgraph takes {wanted} inputs, but must take {given}");
            context.body(session, &body, bind(&body, &captures, inputs))
        })))
    }

    fn deeper(&self) -> Context {
        Context { depth: self.depth + 1, ..self.clone() }
    }
}

fn bind<'a>(body: &'a Body, captures: &[Datum], inputs: &[Datum]) -> Values<'a> {
    let given = body.captures.iter().zip(captures).chain(body.inputs.iter().zip(inputs));
    given.map(|(name, value)| (name.as_str(), value.clone())).collect()
}

/// An empty name, or an input that the call of a function leaves out, is `none`.
fn look_up(values: &Values, names: &[String]) -> Vec<Datum> {
    names.iter().map(|name| values.get(name.as_str()).cloned().unwrap_or_default()).collect()
}
