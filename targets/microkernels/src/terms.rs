//! What one step of a product multiplies. The left factor and the sums always come in words of 32 bits.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;

use crate::instructions;
use crate::memory::{load, same_bits};

/// The types of a product's factors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Terms {
    /// An f32 by an f32.
    F32,
    /// An f32 by a bf16, which is widened.
    WidenedBf16,
    /// An f32 by an f16, which is widened.
    WidenedF16,
    /// Two bf16 by two bf16. Subnormal factors and sums may count as zero.
    Bf16Pairs,
    /// Four u8 by four i8. The sums and the addends are i32, and there is no clamp.
    ByteQuads,
    /// The same for four i8 by four i8.
    SignedQuads,
    /// The same for two i16 by two i8. Without instructions for bytes, this is the fastest that cannot saturate.
    ShortPairs,
}

impl Terms {
    /// How many bytes of the right factor belong to one column in one step.
    #[inline(always)]
    pub const fn column_bytes(self) -> usize {
        if matches!(self, Terms::WidenedBf16 | Terms::WidenedF16 | Terms::ShortPairs) { 2 } else { 4 }
    }
}

/// One of the [`Terms`], as a type. Whatever a vector of words holds, it passes as f32.
pub trait Kind {
    const TERMS: Terms;
    /// Whether the left factor is the copy of a [`Pairing`](crate::Pairing).
    const IS_PAIRED: bool = false;

    /// # Safety
    /// There must be a whole vector of columns at the address.
    #[inline(always)]
    unsafe fn columns<S: Simd>(simd: S, source: *const u8) -> S::f32s {
        // SAFETY: by the contract above.
        unsafe { load(simd, source.cast()) }
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(_: S, left: S::f32s, right: S::f32s, sum: S::f32s) -> S::f32s {
        left.mul_add(right, sum)
    }

    #[inline(always)]
    fn add<S: Simd>(a: S::f32s, b: S::f32s) -> S::f32s {
        match Self::TERMS {
            Terms::ByteQuads | Terms::SignedQuads | Terms::ShortPairs => {
                (a.bitcast::<S::i32s>() + b.bitcast::<S::i32s>()).bitcast()
            }
            _ => a + b,
        }
    }
}

pub struct F32;
pub struct PairedF32;
pub struct WidenedBf16;
pub struct WidenedF16;
pub struct ShortPairs;
// With its flag, each of these uses an instruction that not every host with such vectors has.
pub struct Bf16Pairs<const NATIVE: bool>;
pub struct ByteQuads<const NATIVE: bool>;
pub struct SignedQuads<const NATIVE: bool>;

impl Kind for F32 {
    const TERMS: Terms = Terms::F32;
}

impl Kind for PairedF32 {
    const TERMS: Terms = Terms::F32;
    const IS_PAIRED: bool = true;
}

impl Kind for WidenedBf16 {
    const TERMS: Terms = Terms::WidenedBf16;

    #[inline(always)]
    unsafe fn columns<S: Simd>(simd: S, source: *const u8) -> S::f32s {
        // SAFETY: by the trait's contract.
        (unsafe { halves(simd, source) } << 16).bitcast()
    }
}

impl Kind for WidenedF16 {
    const TERMS: Terms = Terms::WidenedF16;

    #[inline(always)]
    unsafe fn columns<S: Simd>(simd: S, source: *const u8) -> S::f32s {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: by the trait's contract. The width of the vectors shows which instructions the host has.
        unsafe {
            match S::f32s::LEN {
                16 => return same_bits(_mm512_cvtph_ps(_mm256_loadu_si256(source.cast()))),
                8 => return same_bits(_mm256_cvtph_ps(_mm_loadu_si128(source.cast()))),
                _ => {}
            }
        }
        #[cfg(target_arch = "aarch64")]
        if S::f32s::LEN == 4 {
            // SAFETY: by the trait's contract.
            return unsafe { same_bits(instructions::widened_halves(source.cast::<u64>().read_unaligned())) };
        }
        // SAFETY: by the trait's contract.
        let bits = unsafe { halves(simd, source) };
        // Scaling corrects the exponent's bias, for subnormal numbers too.
        let size: S::f32s = ((bits & 0x7fff) << 13).bitcast::<S::f32s>() * f32::from_bits((127 + 112) << 23);
        let size = size.simd_ge(65536.0).select((size.bitcast::<S::u32s>() | 0x7f80_0000).bitcast(), size);
        size.copysign((bits << 16).bitcast::<S::f32s>())
    }
}

impl<const NATIVE: bool> Kind for Bf16Pairs<NATIVE> {
    const TERMS: Terms = Terms::Bf16Pairs;

