//! Whole and partial vectors to and from memory that need not be aligned.

use fearless_simd::prelude::*;

/// Loads `count` elements, at most a vector. Other lanes are zero.
///
/// # Safety
/// `source` must be readable for `count` elements.
#[inline(always)]
pub unsafe fn load<S: Simd>(simd: S, source: *const f32, count: usize) -> S::f32s {
    if count == S::f32s::LEN {
        // SAFETY: by the contract above; the array type is that many f32.
        return S::f32s::load_array(simd, unsafe { source.cast::<<S::f32s as SimdBase<S>>::Array>().read_unaligned() });
    }
    let mut vector = S::f32s::splat(simd, 0.0);
    // SAFETY: by the contract above.
    unsafe { copy_few(source, vector.as_mut_slice().as_mut_ptr(), count) };
    vector
}

/// Stores the first `count` lanes of a vector.
///
/// # Safety
/// `destination` must be writable for `count` elements, at most a vector.
#[inline(always)]
pub unsafe fn store<S: Simd>(vector: S::f32s, destination: *mut f32, count: usize) {
    if count == S::f32s::LEN {
        // SAFETY: by the contract above; the array type is that many f32.
        return unsafe { destination.cast::<<S::f32s as SimdBase<S>>::Array>().write_unaligned(vector.to_array()) };
    }
    let lanes = vector.to_array();
    // SAFETY: by the contract above.
    unsafe { copy_few((&raw const lanes).cast(), destination, count) };
}

/// Copies fewer than 16 elements with no call, which would spill every vector register.
#[inline(always)]
unsafe fn copy_few(source: *const f32, destination: *mut f32, count: usize) {
    for size in [8, 4, 2, 1] {
        if count & size != 0 {
            let done = count & !(2 * size - 1);
            // SAFETY: `done + size` is at most `count`.
            unsafe { source.add(done).cast::<u8>().copy_to_nonoverlapping(destination.add(done).cast(), 4 * size) };
        }
    }
}
