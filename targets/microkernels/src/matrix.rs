//! The matrix microkernel: `out[row, column] = clamp(sum(left[row, k] * right[k, column]) + addends[row, column])`.
//!
//! Rows are a nest of strided loops and the reduction is a table of strided segments, so a convolution is the same
//! call as a matrix product. Each result is summed in the order of the table, however the strip is cut up.

use std::mem::MaybeUninit;
use std::ops::Range;

use fearless_simd::Simd;

use crate::memory::{MAX_LANES, lanes};
use crate::offsets::{MAX_ADDENDS, MAX_ROW_LOOPS, Offsets, Run, Segment};
use crate::pairing::{Balance, GROUP, Pairing};
use crate::terms::{F32, Kind, PairedF32, Terms};
use crate::tile::{Block, CACHE_LINE, ROWS, most_rows};

/// The most runs that one pass over the rows takes.
const BLOCK_RUNS: usize = 24;
/// The most steps in a pass whose part of `right` has to be copied.
const STAGED_STEPS: usize = 128;
const STAGED_BYTES: usize = 4 * MAX_LANES;
/// The most rows that one pass over the columns has room for.
const BLOCK_ROWS: usize = 48 * ROWS;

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
    /// The most rows in a register tile, and in one pass over the columns. Any number is safe.
    pub tile_rows: usize,
    /// See `tile_rows`.
    pub block_rows: usize,
    /// The least result.
    pub low: f32,
    /// The greatest result.
    pub high: f32,
    /// To pair terms, they must be f32, the left factor's steps consecutive, and the right's runs follow each other.
    pub pairing: Pairing,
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

impl Product {
    /// A dense product whose left factor is always the first of some numbers, and whose right is all of them.
    pub(crate) fn repeating(numbers: &[f32], out: *mut f32, [rows, columns, steps]: [usize; 3]) -> Product {
        Product {
            terms: Terms::F32,
            left: numbers.as_ptr(),
            right: numbers.as_ptr().cast(),
            out,
            addends: [std::ptr::null(); MAX_ADDENDS],
            rows: [1, 1, 1, rows].map(|count| RowLoop { count, strides: [0, 4 * columns as isize, 0, 0] }),
            columns,
            readable: columns,
            segments: &Segment { left: 0, right: 0 },
            segment_count: 1,
            steps,
            step: Segment::default(),
            depth: steps,
            tile_rows: ROWS,
            block_rows: BLOCK_ROWS,
            low: f32::NEG_INFINITY,
            high: f32::INFINITY,
            pairing: Pairing::NONE,
        }
    }
}

/// # Safety
/// See [`Product`].
pub unsafe fn run<S: Simd, K: Kind, const VECTORS: usize>(simd: S, product: &Product) {
    let mut walk = RowWalk { loops: &product.rows, positions: [0; MAX_ROW_LOOPS], offsets: Offsets::default() };
    let (mut left, lanes): (usize, _) = (product.rows.iter().map(|it| it.count).product(), lanes(simd));
    let mut table = [const { MaybeUninit::<Offsets>::uninit() }; BLOCK_ROWS];
    let most = product.block_rows.clamp(1, BLOCK_ROWS);
    while left > 0 {
        // A block that is not the last leaves that some tiles.
        let rows = &mut table[..if left > most { most - most / 12 } else { left }];
        rows.iter_mut().for_each(|row| _ = row.write(walk.next()));
        // SAFETY: each has just been written.
        let (rows, mut first) = (unsafe { rows.assume_init_ref() }, 0);
        left -= rows.len();
        let is_padded = product.columns.next_multiple_of(lanes) <= product.readable;
        if K::TERMS == Terms::F32 && !product.pairing.copy.is_null() && is_padded && product.segment_count > 0 {
            // SAFETY: these rows are part of the product.
            unsafe { paired::<S, VECTORS>(simd, product, rows) };
            continue;
        }
        while first < product.columns {
            let mut columns = (product.columns - first).min(VECTORS * lanes);
            let is_padded = |columns: usize| first + columns.next_multiple_of(lanes) <= product.readable;
            if !is_padded(columns) && columns > lanes {
                columns -= columns % lanes;
            }
            // SAFETY: these rows and columns are part of the product.
            unsafe { panel::<S, K, VECTORS>(simd, product, rows, first..first + columns, is_padded(columns)) };
            first += columns;
        }
    }
}

