//! Floats of at most eight bits.

use crate::DType;

/// The layout of a small float: a sign if there is room, an exponent, and a mantissa.
#[derive(Clone, Copy)]
pub struct Minifloat {
    /// The sign's bit, or zero.
    pub sign: u8,
    /// How many bits the mantissa has.
    pub mantissa_bits: i32,
    /// The stored exponent of 1.
    pub bias: i32,
    /// The code of the greatest finite value. Any code above it is infinity or NaN.
    pub greatest: u8,
    /// The code of infinity.
    pub infinity: Option<u8>,
    /// The code of NaN.
    pub nan: Option<u8>,
}

impl Minifloat {
    /// The layout of a type, if it is a small float.
    pub fn of(dtype: DType) -> Option<Minifloat> {
        let (sign, mantissa_bits, bias, greatest, infinity, nan) = match dtype {
            DType::F4E2M1 => (0x08, 1, 1, 0x07, None, None),
            DType::F6E2M3 => (0x20, 3, 1, 0x1f, None, None),
            DType::F6E3M2 => (0x20, 2, 3, 0x1f, None, None),
            DType::F8E4M3FN => (0x80, 3, 7, 0x7e, None, Some(0x7f)),
            DType::F8E4M3FNUZ => (0x80, 3, 8, 0x7f, None, Some(0x80)),
            DType::F8E5M2 => (0x80, 2, 15, 0x7b, Some(0x7c), Some(0x7e)),
            DType::F8E5M2FNUZ => (0x80, 2, 16, 0x7f, None, Some(0x80)),
            DType::F8E8M0 => (0, 0, 127, 0xfe, None, Some(0xff)),
            _ => return None,
        };
        Some(Minifloat { sign, mantissa_bits, bias, greatest, infinity, nan })
    }

    /// The least and greatest values.
    pub(crate) fn limits(self) -> (f64, f64) {
        let top = self.infinity.unwrap_or(self.greatest);
        (self.decode(if self.sign == 0 { 0 } else { self.sign | top }), self.decode(top))
    }

    pub(crate) fn decode(self, code: u8) -> f64 {
        let unsigned = code & self.sign.wrapping_sub(1);
        let magnitude = match unsigned {
            _ if Some(unsigned) == self.infinity => f64::INFINITY,
            _ if unsigned > self.greatest || Some(code) == self.nan => return f64::NAN,
            _ => self.magnitude(unsigned.into()),
        };
        if code & self.sign == 0 { magnitude } else { -magnitude }
    }

    /// The nearest code; of two, the even one. What is too large becomes infinity, or else NaN, or else the greatest.
    pub(crate) fn encode(self, value: f64) -> u8 {
        if value.is_nan() || (self.sign == 0 && value < 0.0) {
            // With no NaN, this is minus zero, as in the libraries that these types come from.
            return self.nan.unwrap_or(self.sign);
        }
        // The magnitudes rise with their codes, and the one after the greatest stands for overflow.
        let (mut low, mut high) = (0, i32::from(self.greatest) + 1);
        while low < high {
            let code = (low + high) / 2;
            let halfway = (self.magnitude(code) + self.magnitude(code + 1)) / 2.0;
            let beyond = value.abs() > halfway || (value.abs() == halfway && code % 2 == 1);
            (low, high) = if beyond { (code + 1, high) } else { (low, code) };
        }
        let overflow = self.infinity.or(self.nan).unwrap_or(self.greatest);
        let unsigned = if low > self.greatest.into() { overflow } else { low as u8 };
        let zero_has_no_sign = unsigned == 0 && self.nan == Some(self.sign);
        if value.is_sign_negative() && !zero_has_no_sign { unsigned | self.sign } else { unsigned }
    }

    fn magnitude(self, code: i32) -> f64 {
        let one = 1 << self.mantissa_bits;
        // With no mantissa there are no subnormals, and so no zero.
        let (mantissa, exponent) = if code < one && one > 1 { (code, 1) } else { (one + code % one, code / one) };
        libm::scalbn(mantissa.into(), exponent - self.bias - self.mantissa_bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_encodes_to_its_own_code() {
        for (dtype, format) in DType::ALL.iter().filter_map(|&dtype| Some((dtype, Minifloat::of(dtype)?))) {
            for code in (0..=u8::MAX >> (8 - dtype.bits())).filter(|&code| !format.decode(code).is_nan()) {
                assert_eq!(format.encode(format.decode(code)), code, "{dtype}");
            }
        }
    }

    #[test]
    fn rounding_goes_to_even_and_overflows_as_each_format_says() {
        let cases = [
            (DType::F8E4M3FN, 464.0, 448.0),
            (DType::F8E4M3FN, 465.0, f64::NAN),
            (DType::F8E4M3FNUZ, -1e-9, 0.0),
            (DType::F8E5M2, -61440.0, f64::NEG_INFINITY),
            (DType::F4E2M1, 2.5, 2.0),
            (DType::F4E2M1, 100.0, 6.0),
            (DType::F6E3M2, 0.07, 0.0625),
        ];
        for (dtype, value, expected) in cases {
            assert_eq!(crate::Number::float(dtype, value).to_f64().to_bits(), expected.to_bits(), "{dtype} {value}");
        }
    }
}
