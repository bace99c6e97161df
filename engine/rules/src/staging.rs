//! What typing does about values that are known only at run time.
//!
//! An integer that is only an extent or a position is [measured](crate::measure): it becomes a new symbol. For any
//! other value, typing stops with a *question*. The caller computes the value and types the model again with the
//! answer, and that program checks at run time that the answer still holds. Symbols and questions are named after their
//! nodes, so a name means the same thing each time.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{
    Action, Control, DType, Expr, Guard, MAX_CONTENTS, Program, Scalar, Symbol, Tensor, Type, Value, bail, ensure,
};

use crate::stop::Outcome;
use crate::{Datum, Session};

/// What a program is compiled for, beyond the types of its inputs.
#[derive(Debug, Clone, Default)]
pub struct Assumptions {
    /// The answer to each question, and the value of each symbol that is to be a constant.
    pub answers: FxHashMap<Arc<str>, Tensor>,
    /// Whether definitions must do without what they only hope for.
    pub is_cautious: bool,
    /// Whether to refuse a loop whose shapes vary from trip to trip, so that its definition unrolls it.
    pub unroll: bool,
}

/// What more must be known for a model to be typed.
#[derive(Debug)]
pub enum Need {
    /// The answer to a question: the one output of this program.
    Answer(Question, Box<Program>),
    /// The exact shapes of the inputs.
    Shapes,
}

/// A value that typing cannot go on without.
#[derive(Debug)]
pub struct Question {
    /// What its answer is to be filed under.
    pub name: Arc<str>,
    /// The node that asks.
    pub node: Arc<str>,
}

#[derive(Default)]
pub(crate) struct Staging {
    pub assumptions: Assumptions,
    /// The node being typed.
    pub node: Arc<str>,
    /// The control ops of the innermost loop or branch, or of the program, that must run even if no result is read.
    pub anchors: Vec<Value>,
    /// The trip's number in each loop around.
    pub trips: Vec<Value>,
    /// Counts the times that a definition relied on more than its operands' types and contents.
    pub reliances: usize,
    /// Why typing stopped, if more knowledge could help: a question, or else a symbol of the inputs.
    pub question: Option<(Question, Value)>,
    pub needs_shapes: bool,
    /// Whether an operator has failed that might not have, if more were known.
    pub is_undecided: bool,
    pub hopes: Vec<Guard>,
    /// Values with unknown contents, each with the answer that it is checked to equal.
    answered: Journal<Value, Value>,
    /// What each element of a value was measured to be.
    pub measured: Journal<(Value, usize), Expr>,
    /// For a named op's result that has been looked into, that of its definition.
    pub meanings: FxHashMap<Value, Value>,
    /// The names of the symbols of the first so many inputs.
    given: (usize, FxHashSet<Arc<str>>),
    /// The names that are taken, each with how often it has been wanted.
    names: Journal<Arc<str>, usize>,
}

/// A map whose latest entries can be taken back.
pub(crate) struct Journal<K, V> {
    pub entries: FxHashMap<K, V>,
    undo: Vec<(K, Option<V>)>,
}

/// A point that typing can go back to.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    guards: usize,
    pub anchors: usize,
    answered: usize,
    measured: usize,
    names: usize,
}

