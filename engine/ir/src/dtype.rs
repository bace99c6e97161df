//! Element types.

use std::fmt;

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal $code:literal,)*) => {
        /// The type of a tensor's elements.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[expect(missing_docs, reason = "each variant is the type that it names")]
        pub enum DType { $($variant,)* }

        impl DType {
            /// Every element type.
            pub const ALL: &[DType] = &[$($variant,)*];

            /// The type's name in rules and in the text IR.
            pub fn name(self) -> &'static str {
                match self { $($variant => $name,)* }
            }

            /// How many bits an element has.
            pub fn bits(self) -> usize {
                match self { $($variant => $bits,)* }
            }

            /// ONNX's number for the type, by which both files and operators' attributes name it.
            pub fn onnx_code(self) -> i32 {
                match self { $($variant => $code,)* }
            }
        }
    };
}

// The name, the bits, and ONNX's number. The floats come last.
dtypes! {
    Bool "bool" 8 9,
    I2 "i2" 2 26,
    I4 "i4" 4 22,
    I8 "i8" 8 3,
    I16 "i16" 16 5,
    I32 "i32" 32 6,
    I64 "i64" 64 7,
    U2 "u2" 2 25,
    U4 "u4" 4 21,
    U8 "u8" 8 2,
    U16 "u16" 16 4,
    U32 "u32" 32 12,
    U64 "u64" 64 13,
    F4E2M1 "f4e2m1" 4 23,
    F6E2M3 "f6e2m3" 6 27,
    F6E3M2 "f6e3m2" 6 28,
    F8E4M3FN "f8e4m3fn" 8 17,
    F8E4M3FNUZ "f8e4m3fnuz" 8 18,
    F8E5M2 "f8e5m2" 8 19,
    F8E5M2FNUZ "f8e5m2fnuz" 8 20,
    F8E8M0 "f8e8m0" 8 24,
    F16 "f16" 16 10,
    BF16 "bf16" 16 16,
    F32 "f32" 32 1,
    F64 "f64" 64 11,
}

use DType::*;

impl DType {
    /// The type with this name.
    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The type with this number in ONNX.
    pub fn from_onnx_code(code: i64) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| i64::from(dtype.onnx_code()) == code)
    }

    /// Bytes per element. In memory, an element of fewer than eight bits lies in the low bits of its own byte.
    pub fn size(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        self as usize >= F4E2M1 as usize
    }

    /// Whether this is a signed integer type.
    pub fn is_signed(self) -> bool {
        matches!(self, I2 | I4 | I8 | I16 | I32 | I64)
    }

    /// Whether this is an integer type; `bool` is not.
    pub fn is_integer(self) -> bool {
        self != Bool && !self.is_float()
    }

    /// Whether values of this type can be stored, moved and cast, but not computed with.
    pub fn is_storage(self) -> bool {
        self.bits() < 8 || (self.is_float() && self.bits() == 8)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
