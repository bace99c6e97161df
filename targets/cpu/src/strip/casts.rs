//! How lanes hold each element type, and the conversions between them. A narrow integer is held extended, and a narrow
//! float as the f32 that equals it.

use tenon_ir::{DType, Number, Result, bail, ensure};

use super::builder::{Builder, Vectors, nth};
use super::steps::{Lane, Op, Rounding, Test, Vector};

/// Adding this to a whole f64 of up to 51 bits leaves that in the low bits.
const WHOLE: f64 = (3_u64 << 51) as f64;

pub fn lane_of(dtype: DType) -> Result<Lane> {
    Ok(match dtype {
        DType::F64 => Lane::F64,
        DType::I64 => Lane::I64,
        DType::U64 => Lane::U64,
        DType::F32 | DType::F16 | DType::BF16 => Lane::F32,
        DType::U32 | DType::Bool => Lane::U32,
        _ if dtype.is_integer() => Lane::I32,
        _ => bail!("a strip has no {dtype}"),
    })
}

impl Builder<'_> {
    pub fn number(&mut self, number: Number) -> Result<Vector> {
        Ok(match lane_of(number.dtype())? {
            _ if number.dtype() == DType::Bool => self.truth(number.is_true()),
            lane if lane.is_float() => self.float(lane, number.to_f64()),
            lane => self.splat(lane, number.to_i128() as u64),
        })
    }

    pub fn cast(&mut self, values: &[Vector], from: DType, to: DType) -> Result<Vectors> {
        let is_half = matches!(to, DType::F16 | DType::BF16);
        ensure!(
            !is_half || from == DType::F32 || from.size() < 4,
            "a {from} would be rounded twice on its way to {to}"
        );
        let (source, target) = (lane_of(from)?, lane_of(to)?);
        Ok(match (source.words(), target.words()) {
            _ if from == to => values.into(),
            (1, 1) => values.iter().map(|&it| self.between_words(it, from, to)).collect(),
            (1, _) => values.iter().flat_map(|&it| self.lengthened(it, from, to)).collect(),
            (_, 1) => values.chunks(2).map(|it| self.shortened([it[0], nth(it, 1)], source, to)).collect(),
            _ => values.iter().map(|&it| self.between_pairs(it, source, to)).collect(),
        })
    }

    /// The nearest value of a type, from the result of arithmetic in the lanes that hold it.
    pub fn fitted(&mut self, value: Vector, dtype: DType) -> Vector {
        match dtype {
            DType::F16 => self.op(Op::RoundToHalf, Lane::F32, &[value]),
            DType::BF16 => {
                let kept = self.right(Lane::U32, value, 16);
                let odd = self.with_bits(Op::And, Lane::U32, kept, 1);
                let raised = self.with_bits(Op::Add, Lane::U32, value, 0x7fff);
                let raised = self.op(Op::Add, Lane::U32, &[raised, odd]);
                let rounded = self.with_bits(Op::And, Lane::U32, raised, 0xffff_0000);
                let nan = self.float(Lane::F32, f64::NAN);
                self.op(Op::Choose(Test::Unordered), Lane::F32, &[value, value, nan, rounded])
            }
            _ if dtype.bits() >= 32 || dtype == DType::Bool => value,
            _ if dtype.is_signed() => {
                let spare = 32 - dtype.bits() as u8;
                let high = self.left(Lane::I32, value, spare);
                self.right(Lane::I32, high, spare)
            }
            _ => self.with_bits(Op::And, Lane::U32, value, (1 << dtype.bits()) - 1),
        }
    }

    /// A truth value as 0 or 1, and anything else as it is.
    pub fn counted(&mut self, value: Vector, dtype: DType) -> Vector {
        if dtype == DType::Bool { self.with_bits(Op::And, Lane::U32, value, 1) } else { value }
    }

    fn between_words(&mut self, value: Vector, from: DType, to: DType) -> Vector {
        let value = self.counted(value, from);
        let converted = match (from.is_float(), to.is_float()) {
            _ if to == DType::Bool => {
                let lane = if from.is_float() { Lane::F32 } else { Lane::I32 };
                return self.with_bits(Op::Compare(Test::NotEqual), lane, value, 0);
            }
            (false, true) if from == DType::U32 => {
                let exact = self.lengthened(value, from, DType::F64);
                self.shortened(exact, Lane::F64, DType::F32)
            }
            (true, false) if to == DType::U32 => {
                let exact = self.lengthened(value, from, DType::F64);
                self.shortened(exact, Lane::F64, to)
            }
            (false, true) => self.op(Op::ToFloat, Lane::F32, &[value]),
            (true, false) => {
                let bounded = self.bounded(value, Lane::F32, to);
                let integer = self.op(Op::ToInteger, Lane::F32, &[bounded]);
                return self.with_greatest(integer, value, Lane::F32, to);
            }
            _ => value,
        };
        self.fitted(converted, to)
    }

    fn lengthened(&mut self, value: Vector, from: DType, to: DType) -> [Vector; 2] {
        let value = self.counted(value, from);
        if from.is_float() {
            let half = self.machine.lanes / 2;
            let later = self.shuffle(&[value], |lane| half + lane % half);
            let exact = [value, later].map(|it| self.op(Op::Promote, Lane::F64, &[it]));
            return exact.map(|it| self.between_pairs(it, Lane::F64, to));
        }
        if to.is_integer() {
            let high = if from.is_signed() { self.right(Lane::I32, value, 31) } else { self.truth(false) };
            return self.pairs(value, high);
        }
        // The word becomes the mantissa of 2^52, which is then taken off.
        let bias = if from.is_signed() { Lane::I32.sign() } else { 0 };
        let (low, high) = (self.with_bits(Op::Xor, Lane::U32, value, bias), self.splat(Lane::U32, 0x4330_0000));
        self.pairs(low, high).map(|it| self.with_float(Op::Sub, Lane::F64, it, ((1 << 52) + bias) as f64))
    }

    fn shortened(&mut self, values: [Vector; 2], from: Lane, to: DType) -> Vector {
        if to == DType::F32 {
            let exact = values.map(|it| if from == Lane::F64 { it } else { self.rounded_to_odd(it, from) });
            let (halves, half) = (exact.map(|it| self.op(Op::Demote, Lane::F64, &[it])), self.machine.lanes / 2);
            return self.shuffle(&halves, |lane| lane + lane / half * half);
        }
        let pairs = values.map(|value| match to {
            DType::Bool => self.with_bits(Op::Compare(Test::NotEqual), from, value, 0),
            _ if from == Lane::F64 => {
                let bounded = self.bounded(value, from, to);
                let whole = self.op(Op::Round(Rounding::TowardZero), from, &[bounded]);
                self.with_float(Op::Add, from, whole, WHOLE)
            }
            _ => value,
        });
        let low = self.words(pairs, 0);
        self.fitted(low, to)
    }

    fn between_pairs(&mut self, value: Vector, from: Lane, to: DType) -> Vector {
        match (from.is_float(), to.is_float()) {
            (false, true) => {
                // Each word becomes the mantissa of a power of two. Only the last addition rounds.
                let bias = if from.is_signed() { 1 << 31 } else { 0 };
                let (high, low) = (self.right(Lane::U64, value, 32), self.with_bits(Op::And, from, value, 0xffff_ffff));
                let high = self.with_bits(Op::Xor, from, high, 2_f64.powi(84).to_bits() | bias);
                let low = self.with_bits(Op::Or, from, low, 2_f64.powi(52).to_bits());
                let added = 2_f64.powi(84) + (bias << 32) as f64 + 2_f64.powi(52);
                let high = self.with_float(Op::Sub, Lane::F64, high, added);
                self.op(Op::Add, Lane::F64, &[high, low])
            }
            (true, false) => {
                let bounded = self.bounded(value, from, to);
                let whole = self.op(Op::Round(Rounding::TowardZero), from, &[bounded]);
                let scaled = self.with_float(Op::Mul, from, whole, 2_f64.powi(-32));
                let (high, word) =
                    (self.op(Op::Round(Rounding::Down), from, &[scaled]), self.float(from, -2_f64.powi(32)));
                let low = self.op(Op::MulAdd, from, &[high, word, whole]);
                let [high, low] = [high, low].map(|it| self.with_float(Op::Add, from, it, WHOLE));
                let words = [self.left(Lane::U64, high, 32), self.with_bits(Op::And, Lane::U64, low, 0xffff_ffff)];
                let integer = self.op(Op::Or, Lane::U64, &words);
                self.with_greatest(integer, value, from, to)
            }
            _ => value,
        }
    }

    /// An integer as an f64 that rounds to the same f32: any bits that it must lose only make it odd.
    fn rounded_to_odd(&mut self, value: Vector, lane: Lane) -> Vector {
        let lost = self.with_bits(Op::And, lane, value, 0x7ff);
        let carry = self.with_bits(Op::Add, lane, lost, 0x7ff);
        let odd = self.op(Op::Or, lane, &[value, carry]);
        let kept = self.with_bits(Op::And, lane, odd, !0x7ff);
        let bias = if lane.is_signed() { 1 << 53 } else { 0 };
        let (size, exact) = (self.with_bits(Op::Add, lane, value, bias), self.splat(lane, bias + (1 << 53)));
        let chosen = self.op(Op::Choose(Test::Less), Lane::U64, &[size, exact, value, kept]);
        self.between_pairs(chosen, lane, DType::F64)
    }

    /// A float within the range of an integer type, and zero for NaN.
    fn bounded(&mut self, value: Vector, lane: Lane, to: DType) -> Vector {
        let is_number = self.op(Op::Compare(Test::Equal), lane, &[value, value]);
        let number = self.op(Op::And, lane, &[value, is_number]);
        let raised = self.with_float(Op::AtLeast, lane, number, Number::lowest(to).to_f64());
        self.with_float(Op::AtMost, lane, raised, Number::highest(to).to_f64())
    }

    /// The greatest integer of a type is no float of the same width, so it is put in afterwards.
    fn with_greatest(&mut self, integer: Vector, value: Vector, lane: Lane, to: DType) -> Vector {
        if to.size() < 4 * lane.words() {
            return integer;
        }
        let greatest = Number::highest(to);
        let (limit, greatest) = (self.float(lane, greatest.to_f64()), self.splat(lane, greatest.to_bits()));
        self.op(Op::Choose(Test::LessEqual), lane, &[limit, value, greatest, integer])
    }
}
