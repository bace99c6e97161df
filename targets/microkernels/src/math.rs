//! Transcendental functions, within three units in the last place.
//!
//! The coefficients are minimax fits over the stated ranges, lowest power first.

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
    /// The natural logarithm.
    Log,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The inverse tangent.
    Atan,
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
/// 2^r, for |r| up to 0.5.
const POWER_OF_TWO: [f32; 6] = [1.0000001, 0.69314694, 0.24022122, 0.055507425, 0.009675469, 0.001326698];
/// (2 atanh(s) / s - 2) / s² as a series in s², for |s| up to 0.172.
const ATANH: [f32; 4] = [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0];
/// (sin(r) / r - 1) / r² as a polynomial in r², for |r| up to π/2.
const SINE: [f32; 5] = [-0.16666667, 0.008333331, -0.00019840889, 2.7526394e-06, -2.3905493e-08];
/// (atan(t) / t - 1) / t² as a polynomial in t², for |t| up to 1.
const ATAN: [f32; 8] =
    [-0.33333153, 0.19993773, -0.14211056, 0.10666004, -0.075522125, 0.043211836, -0.016367912, 0.002920688];

/// π in parts, all but the last so short that their products with half turns up to the greatest angle are exact.
const PI_PARTS: [u32; 5] = [0x4049_0000, 0x3a7d_a000, 0x3422_2000, 0x2cb4_6000, 0x250d_3132];
const MAX_ANGLE: f32 = 12_000.0;

/// ln 2 in two parts, the first short enough that its products with exponents are exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
/// Adding this rounds a small float to an integer, which is left in the low bits.
const ROUNDER: f32 = 12_582_912.0;

/// Lanes of f32: a vector, or the code that computes one.
pub trait Lanes: Copy {
    /// A constant, in lanes like these.
    fn splat(self, value: f32) -> Self;
    /// The sum.
    fn plus(self, other: Self) -> Self;
    /// The difference.
    fn minus(self, other: Self) -> Self;
    /// The product.
    fn times(self, other: Self) -> Self;
    /// The quotient.
    fn over(self, other: Self) -> Self;
    /// The product plus an addend, rounded once where the machine can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The magnitude.
    fn abs(self) -> Self;
    /// The same magnitude with another's sign.
    fn with_sign_of(self, other: Self) -> Self;
    /// `yes` where this is below the limit, and `no` elsewhere.
    fn if_less(self, limit: Self, yes: Self, no: Self) -> Self;
    /// The greater, or NaN.
    fn at_least(self, limit: f32) -> Self;
    /// The lesser, or NaN.
    fn at_most(self, limit: f32) -> Self;
    /// The float whose stored exponent is this one's lowest bits, and whose mantissa is zero.
    fn low_bits_as_exponent(self) -> Self;
    /// The stored exponent of a positive number.
    fn stored_exponent(self) -> Self;

    /// The nearest integer to a small product.
    #[inline(always)]
    fn rounded(self, factor: f32) -> Self {
        self.splat(factor).mul_add(self, self.splat(ROUNDER)).minus(self.splat(ROUNDER))
    }

    /// This times two to the power of an integer from -252 to 254.
    #[inline(always)]
    fn scaled(self, exponent: Self) -> Self {
        by_bits::scaled(self, exponent)
    }

    /// The same for an integer from -126 to 127.
    #[inline(always)]
    fn scaled_a_little(self, exponent: Self) -> Self {
        by_bits::scaled_a_little(self, exponent)
    }

    /// The integer below the base-2 logarithm of a normal, positive number.
    #[inline(always)]
    fn exponent(self) -> Self {
        by_bits::exponent(self)
    }
}

/// The methods of [`Lanes`] that only some machines have instructions for.
pub mod by_bits {
    use super::{Lanes, ROUNDER};

    /// Adding this to an exponent leaves its stored form in the low bits.
    const BIAS: f32 = ROUNDER + 127.0;

    /// It goes in two halves, so that results near overflow and subnormal ones come out right.
    #[inline(always)]
    pub fn scaled<L: Lanes>(x: L, exponent: L) -> L {
        let half = exponent.mul_add(x.splat(0.5), x.splat(BIAS));
        let rest = exponent.minus(half).plus(x.splat(2.0 * BIAS));
        x.times(half.low_bits_as_exponent()).times(rest.low_bits_as_exponent())
    }

    /// See [`Lanes::scaled_a_little`].
    #[inline(always)]
    pub fn scaled_a_little<L: Lanes>(x: L, exponent: L) -> L {
        x.times(exponent.plus(x.splat(BIAS)).low_bits_as_exponent())
    }

    /// See [`Lanes::exponent`].
    #[inline(always)]
    pub fn exponent<L: Lanes>(x: L) -> L {
        x.stored_exponent().minus(x.splat(127.0))
    }
}

impl Unary {
    /// The function that has this name in rules.
    pub fn named(name: &str) -> Option<Unary> {
        let all = [
            ("exp", Unary::Exp),
            ("erf", Unary::Erf),
            ("tanh", Unary::Tanh),
            ("log", Unary::Log),
            ("sin", Unary::Sin),
            ("cos", Unary::Cos),
            ("atan", Unary::Atan),
        ];
        all.into_iter().find(|(known, _)| *known == name).map(|(_, function)| function)
    }

