//! Turns a model's nodes into typed ops.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tenon_ir::{Attribute, MAX_CONTENTS, Program, Tensor, Type, Value, ensure};
use tenon_rules::{Library, Session};

use crate::file::Node;
use crate::{Error, OnnxModel};

/// A definition that declares this attribute is told how many outputs its node has.
const OUTPUT_COUNT: &str = "output_count";

impl OnnxModel {
    /// Builds the program for inputs of these types, which may be more specific than the declared ones. The inputs
    /// at the positions in `fixed` are taken to have those values.
    pub fn import(
        &self,
        session: &mut Session,
        input_types: &[Type],
        fixed: &[(usize, Tensor)],
    ) -> Result<Program, Error> {
        self.check_operators(session.library())?;
        let mut values: FxHashMap<&str, Value> = FxHashMap::default();
        for ((name, _), ty) in self.inputs.iter().zip(input_types) {
            values.insert(name, session.graph.add_input(ty.clone()));
        }
        for (position, tensor) in fixed {
            values.insert(&self.inputs[*position].0, session.graph.constant(None, tensor.clone()));
        }
        for (name, tensor) in &self.weights {
            values.insert(name, session.graph.constant(Some(name.clone()), tensor.clone()));
        }
        for node in &self.nodes {
            let results =
                node.import(session, &values).map_err(|error| match (error, session.wanted_inputs.take()) {
                    (Error::Operator(cause), Some(wanted)) if may_settle(input_types, &wanted) => {
                        Error::NeedsValues(wanted, cause)
                    }
                    (other, _) => other,
                })?;
            values.extend(node.outputs.iter().map(String::as_str).zip(results).filter(|(name, _)| !name.is_empty()));
        }
        self.outputs.iter().for_each(|name| session.graph.add_output(values[name.as_str()]));
        Ok(session.finish(self.inputs.iter().map(|(name, _)| name.clone()).collect(), self.outputs.clone()))
    }

    /// Each operator that the model uses, with its opset and how many nodes use it.
    pub fn operator_counts(&self) -> BTreeMap<(&str, u32), usize> {
        let mut counts = BTreeMap::new();
        self.nodes.iter().for_each(|node| *counts.entry((node.operator.as_str(), node.version)).or_default() += 1);
        counts
    }

    fn check_operators(&self, library: &Library) -> Result<(), Error> {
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

/// Whether unknown contents may follow once the wanted inputs have values and the symbols have too.
fn may_settle(input_types: &[Type], wanted: &[usize]) -> bool {
    let is_small = |&position: &usize| input_types[position].count().range().low <= MAX_CONTENTS as i128;
    wanted.iter().all(is_small) && (!wanted.is_empty() || input_types.iter().any(|ty| ty.static_shape().is_none()))
}
