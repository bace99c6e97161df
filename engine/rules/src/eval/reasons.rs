//! Says why an expression has its value, by evaluating again the parts that decided it.

use tenon_ir::{Program, Value, bail, ensure, suggestion};

use crate::code::{Binary, Callee, Clause, Code, Gather, Item, Kind, Place};
use crate::names::Space;
use crate::stop::Outcome;
use crate::{Datum, Error, Session};

/// How far an explanation goes, and how many items of an `all` that holds it follows.
const MAX_LINES: usize = 14;
const MAX_LEVELS: usize = 4;
const MAX_WITNESSES: usize = 3;
const MAX_QUOTED: usize = 72;

impl Session<'_> {
    /// What a fact or function of one argument gives for a value of a program.
    pub fn ask(&mut self, program: &mut Program, name: &str, value: Value) -> Result<Datum, Error> {
        self.on_program(program, |session| session.call_named(name, &[value.into()]))
    }

    /// What a function gives for arguments that are no tensors.
    pub fn evaluate(&mut self, name: &str, arguments: &[Datum]) -> Result<Datum, Error> {
        self.call_named(name, arguments).map_err(|stop| self.report(stop))
    }

    /// What a fact gives in words, followed by the reasons, each indented below what it explains.
    pub fn explain_fact(&mut self, program: &mut Program, name: &str, value: Value) -> Result<Vec<String>, Error> {
        self.on_program(program, |session| {
            let answer = session.call_named(name, &[value.into()])?;
            let headline = format!("`{name}` is {} for {}", session.show(&answer), session.show(&value.into()));
            let mut lines = vec![headline];
            session.reasons_in(session.function_named(name, 1)?, &[value.into()], 1, &mut lines).map(|()| lines)
        })
    }

    pub(crate) fn call_named(&mut self, name: &str, arguments: &[Datum]) -> Outcome<Datum> {
        self.refuel();
        self.call_callee(Callee::Function(self.function_named(name, arguments.len())?), arguments)
    }

    fn function_named(&self, name: &str, arity: usize) -> Outcome<usize> {
        let (names, stock) = (&self.library.names, &self.library.stock);
        let Some(entry) = names.find(stock, stock.len(), Space::Function, name) else {
            bail!("there is no fact or function `{name}`{}", suggestion(name, names.all(Space::Function)))
        };
        ensure!(entry.arity == arity, "`{name}` takes {} arguments, not {arity}", entry.arity);
        Ok(entry.id)
    }

    /// Why some code has its value.
    pub(super) fn reasons(&mut self, code: &Code) -> Outcome<Vec<String>> {
        let mut lines = Vec::new();
        self.state(code, 0, &mut lines).map(|()| lines.split_off(1))
    }

    fn reasons_in(&mut self, id: usize, arguments: &[Datum], level: usize, lines: &mut Vec<String>) -> Outcome<()> {
        let body = self.library.function_body(id)?;
        self.in_frame(body.slots, arguments, |session| session.deciders(&body.code, level, lines))
    }

    /// Passes through connectives and choices to the parts that decided them.
    fn deciders(&mut self, code: &Code, level: usize, lines: &mut Vec<String>) -> Outcome<()> {
        match &code.kind {
            Kind::Constant(_) => Ok(()),
            Kind::Binary(connective @ (Binary::And | Binary::Or), left, right) => {
                let decisive = Datum::Bool(matches!(connective, Binary::Or));
                for side in [left, right] {
                    if self.eval(side)? == decisive {
                        return self.deciders(side, level, lines);
                    }
                }
                [left, right].into_iter().try_for_each(|side| self.deciders(side, level, lines))
            }
            Kind::If(parts) => {
                let branch = if self.eval(&parts[0])?.holds()? { 1 } else { 2 };
                [0, branch].into_iter().try_for_each(|part| self.deciders(&parts[part], level, lines))
            }
            Kind::Block(clauses, value) => {
                clauses.iter().try_for_each(|clause| self.statement(clause))?;
                self.deciders(value, level, lines)
            }
            Kind::Match(subject, arms) => {
                self.deciders(subject, level, lines)?;
                let subject = self.eval(subject)?;
                let arm = self.arm_for(&subject, arms)?;
                let conditions =
                    arm.clauses.iter().filter_map(|it| if let Clause::If(it) = it { Some(it) } else { None });
                conditions.chain([&arm.value]).try_for_each(|code| self.deciders(code, level, lines))
            }
            _ => self.state(code, level, lines),
        }
    }

    /// Adds a line with the value of some code. If that is a truth value, what it came from follows.
    fn state(&mut self, code: &Code, level: usize, lines: &mut Vec<String>) -> Outcome<()> {
        if lines.len() >= MAX_LINES {
            return Ok(());
        }
        let (value, source) = (self.eval(code)?, &self.library.sources[code.place.file]);
        let line = source.text[..code.place.span.start as usize].matches('\n').count() + 1;
        let (quoted, shown, indent) = (self.quote(code.place), self.show(&value), "  ".repeat(level));
        lines.push(format!("{indent}{quoted} is {shown}  ({}:{line})", source.name));
        if value.holds().is_err() || level == MAX_LEVELS {
            return Ok(());
        }
        let parts: Vec<&Code> = match &code.kind {
            Kind::Call(Callee::Function(id), items) => {
                let arguments = self.items(items)?;
                return self.reasons_in(*id, &arguments, level + 1, lines);
            }
            Kind::Comprehension(gather, element, clauses) => {
                return self.witnesses(*gather, &value, (element, clauses), level + 1, lines);
            }
            Kind::Call(_, items) => items.iter().map(|Item { code, .. }| code).collect(),
            Kind::Binary(Binary::And | Binary::Or, ..) | Kind::If(_) | Kind::Block(..) | Kind::Match(..) => vec![code],
            Kind::Binary(_, left, right) => vec![left, right],
            Kind::Is(subject, _) => vec![subject],
            _ => Vec::new(),
        };
        let is_constant = |item: &Item| matches!(item.code.kind, Kind::Constant(_));
        let is_plain = |code: &Code| matches!(&code.kind, Kind::List(items) if items.iter().all(is_constant));
        parts.into_iter().filter(|part| !is_plain(part)).try_for_each(|part| self.deciders(part, level + 1, lines))
    }

    /// The item that decided an `all` or an `any`, or else the first few.
    fn witnesses(
        &mut self,
        gather: Gather,
        outcome: &Datum,
        (element, clauses): (&Code, &[Clause]),
        level: usize,
        lines: &mut Vec<String>,
    ) -> Outcome<()> {
        let mut wanted = if *outcome == Datum::Bool(gather == Gather::Any) { 1 } else { MAX_WITNESSES };
        let witness = &mut |session: &mut Self| {
            if session.eval(element)? == *outcome {
                for clause in clauses {
                    if let Clause::For(crate::code::Pattern::Bind(slot), _) = clause {
                        let item = session.show(&session.stack[session.base + slot]);
                        lines.push(format!("{}for {item}:", "  ".repeat(level)));
                    }
                }
                session.deciders(element, level, lines)?;
                wanted -= 1;
            }
            Ok(wanted == 0 || lines.len() >= MAX_LINES)
        };
        self.solve(clauses, witness).map(drop)
    }

    /// The start of the text at a place, in backticks.
    pub(super) fn quote(&self, place: Place) -> String {
        let text = &self.library.sources[place.file].text[place.span.start as usize..place.span.end as usize];
        let line = text.lines().next().unwrap_or_default().trim_end();
        match line.char_indices().nth(MAX_QUOTED) {
            Some((end, _)) => format!("`{} ...`", &line[..end]),
            None => format!("`{line}`"),
        }
    }

    /// A value, with what a user would know a tensor by.
    pub(super) fn show(&self, datum: &Datum) -> String {
        match datum {
            Datum::Tensor(value) => {
                let (ty, op) = (self.graph.ty(*value), self.graph.producer(*value));
                let node = op.and_then(|op| op.origin.as_ref()).map_or(String::new(), |node| format!(" at `{node}`"));
                format!("{} {ty}{node}", op.map_or("input", |op| op.kind.name()))
            }
            Datum::List(items) if items.iter().any(|item| item.tensor().is_ok()) => {
                let shown: Vec<String> = items.iter().take(8).map(|item| self.show(item)).collect();
                format!("[{}{}]", shown.join(", "), if items.len() > 8 { ", .." } else { "" })
            }
            Datum::Scalar(_) if datum.holds().is_ok() => "not known while compiling".into(),
            other => other.to_string(),
        }
    }
}
