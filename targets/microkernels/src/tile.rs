//! The register tile: up to six rows of a few vectors, summed in registers.

use fearless_simd::prelude::*;

use crate::math::Lanes;
use crate::memory::{load, load_part, store, store_part};
use crate::strip::Vector;
use crate::terms::Kind;

/// The most tensors that may be added to the sum.
pub const MAX_ADDENDS: usize = 2;
pub const ROWS: usize = 6;

/// An offset into each factor, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Segment {
    /// Into the factor that varies with the row.
    pub left: isize,
    /// Into the factor that varies with the column.
    pub right: isize,
}

/// Consecutive steps of the reduction.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub start: Segment,
    pub steps: usize,
}

/// Where a row is in the left factor, in the result and in each addend, in bytes.
pub type Offsets = [isize; 2 + MAX_ADDENDS];

/// Some columns and some steps of a product, for any of its rows.
pub struct Block<'a> {
    pub left: *const f32,
    pub right: *const u8,
    pub out: *mut f32,
    pub addends: &'a [*const f32],
    pub clamp: Option<(f32, f32)>,
    /// The right factor must be readable for these rounded up to whole vectors.
    pub columns: usize,
    pub runs: &'a [Run],
    pub step: Segment,
    /// Whether the sums start from zero, and not from `out`.
    pub first: bool,
    /// Memory to fetch into cache meanwhile, and how many bytes of it with each step.
    pub ahead: *const u8,
    pub pace: usize,
}

impl Block<'_> {
    /// Takes some rows, in tiles of `height`.
    ///
    /// # Safety
    /// Each row must be in range, and the columns must fit `VECTORS` vectors.
    #[inline(always)]
    pub unsafe fn run<S: Simd, K: Kind, const VECTORS: usize>(&mut self, simd: S, rows: &[Offsets], height: usize) {
        macro_rules! sized {
            ($($rows:literal)*) => {
                match (height, self.columns.div_ceil(S::f32s::LEN)) {
                    $(
                        ($rows, 1) => Self::sized::<S, K, $rows, 1>,
                        ($rows, 2) => Self::sized::<S, K, $rows, 2>,
                        ($rows, 3) if VECTORS >= 3 => Self::sized::<S, K, $rows, 3>,
                        ($rows, 4) if VECTORS >= 4 => Self::sized::<S, K, $rows, 4>,
                    )*
                    (_, vectors) => unreachable!("there is no tile of {height} by {vectors}"),
                }
            };
        }
        if !rows.is_empty() {
            // SAFETY: by the contract above.
            self.ahead = unsafe { sized!(1 2 3 4 5 6)(self, simd, rows) };
        }
    }

    /// Returns how far it has fetched ahead.
    #[expect(clippy::needless_range_loop, reason = "short loops of constant length keep the sums in registers")]
    unsafe fn sized<S: Simd, K: Kind, const R: usize, const V: usize>(&self, simd: S, rows: &[Offsets]) -> *const u8 {
        macro_rules! each {
            (|$r:ident, $v:ident| $body:expr) => {
                for $r in 0..R {
                    for $v in 0..V {
                        $body;
                    }
                }
            };
        }
        simd.vectorize(
            #[inline(always)]
            // SAFETY: by the contract of `run`.
            || unsafe {
                let &Block { step, mut ahead, pace, out, .. } = self;
                let (lanes, zero) = (S::f32s::LEN, S::f32s::splat(simd, 0.0));
                let rest = self.columns - (V - 1) * lanes;
                macro_rules! columns {
                    ($row:expr, $v:ident) => {
                        if $v + 1 < V {
                            load(simd, $row.add($v * lanes))
                        } else {
                            load_part(simd, $row.add($v * lanes), rest)
                        }
                    };
                }
                for rows in rows.as_chunks::<R>().0 {
                    let (mut sums, mut left) = ([[zero; V]; R], [self.left; R]);
                    (0..R).for_each(|r| left[r] = left[r].wrapping_byte_offset(rows[r][0]));
                    if self.first {
                        // Otherwise the stores at the end would wait for these lines.
                        each!(|r, v| prefetch(out.byte_offset(rows[r][1]).add(v * lanes).cast()));
                    } else {
                        each!(|r, v| sums[r][v] = columns!(out.byte_offset(rows[r][1]), v));
                    }
                    for (addend, which) in self.addends.iter().zip(2..2 + MAX_ADDENDS) {
                        if rows[0][which] != rows[R - 1][which] {
                            each!(|r, v| prefetch(addend.byte_offset(rows[r][which]).add(v * lanes).cast()));
                        }
                    }
                    for run in self.runs {
                        let (mut at, mut right) = (run.start.left, self.right.wrapping_offset(run.start.right));
                        for _ in 0..run.steps {
                            prefetch(ahead);
                            ahead = ahead.wrapping_add(pace);
                            let mut columns = [zero; V];
                            for v in 0..V {
                                columns[v] = K::columns(simd, right.add(v * lanes * K::TERMS.column_bytes()));
                            }
                            for r in 0..R {
                                let factor = S::f32s::splat(simd, left[r].wrapping_byte_offset(at).read_unaligned());
                                for v in 0..V {
                                    sums[r][v] = K::multiply_add(simd, factor, columns[v], sums[r][v]);
                                }
                            }
                            (at, right) = (at.wrapping_add(step.left), right.wrapping_offset(step.right));
                        }
                    }
                    for (addend, which) in self.addends.iter().zip(2..2 + MAX_ADDENDS) {
                        each!(|r, v| sums[r][v] =
                            K::add::<S>(sums[r][v], columns!(addend.byte_offset(rows[r][which]), v)));
                    }
                    if let Some((low, high)) = self.clamp {
                        each!(|r, v| sums[r][v] = Vector(sums[r][v], simd).at_least(low).at_most(high).0);
                    }
                    each!(|r, v| {
                        let place = out.byte_offset(rows[r][1]).add(v * lanes);
                        if v + 1 < V { store::<S>(sums[r][v], place) } else { store_part::<S>(sums[r][v], place, rest) }
                    });
                }
                ahead
            },
        )
    }
}

#[inline(always)]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
