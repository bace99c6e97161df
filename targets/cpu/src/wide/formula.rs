//! The microkernels' own formulas, as steps of a strip.
//!
//! A formula is a long chain of instructions that wait for each other, so several vectors take each step together.

use std::cell::RefCell;

use iced_x86::Code::*;
use tenon_ir::Function;
use tenon_microkernels::{Lanes, Unary};

use super::arithmetic::{COMPARE, LESS, SIGN};
use super::lower::{Lowering, Vectors};
use super::{Step, Vector};

/// The values that more vectors have at once would not fit the registers.
const TOGETHER: usize = 4;

impl Lowering {
    pub fn formula(&mut self, unary: Unary, vectors: &[Vector]) -> Vectors {
        let lowering = &RefCell::new(self);
        let results = |some: &[Vector]| {
            let vectors = std::array::from_fn(|n| some[n % some.len()]);
            unary.of(Traced { lowering, vectors, count: some.len() }).vectors.into_iter().take(some.len())
        };
        vectors.chunks(TOGETHER).flat_map(results).collect()
    }
}

/// Some vectors, on which each operation adds its steps.
#[derive(Clone, Copy)]
struct Traced<'a, 'b> {
    lowering: &'a RefCell<&'b mut Lowering>,
    vectors: [Vector; TOGETHER],
    count: usize,
}

impl Traced<'_, '_> {
    fn each<const N: usize>(inputs: [Self; N], step: impl Fn(&mut Lowering, [Vector; N]) -> Vector) -> Self {
        let mut results = inputs[0];
        for n in 0..results.count {
            results.vectors[n] = step(&mut results.lowering.borrow_mut(), inputs.map(|it| it.vectors[n]));
        }
        results
    }

    fn with(self, function: Function, other: Self) -> Self {
        Self::each([self, other], |it, [a, b]| it.float_function(function, a, b).expect("it is an instruction"))
    }
}

impl Lanes for Traced<'_, '_> {
    fn splat(self, value: f32) -> Self {
        Traced { vectors: [self.lowering.borrow_mut().splat(value.to_bits()); TOGETHER], ..self }
    }

    fn plus(self, other: Self) -> Self {
        self.with(Function::Add, other)
    }

    fn minus(self, other: Self) -> Self {
        self.with(Function::Sub, other)
    }

    fn times(self, other: Self) -> Self {
        self.with(Function::Mul, other)
    }

    fn over(self, other: Self) -> Self {
        self.with(Function::Div, other)
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self::each([self, factor, addend], |it, [a, b, addend]| it.multiply_add(a, b, addend))
    }

    fn abs(self) -> Self {
        self.with(Function::Abs, self)
    }

    fn with_sign_of(self, other: Self) -> Self {
        Self::each([self, other], |it, [size, sign]| {
            // The table takes the second input where the third has a one, and the first elsewhere.
            let (code, inputs) = (EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8, [size, sign, it.splat(SIGN)].into());
            it.computing(|result| Step::Compute { result, code, inputs, immediate: Some(0xd8) })
        })
    }

    fn if_less(self, limit: Self, yes: Self, no: Self) -> Self {
        Self::each([self, limit, yes, no], |it, inputs| it.blend(COMPARE, LESS, inputs))
    }

    fn at_least(self, limit: f32) -> Self {
        self.with(Function::Max, self.splat(limit))
    }

    fn at_most(self, limit: f32) -> Self {
        self.with(Function::Min, self.splat(limit))
    }

    fn scaled(self, exponent: Self) -> Self {
        Self::each([self, exponent], |it, inputs| it.compute(EVEX_Vscalefps_zmm_k1z_zmm_zmmm512b32_er, &inputs))
    }

    fn exponent(self) -> Self {
        Self::each([self], |it, inputs| it.compute(EVEX_Vgetexpps_zmm_k1z_zmmm512b32_sae, &inputs))
    }
}
