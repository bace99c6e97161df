//! Loads, stores and copies of memory that need not be aligned.

use fearless_simd::prelude::*;

/// The most f32 in a vector of any instruction set.
pub const MAX_LANES: usize = 16;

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
pub unsafe fn copy(source: *const f32, destination: *mut f32, count: usize) {
    // SAFETY: by the contract above.
    unsafe { source.cast::<u8>().copy_to_nonoverlapping(destination.cast(), 4 * count) };
}
