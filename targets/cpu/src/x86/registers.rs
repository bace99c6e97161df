//! Which vectors are in registers. Each stretch of code between loops starts with none, so that nothing has to agree
//! across a jump. When they run out, the vector that is needed last goes to the frame.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::strip::{Step, Vector};

#[derive(Default)]
pub struct Registers {
    held: Vec<Option<Vector>>,
    /// The steps of the block that have to read each vector, in order.
    readers: FxHashMap<Vector, SmallVec<[usize; 4]>>,
    /// The step at hand, and a bit for each register that it has been given.
    now: usize,
    taken: u32,
}

impl Registers {
    /// So many empty registers, for a block.
    pub fn new(count: usize, steps: &[Step]) -> Registers {
        let mut readers: FxHashMap<_, SmallVec<_>> = FxHashMap::default();
        for (position, step) in steps.iter().enumerate() {
            step.reads(&mut |vector| readers.entry(vector).or_default().push(position));
        }
        Registers { held: vec![None; count], readers, ..Registers::default() }
    }

    pub fn start_step(&mut self, now: usize) {
        (self.now, self.taken) = (now, 0);
    }

    pub fn find(&self, vector: Vector) -> Option<usize> {
        self.held.iter().position(|&held| held == Some(vector))
    }

    /// Whether a later step reads a vector too, and a quarter of the registers are free.
    pub fn is_worth_keeping(&self, vector: Vector) -> bool {
        let free = || (0..self.held.len()).filter(|&register| self.needed(register).is_none());
        self.find(vector).is_none()
            && self.next_reader(vector, self.now + 1).is_some()
            && free().nth(self.held.len() / 4).is_some()
    }

    /// Finds a register that this step does not use, for a vector or just for this step. Returns what had to leave it.
    pub fn take(&mut self, vector: Option<Vector>) -> (usize, Option<Vector>) {
        let others = || (0..self.held.len()).filter(|register| self.taken >> register & 1 == 0);
        let free = others().find(|&register| self.needed(register).is_none());
        let register = free.or_else(|| others().max_by_key(|&it| self.needed(it))).expect("there are registers");
        self.taken |= 1 << register;
        (register, std::mem::replace(&mut self.held[register], vector).filter(|_| free.is_none()))
    }

    /// Gives a vector the register of one that no later step reads.
    pub fn inherit(&mut self, vector: Vector, old: Vector) -> Option<usize> {
        let register = self.find(old).filter(|_| self.next_reader(old, self.now + 1).is_none())?;
        self.held[register] = Some(vector);
        Some(register)
    }

    /// Drops the copy of a vector that has changed.
    pub fn forget(&mut self, vector: Vector) {
        self.find(vector).into_iter().for_each(|register| self.held[register] = None);
    }

    /// Empties them all, and returns those that are still needed.
    pub fn clear(&mut self) -> Vec<(usize, Vector)> {
        let needed = (0..self.held.len()).filter(|&register| self.needed(register).is_some());
        let needed = Vec::from_iter(needed.filter_map(|register| Some((register, self.held[register]?))));
        self.held.fill(None);
        needed
    }

    /// The next step, from the one at hand, that reads a register.
    fn needed(&self, register: usize) -> Option<usize> {
        self.next_reader(self.held[register]?, self.now)
    }

    fn next_reader(&self, vector: Vector, from: usize) -> Option<usize> {
        let readers = self.readers.get(&vector)?;
        readers.get(readers.partition_point(|&reader| reader < from)).copied()
    }
}
