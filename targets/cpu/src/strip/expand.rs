//! Operations on vectors. One that the machine lacks is made from those that every machine has.

use super::builder::Builder;
use super::steps::{Direction, Distance, Lane, Op, Step, Test, Vector};

impl Builder<'_> {
    pub fn op(&mut self, op: Op, lane: Lane, inputs: &[Vector]) -> Vector {
        let expanded = if (self.machine.has)(op, lane) { None } else { self.expand(op, lane, inputs) };
        expanded.unwrap_or_else(|| self.computing(|result| Step::Compute { result, op, lane, inputs: inputs.into() }))
    }

    /// An operation whose second input is a constant.
    pub fn with_bits(&mut self, op: Op, lane: Lane, value: Vector, bits: u64) -> Vector {
        if let (Op::Xor, Some(known)) = (op, self.as_splat(lane, value)) {
            return self.splat(lane, known ^ bits);
        }
        let constant = self.splat(lane, bits);
        self.op(op, lane, &[value, constant])
    }

    pub fn with_float(&mut self, op: Op, lane: Lane, value: Vector, constant: f64) -> Vector {
        let constant = self.float(lane, constant);
        self.op(op, lane, &if matches!(op, Op::AtMost | Op::AtLeast) { [constant, value] } else { [value, constant] })
    }

    pub fn left(&mut self, lane: Lane, value: Vector, distance: u8) -> Vector {
        self.op(Op::Shift(Direction::Left, Distance::Fixed(distance)), lane, &[value])
    }

    pub fn right(&mut self, lane: Lane, value: Vector, distance: u8) -> Vector {
        self.op(Op::Shift(Direction::Right, Distance::Fixed(distance)), lane, &[value])
    }

    pub fn not(&mut self, truth: Vector) -> Vector {
        self.with_bits(Op::Xor, Lane::U32, truth, u64::MAX)
    }

    pub fn select(&mut self, truth: Vector, yes: Vector, no: Vector) -> Vector {
        self.op(Op::Select, Lane::U32, &[truth, yes, no])
    }

    /// For each lane, the word of some inputs that `source` names.
    pub fn shuffle(&mut self, inputs: &[Vector], source: impl Fn(usize) -> usize) -> Vector {
        let order = self.constant(|lane| source(lane) as u32);
        self.op(Op::Shuffle, Lane::U32, &[inputs, &[order]].concat())
    }

    /// Elements of 64 bits, from their low and their high words.
    pub fn pairs(&mut self, low: Vector, high: Vector) -> [Vector; 2] {
        let lanes = self.machine.lanes;
        [0, lanes / 2].map(|first| match low == high {
            true => self.shuffle(&[low], |word| first + word / 2),
            false => self.shuffle(&[low, high], |word| first + word / 2 + word % 2 * lanes),
        })
    }

    /// The low words of elements of 64 bits, or with 1 the high ones.
    pub fn words(&mut self, pairs: [Vector; 2], which: usize) -> Vector {
        self.shuffle(&pairs, |lane| 2 * lane + which)
    }

    /// `None` if the operation is not optional.
    fn expand(&mut self, op: Op, lane: Lane, inputs: &[Vector]) -> Option<Vector> {
        Some(match (op, inputs) {
            (Op::MulAdd, &[a, b, addend]) => {
                let product = self.op(Op::Mul, lane, &[a, b]);
                self.op(Op::Add, lane, &[product, addend])
            }
            (Op::Mul, &[a, b]) if !lane.is_float() && lane.words() == 2 => self.long_product(a, b),
            (Op::Min | Op::Max, &[a, b]) if lane.is_float() => {
                let chosen = self.op(if op == Op::Min { Op::AtMost } else { Op::AtLeast }, lane, &[a, b]);
                if (self.machine.has)(Op::Choose(Test::Unordered), lane) {
                    return Some(self.op(Op::Choose(Test::Unordered), lane, &[a, a, a, chosen]));
                }
                // All ones is a NaN too.
                let is_nan = self.op(Op::Compare(Test::Unordered), lane, &[a, a]);
                self.op(Op::Or, lane, &[chosen, is_nan])
            }
            (Op::Min, &[a, b]) if lane.words() == 2 => self.op(Op::Choose(Test::Less), lane, &[a, b, a, b]),
            (Op::Max, &[a, b]) if lane.words() == 2 => self.op(Op::Choose(Test::Less), lane, &[a, b, b, a]),
            (Op::Choose(test), &[a, b, yes, no]) => {
                let (truth, is_opposite) = self.compare(test, lane, a, b);
                if is_opposite { self.select(truth, no, yes) } else { self.select(truth, yes, no) }
            }
            (Op::Compare(test), &[a, b]) if !is_basic(test, lane) => {
                let (truth, is_opposite) = self.compare(test, lane, a, b);
                if is_opposite { self.not(truth) } else { truth }
            }
            (Op::Shift(Direction::Right, _), &[value, ref distance @ ..]) if lane == Lane::I64 => {
                let sign = self.with_bits(Op::Compare(Test::Less), lane, value, 0);
                let flipped = self.op(Op::Xor, lane, &[value, sign]);
                let shifted = self.op(op, Lane::U64, &[&[flipped], distance].concat());
                self.op(Op::Xor, lane, &[shifted, sign])
            }
            (Op::Shift(direction, Distance::PerLane), &[value, distance]) => {
                self.shift_by_bits(direction, lane, value, distance)
            }
            (Op::CopySign, &[size, sign]) => {
                let size = self.with_bits(Op::And, lane, size, !lane.sign());
                let sign = self.with_bits(Op::And, lane, sign, lane.sign());
                self.op(Op::Or, lane, &[size, sign])
            }
            (Op::RoundToHalf, &[value]) => self.round_to_half(value),
            _ => return None,
        })
    }

    /// The result of a test, or else of its opposite, and which of those it is.
    fn compare(&mut self, test: Test, lane: Lane, a: Vector, b: Vector) -> (Vector, bool) {
        match test {
            _ if is_basic(test, lane) || (self.machine.has)(Op::Compare(test), lane) => {
                (self.op(Op::Compare(test), lane, &[a, b]), false)
            }
            Test::NotEqual => (self.op(Op::Compare(Test::Equal), lane, &[a, b]), true),
            Test::LessEqual => (self.op(Op::Compare(Test::Less), lane, &[b, a]), true),
            _ => {
                let moved = [a, b].map(|it| self.with_bits(Op::Xor, lane, it, lane.sign()));
                (self.op(Op::Compare(test), lane.integer(true), &moved), false)
            }
        }
    }

    fn long_product(&mut self, a: Vector, b: Vector) -> Vector {
        let [high_a, high_b] = [a, b].map(|it| self.right(Lane::U64, it, 32));
        let [low, first, second] = [[a, b], [high_a, b], [a, high_b]].map(|it| self.op(Op::MulWords, Lane::U64, &it));
        let middle = self.op(Op::Add, Lane::U64, &[first, second]);
        let raised = self.left(Lane::U64, middle, 32);
        self.op(Op::Add, Lane::U64, &[low, raised])
    }

    /// A shift for each bit that the distance has.
    fn shift_by_bits(&mut self, direction: Direction, lane: Lane, mut value: Vector, distance: Vector) -> Vector {
        let (width, zero) = (32 * lane.words() as u8, self.truth(false));
        let all_out =
            if direction == Direction::Right && lane.is_signed() { self.right(lane, value, width - 1) } else { zero };
        for bit in (0..width.ilog2()).map(|power| 1 << power) {
            let shifted = self.op(Op::Shift(direction, Distance::Fixed(bit)), lane, &[value]);
            let wanted = self.with_bits(Op::And, lane, distance, bit.into());
            value = self.op(Op::Choose(Test::Equal), lane, &[wanted, zero, value, shifted]);
        }
        let beyond = self.with_bits(Op::And, lane, distance, !u64::from(width - 1));
        self.op(Op::Choose(Test::Equal), lane, &[beyond, zero, value, all_out])
    }

    /// Adding a number 2^13 times as large rounds away the bits that an f16 lacks.
    fn round_to_half(&mut self, value: Vector) -> Vector {
        let size = self.with_bits(Op::And, Lane::F32, value, !Lane::F32.sign());
        let mut large = self.with_bits(Op::And, Lane::F32, value, f32::INFINITY.to_bits().into());
        for (op, power) in [(Op::AtLeast, -14), (Op::AtMost, 15), (Op::Mul, 13)] {
            large = self.with_float(op, Lane::F32, large, 2_f64.powi(power));
        }
        let sum = self.op(Op::Add, Lane::F32, &[size, large]);
        let mut rounded = self.op(Op::Sub, Lane::F32, &[sum, large]);
        // What is too large for an f16 overflows on the way.
        for power in [112, -112] {
            rounded = self.with_float(Op::Mul, Lane::F32, rounded, 2_f64.powi(power));
        }
        self.op(Op::CopySign, Lane::F32, &[rounded, value])
    }
}

/// Whether every machine has a comparison.
fn is_basic(test: Test, lane: Lane) -> bool {
    lane.is_float() || test == Test::Equal || test == Test::Less && lane.is_signed()
}
