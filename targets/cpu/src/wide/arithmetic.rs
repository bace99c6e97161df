//! Functions and casts on lanes of 32 bits. A narrow integer or a truth value is held extended, a narrow float as the
//! f32 that equals it, and an index as an i32.

use iced_x86::Code::{self, *};
use tenon_ir::{DType, Function, Node, Number, Result, Scalar, bail, ensure};
use tenon_microkernels::Unary;

use super::lower::{Lowering, Vectors};
use super::{LANES, Step, Vector};

/// Predicates of comparisons. All but the unordered one mean the same for integers.
pub const EQUAL: u8 = 0;
pub const LESS: u8 = 1;
const LESS_EQUAL: u8 = 2;
const UNORDERED: u8 = 3;
pub const NOT_EQUAL: u8 = 4;

pub const COMPARE: Code = EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae;
const AND: Code = EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32;
const XOR: Code = EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32;
const ADD: Code = EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32;
const SHIFT_LEFT: Code = EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8;
/// These give their second input if either is NaN.
const MIN: Code = EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae;
const MAX: Code = EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae;
pub const SIGN: u32 = 1 << 31;

impl Lowering {
    pub fn constant(&mut self, lanes: [u32; LANES]) -> Vector {
        let constants = &mut self.wide.constants;
        let position = constants.iter().position(|known| *known == lanes).unwrap_or(constants.len());
        constants.extend((position == constants.len()).then_some(lanes));
        Vector::Constant(position)
    }

    pub fn splat(&mut self, bits: u32) -> Vector {
        self.constant([bits; LANES])
    }

    pub fn number(&mut self, number: Number) -> Result<Vector> {
        let dtype = held(number.dtype())?;
        Ok(self.splat(if dtype.is_float() { (number.to_f64() as f32).to_bits() } else { number.to_i128() as u32 }))
    }

    pub fn compute(&mut self, code: Code, inputs: &[Vector]) -> Vector {
        self.computing(|result| Step::Compute { result, code, inputs: inputs.into(), immediate: None })
    }

    pub fn shifted(&mut self, code: Code, input: Vector, amount: u8) -> Vector {
        self.computing(|result| Step::Compute { result, code, inputs: [input][..].into(), immediate: Some(amount) })
    }

    pub fn blend(&mut self, test: Code, predicate: u8, inputs: [Vector; 4]) -> Vector {
        self.computing(|result| Step::Blend { result, test, predicate, inputs })
    }

    pub fn multiply_add(&mut self, a: Vector, b: Vector, addend: Vector) -> Vector {
        match addend {
            Vector::Constant(_) => self.compute(EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er, &[a, b, addend]),
            _ => self.compute(EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er, &[addend, a, b]),
        }
    }

    pub fn application(&mut self, function: Function, arguments: &[Scalar]) -> Result<Vectors> {
        let (a, b) = (&arguments[0], &arguments[arguments.len() - 1]);
        if let Some(unary) = Unary::named(function.name()).filter(|it| it.limit().is_none()) {
            let results = self.value(a).map(|vectors| self.formula(unary, &vectors))?;
            return results.into_iter().map(|it| self.cast(it, DType::F32, a.dtype())).collect();
        }
        let [no, yes] = [false, true].map(|truth| Scalar::from(Number::from(truth)));
        let (test, sides, choices) = match (function, a.node()) {
            (Function::Select, Node::Apply(test, sides)) if predicate(*test).is_some() => {
                (predicate(*test), [&sides[0], &sides[1]], [&arguments[1], b])
            }
            (Function::Select, _) => (Some(NOT_EQUAL), [a, &no], [&arguments[1], b]),
            _ => (predicate(function), [a, b], [&yes, &no]),
        };
        let Some(test) = test else {
            return self.each(&[a, b], |this, it| this.apply(function, a.dtype(), it[0], it[1]));
        };
        let code = match sides[0].dtype() {
            dtype if dtype.is_float() => COMPARE,
            DType::U32 => EVEX_Vpcmpud_kr_k1_zmm_zmmm512b32_imm8,
            _ => EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8,
        };
        self.each(&[sides, choices].concat(), |this, it| Ok(this.blend(code, test, [it[0], it[1], it[2], it[3]])))
    }

