//! Turns a program's ops into nodes and weights, under the names that the model had for them.

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Attribute, DType, Error, Named, OpData, OpKind, Program, Result, Tensor, Value, bail, ensure};
use tenon_rules::{Datum, Session};

use super::attribute::encode;
use super::read::Editable;
use super::schema::{Schema, is_standard};
use crate::import::OUTPUT_COUNT;
use crate::proto;
use crate::tensor::tensor_proto;

pub struct Writer<'a, 'l> {
    program: &'a Program,
    session: &'a mut Session<'l>,
    opset: u32,
    pub nodes: Vec<proto::Node>,
    /// Those that the model did not have.
    pub weights: Vec<proto::Tensor>,
    dtypes: FxHashMap<String, DType>,
    /// The model's nodes, by the names that ops know them by.
    originals: FxHashMap<&'a str, &'a proto::Node>,
    names: FxHashMap<Value, String>,
    /// The names of values and nodes, each with how often it has been wanted.
    taken: FxHashMap<String, usize>,
    weight_names: FxHashMap<(DType, Vec<usize>, Bytes), String>,
}

impl<'a, 'l> Writer<'a, 'l> {
    pub fn new(model: &'a Editable, program: &'a Program, session: &'a mut Session<'l>, opset: u32) -> Self {
        let originals =
            model.body.nodes().zip(model.body.positions()).map(|(it, &at)| (&*it.name, &model.graph.node[at]));
        let (nodes, weights, dtypes, names, mut taken, weight_names) = Default::default();
        collect_names(&model.graph, &mut taken);
        let originals = originals.collect();
        Writer { program, session, opset, nodes, weights, dtypes, originals, names, taken, weight_names }
    }

    pub fn write(&mut self) -> Result<()> {
        let (program, graph) = (self.program, &self.program.graph);
        graph.inputs().iter().zip(&program.input_names).for_each(|(&input, name)| self.set_name(input, name.clone()));
        let outputs = || graph.outputs().iter().copied().zip(&program.output_names);
        let (mut wanted, required) =
            (FxHashMap::default(), FxHashSet::from_iter(program.output_names.iter().map(|it| &**it)));
        outputs().rev().for_each(|(value, name)| _ = wanted.insert(value, name.as_str()));
        for op in graph.order().into_iter().map(|op| graph.op(op)) {
            let label = |value| graph.label(value).map(|it| &**it).filter(|it| !required.contains(it));
            let names = Vec::from_iter(op.results.iter().map(|&it| wanted.get(&it).copied().or(label(it))));
            self.op(op, &names).map_err(|error| match &op.origin {
                Some(node) => Error(format!("`{}` at node `{node}`: {error}", op.kind.name())),
                None => error,
            })?;
        }
        let Datum::Text(copying) =
            self.session.evaluate("copying_operator", &[]).map_err(|it| Error(it.to_string()))?
        else {
            bail!("`copying_operator` must give a name")
        };
        for (value, name) in outputs() {
            if self.names[&value] != *name {
                let (input, output) = (vec![self.names[&value].clone()], vec![name.clone()]);
                self.add_node(proto::Node { op_type: copying.to_string(), input, output, ..proto::Node::default() })?;
            }
        }
        Ok(())
    }

    /// `names` has that which each result should have, if any.
    fn op(&mut self, op: &OpData, names: &[Option<&str>]) -> Result<()> {
        let stem = op.origin.as_deref().unwrap_or("constant");
        let tensor = match &op.kind {
            OpKind::Named(named) if named.name.contains('.') => return self.node(op, named, names),
            OpKind::Constant(constant) if let Some(name) = &constant.name => {
                self.set_name(op.results[0], name.to_string());
                return Ok(());
            }
            OpKind::Constant(constant) => constant.tensor.clone(),
            OpKind::Literal(ty, elements) => {
                let Some(numbers) = elements.iter().map(|it| it.as_number()).collect::<Option<Vec<_>>>() else {
                    bail!("no rule has worked out its extents")
                };
                Tensor::from_numbers(ty.dtype, ty.static_shape().unwrap_or_default(), numbers)?
            }
            _ => bail!("it is not constant, and no rule has turned it into operators of ONNX"),
        };
        let name = match names[0] {
            Some(name) => self.weights.push_mut(tensor_proto(name, &tensor)?).name.clone(),
            None => self.weight(stem, tensor)?,
        };
        self.set_name(op.results[0], name);
        Ok(())
    }

