//! The search for a program that suits the inputs of one run, and as many others as it can.
//!
//! Each time that a program turns out not to suit them, the model is typed again with the least knowledge that may
//! help. What is learnt depends only on those inputs, so a run gives the same bits whatever ran before it.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_ir::{Atom, Bindings, Expr, Guard, Program, Shaped, Surprise, Tensor, Type, bail};
use tenon_onnx::OnnxModel;
use tenon_rules::{Assumptions, Need, Question};

use crate::compiler::refined_inputs;
use crate::history::Reason;
use crate::{Compiler, Error, Result};

/// How often a model may be typed for one run.
const MAX_TYPINGS: usize = 512;

/// How many values the unrolled programs of one run may draft before a surprise is final. Each of their trips may hold
/// another, so without a limit a mistake in the inputs could take hours to report.
const MAX_UNROLLED: usize = 1 << 20;

/// What is known so far about the variant that one run needs.
pub(crate) struct Search {
    inputs: Vec<(String, Type)>,
    /// The types of the inputs at hand.
    actual: Vec<Type>,
    assumptions: Assumptions,
    typings: usize,
    unrolled: usize,
    pub reason: Reason,
}

impl Search {
    /// Starts from the declared types, or says why no variant could take these inputs.
    pub fn new(model: &OnnxModel, declared: &[(String, Type)], given: &[&impl Shaped]) -> Result<Search> {
        let bind =
            |inputs: &[(String, Type)]| Bindings::of_inputs(inputs.iter().map(|(name, ty)| (&**name, ty)), given);
        let (mut reason, actual) = (Reason::default(), Vec::from_iter(given.iter().map(|input| input.ty())));
        let mut inputs = model.inputs().with_ranks(declared, actual.iter().map(Type::rank).chain(std::iter::repeat(0)));
        for (name, ty) in inputs.iter().filter(|(name, _)| !model.inputs().has_rank(name)) {
            reason.add(|| format!("input `{name}` declares no rank, and has the rank {}", ty.rank()));
        }
        if let Err(mismatch) = bind(&inputs) {
            inputs = model.inputs().with_own_symbols(&inputs);
            bind(&inputs).map_err(|error| Error::Input(error.0))?;
            reason.add(|| format!("axes of one name differ in length: {mismatch}"));
        }
        Ok(Search { inputs, actual, assumptions: Assumptions::default(), typings: 0, unrolled: 0, reason })
    }

