//! The transposition of a matrix of 32-bit words, a square of vectors at a time.

use fearless_simd::prelude::*;

use crate::memory::{MAX_LANES, load_part, store_part};

/// `destination[row * destination_stride + column] = source[column * source_stride + row]`.
///
/// Every element that it describes must be in range, and the two must not overlap.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Transposition {
    /// Its rows are consecutive.
    pub source: *const f32,
    /// Its columns are consecutive.
    pub destination: *mut f32,
    /// How far apart the source's columns are.
    pub source_stride: isize,
    /// How far apart the destination's rows are.
    pub destination_stride: isize,
    /// How many rows there are.
    pub rows: usize,
    /// How many columns there are.
    pub columns: usize,
}

/// # Safety
/// See [`Transposition`].
#[expect(clippy::needless_range_loop, reason = "short loops of constant length keep the square in registers")]
pub unsafe fn run<S: Simd>(simd: S, job: &Transposition) {
    simd.vectorize(
        #[inline(always)]
        || {
            let lanes = S::f32s::LEN;
            for column in (0..job.columns).step_by(lanes) {
                for row in (0..job.rows).step_by(lanes) {
                    let (width, height) = (lanes.min(job.columns - column), lanes.min(job.rows - row));
                    let mut square = [S::f32s::splat(simd, 0.0); MAX_LANES];
                    for n in 0..lanes {
                        let offset = (column + n.min(width - 1)) as isize * job.source_stride + row as isize;
                        // SAFETY: beyond the last column, that is read again.
                        square[n] = unsafe { load_part(simd, job.source.offset(offset), height) };
                    }
                    // Each perfect shuffle moves one bit of an element's position from its vector to its lane.
                    for _ in 0..lanes.ilog2() {
                        let before = square;
                        for n in 0..lanes / 2 {
                            square[2 * n] = before[n].zip_low(before[n + lanes / 2]);
                            square[2 * n + 1] = before[n].zip_high(before[n + lanes / 2]);
                        }
                    }
                    for n in 0..lanes {
                        if n < height {
                            let offset = (row + n) as isize * job.destination_stride + column as isize;
                            // SAFETY: these are columns of a row that there is.
                            unsafe { store_part::<S>(square[n], job.destination.offset(offset), width) };
                        }
                    }
                }
            }
        },
    )
}
