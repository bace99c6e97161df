//! What typing does about values that are known only at run time.
//!
//! An integer that is only an extent is *measured*: it becomes a new symbol. For any other value, typing stops with a
//! *question*. The caller computes the value and types the model again with the answer, and that program checks at
//! run time that the answer still holds. Symbols and questions are named after their nodes, so a name means the same
//! thing each time.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_ir::{
    Action, Control, DType, Expr, Graph, MAX_CONTENTS, MAX_EXTENT, OpKind, Program, Scalar, Schedule, Symbol, Tensor,
    Type, Value, bail, ensure,
};

use crate::stop::{Outcome, Stop};
use crate::{Datum, Session};

/// A value that is made of more numbers from data than this, and than it has elements, is measured itself.
const MAX_SOURCES: usize = 4;

/// What a program is compiled for, beyond the types of its inputs.
#[derive(Debug, Clone, Default)]
pub struct Assumptions {
    /// The answer to each question, and the value of each symbol that is to be a constant.
    pub answers: FxHashMap<Arc<str>, Tensor>,
    /// Whether to refuse a loop whose shapes vary from trip to trip, so that its definition unrolls it.
    pub unroll: bool,
}

/// What more must be known for a model to be typed.
#[derive(Debug)]
pub enum Need {
    /// The answer to the question of this name: the one output of this program.
    Answer(Arc<str>, Box<Program>),
    /// The exact shapes of the inputs.
    Shapes,
}

/// What came of typing something tentatively.
#[derive(Debug)]
pub enum Trial<T> {
    /// It is part of the program.
    Kept(T),
    /// It is not, and its types may rest on a guess.
    Forgotten(T, bool),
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
    pub question: Option<(Arc<str>, Value)>,
    pub needs_shapes: bool,
    /// Values with unknown contents, each with an equal one whose contents are known.
    revealed: Journal<Value, Value>,
    /// The names that are taken, each with how often it has been wanted.
    names: Journal<Arc<str>, usize>,
}

/// A map whose latest entries can be taken back.
struct Journal<K, V> {
    entries: FxHashMap<K, V>,
    undo: Vec<(K, Option<V>)>,
}

/// A point that typing can go back to.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    guards: usize,
    anchors: usize,
    revealed: usize,
    names: usize,
}