    /// Applies a function of one or two arguments.
    pub fn apply(&mut self, function: Function, dtype: DType, a: Vector, b: Vector) -> Result<Vector> {
        if held(dtype)?.is_float() {
            let result = self.float_function(function, a, b)?;
            return self.cast(result, DType::F32, dtype);
        }
        let is_signed = dtype.is_signed();
        let code = match function {
            Function::Not => return Ok(self.with_bits(XOR, a, 1)),
            Function::Add => ADD,
            Function::Sub => EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32,
            Function::Mul => EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32,
            Function::Min if is_signed => EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32,
            Function::Max if is_signed => EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32,
            Function::Min => EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32,
            Function::Max => EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32,
            Function::And | Function::BitAnd => AND,
            Function::Or | Function::BitOr => EVEX_Vpord_zmm_k1z_zmm_zmmm512b32,
            Function::BitXor => XOR,
            Function::ShiftLeft => EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32,
            Function::ShiftRight if is_signed => EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32,
            Function::ShiftRight => EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32,
            _ => bail!("a wide strip has no `{}` of {dtype}", function.name()),
        };
        let result = self.compute(code, &[a, b]);
        Ok(self.wrapped(result, dtype))
    }

    pub fn cast(&mut self, value: Vector, from: DType, to: DType) -> Result<Vector> {
        // Only indices are ever i64 here.
        let from = if from == DType::I64 { DType::I32 } else { held(from)? };
        Ok(match (from.is_float(), held(to)?) {
            _ if from == to => value,
            (is_float, DType::Bool) => {
                let [zero, one] = [0, 1].map(|bits| self.splat(bits));
                let test = if is_float { COMPARE } else { EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8 };
                self.blend(test, NOT_EQUAL, [value, zero, one, zero])
            }
            (false, _) if to.is_float() => {
                ensure!(to == DType::F32 || from.size() < 4, "an {from} would be rounded twice");
                let signed = EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er;
                let code = if from == DType::U32 { EVEX_Vcvtudq2ps_zmm_k1z_zmmm512b32_er } else { signed };
                let float = self.compute(code, &[value]);
                self.cast(float, DType::F32, to)?
            }
            (false, _) => self.wrapped(value, to),
            (true, DType::F32) => value,
            (true, DType::F16) => {
                let halves = self.shifted(EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae, value, 0);
                self.compute(EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae, &[halves])
            }
            (true, DType::BF16) => {
                let kept = self.shifted(EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8, value, 16);
                let (odd, raised) = (self.with_bits(AND, kept, 1), self.with_bits(ADD, value, 0x7fff));
                let raised = self.compute(ADD, &[raised, odd]);
                let (rounded, nan) = (self.with_bits(AND, raised, 0xffff_0000), self.splat(f32::NAN.to_bits()));
                self.blend(COMPARE, UNORDERED, [value, value, nan, rounded])
            }
            (true, DType::U32) => bail!("a wide strip cannot convert a float to u32"),
            (true, _) => self.saturated(value, to)?,
        })
    }

    /// The value whose stored form is in the low bits of each lane.
    pub fn decoded(&mut self, bits: Vector, dtype: DType) -> Result<Vector> {
        Ok(match held(dtype)? {
            DType::F16 => {
                let halves = self.compute(EVEX_Vpmovdw_ymmm256_k1z_zmm, &[bits]);
                self.compute(EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae, &[halves])
            }
            DType::BF16 => self.shifted(SHIFT_LEFT, bits, 16),
            DType::Bool => {
                let byte = self.wrapped(bits, DType::U8);
                self.with_bits(EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32, byte, 1)
            }
            _ => self.wrapped(bits, dtype),
        })
    }

