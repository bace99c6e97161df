//! Indices as vectors. An i64 that surely fits is held in one word.

use smallvec::smallvec;
use tenon_ir::{Atom, DType, Expr, Function, Loop, Node, Number, Result, Scalar, bail, ensure};

use super::builder::{Builder, Vectors, nth, split};
use super::steps::{Lane, Op, Step, Test};

/// An index must fit 32 bits for extents of this size. Beyond that, each run checks it.
const LARGE_EXTENT: i64 = 1 << 27;

/// It stands for any position that is no i32, and is beyond every axis that a gather takes.
const FAR: u64 = 1 << 30;

/// Whether an i64 can be held in one word.
pub fn is_narrow(scalar: &Scalar) -> bool {
    match scalar.node() {
        _ if scalar.dtype() != DType::I64 => false,
        Node::Index(index) => fits_word(index),
        Node::Cast(inner) => !inner.dtype().is_float() && inner.dtype().size() <= 4 && inner.dtype() != DType::U32,
        Node::Apply(Function::Select, parts) => parts[1..].iter().all(is_narrow),
        Node::Apply(Function::Min | Function::Max, parts) => parts.iter().all(is_narrow),
        _ => false,
    }
}

fn fits_word(index: &Expr) -> bool {
    let large = |atom: &Atom| if let Atom::Symbol(it) = atom { Some(it.max.min(LARGE_EXTENT).into()) } else { None };
    index.range().fits_i32() || index.substitute(&large).range().fits_i32()
}