impl Session<'_> {
    /// Sets what the program is compiled for.
    pub fn assume_values(&mut self, assumptions: Assumptions) {
        self.staging.assumptions = assumptions;
    }

    /// Types something. Unless `keep` then holds, forgets all that this assumed, and says whether there was a guess.
    pub fn tentatively<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T,
        keep: impl FnOnce(&Graph, &T) -> bool,
    ) -> Trial<T> {
        let (mark, guesses) = (self.mark(), self.guesses.len());
        let outcome = work(self);
        if self.staging.anchors.len() == mark.anchors && keep(&self.graph, &outcome) {
            return Trial::Kept(outcome);
        }
        self.retreat(mark);
        Trial::Forgotten(outcome, !self.guesses.split_off(guesses).is_empty())
    }

    /// After typing has failed, what could make it succeed. This ends the program that was being built.
    pub fn need(&mut self, input_names: Vec<String>) -> Option<Need> {
        let shapes = self.staging.needs_shapes.then_some(Need::Shapes);
        let Some((name, value)) = self.staging.question.take() else { return shapes };
        self.graph.add_output(value);
        let program = self.finish(input_names, vec![name.to_string()]);
        // It is not valid if the value varies within a loop.
        tenon_ir::verify(&program).ok().map(|()| Need::Answer(name, Box::new(program))).or(shapes)
    }

    /// Notes what could make a failed use of an operator succeed. A requirement that surely fails is final, unless
    /// the shapes rest on assumptions.
    pub(crate) fn diagnose(&mut self, operands: &[Datum], surely: bool) {
        let mut symbols = Vec::new();
        for value in operands.iter().flat_map(|operand| operand.tensors().unwrap_or_default()) {
            let known = self.graph.contents(*self.staging.revealed.entries.get(&value).unwrap_or(&value));
            let elements = known.into_iter().flat_map(|contents| contents.iter().filter_map(Scalar::as_extent));
            self.graph.ty(value).shape.iter().chain(elements).for_each(|expr| expr.collect_symbols(&mut symbols));
        }
        if !surely || !self.guards.is_empty() {
            self.staging.needs_shapes |=
                self.graph.inputs().iter().any(|&it| self.graph.ty(it).static_shape().is_none());
        }
        let is_open = |symbol: &Symbol| {
            self.staging.names.entries.contains_key(&symbol.name)
                && !self.staging.assumptions.answers.contains_key(&symbol.name)
        };
        if let (None, Some(symbol)) = (&self.staging.question, symbols.into_iter().find(is_open)) {
            let value = self.scalar_literal(Expr::from(symbol.clone()).into());
            self.staging.question = value.ok().map(|value| (symbol.name, value));
        }
    }

    /// A value equal to a small one, with known contents: the answer to a question, if need be.
    pub(crate) fn required(&mut self, value: Value) -> Outcome<Value> {
        let is_answer =
            |graph: &Graph, it| graph.contents(it).is_some_and(|it| it.iter().all(|it| it.as_number().is_some()));
        if let Some(known) = self.with_contents(value).filter(|&known| known == value || is_answer(&self.graph, known))
        {
            return Ok(known);
        }
        let ty = self.graph.ty(value).clone();
        let limit = ty.count().range().low <= MAX_CONTENTS as i128;
        ensure!(limit, "an operand of type {ty} decides a shape, but has more than {MAX_CONTENTS} elements");
        let name = self.fresh_name();
        let Some(answer) = self.staging.assumptions.answers.get(&name).cloned() else {
            self.staging.question = Some((name, value));
            bail!("an operand of type {ty} decides a shape, but its value is known only at run time")
        };
        ensure!(answer.count() <= MAX_CONTENTS, "an operand of type {} is too large to decide a shape", answer.ty());
        let known = self.expect(value, &answer)?;
        self.staging.revealed.insert(value, known);
        Ok(known)
    }

    /// A value equal to a small one of integers, with known contents: new symbols, if need be.
    ///
    /// Shape arithmetic is followed up to where data enters it, and only that is measured. So the rest of a shape
    /// stays constant, and two extents that come from one number are related.
    pub(crate) fn measured(&mut self, value: Value) -> Outcome<Value> {
        if let Some(known) = self.with_contents(value) {
            return Ok(known);
        }
        if !self.is_shape_like(value) {
            return self.required(value);
        }
        let is_arithmetic = |it: Value| {
            matches!(self.graph.kind(it), Some(OpKind::Named(_) | OpKind::Structured(_) | OpKind::Reshape(_)))
                && self.graph.contents(it).is_none()
                && !self.staging.revealed.entries.contains_key(&it)
                && self.graph.operands(it).iter().chain([&it]).all(|&it| self.is_shape_like(it))
        };
        let mark = self.mark();
        for op in self.graph.postorder(&[value], |it| Some(it).filter(|&it| is_arithmetic(it))) {
            let (operands, results) = (self.graph.op(op).operands.clone(), self.graph.op(op).results.clone());
            let known: Vec<Option<Value>> = operands.iter().map(|&it| self.reveal(it)).collect::<Outcome<_>>()?;
            let Some(known) = known.into_iter().collect::<Option<Vec<Value>>>() else { continue };
            for (old, new) in results.iter().zip(self.redraft(results[0], &known)?) {
                if self.graph.contents(new).is_some() {
                    self.staging.revealed.insert(*old, new);
                }
            }
        }
        let (measures, count) =
            (self.staging.anchors.len() - mark.anchors, self.graph.ty(value).count().constant_part());
        match self.with_contents(value) {
            Some(known) if measures <= MAX_SOURCES.max(count as usize) => return Ok(known),
            _ if measures > 0 => self.retreat(mark),
            _ => {}
        }
        self.measure_elements(value)
    }

    /// A symbol for the node being typed, or the constant that it is assumed to be.
    pub(crate) fn fresh_symbol(&mut self) -> (Symbol, Option<Tensor>) {
        let name = self.fresh_name();
        let answer = self.staging.assumptions.answers.get(&name).filter(|it| it.ty() == Type::new(DType::I64, []));
        (Symbol { name, max: MAX_EXTENT }, answer.cloned())
    }

    /// An identifier that no other symbol or question has.
    pub(crate) fn fresh_name(&mut self) -> Arc<str> {
        self.staging.reliances += 1;
        let words = self.staging.node.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let stem: Arc<str> = (words.collect::<Vec<_>>().join("_") + "_").into();
        loop {
            let count = self.staging.names.entries.get(&stem).copied().unwrap_or(0);
            self.staging.names.insert(stem.clone(), count + 1);
            let name: Arc<str> = format!("{stem}{count}").into();
            let mut given = self.graph.inputs().iter().flat_map(|&input| self.graph.ty(input).shape.iter());
            if !given.any(|extent| extent.as_symbol().is_some_and(|symbol| symbol.name == name)) {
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
        let Staging { anchors, revealed, names, .. } = &self.staging;
        Mark {
            guards: self.guards.len(),
            anchors: anchors.len(),
            revealed: revealed.undo.len(),
            names: names.undo.len(),
        }
    }

    /// Ends a loop or branch that began at a mark, and returns its anchors.
    pub(crate) fn close(&mut self, mark: Mark) -> Vec<Value> {
        self.staging.revealed.truncate(mark.revealed);
        self.staging.anchors.split_off(mark.anchors)
    }

    /// Forgets all that has been assumed, measured and asked since a mark.
    pub(crate) fn retreat(&mut self, mark: Mark) {
        self.close(mark);
        self.staging.names.truncate(mark.names);
        self.staging.question = None;
        self.guards.truncate(mark.guards);
        // A remembered typing would not assume its guards again.
        self.typings.clear();
    }

    fn with_contents(&mut self, value: Value) -> Option<Value> {
        if self.graph.contents(value).is_some() {
            return Some(value);
        }
        self.staging.reliances += 1;
        self.staging.revealed.entries.get(&value).copied()
    }

    fn is_shape_like(&self, value: Value) -> bool {
        let ty = self.graph.ty(value);
        let is_small = ty.static_shape().is_some() && ty.count().range().high <= MAX_CONTENTS as i128;
        self.graph.contents(value).is_some() || (is_small && !ty.dtype.is_float())
    }

    /// Only i64 and i32 can hold a symbol.
    fn reveal(&mut self, value: Value) -> Outcome<Option<Value>> {
        match self.with_contents(value) {
            None if matches!(self.graph.ty(value).dtype, DType::I64 | DType::I32) => {
                self.measure_elements(value).map(Some)
            }
            known => Ok(known),
        }
    }

    /// The results of the op that gives a value, on other operands.
    fn redraft(&mut self, value: Value, operands: &[Value]) -> Outcome<Vec<Value>> {
        let ty = self.graph.ty(value).clone();
        Ok(match self.graph.kind(value).cloned() {
            Some(OpKind::Named(named)) => self.expand_named(&named, operands)?.tensors()?,
            Some(OpKind::Structured(op)) => {
                let body = op.body.map_reads(&mut |_, it| {
                    self.graph.read(operands[it.tensor as usize], it.indices.clone(), it.default.clone()).map(Some)
                })?;
                vec![self.graph.structured(&op.loops, &body, Schedule::Plain)?]
            }
            _ => vec![self.graph.reshape(operands[0], &ty.shape)?],
        })
    }

    fn measure_elements(&mut self, value: Value) -> Outcome<Value> {
        let mut ty = self.graph.ty(value).clone();
        ty.dtype = if ty.dtype == DType::I32 { DType::I32 } else { DType::I64 };
        let flat = self.graph.reshape(value, &[ty.count()])?;
        let mut measure = |position: i64| {
            let element = self.graph.read(flat, vec![Expr::from(position).into()], None)?.cast(DType::I64)?;
            let element = self.graph.structured(&[], &element, Schedule::Plain)?;
            Ok::<Scalar, Stop>(match self.fresh_symbol() {
                (_, Some(answer)) => self.expect(element, &answer).map(|_| answer.get(0).into())?,
                (symbol, None) => {
                    let (types, defines) = (vec![Type::new(DType::I64, [])], vec![symbol.clone()]);
                    self.control(Control { action: Action::Measure, types, defines }, &[element])?;
                    Expr::from(symbol).into()
                }
            })
        };
        let elements = (0..ty.count().constant_part())
            .map(|position| Ok(measure(position)?.cast(ty.dtype)?))
            .collect::<Outcome<_>>()?;
        let known = self.graph.literal(ty, elements)?;
        self.staging.revealed.insert(value, known);
        Ok(known)
    }

    /// A literal that a value is checked to equal.
    fn expect(&mut self, value: Value, answer: &Tensor) -> Outcome<Value> {
        let known = self.graph.literal(answer.ty(), answer.numbers().map(Scalar::from).collect())?;
        let (types, defines) = (vec![self.graph.ty(value).clone()], Vec::new());
        self.control(Control { action: Action::Expect, types, defines }, &[value, known]).map(|_| known)
    }
}

impl<K: std::hash::Hash + Eq + Clone, V> Journal<K, V> {
    fn insert(&mut self, key: K, value: V) {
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
