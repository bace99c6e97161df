//! The formulas of the transcendental functions, as steps of a strip.
//!
//! A formula is a long chain of instructions that wait for each other, so several vectors take each step together.

use std::cell::RefCell;

use tenon_microkernels::{Lanes, Unary, by_bits};

use super::builder::{Builder, Vectors, nth};
use super::steps::{Lane, Op, Test, Vector};

/// About how many registers a formula needs for one vector, and so the most vectors that any machine has room for.
const REGISTERS: usize = 5;
const TOGETHER: usize = 4;

impl Builder<'_> {
    pub fn formula(&mut self, unary: Unary, vectors: &[Vector]) -> Vectors {
        let together = self.machine.registers.div_ceil(REGISTERS).min(TOGETHER);
        let builder = &RefCell::new(self);
        let results = |some: &[Vector]| {
            let traced = Traced { builder, vectors: std::array::from_fn(|n| nth(some, n)), count: some.len() };
            unary.of(traced).vectors.into_iter().take(some.len())
        };
        vectors.chunks(together).flat_map(results).collect()
    }
}

/// Some vectors, on which each operation adds its steps.
#[derive(Clone, Copy)]
struct Traced<'a, 'b, 'c> {
    builder: &'a RefCell<&'b mut Builder<'c>>,
    vectors: [Vector; TOGETHER],
    count: usize,
}

impl Traced<'_, '_, '_> {
    fn each<const N: usize>(inputs: [Self; N], step: impl Fn(&mut Builder, [Vector; N]) -> Vector) -> Self {
        let mut results = inputs[0];
        for n in 0..results.count {
            results.vectors[n] = step(&mut results.builder.borrow_mut(), inputs.map(|it| it.vectors[n]));
        }
        results
    }

    fn op<const N: usize>(op: Op, inputs: [Self; N]) -> Self {
        Self::each(inputs, |builder, inputs| builder.op(op, Lane::F32, &inputs))
    }

    fn has(self, op: Op) -> bool {
        (self.builder.borrow().machine.has)(op, Lane::F32)
    }
}

impl Lanes for Traced<'_, '_, '_> {
    fn splat(self, value: f32) -> Self {
        Traced { vectors: [self.builder.borrow_mut().float(Lane::F32, value.into()); TOGETHER], ..self }
    }

    fn plus(self, other: Self) -> Self {
        Self::op(Op::Add, [self, other])
    }

    fn minus(self, other: Self) -> Self {
        Self::op(Op::Sub, [self, other])
    }

    fn times(self, other: Self) -> Self {
        Self::op(Op::Mul, [self, other])
    }

    fn over(self, other: Self) -> Self {
        Self::op(Op::Div, [self, other])
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self::op(Op::MulAdd, [self, factor, addend])
    }

    fn abs(self) -> Self {
        Self::each([self], |builder, [it]| builder.with_bits(Op::And, Lane::F32, it, !Lane::F32.sign()))
    }

    fn with_sign_of(self, other: Self) -> Self {
        Self::op(Op::CopySign, [self, other])
    }

    fn if_less(self, limit: Self, yes: Self, no: Self) -> Self {
        Self::op(Op::Choose(Test::Less), [self, limit, yes, no])
    }

    fn at_least(self, limit: f32) -> Self {
        Self::op(Op::AtLeast, [self.splat(limit), self])
    }

    fn at_most(self, limit: f32) -> Self {
        Self::op(Op::AtMost, [self.splat(limit), self])
    }

    fn low_bits_as_exponent(self) -> Self {
        Self::each([self], |builder, [it]| builder.left(Lane::U32, it, 23))
    }

    fn stored_exponent(self) -> Self {
        Self::op(Op::ToFloat, [Self::each([self], |builder, [it]| builder.right(Lane::U32, it, 23))])
    }

    fn scaled(self, exponent: Self) -> Self {
        if self.has(Op::Scale) { Self::op(Op::Scale, [self, exponent]) } else { by_bits::scaled(self, exponent) }
    }

    fn scaled_a_little(self, exponent: Self) -> Self {
        if self.has(Op::Scale) { self.scaled(exponent) } else { by_bits::scaled_a_little(self, exponent) }
    }

    fn exponent(self) -> Self {
        if self.has(Op::Exponent) { Self::op(Op::Exponent, [self]) } else { by_bits::exponent(self) }
    }
}
