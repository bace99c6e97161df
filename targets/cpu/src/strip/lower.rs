//! From a structured op to the steps of a strip.

use smallvec::smallvec;
use tenon_ir::{
    Access, DType, Expr, Function, Loop, Node, Result, Scalar, Structured, Type, bail, dense_strides, ensure,
};
use tenon_microkernels::Unary;

use super::builder::{Builder, Key, Vectors};
use super::casts::lane_of;
use super::index::is_narrow;
use super::parts::Part;
use super::settings::{Limits, Settings};
use super::steps::{Direction, Lane, Machine, Op, Strip, Test, Vector};

/// The most vectors of expressions that one trip may compute, which bounds the code and its frame.
const MAX_SIZE: usize = 4096;

/// Says why an op cannot be a strip, on any machine.
pub fn check(op: &Structured, settings: &Settings, operands: &[Type], limits: Limits) -> Result<()> {
    // The tail alone shows whether it can be done.
    let (machine, tail) = (
        Machine { lanes: 16, registers: 32, has_masks: true, has: |_, _| true },
        Settings { vectors: 0, ..settings.clone() },
    );
    let lowering = Lowering { op, operands, strides: &dense_strides(&op.ty().shape), settings: &tail, machine, limits };
    lowering.strip(MAX_SIZE / settings.vectors.max(1)).map(drop)
}

/// Lowers an op whose result has these strides.
pub fn lower(
    op: &Structured,
    settings: &Settings,
    (operands, strides): (&[Type], &[Expr]),
    (machine, limits): (Machine, Limits),
) -> Result<Strip> {
    // The lanes' loop has up to three bodies, and a block has a remainder.
    Lowering { op, operands, strides, settings, machine, limits }.strip(8 * MAX_SIZE)
}

struct Lowering<'a> {
    op: &'a Structured,
    operands: &'a [Type],
    strides: &'a [Expr],
    settings: &'a Settings,
    machine: Machine,
    limits: Limits,
}

impl Lowering<'_> {
    fn strip(&self, budget: usize) -> Result<Strip> {
        let Lowering { op, operands, settings, limits, .. } = *self;
        let offset = Access::offset(&Vec::from_iter(op.loops.iter().map(Loop::position)), self.strides);
        let (outer, whole) = Part::whole(op, settings, operands)?;
        let lower = |parts| Ok(Strip { outer, ..self.parts(parts, &offset, budget)? });
        if let Some(size) = settings.block {
            return lower(whole.in_blocks(size)?);
        }
        // These only save time, and may make a read's range too hard to prove.
        let is_plain = settings.unrolled.is_empty() && !settings.along_reductions;
        let faster = || {
            let in_one_row =
                || whole.in_one_row(&op.body, operands, &offset, limits.max_joined_row, self.machine.lanes);
            whole.in_stretches(&op.body, operands, limits.max_stretches).or_else(in_one_row)
        };
        is_plain.then(faster).flatten().and_then(|parts| lower(parts).ok()).map_or_else(|| lower(vec![whole]), Ok)
    }

    fn parts(&self, parts: Vec<Part>, offset: &Expr, budget: usize) -> Result<Strip> {
        let Lowering { op, settings, .. } = *self;
        // The elements of a last axis that is unrolled share a lane, if they fill two or four bytes.
        let last = op.loops.last().filter(|_| settings.unrolled.contains(&(op.loops.len() - 1)));
        let fills = |&count: &usize| {
            [2, 4].contains(&(count * op.body.dtype().size())) && self.strides.last() == Some(&Expr::ONE)
        };
        let joined = last.and_then(|it| Some(it.extent.as_constant()? as usize)).filter(fills).unwrap_or(1);
        let types = self.operands.iter().cloned().chain([op.ty()]).collect();
        let mut builder = Builder::new(self.machine, settings, self.limits, types, budget);
        for Part { loops, lanes, points } in parts {
            let element = |point| Ok((op.body.substitute(point)?, offset.substitute_loops(point)));
            let elements = points.iter().map(|point| element(point)).collect::<Result<Vec<_>>>()?;
            let body = &mut |this: &mut Builder| this.elements(&elements, joined);
            builder.nest(&loops, &mut |this| match lanes.extent == Expr::ONE {
                true => body(this),
                false => this.in_lanes(&lanes, !settings.is_in_place, &mut |this| body(this)),
            })?;
        }
        Ok(builder.finish())
    }
}

