//! How WGSL holds each element type. A narrow integer is extended to 32 bits, and a narrow float is its bits.

use tenon_ir::{DType, Number};

pub fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::I64 | DType::U64 | DType::F32 | DType::F64 => dtype.name(),
        _ if dtype.is_signed() => "i32",
        _ => "u32",
    }
}

pub fn is_narrow_float(dtype: DType) -> bool {
    dtype.is_float() && dtype.size() < 4
}

pub fn literal(number: Number) -> String {
    let (bits, value) = (number.to_bits(), number.to_f64());
    match number.dtype() {
        DType::Bool => number.to_string(),
        DType::F32 if value.is_normal() || bits == 0 => format!("{:e}f", value as f32),
        DType::F64 if value.is_normal() || bits == 0 => format!("f64({value:e}lf)"),
        // WGSL has no literal for these, nor lets a constant be one.
        DType::F32 => format!("f32_of_bits({bits}u)"),
        DType::F64 => format!("f64_of_bits({bits}lu)"),
        DType::U64 => format!("u64({bits}lu)"),
        DType::I64 if number == Number::lowest(DType::I64) => format!("i64({}li - 1li)", -i64::MAX),
        DType::I64 => format!("i64({number}li)"),
        dtype if dtype.is_signed() => format!("i32({number})"),
        _ => format!("{bits}u"),
    }
}

/// The value that is stored in some words, in their low bits.
pub fn from_words(dtype: DType, words: &[String]) -> String {
    match (dtype, words) {
        (DType::Bool, _) => format!("({} & 255u) != 0u", words[0]),
        (_, [low, high]) => format!("bitcast<{dtype}>(u64({low}) | (u64({high}) << 32u))"),
        _ => wrapped(dtype, format!("bitcast<{}>({})", type_name(dtype), words[0])),
    }
}

/// The words that a value is stored in, with no other bits set.
pub fn to_words(dtype: DType, value: &str) -> Vec<String> {
    match dtype.bits() {
        _ if dtype == DType::Bool => vec![format!("u32({value})")],
        64 => ["", " >> 32u"].map(|shift| format!("u32(bitcast<u64>({value}){shift})")).into(),
        32 => vec![format!("bitcast<u32>({value})")],
        bits => vec![format!("(u32({value}) & {}u)", (1 << bits) - 1)],
    }
}

/// Drops the bits that a narrow type lacks.
pub fn wrapped(dtype: DType, value: String) -> String {
    if dtype.bits() < 32 && dtype != DType::Bool {
        format!("extractBits({value}, 0u, {}u)", dtype.bits())
    } else {
        value
    }
}
