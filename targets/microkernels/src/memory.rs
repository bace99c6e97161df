//! Loads, stores and copies of memory that need not be aligned.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;

/// The most f32 in a vector of any instruction set.
pub const MAX_LANES: usize = 16;

/// How many f32 a vector has.
pub fn lanes<S: Simd>(_: S) -> usize {
    S::f32s::LEN
}

/// # Safety
/// `source` must be readable for a whole vector.
#[inline(always)]
pub unsafe fn load<S: Simd>(simd: S, source: *const f32) -> S::f32s {
    // SAFETY: by the contract above; the array type is that many f32.
    S::f32s::load_array(simd, unsafe { source.cast::<<S::f32s as SimdBase<S>>::Array>().read_unaligned() })
}

/// # Safety
/// `destination` must be writable for a whole vector.
#[inline(always)]
pub unsafe fn store<S: Simd>(vector: S::f32s, destination: *mut f32) {
    // SAFETY: by the contract above; the array type is that many f32.
    unsafe { destination.cast::<<S::f32s as SimdBase<S>>::Array>().write_unaligned(vector.to_array()) };
}

/// # Safety
/// `source` must be readable and `destination` writable for `count` elements, and they must not overlap.
#[inline(always)]
unsafe fn copy(source: *const f32, destination: *mut f32, count: usize) {
    // SAFETY: by the contract above.
    unsafe { source.cast::<u8>().copy_to_nonoverlapping(destination.cast(), 4 * count) };
}

/// The first lanes of a vector. The others are zero.
///
/// # Safety
/// `source` must be readable for `count` elements, which are at most a vector.
#[inline(always)]
pub unsafe fn load_part<S: Simd>(simd: S, source: *const f32, count: usize) -> S::f32s {
    // SAFETY: by the contract above. The width of the vectors shows which instructions the host has.
    unsafe {
        match S::f32s::LEN {
            #[cfg(target_arch = "x86_64")]
            16 => same_bits(_mm512_maskz_loadu_ps(((1_u32 << count) - 1) as u16, source)),
            lanes if lanes == count => load(simd, source),
            #[cfg(target_arch = "x86_64")]
            8 => same_bits(_mm256_maskload_ps(source, first_lanes(count))),
            _ => {
                let mut lanes = [0.0; MAX_LANES];
                copy(source, lanes.as_mut_ptr(), count);
                load(simd, lanes.as_ptr())
            }
        }
    }
}

/// # Safety
/// `destination` must be writable for `count` elements, which are at most a vector.
#[inline(always)]
pub unsafe fn store_part<S: Simd>(vector: S::f32s, destination: *mut f32, count: usize) {
    // SAFETY: by the contract above. The width of the vectors shows which instructions the host has.
    unsafe {
        match S::f32s::LEN {
            #[cfg(target_arch = "x86_64")]
            16 => _mm512_mask_storeu_ps(destination, ((1_u32 << count) - 1) as u16, same_bits(vector)),
            lanes if lanes == count => store::<S>(vector, destination),
            #[cfg(target_arch = "x86_64")]
            8 => _mm256_maskstore_ps(destination, first_lanes(count), same_bits(vector)),
            _ => copy(vector.as_slice().as_ptr(), destination, count),
        }
    }
}

/// # Safety
/// The host must have AVX2.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn first_lanes(count: usize) -> __m256i {
    // SAFETY: by the contract above.
    unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
}

/// # Safety
/// Both types must be vectors of one size.
#[inline(always)]
pub unsafe fn same_bits<A, B>(vector: A) -> B {
    // SAFETY: by the contract above.
    unsafe { std::mem::transmute_copy(&vector) }
}

#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
