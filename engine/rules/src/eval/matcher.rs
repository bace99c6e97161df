//! Pattern matching, with backtracking.
//!
//! Each step is given what comes `next`, and returns true once that has accepted. If it does not, the step tries its
//! other ways to match: the other side of a `|`, the other order of commutative operands, the next item of a `for`.

use std::collections::hash_map::Entry;

use smallvec::SmallVec;
use tenon_ir::{Definition, Function, Loop, Node, Number, OpKind, Scalar, Touch, Value, ensure};

use super::operators::spread_operands;
use crate::code::{Clause, ListPattern, Pattern};
use crate::stop::{Outcome, unless_refused};
use crate::{Datum, Session};

type Next<'a, 'l> = &'a mut dyn FnMut(&mut Session<'l>) -> Outcome<bool>;
type Parts = SmallVec<[Datum; 3]>;

impl<'l> Session<'l> {
    /// Calls `next` for each way that the clauses can hold, until it accepts. A refused action fails its clause.
    pub(crate) fn solve(&mut self, clauses: &[Clause], next: Next<'_, 'l>) -> Outcome<bool> {
        let Some((clause, rest)) = clauses.split_first() else { return next(self) };
        let (Clause::If(code) | Clause::Let(_, code) | Clause::For(_, code) | Clause::Require(code, _)) = clause;
        let Some(value) = unless_refused(self.eval(code))? else { return Ok(false) };
        let located = |session: &Self, error: tenon_ir::Error| session.locate(error.into(), code.place);
        match clause {
            Clause::Let(pattern, _) => self.matches(pattern, &value, &mut |session| session.solve(rest, next)),
            Clause::For(pattern, _) => {
                for item in value.list().map_err(|error| located(self, error))? {
                    self.burn(1)?;
                    if self.matches(pattern, item, &mut |session| session.solve(rest, next))? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            _ => Ok(value.holds().map_err(|error| located(self, error))?
                && self.deeper(|session| session.solve(rest, next))?),
        }
    }

    pub(crate) fn matches(&mut self, pattern: &Pattern, subject: &Datum, next: Next<'_, 'l>) -> Outcome<bool> {
        match pattern {
            Pattern::Any => next(self),
            Pattern::Bind(slot) => {
                self.set(*slot, subject.clone());
                next(self)
            }
            _ => self.deeper(|session| session.matches_compound(pattern, subject, next)),
        }
    }

    fn matches_compound(&mut self, pattern: &Pattern, subject: &Datum, next: Next<'_, 'l>) -> Outcome<bool> {
        match pattern {
            Pattern::Any | Pattern::Bind(_) => unreachable!("`matches` takes these"),
            Pattern::Alias(slot, inner) => {
                self.set(*slot, subject.clone());
                self.matches(inner, subject, next)
            }
            Pattern::Same(code) => {
                let expected = self.eval(code)?;
                Ok(self.is_same(&expected, subject)? && next(self)?)
            }
            Pattern::About(codes) => {
                let mut float = |code| {
                    Ok::<_, crate::stop::Stop>(
                        self.eval(code)?
                            .scalar(Some(tenon_ir::DType::F64))?
                            .as_number()
                            .map_or(f64::NAN, Number::to_f64),
                    )
                };
                let (expected, tolerance) = (float(&codes[0])?, float(&codes[1])?);
                Ok(self.all_numbers(subject, |it| (it.to_f64() - expected).abs() <= tolerance * expected.abs())
                    && next(self)?)
            }
            Pattern::Either(sides) => {
                Ok(self.matches(&sides[0], subject, next)? || self.matches(&sides[1], subject, next)?)
            }
            Pattern::List(ListPattern { before, rest: Some(rest), after }) if before.is_empty() && after.is_empty() => {
                Ok(matches!(subject, Datum::List(_)) && self.matches(rest, subject, next)?)
            }
            Pattern::List(list) => subject.list().map_or(Ok(false), |items| self.matches_list(list, items, next)),
            Pattern::Operator(id, operands, attributes) => {
                self.matches_operator(*id, operands, attributes, subject, next)
            }
            Pattern::Function(function, patterns) => match self.function_parts(*function, subject)? {
                Some(parts) => self.either_order(function.is_commutative(), &parts, &mut |session, parts| {
                    session.matches_all(patterns, parts, next)
                }),
                None => Ok(false),
            },
            Pattern::Cast(patterns) | Pattern::Reshape(patterns) | Pattern::Nest(_, patterns) => self
                .core_parts(pattern, subject)?
                .map_or(Ok(false), |parts| self.matches_all(&patterns[..], &parts, next)),
            Pattern::Read(patterns) => {
                let Datum::Scalar(scalar) = subject else { return Ok(false) };
                let Some(read) = scalar.as_read() else { return Ok(false) };
                let parts = [read.value().into(), read.indices.iter().cloned().collect(), read.default.clone().into()];
                self.matches_all(&patterns[..], &parts, next)
            }
        }
    }

    pub(super) fn matches_all(
        &mut self,
        patterns: &[Pattern],
        subjects: &[Datum],
        next: Next<'_, 'l>,
    ) -> Outcome<bool> {
        match (patterns, subjects) {
            _ if patterns.len() != subjects.len() => Ok(false),
            ([pattern, patterns @ ..], [subject, subjects @ ..]) => {
                self.matches(pattern, subject, &mut |session| session.matches_all(patterns, subjects, next))
            }
            _ => next(self),
        }
    }

    /// The loops and the open body of a structured op or a reshape.
    pub(crate) fn open(&mut self, value: Value) -> Outcome<&[Datum; 2]> {
        self.look_at(Touch::Operands(value))?;
        Ok(match self.memory.opened.entry(value) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.graph.open(value).map(|op| nest(&op.loops, &op.body))?),
        })
    }