    /// Lanes that hold the stored forms of as many integers or bf16 as fill them, the first in the low bits.
    pub fn joined(&mut self, values: &[Vector], dtype: DType) -> Vector {
        let bits = dtype.bits() as u8;
        let at_top = |this: &mut Self, value| match 32 - bits {
            spare if spare == 0 || dtype == DType::BF16 => value,
            spare => this.shifted(SHIFT_LEFT, value, spare),
        };
        let first = at_top(self, values[0]);
        values[1..].iter().fold(first, |word, &value| {
            let parts = [self.shifted(EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8, word, bits), at_top(self, value)];
            self.compute(EVEX_Vpord_zmm_k1z_zmm_zmmm512b32, &parts)
        })
    }

    pub fn float_function(&mut self, function: Function, a: Vector, b: Vector) -> Result<Vector> {
        let rounding =
            |this: &mut Self, mode: u8| this.shifted(EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae, a, 8 | mode);
        Ok(match function {
            Function::Neg => self.with_bits(XOR, a, SIGN),
            Function::Abs => self.with_bits(AND, a, !SIGN),
            Function::Sqrt => self.compute(EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er, &[a]),
            Function::Round => rounding(self, 0),
            Function::Floor => rounding(self, 1),
            Function::Ceil => rounding(self, 2),
            Function::Add => self.compute(EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er, &[a, b]),
            Function::Sub => self.compute(EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er, &[a, b]),
            Function::Mul => self.compute(EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er, &[a, b]),
            Function::Div => self.compute(EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er, &[a, b]),
            Function::Min | Function::Max => {
                let (a, b) = if self.is_number(b) { (b, a) } else { (a, b) };
                let chosen = self.compute(if function == Function::Min { MIN } else { MAX }, &[a, b]);
                if self.is_number(a) { chosen } else { self.blend(COMPARE, UNORDERED, [a, a, a, chosen]) }
            }
            _ => bail!("a wide strip has no `{}`", function.name()),
        })
    }

    /// Whether it is a constant with no NaN.
    fn is_number(&self, vector: Vector) -> bool {
        matches!(vector, Vector::Constant(n) if self.wide.constants[n].iter().all(|&it| !f32::from_bits(it).is_nan()))
    }

    fn saturated(&mut self, value: Vector, to: DType) -> Result<Vector> {
        let [low, high] = [Number::lowest(to), Number::highest(to)].map(|limit| limit.cast(DType::F32));
        let (low, high, zero) = (self.number(low)?, self.number(high)?, self.splat(0));
        let number = if to.is_signed() { self.blend(COMPARE, UNORDERED, [value, value, zero, value]) } else { value };
        let raised = self.compute(MAX, &[number, low]);
        let bounded = self.compute(MIN, &[raised, high]);
        let integer = self.compute(EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae, &[bounded]);
        if to != DType::I32 {
            return Ok(integer);
        }
        // The greatest i32 is not an f32.
        let greatest = self.splat(i32::MAX as u32);
        Ok(self.blend(COMPARE, LESS, [bounded, high, integer, greatest]))
    }

    /// Drops the bits that a narrow integer lacks.
    fn wrapped(&mut self, value: Vector, dtype: DType) -> Vector {
        match 32 - dtype.bits() as u8 {
            spare if spare == 0 || dtype == DType::Bool => value,
            spare if !dtype.is_signed() => self.with_bits(AND, value, u32::MAX >> spare),
            spare => {
                let high = self.shifted(SHIFT_LEFT, value, spare);
                self.shifted(EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8, high, spare)
            }
        }
    }

    fn with_bits(&mut self, code: Code, value: Vector, bits: u32) -> Vector {
        let constant = self.splat(bits);
        self.compute(code, &[value, constant])
    }
}

fn held(dtype: DType) -> Result<DType> {
    ensure!(dtype.size() <= 4 && !(dtype.is_float() && dtype.size() == 1), "a wide strip has no {dtype}");
    Ok(dtype)
}

fn predicate(function: Function) -> Option<u8> {
    match function {
        Function::Equal => Some(EQUAL),
        Function::Less => Some(LESS),
        Function::LessEqual => Some(LESS_EQUAL),
        _ => None,
    }
}
