//! Which vectors are in registers. Each stretch of code between loops starts with none, so that nothing has to agree
//! across a jump. When they run out, the vector that is needed last goes to the frame.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Step, Vector};

/// The totals take the registers from the last downward.
pub const REGISTERS: usize = 32;

/// How many registers are left for computed vectors, however often a constant is read.
const SPARE: usize = 8;

pub struct Registers {
    held: Vec<Option<Vector>>,
    /// The steps of the block that still have to read each vector, the last first.
    readers: FxHashMap<Vector, SmallVec<[usize; 4]>>,
}

impl Registers {
    /// So many empty registers, for a block.
    pub fn new(count: usize, steps: &[Step]) -> Registers {
        let mut readers: FxHashMap<_, SmallVec<_>> = FxHashMap::default();
        for (position, step) in steps.iter().enumerate().rev() {
            step.reads(&mut |vector| readers.entry(vector).or_default().push(position));
        }
        Registers { held: vec![None; count], readers }
    }

    pub fn find(&self, vector: Vector) -> Option<usize> {
        match vector {
            Vector::Total(n) => Some(REGISTERS - 1 - n),
            _ => self.held.iter().position(|&held| held == Some(vector)),
        }
    }

    /// The next step, from this one, that reads a vector.
    pub fn next_reader(&self, vector: Vector, from: usize) -> Option<usize> {
        self.readers.get(&vector)?.iter().rev().copied().find(|&reader| reader >= from)
    }

    /// Whether a later step reads a vector too, and there are registers to spare.
    pub fn is_worth_keeping(&self, vector: Vector, now: usize) -> bool {
        let free = || self.held.iter().filter(|held| held.is_none_or(|it| self.next_reader(it, now).is_none()));
        self.find(vector).is_none() && self.next_reader(vector, now + 1).is_some() && free().nth(SPARE).is_some()
    }

    /// Gives a vector a register that this step does not read, and returns what had to leave it.
    pub fn take(&mut self, vector: Vector, now: usize) -> (usize, Option<Vector>) {
        let needed = |register: usize| self.next_reader(self.held[register]?, now);
        let all = || 0..self.held.len();
        let free = all().find(|&register| needed(register).is_none());
        let register = free.or_else(|| all().max_by_key(|&register| needed(register))).expect("there are registers");
        (register, self.held[register].replace(vector).filter(|_| free.is_none()))
    }

    /// Gives a vector the register of one that no later step reads.
    pub fn inherit(&mut self, vector: Vector, old: Vector, now: usize) -> Option<usize> {
        let register = self.find(old).filter(|&it| it < self.held.len() && self.next_reader(old, now + 1).is_none())?;
        self.held[register] = Some(vector);
        Some(register)
    }

    /// Empties them all, and returns those that are still needed.
    pub fn clear(&mut self, now: usize) -> Vec<(usize, Vector)> {
        let held: Vec<_> = self.held.iter_mut().map(Option::take).collect();
        let needed = |(register, held): (usize, Option<Vector>)| {
            Some((register, held?)).filter(|it| self.next_reader(it.1, now).is_some())
        };
        held.into_iter().enumerate().filter_map(needed).collect()
    }
}
