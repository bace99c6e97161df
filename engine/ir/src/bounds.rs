//! What a target must do to keep a read inside its tensor. Every code generator asks here.

use smallvec::SmallVec;

use crate::{Expr, Read, Scalar};

/// What is known of a read before it runs.
#[derive(Debug)]
pub enum Bounds<'a> {
    /// It is in range on all axes but these, which must be tested. Where a test fails, it takes its default, or fails if
    /// it has none. No extent is negative, so one comparison without signs will do for each.
    Doubtful(SmallVec<[usize; 4]>),
    /// It is never in range, and so is just its default.
    Outside(&'a Scalar),
}

impl Read {
    /// How it lies in a tensor of this shape.
    pub fn bounds(&self, shape: &[Expr]) -> Bounds<'_> {
        let doubts = self.doubtful_axes(shape);
        let misses = |&axis: &usize| {
            let range = self.indices[axis].as_index().map(Expr::range);
            range.is_some_and(|range| range.high < 0 || range.low >= shape[axis].range().high)
        };
        match &self.default {
            Some(default) if doubts.iter().any(misses) && self.plain_indices().is_some() => Bounds::Outside(default),
            _ => Bounds::Doubtful(doubts),
        }
    }

    /// The axes on which it is not provably inside a tensor of this shape.
    pub fn doubtful_axes(&self, shape: &[Expr]) -> SmallVec<[usize; 4]> {
        (0..shape.len()).filter(|&axis| !is_within(&self.indices[axis], &shape[axis])).collect()
    }

    /// Whether it is provably inside a tensor of this shape.
    pub fn is_inside(&self, shape: &[Expr]) -> bool {
        is_inside(&self.indices, shape)
    }
}

pub(crate) fn is_inside(indices: &[Scalar], shape: &[Expr]) -> bool {
    indices.iter().zip(shape).all(|(index, extent)| is_within(index, extent))
}

fn is_within(index: &Scalar, extent: &Expr) -> bool {
    index.as_index().is_some_and(|index| index.is_within(extent))
}
