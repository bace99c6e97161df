//! The matrix tile: `out[row, column] = clamp(sum(left[row, k] * right[k, column]) + addends[row, column])`.
//!
//! Rows are a nest of strided loops and the reduction is a table of strided segments, so a convolution is the same
//! call as a matrix product. Each result is summed in the order of the table, however the strip is cut up.

use fearless_simd::prelude::*;

use crate::lanes;
use crate::memory::{load, store};

/// The most loops that the rows may form.
pub const MAX_ROW_LOOPS: usize = 4;
/// The most tensors that may be added to the sum.
pub const MAX_ADDENDS: usize = 2;

/// Rows in a register tile.
const ROWS: usize = 6;
/// The most segments that one pass over the rows takes.
const BLOCK_SEGMENTS: usize = 16;
const CACHE_LINE: usize = 64;

/// A strip of a product. Strides and offsets count elements, columns are contiguous, and nothing need be aligned.
///
/// Every element that it describes must be in range, and `out` must overlap nothing else.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Product {
    /// The factor that varies with the row.
    pub left: *const f32,
    /// The factor that varies with the column.
    pub right: *const f32,
    /// The result.
    pub out: *mut f32,
    /// What is added to the sum, in order; null for nothing.
    pub addends: [*const f32; MAX_ADDENDS],
    /// Outermost first. Unused ones have a count of one.
    pub rows: [RowLoop; MAX_ROW_LOOPS],
    /// How many columns there are.
    pub columns: usize,
    /// How many columns of `right` may be read, which can be more. Padding to a whole vector makes the last one fast.
    pub readable: usize,
    /// The runs that make up the reduction.
    pub segments: *const Segment,
    /// How many runs there are.
    pub segment_count: usize,
    /// How many steps each run has.
    pub steps: usize,
    /// How far each step moves in `left` and in `right`.
    pub step: Segment,
    /// How many steps to take for all rows before going on, so that that much of `right` stays in cache.
    pub depth: usize,
    /// The least result.
    pub low: f32,
    /// The greatest result.
    pub high: f32,
}

/// One loop over rows.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct RowLoop {
    /// The number of trips.
    pub count: usize,
    /// The stride in `left`, in `out` and in each addend.
    pub strides: Offsets,
}

/// An offset into each factor.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Segment {
    /// Into the factor that varies with the row.
    pub left: isize,
    /// Into the factor that varies with the column.
    pub right: isize,
}

type Offsets = [isize; 2 + MAX_ADDENDS];

/// Part of the reduction, for some of the columns.
struct Block {
    runs: [(Segment, usize); BLOCK_SEGMENTS],
    run_count: usize,
    steps: usize,
    first: bool,
    last: bool,
    column: usize,
    columns: usize,
    /// Whether `right` can be read in whole vectors.
    padded: bool,
}

/// Memory that the next block will probably read, and how far to go in it for each step of this one.
#[derive(Clone, Copy)]
struct Lookahead {
    address: *const u8,
    pace: usize,
}

/// # Safety
/// See [`Product`].
pub unsafe fn run<S: Simd, const VECTORS: usize>(simd: S, product: &Product) {
    let rows: usize = product.rows.iter().map(|it| it.count).product();
    let (lanes, mut column) = (lanes(simd), 0);
    while rows > 0 && column < product.columns {
        let mut columns = (product.columns - column).min(VECTORS * lanes);
        let mut padded = column + columns.next_multiple_of(lanes) <= product.readable;
        if !padded && columns > lanes {
            (columns, padded) = (columns - columns % lanes, true);
        }
        let runs = Default::default();
        let mut block = Block { runs, run_count: 0, steps: 0, first: true, last: false, column, columns, padded };
        let mut cursor = (0, 0);
        while !block.last {
            // SAFETY: the table has `segment_count` entries, and the block describes part of the product.
            unsafe {
                block.take_runs(product, &mut cursor);
                block.all_rows::<S, VECTORS>(simd, product, rows);
            }
            block.first = false;
        }
        column += columns;
    }
}