impl Builder<'_> {
    pub fn ensure_narrow(&mut self, index: &Expr) -> Result<()> {
        ensure!(fits_word(index), "the index {index} may need 64 bits");
        self.strip.narrow.extend((!index.range().fits_i32()).then(|| index.clone()));
        Ok(())
    }

    /// An index, as an i32.
    pub fn narrow_index(&mut self, index: &Expr) -> Result<Vectors> {
        self.ensure_narrow(index)?;
        let Some(lanes) = self.lanes().filter(|it| index.uses(&it.along)) else {
            return self.uniform(index, Lane::I32);
        };
        let Ok((start, step)) = split(index, &lanes.along) else { return self.uneven_index(index, &lanes.along) };
        let first = self.uniform(&start, Lane::I32)?;
        let Some(step) = step.as_constant() else {
            let (positions, step) = (self.narrow(&lanes.along.position().into())?, self.uniform(&step, Lane::I32)?);
            let moved = self.apply(Function::Mul, DType::I32, &positions, &step)?;
            return self.apply(Function::Add, DType::I32, &moved, &first);
        };
        let mut moved = self.op(Op::Position, Lane::I32, &[]);
        if step != 1 {
            moved = self.with_bits(Op::Mul, Lane::I32, moved, step as u64);
        }
        let (first, width) = (self.op(Op::Add, Lane::I32, &[moved, first[0]]), self.machine.lanes);
        let vector = |n: usize| {
            let ramp = self.constant(|lane| ((n * width + lane) as u32).wrapping_mul(step as u32));
            self.op(Op::Add, Lane::I32, &[first, ramp])
        };
        Ok((0..lanes.count).map(vector).collect())
    }

    /// Whether an index moves by equal steps from lane to lane.
    pub fn is_even(&self, index: &Expr) -> bool {
        self.lanes().is_none_or(|it| index.stride(&it.along).is_some())
    }

    /// An index that is even, as an i64.
    pub fn long_index(&mut self, index: &Expr) -> Result<Vectors> {
        let Some(lanes) = self.lanes().filter(|it| index.uses(&it.along)) else {
            return self.uniform(index, Lane::I64);
        };
        let ((start, step), positions) = (split(index, &lanes.along)?, self.narrow(&lanes.along.position().into())?);
        let (first, step) = (self.uniform(&start, Lane::I64)?, self.uniform(&step, Lane::I64)?);
        let positions = self.cast(&positions, DType::I32, DType::I64)?;
        let moved = self.apply(Function::Mul, DType::I64, &positions, &step)?;
        self.apply(Function::Add, DType::I64, &moved, &first)
    }

    /// An i32 that equals an i64 wherever that could be a position.
    pub fn position(&mut self, index: &Scalar) -> Result<Vectors> {
        match index.node() {
            _ if is_narrow(index) => self.narrow(index),
            Node::Apply(Function::Select, parts) if let Some(extent) = counted_from_end(parts) => {
                self.ensure_narrow(&(extent * Expr::from(4_i64)))?;
                let (position, extent) = (self.position(&parts[2])?, self.narrow(&extent.clone().into())?);
                let (raised, zero) = (self.apply(Function::Add, DType::I32, &position, &extent)?, self.truth(false));
                let choose = Op::Choose(Test::Less);
                Ok(self.each([&position, &raised], |this, [it, raised]| {
                    this.op(choose, Lane::I32, &[it, zero, raised, it])
                }))
            }
            _ => {
                let (long, far) = (self.value(index)?, self.splat(Lane::I32, FAR));
                let narrow = |pairs: &[_]| {
                    let [low, high] = [0, 1].map(|which| self.words([pairs[0], nth(pairs, 1)], which));
                    let sign = self.right(Lane::I32, low, 31);
                    self.op(Op::Choose(Test::Equal), Lane::I32, &[high, sign, low, far])
                };
                Ok(long.chunks(2).map(narrow).collect())
            }
        }
    }

    /// An index that is the same in every lane.
    fn uniform(&mut self, index: &Expr, lane: Lane) -> Result<Vectors> {
        if let Some(constant) = index.as_constant() {
            return Ok(smallvec![self.splat(lane, constant as u64)]);
        }
        self.outside(&|it| index.uses(it), |this| {
            let slot = this.slot(None, index)?;
            Ok(smallvec![this.computing(|result| Step::Splat { result, lane, slot })])
        })
    }

    /// An index with divisions, minima or maxima of the lanes' position, as an i32.
    fn uneven_index(&mut self, index: &Expr, lanes: &Loop) -> Result<Vectors> {
        let is_uneven = |atom: &&Atom| atom.arguments().is_some_and(|(a, b)| a.uses(lanes) || b.uses(lanes));
        let Some(atom) = index.terms().iter().flat_map(|term| &term.atoms).find(is_uneven) else {
            bail!("`{index}` does not move by equal steps")
        };
        let ((a, b), (factor, rest)) = (atom.arguments().expect("it has arguments"), index.split(atom));
        let (left, right) = (self.narrow(&a.clone().into())?, self.narrow(&b.clone().into())?);
        let mut value = match (atom, b.as_constant()) {
            (Atom::Min(..), _) => self.apply(Function::Min, DType::I32, &left, &right)?,
            (Atom::Max(..), _) => self.apply(Function::Max, DType::I32, &left, &right)?,
            (_, Some(divisor @ 1..)) if divisor.count_ones() == 1 => {
                self.each([&left], |this, [it]| this.right(Lane::I32, it, divisor.ilog2() as u8))
            }
            _ => {
                ensure!(b.range().low > 0, "a strip cannot divide by `{b}`");
                // With bits to spare, a quotient is never rounded up to a whole one.
                let is_small = |it: &Expr| it.range().low > -1 << 23 && it.range().high < 1 << 23;
                let float = if is_small(a) && is_small(b) { DType::F32 } else { DType::F64 };
                let (left, right) = (self.cast(&left, DType::I32, float)?, self.cast(&right, DType::I32, float)?);
                let quotient = self.apply(Function::Div, float, &left, &right)?;
                let whole = self.apply(Function::Floor, float, &quotient, &quotient)?;
                match float {
                    DType::F32 => self.each([&whole], |this, it| this.op(Op::ToInteger, Lane::F32, &it)),
                    _ => self.cast(&whole, float, DType::I32)?,
                }
            }
        };
        for (function, part, neutral) in [(Function::Mul, factor, Expr::ONE), (Function::Add, rest, Expr::ZERO)] {
            if part != neutral {
                let part = self.narrow(&part.into())?;
                value = self.apply(function, DType::I32, &value, &part)?;
            }
        }
        Ok(value)
    }
}

/// The `n` of `select(i < 0, i + n, i)`.
fn counted_from_end(parts: &[Scalar]) -> Option<&Expr> {
    let (Node::Apply(Function::Less, sides), Node::Apply(Function::Add, terms)) = (parts[0].node(), parts[1].node())
    else {
        return None;
    };
    let is_negative = sides[0] == parts[2] && sides[1].as_number() == Some(Number::from(0_i64));
    terms[1].as_index().filter(|n| is_negative && terms[0] == parts[2] && n.is_nonnegative())
}
