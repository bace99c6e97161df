//! The scalar functions, on vectors.

use tenon_ir::{DType, Function, Result, bail};

use super::builder::{Builder, Vectors, nth};
use super::casts::lane_of;
use super::steps::{Direction, Distance, Lane, Op, Rounding, Vector};

impl Builder<'_> {
    /// Combines some values, vector by vector.
    pub fn each<const N: usize>(
        &mut self,
        values: [&[Vector]; N],
        mut combine: impl FnMut(&mut Self, [Vector; N]) -> Vector,
    ) -> Vectors {
        let count = values.iter().map(|it| it.len()).max().unwrap_or(1);
        (0..count).map(|n| combine(self, values.map(|it| nth(it, n)))).collect()
    }

    /// Applies a function of two arguments, or of the first, whose result has their type.
    pub fn apply(&mut self, function: Function, dtype: DType, a: &[Vector], b: &[Vector]) -> Result<Vectors> {
        let lane = lane_of(dtype)?;
        let one = |n| {
            let (a, b) = (nth(a, n), nth(b, n));
            let result = match lane.is_float() {
                true => self.float_function(function, lane, a, b),
                false => self.integer_function(function, lane, a, b),
            };
            let Some(result) = result else { bail!("a strip has no `{}` of {dtype}", function.name()) };
            let stays_in_type = matches!(function, Function::Min | Function::Max | Function::BitAnd | Function::BitOr);
            Ok(if stays_in_type { result } else { self.fitted(result, dtype) })
        };
        (0..a.len().max(b.len())).map(one).collect()
    }

    /// A shift by distances that may be known to be the same in every lane.
    pub fn shift(
        &mut self,
        direction: Direction,
        dtype: DType,
        [a, b]: [&[Vector]; 2],
        is_shared: bool,
    ) -> Result<Vectors> {
        let lane = lane_of(dtype)?;
        Ok(self.each([a, b], |this, [value, distance]| {
            let fixed = this.as_splat(lane, distance).filter(|&it| it < 32 * lane.words() as u64);
            let varying = if is_shared { Distance::Shared } else { Distance::PerLane };
            let shifted = match fixed {
                Some(fixed) => this.op(Op::Shift(direction, Distance::Fixed(fixed as u8)), lane, &[value]),
                None => this.op(Op::Shift(direction, varying), lane, &[value, distance]),
            };
            if direction == Direction::Left { this.fitted(shifted, dtype) } else { shifted }
        }))
    }

    fn integer_function(&mut self, function: Function, lane: Lane, a: Vector, b: Vector) -> Option<Vector> {
        let op = match function {
            Function::Not => return Some(self.not(a)),
            Function::Abs if !lane.is_signed() => return Some(a),
            Function::Neg | Function::Abs => {
                let zero = self.truth(false);
                let negated = self.op(Op::Sub, lane, &[zero, a]);
                return Some(if function == Function::Neg { negated } else { self.op(Op::Max, lane, &[a, negated]) });
            }
            Function::Add => Op::Add,
            Function::Sub => Op::Sub,
            Function::Mul => Op::Mul,
            Function::Min => Op::Min,
            Function::Max => Op::Max,
            Function::And | Function::BitAnd => Op::And,
            Function::Or | Function::BitOr => Op::Or,
            Function::BitXor => Op::Xor,
            _ => return None,
        };
        Some(self.op(op, lane, &[a, b]))
    }

    fn float_function(&mut self, function: Function, lane: Lane, a: Vector, b: Vector) -> Option<Vector> {
        Some(match function {
            Function::Neg => self.with_bits(Op::Xor, lane, a, lane.sign()),
            Function::Abs => self.with_bits(Op::And, lane, a, !lane.sign()),
            Function::Sqrt => self.op(Op::Sqrt, lane, &[a]),
            Function::Round => self.op(Op::Round(Rounding::Nearest), lane, &[a]),
            Function::Floor => self.op(Op::Round(Rounding::Down), lane, &[a]),
            Function::Ceil => self.op(Op::Round(Rounding::Up), lane, &[a]),
            Function::Add => self.op(Op::Add, lane, &[a, b]),
            Function::Sub => self.op(Op::Sub, lane, &[a, b]),
            Function::Mul => self.op(Op::Mul, lane, &[a, b]),
            Function::Div => self.op(Op::Div, lane, &[a, b]),
            Function::Min | Function::Max => {
                let [general, limited] =
                    if function == Function::Min { [Op::Min, Op::AtMost] } else { [Op::Max, Op::AtLeast] };
                match [[a, b], [b, a]].into_iter().find(|[limit, _]| self.is_number(lane, *limit)) {
                    Some(inputs) => self.op(limited, lane, &inputs),
                    None => self.op(general, lane, &[a, b]),
                }
            }
            _ => return None,
        })
    }

    /// Whether it is a constant other than NaN.
    fn is_number(&self, lane: Lane, vector: Vector) -> bool {
        let is_nan =
            |bits| if lane == Lane::F64 { f64::from_bits(bits).is_nan() } else { f32::from_bits(bits as u32).is_nan() };
        self.as_splat(lane, vector).is_some_and(|bits| !is_nan(bits))
    }
}
