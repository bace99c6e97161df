//! A decoded ONNX file: its weights found, its inputs typed and its nodes in order.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Atom, Attribute, Constant, DType, Expr, MAX_EXTENT, Number, Symbol, Tensor, Type, bail, ensure};

use crate::Error;
use crate::mapping::Mappings;
use crate::proto::{self, AttributeType};
use crate::tensor::{ExternalData, dtype};

/// An ONNX model, not yet tied to any definition of its operators.
#[derive(Debug)]
pub struct OnnxModel {
    pub(crate) inputs: Vec<(String, Type)>,
    pub(crate) outputs: Vec<String>,
    pub(crate) weights: Vec<(Arc<str>, Tensor)>,
    /// Those that the outputs need, each after the nodes that it reads.
    pub(crate) nodes: Vec<Node>,
    mappings: Mappings,
}

#[derive(Debug)]
pub(crate) struct Node {
    /// The node's name, or else that of its first output.
    pub name: Arc<str>,
    /// The name that rule files know the operator by.
    pub operator: String,
    pub version: u32,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// `None` for a value of a kind that the IR cannot hold.
    pub attributes: Vec<(String, Option<Attribute>)>,
}

impl OnnxModel {
    /// Reads a file, and any external data beside it.
    pub fn read(path: &Path) -> Result<OnnxModel, Error> {
        let mut external = ExternalData::default();
        external.model = Some(path.into());
        OnnxModel::decode(external.mappings.open(path)?, external).map_err(|error| match error {
            Error::Invalid(message) => Error::Invalid(format!("{}: {message}", path.display())),
            other => other,
        })
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: Bytes) -> Result<OnnxModel, Error> {
        OnnxModel::decode(bytes, ExternalData::default())
    }

    /// The name and declared type of each input. An input that has an initialiser is a weight, and is not listed.
    pub fn inputs(&self) -> &[(String, Type)] {
        &self.inputs
    }

    /// The name of each output.
    pub fn outputs(&self) -> &[String] {
        &self.outputs
    }

    /// The size of all the initialisers.
    pub fn weight_bytes(&self) -> usize {
        self.weights.iter().map(|(_, tensor)| tensor.data().len()).sum()
    }

    /// Says that a weight will not be read for now, so that its pages need not stay in memory.
    pub fn release(&self, weight: &Tensor) {
        self.mappings.release(weight.data());
    }

    fn decode(bytes: Bytes, mut external: ExternalData) -> Result<OnnxModel, Error> {
        let model = proto::Model::decode(bytes.clone()).map_err(|error| not_a_model(&bytes, &error.to_string()))?;
        let graph = model.graph.ok_or_else(|| not_a_model(&bytes, "it has no graph"))?;
        let weights = graph
            .initializer
            .iter()
            .map(|it| Ok((it.name.as_str().into(), external.tensor(it)?)))
            .collect::<Result<Vec<(Arc<str>, _)>, Error>>()?;
        let mut given: FxHashSet<&str> = weights.iter().map(|(name, _)| &**name).collect();
        let mut symbols = Symbols::default();
        let inputs = graph.input.iter().filter(|input| given.insert(&input.name));
        let inputs =
            inputs.map(|input| Ok((input.name.clone(), symbols.input_type(input)?))).collect::<Result<_, Error>>()?;
        let outputs: Vec<String> = graph.output.into_iter().map(|output| output.name).collect();
        ensure!(!outputs.is_empty(), "the graph has no outputs");
        let order = sort(&graph.node, &given, &outputs)?;
        let mut protos: Vec<_> = graph.node.into_iter().map(Some).collect();
        let protos = order.into_iter().filter_map(|position| protos[position].take());
        let nodes = protos.map(|proto| node(proto, &model.opset_import, &mut external)).collect::<Result<_, _>>()?;
        Ok(OnnxModel { inputs, outputs, weights, nodes, mappings: external.mappings })
    }
}

/// Names the usual results of a download that went wrong.
fn not_a_model(bytes: &[u8], reason: &str) -> Error {
    Error::Invalid(match bytes.trim_ascii_start() {
        [] => "the file is empty".into(),
        [b'<', ..] => "this is an HTML page, not an ONNX model".into(),
        text if text.starts_with(b"version https://git-lfs") => {
            "this is a Git LFS pointer, not the model; fetch it with `git lfs pull`".into()
        }
        _ => format!("this is truncated, or not an ONNX model: {reason}"),
    })
}

fn domain_name(domain: &str) -> &str {
    if ["", "ai.onnx"].contains(&domain) { "onnx" } else { domain }
}

