//! Transcendental functions over a strip, within three units in the last place.
//!
//! The coefficients are minimax fits over the stated ranges, lowest power first.

use fearless_simd::prelude::*;

use crate::memory::{MAX_LANES, copy, load, store};

/// A function that has a strip microkernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Unary {
    /// The exponential.
    Exp,
    /// The error function.
    Erf,
    /// The hyperbolic tangent.
    Tanh,
}

/// (exp(r) - 1 - r) / r², for |r| up to 0.35.
const EXP: [f32; 5] = [0.5, 0.16666514, 0.041666187, 0.008369584, 0.001395169];
/// erf(x) / x as a polynomial in x², for |x| up to 1.
const ERF_NEAR: [f32; 7] =
    [std::f32::consts::FRAC_2_SQRT_PI, -0.37612626, 0.112836, -0.026854444, 0.0051895357, -0.0008020842, 7.889123e-5];
/// log2(1 - erf(x)), for x from 1 to 4.
const ERF_FAR: [f32; 7] =
    [-0.0008229037, -1.6246656, -0.92301065, -0.14663564, 0.030460253, -0.003982693, 0.00024046851];
/// (tanh(x) / x - 1) / x² as a polynomial in x², for x² up to 0.4.
const TANH_NEAR: [f32; 5] = [-0.3333328, 0.13331354, -0.05373094, 0.020606706, -0.0056653307];

/// ln 2 in two parts, the first short enough that its products with exponents are exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
/// Adding this rounds a small float to an integer, which is left in the low bits.
const ROUNDER: f32 = 12_582_912.0;

/// # Safety
/// `source` must be readable, and `destination` writable, for `count` elements.
pub unsafe fn run<S: Simd>(simd: S, function: Unary, source: *const f32, destination: *mut f32, count: usize) {
    macro_rules! map {
        ($function:ident) => {
            simd.vectorize(
                #[inline(always)]
                // SAFETY: each vector lies within the first `count` elements.
                || unsafe {
                    let (lanes, mut rest) = (S::f32s::LEN, [0.0; MAX_LANES]);
                    let whole = count - count % lanes;
                    for at in (0..whole).step_by(lanes) {
                        store::<S>($function(simd, load(simd, source.add(at))), destination.add(at));
                    }
                    if whole < count {
                        copy(source.add(whole), rest.as_mut_ptr(), count - whole);
                        store::<S>($function(simd, load(simd, rest.as_ptr())), rest.as_mut_ptr());
                        copy(rest.as_ptr(), destination.add(whole), count - whole);
                    }
                },
            )
        };
    }
    match function {
        Unary::Exp => map!(exp),
        Unary::Erf => map!(erf),
        Unary::Tanh => map!(tanh),
    }
}

/// Limits each lane, and lets NaN through.
#[inline(always)]
pub fn clamp<S: Simd>(simd: S, x: S::f32s, low: f32, high: f32) -> S::f32s {
    let (low, high) = (S::f32s::splat(simd, low), S::f32s::splat(simd, high));
    let raised = x.simd_lt(low).select(low, x);
    high.simd_lt(raised).select(high, raised)
}

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::f32s, coefficients: [f32; N]) -> S::f32s {
    let mut total = S::f32s::splat(simd, coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        total = total.mul_add(x, coefficients[power]);
    }
    total
}

/// Two to the power of an integer from -126 to 127, given as that integer plus [`ROUNDER`].
#[inline(always)]
fn power_of_two<S: Simd>(rounded: S::f32s) -> S::f32s {
    ((rounded.bitcast::<S::u32s>() + 127) << 23).bitcast()
}

#[inline(always)]
fn exp_near_zero<S: Simd>(simd: S, r: S::f32s) -> S::f32s {
    polynomial(simd, r, EXP).mul_add(r * r, r) + 1.0
}

#[inline(always)]
fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let bounded = clamp(simd, x, -104.0, 89.0);
    let n = bounded.mul_add(std::f32::consts::LOG2_E, ROUNDER) - ROUNDER;
    let r = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, bounded));
    // In two halves, so that results near overflow and subnormal ones come out right.
    let half = n.mul_add(0.5, ROUNDER);
    let rest = power_of_two::<S>(n - (half - ROUNDER) + ROUNDER);
    // Masked attention scores land here, and some processors take a slow path to underflow.
    let rest = x.simd_lt(-104.0).select(S::f32s::splat(simd, 0.0), rest);
    exp_near_zero(simd, r) * power_of_two::<S>(half) * rest
}

#[inline(always)]
fn erf<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let size = clamp(simd, x.abs(), 0.0, 4.0);
    let near = polynomial(simd, size * size, ERF_NEAR) * size;
    let exponent = polynomial(simd, size, ERF_FAR);
    let rounded = exponent + ROUNDER;
    let fraction = exp_near_zero(simd, (exponent - (rounded - ROUNDER)) * std::f32::consts::LN_2);
    let far = fraction.mul_add(-power_of_two::<S>(rounded), 1.0);
    size.simd_ge(1.0).select(far, near).copysign(x)
}

#[inline(always)]
fn tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let size = clamp(simd, x.abs(), 0.0, 10.0);
    let square = size * size;
    let near = (polynomial(simd, square, TANH_NEAR) * square).mul_add(size, size);
    let far = S::f32s::splat(simd, -2.0) / (exp(simd, size + size) + 1.0) + 1.0;
    square.simd_ge(0.4).select(far, near).copysign(x)
}
