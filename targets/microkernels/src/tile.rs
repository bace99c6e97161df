//! The register tile: up to six rows of a few vectors, summed in registers.

use fearless_simd::prelude::*;

use crate::math::Lanes;
use crate::memory::{load, load_part, prefetch, store, store_part};
use crate::offsets::{MAX_ADDENDS, Offsets, Run, Segment};
use crate::pairing::{Balance, GROUP};
use crate::strip::Vector;
use crate::terms::Kind;

pub const ROWS: usize = 6;
pub const CACHE_LINE: usize = 64;

/// Paired terms need more registers for their factors.
pub const fn most_rows<K: Kind>(vectors: usize) -> usize {
    match vectors {
        _ if !K::IS_PAIRED => ROWS,
        4.. => ROWS - 1,
        _ => ROWS - 2,
    }
}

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
    pub last: bool,
    /// For paired terms, room for the correction of each column.
    pub corrections: *mut f32,
    /// Memory to fetch into cache meanwhile, and how many bytes of it with each step: at most two lines.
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
        let fits = |height| height <= most_rows::<K>(VECTORS);
        macro_rules! sized {
            ($($rows:literal)*) => {
                match (height, self.columns.div_ceil(S::f32s::LEN)) {
                    $(
                        ($rows, 1) if fits($rows) => Self::sized::<S, K, $rows, 1>,
                        ($rows, 2) if fits($rows) => Self::sized::<S, K, $rows, 2>,
                        ($rows, 3) if fits($rows) && VECTORS >= 3 => Self::sized::<S, K, $rows, 3>,
                        ($rows, 4) if fits($rows) && VECTORS >= 4 => Self::sized::<S, K, $rows, 4>,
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
                    if self.first || K::IS_PAIRED {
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
                        /// Where the next step is in the rows, and its columns.
                        macro_rules! next {
                            () => {{
                                prefetch(ahead);
                                // A line that is skipped would stall the next block.
                                if R > 2 && pace > CACHE_LINE {
                                    prefetch(ahead.wrapping_add(CACHE_LINE));
                                }
                                ahead = ahead.wrapping_add(pace);
                                let mut next = (at, [zero; V]);
                                for v in 0..V {
                                    next.1[v] = K::columns(simd, right.add(v * lanes * K::TERMS.column_bytes()));
                                }
                                at = at.wrapping_add(if K::IS_PAIRED { 4 } else { step.left });
                                right = right.wrapping_offset(step.right);
                                next
                            }};
                        }
                        macro_rules! factor {
                            ($r:ident, $at:ident) => {
                                S::f32s::splat(simd, left[$r].wrapping_byte_offset($at).read_unaligned())
                            };
                        }
                        macro_rules! plain {
                            () => {
                                let (at, columns) = next!();
                                for r in 0..R {
                                    let factor = factor!(r, at);
                                    for v in 0..V {
                                        sums[r][v] = K::multiply_add(simd, factor, columns[v], sums[r][v]);
                                    }
                                }
                            };
                        }
                        macro_rules! pair {
                            ($combine:tt) => {
                                let ((first, b0), (second, b1)) = (next!(), next!());
                                for r in 0..R {
                                    let (a0, a1) = (factor!(r, first), factor!(r, second));
                                    for v in 0..V {
                                        sums[r][v] = (a0 $combine b1[v]).mul_add(b0[v] $combine a1, sums[r][v]);
                                    }
                                }
                            };
                        }
                        let groups = if K::IS_PAIRED { run.steps / GROUP } else { 0 };
                        let is_largest = matches!((R, V, lanes), (5, 4, 16) | (3 | 4, 2, 8));
                        #[cfg(target_arch = "x86_64")]
                        if is_largest && groups > 0 {
                            use crate::memory::same_bits;
                            use crate::paired_tile::{five_rows_of_four, four_rows_of_two, three_rows_of_two};
                            let (rows, terms) = (left.map(|row| row.byte_offset(at)), groups * GROUP);
                            let (columns, fetched) = ((right, step.right), (ahead, pace));
                            macro_rules! by {
                                ($tile:ident) => {
                                    same_bits($tile(same_bits(sums), same_bits(rows), columns, fetched, groups))
                                };
                            }
                            sums = match R {
                                5 => by!(five_rows_of_four),
                                4 => by!(four_rows_of_two),
                                _ => by!(three_rows_of_two),
                            };
                            (at, right) = (at + 4 * terms as isize, right.wrapping_offset(terms as isize * step.right));
                            ahead = ahead.wrapping_add(terms * pace);
                        }
                        for _ in 0..if is_largest { 0 } else { groups } {
                            pair!(+);
                            plain!();
                            pair!(-);
                            plain!();
                        }
                        for _ in groups * GROUP..run.steps {
                            plain!();
                        }
                    }
                    if K::IS_PAIRED {
                        if rows[0][0] == 0 {
                            for v in 0..V {
                                store::<S>(sums[0][v], self.corrections.add(v * lanes));
                            }
                        }
                        let balance = |r: usize| left[r].cast::<Balance>().sub(1).read();
                        each!(|r, v| sums[r][v] -= load(simd, self.corrections.add(v * lanes)));
                        if self.last {
                            each!(|r, v| sums[r][v] -= balance(r).correction);
                        }
                        each!(|r, v| sums[r][v] *= balance(r).scale);
                        if !self.first {
                            each!(|r, v| sums[r][v] += columns!(out.byte_offset(rows[r][1]), v));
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
