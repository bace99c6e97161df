//! Reads a model with all that it holds.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::body::{Body, Decoder, Function, version_of};
use crate::file::{decode_model, with_file};
use crate::tensor::ExternalData;
use crate::{Error, proto};

/// Before this version of the format, every weight had to be listed as an input too, and none could be fed.
pub(super) const FIRST_WITH_DEFAULTS: i64 = 4;

/// An ONNX model that can be written back.
pub struct Editable {
    pub(super) model: proto::Model,
    pub(super) graph: proto::Graph,
    pub(super) body: Body,
    pub(super) functions: Arc<FxHashMap<String, Function>>,
    /// Whether any of its weights came from another file.
    pub(super) has_external_data: bool,
}

impl Editable {
    /// Reads a file, and any external data beside it.
    pub fn read(path: &Path) -> Result<Editable, Error> {
        with_file(path, Editable::decode)
    }

    /// The model's version of ONNX's own operator set.
    pub fn opset(&self) -> u32 {
        version_of(&self.model.opset_import, "").unwrap_or(7)
    }

    fn decode(bytes: Bytes, mut external: ExternalData) -> Result<Editable, Error> {
        let (mut model, mut graph) = decode_model(&bytes)?;
        if model.ir_version < FIRST_WITH_DEFAULTS {
            let weights = FxHashSet::from_iter(graph.initializer.iter().map(|weight| &weight.name));
            graph.input.retain(|input| !weights.contains(&input.name));
        }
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
