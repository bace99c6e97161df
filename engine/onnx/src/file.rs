//! A decoded ONNX file: its weights found, its inputs typed and its nodes in order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Tensor, bail, ensure, suggestion};

use crate::Error;
use crate::body::{Body, Decoder, Function, Node};
use crate::inputs::Inputs;
use crate::proto;
use crate::tensor::ExternalData;

/// An ONNX model, not yet tied to any definition of its operators.
#[derive(Debug)]
pub struct OnnxModel {
    inputs: Box<Inputs>,
    pub(crate) main: Body,
    /// The model's own functions, by the name of the operator that calls each.
    pub(crate) functions: Arc<FxHashMap<String, Function>>,
    mapped: Vec<Tensor>,
}

impl OnnxModel {
    /// Reads a file, and any external data beside it.
    pub fn read(path: &Path) -> Result<OnnxModel, Error> {
        with_file(path, OnnxModel::decode)
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: Bytes) -> Result<OnnxModel, Error> {
        OnnxModel::decode(bytes, ExternalData::default())
    }

    /// What it declares of its inputs.
    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    /// The name of each output.
    pub fn outputs(&self) -> &[String] {
        &self.main.outputs
    }

    /// Makes these values of the main graph the outputs. Only the nodes that they need will be compiled.
    pub fn select_outputs(&mut self, names: &[String]) -> Result<(), Error> {
        let known = FxHashSet::from_iter(self.main.names());
        if let Some(name) = names.iter().find(|name| !known.contains(name.as_str())) {
            bail!("the main graph has no value `{name}`{}", suggestion(name, self.main.names()));
        }
        self.main.set_outputs(names.into())?;
        self.main.check_closed()
    }

    /// The size of all the initialisers.
    pub fn weight_bytes(&self) -> usize {
        self.bodies().iter().flat_map(|body| &body.weights).map(|(_, tensor)| tensor.data().len()).sum()
    }

    /// Each operator that the model needs a definition of, with its opset and how many nodes use it.
    pub fn operator_counts(&self) -> BTreeMap<(&str, u32), usize> {
        let (mut counts, nodes) = (BTreeMap::new(), self.bodies().into_iter().flat_map(Body::nodes));
        for node in nodes.filter(|node| !self.functions.contains_key(&node.operator)) {
            *counts.entry((node.operator.as_str(), node.version)).or_default() += 1;
        }
        counts
    }

    /// The tensors that lie in its files, which must not change until each is [detached](Tensor::detach).
    pub fn mapped_weights(&self) -> &[Tensor] {
        &self.mapped
    }

    /// The main graph, and each subgraph and function that it needs.
    fn bodies(&self) -> Vec<&Body> {
        let (mut bodies, mut called, mut next) = (vec![&self.main], FxHashSet::default(), 0);
        while let Some(&body) = bodies.get(next) {
            let functions = body.nodes().filter_map(|node| self.functions.get_key_value(&node.operator));
            bodies.extend(functions.filter(|(name, _)| called.insert(*name)).map(|(_, function)| &function.body));
            bodies.extend(body.nodes().flat_map(Node::subgraphs));
            next += 1;
        }
        bodies
    }

    fn decode(bytes: Bytes, mut external: ExternalData) -> Result<OnnxModel, Error> {
        let (model, mut graph) = decode_model(&bytes)?;
        let inputs = Inputs::declared_by(&std::mem::take(&mut graph.input), &graph.initializer)?;
        let mut decoder = Decoder { sets: &model.opset_import, external: &mut external, is_lenient: false };
        let main = decoder.graph(graph, inputs.required.iter().map(|(name, _)| name.clone()).collect())?;
        main.check_closed()?;
        let functions =
            model.functions.into_iter().map(|function| decoder.function(function)).collect::<Result<_, _>>()?;
        Ok(OnnxModel {
            inputs: inputs.into(),
            main,
            functions: Arc::new(functions),
            mapped: external.mappings.into_weights(),
        })
    }
}

/// The files that a model's external data is in.
pub fn data_files(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let (mut model, mut graph) = with_file(path, |bytes, _| decode_model(&bytes))?;
    let tensors = model.tensors(&mut graph);
    let locations = tensors.iter().flat_map(|tensor| &tensor.external_data).filter(|entry| entry.key == "location");
    Ok(BTreeSet::from_iter(locations.map(|entry| &entry.value)).into_iter().map(|it| path.with_file_name(it)).collect())
}

/// A model, and its graph apart from it.
pub(crate) fn decode_model(bytes: &Bytes) -> Result<(proto::Model, proto::Graph), Error> {
    let mut model = proto::Model::decode(bytes.clone()).map_err(|error| not_a_model(bytes, &error.to_string()))?;
    let graph = model.graph.take().ok_or_else(|| not_a_model(bytes, "it has no graph"))?;
    ensure!(!graph.output.is_empty(), "the graph has no outputs");
    Ok((model, graph))
}

/// Decodes a file, which may have external data beside it, and names it in any complaint.
pub(crate) fn with_file<T>(path: &Path, decode: fn(Bytes, ExternalData) -> Result<T, Error>) -> Result<T, Error> {
    let mut external = ExternalData::default();
    external.model = Some(path.into());
    decode(external.mappings.open(path)?, external).map_err(|error| match error {
        Error::Invalid(message) => Error::Invalid(format!("{}: {message}", path.display())),
        other => other,
    })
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