impl Block {
    /// Takes the next steps from a position (segment, step), joining runs that follow on from each other.
    unsafe fn take_runs(&mut self, product: &Product, (segment, done): &mut (usize, usize)) {
        let advance = |from: Segment, steps: usize| Segment {
            left: from.left.wrapping_add(product.step.left.wrapping_mul(steps as isize)),
            right: from.right.wrapping_add(product.step.right.wrapping_mul(steps as isize)),
        };
        let total = product.segment_count.saturating_mul(product.steps);
        let depth = total.div_ceil(total.div_ceil(product.depth).max(1));
        (self.run_count, self.steps) = (0, 0);
        while *segment < product.segment_count && self.steps < depth && self.run_count < BLOCK_SEGMENTS {
            // SAFETY: the position is inside the table.
            let start = advance(unsafe { *product.segments.add(*segment) }, *done);
            let steps = (product.steps - *done).min(depth - self.steps);
            match self.runs[..self.run_count].last_mut() {
                Some((from, length)) if advance(*from, *length) == start => *length += steps,
                _ => (self.runs[self.run_count], self.run_count) = ((start, steps), self.run_count + 1),
            }
            (self.steps, *done) = (self.steps + steps, *done + steps);
            if *done == product.steps {
                (*segment, *done) = (*segment + 1, 0);
            }
        }
        self.last = *segment == product.segment_count || total == 0;
    }

    unsafe fn all_rows<S: Simd, const VECTORS: usize>(&self, simd: S, product: &Product, rows: usize) {
        let tiles = rows.div_ceil(ROWS);
        let step_bytes = 4 * product.step.right.unsigned_abs();
        let next = product
            .right
            .wrapping_offset(self.runs[0].0.right)
            .cast::<u8>()
            .wrapping_add(self.steps.wrapping_mul(step_bytes));
        let mut ahead = Lookahead { address: next, pace: step_bytes.div_ceil(tiles).min(2 * CACHE_LINE) };
        let mut walk = RowWalk { loops: &product.rows, positions: [0; MAX_ROW_LOOPS], offsets: Offsets::default() };
        for tile_number in 0..tiles {
            macro_rules! tile {
                ($($rows:literal)*) => {
                    // Even shares, since a tile of one or two rows cannot keep the multipliers busy.
                    match (rows / tiles + usize::from(tile_number < rows % tiles), self.columns.div_ceil(lanes(simd))) {
                        $(
                            ($rows, _) if !self.padded => tile::<S, $rows, 1, false>,
                            ($rows, 1) => tile::<S, $rows, 1, true>,
                            ($rows, 3) if VECTORS > 2 => tile::<S, $rows, 3, true>,
                            ($rows, 4) if VECTORS > 2 => tile::<S, $rows, 4, true>,
                            ($rows, _) => tile::<S, $rows, 2, true>,
                        )*
                        _ => unreachable!("a tile has one to six rows"),
                    }
                };
            }
            // SAFETY: the walk yields each row of the product once.
            unsafe { tile!(1 2 3 4 5 6)(simd, product, self, &mut walk, ahead) };
            ahead.address = ahead.address.wrapping_add(ahead.pace * self.steps);
        }
    }
}

/// Visits the rows in order.
struct RowWalk<'a> {
    loops: &'a [RowLoop; MAX_ROW_LOOPS],
    positions: [usize; MAX_ROW_LOOPS],
    offsets: Offsets,
}

impl RowWalk<'_> {
    #[inline(always)]
    fn next(&mut self) -> Offsets {
        let current = self.offsets;
        for (it, position) in self.loops.iter().zip(&mut self.positions).rev() {
            *position += 1;
            let trips = if *position < it.count { 1 } else { 1 - it.count as isize };
            for (offset, stride) in self.offsets.iter_mut().zip(it.strides) {
                *offset = offset.wrapping_add(stride.wrapping_mul(trips));
            }
            if *position < it.count {
                break;
            }
            *position = 0;
        }
        current
    }
}

