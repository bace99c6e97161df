//! The interpreter.

mod arithmetic;
mod facts;
mod matcher;
mod operators;
mod reasons;
mod trace;

use smallvec::SmallVec;
use tenon_ir::{DType, Expr, Function, Loop, Scalar, Schedule, bail, ensure};

pub(crate) use trace::Trace;

use crate::code::{Arm, Binary, Binder, Callee, Clause, Code, Gather, Item, Kind};
use crate::datum::Closure;
use crate::stop::{Outcome, Stop, unless_refused};
use crate::{Datum, Session};

type Arguments = SmallVec<[Datum; 4]>;

impl Session<'_> {
    #[inline]
    pub(crate) fn eval(&mut self, code: &Code) -> Outcome<Datum> {
        match &code.kind {
            Kind::Constant(value) => Ok(value.clone()),
            Kind::Local(slot) => Ok(self.stack[self.base + slot].clone()),
            _ => self.eval_compound(code),
        }
    }

    fn eval_compound(&mut self, code: &Code) -> Outcome<Datum> {
        self.burn(1)
            .and_then(|()| self.deeper(|session| session.compound(&code.kind)))
            .map_err(|stop| self.locate(stop, code.place))
    }

    /// Calls a function that is a value.
    pub(crate) fn invoke(&mut self, function: &Datum, argument: Datum) -> Outcome<Datum> {
        if let Datum::Foreign(foreign) = function {
            return Ok(foreign.0(self, argument.list()?)?.into_iter().collect());
        }
        let Datum::Closure(Closure { lambda, frame }) = function else {
            return Err(function.mismatch("a function").into());
        };
        self.in_frame(frame.len(), frame, |session| {
            session.set(lambda.slot, argument);
            session.eval(&lambda.body)
        })
    }

    fn compound(&mut self, kind: &Kind) -> Outcome<Datum> {
        match kind {
            Kind::Constant(_) | Kind::Local(_) => unreachable!("`eval` takes these"),
            Kind::Parameter(id) => self.parameter_value(*id),
            Kind::List(items) => Ok(list(&mut self.items(items)?)),
            Kind::Comprehension(gather, element, clauses) => self.comprehension(*gather, element, clauses),
            Kind::Subscript(base, indices) => {
                let (base, indices) = (self.eval(base)?, self.items(indices)?);
                self.subscript(&base, &indices)
            }
            // The commonest calls build no list of arguments.
            Kind::Call(callee, items) => match &items[..] {
                [Item { code, spread: false }] => self.eval(code).and_then(|only| self.call_callee(*callee, &[only])),
                [Item { code: first, spread: false }, Item { code: second, spread: false }] => {
                    let arguments = [self.eval(first)?, self.eval(second)?];
                    self.call_callee(*callee, &arguments)
                }
                _ => self.items(items).and_then(|arguments| self.call_callee(*callee, &arguments)),
            },
            Kind::Operator(id, items, attributes) => {
                let operands = self.items(items)?;
                let attribute = |(position, code): &(usize, Code)| Ok((*position, self.eval(code)?));
                let given = attributes.iter().map(attribute).collect::<Outcome<_>>()?;
                self.draft_named(*id, &operands, given)
            }
            Kind::Binary(operator, left, right) => self.binary(*operator, left, right),
            Kind::Is(subject, pattern) => {
                let subject = self.eval(subject)?;
                Ok(self.matches(pattern, &subject, &mut |_| Ok(true))?.into())
            }
            Kind::If(parts) => match self.eval(&parts[0])? {
                Datum::Bool(truth) => self.eval(&parts[if truth { 1 } else { 2 }]),
                condition => {
                    let arguments = [condition, self.eval(&parts[1])?, self.eval(&parts[2])?];
                    let scalars = arguments.iter().all(|it| it.scalar(None).is_ok());
                    ensure!(
                        scalars,
                        "this condition is not known while compiling, so it can only choose between scalars; decide it with `known` or `assume`"
                    );
                    self.apply(Function::Select, &arguments)
                }
            },
            Kind::Match(subject, arms) => {
                let subject = self.eval(subject)?;
                self.arm_for(&subject, arms).and_then(|arm| self.eval(&arm.value))
            }
            Kind::Block(clauses, value) => {
                clauses.iter().try_for_each(|clause| self.statement(clause))?;
                self.eval(value)
            }
            Kind::Lambda(lambda) => {
                Ok(Datum::Closure(Closure { lambda: lambda.clone(), frame: self.stack[self.base..].into() }))
            }
            Kind::Nest(combiner, binders, body) => self.nest(*combiner, binders, body),
        }
    }

    /// The first arm that matches, whose variables are then set.
    fn arm_for<'a>(&mut self, subject: &Datum, arms: &'a [Arm]) -> Outcome<&'a Arm> {
        for arm in arms {
            if self.matches(&arm.pattern, subject, &mut |session| session.solve(&arm.clauses, &mut |_| Ok(true)))? {
                return Ok(arm);
            }
        }
        bail!("no arm matches {subject}")
    }

    fn items(&mut self, items: &[Item]) -> Outcome<Arguments> {
        let mut values = Arguments::new();
        for item in items {
            let value = self.eval(&item.code)?;
            if item.spread {
                self.burn(value.list()?.len())?;
                values.extend(value.list()?.iter().cloned());
            } else {
                values.push(value);
            }
        }
        Ok(values)
    }

    fn call_callee(&mut self, callee: Callee, arguments: &[Datum]) -> Outcome<Datum> {
        let arity = match callee {
            Callee::Scalar(function) => function.arity(),
            Callee::Builtin(id) => crate::builtins::get(id).arity,
            Callee::Function(id) => self.library.functions[id].arity,
            Callee::Cast(_) | Callee::Local(_) => 1,
        };
        ensure!(arguments.len() == arity, "this takes {arity} arguments, not {}", arguments.len());
        match callee {
            Callee::Scalar(function) => self.apply(function, arguments),
            Callee::Cast(dtype) => self.cast(&arguments[0], dtype),
            Callee::Builtin(id) => (crate::builtins::get(id).run)(self, arguments),
            Callee::Function(id) if self.library.functions[id].is_fact && !self.defining => self.fact(id, arguments),
            Callee::Function(id) => self.run(self.library.function_body(id)?, arguments),
            Callee::Local(slot) => self.invoke(&self.stack[self.base + slot].clone(), arguments[0].clone()),
        }
    }

    /// A `let` or `require` of a block, which must hold.
    pub(crate) fn statement(&mut self, clause: &Clause) -> Outcome<()> {
        let (stop, place) = match clause {
            Clause::Let(pattern, code) => {
                let value = self.eval(code)?;
                if self.matches(pattern, &value, &mut |_| Ok(true))? {
                    return Ok(());
                }
                (Stop::failed(format!("{value} does not fit the pattern of this `let`")), code.place)
            }
            Clause::Require(condition, message) => {
                let holds = self.eval(condition)?;
                if self.assume(&holds).map_err(|stop| self.locate(stop, condition.place))? {
                    return Ok(());
                }
                let message = self.eval(message)?;
                (Stop::unmet(self.describe(&message)), condition.place)
            }
            Clause::If(_) | Clause::For(..) => unreachable!("the grammar keeps these out of blocks"),
        };
        Err(self.locate(stop, place))
    }

    /// A message's text: a string, or a list of strings and other values.
    fn describe(&self, message: &Datum) -> String {
        let part = |part: &Datum| match part {
            Datum::Text(text) => text.to_string(),
            Datum::Tensor(value) => self.graph.ty(*value).to_string(),
            other => other.to_string(),
        };
        message.list().unwrap_or(std::slice::from_ref(message)).iter().map(part).collect()
    }

    fn comprehension(&mut self, gather: Gather, element: &Code, clauses: &[Clause]) -> Outcome<Datum> {
        let mut found = Arguments::new();
        let stopped = self.solve(clauses, &mut |session| {
            let value = session.eval(element)?;
            match (gather, &value) {
                (Gather::All, Datum::Bool(truth)) => return Ok(!truth),
                (Gather::Any, Datum::Bool(truth)) => return Ok(*truth),
                _ => found.push(value),
            }
            Ok(gather == Gather::First)
        })?;
        match gather {
            Gather::List => Ok(list(&mut found)),
            Gather::First => Ok(found.pop().unwrap_or_default()),
            _ if stopped => Ok((gather == Gather::Any).into()),
            Gather::All => self.connect(Function::And, &found),
            Gather::Any => self.connect(Function::Or, &found),
        }
    }

    fn binary(&mut self, operator: Binary, left: &Code, right: &Code) -> Outcome<Datum> {
        let left = match operator {
            Binary::Otherwise => unless_refused(self.eval(left))?.unwrap_or_default(),
            _ => self.eval(left)?,
        };
        match (operator, &left) {
            (Binary::And, Datum::Bool(false)) | (Binary::Or, Datum::Bool(true)) => return Ok(left),
            (Binary::Otherwise, Datum::Scalar(scalar)) if scalar.as_read().is_some() => {}
            (Binary::Otherwise, value) if *value != Datum::None => return Ok(left),
            _ => {}
        }
        let right = self.eval(right)?;
        match operator {
            Binary::And | Binary::Or if matches!((&left, &right), (Datum::Bool(_), Datum::Bool(_))) => Ok(right),
            Binary::And => self.apply(Function::And, &[left, right]),
            Binary::Or => self.apply(Function::Or, &[left, right]),
            Binary::Equal => self.equal(&left, &right),
            Binary::In => Ok(right.list()?.contains(&left).into()),
            Binary::FloorDivide | Binary::Modulo => {
                let (dividend, divisor) = (left.index()?, right.index()?);
                Ok(if matches!(operator, Binary::Modulo) {
                    dividend.modulo(divisor)
                } else {
                    dividend.floor_div(divisor)
                }
                .into())
            }
            Binary::Otherwise => {
                let Datum::Scalar(scalar) = &left else { return Ok(right) };
                let Some(read) = scalar.as_read().filter(|read| read.default.is_none() && right != Datum::None) else {
                    return Ok(left);
                };
                Ok(self
                    .graph
                    .read(read.value(), read.indices.clone(), Some(right.scalar(Some(scalar.dtype()))?))?
                    .into())
            }
        }
    }

    fn subscript(&mut self, base: &Datum, indices: &[Datum]) -> Outcome<Datum> {
        if let Datum::Tensor(tensor) = base {
            let indices = indices.iter().map(|index| index.scalar(None)).collect::<Result<_, _>>()?;
            return Ok(self.graph.read(*tensor, indices, None)?.into());
        }
        let (items, [index]) = (base.list()?, indices) else { bail!("a list takes one index, not {}", indices.len()) };
        let (index, length) = (index.index()?, Expr::from(items.len()));
        let index = if index.range().high < 0 { index + &length } else { index.clone() };
        ensure!(index.is_within(&length), "the index {} may be outside {base}", indices[0]);
        match index.as_constant() {
            Some(position) => Ok(items[position as usize].clone()),
            None => self.choose(&index, items, 0),
        }
    }

    /// The item at a position that varies, as a balanced tree of choices.
    fn choose(&mut self, index: &Expr, items: &[Datum], start: usize) -> Outcome<Datum> {
        let (low, high) = items.split_at(items.len() / 2);
        if low.is_empty() {
            return Ok(high.first().cloned().unwrap_or_default());
        }
        let middle = start + low.len();
        let condition = self.apply(Function::Less, &[index.clone().into(), middle.into()])?;
        let arguments = [condition, self.choose(index, low, start)?, self.choose(index, high, middle)?];
        self.apply(Function::Select, &arguments)
    }

    fn nest(&mut self, combiner: Option<Function>, binders: &[Binder], body: &Code) -> Outcome<Datum> {
        let mut loops = Vec::new();
        for binder in binders {
            let given = match &binder.extent {
                Some(extent) => self.eval(extent)?,
                None => self.stack[self.base + binder.slot].clone(),
            };
            let given = if binder.many { given.indices()? } else { vec![given.index()?.clone()] };
            let first = loops.len();
            for index in given {
                loops.push(match (&binder.extent, index.as_loop()) {
                    (Some(_), _) => self.fresh_loop(index),
                    (None, Some(existing)) if !existing.is_tile() && !loops.contains(existing) => existing.clone(),
                    (None, None) if index == Expr::ZERO => self.fresh_loop(Expr::ONE),
                    _ => bail!("`{index}` is not a loop that this nest can take over"),
                });
            }
            let mut positions = loops[first..].iter().map(Loop::position);
            self.set(binder.slot, if binder.many { positions.collect() } else { positions.next().into() });
        }
        let body = self.eval(body)?.scalar(None::<DType>)?;
        Ok(match combiner {
            Some(combiner) => Scalar::reduce(combiner, loops, body)?.into(),
            None => self.graph.structured(&loops, &body, Schedule::Plain)?.into(),
        })
    }

    pub(crate) fn fresh_loop(&mut self, extent: Expr) -> Loop {
        self.next_loop += 1;
        Loop { id: self.next_loop, extent }
    }
}

/// Moves some values into a list, with one allocation.
fn list(items: &mut [Datum]) -> Datum {
    items.iter_mut().map(std::mem::take).collect()
}