    /// Notes that the running code depends on part of the graph.
    pub(crate) fn look_at(&mut self, seen: Touch) -> Outcome<()> {
        ensure!(!self.defining, "an operator's definition cannot look at the graph around it");
        self.memory.observe(seen);
        Ok(())
    }

    fn matches_list(&mut self, list: &ListPattern, items: &[Datum], next: Next<'_, 'l>) -> Outcome<bool> {
        let Some(rest) = &list.rest else { return self.matches_all(&list.before, items, next) };
        let Some((before, others)) = items.split_at_checked(list.before.len()) else { return Ok(false) };
        let Some(middle) = others.len().checked_sub(list.after.len()) else { return Ok(false) };
        let (middle, after) = others.split_at(middle);
        let middle = if let Pattern::Any = **rest {
            Datum::None
        } else {
            self.burn(middle.len()).map(|()| Datum::List(middle.into()))?
        };
        self.matches_all(&list.before, before, &mut |session| {
            session.matches(rest, &middle, &mut |session| session.matches_all(&list.after, after, next))
        })
    }

    fn matches_operator(
        &mut self,
        id: usize,
        operands: &ListPattern,
        attributes: &[(usize, Pattern)],
        subject: &Datum,
        next: Next<'_, 'l>,
    ) -> Outcome<bool> {
        let signature = &self.library.operators[id];
        let Some((OpKind::Named(named), values)) = self.op_called(&signature.name, subject)? else { return Ok(false) };
        let given = |(position, _): &(usize, _)| Datum::from_attribute(&mut self.graph, &named.attributes[*position].1);
        let given: Parts = attributes.iter().map(given).collect();
        self.either_order(signature.commutative, &spread_operands(&named, &values), &mut |session, parts| {
            session.matches_list(operands, parts, &mut |session| session.matches_attributes(attributes, &given, next))
        })
    }

    fn matches_attributes(
        &mut self,
        patterns: &[(usize, Pattern)],
        given: &[Datum],
        next: Next<'_, 'l>,
    ) -> Outcome<bool> {
        let Some(((_, pattern), patterns)) = patterns.split_first() else { return next(self) };
        self.matches(pattern, &given[0], &mut |session| session.matches_attributes(patterns, &given[1..], next))
    }

    fn either_order(
        &mut self,
        commutative: bool,
        parts: &[Datum],
        attempt: &mut dyn FnMut(&mut Self, &[Datum]) -> Outcome<bool>,
    ) -> Outcome<bool> {
        self.burn(1)?;
        match parts {
            [a, b] if commutative && a != b => Ok(attempt(self, parts)? || attempt(self, &[b.clone(), a.clone()])?),
            _ => attempt(self, parts),
        }
    }

