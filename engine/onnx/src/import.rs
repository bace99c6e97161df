//! Turns a model's nodes into typed ops.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tenon_ir::{Attribute, Program, Type, Value, ensure};
use tenon_rules::{Library, Session};

use crate::file::Node;
use crate::{Error, OnnxModel};

/// A definition that declares this attribute is told how many outputs its node has.
const OUTPUT_COUNT: &str = "output_count";

impl OnnxModel {
    /// Builds the program for inputs of these types, which may be more specific than the declared ones.
    pub fn import(&self, session: &mut Session, input_types: &[Type]) -> Result<Program, Error> {
        self.check_operators(session.library())?;
        let mut values: FxHashMap<&str, Value> = FxHashMap::default();
        for ((name, _), ty) in self.inputs.iter().zip(input_types) {
            values.insert(name, session.graph.add_input(ty.clone()));
        }
        for (name, tensor) in &self.weights {
            values.insert(name, session.graph.constant(Some(name.clone()), tensor.clone()));
        }
        for node in &self.nodes {
            let results = node.import(session, &values)?;
            values.extend(node.outputs.iter().map(String::as_str).zip(results).filter(|(name, _)| !name.is_empty()));
        }
        self.outputs.iter().for_each(|name| session.graph.add_output(values[name.as_str()]));
        Ok(session.finish(self.inputs.iter().map(|(name, _)| name.clone()).collect(), self.outputs.clone()))
    }

    fn check_operators(&self, library: &Library) -> Result<(), Error> {
        let missing = self.nodes.iter().filter(|node| library.operator_at(&node.operator, node.version).is_none());
        let missing: BTreeSet<String> =
            missing.map(|node| format!("{} (opset {})", node.operator, node.version)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let list = Vec::from_iter(missing).join(", ");
        Err(Error::Unsupported(format!("these operators have no definition: {list}; a rule file can add them")))
    }
}

impl Node {
    fn import(&self, session: &mut Session, values: &FxHashMap<&str, Value>) -> Result<Vec<Value>, Error> {
        let (library, context) = (session.library(), || format!("node `{}` ({})", self.name, self.operator));
        let operator = library.operator_at(&self.operator, self.version).expect("every operator was looked up first");
        let mut attributes = Vec::new();
        for (name, value) in &self.attributes {
            let unsupported =
                || Error::Unsupported(format!("{}: the kind of attribute `{name}` is not supported", context()));
            attributes.push((name.as_str(), value.clone().ok_or_else(unsupported)?));
        }
        if library.has_attribute(operator, OUTPUT_COUNT) {
            attributes.push((OUTPUT_COUNT, Attribute::Index(self.outputs.len().into())));
        }
        let operands: Vec<Option<Value>> = self.inputs.iter().map(|name| values.get(name.as_str()).copied()).collect();
        let results = session.call(operator, &operands, &attributes, context)?;
        let wanted = self.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        ensure!(
            wanted <= results.len(),
            "{} has {wanted} outputs, but its definition gives only {}",
            context(),
            results.len()
        );
        if let Some(op) = session.graph.defining_op(results[0]) {
            session.graph.attribute_to(op, Some(&self.name));
        }
        Ok(results)
    }
}
