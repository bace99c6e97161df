//! Typing and rewriting for a program whose guards nothing will check, such as one that is written as ONNX.
//!
//! Its guards are *facts*: requirements of the model's own nodes, which every valid input meets. A guess that does not
//! follow from them is followed both ways, and its node stays out of the program. A rule may add no guard at all.

use tenon_ir::{Error, Graph, Guard};

use crate::Session;
use crate::stop::{Outcome, Stop};

/// How many ways through its guesses one piece of typing is followed.
const MAX_WAYS: usize = 16;

/// What becomes of a condition on extents that may or may not hold.
#[derive(Default)]
pub(crate) enum Regime {
    /// It is a guard, which each run checks.
    #[default]
    Guarded,
    /// A requirement is a new fact, and a guess gets the next of some answers.
    Exploring { facts: Vec<Guard>, answers: Vec<bool>, asked: usize },
    /// It is refused, unless it follows from the program's guards.
    Sealed,
}

/// What came of typing something tentatively.
#[derive(Debug)]
pub enum Trial<T> {
    /// It rests on no guess, and is part of the program.
    Kept(T),
    /// It is not part of the program.
    Forgotten {
        /// What it gave for each way through its guesses.
        outcomes: Vec<T>,
        /// Whether there are no other ways.
        is_complete: bool,
    },
    /// It failed, and might not have if more were known about the inputs.
    Undecided,
    /// It failed, whatever the inputs are.
    Failed,
}

impl Session<'_> {
    /// Types something without guessing, given some facts. Unless `keep` then holds, forgets all that this assumed.
    pub fn tentatively<T>(
        &mut self,
        facts: &mut Vec<Guard>,
        work: impl Fn(&mut Self) -> Option<T>,
        keep: impl FnOnce(&Graph, &T) -> bool,
    ) -> Trial<T> {
        let (mark, mut answers) = (self.mark(), Vec::new());
        self.staging.is_undecided = false;
        let Some(first) = self.one_way(facts, &mut answers, &work) else {
            self.retreat(mark);
            return if self.staging.is_undecided || !answers.is_empty() { Trial::Undecided } else { Trial::Failed };
        };
        if answers.is_empty() && self.staging.anchors.len() == mark.anchors && keep(&self.graph, &first) {
            return Trial::Kept(first);
        }
        let mut outcomes = vec![Some(first)];
        self.retreat(mark);
        while let Some(last) = answers.iter().rposition(|&answer| answer)
            && outcomes.len() < MAX_WAYS
        {
            answers.splice(last.., [false]);
            outcomes.push(self.one_way(facts, &mut answers, &work));
            self.retreat(mark);
        }
        let is_complete = !answers.contains(&true) && outcomes.iter().all(Option::is_some);
        Trial::Forgotten { outcomes: outcomes.into_iter().flatten().collect(), is_complete }
    }

    /// Any guess beyond those that have answers is taken to hold, and is added to them.
    fn one_way<T>(&mut self, facts: &mut Vec<Guard>, answers: &mut Vec<bool>, work: impl Fn(&mut Self) -> T) -> T {
        self.regime = Regime::Exploring { facts: std::mem::take(facts), answers: std::mem::take(answers), asked: 0 };
        let outcome = work(self);
        if let Regime::Exploring { facts: same, answers: more, .. } = std::mem::take(&mut self.regime) {
            (*facts, *answers) = (same, more);
        }
        outcome
    }

    /// Whether a guess that would add these guards is taken to hold.
    pub(crate) fn takes_guess(&mut self, guards: &[Guard]) -> bool {
        match &mut self.regime {
            Regime::Exploring { facts, answers, asked } if !guards.iter().all(|it| it.follows_from(facts)) => {
                // Otherwise the types of this way would be remembered for the next use of the operator.
                self.staging.reliances += 1;
                *asked += 1;
                answers.resize(answers.len().max(*asked), true);
                answers[*asked - 1]
            }
            _ => true,
        }
    }

    pub(crate) fn add_guard(&mut self, guard: Guard) -> Outcome<()> {
        match self.regime {
            Regime::Sealed if guard.follows_from(&self.guards.list) => {}
            Regime::Sealed => {
                return Err(Stop::refused(Error(format!("it assumes `{guard}`, which a written model cannot check"))));
            }
            _ => self.guards.add(guard),
        }
        Ok(())
    }

    pub(crate) fn can_guard(&self) -> bool {
        matches!(self.regime, Regime::Guarded)
    }
}
