//! Looks for instances of a rule, and for a small one that refutes it.
//!
//! An instance follows from a *tape* of choices, on which zero is always the simplest. A tape on which the rule fired,
//! or nearly did, is changed a little to find more; one that refutes it is shortened and lowered while it still does.

use std::cell::RefCell;

use fastrand::Rng;
use rustc_hash::FxHashSet;
use tenon_ir::{Program, Tensor};
use tenon_pipeline::{Part, RunOptions};
use tenon_rules::{RuleId, Watch};

use super::data;
use crate::Compiler;
use crate::judge::Sides;

/// How hard to look.
struct Effort {
    tapes: usize,
    /// How many instances are enough.
    instances: usize,
    /// The most scalar nodes that an instance may evaluate.
    steps: u64,
}

/// An instance of a pattern is cheap. Any other program must go through the pipeline first.
const FOR_PATTERNS: Effort = Effort { tapes: 6000, instances: 400, steps: 10_000 };
const FOR_PROGRAMS: Effort = Effort { tapes: 500, instances: 12, steps: 400_000 };

/// How many smaller tapes are tried.
const SHRINKS: usize = 400;

/// A rule that fires this often on one small instance never stops.
const MAX_FIRINGS: usize = 64;

type Tape = Vec<usize>;

/// An instance that breaks a rule.
pub struct Counterexample {
    pub reason: String,
    pub program: Program,
    /// None if the rule fails whatever they are.
    pub inputs: Vec<Tensor>,
}

/// The instances on which a rule held.
#[derive(Default)]
pub struct Evidence {
    pub instances: Vec<Program>,
    /// The largest error on ordinary data, relative to the largest element.
    pub error: f64,
}

enum Attempt {
    /// How far the match got.
    Missed(usize),
    Seen,
    Held(Box<Program>, f64),
    Refuted(Box<Counterexample>, Option<Box<Sides>>),
}

pub struct Search<'a> {
    pub compiler: &'a Compiler,
    pub rule: RuleId,
}

