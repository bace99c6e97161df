//! A transcendental function over a strip of f32.

use fearless_simd::prelude::*;

use crate::math::{Lanes, ROUNDER, Unary, rounded};
use crate::memory::{MAX_LANES, copy, load, store};

/// A vector, and the proof that the host has its instructions.
#[derive(Clone, Copy)]
pub struct Vector<S: Simd>(pub S::f32s, pub S);

/// # Safety
/// `source` must be readable, and `destination` writable, for `count` elements.
pub unsafe fn run<S: Simd>(simd: S, function: Unary, source: *const f32, destination: *mut f32, count: usize) {
    simd.vectorize(
        #[inline(always)]
        // SAFETY: each vector lies within the first `count` elements, or in `rest`.
        || unsafe {
            let (lanes, mut rest) = (S::f32s::LEN, [0.0; MAX_LANES]);
            let whole = count - count % lanes;
            copy(source.add(whole), rest.as_mut_ptr(), count - whole);
            for at in (0..count).step_by(lanes) {
                let spare = rest.as_mut_ptr();
                let (from, to) =
                    if at < whole { (source.add(at), destination.add(at)) } else { (spare.cast_const(), spare) };
                store::<S>(function.of(Vector(load(simd, from), simd)).0, to);
            }
            copy(rest.as_ptr(), destination.add(whole), count - whole);
        },
    )
}

impl<S: Simd> Vector<S> {
    /// Two to the power of an integer from -126 to 127.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        Vector((((self.0 + ROUNDER).bitcast::<S::u32s>() + 127) << 23).bitcast(), self.1)
    }
}

impl<S: Simd> Lanes for Vector<S> {
    #[inline(always)]
    fn splat(self, value: f32) -> Self {
        Vector(S::f32s::splat(self.1, value), self.1)
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Vector(self.0 + other.0, self.1)
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        Vector(self.0 - other.0, self.1)
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Vector(self.0 * other.0, self.1)
    }

    #[inline(always)]
    fn over(self, other: Self) -> Self {
        Vector(self.0 / other.0, self.1)
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Vector(self.0.mul_add(factor.0, addend.0), self.1)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Vector(self.0.abs(), self.1)
    }

    #[inline(always)]
    fn with_sign_of(self, other: Self) -> Self {
        Vector(self.0.copysign(other.0), self.1)
    }

    #[inline(always)]
    fn if_less(self, limit: Self, yes: Self, no: Self) -> Self {
        Vector(self.0.simd_lt(limit.0).select(yes.0, no.0), self.1)
    }

    #[inline(always)]
    fn at_least(self, limit: f32) -> Self {
        self.if_less(self.splat(limit), self.splat(limit), self)
    }

    #[inline(always)]
    fn at_most(self, limit: f32) -> Self {
        self.splat(limit).if_less(self, self.splat(limit), self)
    }

    #[inline(always)]
    fn scaled(self, exponent: Self) -> Self {
        // In two halves, so that results near overflow and subnormal ones come out right.
        let half = rounded(exponent, 0.5);
        self.times(half.power_of_two()).times(exponent.minus(half).power_of_two())
    }

    #[inline(always)]
    fn exponent(self) -> Self {
        let biased: S::f32s = ((self.0.bitcast::<S::u32s>() >> 23) + ROUNDER.to_bits()).bitcast();
        Vector(biased - (ROUNDER + 127.0), self.1)
    }
}