    /// The kind and operands of the op whose first result is the subject, if the op has this name.
    fn op_called(&mut self, name: &str, subject: &Datum) -> Outcome<Option<(OpKind, SmallVec<[Value; 4]>)>> {
        let Datum::Tensor(value) = *subject else { return Ok(None) };
        // An op's kind never changes, so only a match that goes on to its operands depends on the graph.
        let Definition::Result(op, 0) = self.graph.definition(value) else { return Ok(None) };
        if self.graph.op(op).kind.name() != name {
            ensure!(!self.defining, "an operator's definition cannot look at the graph around it");
            return Ok(None);
        }
        self.look_at(Touch::Operands(value))?;
        Ok(Some((self.graph.op(op).kind.clone(), self.graph.op(op).operands.clone())))
    }

    fn function_parts(&mut self, function: Function, subject: &Datum) -> Outcome<Option<Parts>> {
        Ok(match subject {
            Datum::Scalar(scalar) => match scalar.node() {
                Node::Apply(own, arguments) if *own == function => {
                    Some(arguments.iter().cloned().map(Datum::from).collect())
                }
                _ => None,
            },
            _ => self
                .op_called(function.name(), subject)?
                .map(|(_, operands)| operands.into_iter().map(Datum::from).collect()),
        })
    }

    /// The two parts of a cast, a reshape, a reduction or a structured op.
    fn core_parts(&mut self, pattern: &Pattern, subject: &Datum) -> Outcome<Option<[Datum; 2]>> {
        if let Datum::Scalar(scalar) = subject {
            return Ok(match (pattern, scalar.node()) {
                (Pattern::Cast(_), Node::Cast(inner)) => Some([inner.clone().into(), scalar.dtype().into()]),
                (Pattern::Nest(Some(combiner), _), Node::Reduce(it)) if it.combiner == *combiner => {
                    Some(nest(&it.loops, &it.body))
                }
                _ => None,
            });
        }
        let name = match pattern {
            Pattern::Cast(_) => "cast",
            Pattern::Reshape(_) => "reshape",
            Pattern::Nest(None, _) => "tensor",
            _ => return Ok(None),
        };
        let Some((kind, operands)) = self.op_called(name, subject)? else { return Ok(None) };
        let value = subject.tensor()?;
        Ok(Some(match kind {
            OpKind::Structured(_) => self.open(value)?.clone(),
            OpKind::Reshape(ty) => [operands[0].into(), ty.shape.iter().cloned().collect()],
            _ => [operands[0].into(), self.graph.ty(value).dtype.into()],
        }))
    }

    fn is_same(&mut self, expected: &Datum, subject: &Datum) -> Outcome<bool> {
        match (expected, subject) {
            _ if expected == subject => Ok(true),
            (Datum::Index(_), Datum::Index(_)) | (Datum::List(_), Datum::List(_)) => {
                Ok(self.assuming && self.equal(expected, subject).and_then(|equal| self.assume(&equal))?)
            }
            // A literal is rounded to the subject's type, and must then have the same bits.
            (Datum::Index(_) | Datum::Float(_) | Datum::Bool(_), _) => Ok(self.all_numbers(subject, |found| {
                let rounded = expected.scalar(Some(found.dtype())).ok().and_then(|it| it.as_number());
                rounded == Some(found) && (found.dtype().is_float() || Datum::untyped(&found.into()) == *expected)
            })),
            _ => Ok(false),
        }
    }

    /// Whether the subject is a number that passes a test, or a tensor known to hold only such numbers.
    fn all_numbers(&self, subject: &Datum, test: impl Fn(Number) -> bool) -> bool {
        match subject {
            Datum::Float(number) => test(*number),
            Datum::Scalar(scalar) => scalar.as_number().is_some_and(test),
            Datum::Tensor(value) => self.graph.contents(*value).is_some_and(|contents| {
                !contents.is_empty() && contents.iter().all(|element| element.as_number().is_some_and(&test))
            }),
            _ => false,
        }
    }
}

fn nest(loops: &[Loop], body: &Scalar) -> [Datum; 2] {
    [loops.iter().map(Loop::position).collect(), body.clone().into()]
}
