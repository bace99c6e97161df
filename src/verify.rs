//! Compares an optimised model with the unoptimised one, and finds the rule application that makes them differ.

use std::path::Path;
use std::sync::Arc;

use tenon_ir::{DType, Tensor};

use crate::{Compiler, Model, Options, Result, Source, Target, samples};

/// What became of a comparison.
#[derive(Debug)]
pub enum Verdict {
    /// The outputs agree, after so many rule applications.
    Agrees(usize),
    /// They agree before this application, and differ after it.
    RuleAtFault(Culprit),
    /// On the CPU the rules' result agrees, and it is the target's code that differs, in this way.
    TargetAtFault(String),
}

/// One application of a rule.
#[derive(Debug)]
pub struct Culprit {
    /// The rule.
    pub rule: String,
    /// The step that it ran in.
    pub step: String,
    /// The node at its root.
    pub node: Option<Arc<str>>,
    /// Its number among all applications, from one, and how many there are.
    pub place: (usize, usize),
    /// How the outputs differ just after it.
    pub difference: String,
}

/// A model, and how to compile it.
pub struct Verifier<'a> {
    path: &'a Path,
    options: Options,
    unoptimized: Model,
}

impl<'a> Verifier<'a> {
    /// Compiles the model's definitions as written. They run on the CPU, unless the options name the reference target.
    pub fn new(path: &'a Path, options: &Options) -> Result<Verifier<'a>> {
        let options = Options { seed: options.seed.or(Some(0)), ..options.clone() };
        Ok(Verifier { path, unoptimized: limited(path, &options, 0)?, options })
    }

    /// The unoptimised model, which knows the inputs.
    pub fn model(&self) -> &Model {
        &self.unoptimized
    }

    /// The same, for a model that is [fed](Model::feeding) the inputs of these names.
    pub fn feeding(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Verifier<'a>> {
        Ok(Verifier { unoptimized: self.unoptimized.feeding(names)?, ..self })
    }

    /// `tolerance` is as for [`samples::difference`].
    pub fn verify(&self, inputs: &[&Tensor], tolerance: Option<f64>) -> Result<Verdict> {
        let expected = self.unoptimized.run(inputs)?;
        let is_narrow = expected.iter().any(|output| matches!(output.dtype(), DType::F16 | DType::BF16));
        let tolerance = tolerance.unwrap_or(if is_narrow { 2e-2 } else { 1e-3 });
        let differs = |model: &Model| {
            model
                .feeding(self.unoptimized.inputs().iter().map(|(name, _)| name))
                .and_then(|model| model.run(inputs))
                .map_or_else(|error| Some(error.to_string()), |it| samples::difference(&it, &expected, tolerance))
        };
        let whole = limited(self.path, &self.options, usize::MAX)?;
        let (difference, reports) = (differs(&whole), whole.reports());
        let log = Vec::from_iter(reports.iter().flat_map(|report| report.log.iter().map(move |it| (&report.name, it))));
        let Some(mut difference) = difference else {
            let is_gpu = Compiler::new(&self.options)?.target() == Target::Gpu;
            let on_gpu = is_gpu.then(|| Model::load(self.path, &self.options)).transpose()?;
            return Ok(on_gpu.as_ref().and_then(differs).map_or(Verdict::Agrees(log.len()), Verdict::TargetAtFault));
        };
        let (mut good, mut bad) = (0, log.len());
        while good + 1 < bad {
            let middle = good.midpoint(bad);
            match differs(&limited(self.path, &self.options, middle)?) {
                Some(found) => (bad, difference) = (middle, found),
                None => good = middle,
            }
        }
        let Some((step, firing)) = bad.checked_sub(1).map(|at| log[at]) else {
            return Ok(Verdict::TargetAtFault(difference));
        };
        let rule = whole.compiler().pipeline.library().rule_name(firing.rule).into();
        let (step, node) = (step.clone(), firing.node.clone());
        Ok(Verdict::RuleAtFault(Culprit { rule, step, node, place: (bad, log.len()), difference }))
    }
}

/// The model after at most so many rule applications, with whatever operators are left expanded.
fn limited(path: &Path, options: &Options, limit: usize) -> Result<Model> {
    let mut compiler = Compiler::new(options)?;
    compiler.target = options.target.filter(|target| *target == Target::Reference).unwrap_or(Target::Cpu);
    compiler.limit = Some(limit);
    Model::with_compiler(compiler, Source::read(path)?, options)
}
