//! Shares the elements of a structured op among the threads of a workgroup, as its [`Spread`] says.
//!
//! A position beyond the edge is moved back onto it. So every thread computes something valid and can take part in
//! barriers, every proof about the op's own loops still holds, and only the stores need a condition.

use tenon_ir::{Expr, Loop, Result, Spread, Structured};

use super::index::is_multiple;
use super::memory::View;
use super::{Point, Writer};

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
    batch: Flat,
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
    fn counts(&self) -> [Expr; 3] {
        [
            self.batch.count(),
            self.columns.count().ceil_div(&self.size[1].into()),
            self.rows.count().ceil_div(&self.size[0].into()),
        ]
    }
}

impl Writer<'_> {
    /// Computes and stores the block with some number.
    pub(super) fn structured(
        &mut self,
        op: &Structured,
        spread: &Spread,
        operands: Vec<View>,
        result: &View,
        number: &str,
    ) -> Result<()> {
        let blocks = Blocks::new(op, spread);
        let [batch, column_block, row_block] = &self.digits(number, &blocks.counts())[..] else { unreachable!() };
        let thread = self.text.value(format!("thread & {}", spread.threads() - 1));
        let places = self.digits(&thread, &[spread.rows[0], spread.lanes, spread.columns[0]].map(Expr::from));
        let [row, lane, column] = places.try_into().expect("there are three");
        let (batch, number) =
            (self.spots(&blocks.batch, batch, 1, 1).remove(0).point, [row_block.clone(), column_block.clone()]);
        let block = Block { spread: spread.clone(), blocks, batch, number, thread, row, lane, column };

        let (rows, run) = (self.rows(&block), block.run());
        let columns: Vec<Vec<Spot>> = (0..spread.columns[1] / run)
            .map(|group| self.column_run(&block, &format!("{} + {}", group * spread.columns[0], block.column)))
            .collect();
        let point = |row: &Spot, column: &Spot| [&block.batch[..], &row.point, &column.point].concat();
        let points: Vec<Point> =
            rows.iter().flat_map(|row| columns.iter().flatten().map(|column| point(row, column))).collect();
        let first_lane = (spread.lanes > 1).then(|| format!("{} == 0", block.lane));
        let together = if block.blocks.columns.has_runs(run) { run } else { 1 };
        (self.operands, self.block) = (operands, Some(block));
        let values = self.values(&op.body, &points)?;

        let indices: Vec<Expr> = op.loops.iter().map(Loop::position).collect();
        let (offset, columns) = (result.offset(&indices), columns.concat());
        for first in (0..points.len()).step_by(together) {
            let (row, column) = (&rows[first / columns.len()], &columns[first % columns.len()]);
            let conditions: Vec<&str> =
                [&row.valid, &column.valid, &first_lane].into_iter().flatten().map(String::as_str).collect();
            let store = |this: &mut Self| {
                this.store(result, &offset.substitute_loops(&points[first]), &values[first..][..together]);
                Ok(())
            };
            if conditions.is_empty() {
                store(self)?
            } else {
                self.nested(&format!("if {}", conditions.join(" && ")), store)?
            }
        }
        Ok(())
    }

    /// This thread's rows. Those of neighbouring threads alternate, so that together they touch consecutive memory.
    fn rows(&mut self, block: &Block) -> Vec<Spot> {
        let [threads, each] = block.spread.rows;
        (0..each).map(|n| self.row(block, &format!("{} + {}", n * threads, block.row))).collect()
    }

    /// The row at a place in the block.
    pub(super) fn row(&mut self, block: &Block, place: &str) -> Spot {
        let size = block.blocks.size[0];
        let position = self.text.value(format!("{} * {size} + {place}", block.number[0]));
        self.spots(&block.blocks.rows, &position, 1, size).remove(0)
    }

    /// The run of columns at a place in the block.
    pub(super) fn column_run(&mut self, block: &Block, place: &str) -> Vec<Spot> {
        let size = block.blocks.size[1];
        let position = self.text.value(format!("{} * {} + {place}", block.number[1], size / block.run()));
        self.spots(&block.blocks.columns, &position, block.run(), size)
    }

    /// The run of `length` positions that has `number` runs before it. It is inside if all are taken `size` at a time.
    pub(super) fn spots(&mut self, flat: &Flat, number: &str, length: usize, size: usize) -> Vec<Spot> {
        if length > 1 && !flat.has_runs(length) {
            let single = |n| {
                let position = self.text.value(format!("{number} * {length} + {n}"));
                self.spots(flat, &position, 1, size).remove(0)
            };
            return (0..length).map(single).collect();
        }
        let mut shape: Vec<Expr> = flat.0.iter().map(|it| it.extent.clone()).collect();
        if let Some(last) = shape.last_mut() {
            *last = last.floor_div(&length.into());
        }
        let (mut number, mut valid) = (number.to_string(), None);
        if !is_multiple(&flat.count(), size) {
            let count = self.index(&shape.iter().product());
            valid = Some(self.text.value(format!("{number} < {count}")));
            number = self.text.value(format!("min({number}, {count} - 1)"));
        }
        let digits = self.digits(&number, &shape);
        let positions = digits.iter().zip(&shape).map(|(digit, extent)| self.counted(digit, extent));
        let first: Point = flat.0.iter().cloned().zip(positions).collect();
        let spot = |n: usize| {
            let mut point = first.clone();
            point.last_mut().into_iter().for_each(|(_, last)| *last = &*last * Expr::from(length) + Expr::from(n));
            Spot { point, valid: valid.clone() }
        };
        (0..length).map(spot).collect()
    }
}

impl Block {
    /// How many consecutive columns a thread holds.
    pub fn run(&self) -> usize {
        if self.spread.columns[1].is_multiple_of(4) { 4 } else { 1 }
    }
}