    /// The next program to try: one whose guards hold as far as the shapes decide. It is the model, or else computes
    /// the answer to a question.
    pub fn next_program(
        &mut self,
        compiler: &Compiler,
        model: &OnnxModel,
        given: &[&impl Shaped],
    ) -> Result<(Program, Option<Question>)> {
        while self.typings < MAX_TYPINGS {
            self.typings += 1;
            tenon_ir::memory::ensure_headroom()?;
            let (program, question) = match self.import(compiler, model) {
                Ok(program) => (program, None),
                Err(tenon_onnx::Error::Needs(Need::Answer(question, program), _)) => (*program, Some(question)),
                Err(tenon_onnx::Error::Needs(_, cause) | tenon_onnx::Error::Operator(cause)) => {
                    let cause = cause.to_string();
                    self.reason
                        .add(|| format!("symbolic shapes will not do for {}", cause.lines().next().unwrap_or("")));
                    if self.values().next().is_none() {
                        return Err(Error::Input(cause));
                    }
                    self.advance();
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let bindings = program.bind_symbols(given).map_err(|error| Error::Input(error.0))?;
            if let Some(guard) = program.guards.iter().find(|guard| guard.fails(&bindings)) {
                self.learn_from_shapes(guard, &program, &bindings)?;
            } else if let Some(refined) = refined_inputs(&program) {
                self.inputs = refined;
            } else {
                self.unrolled += if self.assumptions.unroll { program.graph.next_value().as_u32() as usize } else { 0 };
                return Ok((program, question));
            }
        }
        bail!("the model must be typed more than {MAX_TYPINGS} times to find out its shapes")
    }

    /// Types the model with what is known now.
    pub fn import(&self, compiler: &Compiler, model: &OnnxModel) -> Result<Program, tenon_onnx::Error> {
        compiler.import_for(model, &self.inputs, &self.assumptions)
    }

    pub fn answer(&mut self, question: Question, answer: Tensor) {
        let numbers = Vec::from_iter(answer.numbers().map(|number| number.to_string())).join(", ");
        self.reason.add(|| format!("node `{}` must know a value while compiling, which is [{numbers}]", question.node));
        self.assumptions.answers.insert(question.name, answer);
    }

    /// Takes the next step after data has ended the run of a program.
    pub fn learn(&mut self, Surprise { error, guard, mut values }: Surprise, program: &Program) -> Result<()> {
        if self.unrolled > MAX_UNROLLED {
            return Err(Error::Input(error.0));
        }
        self.reason.add(|| error.to_string());
        if guard.is_some_and(|guard| self.give_up_hope(&guard, program)) {
            return Ok(());
        }
        values.retain(|(name, _)| !self.assumptions.answers.contains_key(name));
        if values.is_empty() {
            return if self.advance() { Ok(()) } else { Err(Error::Input(error.0)) };
        }
        for (name, value) in values {
            self.assumptions.answers.insert(name, Tensor::from_slice(&[], &[value])?);
        }
        Ok(())
    }

    fn learn_from_shapes(&mut self, guard: &Guard, program: &Program, bindings: &Bindings) -> Result<()> {
        let failure = format!("it was assumed that `{guard}`, but {}", bindings.describe(&guard.symbols()));
        self.reason.add(|| failure.clone());
        if self.give_up_hope(guard, program) || self.fix_units() {
            return Ok(());
        }
        let suspects = guard.suspects(bindings);
        let values = suspects.iter().filter_map(|symbol| Some((symbol.name.clone(), bindings.get(&symbol.name)?)));
        if self.fix(&values.collect()) || self.advance() { Ok(()) } else { Err(Error::Input(failure)) }
    }

    /// If a guard was only a hope, goes on without any. One variant then serves whichever of them fails.
    fn give_up_hope(&mut self, guard: &Guard, program: &Program) -> bool {
        let was_hope = program.hopes.contains(guard) && !self.assumptions.is_cautious;
        if was_hope {
            self.assumptions.is_cautious = true;
            self.assumptions.answers.clear();
        }
        was_hope
    }

    /// Takes the first of these steps that changes something: constants for the extents 0 and 1, exact shapes, and
    /// unrolled loops.
    fn advance(&mut self) -> bool {
        if self.fix_units() {
            return true;
        }
        if self.fix(&self.values().collect()) {
            self.reason.add(|| "it serves only inputs of exactly these shapes".into());
            return true;
        }
        self.assumptions.answers.clear();
        self.reason.add(|| "its loops are unrolled".into());
        !std::mem::replace(&mut self.assumptions.unroll, true)
    }

    /// Operators have rules of their own for the extents 0 and 1.
    fn fix_units(&mut self) -> bool {
        self.fix(&self.values().filter(|(_, value)| *value <= 1).collect())
    }

    /// Makes constants of some symbols of the inputs, and returns whether there were any.
    fn fix(&mut self, values: &FxHashMap<Arc<str>, i64>) -> bool {
        let value = |atom: &Atom| {
            if let Atom::Symbol(it) = atom { values.get(&it.name).map(|&it| Expr::from(it)) } else { None }
        };
        for (_, ty) in &mut self.inputs {
            *ty = Type::new(ty.dtype, ty.shape.iter().map(|extent| extent.substitute(&value)));
        }
        // With other shapes, a node may give the same names to other things.
        if !values.is_empty() {
            self.assumptions.answers.clear();
        }
        !values.is_empty()
    }

    /// Each symbol that the inputs still have, with its value.
    fn values(&self) -> impl Iterator<Item = (Arc<str>, i64)> {
        let axes =
            self.inputs.iter().zip(&self.actual).flat_map(|((_, ty), actual)| ty.shape.iter().zip(&*actual.shape));
        axes.filter_map(|(extent, actual)| Some((extent.as_symbol()?.name.clone(), actual.as_constant()?)))
    }
}
