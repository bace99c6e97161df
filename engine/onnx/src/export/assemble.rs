//! Joins the written nodes with the kept ones, drops what is dead, and encodes the files.

use prost::Message;
use rustc_hash::FxHashSet;
use tenon_ir::memory::reserved;
use tenon_ir::{bail, ensure};
use tenon_rules::{Datum, Session};

use super::expose::Exposed;
use super::read::{Editable, FIRST_WITH_DEFAULTS};
use super::schema::{self, Schema};
use super::write::Writer;
use crate::body::{Decoder, domain_name, operator_name};
use crate::tensor::{ExternalData, encode};
use crate::{Error, proto};

/// The most that one protobuf message can hold.
const MAX_MESSAGE: usize = i32::MAX as usize;

/// A weight goes to the data file from this size, at a multiple of it.
const PAGE: usize = 4096;

/// A model that is ready to be encoded.
pub struct Written {
    model: proto::Model,
    has_external_data: bool,
}

impl Editable {
    /// The model with a rewritten program in place of the part that was exposed, or why it is not valid at an opset.
    pub fn write(&self, session: &mut Session, exposed: &Exposed, opset: u32) -> Result<Written, Error> {
        let library = session.library();
        let mut writer = Writer::new(self, &exposed.program, session, opset);
        writer.write()?;
        let (mut model, mut graph) = (self.model.clone(), proto::Graph { node: writer.nodes, ..self.graph.clone() });
        let written = graph.node.len();
        graph.node.extend(exposed.kept.iter().map(|&position| self.graph.node[position].clone()));
        graph.initializer.extend(writer.weights);
        set_opset(&mut model.opset_import, opset);
        for node in &graph.node[..written] {
            if model.opset_import.iter().all(|set| domain_name(&set.domain) != domain_name(&node.domain)) {
                let operator = operator_name(&node.domain, &node.op_type, "");
                let version = (1..).find(|&version| library.operator_at(&operator, version).is_some());
                model
                    .opset_import
                    .push(proto::OperatorSet { domain: node.domain.clone(), version: version.map_or(1, i64::from) });
            }
        }
        let kept =
            prune(&mut graph, &model.opset_import)?.into_iter().zip(&graph.node).filter(|(at, _)| *at >= written);
        let mut kept = Vec::from_iter(kept.flat_map(|(_, node)| node.with_inner()));
        // A function is needed if a kept node calls it, or one that is needed does.
        let (mut idle, mut next) = (Vec::from_iter(&self.model.functions), 0);
        model.functions.clear();
        while let Some(&node) = kept.get(next) {
            let is_called = |it: &mut &proto::Function| {
                (&it.domain, &it.name, &it.overload) == (&node.domain, &node.op_type, &node.overload)
            };
            for function in idle.extract_if(.., is_called) {
                kept.extend(function.node.iter().flat_map(proto::Node::with_inner));
                set_opset(&mut model.functions.push_mut(function.clone()).opset_import, opset);
            }
            next += 1;
        }
        kept.iter().try_for_each(|node| check_kept(node, session, [self.opset(), opset]))?;
        let domains = FxHashSet::from_iter(kept.into_iter().chain(&graph.node).map(|node| domain_name(&node.domain)));
        model.opset_import.retain(|set| domain_name(&set.domain) == "onnx" || domains.contains(set.domain.as_str()));
        model.ir_version = model.ir_version.max(schema::ir_version(opset)).max(FIRST_WITH_DEFAULTS);
        model.graph = Some(graph);
        Ok(Written { model, has_external_data: self.has_external_data })
    }
}

impl Written {
    /// The bytes of the model, and of a file of weights with this name if it may have one, and had one or needs one.
    pub fn encode(mut self, data_name: Option<&str>) -> Result<(Vec<u8>, Option<Vec<u8>>), Error> {
        if self.model.encoded_len() <= MAX_MESSAGE && !(self.has_external_data && data_name.is_some()) {
            return Ok((encode(&self.model)?, None));
        }
        let Some(data_name) = data_name else { bail!("a model of over 2 GB needs a second file for its weights") };
        let weights = Vec::from_iter(self.model.graph.iter_mut().flat_map(|graph| &mut graph.initializer));
        let sizes = weights.iter().flat_map(|it| &it.raw_data).map(|bytes| bytes.len().next_multiple_of(PAGE));
        let mut data = reserved(sizes.sum())?;
        for weight in weights {
            let Some(bytes) = weight.raw_data.take_if(|bytes| bytes.len() >= PAGE) else { continue };
            data.resize(data.len().next_multiple_of(PAGE), 0);
            let entries = [
                ("location", data_name.into()),
                ("offset", data.len().to_string()),
                ("length", bytes.len().to_string()),
            ];
            weight.external_data = entries.map(|(key, value)| proto::Entry { key: key.into(), value }).into();
            weight.data_location = 1;
            data.extend_from_slice(&bytes);
        }
        Ok((encode(&self.model)?, Some(data).filter(|data| !data.is_empty())))
    }
}

fn set_opset(sets: &mut Vec<proto::OperatorSet>, opset: u32) {
    sets.retain(|set| domain_name(&set.domain) != "onnx");
    sets.insert(0, proto::OperatorSet { domain: String::new(), version: opset.into() });
}

/// Puts the nodes in order, and drops all that no output needs. Returns where each node was.
fn prune(graph: &mut proto::Graph, sets: &[proto::OperatorSet]) -> Result<Vec<usize>, Error> {
    let body = Decoder { sets, external: &mut ExternalData::default(), is_lenient: true }.main(graph.clone())?;
    let read = FxHashSet::from_iter(body.nodes().flat_map(|node| node.reads()).chain(&body.outputs));
    let inputs = FxHashSet::from_iter(graph.input.iter().map(|input| &input.name));
    graph.initializer.retain(|weight| read.contains(&weight.name) || inputs.contains(&weight.name));
    graph.value_info.retain(|value| read.contains(&value.name));
    graph.node = body.positions().iter().map(|&position| std::mem::take(&mut graph.node[position])).collect();
    Ok(body.positions().into())
}

/// Checks that a node means the same in another opset.
fn check_kept(node: &proto::Node, session: &mut Session, [old, new]: [u32; 2]) -> Result<(), Error> {
    if old == new || domain_name(&node.domain) != "onnx" || !schema::is_standard(&node.op_type) {
        return Ok(());
    }
    let (operator, schema) = (operator_name("", &node.op_type, ""), |opset| Schema::find(&node.op_type, opset));
    let question = [operator.as_str().into(), node.input.len().into(), i64::from(old).into(), i64::from(new).into()];
    let (library, is_spoilt) =
        (session.library(), session.evaluate("needs_respelling", &question)? == Datum::Bool(true));
    let check = || {
        let is_same = match library.operator_at(&operator, old) {
            Some(definition) => library.operator_at(&operator, new) == Some(definition),
            None => schema(old)?.since == schema(new)?.since,
        };
        ensure!(is_same && !is_spoilt, "it means something else");
        schema(new)?.check(node, &|_| None)
    };
    let name = [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty()).unwrap_or(&node.name);
    match check() {
        Ok(()) => Ok(()),
        Err(error) => bail!("node `{name}` ({operator}) is kept as it is, but in opset {new} {error}"),
    }
}
