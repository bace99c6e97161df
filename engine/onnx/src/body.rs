//! Graphs, subgraphs and functions, with their attributes decoded and their nodes in order.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Attribute, Constant, DType, Modules, Number, Tensor, bail, ensure};

use crate::Error;
use crate::proto::{self, AttributeType};
use crate::tensor::ExternalData;

/// Nodes, from named inputs to named outputs.
#[derive(Debug, Default)]
pub struct Body {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub weights: Vec<(Arc<str>, Tensor)>,
    /// The names that it reads from the graphs around it.
    pub captures: Vec<String>,
    all_nodes: Vec<Node>,
    /// The nodes that the outputs need, each after those that it reads.
    order: Vec<usize>,
}

#[derive(Debug)]
pub struct Function {
    pub body: Body,
    pub defaults: Vec<(String, Setting)>,
}

#[derive(Debug)]
pub struct Node {
    /// The node's name, or else that of its first output.
    pub name: Arc<str>,
    /// The name that rule files know the operator by, or that of one of the model's functions.
    pub operator: String,
    pub version: u32,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Setting)>,
    /// The paths of the PyTorch modules that it lies in.
    pub modules: Vec<String>,
}

/// The value of an attribute.
#[derive(Debug)]
pub enum Setting {
    Value(Attribute),
    Graph(Arc<Body>),
    /// That of this attribute of the function's call.
    Reference(String),
    /// It is an error only if the node is needed.
    Unsupported(String),
}

impl Body {
    /// The nodes that the outputs need, in an order that they can run in.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.order.iter().map(|&position| &self.all_nodes[position])
    }

    /// The positions of those nodes in the file.
    pub fn positions(&self) -> &[usize] {
        &self.order
    }

    /// The modules of each node that has any.
    pub fn modules(&self) -> Modules {
        let known = self.nodes().filter(|node| !node.modules.is_empty());
        Arc::new(known.map(|node| (node.name.clone(), node.modules.clone())).collect())
    }

    /// Every name that it defines.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.given().chain(self.all_nodes.iter().flat_map(|node| &node.outputs).map(String::as_str))
    }

    /// Checks that it reads nothing from around it.
    pub fn check_closed(&self) -> Result<(), Error> {
        let Some(name) = self.captures.first() else { return Ok(()) };
        bail!("the value `{name}` is used, but nothing defines it")
    }

    /// Sets the outputs, and finds the nodes and captures that they need.
    pub fn set_outputs(&mut self, outputs: Vec<String>) -> Result<(), Error> {
        let (mut known, mut producers): (FxHashSet<&str>, _) = (self.given().collect(), FxHashMap::default());
        for (position, node) in self.all_nodes.iter().enumerate() {
            for name in node.outputs.iter().filter(|name| !name.is_empty()) {
                let is_new = !known.contains(name.as_str()) && producers.insert(name, position).is_none();
                ensure!(is_new, "the value `{name}` is defined twice");
            }
        }
        let (mut order, mut captures) = (Vec::new(), Vec::new());
        let (mut entered, mut done) = (vec![false; self.all_nodes.len()], vec![false; self.all_nodes.len()]);
        let mut stack: Vec<Result<&String, usize>> = outputs.iter().rev().map(Ok).collect();
        while let Some(step) = stack.pop() {
            match step.map(|name| (name, producers.get(name))) {
                Ok((name, None)) => captures.extend(known.insert(name).then(|| name.clone())),
                Ok((name, Some(&position))) => {
                    ensure!(done[position] == entered[position], "the graph has a cycle through the value `{name}`");
                    if !std::mem::replace(&mut entered[position], true) {
                        stack.push(Err(position));
                        stack.extend(self.all_nodes[position].reads().rev().map(Ok));
                    }
                }
                Err(position) => {
                    done[position] = true;
                    order.push(position);
                }
            }
        }
        (self.order, self.captures, self.outputs) = (order, captures, outputs);
        Ok(())
    }

    fn given(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().map(String::as_str).chain(self.weights.iter().map(|(name, _)| &**name))
    }
}

