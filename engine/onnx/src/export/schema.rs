//! What each opset of ONNX's own domain allows.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tenon_ir::{DType, Result, bail, ensure};

use crate::proto::{self, AttributeType};

const TABLE: &str = include_str!("schemas.txt");

/// The last opset that can be written.
pub static NEWEST_OPSET: LazyLock<u32> = LazyLock::new(|| ir_versions().count() as u32);

/// One version of an operator.
#[derive(Debug)]
pub struct Schema {
    pub since: u32,
    inputs: Vec<Formal>,
    outputs: Vec<Formal>,
    /// Each with its kind, and whether it is required.
    attributes: Vec<(&'static str, AttributeType, bool)>,
}

#[derive(Debug)]
struct Formal {
    /// A bit for the number of each element type that it takes.
    types: u64,
    is_optional: bool,
    is_variadic: bool,
}

/// The versions of each operator, oldest first. A deprecated one has no outputs.
static SCHEMAS: LazyLock<FxHashMap<&str, Vec<Schema>>> = LazyLock::new(|| {
    let mut schemas = FxHashMap::<_, Vec<_>>::default();
    for line in TABLE.lines().filter(|line| !line.starts_with(['#', '@'])) {
        let (name, schema) = parse(line).expect("the table is well formed");
        schemas.entry(name).or_default().push(schema);
    }
    schemas
});

fn parse(line: &'static str) -> Option<(&'static str, Schema)> {
    let formal = |word: &str| {
        let types = u64::from_str_radix(word.trim_end_matches(['?', '*']), 16).ok()?;
        Some(Formal { types, is_optional: word.ends_with('?'), is_variadic: word.ends_with('*') })
    };
    let attribute = |word: &'static str| {
        let (name, kind) = word.trim_end_matches('!').split_once(':')?;
        Some((name, kind.parse::<i32>().ok()?.try_into().unwrap_or(AttributeType::Other), word.ends_with('!')))
    };
    let mut parts = line.split('|');
    let (name, since) = parts.next()?.split_once(' ')?;
    let mut words = || parts.next().unwrap_or_default().split_whitespace();
    let (inputs, outputs) = (words().map(formal).collect::<Option<_>>()?, words().map(formal).collect::<Option<_>>()?);
    let attributes = words().map(attribute).collect::<Option<_>>()?;
    Some((name, Schema { since: since.parse().ok()?, inputs, outputs, attributes }))
}

fn ir_versions() -> impl Iterator<Item = i64> {
    TABLE.lines().filter_map(|line| line.strip_prefix("@ ")?.split_once(' ')?.1.parse().ok())
}

/// The least IR version of a file with this opset.
pub fn ir_version(opset: u32) -> i64 {
    ir_versions().take(opset as usize).last().unwrap_or(0)
}

/// Whether some version of an operator is ONNX's own.
pub fn is_standard(operator: &str) -> bool {
    SCHEMAS.contains_key(operator)
}

impl Schema {
    pub fn find(operator: &str, opset: u32) -> Result<&'static Schema> {
        let versions = SCHEMAS.get(operator).map_or(&[][..], Vec::as_slice);
        match versions.iter().rfind(|it| it.since <= opset).filter(|it| !it.outputs.is_empty()) {
            Some(schema) => Ok(schema),
            None => bail!("opset {opset} has no operator `{operator}`"),
        }
    }

    /// Whether it deals in something other than tensors, such as a sequence.
    pub fn has_containers(&self) -> bool {
        self.inputs.iter().chain(&self.outputs).any(|formal| formal.types == 0)
    }

    /// The kind of an attribute, and whether it is required.
    pub fn attribute(&self, name: &str) -> Option<(AttributeType, bool)> {
        self.attributes.iter().find(|it| it.0 == name).map(|it| (it.1, it.2))
    }

    pub fn needs_output(&self, position: usize) -> bool {
        formal(&self.outputs, position).is_some_and(|it| !it.is_optional)
    }

    /// Checks a node's numbers of inputs and outputs, its attributes, and such element types as are known.
    pub fn check(&self, node: &proto::Node, dtype: &dyn Fn(&str) -> Option<DType>) -> Result<()> {
        for (role, names, formals) in [("input", &node.input, &self.inputs), ("output", &node.output, &self.outputs)] {
            for position in 0..names.len().max(formals.len()) {
                let name = names.get(position).filter(|name| !name.is_empty());
                let Some(formal) = formal(formals, position) else { bail!("it has no {role} {position}") };
                ensure!(name.is_some() || formal.is_optional, "it needs its {role} {position}");
                if let Some(dtype) = name.and_then(|name| dtype(name)) {
                    ensure!(formal.types >> dtype.onnx_code() & 1 == 1, "its {role} {position} cannot be {dtype}");
                }
            }
        }
        if let Some(extra) = node.attribute.iter().find(|it| self.attribute(&it.name).is_none()) {
            bail!("it has no attribute `{}`", extra.name);
        }
        match self.attributes.iter().find(|it| it.2 && node.attribute.iter().all(|given| given.name != it.0)) {
            Some((missing, ..)) => bail!("it needs the attribute `{missing}`"),
            None => Ok(()),
        }
    }
}

fn formal(formals: &[Formal], position: usize) -> Option<&Formal> {
    formals.get(position).or(formals.last().filter(|last| last.is_variadic))
}
