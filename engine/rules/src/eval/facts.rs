//! Facts: functions whose answers are remembered until the graph changes under them.
//!
//! A fact may recurse along a whole graph. When the nesting gets deep, the innermost question is handed back to the
//! outermost, which answers it first and tries again, so the stack stays small and the work stays linear.

use tenon_ir::bail;

use crate::memory::{Answer, Watcher};
use crate::stop::{Outcome, Stop};
use crate::{Datum, Session};

/// How many facts may be active on the stack.
const MAX_NESTING: usize = 64;

impl Session<'_> {
    pub(super) fn fact(&mut self, function: usize, arguments: &[Datum]) -> Outcome<Datum> {
        let fact = self.memory.consult(function, arguments);
        match &self.memory.facts[fact].answer {
            Answer::Known(answer) => Ok(answer.clone()),
            Answer::Pending => bail!("the fact `{}` depends on itself", self.library.functions[function].name),
            Answer::Unknown if self.fact_depth == 0 => self.answer_outermost(fact),
            Answer::Unknown if self.fact_depth == MAX_NESTING => Err(Stop::Deferred(fact)),
            Answer::Unknown => self.answer(fact),
        }
    }

    fn answer_outermost(&mut self, mut fact: usize) -> Outcome<Datum> {
        let mut waiting = Vec::new();
        loop {
            match self.answer(fact) {
                Err(Stop::Deferred(inner)) => {
                    self.memory.facts[fact].answer = Answer::Pending;
                    waiting.push(std::mem::replace(&mut fact, inner));
                }
                Ok(_) | Err(Stop::Refused(_)) if let Some(outer) = waiting.pop() => fact = outer,
                outcome => return outcome,
            }
        }
    }

    fn answer(&mut self, fact: usize) -> Outcome<Datum> {
        let (function, arguments) = self.memory.facts[fact].question.clone();
        let body = self.library.function_body(function)?;
        self.memory.facts[fact].answer = Answer::Pending;
        let asker = self.memory.asker;
        self.memory.asker = asker.map(|_| Watcher::Fact(fact as u32));
        self.fact_depth += 1;
        let outcome = self.run(body, &arguments);
        self.fact_depth -= 1;
        self.memory.asker = asker;
        self.memory.facts[fact].answer =
            outcome.as_ref().map_or(Answer::Unknown, |answer| Answer::Known(answer.clone()));
        outcome
    }
}
