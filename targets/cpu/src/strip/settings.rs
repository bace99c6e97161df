//! What the rules decide about a strip.

/// How one op is to run.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// Whether the lanes hold terms of the reductions, and not elements of the result.
    pub along_reductions: bool,
    /// How many go in one trip. With none, every trip is masked.
    pub vectors: usize,
    /// Axes whose positions are all computed together, so that they share what they can.
    pub unrolled: Vec<usize>,
    /// The same for so many neighbours at a time, along the loop outside the lanes'.
    pub block: Option<i64>,
    /// Whether the result is also an operand, so that no element may be computed twice.
    pub is_in_place: bool,
}

/// How far the loops of any strip are rearranged. `patterns/lib/target.pat` describes each.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    pub max_straight_terms: usize,
    pub max_straight_size: usize,
    pub max_joined_row: usize,
    pub max_stretches: usize,
    pub min_row_terms: usize,
}
