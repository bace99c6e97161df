//! The matrix microkernel: `out[row, column] = clamp(sum(left[row, k] * right[k, column]) + addends[row, column])`.
//!
//! Rows are a nest of strided loops and the reduction is a table of strided segments, so a convolution is the same
//! call as a matrix product. Each result is summed in the order of the table, however the strip is cut up.

use std::mem::MaybeUninit;

use fearless_simd::Simd;

use crate::lanes;
use crate::memory::{MAX_LANES, copy};
use crate::terms::{Kind, Terms};
use crate::tile::{MAX_ADDENDS, MAX_VECTORS, ROWS, Run, Segment, Tile};

/// The most loops that the rows may form.
pub const MAX_ROW_LOOPS: usize = 4;

/// The most runs that one pass over the rows takes.
const BLOCK_RUNS: usize = 16;
/// The most steps in a pass whose part of `right` has to be copied.
const STAGED_STEPS: usize = 128;
const CACHE_LINE: usize = 64;

/// A strip of a product. Strides and offsets count bytes, columns are contiguous, and nothing need be aligned.
///
/// Every element that it describes must be in range, and `out` must overlap nothing else.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Product {
    /// What the factors are. Where they are not f32, neither is what their pointers and the result's point at.
    pub terms: Terms,
    /// The factor that varies with the row.
    pub left: *const f32,
    /// The factor that varies with the column.
    pub right: *const u8,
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

type Offsets = [isize; 2 + MAX_ADDENDS];

/// Some columns of a product, at most as many as a register tile has.
struct Panel<'a> {
    product: &'a Product,
    first_column: usize,
    columns: usize,
    rows: usize,
}

/// # Safety
/// See [`Product`].
pub unsafe fn run<S: Simd, K: Kind, const VECTORS: usize>(simd: S, product: &Product) {
    let rows: usize = product.rows.iter().map(|it| it.count).product();
    let (lanes, mut first_column) = (lanes(simd), 0);
    while rows > 0 && first_column < product.columns {
        let mut columns = (product.columns - first_column).min(VECTORS * lanes);
        let is_padded = |columns: usize| first_column + columns.next_multiple_of(lanes) <= product.readable;
        if !is_padded(columns) && columns > lanes {
            columns -= columns % lanes;
        }
        // SAFETY: the panel is part of the product.
        unsafe { Panel { product, first_column, columns, rows }.run::<S, K, VECTORS>(simd, is_padded(columns)) };
        first_column += columns;
    }
}