impl Search<'_> {
    pub fn run(&self) -> Result<Evidence, Box<Counterexample>> {
        let (mut rng, mut seen, mut evidence) = (Rng::with_seed(0), FxHashSet::default(), Evidence::default());
        let (mut promising, mut best) = (Vec::<Tape>::new(), 1);
        for _ in 0..self.effort().tapes {
            let parent = rng.choice(&promising).filter(|_| rng.usize(..3) > 0);
            let mut tape = parent.map_or_else(Vec::new, |parent| mutated(parent, &mut rng));
            let progress = match self.attempt(&mut tape, Some(rng.fork()), &mut seen) {
                Attempt::Missed(progress) => progress,
                Attempt::Seen => continue,
                Attempt::Held(program, error) => {
                    evidence.instances.push(*program);
                    evidence.error = evidence.error.max(error);
                    usize::MAX
                }
                Attempt::Refuted(found, sides) => return Err(self.shrink(tape, (found, sides))),
            };
            if evidence.instances.len() == self.effort().instances {
                break;
            }
            if progress > best {
                (promising, best) = (Vec::new(), progress);
            }
            promising.extend((progress == best).then_some(tape));
        }
        Ok(evidence)
    }

    /// Runs the tape, and leaves on it the choices that were made. Beyond its end they are random, or else zero.
    fn attempt(&self, tape: &mut Tape, rng: Option<Rng>, seen: &mut FxHashSet<String>) -> Attempt {
        let state = RefCell::new((std::mem::take(tape).into_iter(), rng, Tape::new()));
        let chance = |count: usize| {
            let (given, rng, made) = &mut *state.borrow_mut();
            *made.push_mut(given.next().or_else(|| Some(rng.as_mut()?.usize(..))).unwrap_or(0) % count)
        };
        let mut session = self.compiler.session();
        session.chance = Some(&chance);
        let (seed, instance) = (chance(1000) as u64, session.instance(self.rule));
        *tape = state.borrow().2.clone();
        let program = instance.ok().filter(|program| program.guards.is_empty()).and_then(|program| self.ready(program));
        program.map_or(Attempt::Missed(0), |program| self.examine(program, seed, seen))
    }

    fn examine(&self, mut program: Program, seed: u64, seen: &mut FxHashSet<String>) -> Attempt {
        let (mut after, limit) = (program.clone(), if self.is_constructible() { MAX_FIRINGS } else { 1 });
        let fired = self.apply(&mut after, Part::Rules(&[self.rule]), Watch { limit: Some(limit), ..Watch::default() });
        let failure = match fired {
            Ok(0) if self.is_constructible() => {
                return Attempt::Missed(self.compiler.session().progress(&mut program, self.rule).unwrap_or(0));
            }
            Ok(0) => return Attempt::Missed(0),
            _ if !seen.insert(tenon_ir::print(&program).text) => return Attempt::Seen,
            Ok(MAX_FIRINGS) => Some("it keeps firing on its own result".into()),
            _ => fired.and_then(|_| self.compiler.expand(&mut after)).err().map(|error| error.to_string()),
        };
        let mut before = program.clone();
        if self.compiler.expand(&mut before).is_err() {
            return Attempt::Missed(0);
        }
        // A failure counts only on a program that can run at all.
        let after = if failure.is_some() { before.clone() } else { after };
        let class = self.compiler.pipeline.library().rule_class(self.rule);
        match (self.try_data(program, Sides { before, after, class, max_steps: self.effort().steps }, seed), failure) {
            (Attempt::Held(program, _), Some(reason)) => {
                Attempt::Refuted(Box::new(Counterexample { reason, program: *program, inputs: Vec::new() }), None)
            }
            (attempt, _) => attempt,
        }
    }

    /// A program that says nothing of the rule is lowered by the pipeline until the rule is about to fire.
    fn ready(&self, mut program: Program) -> Option<Program> {
        if !self.is_constructible() {
            let (last, _) = *self.compiler.pipeline.homes(self.rule).last()?;
            // A failure of the rule itself will show again when it runs alone.
            _ = self.apply(&mut program, Part::Through(last), Watch { until: Some(self.rule), ..Watch::default() });
            tenon_ir::verify(&program).ok()?;
        }
        Some(program)
    }

    /// How many times rules fire.
    fn apply(&self, program: &mut Program, part: Part, watch: Watch) -> crate::Result<usize> {
        let reports =
            self.compiler.optimize(program, RunOptions { part, watch, is_excerpt: true, ..RunOptions::default() })?;
        Ok(reports.iter().flat_map(|report| report.firings.values()).sum())
    }

    fn try_data(&self, program: Program, sides: Sides, seed: u64) -> Attempt {
        let (mut rng, mut errors) = (Rng::with_seed(seed), Vec::new());
        for (position, kind) in data::KINDS.into_iter().enumerate() {
            let Ok(inputs) = data::inputs(&program, kind, &mut rng) else { continue };
            match sides.judge(&inputs) {
                Some(Err(reason)) => {
                    return Attempt::Refuted(Box::new(Counterexample { reason, program, inputs }), Some(sides.into()));
                }
                Some(Ok(error)) => errors.push(error),
                None if errors.is_empty() && position == data::POSITIVE => return Attempt::Missed(0),
                None => {}
            }
        }
        errors.first().map_or(Attempt::Missed(0), |&error| Attempt::Held(program.into(), error))
    }

    fn shrink(&self, mut tape: Tape, mut found: (Box<Counterexample>, Option<Box<Sides>>)) -> Box<Counterexample> {
        let (mut budget, mut position, mut has_shrunk) = (SHRINKS, 1, false);
        while budget > 0 && (position < tape.len() || has_shrunk) {
            if position >= tape.len() {
                (position, has_shrunk) = (1, false);
                continue;
            }
            let lowered = [0, 1, tape[position].saturating_sub(1)].into_iter().filter(|&lower| lower < tape[position]);
            let lowered = lowered.map(|lower| [&tape[..position], &[lower], &tape[position + 1..]].concat());
            let candidates = Vec::from_iter(lowered.chain([[&tape[..position], &tape[position + 1..]].concat()]));
            for mut candidate in candidates {
                budget = budget.saturating_sub(1);
                if let Attempt::Refuted(smaller, sides) = self.attempt(&mut candidate, None, &mut FxHashSet::default())
                    && (size(&smaller.program), &candidate) < (size(&found.0.program), &tape)
                {
                    (tape, found, has_shrunk) = (candidate, (smaller, sides), true);
                    break;
                }
            }
            position += 1;
        }
        let outputs = found.0.program.graph.outputs();
        let alone =
            outputs.iter().filter(|_| outputs.len() > 1).map(|&output| found.0.program.graph.excerpt(&[output]));
        let examined =
            Vec::from_iter(alone).into_iter().map(|it| self.examine(it, tape[0] as u64, &mut FxHashSet::default()));
        for attempt in examined {
            if let Attempt::Refuted(smaller, sides) = attempt {
                found = (smaller, sides);
            }
        }
        let (mut found, Some(sides)) = found else { return found.0 };
        let breach = |inputs: &[Tensor]| sides.judge(inputs)?.err();
        _ = data::simplify(&mut found.inputs, |inputs| breach(inputs).is_some());
        found.reason = breach(&found.inputs).unwrap_or(found.reason);
        found
    }

    fn effort(&self) -> Effort {
        if self.is_constructible() { FOR_PATTERNS } else { FOR_PROGRAMS }
    }

    fn is_constructible(&self) -> bool {
        self.compiler.pipeline.library().is_constructible(self.rule)
    }
}

/// The number of ops, and then of elements.
fn size(program: &Program) -> (usize, i128) {
    let (graph, order) = (&program.graph, program.graph.order());
    let values = order.iter().flat_map(|&op| &graph.op(op).results).chain(graph.inputs());
    (order.len(), values.map(|&value| graph.ty(value).count().range().high.min(1 << 20)).sum())
}

fn mutated(parent: &Tape, rng: &mut Rng) -> Tape {
    let mut tape = parent.clone();
    for _ in 0..rng.usize(1..4) {
        let position = rng.usize(..tape.len());
        tape[position] = rng.usize(..);
    }
    tape.truncate(if rng.usize(..4) == 0 { rng.usize(1..=tape.len()) } else { tape.len() });
    tape
}
