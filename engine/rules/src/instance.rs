//! Builds small programs in which a rule may fire, by running its pattern backwards.
//!
//! Whatever the pattern leaves open is chosen by the functions in `patterns/check/`. Nothing here solves a guard: the
//! caller tries many instances, and [`Session::progress`] tells it which came close.

use rustc_hash::FxHashMap;
use tenon_ir::{Program, Value, bail};
use tenon_syntax::ast::Arity;

use crate::code::{Callee, Clause, Code, Kind, ListPattern, Pattern};
use crate::library::Rule;
use crate::stop::{Outcome, Stop};
use crate::{Datum, Error, Library, RuleId, Session, builtins};

/// How often the operands and attributes of one op are chosen again if its definition refuses them.
const ATTEMPTS: usize = 12;

struct Builder<'s, 'l> {
    session: &'s mut Session<'l>,
    rule: &'l Rule,
    /// What all the choices for one instance share, such as an element type and a few extents.
    theme: Datum,
    /// The variables that have been given values.
    bound: FxHashMap<usize, Datum>,
}

/// Where a tensor is wanted: an operator's name, that of its operand, and the operands that it has already.
struct Role<'a> {
    operator: &'a str,
    operand: &'a str,
    others: &'a [Datum],
}

impl Library {
    /// Whether a rule's pattern is a tree of operators. Any other says too little to build an instance from.
    pub fn is_constructible(&self, rule: RuleId) -> bool {
        is_compound(&self.rules[rule.0], &self.rules[rule.0].pattern)
    }
}

impl Session<'_> {
    /// An instance of a rule's pattern if it is constructible, and otherwise any small program.
    pub fn instance(&mut self, rule: RuleId) -> Result<Program, Error> {
        let outputs = match self.library.is_constructible(rule) {
            true => self.in_frame(self.library.rules[rule.0].slots, &[], |it| Builder::outputs(it, rule)),
            false => self.call_named("sample_program", &[]).and_then(|outputs| Ok(outputs.tensors()?)),
        };
        let outputs = outputs.map_err(|stop| self.report(stop))?;
        let program = Program { guards: self.guards.list.clone(), ..self.graph.excerpt(&outputs) };
        Ok(tenon_ir::verify(&program).map(|()| program)?)
    }

    /// A number below `count`, from the source of chance that a check has supplied.
    pub(crate) fn draw(&self, count: usize) -> Outcome<usize> {
        match self.chance {
            Some(chance) if count > 0 => Ok(chance(count)),
            Some(_) => bail!("there is nothing to choose from"),
            None => bail!("only `tenon check` has a source of chance"),
        }
    }
}

impl<'s, 'l> Builder<'s, 'l> {
    /// The results of the root, of what the rule seeks among users, and of siblings that share one operand with it.
    fn outputs(session: &'s mut Session<'l>, rule: RuleId) -> Outcome<Vec<Value>> {
        let (rule, mut literals) = (&session.library.rules[rule.0], Vec::new());
        rule.clauses.iter().for_each(|clause| collect_literals(clause.code(), &mut literals));
        let theme = session.call_named("sample_theme", &[literals.into_iter().collect()])?;
        let mut this = Builder { session, rule, theme, bound: FxHashMap::default() };
        let role = Role { operator: "", operand: "", others: &[] };
        let mut roots = vec![this.tensor(&rule.pattern, &role)?];
        for clause in &rule.clauses {
            if let Clause::For(pattern, Code { kind: Kind::Call(Callee::Builtin(id), _), .. }) = clause
                && builtins::get(*id).name == "users"
                && is_compound(rule, pattern)
            {
                roots.push(this.tensor(pattern, &role)?);
            }
        }
        let mut shared = Vec::from_iter(this.bound.clone().into_iter().filter(|(_, it)| it.tensor().is_ok()));
        shared.sort_by_key(|(slot, _)| *slot);
        if !shared.is_empty() && this.session.draw(3)? == 2 {
            let shared = shared.swap_remove(this.session.draw(shared.len())?);
            for _ in 0..=this.session.draw(2)? {
                this.bound = FxHashMap::from_iter([shared.clone()]);
                roots.push(this.tensor(&rule.pattern, &role)?);
            }
        }
        let (uses_all, graph) = (this.session.draw(2)? == 1, &this.session.graph);
        let results =
            |root: Value| graph.producer(root).filter(|_| uses_all).map_or(vec![root], |op| op.results.to_vec());
        Ok(roots.iter().map(Datum::tensor).collect::<Result<Vec<_>, _>>()?.into_iter().flat_map(results).collect())
    }

