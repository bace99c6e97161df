//! Checks expressions and clauses.

use tenon_ir::{DType, Function, Reduce, suggestion};
use tenon_syntax::Span;
use tenon_syntax::ast::{self, Expression, Form, Name, Operator};

use crate::builtins;
use crate::code::Checked;
use crate::code::{
    Arm, Binary, Binder, Body, Callee, Clause, Code, Gather, Item, Kind, Lambda, Pattern, Place, with_stack,
};
use crate::names::{Entry, Space};
use crate::{Datum, Library};
use std::sync::Arc;

/// The comprehensions that stop early, by the name that they are called with.
const QUANTIFIERS: [(&str, Gather); 3] = [("all", Gather::All), ("any", Gather::Any), ("first", Gather::First)];

/// Checks the code of one declaration.
pub struct Checker<'a, 's> {
    pub(super) library: &'a Library,
    file: usize,
    /// The variables in scope with their slots, innermost last.
    pub(super) locals: Vec<(&'s str, usize)>,
    /// Slots that the other side of a `|` bound, which this side must use too.
    pub(super) promised: Vec<(&'s str, usize)>,
    /// How many of the locals a pattern hides, if it names them, instead of comparing with them.
    pub(super) hidden: usize,
    /// Whether the patterns at hand are a rule's own, and not those of an expression in it.
    pub(super) places_patterns: bool,
    slots: usize,
    nesting: usize,
    /// Gives the meaning of names that the text IR has defined.
    pub outside: &'a dyn Fn(&str) -> Option<Datum>,
}

impl<'a, 's> Checker<'a, 's> {
    pub fn new(library: &'a Library, file: usize) -> Self {
        Checker {
            library,
            file,
            locals: Vec::new(),
            promised: Vec::new(),
            hidden: 0,
            places_patterns: false,
            slots: 0,
            nesting: 0,
            outside: &|_| None,
        }
    }

    /// Checks the last expression of a declaration.
    pub fn body(&mut self, expression: &Expression<'s>) -> Checked<Body> {
        let code = self.code(expression)?;
        let slots = self.slots;
        if self.locals.is_empty() {
            self.slots = 0;
        }
        Ok(Body { code, slots })
    }

    pub(super) fn place(&self, span: Span) -> Place {
        Place { file: self.file, span }
    }

    pub(super) fn fail<T>(&self, span: Span, message: impl Into<String>) -> Checked<T> {
        Err((self.place(span), message.into()))
    }

    pub(super) fn local(&self, name: &str) -> Option<usize> {
        self.locals.iter().rfind(|(known, _)| *known == name).map(|(_, slot)| *slot)
    }

    pub(super) fn bind(&mut self, name: &'s str) -> usize {
        let promised = self.promised.iter().rfind(|(known, _)| *known == name).map(|(_, slot)| *slot);
        let slot = promised.unwrap_or(self.slots);
        self.slots = self.slots.max(slot + 1);
        self.locals.push((name, slot));
        slot
    }

    pub(super) fn bind_all<'n>(&mut self, names: impl Iterator<Item = &'n Name<'s>>) -> Checked<()>
    where
        's: 'n,
    {
        for name in names {
            if self.local(name.text).is_some() {
                return self.fail(name.span, format!("`{}` is named twice", name.text));
            }
            self.bind(name.text);
        }
        Ok(())
    }

    pub(super) fn clauses(&mut self, clauses: &[ast::Clause<'s>]) -> Checked<Vec<Clause>> {
        self.clauses_in(clauses, false)
    }

    /// In a block nothing may fail to match, so every name in a `let` is a new variable.
    fn clauses_in(&mut self, clauses: &[ast::Clause<'s>], block: bool) -> Checked<Vec<Clause>> {
        let clause = |clause: &ast::Clause<'s>| match clause {
            ast::Clause::If(condition) => Ok(Clause::If(self.code(condition)?)),
            ast::Clause::Require(condition, message) => Ok(Clause::Require(self.code(condition)?, self.code(message)?)),
            ast::Clause::Let(pattern, value) | ast::Clause::For(pattern, value) => {
                let value = self.code(value)?;
                let pattern = match pattern.form {
                    // A lone name is a new variable, even where it hides another.
                    Form::Name(name) if name != "_" && constant(name).is_none() => Pattern::Bind(self.bind(name)),
                    _ => {
                        let outer = std::mem::replace(&mut self.hidden, if block { self.locals.len() } else { 0 });
                        let pattern = self.pattern(pattern)?;
                        self.hidden = outer;
                        pattern
                    }
                };
                Ok(if matches!(clause, ast::Clause::Let(..)) {
                    Clause::Let(pattern, value)
                } else {
                    Clause::For(pattern, value)
                })
            }
        };
        each(clauses, clause)
    }

    /// Checks an expression. The variables that it binds end with it.
    pub(super) fn code(&mut self, expression: &Expression<'s>) -> Checked<Code> {
        let (outer, places_patterns) = (self.locals.len(), std::mem::take(&mut self.places_patterns));
        let kind = self.deeper(|checker| checker.kind(expression))?;
        self.locals.truncate(outer);
        self.places_patterns = places_patterns;
        Ok(Code { kind, place: self.place(expression.span) })
    }

    pub(super) fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.nesting += 1;
        let result = with_stack(self.nesting, || work(self));
        self.nesting -= 1;
        result
    }

    fn boxed(&mut self, expression: &Expression<'s>) -> Checked<Box<Code>> {
        self.code(expression).map(Box::new)
    }

    fn kind(&mut self, expression: &Expression<'s>) -> Checked<Kind> {
        let span = expression.span;
        Ok(match &expression.form {
            Form::Integer(value) => match i64::try_from(*value) {
                Ok(value) => Kind::Constant(value.into()),
                Err(_) => return self.fail(span, "this integer does not fit 64 bits"),
            },
            Form::Float(value) => Kind::Constant(Datum::float(*value)),
            Form::Text(text) => Kind::Constant(text.as_str().into()),
            Form::Name(name) => self.variable(Name { text: name, span })?,
            Form::List(items) => {
                let items = self.items(items)?;
                let constant = |item: &Item| {
                    if let (Kind::Constant(value), false) = (&item.code.kind, item.spread) {
                        Some(value.clone())
                    } else {
                        None
                    }
                };
                items.iter().map(constant).collect::<Option<Datum>>().map_or(Kind::List(items), Kind::Constant)
            }
            Form::Spread(_) => return self.fail(span, "`..` spreads a list only among the items of a list or a call"),
            Form::Comprehension(element, clauses) => self.comprehension(Gather::List, element, clauses)?,
            Form::Subscript(base, indices) => {
                let indices = match &indices.form {
                    Form::List(items) => self.items(items)?,
                    _ => vec![Item { code: self.code(indices)?, spread: true }],
                };
                Kind::Subscript(self.boxed(base)?, indices)
            }
            Form::Call(call) => self.call(call)?,
            Form::Negate(operand) => self.scalar(Function::Neg, &[operand])?,
            Form::Not(operand) => self.scalar(Function::Not, &[operand])?,
            Form::Binary(operator, left, right) => self.binary(*operator, left, right, span)?,
            Form::If(condition, yes, no) => {
                Kind::If(Box::new([self.code(condition)?, self.code(yes)?, self.code(no)?]))
            }
            Form::Match(subject, arms) => Kind::Match(self.boxed(subject)?, each(arms, |arm| self.arm(arm))?),
            Form::Block(clauses, value) => Kind::Block(self.clauses_in(clauses, true)?, self.boxed(value)?),
            Form::Lambda(name, body) => {
                Kind::Lambda(Arc::new(Lambda { slot: self.bind(name.text), body: self.code(body)? }))
            }
            Form::Nest(keyword, binders, body) => {
                let binders = each(binders, |binder| self.binder(binder))?;
                Kind::Nest(combiner(keyword), binders, self.boxed(body)?)
            }
        })
    }

    pub(super) fn variable(&mut self, name: Name<'s>) -> Checked<Kind> {
        let parameter = || self.library.names.find(&self.library.stock, self.file, Space::Parameter, name.text);
        let found = (self.local(name.text).map(Kind::Local))
            .or_else(|| constant(name.text).or_else(|| (self.outside)(name.text)).map(Kind::Constant))
            .or_else(|| parameter().map(|entry| Kind::Parameter(entry.id)));
        found.ok_or_else(|| {
            let known = self.locals.iter().map(|(name, _)| *name).chain(self.library.names.all(Space::Parameter));
            (self.place(name.span), format!("`{}` is not defined{}", name.text, suggestion(name.text, known)))
        })
    }

    fn items(&mut self, items: &[Expression<'s>]) -> Checked<Vec<Item>> {
        let item = |item: &Expression<'s>| match &item.form {
            Form::Spread(Some(list)) => Ok(Item { code: self.code(list)?, spread: true }),
            Form::Spread(None) => self.fail(item.span, "a bare `..` belongs in a pattern"),
            _ => Ok(Item { code: self.code(item)?, spread: false }),
        };
        each(items, item)
    }

    fn comprehension(
        &mut self,
        gather: Gather,
        element: &Expression<'s>,
        clauses: &[ast::Clause<'s>],
    ) -> Checked<Kind> {
        let clauses = self.clauses(clauses)?;
        Ok(Kind::Comprehension(gather, self.boxed(element)?, clauses))
    }

    fn arm(&mut self, arm: &ast::Arm<'s>) -> Checked<Arm> {
        let outer = self.locals.len();
        let arm = Arm {
            pattern: self.pattern(&arm.pattern)?,
            clauses: self.clauses(&arm.clauses)?,
            value: self.code(&arm.value)?,
        };
        self.locals.truncate(outer);
        Ok(arm)
    }

    fn binder(&mut self, binder: &ast::Binder<'s>) -> Checked<Binder> {
        let extent = binder.extent.as_ref().map(|extent| self.code(extent)).transpose()?;
        let slot = if extent.is_some() { Some(self.bind(binder.name.text)) } else { self.local(binder.name.text) };
        let Some(slot) = slot else {
            return self
                .fail(binder.name.span, format!("a new loop needs an extent, as in `{} < n`", binder.name.text));
        };
        Ok(Binder { slot, many: binder.many, extent })
    }

    fn scalar(&mut self, function: Function, arguments: &[&Expression<'s>]) -> Checked<Kind> {
        let items = each(arguments, |it| Ok(Item { code: self.code(it)?, spread: false }))?;
        Ok(Kind::Call(Callee::Scalar(function), items))
    }

    fn binary(
        &mut self,
        operator: Operator,
        left: &Expression<'s>,
        right: &Expression<'s>,
        span: Span,
    ) -> Checked<Kind> {
        let binary = match operator {
            Operator::FloorDivide => Binary::FloorDivide,
            Operator::Modulo => Binary::Modulo,
            Operator::Equal => Binary::Equal,
            Operator::In => Binary::In,
            Operator::Otherwise => Binary::Otherwise,
            Operator::And => Binary::And,
            Operator::Or => Binary::Or,
            Operator::Unequal => {
                let code = Code { kind: self.binary(Operator::Equal, left, right, span)?, place: self.place(span) };
                return Ok(Kind::Call(Callee::Scalar(Function::Not), vec![Item { code, spread: false }]));
            }
            Operator::Is => return Ok(Kind::Is(self.boxed(left)?, Box::new(self.pattern(right)?))),
            _ => match scalar_operator(operator) {
                Some((function, swapped)) => {
                    return self.scalar(function, &if swapped { [right, left] } else { [left, right] });
                }
                None => return self.fail(span, "`@` and `|` belong in a pattern"),
            },
        };
        Ok(Kind::Binary(binary, self.boxed(left)?, self.boxed(right)?))
    }

    fn call(&mut self, call: &ast::Call<'s>) -> Checked<Kind> {
        let Name { text: name, span } = call.name;
        if let Some((_, gather)) = QUANTIFIERS.iter().find(|(known, _)| *known == name) {
            let [Expression { form: Form::Comprehension(element, clauses), .. }] = &call.arguments[..] else {
                return self.fail(span, format!("`{name}` takes a comprehension, as in `{name}(x > 0 for x in xs)`"));
            };
            return self.comprehension(*gather, element, clauses);
        }
        let items = self.items(&call.arguments)?;
        let count = items.iter().all(|item| !item.spread).then_some(items.len());
        let is_operator = !call.attributes.is_empty() && self.library.operator_names.contains_key(name);
        let Some((callee, arity)) = self.callee(name, count).filter(|_| !is_operator) else {
            return self.operator_call(call, items, count);
        };
        if let Some(attribute) = call.attributes.first() {
            return self.fail(attribute.name.span, format!("`{name}` is not an operator, so it has no attributes"));
        }
        match count {
            Some(count) if count != arity => self.fail(span, format!("`{name}` takes {arity} arguments, not {count}")),
            _ => Ok(Kind::Call(callee, items)),
        }
    }

    /// What a name calls, unless it is an operator. A variable hides no builtin and nothing of its own file, so an
    /// operand may be called `shape`.
    fn callee(&self, name: &'s str, count: Option<usize>) -> Option<(Callee, usize)> {
        let declared = self.library.names.find(&self.library.stock, self.file, Space::Function, name);
        let function = |entry: Entry| (Callee::Function(entry.id), entry.arity);
        let operator = self.library.operator_names.get(name).map(|&id| self.library.operators[id].file);
        let scalar = Function::from_name(name).map(|it| (Callee::Scalar(it), it.arity()));
        (declared.filter(|entry| entry.file == self.file).map(function))
            .or_else(|| {
                builtins::find(name, count)
                    .map(|(id, arity)| (Callee::Builtin(id), arity))
                    .filter(|it| scalar.is_none() || count == Some(it.1))
            })
            .or(scalar)
            .or_else(|| DType::from_name(name).map(|dtype| (Callee::Cast(dtype), 1)))
            .or_else(|| self.local(name).filter(|_| operator.is_none()).map(|slot| (Callee::Local(slot), 1)))
            .or_else(|| {
                declared
                    .filter(|_| operator.is_none_or(|file| self.library.stock[file] || self.is_stock()))
                    .map(function)
            })
    }

    fn is_stock(&self) -> bool {
        self.library.stock.get(self.file) == Some(&true)
    }

    pub(super) fn operator<'o>(&self, name: Name<'s>, others: impl Iterator<Item = &'o str>) -> Checked<usize> {
        self.library.operator_names.get(name.text).copied().ok_or_else(|| {
            let scalars = Function::ALL.iter().map(|it| it.name());
            let known: Vec<&str> = others.chain(scalars).collect();
            let nearest = suggestion(name.text, self.library.operator_names().chain(known));
            (self.place(name.span), format!("there is no operator or function `{}`{nearest}", name.text))
        })
    }

    /// The position and value of each attribute of a call or pattern. A bare name stands for `name = name`.
    pub(super) fn attributes<T>(
        &mut self,
        operator: usize,
        call: &ast::Call<'s>,
        check: fn(&mut Self, &Expression<'s>) -> Checked<T>,
    ) -> Checked<Vec<(usize, T)>> {
        let (signature, mut given) = (self.library.signature(operator)?, Vec::with_capacity(call.attributes.len()));
        for ast::Attribute { name, value } in &call.attributes {
            let Some(position) = signature.attribute(name.text) else {
                return self.fail(name.span, signature.no_such_attribute(name.text));
            };
            if given.iter().any(|(known, _)| *known == position) {
                return self.fail(name.span, format!("`{}` is given twice", name.text));
            }
            let bare = Expression { form: Form::Name(name.text), span: name.span };
            given.push((position, check(self, value.as_ref().unwrap_or(&bare))?));
        }
        Ok(given)
    }

    fn operator_call(&mut self, call: &ast::Call<'s>, items: Vec<Item>, count: Option<usize>) -> Checked<Kind> {
        let id = self.operator(
            call.name,
            self.library.names.all(Space::Function).chain(builtins::builtin_names().map(|name| name as &str)),
        )?;
        let (signature, span) = (self.library.signature(id)?, call.name.span);
        count.map_or(Ok(()), |count| signature.check_count(count)).or_else(|message| self.fail(span, message))?;
        if call.open {
            return self.fail(span, "`..` among attributes belongs in a pattern");
        }
        let given = self.attributes(id, call, Self::code)?;
        let mut required = signature.attributes.iter().enumerate().filter(|(_, (_, has_default))| !has_default);
        match required.find(|(position, _)| given.iter().all(|(known, _)| known != position)) {
            Some((_, (missing, _))) => self.fail(span, format!("`{}` needs the attribute `{missing}`", signature.name)),
            None => Ok(Kind::Operator(id, items, given)),
        }
    }
}

/// Checks each item, into a list with no spare room. Most have one or two, and every page of code costs time at start.
pub(super) fn each<T, U>(items: &[T], mut check: impl FnMut(&T) -> Checked<U>) -> Checked<Vec<U>> {
    let mut checked = Vec::with_capacity(items.len());
    items.iter().try_for_each(|item| check(item).map(|it| checked.push(it)))?;
    Ok(checked)
}

/// The value of a name that means the same everywhere.
pub(super) fn constant(name: &str) -> Option<Datum> {
    match name {
        "true" => Some(true.into()),
        "false" => Some(false.into()),
        "none" => Some(Datum::None),
        "inf" => Some(Datum::float(f64::INFINITY)),
        "nan" => Some(Datum::float(f64::NAN)),
        _ => DType::from_name(name).map(Datum::DType),
    }
}

pub(super) fn combiner(keyword: &str) -> Option<Function> {
    Reduce::KEYWORDS.iter().find(|(_, known)| *known == keyword).map(|(combiner, _)| *combiner)
}

/// The scalar function that an infix operator stands for, and whether the operands change places.
pub(super) fn scalar_operator(operator: Operator) -> Option<(Function, bool)> {
    Some(match operator {
        Operator::Add => (Function::Add, false),
        Operator::Subtract => (Function::Sub, false),
        Operator::Multiply => (Function::Mul, false),
        Operator::Divide => (Function::Div, false),
        Operator::Less => (Function::Less, false),
        Operator::AtMost => (Function::LessEqual, false),
        Operator::Greater => (Function::Less, true),
        Operator::AtLeast => (Function::LessEqual, true),
        _ => return None,
    })
}
