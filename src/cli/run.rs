//! `tenon run`.

use std::io::Write;

use serde::{Serialize, Serializer};
use serde_json::json;

use super::arguments::Run;
use super::output::Sources;
use super::progress::while_showing;
use super::{Outcome, describe, warn_of_idle_rules};
use crate::{Model, Tensor, arrays};

/// How much of each output a summary shows.
const SUMMARY_ROWS: usize = 10;
const SUMMARY_COLUMNS: usize = 10;

pub fn run(arguments: &Run, out: &mut impl Write) -> Outcome {
    let options = arguments.common.options()?;
    let sources = Sources { model: &arguments.model, options: &options };
    arguments.output.iter().try_for_each(|path| sources.check_tensors(path))?;
    let model = while_showing("compiling", || Model::load(&arguments.model, &options))?;
    arguments.output.iter().try_for_each(|path| arrays::check_count(path, model.output_names().len()))?;
    let (model, inputs) = while_showing("reading", || arguments.inputs.for_model(&model))?;
    let outputs = while_showing("running", || model.run(&inputs.iter().collect::<Vec<_>>()))?;
    warn_of_idle_rules(model.idle_rules());
    let outputs: Vec<(String, Tensor)> = model.output_names().iter().cloned().zip(outputs).collect();
    match &arguments.output {
        Some(path) => arrays::write(path, &outputs)?,
        None if arguments.json => print_json(&outputs, out)?,
        None => outputs.iter().try_for_each(|(name, tensor)| summarize(name, tensor, out))?,
    }
    Ok(())
}

/// An output in JSON. Its values are printed one by one, since as a tree they would take many times their size.
#[derive(Serialize)]
struct Described<'a> {
    #[serde(flatten)]
    description: serde_json::Value,
    #[serde(serialize_with = "values")]
    values: &'a Tensor,
}

fn print_json(outputs: &[(String, Tensor)], out: &mut impl Write) -> std::io::Result<()> {
    let described = outputs
        .iter()
        .map(|(name, values)| Described { description: describe::as_json(name, Some(&values.ty())), values });
    serde_json::to_writer(&mut *out, &Vec::from_iter(described))?;
    writeln!(out)
}

/// They are in row-major order. JSON has no infinity or NaN, so those are strings.
fn values<S: Serializer>(tensor: &Tensor, serializer: S) -> Result<S::Ok, S::Error> {
    let value = |number: tenon_ir::Number| match number.to_f64() {
        _ if number.dtype() == crate::DType::Bool => json!(number.to_i128() != 0),
        _ if number.dtype().is_integer() => json!(number.to_i128()),
        value if value.is_finite() => json!(value),
        value => json!(value.to_string()),
    };
    serializer.collect_seq(tensor.numbers().map(value))
}

fn summarize(name: &str, tensor: &Tensor, out: &mut impl Write) -> std::io::Result<()> {
    writeln!(out, "{name}: {}", tensor.ty())?;
    let columns = tensor.shape().last().map_or(1, |&extent| extent.max(1));
    let rows = tensor.count() / columns;
    for row in 0..rows.min(SUMMARY_ROWS) {
        for number in (0..columns.min(SUMMARY_COLUMNS)).map(|column| tensor.get(row * columns + column)) {
            match number.to_f64() {
                value if !number.dtype().is_float() || value.abs() >= 1e4 => write!(out, " {:>8}", number.to_string())?,
                value => write!(out, " {value:8.4}")?,
            }
        }
        writeln!(out, "{}", if columns > SUMMARY_COLUMNS { " ..." } else { "" })?;
    }
    if rows > SUMMARY_ROWS { writeln!(out, " ...") } else { Ok(()) }
}