    /// A tensor that matches a pattern, or `none` if that is what it asks for.
    fn tensor(&mut self, pattern: &'l Pattern, role: &Role) -> Outcome<Datum> {
        match pattern {
            Pattern::Placed(_, inner) => self.tensor(inner, role),
            Pattern::Either(sides) => self.tensor(&sides[self.session.draw(2)?], role),
            Pattern::Alias(slot, inner) => self.variable(*slot, |this| this.tensor(inner, role)),
            Pattern::Bind(slot) | Pattern::Same(Code { kind: Kind::Local(slot), .. }) => {
                self.variable(*slot, |this| match later_pattern(this.rule, *slot) {
                    Some(later) => this.tensor(later, role),
                    None => this.sample(role),
                })
            }
            Pattern::Same(_) | Pattern::About(_) => match self.plain(pattern, &mut |_| Ok(Datum::None))? {
                Datum::None => Ok(Datum::None),
                number => {
                    let like = self.sample(role)?;
                    self.session.call_named("sample_filled", &[like, number])
                }
            },
            Pattern::Operator(id, operands, attributes) => self.operator(*id, operands.parts(), attributes),
            Pattern::Function(function, operands) => {
                self.operator(self.session.operator_named(function.name())?, (operands, None, &[]), &[])
            }
            Pattern::Cast(parts) | Pattern::Reshape(parts) => {
                let is_cast = matches!(pattern, Pattern::Cast(_));
                let (operator, setting) = if is_cast { ("cast", "to") } else { ("reshape", "shape") };
                let x = [self.tensor(&parts[0], &Role { operator, operand: "x", others: &[] })?];
                let setting = self.plain(&parts[1], &mut |this| this.setting(operator, setting, &x, Datum::None))?;
                match is_cast {
                    true => self.session.cast(&x[0], setting.dtype()?),
                    false => Ok(builtins::reshape(self.session, x[0].tensor()?, &setting)?.into()),
                }
            }
            _ => self.sample(role),
        }
    }

    /// Inner ops are built first, since the free operands can adapt to them.
    fn operator(&mut self, id: usize, operands: Parts<'l>, attributes: &'l [(usize, Pattern)]) -> Outcome<Datum> {
        let ((before, rest, after), signature) = (operands, self.session.library.signature(id)?);
        let open = match rest {
            None => 0,
            Some(_) if signature.is_variadic() => 1 + self.session.draw(3)?,
            Some(_) => signature.operands.len() - before.len() - after.len(),
        };
        let patterns = Vec::from_iter(before.iter().chain(std::iter::repeat_n(&Pattern::Any, open)).chain(after));
        let mut inner = vec![None; patterns.len()];
        for (position, pattern) in patterns.iter().enumerate().filter(|(_, it)| is_compound(self.rule, it)) {
            inner[position] = Some(self.operand(id, position, pattern, &inner)?);
        }
        let (bound, mark, mut attempts) = (self.bound.clone(), self.session.mark(), 1..ATTEMPTS);
        loop {
            match self.complete(id, &patterns, inner.clone(), attributes) {
                Err(Stop::Failed(_)) if attempts.next().is_some() => self.session.retreat(mark),
                outcome => return outcome,
            }
            self.bound = bound.clone();
        }
    }