/// One register tile of `R` rows by `V` vectors.
#[expect(clippy::needless_range_loop, reason = "indexing by constants is what keeps the sums in registers")]
unsafe fn tile<S: Simd, const R: usize, const V: usize, const PADDED: bool>(
    simd: S,
    product: &Product,
    block: &Block,
    walk: &mut RowWalk,
    mut ahead: Lookahead,
) {
    simd.vectorize(
        #[inline(always)]
        // SAFETY: every access is to an element of the product, or to padding that `readable` vouches for.
        || unsafe {
            let lanes = lanes(simd);
            let mut rows = [Offsets::default(); R];
            for r in 0..R {
                rows[r] = walk.next();
            }
            let tail = block.columns - (V - 1) * lanes;
            let out = product.out.add(block.column);
            let mut sums = [[S::f32s::splat(simd, 0.0); V]; R];
            if !block.first {
                for r in 0..R {
                    sums[r] = load_row(simd, out.offset(rows[r][1]), tail);
                }
            }
            for &(start, steps) in &block.runs[..block.run_count] {
                let mut left = [product.left; R];
                for r in 0..R {
                    left[r] = product.left.wrapping_offset(rows[r][0]);
                }
                let (mut at, mut right) =
                    (start.left, product.right.wrapping_add(block.column).wrapping_offset(start.right));
                for _ in 0..steps {
                    prefetch(ahead.address);
                    prefetch(ahead.address.wrapping_add(ahead.pace / 2));
                    ahead.address = ahead.address.wrapping_add(ahead.pace);
                    let columns: [_; V] = load_row(simd, right, if PADDED { lanes } else { tail });
                    for r in 0..R {
                        let factor = S::f32s::splat(simd, left[r].wrapping_offset(at).read_unaligned());
                        for v in 0..V {
                            sums[r][v] = factor.mul_add(columns[v], sums[r][v]);
                        }
                    }
                    (at, right) = (at.wrapping_add(product.step.left), right.wrapping_offset(product.step.right));
                }
            }
            for r in 0..R {
                let mut row = sums[r];
                if block.last {
                    finish(simd, product, &mut row, rows[r], block.column, tail);
                }
                store_row::<S, V>(row, out.offset(rows[r][1]), tail);
            }
        },
    );
}

/// Adds the addends to a row of sums, and clamps it. NaN passes through.
#[inline(always)]
unsafe fn finish<S: Simd, const V: usize>(
    simd: S,
    product: &Product,
    row: &mut [S::f32s; V],
    offsets: Offsets,
    column: usize,
    tail: usize,
) {
    for (addend, offset) in product.addends.iter().zip(&offsets[2..]) {
        if !addend.is_null() {
            // SAFETY: the addend has an element for each row and column.
            let terms: [_; V] = unsafe { load_row(simd, addend.add(column).offset(*offset), tail) };
            for v in 0..V {
                row[v] += terms[v];
            }
        }
    }
    for sum in row {
        *sum = crate::math::clamp(simd, *sum, product.low, product.high);
    }
}

/// Loads `V` vectors, of which the last has `tail` elements.
#[inline(always)]
unsafe fn load_row<S: Simd, const V: usize>(simd: S, source: *const f32, tail: usize) -> [S::f32s; V] {
    let (lanes, mut row) = (lanes(simd), [S::f32s::splat(simd, 0.0); V]);
    for (v, vector) in row.iter_mut().enumerate() {
        // SAFETY: the caller vouches for that many elements.
        *vector = unsafe { load(simd, source.add(v * lanes), if v + 1 < V { lanes } else { tail }) };
    }
    row
}

/// Stores `V` vectors, of which the last has `tail` elements.
#[inline(always)]
unsafe fn store_row<S: Simd, const V: usize>(row: [S::f32s; V], destination: *mut f32, tail: usize) {
    let lanes = S::f32s::LEN;
    for (v, vector) in row.into_iter().enumerate() {
        // SAFETY: as for `load_row`.
        unsafe { store::<S>(vector, destination.add(v * lanes), if v + 1 < V { lanes } else { tail }) };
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
