//! Scalar functions and casts.

use tenon_ir::{DType, Function, Minifloat, Number, Result, bail};

use super::types::{from_words, is_narrow_float, literal, to_words, type_name, wrapped};
use super::writer::Writer;

/// The arguments that describe a narrow float to `narrowed` and `widened`. A code that it lacks is beyond all others.
fn layout(dtype: DType) -> String {
    let codes = |it: Minifloat| {
        [Some(it.sign), Some(it.greatest), it.infinity, it.nan].map(|code| code.map_or(u32::MAX, u32::from))
    };
    let (mantissa, bias, [sign, greatest, infinity, nan]) = Minifloat::of(dtype)
        .map_or((10, 15, [0x8000, 0x7bff, 0x7c00, 0x7e00]), |it| (it.mantissa_bits, it.bias, codes(it)));
    format!("{mantissa}u, {bias}, {sign}u, {greatest}u, {infinity}u, {nan}u")
}

impl Writer<'_> {
    /// Applies a function to values, the first of which (a condition aside) is of type `dtype`.
    pub(super) fn apply(&mut self, function: Function, dtype: DType, arguments: &[&str]) -> Result<String> {
        let (a, b) = (arguments[0], arguments[arguments.len() - 1]);
        let text = match function {
            Function::Select => format!("select({b}, {}, {a})", arguments[1]),
            Function::ToBits if dtype.bits() == 64 => format!("bitcast<i64>({a})"),
            Function::ToBits => format!("i64(u64({}))", to_words(dtype, a)[0]),
            Function::FromBits if dtype.bits() == 64 => format!("bitcast<{dtype}>({b})"),
            Function::FromBits => from_words(dtype, &[format!("u32({b})")]),
            _ if is_narrow_float(dtype) => {
                let wide: Vec<String> = arguments.iter().map(|it| self.cast(it, dtype, DType::F32)).collect();
                let result = self.apply(function, DType::F32, &wide.iter().map(String::as_str).collect::<Vec<_>>())?;
                let is_truth = matches!(function, Function::Equal | Function::Less | Function::LessEqual);
                return Ok(if is_truth { result } else { self.cast(&result, DType::F32, dtype) });
            }
            Function::Erf if dtype == DType::F64 => bail!("the GPU target has no `erf` of f64"),
            Function::Div if dtype.is_float() && self.abilities.is_software => format!("plain_div_{dtype}({a}, {b})"),
            _ if dtype.is_float() => float_function(function, dtype, a, b),
            _ if dtype == DType::Bool => truth_function(function, a, b),
            _ => self.integer_function(function, dtype, a, b),
        };
        Ok(self.text.value(text))
    }

    fn integer_function(&mut self, function: Function, dtype: DType, a: &str, b: &str) -> String {
        let ty = type_name(dtype);
        let infix = |sign| format!("{a} {sign} {b}");
        let text = match function {
            Function::Equal => return infix("=="),
            Function::Less => return infix("<"),
            Function::LessEqual => return infix("<="),
            Function::Neg => format!("{ty}(0) - {a}"),
            Function::Abs => format!("abs({a})"),
            Function::Add => infix("+"),
            Function::Sub => infix("-"),
            Function::Mul => infix("*"),
            Function::BitAnd => infix("&"),
            Function::BitOr => infix("|"),
            Function::BitXor => infix("^"),
            Function::Min | Function::Max => format!("{}({a}, {b})", function.name()),
            Function::Div | Function::Rem => {
                self.check(&format!("{b} != {ty}(0)"), "integer division by zero");
                let quotient = format!("quotient_{ty}({a}, {b})");
                if function == Function::Div { quotient } else { format!("{a} - {quotient} * {b}") }
            }
            // WGSL takes the amount modulo the width, so a longer shift is made of the longest and one more.
            _ => {
                let (sign, longest) = (if function == Function::ShiftLeft { "<<" } else { ">>" }, dtype.bits() - 1);
                let beyond = self.text.value(format!("({b} < {ty}(0)) | ({b} > {ty}({longest}))"));
                format!("({a} {sign} select(u32({b}), {longest}u, {beyond})) {sign} u32({beyond})")
            }
        };
        wrapped(dtype, text)
    }

    pub(super) fn cast(&mut self, value: &str, from: DType, to: DType) -> String {
        let ty = type_name(to);
        let text = match (from, to) {
            _ if from == to => return value.into(),
            (DType::BF16, DType::F32) => format!("bitcast<f32>({value} << 16u)"),
            (DType::F32, DType::BF16) => format!("to_bf16({value})"),
            (DType::F8E8M0, DType::F32) => format!("from_power({value})"),
            (DType::F32, DType::F8E8M0) => format!("to_power({value})"),
            (_, DType::F32) if is_narrow_float(from) => format!("widened({value}, {})", layout(from)),
            (DType::F32, _) if is_narrow_float(to) => format!("narrowed({value}, {})", layout(to)),
            _ if is_narrow_float(from) || is_narrow_float(to) => {
                let wide = self.cast(value, from, DType::F32);
                return self.cast(&wide, DType::F32, to);
            }
            // A comparison might take a subnormal number or NaN for zero.
            (_, DType::Bool) if from.is_float() => format!("(bitcast<u{}>({value}) << 1u) != 0", from.bits()),
            (_, DType::Bool) => format!("{value} != {}(0)", type_name(from)),
            (DType::Bool, _) => format!("select({ty}(0), {ty}(1), {value})"),
            _ if from.is_float() && to.is_integer() => {
                let [low, high] = [Number::lowest(to), Number::highest(to)];
                let [floor, ceiling] = [low, high].map(|limit| literal(limit.cast(from)));
                let inner = format!("select({ty}({value}), {}, {value} <= {floor})", literal(low));
                format!(
                    "select(select({inner}, {}, {value} >= {ceiling}), {ty}(0), is_nan_{from}({value}))",
                    literal(high)
                )
            }
            // naga extends by the sign of the wider type, not of the value's own.
            (_, DType::I64 | DType::U64) if from.size() < 8 => {
                format!("{ty}({}64({value}))", if from.is_signed() { 'i' } else { 'u' })
            }
            _ => wrapped(to, format!("{ty}({value})")),
        };
        self.text.value(text)
    }
}

fn float_function(function: Function, dtype: DType, a: &str, b: &str) -> String {
    let (infix, name) = (|sign| format!("{a} {sign} {b}"), function.name());
    match function {
        Function::Neg => format!("-{a}"),
        Function::Add => infix("+"),
        Function::Sub => infix("-"),
        Function::Mul => infix("*"),
        Function::Abs | Function::Floor | Function::Ceil => format!("{name}({a})"),
        _ if function.arity() == 1 => format!("{name}_{dtype}({a})"),
        _ => format!("{name}_{dtype}({a}, {b})"),
    }
}

fn truth_function(function: Function, a: &str, b: &str) -> String {
    match function {
        Function::Not => format!("!{a}"),
        Function::And | Function::Min => format!("{a} & {b}"),
        Function::Or | Function::Max => format!("{a} | {b}"),
        Function::Equal => format!("{a} == {b}"),
        Function::Less => format!("!{a} & {b}"),
        _ => format!("!{a} | {b}"),
    }
}
