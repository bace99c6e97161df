//! How the elements of an op are cut into blocks, each of which the threads of a workgroup share.

use tenon_ir::{Expr, Loop, Spread, Structured};

use super::multiples::is_multiple;

/// The position of each of some loops.
pub type Point = Vec<(Loop, Expr)>;

/// Loops that run together as one, in row-major order.
#[derive(Clone)]
pub struct Flat(pub Vec<Loop>);

/// A position of a [`Flat`], and the condition for its being one before it was moved.
#[derive(Clone)]
pub struct Spot {
    pub point: Point,
    pub valid: Option<String>,
}

/// An op's loops as a batch of matrices, and the size of a block.
#[derive(Clone)]
pub struct Blocks {
    pub(super) batch: Flat,
    pub(super) rows: Flat,
    pub(super) columns: Flat,
    pub(super) size: [usize; 2],
}

/// The block at hand, and this thread's place in it.
#[derive(Clone)]
pub struct Block {
    pub spread: Spread,
    pub blocks: Blocks,
    pub batch: Point,
    /// The block's number along the rows and along the columns.
    pub number: [String; 2],
    pub thread: String,
    pub row: String,
    pub lane: String,
    pub column: String,
}

impl Flat {
    pub fn count(&self) -> Expr {
        self.0.iter().fold(Expr::ONE, |count, it| count * it.extent.greater(&Expr::ZERO))
    }

    /// Whether runs of this many positions never cross from one position of the outer loops to the next.
    pub fn has_runs(&self, length: usize) -> bool {
        self.0.last().is_some_and(|it| is_multiple(&it.extent, length))
    }
}

impl Blocks {
    pub fn new(op: &Structured, spread: &Spread) -> Blocks {
        let size = [spread.rows, spread.columns].map(|[threads, each]| threads * each);
        let first_column = op.loops.len().saturating_sub(usize::from(size[1] > 1));
        let pick = |wanted: &dyn Fn(usize) -> bool| {
            Flat((0..op.loops.len()).filter(|&axis| wanted(axis)).map(|axis| op.loops[axis].clone()).collect())
        };
        Blocks {
            batch: pick(&|axis| spread.batch.contains(&axis)),
            rows: pick(&|axis| axis < first_column && !spread.batch.contains(&axis)),
            columns: pick(&|axis| axis >= first_column),
            size,
        }
    }

    pub fn row_count(&self) -> Expr {
        self.rows.count()
    }

    pub fn count(&self) -> Expr {
        self.counts().iter().product()
    }

    /// Neighbouring blocks share their columns, and so a product's weights.
    pub(super) fn counts(&self) -> [Expr; 3] {
        [
            self.batch.count(),
            self.columns.count().ceil_div(&self.size[1].into()),
            self.rows.count().ceil_div(&self.size[0].into()),
        ]
    }
}
