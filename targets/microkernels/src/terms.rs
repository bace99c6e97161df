//! What one step of a product multiplies. The left factor and the sums always come in words of 32 bits.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;

use crate::memory::load;
#[cfg(target_arch = "x86_64")]
use crate::memory::same_bits;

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
}

impl Terms {
    /// How many bytes of the right factor belong to one column in one step.
    #[inline(always)]
    pub const fn column_bytes(self) -> usize {
        if matches!(self, Terms::WidenedBf16 | Terms::WidenedF16) { 2 } else { 4 }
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
        a + b
    }
}

pub struct F32;
pub struct PairedF32;
pub struct WidenedBf16;
pub struct WidenedF16;
/// With the flag, it uses AVX-512's instruction for these.
pub struct Bf16Pairs<const NATIVE: bool>;
pub struct ByteQuads;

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
            return unsafe { same_bits(dot_of_pairs(same_bits(sum), same_bits(left), same_bits(right))) };
        }
        let (left, right): (S::u32s, S::u32s) = (left.bitcast(), right.bitcast());
        let sum = (left << 16).bitcast::<S::f32s>().mul_add((right << 16).bitcast::<S::f32s>(), sum);
        (left & 0xffff_0000).bitcast::<S::f32s>().mul_add((right & 0xffff_0000).bitcast::<S::f32s>(), sum)
    }
}

impl Kind for ByteQuads {
    const TERMS: Terms = Terms::ByteQuads;

    #[inline(always)]
    fn multiply_add<S: Simd>(_: S, left: S::f32s, right: S::f32s, sum: S::f32s) -> S::f32s {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the width of the vectors shows which instructions the host has.
        unsafe {
            if S::f32s::LEN == 16 {
                return same_bits(_mm512_dpbusd_epi32(same_bits(sum), same_bits(left), same_bits(right)));
            }
            if S::f32s::LEN == 8 {
                // The instruction for bytes saturates, so the even and the odd ones are multiplied as 16 bits.
                let (a, b) = (same_bits(left), same_bits(right));
                let even = _mm256_madd_epi16(
                    _mm256_and_si256(a, _mm256_set1_epi16(255)),
                    _mm256_srai_epi16(_mm256_slli_epi16(b, 8), 8),
                );
                let odd = _mm256_madd_epi16(_mm256_srli_epi16(a, 8), _mm256_srai_epi16(b, 8));
                return same_bits(_mm256_add_epi32(same_bits(sum), _mm256_add_epi32(even, odd)));
            }
        }
        let (left, right, mut sum): (S::i32s, S::i32s, S::i32s) = (left.bitcast(), right.bitcast(), sum.bitcast());
        for shift in [0, 8, 16, 24] {
            sum += ((left >> shift) & 255) * ((right << (24 - shift)) >> 24);
        }
        sum.bitcast()
    }

    #[inline(always)]
    fn add<S: Simd>(a: S::f32s, b: S::f32s) -> S::f32s {
        (a.bitcast::<S::i32s>() + b.bitcast::<S::i32s>()).bitcast()
    }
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

/// The intrinsic would need a feature that the tile is not compiled with, and so would not be inlined.
///
/// # Safety
/// The host must have AVX-512 BF16.
#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn dot_of_pairs(mut sum: __m512, a: __m512, b: __m512) -> __m512 {
    // SAFETY: by the contract above.
    unsafe {
        std::arch::asm!(
            "vdpbf16ps {}, {}, {}",
            inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack),
        );
    }
    sum
}
