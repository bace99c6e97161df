//! Winograd's inner product, for processors whose adders are idle during a product.
//!
//! Two terms take one multiplication: `a0 b0 + a1 b1` is `(a0 + b1)(a1 + b0) - a0 a1 - b0 b1`, and those corrections
//! are summed only once for each row and each column. A plain third term keeps adders and multipliers equally busy. The
//! next pair has the opposite signs, so that the corrections cancel even if the data has a large mean.
//!
//! Rounding would lose the smaller of `a` and `b`, so each row is copied, and scaled by a power of two to the size of
//! the right factor. A row of zeros comes first: its sums are the corrections of the columns.

use fearless_simd::prelude::*;

use crate::memory::{MAX_LANES, load, load_part, prefetch, store};
use crate::offsets::{MAX_ROW_LOOPS, Segment};

/// How many terms are taken together: a pair, a plain one, an opposite pair, and a plain one.
pub const GROUP: usize = 6;

/// The sign of each element's product with the next, in a row's correction. A vector may start at any even place.
const SIGNS: [f32; GROUP + MAX_LANES] = {
    let (mut signs, mut place) = ([0.0; GROUP + MAX_LANES], 0);
    while place < signs.len() {
        signs[place] = [1.0, 0.0, 0.0, -1.0, 0.0, 0.0][place % GROUP];
        place += 1;
    }
    signs
};

/// Runs a body with the place and the length of each vector of so many elements.
macro_rules! each_vector {
    ($simd:ident, $total:expr, |$at:ident, $count:ident| $body:block) => {
        let (total, $count) = ($total, $simd::f32s::LEN);
        for $at in (0..total / $count).map(|vector| vector * $count) {
            $body
        }
        if let ($at, $count @ 1..) = (total - total % $count, total % $count) {
            $body
        }
    };
}

/// What a product needs to pair its terms.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Pairing {
    /// Memory for the copy, aligned for f32 at least; null for a plain product. For each row and two more, it must have
    /// the terms rounded up to a multiple of [`Pairing::MARGIN`], and that many f32 more.
    pub copy: *mut f32,
    /// Calls with the same number, if it is not zero, leave `copy` to each other. They have the same left factor, and
    /// walk it in the same way but for where they start and how many rows they have.
    pub epoch: u64,
    /// All of the right factor, which is sampled for the size of its elements.
    pub weights: *const f32,
    /// How many elements that has.
    pub weight_count: usize,
}

/// Which rows the copy holds. This is in its first row.
#[derive(Clone, Copy, PartialEq)]
struct Contents {
    epoch: u64,
    first: *const f32,
    shape: Shape,
}

/// The trips of each loop over the rows.
type Shape = [usize; MAX_ROW_LOOPS];

/// What comes just before each row of the copy.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Balance {
    pub correction: f32,
    /// What undoes the row's scaling; NaN if it has an element that is not finite.
    pub scale: f32,
}

impl Pairing {
    /// How many f32 lie between the rows of the copy.
    pub const MARGIN: usize = MAX_LANES;

    /// That of a plain product.
    pub const NONE: Pairing =
        Pairing { copy: std::ptr::null_mut(), epoch: 0, weights: std::ptr::null(), weight_count: 0 };

    /// Copies the rows of a nest, unless the last call did. Returns the row of zeros, and how many bytes apart the rows are.
    ///
    /// # Safety
    /// Each segment of each row must have `steps` consecutive f32, and the fields must be as they say.
    #[inline(always)]
    pub(crate) unsafe fn copy_rows<S: Simd>(
        &self,
        simd: S,
        rows: impl Iterator<Item = *const f32> + Clone,
        shape: Shape,
        segments: &[Segment],
        steps: usize,
    ) -> (*const f32, isize) {
        let terms = segments.len() * steps;
        let stride = terms.next_multiple_of(Self::MARGIN) + Self::MARGIN;
        let first = rows.clone().next().zip(segments.first()).map(|(row, it)| row.wrapping_byte_offset(it.left));
        let wanted = Contents { epoch: self.epoch, first: first.unwrap_or_default(), shape };
        // SAFETY: by the contract above.
        unsafe {
            let (held, zeros) = (self.copy.cast::<Contents>(), self.copy.add(stride));
            if self.epoch == 0 || held.read_unaligned() != wanted {
                held.write_unaligned(wanted);
                zeros.sub(2).write_bytes(0, 2 + terms);
                let size = self.weight_exponent(simd);
                let mut later = rows.clone().skip(2);
                for (number, row) in rows.enumerate() {
                    balance(
                        simd,
                        [row, later.next().unwrap_or(row)],
                        segments,
                        steps,
                        size,
                        zeros.add((1 + number) * stride),
                    );
                }
            }
            (zeros, 4 * stride as isize)
        }
    }

    /// The stored exponent of a large weight. A row's greatest element gets the same.
    #[inline(always)]
    unsafe fn weight_exponent<S: Simd>(&self, simd: S) -> i32 {
        const SAMPLES: usize = 17;
        const TIMES_THE_MEAN: f32 = 6.0;
        let (count, mut total) = (self.weight_count.min(S::f32s::LEN), S::f32s::splat(simd, 0.0));
        for sample in 0..SAMPLES {
            // SAFETY: the sample ends within the weights.
            total +=
                unsafe { load_part(simd, self.weights.add((self.weight_count - count) / SAMPLES * sample), count) }
                    .abs();
        }
        ((total.reduce_sum() * TIMES_THE_MEAN / (SAMPLES * count) as f32).to_bits() >> 23 & 0xff) as i32
    }
}

/// Copies a row, scaled so that its greatest element has some stored exponent, and puts its [`Balance`] before it.
/// Meanwhile it fetches a later row.
#[inline(always)]
unsafe fn balance<S: Simd>(
    simd: S,
    [row, later]: [*const f32; 2],
    segments: &[Segment],
    steps: usize,
    size: i32,
    copy: *mut f32,
) {
    // SAFETY: by the contract of `copy_rows`. The last store of a row may reach into the margin.
    unsafe {
        let mut greatest = S::u32s::splat(simd, 0);
        for [source, later] in segments.iter().map(|it| [row, later].map(|row| row.byte_offset(it.left))) {
            each_vector!(S, steps, |at, count| {
                prefetch(later.add(at).cast());
                greatest = greatest.max(load_part(simd, source.add(at), count).abs().bitcast::<S::u32s>());
            });
        }
        let exponent = (greatest.reduce_max() >> 23) as i32;
        let shift = (size - exponent).clamp(-126, 126);
        let [factor, scale] = [shift, -shift].map(|power| f32::from_bits(((127 + power) as u32) << 23));
        for (number, source) in segments.iter().map(|it| row.byte_offset(it.left)).enumerate() {
            each_vector!(S, steps, |at, count| {
                store::<S>(load_part(simd, source.add(at), count) * factor, copy.add(number * steps + at));
            });
        }
        let mut products = S::f32s::splat(simd, 0.0);
        each_vector!(S, (segments.len() * steps / GROUP * GROUP).saturating_sub(1), |at, count| {
            let neighbours = load_part(simd, copy.add(at), count) * load_part(simd, copy.add(at + 1), count);
            products += neighbours * load(simd, SIGNS.as_ptr().add(at % GROUP));
        });
        let scale = if exponent == 0xff { f32::NAN } else { scale };
        copy.cast::<Balance>().sub(1).write(Balance { correction: products.reduce_sum(), scale });
    }
}
