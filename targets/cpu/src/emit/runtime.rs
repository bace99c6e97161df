//! Functions that generated code calls for arithmetic that Cranelift lacks. They are the IR's own definitions.

use tenon_ir::{DType, Function, Number};

/// Applies a float function, given as positions in `Function::ALL` and `DType::ALL`, to stored bits.
pub extern "C" fn apply(function: usize, dtype: usize, a: u64, b: u64) -> u64 {
    let (function, arguments) =
        (Function::ALL[function], [a, b].map(|bits| Number::from_bits(DType::ALL[dtype], bits)));
    function.evaluate(&arguments[..function.arity()]).expect("float functions do not fail").to_bits()
}

/// Converts stored bits between two types, given as positions in `DType::ALL`.
pub extern "C" fn cast(from: usize, to: usize, bits: u64) -> u64 {
    Number::from_bits(DType::ALL[from], bits).cast(DType::ALL[to]).to_bits()
}
