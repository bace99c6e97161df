//! The formulas that the CPU uses for functions of f32, as WGSL.

use std::cell::RefCell;

use tenon_ir::{DType, Number};
use tenon_microkernels::{Lanes, Unary};

use super::types::literal;

/// The text of the function with this name in rules, from just after its `fn`.
pub fn function(name: &str) -> String {
    let values = &RefCell::new(vec!["x".to_owned()]);
    let result = Unary::named(name).expect("it has a formula").of(Value { values, number: 0 });
    let lets: String = values.take().iter().enumerate().map(|(n, value)| format!("  let v{n} = {value};\n")).collect();
    // A driver may take the least of a NaN and a limit to be the limit.
    format!("{name}_f32(x: f32) -> f32 {{\n{lets}  return select({result}, x, is_nan_f32(x));\n}}")
}

/// One of the values that a function has named so far.
#[derive(Clone, Copy)]
struct Value<'a> {
    values: &'a RefCell<Vec<String>>,
    number: usize,
}

impl Value<'_> {
    fn named(self, text: String) -> Self {
        let mut values = self.values.borrow_mut();
        values.push(text);
        Value { number: values.len() - 1, ..self }
    }
}

impl std::fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "v{}", self.number)
    }
}

impl Lanes for Value<'_> {
    fn splat(self, value: f32) -> Self {
        self.named(literal(Number::float(DType::F32, value.into())))
    }

    fn plus(self, other: Self) -> Self {
        self.named(format!("{self} + {other}"))
    }

    fn minus(self, other: Self) -> Self {
        self.named(format!("{self} - {other}"))
    }

    fn times(self, other: Self) -> Self {
        self.named(format!("{self} * {other}"))
    }

    fn over(self, other: Self) -> Self {
        self.named(format!("{self} / {other}"))
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.named(format!("fma({self}, {factor}, {addend})"))
    }

    fn abs(self) -> Self {
        self.named(format!("abs({self})"))
    }

    fn with_sign_of(self, other: Self) -> Self {
        self.named(format!("with_sign_f32({self}, {other})"))
    }

    fn if_less(self, limit: Self, yes: Self, no: Self) -> Self {
        self.named(format!("select({no}, {yes}, {self} < {limit})"))
    }

    fn at_least(self, limit: f32) -> Self {
        self.named(format!("max({self}, {})", self.splat(limit)))
    }

    fn at_most(self, limit: f32) -> Self {
        self.named(format!("min({self}, {})", self.splat(limit)))
    }

    fn low_bits_as_exponent(self) -> Self {
        self.named(format!("bitcast<f32>(bitcast<u32>({self}) << 23u)"))
    }

    fn stored_exponent(self) -> Self {
        self.named(format!("f32(bitcast<u32>({self}) >> 23u)"))
    }

    // A driver may cancel a large number that is added and taken off again.
    fn rounded(self, factor: f32) -> Self {
        self.named(format!("round({self} * {})", self.splat(factor)))
    }
}
