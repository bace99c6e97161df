//! Shares the elements of a structured op among the threads of a workgroup, as its [`Spread`] says.
//!
//! A position beyond the edge is moved back onto it. So every thread computes something valid and can take part in
//! barriers, every proof about the op's own loops still holds, and only the stores need a condition.

use tenon_ir::{Expr, Loop, Result, Spread, Structured};

use super::blocks::{Block, Blocks, Flat, Point, Spot};
use super::multiples::is_multiple;
use super::writer::{View, Writer};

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
