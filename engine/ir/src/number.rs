//! One value of an element type, and the conversions between types.

use std::fmt;

use half::{bf16, f16};

use crate::DType;
use crate::minifloat::Minifloat;

/// One value of an element type. Equality is of bits, so a NaN equals itself and `0.0` differs from `-0.0`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Number {
    dtype: DType,
    /// An integer extended to 64 bits, or a float rounded to its type and then widened to f64.
    wide: u64,
}

impl Number {
    /// Rounds a float to `dtype`. To an integer type it truncates and saturates, and NaN becomes zero.
    pub fn float(dtype: DType, value: f64) -> Number {
        let rounded = match dtype {
            DType::F64 => value,
            DType::F32 => f64::from(value as f32),
            DType::F16 => f16::from_f64(value).to_f64(),
            DType::BF16 => bf16::from_f64(value).to_f64(),
            DType::Bool => return Number::from(value != 0.0),
            _ if let Some(format) = Minifloat::of(dtype) => format.decode(format.encode(value)),
            _ => {
                let (lowest, highest) = (Number::lowest(dtype).to_i128(), Number::highest(dtype).to_i128());
                return Number::integer(dtype, (value as i128).clamp(lowest, highest));
            }
        };
        Number { dtype, wide: rounded.to_bits() }
    }

    /// Converts an integer to `dtype`. To an integer type it wraps.
    pub fn integer(dtype: DType, value: i128) -> Number {
        let spare = 64 - dtype.bits();
        match dtype {
            DType::Bool => Number::from(value != 0),
            // Going through f64 would round twice.
            DType::F32 => Number::float(dtype, f64::from(value as f32)),
            _ if dtype.is_float() => Number::float(dtype, value as f64),
            _ if dtype.is_signed() => Number { dtype, wide: ((value as i64) << spare >> spare) as u64 },
            _ => Number { dtype, wide: (value as u64) << spare >> spare },
        }
    }

    /// The least value of a type: minus infinity for a float that has it.
    pub fn lowest(dtype: DType) -> Number {
        if dtype.is_float() {
            return Number::float(dtype, Minifloat::of(dtype).map_or(f64::NEG_INFINITY, |format| format.limits().0));
        }
        Number::integer(dtype, if dtype.is_signed() { -1 << (dtype.bits() - 1) } else { 0 })
    }

    /// The greatest value of a type: infinity for a float that has it.
    pub fn highest(dtype: DType) -> Number {
        if dtype.is_float() {
            return Number::float(dtype, Minifloat::of(dtype).map_or(f64::INFINITY, |format| format.limits().1));
        }
        Number::integer(dtype, Number::lowest(dtype).to_i128() - 1)
    }

    /// The number whose stored form is the low bytes of `bits`.
    pub fn from_bits(dtype: DType, bits: u64) -> Number {
        match dtype {
            DType::F64 => Number::float(dtype, f64::from_bits(bits)),
            DType::F32 => Number::float(dtype, f32::from_bits(bits as u32).into()),
            DType::F16 => Number::float(dtype, f16::from_bits(bits as u16).into()),
            DType::BF16 => Number::float(dtype, bf16::from_bits(bits as u16).into()),
            DType::Bool => Number::from(bits as u8 != 0),
            _ if let Some(format) = Minifloat::of(dtype) => Number { dtype, wide: format.decode(bits as u8).to_bits() },
            _ => Number::integer(dtype, bits.into()),
        }
    }

    /// The stored form, in the low bytes.
    pub fn to_bits(self) -> u64 {
        match self.dtype {
            DType::F32 => (self.to_f64() as f32).to_bits().into(),
            DType::F16 => f16::from_f64(self.to_f64()).to_bits().into(),
            DType::BF16 => bf16::from_f64(self.to_f64()).to_bits().into(),
            dtype if let Some(format) = Minifloat::of(dtype) => format.encode(self.to_f64()).into(),
            dtype => self.wide & (u64::MAX >> (64 - dtype.bits())),
        }
    }

    /// The number's type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The nearest f64.
    pub fn to_f64(self) -> f64 {
        if self.dtype.is_float() { f64::from_bits(self.wide) } else { self.to_i128() as f64 }
    }

    /// The value as an integer; a float is truncated.
    pub fn to_i128(self) -> i128 {
        match self.dtype {
            dtype if dtype.is_float() => self.to_f64() as i128,
            dtype if dtype.is_signed() => (self.wide as i64).into(),
            _ => self.wide.into(),
        }
    }

    /// Whether the number is other than zero.
    pub fn is_true(self) -> bool {
        self.to_f64() != 0.0
    }

    /// Converts to another type, as [`Number::float`] and [`Number::integer`] describe.
    pub fn cast(self, dtype: DType) -> Number {
        if self.dtype.is_float() { Number::float(dtype, self.to_f64()) } else { Number::integer(dtype, self.to_i128()) }
    }
}

impl From<bool> for Number {
    fn from(value: bool) -> Number {
        Number { dtype: DType::Bool, wide: value.into() }
    }
}

impl From<i64> for Number {
    fn from(value: i64) -> Number {
        Number { dtype: DType::I64, wide: value as u64 }
    }
}

/// Writes the shortest text that reads back as the same number.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let value = self.to_f64();
        match self.dtype {
            DType::Bool => write!(f, "{}", self.is_true()),
            dtype if dtype.is_integer() => write!(f, "{}", self.to_i128()),
            _ if value.is_nan() => f.write_str("nan"),
            DType::F64 => write!(f, "{value:?}"),
            dtype => {
                // Readers round through f64, which for a rare f32 lands on its neighbour.
                let short = format!("{:?}", value as f32);
                let survives = short.parse().is_ok_and(|read| Number::float(dtype, read) == *self);
                if survives { f.write_str(&short) } else { write!(f, "{value:?}") }
            }
        }
    }
}