    #[inline(always)]
    fn multiply_add<S: Simd>(_: S, left: S::f32s, right: S::f32s, sum: S::f32s) -> S::f32s {
        #[cfg(target_arch = "x86_64")]
        if NATIVE && S::f32s::LEN == 16 {
            // SAFETY: the flag is set only where the host has the instruction.
            return unsafe { same_bits(instructions::dot_of_bf16(same_bits(sum), same_bits(left), same_bits(right))) };
        }
        let (left, right): (S::u32s, S::u32s) = (left.bitcast(), right.bitcast());
        let sum = (left << 16).bitcast::<S::f32s>().mul_add((right << 16).bitcast::<S::f32s>(), sum);
        (left & 0xffff_0000).bitcast::<S::f32s>().mul_add((right & 0xffff_0000).bitcast::<S::f32s>(), sum)
    }
}

impl<const NATIVE: bool> Kind for ByteQuads<NATIVE> {
    const TERMS: Terms = Terms::ByteQuads;

    #[inline(always)]
    fn multiply_add<S: Simd>(simd: S, left: S::f32s, right: S::f32s, sum: S::f32s) -> S::f32s {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the flag is set only where the host has the instruction for vectors of this width.
        unsafe {
            match S::f32s::LEN {
                16 if NATIVE => {
                    return same_bits(_mm512_dpbusd_epi32(same_bits(sum), same_bits(left), same_bits(right)));
                }
                8 if NATIVE => {
                    return same_bits(instructions::dot_of_bytes(same_bits(sum), same_bits(left), same_bits(right)));
                }
                _ => {}
            }
        }
        let left: S::u16s = left.bitcast();
        in_halves(simd, [(left & 255).bitcast(), (left >> 8).bitcast()], right, sum)
    }
}

impl<const NATIVE: bool> Kind for SignedQuads<NATIVE> {
    const TERMS: Terms = Terms::SignedQuads;

    #[inline(always)]
    fn multiply_add<S: Simd>(simd: S, left: S::f32s, right: S::f32s, sum: S::f32s) -> S::f32s {
        #[cfg(target_arch = "aarch64")]
        if NATIVE {
            // SAFETY: the flag is set only where the host has the instruction.
            return unsafe { same_bits(instructions::dot_of_bytes(same_bits(sum), same_bits(left), same_bits(right))) };
        }
        in_halves(simd, even_and_odd::<S>(left), right, sum)
    }
}

impl Kind for ShortPairs {
    const TERMS: Terms = Terms::ShortPairs;

    #[inline(always)]
    unsafe fn columns<S: Simd>(simd: S, source: *const u8) -> S::f32s {
        // SAFETY: by the trait's contract. The width of the vectors shows which instructions the host has.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if S::f32s::LEN == 8 {
                return same_bits(_mm256_cvtepi8_epi16(_mm_loadu_si128(source.cast())));
            }
            S::i16s::from_fn(
                simd,
                #[inline(always)]
                |place| source.cast::<i8>().add(place).read().into(),
            )
            .bitcast()
        }
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(_: S, left: S::f32s, right: S::f32s, sum: S::f32s) -> S::f32s {
        // SAFETY: the width of the vectors shows which instructions the host has.
        let products = unsafe {
            match S::f32s::LEN {
                #[cfg(target_arch = "x86_64")]
                16 => same_bits(_mm512_madd_epi16(same_bits(left), same_bits(right))),
                #[cfg(target_arch = "x86_64")]
                8 => same_bits(_mm256_madd_epi16(same_bits(left), same_bits(right))),
                _ => same_bits(instructions::dot_of_shorts(same_bits(left), same_bits(right))),
            }
        };
        Self::add::<S>(sum, products)
    }
}

/// The even and the odd ones of some i8, as i16.
#[inline(always)]
fn even_and_odd<S: Simd>(bytes: S::f32s) -> [S::f32s; 2] {
    let pairs: S::i16s = bytes.bitcast();
    [((pairs << 8) >> 8).bitcast(), (pairs >> 8).bitcast()]
}

/// A product of four bytes by four, as two of two i16 by two.
#[inline(always)]
fn in_halves<S: Simd>(simd: S, left: [S::f32s; 2], right: S::f32s, sum: S::f32s) -> S::f32s {
    let right = even_and_odd::<S>(right);
    ShortPairs::multiply_add(simd, left[1], right[1], ShortPairs::multiply_add(simd, left[0], right[0], sum))
}

/// # Safety
/// There must be a u16 at the address for each lane.
#[inline(always)]
unsafe fn halves<S: Simd>(simd: S, source: *const u8) -> S::u32s {
    S::u32s::from_fn(
        simd,
        #[inline(always)]
        // SAFETY: by the contract above.
        |lane| unsafe { source.cast::<u16>().add(lane).read_unaligned() }.into(),
    )
}
