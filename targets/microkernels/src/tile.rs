//! The register tile: up to six rows of whole vectors, summed in registers.

use fearless_simd::prelude::*;

use crate::math::Lanes;
use crate::memory::{load, store};
use crate::strip::Vector;
use crate::terms::Kind;

/// The most tensors that may be added to the sum.
pub const MAX_ADDENDS: usize = 2;
pub const ROWS: usize = 6;
pub const MAX_VECTORS: usize = 4;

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

pub struct Tile<'a> {
    pub left: [*const f32; ROWS],
    pub out: [*mut f32; ROWS],
    pub addends: [[*const f32; ROWS]; MAX_ADDENDS],
    pub addend_count: usize,
    pub clamp: Option<(f32, f32)>,
    pub right: *const u8,
    pub runs: &'a [Run],
    pub step: Segment,
    /// Whether the sums start from zero, and not from `out`.
    pub first: bool,
    /// Memory to fetch into cache meanwhile, and how many bytes of it with each step.
    pub ahead: *const u8,
    pub pace: usize,
}

impl Tile<'_> {
    /// # Safety
    /// Each of the first `rows` rows must be in range for `vectors` whole vectors, at most `VECTORS`.
    #[inline(always)]
    pub unsafe fn run<S: Simd, K: Kind, const VECTORS: usize>(&self, simd: S, rows: usize, vectors: usize) {
        macro_rules! sized {
            ($($rows:literal)*) => {
                match (rows, vectors) {
                    $(
                        ($rows, 1) => Self::sized::<S, K, $rows, 1>,
                        ($rows, 2) => Self::sized::<S, K, $rows, 2>,
                        ($rows, 3) if VECTORS >= 3 => Self::sized::<S, K, $rows, 3>,
                        ($rows, 4) if VECTORS >= 4 => Self::sized::<S, K, $rows, 4>,
                    )*
                    _ => unreachable!("there is no tile of {rows} by {vectors}"),
                }
            };
        }
        // SAFETY: by the contract above.
        unsafe { sized!(1 2 3 4 5 6)(self, simd) }
    }

    #[expect(clippy::needless_range_loop, reason = "short loops of constant length keep the sums in registers")]
    unsafe fn sized<S: Simd, K: Kind, const R: usize, const V: usize>(&self, simd: S) {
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
                let &Tile { left, step, mut ahead, pace, .. } = self;
                let (lanes, zero) = (S::f32s::LEN, S::f32s::splat(simd, 0.0));
                let mut sums = [[zero; V]; R];
                if self.first {
                    // Otherwise the stores at the end would wait for these lines.
                    each!(|r, v| prefetch(self.out[r].add(v * lanes).cast()));
                } else {
                    each!(|r, v| sums[r][v] = load(simd, self.out[r].add(v * lanes)));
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
                        let factor = |r: usize| left[r].wrapping_byte_offset(at).read_unaligned();
                        each!(|r, v| sums[r][v] =
                            K::multiply_add(simd, S::f32s::splat(simd, factor(r)), columns[v], sums[r][v]));
                        (at, right) = (at.wrapping_add(step.left), right.wrapping_offset(step.right));
                    }
                }
                for addend in &self.addends[..self.addend_count] {
                    each!(|r, v| sums[r][v] = K::add::<S>(sums[r][v], load(simd, addend[r].add(v * lanes))));
                }
                if let Some((low, high)) = self.clamp {
                    each!(|r, v| sums[r][v] = Vector(sums[r][v], simd).at_least(low).at_most(high).0);
                }
                each!(|r, v| store::<S>(sums[r][v], self.out[r].add(v * lanes)));
            },
        );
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
