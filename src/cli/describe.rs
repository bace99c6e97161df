//! The commands that list things: `inspect`, `operators` and `devices`.

use std::io::Write;

use serde_json::json;

use super::Outcome;
use super::arguments::{Common, Inspect};
use crate::{Compiler, Source, Type};

pub fn inspect(arguments: &Inspect, out: &mut impl Write) -> Outcome {
    let options = arguments.common.options()?;
    let (compiler, source) = (Compiler::new(&options)?, Source::read(&arguments.model)?.fetching(&options.fetch)?);
    let Source::Onnx(model) = &source else {
        return Err("this is not an ONNX file; `tenon opt` prints the text IR".into());
    };
    // The outputs have types only if every node does.
    let program = compiler.import(&source).ok();
    let mut types = program.iter().flat_map(|program| program.output_types());
    let outputs = model.outputs().iter().map(|name| (name, types.next()));
    let with_support = |((name, opset), count)| (name, opset, count, compiler.defines(name, opset));
    let operators = model.operator_counts().into_iter().map(with_support);
    let inputs = model.inputs();
    if arguments.json {
        let input = |(name, ty): &(String, Type)| {
            let mut report = as_json(name, Some(ty));
            report["shape"] = if inputs.has_rank(name) { report["shape"].take() } else { json!(null) };
            report
        };
        let operator =
            |(name, opset, count, known)| json!({"name": name, "opset": opset, "count": count, "supported": known});
        let report = json!({
            "inputs": Vec::from_iter(inputs.required.iter().map(input)),
            "defaults": Vec::from_iter(inputs.defaults.iter().map(input)),
            "outputs": Vec::from_iter(outputs.map(|(name, ty)| as_json(name, ty))),
            "weight_bytes": model.weight_bytes(),
            "operators": Vec::from_iter(operators.map(operator)),
        });
        return Ok(writeln!(out, "{report}")?);
    }
    for (listed, note) in [(&inputs.required, ""), (&inputs.defaults, ", which has a default")] {
        for (name, ty) in listed {
            let ty = if inputs.has_rank(name) { ty.to_string() } else { format!("{}[..]", ty.dtype) };
            writeln!(out, "input  {name}: {ty}{note}")?;
        }
    }
    for (name, ty) in outputs {
        writeln!(out, "output {name}{}", ty.map(|ty| format!(": {ty}")).unwrap_or_default())?;
    }
    writeln!(out, "{} bytes of weights", model.weight_bytes())?;
    for (name, opset, count, known) in operators {
        writeln!(out, "{count:6} {name} (opset {opset}){}", if known { "" } else { "  UNSUPPORTED" })?;
    }
    Ok(())
}

/// An extent is a number, or else the text of its expression.
pub fn as_json(name: &str, ty: Option<&Type>) -> serde_json::Value {
    let extent = |it: &tenon_ir::Expr| it.as_constant().map_or_else(|| json!(it.to_string()), |count| json!(count));
    let shape = ty.map(|ty| Vec::from_iter(ty.shape.iter().map(extent)));
    json!({"name": name, "dtype": ty.map(|ty| ty.dtype.name()), "shape": shape})
}

pub fn operators(arguments: &Common, out: &mut impl Write) -> Outcome {
    writeln!(
        out,
        "# Operators\n\nThis is the output of `tenon operators`. \
         A definition holds from its opset until the next one listed.\n"
    )?;
    writeln!(out, "| Operator | From opsets | Defined in |\n|---|---|---|")?;
    for (name, versions, file) in Compiler::new(&arguments.options()?)?.operators() {
        let versions: Vec<String> = versions.iter().map(u32::to_string).collect();
        writeln!(out, "| `{name}` | {} | `{file}` |", versions.join(", "))?;
    }
    Ok(())
}

#[cfg(feature = "gpu")]
pub fn devices(arguments: &super::arguments::Devices, out: &mut impl Write) -> Outcome {
    let names: Vec<String> = crate::gpu::adapters().iter().map(ToString::to_string).collect();
    if names.is_empty() {
        crate::gpu::Adapter::find(None)?;
    }
    if arguments.json {
        return Ok(writeln!(out, "{}", json!(names))?);
    }
    Ok(names.iter().enumerate().try_for_each(|(number, name)| writeln!(out, "{number}: {name}"))?)
}
