//! Positions in the factors and the result of a product.

/// The most tensors that may be added to the sum.
pub const MAX_ADDENDS: usize = 2;
/// The most loops that the rows may form.
pub const MAX_ROW_LOOPS: usize = 4;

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
