//! What a strip is made of, and what a back end says of itself.
//!
//! A vector is a register of 32-bit words, one for each lane. Elements of 64 bits take two vectors for the same lanes. A
//! truth value has all the bits of its lane set, or none.

use smallvec::SmallVec;
use tenon_ir::{Expr, Read};

/// A back end, as the lowering sees it.
#[derive(Debug, Clone, Copy)]
pub struct Machine {
    /// How many words a vector has.
    pub lanes: usize,
    pub registers: usize,
    /// Whether a masked load or store costs no more than a whole one.
    pub has_masks: bool,
    /// Whether it has one of the operations that may be missing.
    pub has: fn(Op, Lane) -> bool,
}

/// The inner loops of an op.
#[derive(Default)]
pub struct Strip {
    /// How many of the op's loops the caller runs, but for those that are unrolled.
    pub outer: usize,
    pub slots: Vec<Slot>,
    /// Reads that the caller checks and locates, with zero for the indices that the strip walks. Where one has a
    /// default, that is the next such read to try.
    pub lookups: Vec<Read>,
    /// Indices that it computes in 32 bits.
    pub narrow: Vec<Expr>,
    pub constants: Vec<Words>,
    /// How many totals it has at once.
    pub totals: usize,
    pub steps: Vec<Step>,
}

/// The bits of a constant vector.
pub type Words = SmallVec<[u32; 16]>;

/// An i64 that a strip is given, or keeps for itself.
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
pub enum Vector {
    Computed(usize),
    Constant(usize),
    /// The running result of a reduction.
    Total(usize),
    /// True in the lanes that the masked trip of a loop has. It is only ever the mask of a load, a store or a selection.
    Tail,
}

/// How an operation takes the bits of a vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    I32,
    U32,
    F32,
    I64,
    U64,
    F64,
}

/// An operation on each lane. Those marked optional are used only if the [`Machine`] has them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Copy,
    /// With no input: the position of the first lane in its loop.
    Position,
    Add,
    Sub,
    /// Optional for 64-bit integers.
    Mul,
    /// The whole product of the low words. Only a machine with no product of 64-bit integers needs it.
    MulWords,
    /// Optional: the product of two inputs plus a third, rounded once.
    MulAdd,
    Div,
    Sqrt,
    Round(Rounding),
    /// Optional for floats, of which it passes NaN on, and for 64-bit integers.
    Min,
    Max,
    /// The lesser of a limit and a float. It is the float if that is NaN, and unspecified if the limit is.
    AtMost,
    AtLeast,
    And,
    Or,
    Xor,
    /// To the right, a signed lane keeps its sign. That is optional for 64 bits.
    Shift(Direction, Distance),
    /// Optional for integers, but for `Equal` and the signed `Less`.
    Compare(Test),
    /// The second input where the first is true, and the third elsewhere.
    Select,
    /// Optional: compares two inputs, and selects between two more.
    Choose(Test),
    /// The words of one or two inputs, counted through both, in the order that a last, constant input gives.
    Shuffle,
    /// From i32 to f32.
    ToFloat,
    /// From f32 to i32, toward zero. It is unspecified out of range.
    ToInteger,
    /// From the f32 in the low half to f64.
    Promote,
    /// From f64 to f32 in the low half.
    Demote,
    /// Optional: the nearest f16, as an f32. A machine that has this has [`Form::Half`] too.
    RoundToHalf,
    /// Optional: the first input with the sign of the second.
    CopySign,
    /// Optional: the first input times two to the power of the second.
    Scale,
    /// Optional: the integer below the base-2 logarithm.
    Exponent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Down,
    Up,
    TowardZero,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Left,
    Right,
}

/// How far a shift goes. A second input that is negative, or as great as the width, shifts everything out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Distance {
    /// Less than the width.
    Fixed(u8),
    /// The second input, which is the same in every lane.
    Shared,
    /// Optional: the second input.
    PerLane,
}

/// Of floats, only `NotEqual` and `Unordered` hold for NaN.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Test {
    Equal,
    Less,
    LessEqual,
    Unordered,
    NotEqual,
}

/// How an element lies in memory. A load extends it to its lane, and a store drops the bits above it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    U8,
    I8,
    U16,
    I16,
    /// An f16, which a lane holds as an f32.
    Half,
    Word,
    /// Two words, only at a place whose step is zero.
    Pair,
}

/// A number for a loop: a constant, or what a slot holds.
#[derive(Debug, Clone, Copy)]
pub enum Amount {
    Fixed(i32),
    Slot(usize),
}

