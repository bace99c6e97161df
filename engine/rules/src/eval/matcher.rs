//! Pattern matching, with backtracking.
//!
//! Each step is given what comes `next`, and returns true once that has accepted. If it does not, the step tries its
//! other ways to match: the other side of a `|`, the other order of commutative operands, the next item of a `for`.

use std::array::from_fn;
use std::collections::hash_map::Entry;

use smallvec::SmallVec;
use tenon_ir::{Definition, Function, Loop, Node, Number, OpData, OpKind, Scalar, Touch, Value, ensure};

use super::operators::spread_operands;
use crate::code::{Clause, ListPattern, Pattern};
use crate::memory::Watcher;
use crate::stop::{Outcome, unless_refused};
use crate::{Datum, Session};

pub(super) type Next<'a, 'l> = &'a mut dyn FnMut(&mut Session<'l>) -> Outcome<bool>;
type Parts = SmallVec<[Datum; 3]>;

impl<'l> Session<'l> {
    /// Calls `next` for each way that the clauses can hold, until it accepts. A refused action fails its clause.
    pub(crate) fn solve(&mut self, clauses: &[Clause], next: Next<'_, 'l>) -> Outcome<bool> {
        let Some((clause, rest)) = clauses.split_first() else { return next(self) };
        let code = clause.code();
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
            Pattern::Placed(place, inner) if self.trace.is_some() => {
                self.matches_traced((*place, inner), subject, next)
            }
            Pattern::Placed(_, inner) => self.deeper(|session| session.matches_compound(inner, subject, next)),
            _ => self.deeper(|session| session.matches_compound(pattern, subject, next)),
        }
    }

    fn matches_compound(&mut self, pattern: &Pattern, subject: &Datum, next: Next<'_, 'l>) -> Outcome<bool> {
        match pattern {
            Pattern::Any | Pattern::Bind(_) | Pattern::Placed(..) => unreachable!("`matches` takes these"),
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
                Some(parts) => {
                    self.either_order(function.is_commutative(), &parts[..function.arity()], &mut |session, parts| {
                        session.matches_all(patterns, parts, next)
                    })
                }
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
        self.may_see_graph()?;
        // The driver tries an op again whenever its own operands change.
        let is_own = |value| self.graph.defining_op(value).map(Watcher::Root) == self.memory.asker;
        if !matches!(seen, Touch::Operands(value) if is_own(value)) {
            self.memory.observe(seen);
        }
        Ok(())
    }

    pub(crate) fn may_see_graph(&self) -> Outcome<()> {
        ensure!(!self.defining, "an operator's definition cannot look at the graph around it");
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
        let signature = self.library.signature(id)?;
        let Some(OpData { kind: OpKind::Named(named), operands: values, .. }) =
            self.op_called(&self.library.operators[id].name, subject)?
        else {
            return Ok(false);
        };
        let (parts, named) = (spread_operands(named, values), named.clone());
        let given = |(position, _): &(usize, _)| Datum::from_attribute(&mut self.graph, &named.attributes[*position].1);
        let given: Parts = attributes.iter().map(given).collect();
        self.either_order(signature.commutative, &parts, &mut |session, parts| {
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

    /// The op whose first result is the subject, if it has this name.
    fn op_called(&mut self, name: &str, subject: &Datum) -> Outcome<Option<&OpData>> {
        let Datum::Tensor(value) = *subject else { return Ok(None) };
        self.may_see_graph()?;
        // An op's kind never changes, so only a match that goes on to its operands depends on the graph.
        match self.graph.definition(value) {
            Definition::Result(op, 0) if self.graph.op(op).kind.name() == name => {
                self.look_at(Touch::Operands(value)).map(|()| Some(self.graph.op(op)))
            }
            _ => Ok(None),
        }
    }

    /// The arguments of a scalar function, or the operands of the operator of its name, in the first places.
    fn function_parts(&mut self, function: Function, subject: &Datum) -> Outcome<Option<[Datum; 3]>> {
        Ok(match subject {
            Datum::Scalar(scalar) => match scalar.node() {
                Node::Apply(own, arguments) if *own == function => {
                    Some(from_fn(|place| arguments.get(place).cloned().into()))
                }
                _ => None,
            },
            _ => self
                .op_called(function.name(), subject)?
                .map(|op| from_fn(|place| op.operands.get(place).copied().into())),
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
        let Some(operand) = self.op_called(name, subject)?.map(|op| op.operands.first().copied()) else {
            return Ok(None);
        };
        let value = subject.tensor()?;
        Ok(Some(match pattern {
            Pattern::Cast(_) => [operand.into(), self.graph.ty(value).dtype.into()],
            Pattern::Reshape(_) => [operand.into(), self.shape_of(value)],
            _ => self.open(value)?.clone(),
        }))
    }

    fn is_same(&mut self, expected: &Datum, subject: &Datum) -> Outcome<bool> {
        match (expected, subject) {
            _ if expected == subject => Ok(true),
            (Datum::Index(_), Datum::Index(_)) | (Datum::List(_), Datum::List(_)) => {
                Ok(self.assuming && self.equal(expected, subject).and_then(|equal| self.assume(&equal))?)
            }
            // A literal is rounded to the subject's type, and must then have the same bits.
            (Datum::Float(literal), _) => {
                Ok(self.all_numbers(subject, |it| it.dtype().is_float() && literal.cast(it.dtype()) == it))
            }
            (Datum::Bool(literal), _) => Ok(self.all_numbers(subject, |it| it == Number::from(*literal))),
            (Datum::Index(literal), _) if let Some(literal) = literal.as_constant() => {
                Ok(self.all_numbers(subject, |it| {
                    if it.dtype().is_float() {
                        Number::integer(it.dtype(), literal.into()) == it
                    } else {
                        it.to_i128() == literal.into()
                    }
                }))
            }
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