impl Node {
    /// The names of its inputs, and of what its subgraphs read from around them.
    pub fn reads(&self) -> impl DoubleEndedIterator<Item = &String> {
        self.inputs.iter().chain(self.subgraphs().flat_map(|body| &body.captures)).filter(|name| !name.is_empty())
    }

    pub fn subgraphs(&self) -> impl DoubleEndedIterator<Item = &Body> {
        self.attributes.iter().filter_map(|(_, it)| if let Setting::Graph(body) = it { Some(&**body) } else { None })
    }
}

/// Makes bodies of protobuf messages.
pub struct Decoder<'a> {
    pub sets: &'a [proto::OperatorSet],
    pub external: &'a mut ExternalData,
    /// Whether a weight that Tenon cannot hold becomes an input, and is not an error.
    pub is_lenient: bool,
}

impl Decoder<'_> {
    pub fn graph(&mut self, proto: proto::Graph, mut inputs: Vec<String>) -> Result<Body, Error> {
        let refusal = |it: &proto::Tensor| {
            Error::Unsupported(format!("`{}` is a sparse tensor, which is not supported", it.name))
        };
        let sparse =
            proto.sparse_initializer.iter().filter_map(|it| it.values.as_ref()).map(|it| (it, Err(refusal(it))));
        let (mut weights, mut unsupported) = (Vec::new(), FxHashMap::default());
        for (proto, tensor) in sparse.chain(proto.initializer.iter().map(|it| (it, self.external.tensor(it)))) {
            match tensor {
                Err(Error::Unsupported(_)) if self.is_lenient => inputs.push(proto.name.clone()),
                Err(error @ Error::Unsupported(_)) => _ = unsupported.insert(proto.name.clone(), error),
                tensor => weights.push((proto.name.as_str().into(), tensor?)),
            }
        }
        let outputs = proto.output.into_iter().map(|output| output.name).collect();
        let body = self.body(Body { inputs, weights, ..Body::default() }, proto.node, outputs)?;
        // A weight that Tenon cannot hold does no harm unless it is read.
        body.captures.iter().find_map(|name| unsupported.remove(name)).map_or(Ok(body), Err)
    }

    /// A function, and the name of the operator that calls it.
    pub fn function(&mut self, mut proto: proto::Function) -> Result<(String, Function), Error> {
        let inherited = self.sets.iter().filter(|set| version_of(&proto.opset_import, &set.domain).is_none());
        proto.opset_import.extend(inherited.cloned().collect::<Vec<_>>());
        let mut decoder = Decoder { sets: &proto.opset_import, external: self.external, is_lenient: self.is_lenient };
        let body = decoder.body(Body { inputs: proto.input, ..Body::default() }, proto.node, proto.output)?;
        body.check_closed()?;
        let defaults = decoder.attributes(proto.attribute_proto)?;
        Ok((operator_name(&proto.domain, &proto.name, &proto.overload), Function { body, defaults }))
    }

    fn body(&mut self, mut body: Body, nodes: Vec<proto::Node>, outputs: Vec<String>) -> Result<Body, Error> {
        body.all_nodes = nodes.into_iter().map(|node| self.node(node)).collect::<Result<_, _>>()?;
        body.set_outputs(outputs).map(|()| body)
    }

    fn node(&mut self, proto: proto::Node) -> Result<Node, Error> {
        let name = [&proto.name].into_iter().chain(&proto.output).find(|name| !name.is_empty());
        let (name, domain) = (Arc::from(name.map_or("", String::as_str)), domain_name(&proto.domain));
        // Tools often add a node of another domain without importing it. ONNX's own operators have changed too much
        // for their version to be guessed.
        let Some(version) = version_of(self.sets, domain).or((domain != "onnx").then_some(1)) else {
            bail!("node `{name}` is of the domain `{domain}`, for which the model imports no operator set")
        };
        Ok(Node {
            name,
            operator: operator_name(domain, &proto.op_type, &proto.overload),
            version,
            inputs: proto.input,
            outputs: proto.output,
            attributes: self.attributes(proto.attribute)?,
            modules: modules(&proto.metadata_props),
        })
    }

    fn attributes(&mut self, protos: Vec<proto::Attribute>) -> Result<Vec<(String, Setting)>, Error> {
        let attribute = |mut proto: proto::Attribute| match (std::mem::take(&mut proto.name), self.setting(proto)) {
            (name, Err(Error::Unsupported(reason))) => Ok((name, Setting::Unsupported(reason))),
            (name, setting) => Ok((name, setting?)),
        };
        // Names that start so are private to the tool that wrote them.
        protos.into_iter().filter(|proto| !proto.name.starts_with("__")).map(attribute).collect()
    }

    fn setting(&mut self, proto: proto::Attribute) -> Result<Setting, Error> {
        let float = |value: &f32| Attribute::Number(Number::float(DType::F64, f64::from(*value)));
        let integer = |value: &i64| Attribute::Index((*value).into());
        let text = |bytes: &Vec<u8>| Attribute::Text(String::from_utf8_lossy(bytes).into());
        Ok(Setting::Value(match (proto.kind(), proto.t, proto.g) {
            _ if !proto.ref_attr_name.is_empty() => return Ok(Setting::Reference(proto.ref_attr_name)),
            (AttributeType::Float, ..) => float(&proto.f.unwrap_or(0.0)),
            (AttributeType::Int, ..) => integer(&proto.i.unwrap_or(0)),
            (AttributeType::String, ..) => text(&proto.s.unwrap_or_default()),
            (AttributeType::Floats, ..) => Attribute::List(proto.floats.iter().map(float).collect()),
            (AttributeType::Ints, ..) => Attribute::List(proto.ints.iter().map(integer).collect()),
            (AttributeType::Strings, ..) => Attribute::List(proto.strings.iter().map(text).collect()),
            // Declared types are only hints.
            (AttributeType::TypeProto, ..) => Attribute::None,
            (AttributeType::Tensor, Some(tensor), _) => {
                Attribute::Tensor(Arc::new(Constant { name: None, tensor: self.external.tensor(&tensor)? }))
            }
            (AttributeType::Graph, _, Some(graph)) => {
                let inputs = graph.input.iter().map(|input| input.name.clone());
                let inputs = inputs.filter(|name| graph.initializer.iter().all(|it| it.name != *name)).collect();
                return Ok(Setting::Graph(Arc::new(self.graph(*graph, inputs)?)));
            }
            _ => return Err(Error::Unsupported("its kind is not supported".into())),
        }))
    }
}

/// PyTorch's exporter writes them as a Python list of strings.
fn modules(metadata: &[proto::Metadata]) -> Vec<String> {
    let Some(scopes) = metadata.iter().find(|it| it.key == "pkg.torch.onnx.name_scopes") else { return Vec::new() };
    String::from_utf8_lossy(&scopes.value)
        .split('\'')
        .skip(1)
        .step_by(2)
        .filter(|it| !it.is_empty())
        .map(String::from)
        .collect()
}

/// The version at which a domain is imported. If it is imported twice, the higher counts.
pub fn version_of(sets: &[proto::OperatorSet], domain: &str) -> Option<u32> {
    let versions = sets.iter().filter(|set| domain_name(&set.domain) == domain_name(domain));
    versions.map(|set| u32::try_from(set.version).unwrap_or(0)).max()
}

pub fn domain_name(domain: &str) -> &str {
    if ["", "ai.onnx"].contains(&domain) { "onnx" } else { domain }
}

pub fn operator_name(domain: &str, name: &str, overload: &str) -> String {
    [domain_name(domain), ".", name, if overload.is_empty() { "" } else { ":" }, overload].concat()
}