/// Some bytes on from the address in a slot, and `pace` more for each position before this trip's first.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub slot: usize,
    pub offset: i32,
    pub pace: i32,
    /// How many bytes lie between one lane and the next. With none, a load fills every lane and a store takes the first.
    pub step: i32,
}

/// More bytes to add to a place, as i32.
#[derive(Debug, Clone, Copy)]
pub enum Offsets {
    None,
    /// They are the same in every lane.
    Shared(Vector),
    PerLane(Vector),
}

/// Only the lanes in which the mask is true are read, and the others become zero.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub form: Form,
    pub place: Place,
    pub offsets: Offsets,
    pub mask: Option<Vector>,
}

/// Its elements are consecutive, or there is one.
#[derive(Debug, Clone, Copy)]
pub struct Store {
    pub form: Form,
    pub place: Place,
    pub mask: Option<Vector>,
}

#[derive(Debug)]
pub enum Step {
    Compute {
        result: Vector,
        op: Op,
        lane: Lane,
        inputs: SmallVec<[Vector; 4]>,
    },
    /// A slot, or its low word, in every lane.
    Splat {
        result: Vector,
        lane: Lane,
        slot: usize,
    },
    Load {
        result: Vector,
        load: Load,
    },
    /// Loads consecutive words if each of some slots is from zero to below its bound, and else takes a constant.
    LoadOr {
        result: Vector,
        load: Load,
        bounds: SmallVec<[(usize, Amount); 2]>,
        constant: usize,
    },
    Store {
        value: Vector,
        store: Store,
    },
    /// Sets a slot to something other than zero unless a truth value holds in every lane.
    Require {
        truth: Vector,
        slot: usize,
    },
    Assign {
        total: Vector,
        value: Vector,
    },
    Loop(Box<Repeat>),
}

#[derive(Debug)]
pub struct Repeat {
    /// The least of these is how many positions there are.
    pub counts: Vec<Amount>,
    pub trips: Trips,
    pub counters: Vec<Counter>,
    pub body: Vec<Step>,
}

/// A slot that starts as a copy of another, and moves with each trip of a loop.
#[derive(Debug, Clone, Copy)]
pub struct Counter {
    pub slot: usize,
    pub start: usize,
    pub step: Amount,
}

/// How a loop takes its positions. The lanes' loop is several in a row, each going on from where the last stopped.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trips {
    /// One at a time, with the trips that are left in this slot.
    Single(usize),
    /// So many whole vectors at a time.
    Vectors { count: usize, is_first: bool },
    /// One vector at a time, whose lanes beyond the end are masked.
    Tail { is_first: bool },
    /// If any are left, one whole vector that ends at the end, and so does some again.
    Overlap,
}

impl Lane {
    pub fn is_float(self) -> bool {
        matches!(self, Lane::F32 | Lane::F64)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Lane::I32 | Lane::I64)
    }

    /// How many words an element takes.
    pub fn words(self) -> usize {
        if matches!(self, Lane::I32 | Lane::U32 | Lane::F32) { 1 } else { 2 }
    }

    /// The integers of the same width, with or without a sign.
    pub fn integer(self, is_signed: bool) -> Lane {
        [[Lane::U32, Lane::I32], [Lane::U64, Lane::I64]][self.words() - 1][usize::from(is_signed)]
    }

    /// Its highest bit.
    pub fn sign(self) -> u64 {
        1 << (32 * self.words() - 1)
    }
}

impl Form {
    pub fn bytes(self) -> i32 {
        match self {
            Form::U8 | Form::I8 => 1,
            Form::U16 | Form::I16 | Form::Half => 2,
            Form::Word => 4,
            Form::Pair => 8,
        }
    }
}

impl Place {
    pub fn moved(self, bytes: i32) -> Place {
        Place { offset: self.offset + bytes, ..self }
    }
}

impl Step {
    /// Visits each vector that it reads, inside loops too.
    pub fn reads(&self, visit: &mut impl FnMut(Vector)) {
        match self {
            Step::Compute { inputs, .. } => inputs.iter().copied().for_each(visit),
            Step::Splat { .. } => {}
            Step::Load { load, .. } | Step::LoadOr { load, .. } => {
                if let Offsets::Shared(offsets) | Offsets::PerLane(offsets) = load.offsets {
                    visit(offsets);
                }
                load.mask.into_iter().for_each(visit);
            }
            Step::Store { value, store } => store.mask.into_iter().chain([*value]).for_each(visit),
            Step::Require { truth: value, .. } | Step::Assign { value, .. } => visit(*value),
            Step::Loop(repeat) => repeat.body.iter().for_each(|step| step.reads(visit)),
        }
    }
}