impl Builder<'_> {
    /// Computes some elements, and stores each at its offset. So many neighbours share a lane.
    fn elements(&mut self, elements: &[(Scalar, Expr)], joined: usize) -> Result<()> {
        self.reduce_together(elements.iter().map(|(body, _)| body))?;
        for together in elements.chunks(joined) {
            let value = |(body, _): &(Scalar, Expr)| match body.node() {
                // The store rounds it.
                Node::Cast(wide)
                    if (wide.dtype(), body.dtype(), joined) == (DType::F32, DType::F16, 1) && self.has_halves() =>
                {
                    self.value(wide)
                }
                _ => self.value(body),
            };
            let values = together.iter().map(value).collect::<Result<Vec<_>>>()?;
            self.store(&together[0].1, &values)?;
        }
        Ok(())
    }

    pub fn value(&mut self, scalar: &Scalar) -> Result<Vectors> {
        self.once(scalar, false, |this| match scalar.node() {
            _ if let Some(number) = scalar.as_number() => Ok(smallvec![this.number(number)?]),
            // A word would hold it only up to some extent.
            Node::Index(index) if !index.range().fits_i32() && (!is_narrow(scalar) || this.is_even(index)) => {
                this.long_index(index)
            }
            _ if is_narrow(scalar) => this.narrow(scalar).and_then(|it| this.cast(&it, DType::I32, DType::I64)),
            Node::Read(read) => this.read(read),
            Node::Cast(inner) => this.converted(inner, scalar.dtype()),
            Node::Apply(function, arguments) => this.application(*function, arguments),
            Node::Reduce(reduce) => this.reduction(scalar, reduce),
            Node::Number(_) | Node::Index(_) => unreachable!("a number is known, and an index is narrow or long"),
        })
    }

    /// An i64 that [`is_narrow`], as an i32.
    pub fn narrow(&mut self, scalar: &Scalar) -> Result<Vectors> {
        self.once(scalar, true, |this| match scalar.node() {
            Node::Index(index) => this.narrow_index(index),
            Node::Cast(inner) => {
                this.value(inner).map(|it| this.each([&it], |this, [it]| this.counted(it, inner.dtype())))
            }
            Node::Apply(Function::Select, parts) => this.selection(parts, DType::I32, Self::narrow),
            Node::Apply(function, parts) => {
                let (a, b) = (this.narrow(&parts[0])?, this.narrow(&parts[1])?);
                this.apply(*function, DType::I32, &a, &b)
            }
            _ => unreachable!("nothing else is narrow"),
        })
    }

    /// Selects between values of some type.
    pub fn selected(&mut self, truth: &[Vector], dtype: DType, yes: &[Vector], no: &[Vector]) -> Vectors {
        let masks: Vectors =
            if dtype.size() == 8 { truth.iter().flat_map(|&it| self.doubled(it)).collect() } else { truth.into() };
        self.each([&masks, yes, no], |this, [mask, yes, no]| this.select(mask, yes, no))
    }

    /// Lowers an expression in the outermost loop where it can be, unless that is already done.
    fn once(
        &mut self,
        scalar: &Scalar,
        is_narrow: bool,
        lower: impl FnOnce(&mut Self) -> Result<Vectors>,
    ) -> Result<Vectors> {
        let key = Key { scalar: scalar.clone(), is_narrow, is_default: self.is_default };
        // A value whose reads were checked serves a default too, but not the other way round.
        let checked = || self.is_default.then(|| self.known(&Key { is_default: false, ..key.clone() })).flatten();
        if let Some(known) = self.known(&key).or_else(checked) {
            return Ok(known);
        }
        ensure!(self.budget > 0, "the body is too large for a strip");
        self.budget -= 1;
        self.outside(&|it| scalar.uses(it), |this| {
            let vectors = lower(this)?;
            this.remember(key, vectors.clone());
            Ok(vectors)
        })
    }

    fn converted(&mut self, scalar: &Scalar, to: DType) -> Result<Vectors> {
        let (values, from) = match scalar.node() {
            // A lane holds a float and its bits alike.
            Node::Apply(Function::ToBits, parts) if parts[0].dtype() == DType::F32 => {
                (self.value(&parts[0])?, DType::U32)
            }
            _ if is_narrow(scalar) => (self.narrow(scalar)?, DType::I32),
            _ => (self.value(scalar)?, scalar.dtype()),
        };
        self.cast(&values, from, to)
    }

    fn application(&mut self, function: Function, arguments: &[Scalar]) -> Result<Vectors> {
        let (a, b, dtype) = (&arguments[0], &arguments[arguments.len() - 1], arguments[0].dtype());
        if function == Function::Select {
            return self.selection(arguments, b.dtype(), Self::value);
        }
        if let Some(test) = test_of(function) {
            let (lane, [a, b]) = self.compared(arguments)?;
            let truths = self.each([&a, &b], |this, it| this.op(Op::Compare(test), lane, &it));
            // A long truth value is an integer of all ones, or zero.
            return if lane.words() == 1 { Ok(truths) } else { self.cast(&truths, DType::I64, DType::I32) };
        }
        if matches!(function, Function::ToBits | Function::FromBits) {
            let stored = match dtype {
                DType::F32 | DType::I32 | DType::U32 => DType::U32,
                DType::F64 | DType::I64 | DType::U64 => DType::U64,
                _ => bail!("a strip does not hold the bits of {dtype}"),
            };
            return match function {
                Function::ToBits => self.value(a).and_then(|it| self.cast(&it, stored, DType::I64)),
                _ => self.converted(b, stored),
            };
        }
        let (first, second) = (self.value(a)?, self.value(b)?);
        match (function, Unary::named(function.name())) {
            (_, Some(unary)) if unary.limit().is_none() && lane_of(dtype)? == Lane::F32 => {
                let results = self.formula(unary, &first);
                Ok(self.each([&results], |this, [it]| this.fitted(it, dtype)))
            }
            (Function::ShiftLeft | Function::ShiftRight, _) => {
                let direction = if function == Function::ShiftLeft { Direction::Left } else { Direction::Right };
                let is_shared = self.lanes().is_none_or(|lanes| !b.uses(&lanes.along));
                self.shift(direction, dtype, [&first, &second], is_shared)
            }
            _ => self.apply(function, dtype, &first, &second),
        }
    }

    /// A choice between two parts, which `lower` gives as some type.
    fn selection(
        &mut self,
        parts: &[Scalar],
        dtype: DType,
        lower: fn(&mut Self, &Scalar) -> Result<Vectors>,
    ) -> Result<Vectors> {
        let (yes, no) = (lower(self, &parts[1])?, lower(self, &parts[2])?);
        if let Node::Apply(function, sides) = parts[0].node()
            && let Some(test) = test_of(*function)
            && let (lane, [a, b]) = self.compared(sides)?
            && lane.words() == lane_of(dtype)?.words()
        {
            return Ok(self.each([&a, &b, &yes, &no], |this, it| this.op(Op::Choose(test), lane, &it)));
        }
        let truth = self.value(&parts[0])?;
        Ok(self.selected(&truth, dtype, &yes, &no))
    }

    /// The two sides of a comparison, and how their lanes are to be taken.
    fn compared(&mut self, sides: &[Scalar]) -> Result<(Lane, [Vectors; 2])> {
        Ok(match sides.iter().all(is_narrow) {
            true => (Lane::I32, [self.narrow(&sides[0])?, self.narrow(&sides[1])?]),
            false => (lane_of(sides[0].dtype())?, [self.value(&sides[0])?, self.value(&sides[1])?]),
        })
    }
}

fn test_of(function: Function) -> Option<Test> {
    match function {
        Function::Equal => Some(Test::Equal),
        Function::Less => Some(Test::Less),
        Function::LessEqual => Some(Test::LessEqual),
        _ => None,
    }
}