    /// If its formula holds only up to some magnitude: that, and a function for the numbers beyond.
    pub fn limit(self) -> Option<(f32, impl Fn(f32) -> f32)> {
        match self {
            Unary::Sin => Some((MAX_ANGLE, libm::sinf as fn(f32) -> f32)),
            Unary::Cos => Some((MAX_ANGLE, libm::cosf)),
            _ => None,
        }
    }

    /// Applies its formula.
    #[inline(always)]
    pub fn of<L: Lanes>(self, x: L) -> L {
        match self {
            Unary::Exp => exp(x),
            Unary::Erf => erf(x),
            Unary::Tanh => tanh(x),
            Unary::Log => log(x),
            Unary::Sin => x.abs().if_less(x.splat(1e-20), x, sine(x, 0.0)),
            Unary::Cos => sine(x, 0.5),
            Unary::Atan => atan(x),
        }
    }
}

#[inline(always)]
fn polynomial<L: Lanes, const N: usize>(x: L, coefficients: [f32; N]) -> L {
    let mut total = x.splat(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        total = total.mul_add(x, x.splat(coefficients[power]));
    }
    total
}

/// For x from -104 to 89: exp(x) divided by a power of two, and the exponent of that.
#[inline(always)]
fn exp_in_parts<L: Lanes>(x: L) -> (L, L) {
    let n = x.rounded(std::f32::consts::LOG2_E);
    let r = n.mul_add(x.splat(-LN_2_LOW), n.mul_add(x.splat(-LN_2_HIGH), x));
    (polynomial(r, EXP).mul_add(r, x.splat(1.0)).mul_add(r, x.splat(1.0)), n)
}

#[inline(always)]
fn exp<L: Lanes>(x: L) -> L {
    let (fraction, n) = exp_in_parts(x.at_least(-104.0).at_most(89.0));
    // Masked attention scores land here, and some processors take a slow path to underflow.
    x.if_less(x.splat(-104.0), x.splat(0.0), fraction).scaled(n)
}

#[inline(always)]
fn erf<L: Lanes>(x: L) -> L {
    let size = x.abs().at_most(4.0);
    let near = polynomial(size.times(size), ERF_NEAR).times(size);
    let exponent = polynomial(size, ERF_FAR);
    let n = exponent.rounded(1.0);
    let far = x.splat(1.0).minus(polynomial(exponent.minus(n), POWER_OF_TWO).scaled_a_little(n));
    size.if_less(x.splat(1.0), near, far).with_sign_of(x)
}

#[inline(always)]
fn tanh<L: Lanes>(x: L) -> L {
    let size = x.abs().at_most(10.0);
    let (square, (fraction, n)) = (size.times(size), exp_in_parts(size.plus(size)));
    let near = polynomial(square, TANH_NEAR).times(square).mul_add(size, size);
    let far = x.splat(-2.0).over(fraction.scaled_a_little(n).plus(x.splat(1.0))).plus(x.splat(1.0));
    square.if_less(x.splat(0.4), near, far).with_sign_of(x)
}

/// Beyond 1, it is a right angle less that of the reciprocal.
#[inline(always)]
fn atan<L: Lanes>(x: L) -> L {
    let (one, size) = (x.splat(1.0), x.abs());
    let t = one.if_less(size, one.over(size), size);
    let angle = polynomial(t.times(t), ATAN).times(t.times(t)).mul_add(t, t);
    one.if_less(size, x.splat(std::f32::consts::FRAC_PI_2).minus(angle), angle).with_sign_of(x)
}

/// With x as m times a power of two, log(m) is 2 atanh(s) for s = (m - 1) / (m + 1).
#[inline(always)]
fn log<L: Lanes>(x: L) -> L {
    // The shift makes every number normal and leaves room above it.
    let shift = x.if_less(x.splat(1.0), x.splat(32.0), x.splat(-2.0));
    let n = x.scaled_a_little(shift).times(x.splat(std::f32::consts::SQRT_2)).exponent().minus(shift);
    let f = x.scaled(x.splat(0.0).minus(n)).minus(x.splat(1.0));
    let s = f.over(f.plus(x.splat(2.0)));
    let rest = polynomial(s.times(s), ATANH).times(s.times(s));
    let near = rest.minus(f).mul_add(s, f);
    let finite = n.mul_add(x.splat(LN_2_HIGH), n.mul_add(x.splat(LN_2_LOW), near));
    let below = x.if_less(x.splat(0.0), x.splat(f32::NAN), x.splat(f32::NEG_INFINITY));
    x.if_less(x.splat(f32::INFINITY), x.splat(0.0).if_less(x, finite, below), x)
}

/// The sine of x plus some half turns.
#[inline(always)]
fn sine<L: Lanes>(x: L, ahead: f32) -> L {
    let n = x.mul_add(x.splat(std::f32::consts::FRAC_1_PI), x.splat(ahead)).rounded(1.0);
    let (turns, mut r) = (n.minus(x.splat(ahead)), x);
    for part in PI_PARTS {
        r = turns.mul_add(x.splat(-f32::from_bits(part)), r);
    }
    let is_odd = n.rounded(0.5).mul_add(x.splat(-2.0), n).abs();
    let size = polynomial(r.times(r), SINE).times(r.times(r)).mul_add(r, r);
    size.times(is_odd.mul_add(x.splat(-2.0), x.splat(1.0)))
}