    fn complete(
        &mut self,
        id: usize,
        patterns: &[&'l Pattern],
        mut operands: Vec<Option<Datum>>,
        attributes: &'l [(usize, Pattern)],
    ) -> Outcome<Datum> {
        for (position, pattern) in patterns.iter().enumerate() {
            if operands[position].is_none() {
                operands[position] = Some(self.operand(id, position, pattern, &operands)?);
            }
        }
        let (library, operands) = (self.session.library, Vec::from_iter(operands.into_iter().flatten()));
        let (signature, definition, mut given) = (library.signature(id)?, library.definition(id)?, Vec::new());
        for (position, ((name, _), default)) in signature.attributes.iter().zip(&definition.defaults).enumerate() {
            let default = default.as_ref().map_or(Ok(Datum::None), |default| self.session.run(default, &[]))?;
            let pattern = attributes.iter().find(|it| it.0 == position).map_or(&Pattern::Any, |it| &it.1);
            let sample = &mut |this: &mut Self| {
                // A string is worth trying if the definition compares with it.
                let mut words = vec![default.clone()];
                if default.text().is_ok() && this.session.draw(3)? == 2 {
                    collect_literals(&definition.body.code, &mut words);
                    words.retain(|it| it.text().is_ok_and(|it| !it.contains(' ')));
                    return Ok(words.swap_remove(this.session.draw(words.len())?));
                }
                this.setting(&signature.name, name, &operands, default.clone())
            };
            given.push((position, self.plain(pattern, sample)?));
        }
        let results = self.session.draft_named(id, &operands, given)?;
        Ok(results.tensors()?[0].into())
    }

    fn operand(&mut self, id: usize, at: usize, pattern: &'l Pattern, built: &[Option<Datum>]) -> Outcome<Datum> {
        let signature = self.session.library.signature(id)?;
        let (operand, arity) = &signature.operands[at.min(signature.operands.len() - 1)];
        if *arity == Arity::Optional && matches!(pattern, Pattern::Any | Pattern::Bind(_)) && self.session.draw(2)? == 0
        {
            return self.plain(pattern, &mut |_| Ok(Datum::None));
        }
        let others = Vec::from_iter(built.iter().flatten().filter(|it| **it != Datum::None).cloned());
        self.tensor(pattern, &Role { operator: &signature.name, operand, others: &others })
    }

    /// A value other than a tensor that matches a pattern. `sample` gives one for the whole, if that is left open.
    fn plain(&mut self, pattern: &'l Pattern, sample: &mut dyn FnMut(&mut Self) -> Outcome<Datum>) -> Outcome<Datum> {
        match pattern {
            Pattern::Placed(_, inner) => self.plain(inner, sample),
            Pattern::Either(sides) => self.plain(&sides[self.session.draw(2)?], sample),
            Pattern::Alias(slot, inner) => self.variable(*slot, |this| this.plain(inner, sample)),
            Pattern::Bind(slot) | Pattern::Same(Code { kind: Kind::Local(slot), .. }) => self.variable(*slot, sample),
            Pattern::Same(code) => self.session.eval(code),
            Pattern::About(codes) => {
                let [value, tolerance] = [self.session.eval(&codes[0])?, self.session.eval(&codes[1])?];
                self.session.call_named("sample_about", &[value, tolerance])
            }
            Pattern::List(ListPattern { before, rest: None, .. }) => {
                let like = sample(self)?;
                let item = |(at, pattern)| {
                    let like = like.list().ok().and_then(|items| items.get(at)).cloned();
                    self.plain(pattern, &mut |this| {
                        like.clone().map_or_else(|| this.session.draw(3).map(Datum::from), Ok)
                    })
                };
                before.iter().enumerate().map(item).collect::<Outcome<Vec<_>>>().map(Datum::from_iter)
            }
            _ => sample(self),
        }
    }

    fn variable(&mut self, slot: usize, build: impl FnOnce(&mut Self) -> Outcome<Datum>) -> Outcome<Datum> {
        let value = self.bound.get(&slot).cloned().map_or_else(|| build(self), Ok)?;
        self.bound.insert(slot, value.clone());
        Ok(value)
    }

    fn sample(&mut self, Role { operator, operand, others }: &Role) -> Outcome<Datum> {
        let arguments = [self.theme.clone(), (*operator).into(), (*operand).into(), others.iter().cloned().collect()];
        self.session.call_named("sample_operand", &arguments)
    }

    fn setting(&mut self, operator: &str, name: &str, operands: &[Datum], default: Datum) -> Outcome<Datum> {
        let arguments = [self.theme.clone(), operator.into(), name.into(), operands.iter().cloned().collect(), default];
        self.session.call_named("sample_attribute", &arguments)
    }
}

/// The patterns before a `..`, that of the `..`, and those after it.
type Parts<'l> = (&'l [Pattern], Option<&'l Pattern>, &'l [Pattern]);

impl ListPattern {
    fn parts(&self) -> Parts<'_> {
        (&self.before, self.rest.as_deref(), &self.after)
    }
}

/// Whether a pattern asks for an operator.
fn is_compound(rule: &Rule, pattern: &Pattern) -> bool {
    match pattern {
        Pattern::Placed(_, inner) | Pattern::Alias(_, inner) => is_compound(rule, inner),
        Pattern::Either(sides) => sides.iter().any(|side| is_compound(rule, side)),
        Pattern::Bind(slot) => later_pattern(rule, *slot).is_some(),
        Pattern::Operator(..) | Pattern::Function(..) | Pattern::Cast(_) | Pattern::Reshape(_) => true,
        _ => false,
    }
}

/// The operator that a `let` asks a variable to be.
fn later_pattern(rule: &Rule, slot: usize) -> Option<&Pattern> {
    rule.clauses.iter().find_map(|clause| match clause {
        Clause::Let(pattern, Code { kind: Kind::Local(it), .. }) if *it == slot && is_compound(rule, pattern) => {
            Some(pattern)
        }
        _ => None,
    })
}

/// The constants, and the lists of them, that a condition compares with.
fn collect_literals(code: &Code, found: &mut Vec<Datum>) {
    let constant = |code: &Code| if let Kind::Constant(value) = &code.kind { Some(value.clone()) } else { None };
    let parts: Vec<&Code> = match &code.kind {
        Kind::Constant(value) => return found.push(value.clone()),
        Kind::List(items) => {
            found.extend(items.iter().map(|item| constant(&item.code)).collect::<Option<Datum>>());
            items.iter().map(|item| &item.code).collect()
        }
        Kind::Call(_, items) => items.iter().map(|item| &item.code).collect(),
        Kind::Binary(_, left, right) => vec![left, right],
        Kind::If(parts) => parts.iter().collect(),
        Kind::Block(clauses, value) | Kind::Comprehension(_, value, clauses) => {
            clauses.iter().map(Clause::code).chain([&**value]).collect()
        }
        _ => Vec::new(),
    };
    parts.into_iter().for_each(|part| collect_literals(part, found));
}
