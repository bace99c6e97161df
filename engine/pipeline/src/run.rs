//! Runs a pipeline's steps on a program.

use std::time::{Duration, Instant};

use tenon_ir::{Program, Schedules, bail};
use tenon_rules::{Firing, Firings, Miss, Oversight, RuleId, Session, Watch};

use crate::resolve::Step;
use crate::{Error, Pipeline};

/// How often a step or group may be repeated.
const MAX_ROUNDS: usize = 64;

/// How to run a pipeline.
#[derive(Clone, Copy, Default)]
pub struct RunOptions<'a> {
    /// Which of its steps to run.
    pub part: Part<'a>,
    /// Whether to verify the program after every step, not only at the end.
    pub verify_each: bool,
    /// Whether the program is something other than the whole model, so that the steps' expectations need not hold.
    pub is_excerpt: bool,
    /// The operator of each node that belongs to the model, but that the program leaves out.
    pub outside: &'a [String],
    /// Values for the machine's parameters, over any others.
    pub machine: &'a [(&'a str, i64)],
    /// What to watch for, over all the steps.
    pub watch: Watch,
    /// Sees the program each time that a step has a report.
    pub after_step: Option<&'a dyn Fn(&mut Program)>,
}

/// A part of a pipeline.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Part<'a> {
    /// Every step.
    #[default]
    Whole,
    /// The steps up to and including this one.
    Through(&'a str),
    /// The steps before this one.
    Before(&'a str),
    /// This step alone.
    Step(&'a str),
    /// These rules, as one step that runs as the first one's own does.
    Rules(&'a [RuleId]),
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
    /// Each firing, if they were watched for.
    pub log: Vec<Firing>,
    /// The near misses of the rule that was watched.
    pub misses: Vec<Miss>,
}

impl Pipeline {
    /// Rewrites a program in place. After an error, the program is of no use.
    pub fn run(
        &self,
        schedules: &dyn Schedules,
        program: &mut Program,
        options: RunOptions,
    ) -> Result<Vec<StepReport>, Error> {
        let steps = match options.part {
            Part::Whole => &self.steps[..],
            Part::Through(name) | Part::Before(name) => self.step(name).map(|_| &self.steps[..])?,
            Part::Step(name) => std::slice::from_ref(self.step(name)?),
            Part::Rules(rules) => &[self.step_of(rules)],
        };
        let session = self.session_for(schedules, options.machine);
        let mut runner = Runner { session, program, options, reports: Vec::new(), stopped: false };
        steps.iter().try_for_each(|step| runner.step(step))?;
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
        self.stopped |= self.options.part == Part::Before(&step.name);
        if self.stopped {
            return Ok(());
        }
        let (first, is_whole) = (self.reports.len(), !self.options.is_excerpt);
        step.selection.iter().filter(|_| is_whole).try_for_each(|it| it.check(&step.name, self.program))?;
        self.rounds(step)?;
        if is_whole && !self.stopped {
            let model = (&self.program.graph, self.options.outside);
            step.expectations.check((&step.name, self.session.library()), &self.reports[first..], model)?;
        }
        self.stopped |= self.options.part == Part::Through(&step.name);
        Ok(())
    }

    fn rounds(&mut self, step: &Step) -> Result<(), Error> {
        for round in 1.. {
            let first = self.reports.len();
            if step.steps.is_empty() {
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
        Ok(())
    }

    fn rules(&mut self, step: &Step) -> Result<(), Error> {
        tenon_ir::memory::ensure_headroom()?;
        let (start, modules) = (Instant::now(), self.program.modules.clone());
        let selects = |node: &str| step.selection.iter().all(|it| it.selects(&modules, node));
        let selects = step.selection.is_some().then_some(&selects as &dyn Fn(&str) -> bool);
        let mut oversight = Oversight { watch: self.options.watch, selects, ..Oversight::default() };
        let firings = self.session.rewrite(self.program, &step.rules, step.mode, &mut oversight)?;
        let Oversight { watch, log, misses, .. } = oversight;
        self.options.watch = watch;
        self.reports.push(StepReport { name: step.name.clone(), time: start.elapsed(), firings, log, misses });
        self.options.after_step.inspect(|see| see(self.program));
        if self.options.verify_each {
            tenon_ir::verify(self.program)
                .map_err(|error| Error::Invalid(format!("after step `{}`: {error}", step.name)))?;
        }
        Ok(())
    }
}
