//! Scalar functions and casts. A bool is a byte that holds 0 or 1, and a narrow float is its bits.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I32, I64};
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData};
use tenon_ir::{DType, Function, Number};

use super::{Emitter, runtime, signature};

pub fn machine_type(dtype: DType) -> ir::Type {
    match dtype {
        DType::F32 => F32,
        DType::F64 => F64,
        _ => ir::Type::int_with_byte_size(dtype.size() as u16).expect("every size is a power of two up to eight"),
    }
}

/// Whether Cranelift has no instructions for a type.
fn is_foreign(dtype: DType) -> bool {
    dtype.is_storage() || matches!(dtype, DType::F16 | DType::BF16)
}

impl Emitter<'_> {
    pub(super) fn number(&mut self, number: Number) -> ir::Value {
        match number.dtype() {
            DType::F32 => self.builder.ins().f32const(number.to_f64() as f32),
            DType::F64 => self.builder.ins().f64const(number.to_f64()),
            dtype => self.builder.ins().iconst(machine_type(dtype), number.to_bits() as i64),
        }
    }

    /// Applies a function to scalars, the first of which (a condition aside) is of type `dtype`.
    pub(super) fn apply(&mut self, function: Function, dtype: DType, arguments: &[ir::Value]) -> ir::Value {
        let (a, b) = (arguments[0], arguments[arguments.len() - 1]);
        match function {
            Function::Select => return self.builder.ins().select(a, arguments[1], b),
            Function::ToBits => return self.bits_of(a),
            Function::FromBits => return self.bits_as(dtype, b),
            _ if !dtype.is_float() => return self.integer_function(function, dtype, a, b),
            _ => {}
        }
        if let Some(result) = (!is_foreign(dtype)).then(|| self.float_function(function, a, b)).flatten() {
            return result;
        }
        let arguments = [self.integer(function as i64), self.integer(dtype as i64), self.bits_of(a), self.bits_of(b)];
        let bits = self.call(runtime::apply as *const (), &arguments, true)[0];
        self.bits_as(function.result_type(&[dtype; 2][..function.arity()]).expect("the expression is typed"), bits)
    }

    /// The instruction for a function of floats, if there is one.
    fn float_function(&mut self, function: Function, a: ir::Value, b: ir::Value) -> Option<ir::Value> {
        let ins = self.builder.ins();
        Some(match function {
            Function::Neg => ins.fneg(a),
            Function::Abs => ins.fabs(a),
            Function::Sqrt => ins.sqrt(a),
            Function::Floor => ins.floor(a),
            Function::Ceil => ins.ceil(a),
            Function::Round => ins.nearest(a),
            Function::Add => ins.fadd(a, b),
            Function::Sub => ins.fsub(a, b),
            Function::Mul => ins.fmul(a, b),
            Function::Div => ins.fdiv(a, b),
            Function::Min => ins.fmin(a, b),
            Function::Max => ins.fmax(a, b),
            Function::Equal => ins.fcmp(FloatCC::Equal, a, b),
            Function::Less => ins.fcmp(FloatCC::LessThan, a, b),
            Function::LessEqual => ins.fcmp(FloatCC::LessThanOrEqual, a, b),
            _ => return None,
        })
    }

    fn integer_function(&mut self, function: Function, dtype: DType, a: ir::Value, b: ir::Value) -> ir::Value {
        let (signed, ins) = (dtype.is_signed(), self.builder.ins());
        let order = |condition: IntCC| if signed { condition } else { condition.unsigned() };
        match function {
            Function::Neg => ins.ineg(a),
            Function::Abs if signed => ins.iabs(a),
            Function::Abs => a,
            Function::Add => ins.iadd(a, b),
            Function::Sub => ins.isub(a, b),
            Function::Mul => ins.imul(a, b),
            Function::Min if signed => ins.smin(a, b),
            Function::Max if signed => ins.smax(a, b),
            Function::Min => ins.umin(a, b),
            Function::Max => ins.umax(a, b),
            Function::And | Function::BitAnd => ins.band(a, b),
            Function::Or | Function::BitOr => ins.bor(a, b),
            Function::BitXor => ins.bxor(a, b),
            Function::ShiftLeft | Function::ShiftRight => self.shift(function, dtype, a, b),
            Function::Equal => ins.icmp(IntCC::Equal, a, b),
            Function::Less => ins.icmp(order(IntCC::SignedLessThan), a, b),
            Function::LessEqual => ins.icmp(order(IntCC::SignedLessThanOrEqual), a, b),
            Function::Not => {
                let one = self.number(true.into());
                self.builder.ins().bxor(a, one)
            }
            Function::Div | Function::Rem => self.divide(function, dtype, a, b),
            _ => unreachable!("`{}` was typed for integers", function.name()),
        }
    }

    /// The instructions take the amount modulo the width, so a longer shift is made of the longest and one more.
    fn shift(&mut self, function: Function, dtype: DType, a: ir::Value, amount: ir::Value) -> ir::Value {
        let longest = self.number(Number::integer(dtype, dtype.bits() as i128 - 1));
        let (first, more) = (
            self.builder.ins().umin(amount, longest),
            self.builder.ins().icmp(IntCC::UnsignedGreaterThan, amount, longest),
        );
        [first, more].into_iter().fold(a, |a, amount| match function {
            Function::ShiftLeft => self.builder.ins().ishl(a, amount),
            _ => self.shift_right(dtype, a, amount),
        })
    }

    pub(super) fn shift_right(&mut self, dtype: DType, a: ir::Value, amount: ir::Value) -> ir::Value {
        if dtype.is_signed() { self.builder.ins().sshr(a, amount) } else { self.builder.ins().ushr(a, amount) }
    }

    /// Division that never traps: a zero divisor is a fault, and the lowest number over minus one wraps.
    fn divide(&mut self, function: Function, dtype: DType, a: ir::Value, b: ir::Value) -> ir::Value {
        self.check(b, "integer division by zero");
        match (function, dtype.is_signed()) {
            (Function::Div, false) => self.builder.ins().udiv(a, b),
            (_, false) => self.builder.ins().urem(a, b),
            (Function::Rem, true) => self.builder.ins().srem(a, b),
            (_, true) => {
                let (minus_one, one) =
                    (self.number(Number::integer(dtype, -1)), self.number(Number::integer(dtype, 1)));
                let (negates, negated) =
                    (self.builder.ins().icmp(IntCC::Equal, b, minus_one), self.builder.ins().ineg(a));
                let (a, b) =
                    (self.builder.ins().select(negates, negated, a), self.builder.ins().select(negates, one, b));
                self.builder.ins().sdiv(a, b)
            }
        }
    }

    pub(super) fn cast(&mut self, value: ir::Value, from: DType, to: DType) -> ir::Value {
        let target = machine_type(to);
        match (from.is_float(), to.is_float()) {
            _ if from == to => value,
            (false, _) if from.is_storage() => {
                let (byte, spare) =
                    (if from.is_signed() { DType::I8 } else { DType::U8 }, self.integer(8 - from.bits() as i64));
                let high = self.builder.ins().ishl(value, spare);
                let extended = self.shift_right(byte, high, spare);
                self.cast(extended, byte, to)
            }
            _ if is_foreign(from) || is_foreign(to) => {
                let arguments = [self.integer(from as i64), self.integer(to as i64), self.bits_of(value)];
                let bits = self.call(runtime::cast as *const (), &arguments, true)[0];
                self.bits_as(to, bits)
            }
            _ if to == DType::Bool => {
                let zero = self.number(Number::integer(from, 0));
                let is_zero = self.apply(Function::Equal, from, &[value, zero]);
                self.apply(Function::Not, to, &[is_zero])
            }
            (true, true) if to == DType::F64 => self.builder.ins().fpromote(target, value),
            (true, true) => self.builder.ins().fdemote(target, value),
            (false, true) if from == DType::U64 => self.builder.ins().fcvt_from_uint(target, value),
            (false, true) => {
                let wide = self.cast(value, from, DType::I64);
                self.builder.ins().fcvt_from_sint(target, wide)
            }
            (true, false) if to.size() < 4 => {
                let mut wide = self.builder.ins().fcvt_to_sint_sat(I32, value);
                for (function, limit) in [(Function::Max, Number::lowest(to)), (Function::Min, Number::highest(to))] {
                    let limit = self.number(limit.cast(DType::I32));
                    wide = self.apply(function, DType::I32, &[wide, limit]);
                }
                self.builder.ins().ireduce(target, wide)
            }
            (true, false) if to.is_signed() => self.builder.ins().fcvt_to_sint_sat(target, value),
            (true, false) => self.builder.ins().fcvt_to_uint_sat(target, value),
            (false, false) if from.size() == to.size() => value,
            (false, false) if from.size() > to.size() => self.builder.ins().ireduce(target, value),
            (false, false) if from.is_signed() => self.builder.ins().sextend(target, value),
            (false, false) => self.builder.ins().uextend(target, value),
        }
    }

    /// Calls a C function of 64-bit integers. The address is in the code, which is never stored.
    pub(super) fn call(&mut self, function: *const (), arguments: &[ir::Value], returns: bool) -> &[ir::Value] {
        let (signature, address) = (
            self.builder.import_signature(signature(self.config, arguments.len(), returns)),
            self.integer(function as i64),
        );
        let call = self.builder.ins().call_indirect(signature, address, arguments);
        self.builder.inst_results(call)
    }

    fn bits_of(&mut self, mut value: ir::Value) -> ir::Value {
        let ty = self.builder.func.dfg.value_type(value);
        if ty.is_float() {
            value = self.builder.ins().bitcast(ty.as_int(), MemFlagsData::new(), value);
        }
        if ty.bits() < 64 { self.builder.ins().uextend(I64, value) } else { value }
    }

    fn bits_as(&mut self, dtype: DType, mut bits: ir::Value) -> ir::Value {
        let ty = machine_type(dtype);
        if dtype.bits() < 8 {
            let mask = self.integer((1 << dtype.bits()) - 1);
            bits = self.builder.ins().band(bits, mask);
        }
        if ty.bits() < 64 {
            bits = self.builder.ins().ireduce(ty.as_int(), bits);
        }
        match dtype {
            DType::F32 | DType::F64 => self.builder.ins().bitcast(ty, MemFlagsData::new(), bits),
            DType::Bool => self.cast(bits, DType::U8, dtype),
            _ => bits,
        }
    }
}
