//! Single instructions that the SIMD library lacks. Some are assembly, since an intrinsic that needs a feature which the
//! tile is not compiled with would not be inlined.

#[cfg(target_arch = "aarch64")]
pub use arm::*;
#[cfg(target_arch = "x86_64")]
pub use x86::*;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::*;

    /// Adds two products of bf16 to each sum.
    ///
    /// # Safety
    /// The host must have AVX-512 BF16.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub unsafe fn dot_of_bf16(mut sum: __m512, a: __m512, b: __m512) -> __m512 {
        // SAFETY: by the contract above.
        unsafe {
            asm!("vdpbf16ps {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack));
        }
        sum
    }

    /// Adds four products of u8 by i8 to each sum.
    ///
    /// # Safety
    /// The host must have AVX-VNNI.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub unsafe fn dot_of_bytes(mut sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: by the contract above.
        unsafe {
            asm!(
                "{{vex}} vpdpbusd {}, {}, {}",
                inout(ymm_reg) sum, in(ymm_reg) a, in(ymm_reg) b,
                options(pure, nomem, nostack),
            );
        }
        sum
    }

    /// The sum of two products of i16 in each word.
    #[inline(always)]
    pub fn dot_of_shorts(a: __m128i, b: __m128i) -> __m128i {
        // SAFETY: every such host has SSE2.
        unsafe { _mm_madd_epi16(a, b) }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;
    use std::arch::asm;

    /// Adds four products of i8 to each sum.
    ///
    /// # Safety
    /// The host must have NEON's dot products.
    #[inline(always)]
    pub unsafe fn dot_of_bytes(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
        // SAFETY: by the contract above.
        unsafe {
            asm!(
                ".arch_extension dotprod",
                "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) sum, in(vreg) a, in(vreg) b,
                options(pure, nomem, nostack),
            );
        }
        sum
    }

    /// The sum of two products of i16 in each word.
    #[inline(always)]
    pub fn dot_of_shorts(a: int16x8_t, b: int16x8_t) -> int32x4_t {
        // SAFETY: every such host has NEON.
        unsafe { vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)) }
    }

    /// Four f16 as f32.
    #[inline(always)]
    pub fn widened_halves(halves: u64) -> float32x4_t {
        let floats;
        // SAFETY: every such host has the instruction.
        unsafe { asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack)) };
        floats
    }
}