fn node(proto: proto::Node, sets: &[proto::OperatorSet], external: &mut ExternalData) -> Result<Node, Error> {
    let name: Arc<str> =
        [&proto.name].into_iter().chain(&proto.output).find(|name| !name.is_empty()).map_or("", String::as_str).into();
    let domain = domain_name(&proto.domain);
    let Some(set) = sets.iter().find(|set| domain_name(&set.domain) == domain) else {
        bail!("node `{name}` is of the domain `{domain}`, for which the model imports no operator set")
    };
    let attributes = proto
        .attribute
        .iter()
        .map(|it| Ok((it.name.clone(), attribute(it, external)?)))
        .collect::<Result<_, Error>>()?;
    let (operator, version) = (format!("{domain}.{}", proto.op_type), u32::try_from(set.version).unwrap_or(0));
    Ok(Node { name, operator, version, inputs: proto.input, outputs: proto.output, attributes })
}

fn attribute(proto: &proto::Attribute, external: &mut ExternalData) -> Result<Option<Attribute>, Error> {
    let float = |value: &f32| Attribute::Number(Number::float(DType::F64, f64::from(*value)));
    let integer = |value: &i64| Attribute::Index((*value).into());
    let text = |bytes: &Vec<u8>| Attribute::Text(String::from_utf8_lossy(bytes).into());
    Ok(Some(match (proto.kind(), &proto.t) {
        (AttributeType::Float, _) => float(&proto.f),
        (AttributeType::Int, _) => integer(&proto.i),
        (AttributeType::String, _) => text(&proto.s),
        (AttributeType::Floats, _) => Attribute::List(proto.floats.iter().map(float).collect()),
        (AttributeType::Ints, _) => Attribute::List(proto.ints.iter().map(integer).collect()),
        (AttributeType::Strings, _) => Attribute::List(proto.strings.iter().map(text).collect()),
        (AttributeType::Tensor, Some(tensor)) => {
            Attribute::Tensor(Arc::new(Constant { name: None, tensor: external.tensor(tensor)? }))
        }
        _ => return Ok(None),
    }))
}

/// The positions of the nodes that the outputs need, in an order that they can run in.
fn sort(nodes: &[proto::Node], given: &FxHashSet<&str>, outputs: &[String]) -> Result<Vec<usize>, Error> {
    let mut producers = FxHashMap::default();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            ensure!(
                !given.contains(name.as_str()) && producers.insert(name, position).is_none(),
                "the value `{name}` is defined twice"
            );
        }
    }
    let (mut order, mut entered, mut done) = (Vec::new(), vec![false; nodes.len()], vec![false; nodes.len()]);
    let mut stack: Vec<Result<&String, usize>> = outputs.iter().rev().map(Ok).collect();
    while let Some(step) = stack.pop() {
        match step {
            Ok(name) if given.contains(name.as_str()) => {}
            Ok(name) => {
                let Some(&position) = producers.get(name) else {
                    bail!("the value `{name}` is used, but nothing defines it")
                };
                ensure!(done[position] == entered[position], "the graph has a cycle through the value `{name}`");
                if !std::mem::replace(&mut entered[position], true) {
                    stack.push(Err(position));
                    stack.extend(nodes[position].input.iter().filter(|name| !name.is_empty()).rev().map(Ok));
                }
            }
            Err(position) => {
                done[position] = true;
                order.push(position);
            }
        }
    }
    Ok(order)
}

/// The symbols of a model's inputs.
#[derive(Default)]
struct Symbols {
    by_param: FxHashMap<String, Expr>,
    names: FxHashSet<String>,
}

impl Symbols {
    fn input_type(&mut self, input: &proto::ValueInfo) -> Result<Type, Error> {
        let tensor = input.ty.as_ref().and_then(|ty| ty.tensor_type.as_ref());
        let Some((tensor, shape)) = tensor.and_then(|tensor| Some((tensor, tensor.shape.as_ref()?))) else {
            return Err(Error::Unsupported(format!("input `{}` is not a tensor of known rank", input.name)));
        };
        let extent =
            |(axis, dimension): (usize, &proto::Dimension)| match (dimension.dim_value, dimension.dim_param.as_str()) {
                (Some(extent @ 0..), _) => extent.into(),
                (_, "" | "?") => self.fresh(&format!("{}_{axis}", input.name)),
                (_, param) => {
                    let symbol = self.by_param.get(param).cloned().unwrap_or_else(|| self.fresh(param));
                    self.by_param.entry(param.into()).or_insert(symbol).clone()
                }
            };
        Ok(Type::new(dtype(tensor.elem_type, &input.name)?, shape.dim.iter().enumerate().map(extent)))
    }

    /// A new symbol whose name is an identifier close to the wanted one.
    fn fresh(&mut self, wanted: &str) -> Expr {
        let mut name = wanted.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        while !self.names.insert(name.clone()) {
            name = format!("{name}_{}", self.names.len());
        }
        Atom::Symbol(Symbol { name: name.into(), max: MAX_EXTENT }).into()
    }
}
