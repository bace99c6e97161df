//! One HTML page about a compilation. The page holds its data as JSON, and its script only ever makes text of that.

use std::cell::RefCell;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};
use similar::{Algorithm, TextDiff};
use tenon_ir::{Graph, OpData, OpKind, Program, Value, print_labelled};
use tenon_pipeline::RunOptions;

use crate::{Compiler, Model, Profile, Result, Target, Tensor};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// After this long, a step's diff is right but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_millis(500);

/// How many runs the profile has.
const RUNS: usize = 10;

impl Model {
    /// A page about how the model is compiled and run for some inputs. If it cannot run on them, the page says so.
    pub fn report(&self, title: &str, inputs: &[&Tensor]) -> Result<String> {
        let profile = self.profile(inputs, RUNS).map_err(|error| error.to_string());
        self.compiler().report(title, self.last_program()?, profile)
    }
}

impl Compiler {
    fn report(&self, title: &str, mut program: Program, profile: Result<Profile, String>) -> Result<String> {
        let imported = print_labelled(&mut program);
        let state = RefCell::new((imported.clone(), Vec::new()));
        let after_step = |program: &mut Program| {
            let ((old, diffs), new) = (&mut *state.borrow_mut(), print_labelled(program));
            let diff = TextDiff::configure().algorithm(Algorithm::Patience).timeout(DIFF_TIME).diff_lines(&*old, &new);
            diffs.push(diff.unified_diff().context_radius(1).to_string());
            *old = new;
        };
        let reports =
            self.optimize(&mut program, RunOptions { after_step: Some(&after_step), ..RunOptions::default() })?;
        let steps = reports.iter().zip(state.into_inner().1).map(|(report, diff)| {
            let rules = Vec::from_iter(self.firings(report));
            json!({"name": report.name, "ms": report.time.as_secs_f64() * 1e3, "rules": rules, "diff": diff})
        });
        let (dispatches, kernels) = self.dispatches(&program);
        let data = json!({
            "title": title,
            "target": self.target.name(),
            "imported": imported,
            "steps": Vec::from_iter(steps),
            "dispatches": dispatches,
            "kernels": kernels,
            "profile": profile,
        });
        // Nothing but `<` can end a script element, and in JSON it occurs only within strings.
        let data = data.to_string().replace('<', "\\u003c");
        Ok(PAGE.replace("/* style */", STYLE).replace("/* script */", SCRIPT).replace("/* data */", &data))
    }

    /// Each dispatch with those that it reads, and the text of each distinct kernel.
    fn dispatches(&self, program: &Program) -> (Vec<Json>, Vec<Json>) {
        let (graph, mut dispatches, mut kernels) = (&program.graph, Vec::new(), Vec::new());
        let (mut sources, mut numbers) = (FxHashMap::<Value, Vec<usize>>::default(), FxHashMap::default());
        for op in graph.order().into_iter().map(|op| graph.op(op)) {
            let mut reads = Vec::from_iter(op.operands.iter().filter_map(|it| sources.get(it)).flatten().copied());
            reads.sort_unstable();
            reads.dedup();
            if matches!(op.kind, OpKind::Dispatch(_) | OpKind::Primitive(_) | OpKind::Structured(_) | OpKind::Tiles(_))
            {
                let key = (&op.kind, Vec::from_iter(op.operands.iter().map(|&it| graph.ty(it))));
                let kernel = *numbers.entry(key).or_insert_with(|| {
                    kernels.push(self.kernel(program, op));
                    kernels.len() - 1
                });
                let (node, ty) = (op.origin.as_deref().unwrap_or(op.kind.name()), graph.ty(op.results[0]).to_string());
                dispatches.push(json!({"node": node, "type": ty, "reads": reads, "kernel": kernel}));
                reads = vec![dispatches.len() - 1];
            }
            sources.extend(op.results.iter().map(|&result| (result, reads.clone())));
        }
        (dispatches, kernels)
    }

    fn kernel(&self, whole: &Program, op: &OpData) -> Json {
        // Code needs the model's inputs, since they define the symbols.
        let (text, program) =
            (alone(Program::default(), &whole.graph, op), &alone(whole.interface(), &whole.graph, op));
        let code = match self.target {
            #[cfg(feature = "gpu")]
            Target::Gpu => crate::gpu::shaders(program).map(|shaders| shaders.join("\n")),
            Target::Cpu => self.cranelift_ir(program),
            _ => Ok("This target generates no code.".into()),
        };
        json!({"ir": tenon_ir::print(&text).text, "code": code.unwrap_or_else(|error| error.to_string())})
    }
}

/// A program that has no ops, with one op of a graph added.
fn alone(mut alone: Program, whole: &Graph, op: &OpData) -> Program {
    let graph = &mut alone.graph;
    let operands = Vec::from_iter(op.operands.iter().map(|&it| graph.add_input(whole.ty(it).clone())));
    let copy = graph.draft(op.kind.clone(), &operands, op.results.iter().map(|&it| (whole.ty(it).clone(), None)));
    graph.op(copy).results.clone().into_iter().for_each(|result| graph.add_output(result));
    alone.input_names.extend((0..operands.len()).map(|number| format!("operand {number}")));
    alone.output_names = (0..op.results.len()).map(|number| format!("result {number}")).collect();
    alone
}