/// Takes some rows from their balanced copy, and then takes again, plainly, any that is not finite.
#[inline(never)]
unsafe fn paired<S: Simd, const VECTORS: usize>(simd: S, product: &Product, rows: &[Offsets]) {
    // SAFETY: the copy has the same terms as the rows, in one run.
    unsafe {
        let segments = std::slice::from_raw_parts(product.segments, product.segment_count);
        let starts = rows.iter().map(|row| product.left.wrapping_byte_offset(row[0]));
        let shape = product.rows.map(|it| it.count);
        // Only a copy of all the rows is of use to the next call.
        let epoch = if rows.len() == shape.iter().product() { product.pairing.epoch } else { 0 };
        let (left, stride) = simd.vectorize(
            #[inline(always)]
            || Pairing { epoch, ..product.pairing }.copy_rows(simd, starts, shape, segments, product.steps),
        );
        let (run, steps) = (Segment { left: 0, ..segments[0] }, segments.len() * product.steps);
        let step = Segment { left: 4, ..product.step };
        let copy = Product { left, segments: &run, segment_count: 1, steps, step, ..*product };
        // The row of zeros writes to the first row's results, just before that row does.
        let mut table = [const { MaybeUninit::<Offsets>::uninit() }; BLOCK_ROWS + 1];
        for (number, &[_, out, a, b]) in rows[..1].iter().chain(rows).enumerate() {
            table[number].write([number as isize * stride, out, a, b]);
        }
        let (copied, width) = (table[..=rows.len()].assume_init_ref(), VECTORS * lanes(simd));
        for first in (0..product.columns).step_by(width) {
            let columns = first..product.columns.min(first + width);
            panel::<S, PairedF32, VECTORS>(simd, &copy, copied, columns.clone(), true);
            for (row, copied) in rows.iter().zip(&copied[1..]) {
                if left.byte_offset(copied[0]).cast::<Balance>().sub(1).read().scale.is_nan() {
                    panel::<S, F32, VECTORS>(simd, product, &[*row], columns.clone(), true);
                }
            }
        }
    }
}

