//! Runs a pipeline's steps on a program.

use std::time::{Duration, Instant};

use tenon_ir::{Program, Tensor, bail};
use tenon_rules::{Firings, Microkernels, Session};

use crate::pipeline::Step;
use crate::{Error, Pipeline};

/// How often a step or group may be repeated.
const MAX_ROUNDS: usize = 64;

/// How to run a pipeline.
#[derive(Clone, Copy, Default)]
pub struct RunOptions<'a> {
    /// The last step to run.
    pub stop_after: Option<&'a str>,
    /// Whether to verify the program after every step, not only at the end.
    pub verify_each: bool,
    /// Hears of each constant that a rule has read, and that need not stay in memory.
    pub done_with: Option<&'a dyn Fn(&Tensor)>,
}

/// What one step did.
#[derive(Debug, Clone)]
pub struct StepReport {
    /// The step.
    pub name: String,
    /// How long it took.
    pub time: Duration,
    /// The rules that fired.
    pub firings: Firings,
}

impl Pipeline {
    /// Rewrites a program in place. After an error, the program is of no use.
    pub fn run(
        &self,
        microkernels: Microkernels,
        program: &mut Program,
        options: RunOptions,
    ) -> Result<Vec<StepReport>, Error> {
        options.stop_after.map(|name| self.step(name)).transpose()?;
        let mut runner =
            Runner { session: self.session(microkernels), program, options, reports: Vec::new(), stopped: false };
        runner.session.done_with = options.done_with;
        self.steps.iter().try_for_each(|step| runner.step(step))?;
        let reports = runner.reports;
        tenon_ir::verify(program)?;
        Ok(reports)
    }
}

struct Runner<'a, 'l> {
    session: Session<'l>,
    program: &'a mut Program,
    options: RunOptions<'a>,
    reports: Vec<StepReport>,
    stopped: bool,
}

impl Runner<'_, '_> {
    fn step(&mut self, step: &Step) -> Result<(), Error> {
        for round in 1.. {
            let first = self.reports.len();
            if step.steps.is_empty() && !self.stopped {
                self.rules(step)?;
            }
            step.steps.iter().try_for_each(|inner| self.step(inner))?;
            let fired: Vec<_> = self.reports[first..].iter().flat_map(|report| report.firings.keys()).collect();
            if !step.repeat || fired.is_empty() || self.stopped {
                break;
            }
            if round == MAX_ROUNDS {
                let names: Vec<String> =
                    fired.into_iter().map(|&rule| format!("`{}`", self.session.library().rule_name(rule))).collect();
                bail!(
                    "step `{}` has not settled after {MAX_ROUNDS} rounds; these rules keep firing: {}",
                    step.name,
                    names.join(", ")
                );
            }
        }
        self.stopped |= self.options.stop_after == Some(&step.name);
        Ok(())
    }

    fn rules(&mut self, step: &Step) -> Result<(), Error> {
        let start = Instant::now();
        let firings = self.session.rewrite(self.program, &step.rules, step.mode)?;
        self.reports.push(StepReport { name: step.name.clone(), time: start.elapsed(), firings });
        if self.options.verify_each {
            tenon_ir::verify(self.program)
                .map_err(|error| Error::Invalid(format!("after step `{}`: {error}", step.name)))?;
        }
        Ok(())
    }
}
