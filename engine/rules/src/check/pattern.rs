//! Checks patterns. A name that is already a variable matches only that value; any other is bound.

use std::sync::Arc;

use tenon_ir::Function;
use tenon_syntax::ast::{self, Expression, Form, Operator};

use super::Checker;
use super::expression::{combiner, constant, each, scalar_operator};
use crate::code::Checked;
use crate::code::{Code, Kind, ListPattern, Pattern};
use crate::{Datum, Library};

impl<'s> Checker<'_, 's> {
    pub(super) fn pattern(&mut self, expression: &Expression<'s>) -> Checked<Pattern> {
        let pattern = self.deeper(|checker| checker.pattern_form(expression))?;
        let cannot_fail = matches!(pattern, Pattern::Any | Pattern::Bind(_) | Pattern::Alias(..));
        Ok(match self.places_patterns && !cannot_fail {
            true => Pattern::Placed(self.place(expression.span), Box::new(pattern)),
            false => pattern,
        })
    }

    fn pattern_form(&mut self, expression: &Expression<'s>) -> Checked<Pattern> {
        let span = expression.span;
        Ok(match &expression.form {
            Form::Name("_") => Pattern::Any,
            Form::Name(name)
                if self.locals[self.hidden..].iter().all(|(known, _)| known != name) && constant(name).is_none() =>
            {
                Pattern::Bind(self.bind(name))
            }
            Form::Name(_) | Form::Integer(_) | Form::Float(_) | Form::Text(_) => Pattern::Same(self.code(expression)?),
            Form::Negate(inner) if matches!(inner.form, Form::Name("inf")) => Pattern::Same(self.code(expression)?),
            Form::Negate(inner) => Pattern::Function(Function::Neg, vec![self.pattern(inner)?]),
            Form::List(items) => Pattern::List(self.list_pattern(items)?),
            Form::Call(call) => self.call_pattern(call)?,
            Form::Subscript(tensor, indices) => {
                let no_default = Pattern::Same(Code { kind: Kind::Constant(Datum::None), place: self.place(span) });
                Pattern::Read(Box::new([self.pattern(tensor)?, self.pattern(indices)?, no_default]))
            }
            Form::Binary(Operator::Otherwise, read, default) if let Form::Subscript(tensor, indices) = &read.form => {
                Pattern::Read(Box::new([self.pattern(tensor)?, self.pattern(indices)?, self.pattern(default)?]))
            }
            Form::Binary(Operator::Alias, name, inner) if let Form::Name(name) = name.form => {
                Pattern::Alias(self.bind(name), Box::new(self.pattern(inner)?))
            }
            Form::Binary(Operator::Either, left, right) => self.either(left, right)?,
            Form::Binary(operator, left, right) if let Some((function, swapped)) = scalar_operator(*operator) => {
                let (left, right) = if swapped { (right, left) } else { (left, right) };
                Pattern::Function(function, vec![self.pattern(left)?, self.pattern(right)?])
            }
            Form::Nest(keyword, binders, body) if binders.iter().all(|binder| binder.extent.is_none()) => {
                let item = |binder: &ast::Binder<'s>| {
                    let name = Expression { form: Form::Name(binder.name.text), span: binder.name.span };
                    if binder.many {
                        Expression { span: name.span, form: Form::Spread(Some(Box::new(name))) }
                    } else {
                        name
                    }
                };
                let loops = Pattern::List(self.list_pattern(&binders.iter().map(item).collect::<Vec<_>>())?);
                Pattern::Nest(combiner(keyword), Box::new([loops, self.pattern(body)?]))
            }
            _ => return self.fail(span, "this cannot be a pattern; bind a name here and test it with `if`"),
        })
    }

    fn list_pattern(&mut self, items: &[Expression<'s>]) -> Checked<ListPattern> {
        let mut parts = items.splitn(3, |item| matches!(item.form, Form::Spread(_)));
        let (before, after) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        if parts.next().is_some() {
            return self.fail(items[before.len() + 1 + after.len()].span, "a list pattern may have only one `..`");
        }
        Ok(ListPattern {
            before: each(before, |item| self.pattern(item))?,
            rest: match items.get(before.len()).map(|spread| &spread.form) {
                Some(Form::Spread(Some(rest))) => Some(Box::new(self.pattern(rest)?)),
                bare => bare.map(|_| Box::new(Pattern::Any)),
            },
            after: each(after, |item| self.pattern(item))?,
        })
    }

    fn either(&mut self, left: &Expression<'s>, right: &Expression<'s>) -> Checked<Pattern> {
        let (outer, promised) = (self.locals.len(), self.promised.len());
        let first = self.pattern(left)?;
        let mut bound = self.locals.split_off(outer);
        self.promised.extend(&bound);
        let second = self.pattern(right)?;
        self.promised.truncate(promised);
        bound.sort_unstable();
        self.locals[outer..].sort_unstable();
        if self.locals[outer..] != bound {
            return self.fail(right.span, "both sides of `|` must bind the same names");
        }
        Ok(Pattern::Either(Box::new([first, second])))
    }

    fn call_pattern(&mut self, call: &ast::Call<'s>) -> Checked<Pattern> {
        let (name, span) = (call.name.text, call.name.span);
        let plain = call.attributes.is_empty();
        match (name, &call.arguments[..]) {
            ("about", [value, tolerance]) if plain => {
                return Ok(Pattern::About(Box::new([self.code(value)?, self.code(tolerance)?])));
            }
            ("cast", [x, dtype]) if plain => {
                return Ok(Pattern::Cast(Box::new([self.pattern(x)?, self.pattern(dtype)?])));
            }
            ("reshape", [x, shape]) if plain => {
                return Ok(Pattern::Reshape(Box::new([self.pattern(x)?, self.pattern(shape)?])));
            }
            (_, arguments)
                if let Some(function) =
                    Function::from_name(name).filter(|it| plain && it.arity() == arguments.len()) =>
            {
                return Ok(Pattern::Function(function, each(arguments, |it| self.pattern(it))?));
            }
            _ => {}
        }
        let id = self.operator(call.name, std::iter::empty())?;
        let (signature, operands) = (self.library.signature(id)?, self.list_pattern(&call.arguments)?);
        let count = operands.before.len() + operands.after.len();
        if operands.rest.is_none() || count > signature.operands.len() {
            signature.check_count(count).or_else(|message| self.fail(span, message))?;
            if let Some((missing, _)) = signature.operands.get(count).filter(|_| !signature.is_variadic()) {
                return self
                    .fail(span, format!("this pattern leaves out the operand `{missing}`: bind it, or write `none`"));
            }
        }
        let attributes = self.attributes(id, call, Self::pattern)?;
        let unmentioned =
            (0..signature.attributes.len()).find(|position| attributes.iter().all(|(known, _)| known != position));
        match unmentioned.filter(|_| !call.open).map(|position| &signature.attributes[position].0) {
            Some(missing) => self.fail(span, format!("this pattern leaves out the attribute `{missing}`: bind it, fix it, or ignore it with `{missing} = _`")),
            None => Ok(Pattern::Operator(id, operands, attributes)),
        }
    }
}

impl Library {
    /// The names of the ops that a pattern can match; `None` for any.
    pub(super) fn roots(&self, pattern: &Pattern) -> Option<Vec<Arc<str>>> {
        let name = match pattern {
            Pattern::Alias(_, inner) | Pattern::Placed(_, inner) => return self.roots(inner),
            Pattern::Either(sides) => return Some([self.roots(&sides[0])?, self.roots(&sides[1])?].concat()),
            Pattern::Operator(id, ..) => &self.operators[*id].name,
            Pattern::Function(function, _) => function.name(),
            Pattern::Cast(_) => "cast",
            Pattern::Reshape(_) => "reshape",
            Pattern::Nest(None, _) => "tensor",
            _ => return None,
        };
        Some(vec![name.into()])
    }
}