/// Takes the reduction a block at a time. Unless `right` is padded to whole vectors, it is read from a copy.
unsafe fn panel<S: Simd, K: Kind, const VECTORS: usize>(
    simd: S,
    product: &Product,
    rows: &[Offsets],
    columns: Range<usize>,
    is_padded: bool,
) {
    let total = product.segment_count.saturating_mul(product.steps);
    let limit = if is_padded { product.depth } else { STAGED_STEPS };
    let (depth, mut cursor) = (if total > limit { total.div_ceil(total.div_ceil(limit)) } else { limit }, (0, 0));
    let depth = if K::IS_PAIRED { depth.saturating_add(GROUP - 1) / GROUP * GROUP } else { depth };
    let mut corrections = MaybeUninit::<[f32; 4 * MAX_LANES]>::uninit();
    let (mut runs, mut staged) =
        ([const { MaybeUninit::uninit() }; BLOCK_RUNS], MaybeUninit::<[f32; STAGED_STEPS * MAX_LANES]>::uninit());
    let addends = product.addends.map(|it| it.wrapping_add(columns.start));
    // The row of zeros must share a tile with the row whose results it overwrites.
    let most = product.tile_rows.clamp(1 + usize::from(K::IS_PAIRED), most_rows::<K>(VECTORS));
    let (tiles, column_bytes) = (rows.len().div_ceil(most), K::TERMS.column_bytes());
    // Even shares, since a tile of one or two rows cannot keep the multipliers busy.
    let (height, taller) = (rows.len() / tiles, rows.len() % tiles);
    loop {
        let first = cursor == (0, 0);
        // SAFETY: the table has `segment_count` entries.
        let runs = unsafe { take_runs(product, &mut cursor, depth, &mut runs) };
        let (mut right, mut step) = (product.right.wrapping_add(columns.start * column_bytes), product.step);
        if !is_padded {
            // SAFETY: there are at most `STAGED_STEPS` steps of fewer than `MAX_LANES` columns.
            unsafe { stage(right, step, runs, columns.len() * column_bytes, staged.as_mut_ptr().cast()) };
            (right, step.right) = (staged.as_ptr().cast(), STAGED_BYTES as isize);
        }
        let last = cursor.0 == product.segment_count || total == 0;
        let (steps, step_bytes) = (runs.iter().map(|run| run.steps).sum::<usize>(), step.right.unsigned_abs());
        let start = right.wrapping_offset(runs.first().map_or(0, |run| run.start.right));
        // Only the last block adds the addends and clamps.
        let mut block = Block {
            left: product.left,
            right,
            out: product.out.wrapping_add(columns.start),
            addends: &addends[..product.addends.iter().take_while(|addend| last && !addend.is_null()).count()],
            clamp: Some((product.low, product.high)).filter(|&it| last && it != (f32::NEG_INFINITY, f32::INFINITY)),
            columns: columns.len(),
            runs,
            step,
            first,
            last,
            corrections: corrections.as_mut_ptr().cast(),
            // In packed weights the next block follows this one. Each tile fetches its share of it. A row or
            // two only stream the weights, which the processor foresees.
            ahead: start.wrapping_add(steps.wrapping_mul(step_bytes)),
            pace: if rows.len() <= 2 || step_bytes > 4 * VECTORS * lanes(simd) {
                0
            } else {
                step_bytes.div_ceil(tiles).min(2 * CACHE_LINE)
            },
        };
        let (tall, short) = rows.split_at(taller * (height + 1));
        // SAFETY: the block is part of the product.
        unsafe {
            block.run::<S, K, VECTORS>(simd, tall, height + 1);
            block.run::<S, K, VECTORS>(simd, short, height);
        }
        if last {
            return;
        }
    }
}

/// Copies so many bytes of `right` for each step of some runs, and points the runs at the copy.
unsafe fn stage(right: *const u8, step: Segment, runs: &mut [Run], bytes: usize, staged: *mut u8) {
    let mut done = 0;
    for run in runs {
        for number in 0..run.steps {
            // SAFETY: by the caller's contract.
            unsafe {
                let row = staged.add((done + number) * STAGED_BYTES);
                row.write_bytes(0, STAGED_BYTES);
                row.copy_from_nonoverlapping(right.wrapping_offset(advance(run.start, step, number).right), bytes);
            }
        }
        (run.start.right, done) = ((done * STAGED_BYTES) as isize, done + run.steps);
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
    runs: &'r mut [MaybeUninit<Run>],
) -> &'r mut [Run] {
    let (mut count, mut room) = (0, depth);
    while *segment < product.segment_count && room > 0 && count < runs.len() {
        // SAFETY: the position is inside the table.
        let start = advance(unsafe { *product.segments.add(*segment) }, product.step, *done);
        let steps = (product.steps - *done).min(room);
        // SAFETY: that many have been written.
        match unsafe { runs[..count].assume_init_mut() }.last_mut() {
            Some(run) if advance(run.start, product.step, run.steps) == start => run.steps += steps,
            _ => (runs[count], count) = (MaybeUninit::new(Run { start, steps }), count + 1),
        }
        (room, *done) = (room - steps, *done + steps);
        if *done == product.steps {
            (*segment, *done) = (*segment + 1, 0);
        }
    }
    // SAFETY: as above.
    unsafe { runs[..count].assume_init_mut() }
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