    fn node(&mut self, op: &OpData, named: &Named, names: &[Option<&str>]) -> Result<()> {
        let (graph, operator) = (&self.program.graph, named.name.split('\'').next().unwrap_or_default());
        let (domain, op_type) = operator.rsplit_once('.').expect("it has a domain");
        let schema =
            (domain == "onnx" && is_standard(op_type)).then(|| Schema::find(op_type, self.opset)).transpose()?;
        let library = self.session.library();
        let spelling = library.operator_at(operator, self.opset).map(|id| library.spelling(id));
        ensure!(schema.is_none() || spelling == Some(&named.name), "it means something else in opset {}", self.opset);

        let (stem, origin) = (op.origin.as_deref().unwrap_or(op_type), op.origin.as_deref());
        let original = origin.and_then(|origin| self.originals.get(origin)).copied();
        let heir = original.filter(|it| {
            op.results
                .iter()
                .any(|&result| graph.label(result).is_some_and(|name| it.output.iter().any(|it| **it == **name)))
        });
        let same = heir.filter(|it| it.op_type == op_type);
        ensure!(domain != "onnx" || schema.is_some() || same.is_some(), "ONNX has no such operator");
        let mut node = proto::Node {
            name: heir.map_or_else(|| self.fresh_name(stem), |it| it.name.clone()),
            op_type: op_type.into(),
            domain: if domain == "onnx" { String::new() } else { domain.into() },
            input: op.operands.iter().map(|operand| self.names[operand].clone()).collect(),
            attribute: self.attributes(named, schema, same)?,
            metadata_props: original.map_or_else(Vec::new, |it| it.metadata_props.clone()),
            doc_string: heir.map_or_else(Bytes::new, |it| it.doc_string.clone()),
            ..proto::Node::default()
        };
        named.absent.iter().for_each(|&position| node.input.insert(position, String::new()));
        for (position, (&result, name)) in op.results.iter().zip(names).enumerate() {
            let is_needed = graph.use_count(result) > 0
                || schema.map_or(position == 0 || name.is_some(), |it| it.needs_output(position));
            let name = if is_needed { name.map_or_else(|| self.fresh_name(stem), String::from) } else { String::new() };
            self.set_name(result, node.output.push_mut(name).clone());
        }
        for names in [&mut node.input, &mut node.output] {
            names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        }
        self.add_node(node)
    }

    /// A default is left out, since an older opset may not know the attribute. `same` is the node, if it has stayed.
    fn attributes(
        &mut self,
        named: &Named,
        schema: Option<&Schema>,
        same: Option<&proto::Node>,
    ) -> Result<Vec<proto::Attribute>> {
        let (defaults, mut written) = (self.session.defaults(named).map_err(|it| Error(it.to_string()))?, Vec::new());
        for ((name, value), default) in named.attributes.iter().zip(defaults) {
            let old = same.and_then(|node| node.attribute.iter().find(|it| it.name == **name));
            let (kind, is_required) = match schema {
                Some(schema) => {
                    schema.attribute(name).map_or((None, false), |(kind, is_required)| (Some(kind), is_required))
                }
                None => (old.map(proto::Attribute::kind), old.is_some() || same.is_none()),
            };
            if *value != Attribute::None && &**name != OUTPUT_COUNT && (is_required || default.as_ref() != Some(value))
            {
                written.push(encode(name, value, kind)?);
            }
        }
        Ok(written)
    }

    fn add_node(&mut self, node: proto::Node) -> Result<()> {
        if node.domain.is_empty() && is_standard(&node.op_type) {
            let checked = Schema::find(&node.op_type, self.opset)?.check(&node, &|name| self.dtypes.get(name).copied());
            checked.map_err(|error| Error(format!("in opset {}, for `{}`, {error}", self.opset, node.op_type)))?;
        }
        self.nodes.push(node);
        Ok(())
    }

    /// The name of a new weight. Equal ones are one.
    fn weight(&mut self, stem: &str, tensor: Tensor) -> Result<String> {
        let key = (tensor.dtype(), tensor.shape().to_vec(), tensor.data().clone());
        if let Some(known) = self.weight_names.get(&key) {
            return Ok(known.clone());
        }
        let name = self.fresh_name(stem);
        self.weights.push(tensor_proto(&name, &tensor)?);
        Ok(self.weight_names.entry(key).or_insert(name).clone())
    }

    fn fresh_name(&mut self, stem: &str) -> String {
        loop {
            let count = self.taken.entry(stem.into()).or_default();
            *count += 1;
            let name = format!("{stem}_{count}");
            if !self.taken.contains_key(&name) {
                self.taken.insert(name.clone(), 0);
                return name;
            }
        }
    }

    fn set_name(&mut self, value: Value, name: String) {
        self.dtypes.insert(name.clone(), self.program.graph.ty(value).dtype);
        self.names.insert(value, name);
    }
}

/// The names of a graph's values and nodes, and of those of its subgraphs.
fn collect_names(graph: &proto::Graph, names: &mut FxHashMap<String, usize>) {
    let given = graph.input.iter().map(|it| &it.name).chain(graph.initializer.iter().map(|it| &it.name));
    let made = graph.node.iter().flat_map(|node| node.output.iter().chain([&node.name]));
    names.extend(given.chain(made).map(|name| (name.clone(), 0)));
    graph.node.iter().flat_map(proto::Node::subgraphs).for_each(|subgraph| collect_names(subgraph, names));
}
