//! The scalar functions, and what each means. Constant folding and every target defer to [`Function::evaluate`].

use crate::{DType, Number, Result, bail, ensure};

macro_rules! functions {
    ($($(#[$doc:meta])* $variant:ident $name:literal $arity:literal,)*) => {
        /// A function of scalars. Integer arithmetic wraps; float arithmetic follows IEEE 754.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[expect(missing_docs, reason = "most variants are the function that they name")]
        pub enum Function { $($(#[$doc])* $variant,)* }

        impl Function {
            /// Every function.
            pub const ALL: &[Function] = &[$(Function::$variant,)*];

            /// The function's name in rules and in the text IR.
            pub fn name(self) -> &'static str {
                match self { $(Function::$variant => $name,)* }
            }

            /// How many arguments it takes.
            pub fn arity(self) -> usize {
                match self { $(Function::$variant => $arity,)* }
            }
        }
    };
}

functions! {
    Neg "neg" 1,
    Abs "abs" 1,
    Sqrt "sqrt" 1,
    Exp "exp" 1,
    Log "log" 1,
    Tanh "tanh" 1,
    Erf "erf" 1,
    Sin "sin" 1,
    Cos "cos" 1,
    Atan "atan" 1,
    Floor "floor" 1,
    Ceil "ceil" 1,
    /// Halves go to the even neighbour.
    Round "round" 1,
    Not "logical_not" 1,
    /// The stored form, as an i64.
    ToBits "to_bits" 1,
    /// The value of the first argument's type whose stored form is the low bits of the second, an i64.
    FromBits "from_bits" 2,
    Add "add" 2,
    Sub "sub" 2,
    Mul "mul" 2,
    /// Integers round toward zero, and a zero divisor is an error.
    Div "div" 2,
    /// The remainder of [`Function::Div`], with the sign of the dividend.
    Rem "rem" 2,
    Pow "pow" 2,
    /// NaN if either argument is; either zero if they are `0.0` and `-0.0`.
    Min "min" 2,
    /// NaN if either argument is; either zero if they are `0.0` and `-0.0`.
    Max "max" 2,
    And "logical_and" 2,
    Or "logical_or" 2,
    BitAnd "bit_and" 2,
    BitOr "bit_or" 2,
    BitXor "bit_xor" 2,
    /// An amount that is negative, or at least the width, shifts everything out.
    ShiftLeft "shift_left" 2,
    /// Likewise. A signed integer keeps its sign.
    ShiftRight "shift_right" 2,
    Equal "equal" 2,
    Less "less" 2,
    LessEqual "less_equal" 2,
    /// All three arguments are evaluated.
    Select "select" 3,
}

use Function::*;

impl Function {
    /// The function with this name.
    pub fn from_name(name: &str) -> Option<Function> {
        Function::ALL.iter().copied().find(|function| function.name() == name)
    }

    /// Whether its two arguments may change places.
    pub fn is_commutative(self) -> bool {
        matches!(self, Add | Mul | Min | Max | And | Or | BitAnd | BitOr | BitXor | Equal)
    }

    /// The result's type for arguments of these types.
    pub fn result_type(self, arguments: &[DType]) -> Result<DType> {
        let name = self.name();
        ensure!(arguments.len() == self.arity(), "`{name}` takes {} arguments, not {}", self.arity(), arguments.len());
        match self {
            ToBits => return Ok(DType::I64),
            FromBits if arguments[1] == DType::I64 => return Ok(arguments[0]),
            FromBits => bail!("the bits must be i64, but they are {}", arguments[1]),
            Select => ensure!(arguments[0] == DType::Bool, "the condition must be bool, but it is {}", arguments[0]),
            _ => {}
        }
        let data = &arguments[usize::from(self == Select)..];
        let dtype = data[0];
        if let Some(other) = data.iter().find(|other| **other != dtype) {
            bail!("`{name}` needs arguments of one type, but they are {dtype} and {other}");
        }
        let accepted = match self {
            Select | ToBits | FromBits => true,
            _ if dtype.is_storage() => false,
            Sqrt | Exp | Log | Tanh | Erf | Sin | Cos | Atan | Floor | Ceil | Round | Pow => dtype.is_float(),
            Neg | Abs | Add | Sub | Mul | Div | Rem => dtype != DType::Bool,
            Not | And | Or => dtype == DType::Bool,
            BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight => dtype.is_integer(),
            Min | Max | Equal | Less | LessEqual => true,
        };
        ensure!(accepted, "`{name}` is not defined for {dtype}");
        Ok(if matches!(self, Equal | Less | LessEqual) { DType::Bool } else { dtype })
    }

    /// The value that a reduction with this combiner starts from, if it can be one.
    pub fn identity(self, dtype: DType) -> Option<Number> {
        match self {
            Add => Some(Number::integer(dtype, 0)),
            Mul => Some(Number::integer(dtype, 1)),
            Min => Some(Number::highest(dtype)),
            Max => Some(Number::lowest(dtype)),
            _ => None,
        }
    }

    /// Applies the function to arguments that [`Function::result_type`] accepts.
    pub fn evaluate(self, arguments: &[Number]) -> Result<Number> {
        let (first, last) = (arguments[0], arguments[arguments.len() - 1]);
        match self {
            Select => Ok(if first.is_true() { arguments[1] } else { last }),
            ToBits => Ok(Number::from(first.to_bits() as i64)),
            FromBits => Ok(Number::from_bits(first.dtype(), last.to_bits())),
            _ if first.dtype().is_float() => Ok(self.of_floats(first.dtype(), first.to_f64(), last.to_f64())),
            _ => self.of_integers(first.dtype(), first.to_i128(), last.to_i128()),
        }
    }

    fn of_floats(self, dtype: DType, a: f64, b: f64) -> Number {
        let exact = match self {
            Neg => -a,
            Abs => a.abs(),
            Sqrt => a.sqrt(),
            Exp => libm::exp(a),
            Log => libm::log(a),
            Tanh => libm::tanh(a),
            Erf => libm::erf(a),
            Sin => libm::sin(a),
            Cos => libm::cos(a),
            Atan => libm::atan(a),
            Floor => a.floor(),
            Ceil => a.ceil(),
            Round => a.round_ties_even(),
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            Rem => a % b,
            Pow => libm::pow(a, b),
            Min | Max if a.is_nan() || b.is_nan() => f64::NAN,
            Min => a.min(b),
            Max => a.max(b),
            Equal => return Number::from(a == b),
            Less => return Number::from(a < b),
            LessEqual => return Number::from(a <= b),
            _ => unreachable!("`{}` was typed for floats", self.name()),
        };
        Number::float(dtype, exact)
    }

    fn of_integers(self, dtype: DType, a: i128, b: i128) -> Result<Number> {
        let exact = match self {
            Div | Rem if b == 0 => bail!("integer division by zero"),
            Neg => -a,
            Abs => a.abs(),
            Not => 1 - a,
            Add => a + b,
            Sub => a - b,
            Mul => a.wrapping_mul(b),
            Div => a / b,
            Rem => a % b,
            Min | And => a.min(b),
            Max | Or => a.max(b),
            BitAnd => a & b,
            BitOr => a | b,
            BitXor => a ^ b,
            ShiftLeft => a << (b as u128).min(64),
            ShiftRight => a >> (b as u128).min(64),
            Equal => return Ok(Number::from(a == b)),
            Less => return Ok(Number::from(a < b)),
            LessEqual => return Ok(Number::from(a <= b)),
            _ => unreachable!("`{}` was typed for integers", self.name()),
        };
        Ok(Number::integer(dtype, exact))
    }
}
