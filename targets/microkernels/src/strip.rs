//! A transcendental function over a strip of f32.

use fearless_simd::prelude::*;

use crate::math::{Lanes, Unary};
use crate::memory::{load_part, store_part};

/// A vector, and the proof that the host has its instructions.
#[derive(Clone, Copy)]
pub struct Vector<S: Simd>(pub S::f32s, pub S);

/// # Safety
/// `source` must be readable, and `destination` writable, for `count` elements. They must not overlap.
pub unsafe fn run<S: Simd>(simd: S, function: Unary, source: *const f32, destination: *mut f32, count: usize) {
    simd.vectorize(
        #[inline(always)]
        || {
            for at in (0..count).step_by(S::f32s::LEN) {
                let lanes = (count - at).min(S::f32s::LEN);
                // SAFETY: these lanes lie within the first `count` elements.
                unsafe {
                    let result = function.of(Vector(load_part(simd, source.add(at), lanes), simd));
                    store_part::<S>(result.0, destination.add(at), lanes);
                }
            }
            let Some((limit, exact)) = function.limit() else { return };
            // SAFETY: the position is below `count`.
            let element = |at: usize| unsafe { source.add(at).read_unaligned() };
            if (0..count).fold(false, |any, at| any | (element(at).abs() > limit)) {
                for at in (0..count).filter(|&at| element(at).abs() > limit) {
                    // SAFETY: the position is below `count`.
                    unsafe { destination.add(at).write_unaligned(exact(element(at))) };
                }
            }
        },
    )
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
    fn low_bits_as_exponent(self) -> Self {
        Vector((self.0.bitcast::<S::u32s>() << 23).bitcast(), self.1)
    }

    #[inline(always)]
    fn stored_exponent(self) -> Self {
        Vector((self.0.bitcast::<S::u32s>() >> 23).bitcast::<S::i32s>().to_float(), self.1)
    }
}
