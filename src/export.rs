//! Applies rules to an ONNX model, and writes the result as ONNX.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use tenon_ir::{Context, Graph, OpData, OpKind, Program, ensure};
use tenon_onnx::{Editable, Exposed, NEWEST_OPSET, Written};
use tenon_pipeline::{Part, RunOptions, StepReport};

use crate::writing::{is_stream, write_files};
use crate::{Compiler, Options, Result, Target};

/// The stock pipeline whose steps are added to the user's. Its last runs once for each opset that is tried.
const ADDITION: &str = "export";
const LAST_STEP: &str = "spell-for-opset";
/// The step that says in what precision operators of ONNX are computed.
const LOWERING: &str = "lower-onnx";
const LEAST_OPSET: &str = "least_opset";

/// A pipeline that ends in ONNX: its steps before `lower-onnx`, and then those of `export`.
pub struct Exporter {
    compiler: Compiler,
}

/// A rewritten model.
pub struct Exported {
    /// Its version of ONNX's operator set.
    pub opset: u32,
    /// What each step did.
    pub reports: Vec<StepReport>,
    /// The operator of each node that rules could not see.
    pub kept: Vec<String>,
    written: Written,
}

impl Exporter {
    /// Loads the pipeline that the options ask for, which by default runs only the rules of their `patterns`.
    pub fn new(options: &Options) -> Result<Exporter> {
        ensure!(options.fetch.is_empty(), "an ONNX file is written with its own outputs, so nothing can be fetched");
        let options = Options { target: Some(Target::Reference), ..options.clone() };
        Ok(Exporter { compiler: Compiler::with_addition(&options, Some(ADDITION))? })
    }

    /// The compiler, which knows the names in the reports.
    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// Rewrites a model. By default, its opset is raised only as far as the new nodes need.
    pub fn export(&self, path: &Path, opset: Option<u32>) -> Result<Exported> {
        let model = Editable::read(path)?;
        let mut exposed = model.expose(&|| self.compiler.session());
        let options =
            RunOptions { part: Part::Before(LAST_STEP), outside: &exposed.kept_operators, ..RunOptions::default() };
        let mut reports = self.compiler.optimize(&mut exposed.program, options)?;
        self.evaluate_globals(&mut exposed.program.graph)?;

        let (needed, newest) = (self.least_opset(&mut exposed.program)?, (*NEWEST_OPSET).max(model.opset()));
        let mut opsets = opset.map_or(model.opset().max(needed)..=newest, |opset| opset..=opset);
        ensure!(*opsets.start() >= model.opset(), "the model has opset {}, which cannot be lowered", model.opset());
        ensure!(*opsets.start() >= needed, "the rewritten model needs opset {needed}");
        ensure!(*opsets.end() <= newest, "the newest opset that can be written is {newest}");
        let mut failures = Vec::new();
        let attempt = |opset| match self.write(&model, exposed.clone(), opset) {
            Ok(written) => Some((opset, written)),
            Err(error) => {
                failures.push(error);
                None
            }
        };
        let Some((opset, (written, last))) = opsets.find_map(attempt) else {
            // The first failure says why a newer opset is needed, and the last why there is none.
            let (first, last) = (failures[0].to_string(), failures[failures.len() - 1].to_string());
            let newer = if first == last { String::new() } else { format!("\nNo newer opset will do: {last}") };
            tenon_ir::bail!("the result cannot be written as ONNX: {first}{newer}")
        };
        reports.extend(last);
        Ok(Exported { opset, reports, kept: exposed.kept_operators, written })
    }

    fn write(&self, model: &Editable, mut exposed: Exposed, opset: u32) -> Result<(Written, Vec<StepReport>)> {
        let options =
            RunOptions { part: Part::Step(LAST_STEP), machine: &[("opset", opset.into())], ..RunOptions::default() };
        let reports = self.compiler.optimize(&mut exposed.program, options)?;
        Ok((model.write(&mut self.compiler.session(), &exposed, opset)?, reports))
    }

    fn least_opset(&self, program: &mut Program) -> Result<u32> {
        let (mut session, mut least) = (self.compiler.session(), 0);
        for op in program.graph.order() {
            if let tenon_rules::Datum::Index(opset) =
                session.ask(program, LEAST_OPSET, program.graph.op(op).results[0])?
            {
                least = least.max(opset.constant_part() as u32);
            }
        }
        Ok(least)
    }

    /// Replaces each global by its result. Definitions run as written, so that no optimisation changes a weight's bits.
    fn evaluate_globals(&self, graph: &mut Graph) -> Result<()> {
        // Their bodies are taken out of them, since an operator may expand to a loop, which no region can hold.
        let (mut values, mut copies) = (Vec::new(), FxHashMap::default());
        for op in graph.order() {
            let OpData { kind: OpKind::Global(body), operands, results, .. } = graph.op(op).clone() else { continue };
            let operands = Vec::from_iter(operands.iter().map(|it| *copies.get(it).unwrap_or(it)));
            copies.extend(results.iter().copied().zip(graph.splice(&body, &operands)));
            values.extend(results);
        }
        let mut program = graph.excerpt(&Vec::from_iter(values.iter().map(|value| copies[value])));
        let lowering = RunOptions { part: Part::Step(LOWERING), is_excerpt: true, ..RunOptions::default() };
        self.compiler.optimize(&mut program, lowering)?;
        self.compiler.expand(&mut program)?;
        let executable = tenon_cpu::Cpu::new(self.compiler.cpu, self.compiler.threads).compile(&program)?;
        for (value, tensor) in values.into_iter().zip(executable.run(&[], Context::default())?) {
            let constant = graph.constant(None, tensor);
            if graph.use_count(value) > 0 {
                graph.replace(value, constant, &mut Vec::new());
            }
        }
        Ok(())
    }
}

impl Exported {
    /// Writes the model. If it had external data, or is too large for one file, its weights go to `PATH.data`. A pipe
    /// or a device gets a model that holds them all.
    pub fn save(self, path: &Path) -> Result<()> {
        let data_path = data_path(path);
        let data_name = data_path.file_name().unwrap_or_default().to_string_lossy();
        let (model, data) = self.written.encode(Some(&*data_name).filter(|_| !is_stream(path)))?;
        write_files(&Vec::from_iter(data.map(|data| (data_path, data)).into_iter().chain([(path.into(), model)])))
    }
}

/// Where a written model's external data goes.
pub(crate) fn data_path(model: &Path) -> PathBuf {
    model.with_added_extension("data")
}
