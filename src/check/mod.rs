//! Tests rules on instances that it generates, with no example from their authors.

mod data;
mod search;
mod subjects;

use std::path::PathBuf;

use tenon_ir::Program;
use tenon_pipeline::{Params, Part, RunOptions};
use tenon_rules::{Class, RuleId, Watch};

use crate::{Compiler, Options, Result, golden};
use search::{Counterexample, Search};
pub use subjects::{Subject, subjects};

/// What a rule's `min_` parameters are lowered to.
const THRESHOLD: i64 = 2;

/// What a check found.
#[derive(Debug)]
pub enum Finding {
    /// The rule kept its promise on so many instances.
    Passed {
        /// How many.
        instances: usize,
        /// For an approximate rule, the largest error on ordinary data, relative to the largest element.
        error: Option<f64>,
    },
    /// It broke its promise, or stopped the compilation.
    Refuted {
        /// How.
        reason: String,
        /// A golden file that fails in the same way.
        golden: String,
    },
    /// On every instance, this earlier rule fires in its place.
    Shadowed(String),
    /// No instance was found. It fires in this golden file, which passes, if there is one.
    Unchecked(Option<PathBuf>),
}

impl Subject {
    /// Checks the rule. If no instance is found, it falls back on some golden files.
    pub fn check(&self, options: &Options, golden_files: &[PathBuf]) -> Result<Finding> {
        let mut compiler = self.compiler(options)?;
        let library = compiler.pipeline.library();
        let is_own = |&(_, name, file): &(_, &str, _)| name == self.rule && library.file(file).0.name == self.file;
        let (rule, ..) = library.rules().find(is_own).expect("it was found in this pipeline");
        let params = compiler.pipeline.lower_thresholds(rule, THRESHOLD)?;
        let evidence = match (Search { compiler: &compiler, rule }).run() {
            Ok(evidence) => evidence,
            Err(found) => return Ok(Finding::Refuted { golden: self.golden(&found, params), reason: found.reason }),
        };
        if evidence.instances.is_empty() {
            let fires = |file: &&PathBuf| golden::fires(file, options, &self.rule);
            return Ok(Finding::Unchecked(golden_files.iter().find(fires).cloned()));
        }
        if let Some(earlier) = self.shadow(&compiler, rule, &evidence.instances) {
            return Ok(Finding::Shadowed(compiler.pipeline.library().rule_name(earlier).into()));
        }
        let is_approximate = compiler.pipeline.library().rule_class(rule) == Class::Approximate;
        Ok(Finding::Passed { instances: evidence.instances.len(), error: is_approximate.then_some(evidence.error) })
    }

    /// The rule that fires first, if this one fires on no instance once the rules before it run too.
    fn shadow(&self, compiler: &Compiler, rule: RuleId, instances: &[Program]) -> Option<RuleId> {
        let (library, homes) = (compiler.pipeline.library(), compiler.pipeline.homes(rule));
        // Files that are only checked together need not run together.
        let is_rival =
            |other: &RuleId| self.patterns.is_empty() || library.rule_file(*other) == library.rule_file(rule);
        let rules = Vec::from_iter(homes.first()?.1.iter().copied().filter(is_rival).chain([rule]));
        let watch = Watch { logs: true, ..Watch::default() };
        let options = RunOptions { part: Part::Rules(&rules), is_excerpt: true, watch, ..RunOptions::default() };
        let mut first = None;
        for instance in instances {
            let log = compiler.optimize(&mut instance.clone(), options).ok()?.remove(0).log;
            if log.iter().any(|firing| firing.rule == rule) {
                return None;
            }
            first = first.or(log.first().map(|firing| firing.rule));
        }
        first
    }

    fn golden(&self, Counterexample { program, inputs, .. }: &Counterexample, params: Params) -> String {
        let pipeline = Some(self.pipeline.clone()).filter(|it| it != crate::Target::Cpu.name());
        let header = golden::Header {
            pipeline,
            patterns: self.patterns.clone(),
            rules: Some(vec![self.rule.clone()]),
            params,
            ..Default::default()
        };
        header.file_for(program, inputs)
    }
}
