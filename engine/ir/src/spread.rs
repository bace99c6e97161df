//! How the threads of a workgroup share a structured op.

use crate::{Result, ensure};

/// The most threads in a workgroup, and the most elements that one thread holds at once.
const MAX_THREADS: usize = 1024;
const MAX_HELD: usize = 256;

/// The op is seen as a batch of matrices: its last axis is the columns, and all the others that are not batch axes
/// run together as the rows. A workgroup computes one block of one matrix at a time.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Spread {
    /// The axes of which a block has one position.
    pub batch: Vec<usize>,
    /// How many threads lie along the rows of a block, and how many rows each holds.
    pub rows: [usize; 2],
    /// The same for the columns. If both are 1, the last axis counts among the rows.
    pub columns: [usize; 2],
    /// How many threads share the terms of each outermost reduction.
    pub lanes: usize,
    /// How many consecutive terms a thread takes at once.
    pub step: usize,
    /// How many terms of a product's factors go through workgroup memory at once, if any do.
    pub stage: usize,
    /// Of several spreads, the first is used for which there are at least so many rows, blocks, and terms in a
    /// reduction; or else the last.
    pub least: [usize; 3],
}

impl Spread {
    /// How many threads it takes.
    pub fn threads(&self) -> usize {
        self.rows[0] * self.columns[0] * self.lanes
    }

    /// Checks that it can be applied to an op of this rank.
    pub fn check(&self, rank: usize) -> Result<()> {
        let (threads, held) = ([self.rows[0], self.columns[0], self.lanes], [self.rows[1], self.columns[1], self.step]);
        let within = |counts: [usize; 3], most| {
            counts.iter().try_fold(1_usize, |a, &b| a.checked_mul(b)).is_some_and(|all| (1..=most).contains(&all))
        };
        ensure!(
            threads.iter().all(|count| count.is_power_of_two()) && within(threads, MAX_THREADS),
            "the numbers of threads must be powers of two, and at most {MAX_THREADS} in all"
        );
        ensure!(
            within(held, 4 * MAX_HELD) && held[0] * held[1] <= MAX_HELD,
            "a thread must hold from 1 to {MAX_HELD} elements"
        );
        let is_staged = self.stage <= MAX_HELD && self.stage.is_multiple_of(4) && self.columns[1].is_multiple_of(4);
        ensure!(
            self.stage == 0 || (is_staged && self.lanes == 1),
            "a stage needs one lane, and terms and columns in fours"
        );
        let is_ordered = self.batch.is_sorted_by(|a, b| a < b) && self.batch.iter().all(|axis| axis + 1 < rank);
        ensure!(is_ordered, "the batch axes must be in order, and before the last axis");
        Ok(())
    }
}

/// A thread for each element.
impl Default for Spread {
    fn default() -> Spread {
        Spread { batch: Vec::new(), rows: [64, 1], columns: [1, 1], lanes: 1, step: 1, stage: 0, least: [0; 3] }
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Spread { batch, rows, columns, lanes, step, stage, least } = self;
        write!(f, "[{batch:?}, {rows:?}, {columns:?}, {lanes}, {step}, {stage}, {least:?}]")
    }
}