impl Session<'_> {
    /// Sets what the program is compiled for.
    pub fn assume_values(&mut self, assumptions: Assumptions) {
        self.staging.assumptions = assumptions;
    }

    /// After typing has failed, what could make it succeed. This ends the program that was being built.
    pub fn need(&mut self, input_names: Vec<String>) -> Option<Need> {
        let shapes = self.staging.needs_shapes.then_some(Need::Shapes);
        let Some((question, value)) = self.staging.question.take() else { return shapes };
        self.graph.add_output(value);
        let program = self.finish(input_names, vec![question.name.to_string()]);
        // It is not valid if the value varies within a loop.
        tenon_ir::verify(&program).ok().map(|()| Need::Answer(question, Box::new(program))).or(shapes)
    }

    /// Notes what could make a failed use of an operator succeed. A requirement that surely fails is final, unless
    /// the shapes rest on assumptions.
    pub(crate) fn diagnose(&mut self, operands: &[Datum], surely: bool) {
        let mut symbols = Vec::new();
        for value in operands.iter().flat_map(|operand| operand.tensors().unwrap_or_default()) {
            let known = self.graph.contents(value).into_iter().flat_map(|it| it.iter().filter_map(Scalar::as_extent));
            let measured =
                (0..MAX_CONTENTS).filter_map(|position| self.staging.measured.entries.get(&(value, position)));
            symbols.extend(self.graph.ty(value).shape.iter().chain(known).chain(measured).flat_map(Expr::symbols));
        }
        self.staging.is_undecided |= !surely;
        if !surely || !self.guards.list.is_empty() {
            self.staging.needs_shapes |=
                self.graph.inputs().iter().any(|&it| self.graph.ty(it).static_shape().is_none());
        }
        let is_open = |symbol: &Symbol| {
            self.staging.names.entries.contains_key(&symbol.name)
                && !self.staging.assumptions.answers.contains_key(&symbol.name)
        };
        if let (None, Some(symbol)) = (&self.staging.question, symbols.into_iter().find(is_open)) {
            let value = self.scalar_literal(Expr::from(symbol.clone()).into());
            self.staging.question = value.ok().map(|value| (self.question(symbol.name), value));
        }
    }

    /// The elements of a value, if they are known.
    pub(crate) fn contents(&self, value: Value) -> Option<Datum> {
        Some(self.graph.contents(value)?.iter().map(Datum::untyped).collect())
    }

    /// A value equal to a small one, with known contents: the answer to a question, if need be.
    pub(crate) fn required(&mut self, value: Value) -> Outcome<Value> {
        if let Some(known) = self.with_contents(value) {
            return Ok(known);
        }
        let ty = self.graph.ty(value);
        let limit = ty.count().range().low <= MAX_CONTENTS as i128;
        ensure!(limit, "an operand of type {ty} decides a shape, but has more than {MAX_CONTENTS} elements");
        let name = self.fresh_name("");
        let known = self.answered(name, value)?;
        self.staging.answered.insert(value, known);
        Ok(known)
    }

    /// The literal that a value is checked to equal. Typing stops here until there is an answer of this name.
    pub(crate) fn answered(&mut self, name: Arc<str>, value: Value) -> Outcome<Value> {
        let Some(answer) = self.staging.assumptions.answers.get(&name).cloned() else {
            self.staging.question = Some((self.question(name), value));
            bail!(
                "an operand of type {} decides a shape, but its value is known only at run time",
                self.graph.ty(value)
            )
        };
        ensure!(answer.count() <= MAX_CONTENTS, "an operand of type {} is too large to decide a shape", answer.ty());
        self.expect(value, &answer)
    }

    /// The name of a symbol for the node being typed, and the constant that it is assumed to be, if any.
    pub(crate) fn fresh_symbol(&mut self) -> (Arc<str>, Option<Tensor>) {
        let name = self.fresh_name("");
        let answer = self.staging.assumptions.answers.get(&name).filter(|it| it.ty() == Type::new(DType::I64, []));
        (name, answer.cloned())
    }

    /// An identifier that no other symbol or question has. Those of each kind are numbered by themselves.
    pub(crate) fn fresh_name(&mut self, kind: &str) -> Arc<str> {
        self.staging.reliances += 1;
        let (seen, given) = &mut self.staging.given;
        let unseen = self.graph.inputs().iter().skip(std::mem::replace(seen, self.graph.inputs().len()));
        let extents = unseen.flat_map(|&input| self.graph.ty(input).shape.iter());
        given.extend(extents.filter_map(|extent| Some(extent.as_symbol()?.name.clone())));
        let words = self.staging.node.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let stem: Arc<str> = (words.collect::<Vec<_>>().join("_") + "_" + kind).into();
        loop {
            let count = self.staging.names.entries.get(&stem).copied().unwrap_or(0);
            self.staging.names.insert(stem.clone(), count + 1);
            let name: Arc<str> = format!("{stem}{count}").into();
            if !given.contains(&name) {
                self.staging.names.insert(name.clone(), 0);
                return name;
            }
        }
    }

    /// Drafts a control op, as an anchor if it checks or defines anything.
    pub(crate) fn control(&mut self, control: Control, operands: &[Value]) -> Outcome<Vec<Value>> {
        let is_anchor = control.action == Action::Expect || !control.defines.is_empty();
        let op = self.graph.control(control, operands)?;
        self.graph.attribute_to(op, Some(&self.staging.node).filter(|node| !node.is_empty()));
        let results = self.graph.op(op).results.to_vec();
        self.staging.anchors.extend(is_anchor.then_some(results[0]));
        Ok(results)
    }

    pub(crate) fn scalar_literal(&mut self, element: Scalar) -> Outcome<Value> {
        Ok(self.graph.literal(Type::new(element.dtype(), []), [element].into())?)
    }

    pub(crate) fn mark(&self) -> Mark {
        let Staging { anchors, answered, measured, names, .. } = &self.staging;
        Mark {
            guards: self.guards.list.len(),
            anchors: anchors.len(),
            answered: answered.undo.len(),
            measured: measured.undo.len(),
            names: names.undo.len(),
        }
    }

    /// Ends a loop or branch that began at a mark, and returns its anchors.
    pub(crate) fn close(&mut self, mark: Mark) -> Vec<Value> {
        self.staging.answered.truncate(mark.answered);
        self.staging.measured.truncate(mark.measured);
        self.staging.anchors.split_off(mark.anchors)
    }

    /// Forgets all that has been assumed, measured and asked since a mark.
    pub(crate) fn retreat(&mut self, mark: Mark) {
        self.close(mark);
        self.staging.names.truncate(mark.names);
        self.staging.question = None;
        if self.guards.list.len() > mark.guards {
            self.guards.truncate(mark.guards);
            // A remembered typing would not assume its guards again.
            self.typings.clear();
        }
    }

    /// A value with known contents that equals another, if there is one yet.
    pub(crate) fn with_contents(&mut self, value: Value) -> Option<Value> {
        if self.graph.contents(value).is_some() {
            return Some(value);
        }
        self.staging.reliances += 1;
        self.staging.answered.entries.get(&value).copied()
    }

    fn question(&self, name: Arc<str>) -> Question {
        Question { name, node: self.staging.node.clone() }
    }

    /// A literal that a value is checked to equal.
    pub(crate) fn expect(&mut self, value: Value, answer: &Tensor) -> Outcome<Value> {
        let known = self.graph.literal(answer.ty(), answer.numbers().map(Scalar::from).collect())?;
        let (types, defines) = (vec![self.graph.ty(value).clone()], Vec::new());
        self.control(Control { action: Action::Expect, types, defines }, &[value, known]).map(|_| known)
    }
}

impl<K: std::hash::Hash + Eq + Clone, V> Journal<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.undo.push((key.clone(), self.entries.insert(key, value)));
    }

    fn truncate(&mut self, length: usize) {
        for (key, old) in self.undo.drain(length..).rev() {
            _ = match old {
                Some(old) => self.entries.insert(key, old),
                None => self.entries.remove(&key),
            };
        }
    }
}

impl<K, V> Default for Journal<K, V> {
    fn default() -> Self {
        Journal { entries: FxHashMap::default(), undo: Vec::new() }
    }
}
