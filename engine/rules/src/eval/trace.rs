//! Follows a rule's search for a match, and keeps the failure that came latest in the rule.

use tenon_ir::Graph;

use super::matcher::Next;
use crate::code::{Binary, Clause, Code, Kind, Pattern, Place};
use crate::stop::{Outcome, Stop};
use crate::{Datum, Miss, Session};

#[derive(Default)]
pub struct Trace {
    /// Whether to put the failure in words, and not only to measure how far the search got.
    pub describes: bool,
    pub miss: Miss,
    depth: usize,
}

/// Where a search failed, the headline, and the details.
type Cause = (Place, String, Vec<String>);

impl Trace {
    pub fn new(describes: bool) -> Trace {
        Trace { describes, ..Trace::default() }
    }
}

impl<'l> Session<'l> {
    pub(super) fn matches_traced(
        &mut self,
        (place, pattern): (Place, &Pattern),
        subject: &Datum,
        next: Next<'_, 'l>,
    ) -> Outcome<bool> {
        self.traced(&mut |session, next| session.matches(pattern, subject, next), next, &mut |session| {
            let (expected, found) = (session.quote(place), summary(&session.graph, subject));
            let details = subject.tensor().map(|_| format!("  it found {}", session.show(subject)));
            Ok((place, format!("expected {expected}, but found {found}"), details.into_iter().collect()))
        })
    }

    /// Like `solve`, for the clauses of a rule.
    pub(crate) fn solve_rule(&mut self, clauses: &[Clause], next: Next<'_, 'l>) -> Outcome<bool> {
        let Some((clause, rest)) = clauses.split_first().filter(|_| self.trace.is_some()) else {
            return self.solve(clauses, next);
        };
        self.traced(
            &mut |session, next| session.solve(std::slice::from_ref(clause), next),
            &mut |session| session.solve_rule(rest, next),
            &mut |session| session.failure_of(clause),
        )
    }

    /// Notes a failure that comes after everything else in a rule.
    pub(crate) fn miss_at(&mut self, place: Place, message: impl Fn() -> String) -> Outcome<bool> {
        self.traced(&mut |_, _| Ok(false), &mut |_| Ok(true), &mut |_| Ok((place, message(), Vec::new())))
    }

    fn traced(
        &mut self,
        step: &mut dyn FnMut(&mut Self, Next<'_, 'l>) -> Outcome<bool>,
        next: Next<'_, 'l>,
        cause: &mut dyn FnMut(&mut Self) -> Outcome<Cause>,
    ) -> Outcome<bool> {
        let Some(trace) = &mut self.trace else { return step(self, next) };
        trace.depth += 1;
        let (depth, mut is_passed) = (trace.depth, false);
        let matched = step(self, &mut |session| {
            is_passed = true;
            next(session)
        })?;
        let mut trace = self.trace.take().expect("only the driver ends a trace");
        trace.depth -= 1;
        if !is_passed && depth > trace.miss.progress {
            trace.miss.progress = depth;
            if trace.describes {
                let (place, headline, details) = cause(self)?;
                trace.miss.cause = self.library.sources[place.file].error(place.span, headline).to_string();
                trace.miss.details = details;
            }
        }
        self.trace = Some(trace);
        Ok(matched)
    }

    fn failure_of(&mut self, clause: &Clause) -> Outcome<Cause> {
        let code = clause.code();
        let value = match self.eval(code) {
            Err(Stop::Refused(fault)) => {
                return Ok((code.place, "this was refused".into(), vec![format!("  {}", fault.message)]));
            }
            value => value?,
        };
        if !matches!(clause, Clause::If(_)) {
            let headline = format!("expected {} to give a match", self.quote(code.place));
            return Ok((code.place, headline, vec![format!("  it gave {}", self.show(&value))]));
        }
        let culprit = self.first_unmet(code)?;
        let headline = format!("expected {} to hold, but it does not", self.quote(culprit.place));
        Ok((culprit.place, headline, self.reasons(culprit)?))
    }

    fn first_unmet<'c>(&mut self, condition: &'c Code) -> Outcome<&'c Code> {
        let Kind::Binary(Binary::And, left, right) = &condition.kind else { return Ok(condition) };
        let unmet = if self.eval(left)?.holds()? { right } else { left };
        self.first_unmet(unmet)
    }
}

/// What tells a value from the ones that a pattern might have wanted, and nothing more.
fn summary(graph: &Graph, subject: &Datum) -> String {
    let Datum::Tensor(value) = *subject else { return subject.to_string() };
    match (graph.contents(value), graph.kind(value)) {
        (Some(contents), _) if !contents.is_empty() && contents.iter().all(|it| it.as_number().is_some()) => {
            let numbers: Vec<String> = contents.iter().filter_map(|it| Some(it.as_number()?.to_string())).collect();
            format!("a tensor that holds {}", numbers.join(", "))
        }
        (_, Some(kind)) => format!("`{}`", kind.name()),
        (_, None) => "an input".into(),
    }
}
