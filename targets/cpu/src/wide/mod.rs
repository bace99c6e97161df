//! Wide strips: the inner loops of a structured op as AVX-512 code, since Cranelift's vectors stop at 128 bits.
//!
//! A strip is a nest of counted loops in which every address moves by equal steps, or is gathered. The kernel around it
//! runs any other loops, and works out its arguments.
//!
//! Each read is proved in range, or masked to the lanes that are.

mod arithmetic;
mod assemble;
mod formula;
mod gather;
mod lower;
mod memory;
mod parts;
mod reduce;
mod registers;

use iced_x86::Code;
use smallvec::SmallVec;
use tenon_ir::{Expr, Read};

pub use assemble::Machine;

/// How many 32-bit lanes a vector has.
const LANES: usize = 16;

/// The most vectors that reductions keep in registers at once.
const MAX_TOTALS: usize = 16;

/// How the rules want an op run.
#[derive(Debug)]
pub struct Settings {
    /// Whether the lanes hold terms of the reductions, and not elements of the result.
    pub along_reductions: bool,
    /// How many go in one trip. With none, every trip is masked.
    pub vectors: usize,
    /// Axes whose positions are all computed together, so that they share what they can.
    pub unrolled: Vec<usize>,
    /// The same for so many neighbours at a time, along the loop outside the lanes'.
    pub block: Option<i64>,
}

/// The inner loops of an op. Its code takes the address of its slots, after which there must be room for its frame.
#[derive(Default)]
pub struct Wide {
    /// How many of the op's loops the caller runs, but for those that are unrolled.
    pub outer: usize,
    pub slots: Vec<Slot>,
    /// Reads whose indices come from tensors, with zero for the others. The caller checks and locates them.
    pub lookups: Vec<Read>,
    /// Indices that it computes in 32 bits.
    pub narrow: Vec<Expr>,
    constants: Vec<[u32; LANES]>,
    /// How many registers are set aside for totals.
    totals: usize,
    steps: Vec<Step>,
}

/// An i64 in the memory that a strip is given.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Slot {
    Index(Expr),
    /// The address of an element of a tensor. The operands are numbered first, then the result, then the lookups.
    Address(usize, Expr),
    /// It must start as zero, and stays so unless a read of this operand is out of range.
    Fault(usize),
    /// The strip's own.
    Counter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Vector {
    Computed(usize),
    Constant(usize),
    /// The running result of a reduction.
    Total(usize),
}

/// A number for a loop: a constant, or what a slot holds.
#[derive(Debug, Clone, Copy)]
enum Amount {
    Fixed(i32),
    Slot(usize),
}

#[derive(Debug, Clone, Copy)]
enum Place {
    /// The low half of a slot.
    Slot(usize),
    /// Some bytes on from the address in a slot, and so many more for each lane before this trip's first.
    Memory { slot: usize, offset: i32, step: i32 },
}

#[derive(Debug)]
enum Step {
    /// With three inputs, the instruction overwrites the first.
    Compute {
        result: Vector,
        code: Code,
        inputs: SmallVec<[Vector; 3]>,
        immediate: Option<u8>,
    },
    /// Compares two inputs, and takes the third where that holds and the fourth elsewhere.
    Blend {
        result: Vector,
        test: Code,
        predicate: u8,
        inputs: [Vector; 4],
    },
    /// The position of the first lane in its loop, in every lane.
    Position {
        result: Vector,
    },
    /// A value in the lanes that the tail has, and zero in the others.
    Within {
        result: Vector,
        value: Vector,
    },
    /// Only the lanes in which `only` is not zero are read; the others become zero. A gather has byte `offsets`.
    Load {
        result: Vector,
        code: Code,
        place: Place,
        only: Option<Vector>,
        offsets: Option<Vector>,
        is_tail: bool,
    },
    /// Loads words from `place` if each of some slots is from zero to below its bound, and else takes a constant.
    LoadOr {
        result: Vector,
        place: Place,
        bounds: SmallVec<[(usize, Amount); 2]>,
        constant: Vector,
        is_tail: bool,
    },
    /// Sets a slot to something other than zero if `inside` is zero in any lane.
    Require {
        inside: Vector,
        slot: usize,
        is_tail: bool,
    },
    Store {
        code: Code,
        place: Place,
        value: Vector,
        is_tail: bool,
    },
    Assign {
        total: Vector,
        value: Vector,
        is_tail: bool,
    },
    Loop(Box<Repeat>),
}

#[derive(Debug)]
struct Repeat {
    /// The least of these is how many positions there are.
    counts: Vec<Amount>,
    pace: Pace,
    /// Slots that start as copies of others, and how far each moves with a trip.
    counters: Vec<(usize, usize, Amount)>,
    body: Vec<Step>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Pace {
    /// One position to a trip, with the trips that are left in this slot.
    Single(usize),
    /// So many whole vectors to a trip, from the first position or else from where the loop before stopped.
    Vectors { count: usize, is_first: bool },
    /// The same for one vector, whose lanes beyond the end are masked.
    Tail { is_first: bool },
}

impl Place {
    fn moved(self, bytes: i32) -> Place {
        let Place::Memory { slot, offset, step } = self else { unreachable!("tensors are in memory") };
        Place::Memory { slot, offset: offset + bytes, step }
    }
}

impl Step {
    /// Visits each vector that it reads, inside loops too.
    fn reads(&self, visit: &mut impl FnMut(Vector)) {
        match self {
            Step::Compute { inputs, .. } => inputs.iter().copied().for_each(visit),
            Step::Blend { inputs, .. } => inputs.iter().copied().for_each(visit),
            Step::Position { .. } | Step::LoadOr { .. } => {}
            Step::Load { only, offsets, .. } => only.iter().chain(offsets).copied().for_each(visit),
            Step::Require { inside, .. } => visit(*inside),
            Step::Within { value, .. } | Step::Store { value, .. } | Step::Assign { value, .. } => visit(*value),
            Step::Loop(repeat) => repeat.body.iter().for_each(|step| step.reads(visit)),
        }
    }
}
