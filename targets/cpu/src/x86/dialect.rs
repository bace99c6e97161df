//! What differs between the instruction sets of x86.

use super::encoder::Operand;
use super::writer::Writer;
use crate::strip::{Distance, Form, Lane, Machine, Op, Rounding, Test, Vector};

/// A mask is `None` for all lanes. Each method may use temporary registers.
pub trait Dialect {
    const MACHINE: Machine;

    fn compute(writer: &mut Writer, result: Vector, op: Op, lane: Lane, inputs: &[Vector]);

    /// Makes the tail's mask from the number of positions left, which is in `r9`.
    fn start_tail(writer: &mut Writer);

    /// Sets the zero flag if a mask has no lane.
    fn test_mask(writer: &mut Writer, mask: Vector);

    /// Puts a bit for each lane of a mask in `r9`.
    fn mask_bits(writer: &mut Writer, mask: Vector);

    /// Whether its own loads and stores of a form can have a mask.
    fn can_mask(form: Form) -> bool;

    /// Fills a register from consecutive elements, which are in memory or in another.
    fn extend(writer: &mut Writer, form: Form, to: Operand, from: Operand, mask: Option<Vector>);

    /// The elements of a register, side by side at the start of another.
    fn pack(writer: &mut Writer, form: Form, value: Operand) -> Operand;

    /// Stores consecutive elements.
    fn store(writer: &mut Writer, form: Form, to: Operand, value: Operand, mask: Option<Vector>);

    /// Loads the words that lie so many bytes from `r10`.
    fn gather(writer: &mut Writer, to: Operand, offsets: Operand, mask: Option<Vector>);

    /// Loads narrow elements that are at most four bytes apart, and packs them.
    fn pick(writer: &mut Writer, form: Form, from: Operand, step: i32) -> Operand;
}

/// The number by which an instruction names a comparison.
pub fn predicate(test: Test) -> i32 {
    match test {
        Test::Equal => 0,
        Test::Less => 1,
        Test::LessEqual => 2,
        Test::Unordered => 3,
        Test::NotEqual => 4,
    }
}

/// The number that the instruction for an operation ends with, if it has one.
pub fn immediate(op: Op) -> Option<i32> {
    // The 8 keeps a rounding from reporting that it is inexact.
    match op {
        Op::Round(Rounding::Nearest) => Some(8),
        Op::Round(Rounding::Down) => Some(8 | 1),
        Op::Round(Rounding::Up) => Some(8 | 2),
        Op::Round(Rounding::TowardZero) => Some(8 | 3),
        Op::Shift(_, Distance::Fixed(distance)) => Some(distance.into()),
        _ => None,
    }
}

/// Of one thing for 32 bits and one for 64, that for a lane.
pub fn by_width<T: Copy>(lane: Lane, choices: [T; 2]) -> T {
    choices[lane.words() - 1]
}