impl Panel<'_> {
    /// Takes the reduction a block at a time. Unless `right` is padded to whole vectors, it is read from a copy.
    unsafe fn run<S: Simd, K: Kind, const VECTORS: usize>(&self, simd: S, padded: bool) {
        let product = self.product;
        let total = product.segment_count.saturating_mul(product.steps);
        let limit = if padded { product.depth } else { STAGED_STEPS };
        let (depth, mut cursor) = (total.div_ceil(total.div_ceil(limit).max(1)), (0, 0));
        let (mut runs, mut staged) =
            ([Run::default(); BLOCK_RUNS], MaybeUninit::<[f32; STAGED_STEPS * MAX_LANES]>::uninit());
        loop {
            let first = cursor == (0, 0);
            // SAFETY: the table has `segment_count` entries.
            let runs = unsafe { take_runs(product, &mut cursor, depth, &mut runs) };
            let (mut right, mut step) =
                (product.right.wrapping_add(self.first_column * K::TERMS.column_bytes()), product.step);
            if !padded {
                // SAFETY: there are at most `STAGED_STEPS` steps of fewer than `MAX_LANES` columns.
                unsafe { self.stage(right, runs, staged.as_mut_ptr().cast()) };
                (right, step.right) = (staged.as_ptr().cast(), 4 * MAX_LANES as isize);
            }
            let last = cursor.0 == product.segment_count || total == 0;
            // SAFETY: the tile describes part of the product, and `all_rows` fills in its rows.
            unsafe { self.all_rows::<S, K, VECTORS>(simd, self.tile(runs, right, step, first, last)) };
            if last {
                return;
            }
        }
    }

    /// A tile with no rows yet. Only the last block adds the addends and clamps.
    fn tile<'r>(&self, runs: &'r [Run], right: *const u8, step: Segment, first: bool, last: bool) -> Tile<'r> {
        let (product, null) = (self.product, std::ptr::null::<f32>());
        let addend_count = product.addends.iter().take_while(|addend| last && !addend.is_null()).count();
        let clamp =
            Some((product.low, product.high)).filter(|&limits| last && limits != (f32::NEG_INFINITY, f32::INFINITY));
        let (left, out, addends) = ([null; ROWS], [null.cast_mut(); ROWS], [[null; ROWS]; MAX_ADDENDS]);
        Tile { left, out, addends, addend_count, clamp, right, runs, step, first, ahead: null.cast(), pace: 0 }
    }

    /// Copies what some runs read of `right` into rows of `MAX_LANES`, and points the runs at the copy.
    unsafe fn stage(&self, right: *const u8, runs: &mut [Run], staged: *mut f32) {
        let (mut done, bytes) = (0, self.columns * self.product.terms.column_bytes());
        for run in runs {
            for step in 0..run.steps {
                let source = right.wrapping_offset(advance(run.start, self.product.step, step).right);
                // SAFETY: by the caller's contract.
                unsafe {
                    staged.add((done + step) * MAX_LANES).write_bytes(0, MAX_LANES);
                    source.copy_to_nonoverlapping(staged.add((done + step) * MAX_LANES).cast(), bytes);
                }
            }
            (run.start.right, done) = ((4 * done * MAX_LANES) as isize, done + run.steps);
        }
    }

    unsafe fn all_rows<S: Simd, K: Kind, const VECTORS: usize>(&self, simd: S, mut tile: Tile) {
        let (product, tiles) = (self.product, self.rows.div_ceil(ROWS));
        let (steps, step_bytes) =
            (tile.runs.iter().map(|run| run.steps).sum::<usize>(), tile.step.right.unsigned_abs());
        // In packed weights the next block follows this one. Each tile fetches its share of it.
        let block = tile.right.wrapping_offset(tile.runs.first().map_or(0, |run| run.start.right));
        tile.ahead = block.wrapping_add(steps.wrapping_mul(step_bytes));
        tile.pace = step_bytes.div_ceil(tiles).min(2 * CACHE_LINE);
        let mut walk = RowWalk { loops: &product.rows, positions: [0; MAX_ROW_LOOPS], offsets: Offsets::default() };
        let mut spare = None;
        if !self.columns.is_multiple_of(lanes(simd)) {
            spare = Some([[[0.0; MAX_VECTORS * MAX_LANES]; 1 + MAX_ADDENDS]; ROWS]);
        }
        let (share, larger, vectors) = (self.rows / tiles, self.rows % tiles, self.columns.div_ceil(lanes(simd)));
        let (out, addends) =
            (product.out.wrapping_add(self.first_column), product.addends.map(|it| it.wrapping_add(self.first_column)));
        for number in 0..tiles {
            // Even shares, since a tile of one or two rows cannot keep the multipliers busy.
            let rows = share + usize::from(number < larger);
            for row in 0..rows.min(ROWS) {
                let offsets = walk.next();
                tile.left[row] = product.left.wrapping_byte_offset(offsets[0]);
                tile.out[row] = out.wrapping_byte_offset(offsets[1]);
                (0..MAX_ADDENDS).for_each(|which| {
                    tile.addends[which][row] = addends[which].wrapping_byte_offset(offsets[2 + which])
                });
            }
            // SAFETY: the walk yields each row once, and a row that ends in part of a vector goes through `spare`.
            unsafe {
                match &mut spare {
                    None => tile.run::<S, K, VECTORS>(simd, rows, vectors),
                    Some(spare) => self
                        .through(&mut spare[..rows], &mut tile, |tile| tile.run::<S, K, VECTORS>(simd, rows, vectors)),
                }
            }
            tile.ahead = tile.ahead.wrapping_add(tile.pace * steps);
        }
    }

    /// Runs a tile on copies of its rows of the result and the addends.
    unsafe fn through(
        &self,
        spare: &mut [[[f32; MAX_VECTORS * MAX_LANES]; 1 + MAX_ADDENDS]],
        tile: &mut Tile,
        run: impl FnOnce(&Tile),
    ) {
        let real = tile.out;
        // SAFETY: each row of the result and of each addend has `columns` elements.
        unsafe {
            for (row, [out, addends @ ..]) in spare.iter_mut().enumerate() {
                tile.out[row] = out.as_mut_ptr();
                if !tile.first {
                    copy(real[row], tile.out[row], self.columns);
                }
                for (which, addend) in addends.iter_mut().enumerate().take(tile.addend_count) {
                    copy(tile.addends[which][row], addend.as_mut_ptr(), self.columns);
                    tile.addends[which][row] = addend.as_ptr();
                }
            }
            run(tile);
            (0..spare.len()).for_each(|row| copy(tile.out[row], real[row], self.columns));
        }
    }
}

fn advance(from: Segment, step: Segment, steps: usize) -> Segment {
    let moved = |start: isize, stride: isize| start.wrapping_add(stride.wrapping_mul(steps as isize));
    Segment { left: moved(from.left, step.left), right: moved(from.right, step.right) }
}

/// Takes up to `depth` steps from a position (segment, step), joining runs that follow on from each other.
unsafe fn take_runs<'r>(
    product: &Product,
    (segment, done): &mut (usize, usize),
    depth: usize,
    runs: &'r mut [Run],
) -> &'r mut [Run] {
    let (mut count, mut room) = (0, depth);
    while *segment < product.segment_count && room > 0 && count < runs.len() {
        // SAFETY: the position is inside the table.
        let start = advance(unsafe { *product.segments.add(*segment) }, product.step, *done);
        let steps = (product.steps - *done).min(room);
        match runs[..count].last_mut() {
            Some(run) if advance(run.start, product.step, run.steps) == start => run.steps += steps,
            _ => (runs[count], count) = (Run { start, steps }, count + 1),
        }
        (room, *done) = (room - steps, *done + steps);
        if *done == product.steps {
            (*segment, *done) = (*segment + 1, 0);
        }
    }
    &mut runs[..count]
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
        self.positions[MAX_ROW_LOOPS - 1] += 1;
        if self.positions[MAX_ROW_LOOPS - 1] < self.loops[MAX_ROW_LOOPS - 1].count {
            self.offsets =
                std::array::from_fn(|which| current[which].wrapping_add(self.loops[MAX_ROW_LOOPS - 1].strides[which]));
        } else {
            self.offsets = carry(self.loops, &mut self.positions);
        }
        current
    }
}

/// Starts the innermost loop again, and gives the offsets of that row.
fn carry(loops: &[RowLoop; MAX_ROW_LOOPS], positions: &mut [usize; MAX_ROW_LOOPS]) -> Offsets {
    for depth in (1..MAX_ROW_LOOPS).rev() {
        if positions[depth] == loops[depth].count {
            (positions[depth], positions[depth - 1]) = (0, positions[depth - 1] + 1);
        }
    }
    let along = |which: usize| {
        loops.iter().zip(*positions).map(move |(it, position)| it.strides[which].wrapping_mul(position as isize))
    };
    std::array::from_fn(|which| along(which).fold(0, isize::wrapping_add))
}
