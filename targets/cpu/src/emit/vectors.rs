//! The back end of strips for any host: Cranelift's own vectors, which are as wide as NEON's.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, F64X2, I8X16, I32X4, I64X2};
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData};
use cranelift_frontend::Variable;
use rustc_hash::FxHashMap;
use tenon_ir::{DType, Function, Result};

use super::Emitter;
use super::control::Values;
use crate::strip::{
    Amount, Counter, Direction, Distance, Lane, Machine, Op, Repeat, Rounding, Step, Strip, Test, Trips, Vector,
};

pub const LANES: usize = 4;
const IS_ARM: bool = cfg!(target_arch = "aarch64");

pub const MACHINE: Machine = Machine { lanes: LANES, registers: if IS_ARM { 32 } else { 16 }, has_masks: false, has };

fn has(op: Op, lane: Lane) -> bool {
    match op {
        // Without the instruction, Cranelift would call a library for each lane.
        #[cfg(target_arch = "x86_64")]
        Op::MulAdd => is_x86_feature_detected!("fma"),
        Op::Min | Op::Max if lane.is_float() => IS_ARM,
        Op::Min | Op::Max => lane.words() == 1,
        Op::Shift(_, Distance::PerLane) | Op::Choose(_) | Op::RoundToHalf | Op::Scale | Op::Exponent => false,
        _ => true,
    }
}

/// A strip that is being emitted as part of its kernel.
pub struct Inlined<'s> {
    strip: &'s Strip,
    pub slots: Vec<Variable>,
    totals: Vec<Variable>,
    computed: FxHashMap<Vector, ir::Value>,
    /// The first position of this trip of the lanes' loop, and where that loop ends.
    pub position: Variable,
    end: Variable,
    /// Memory for the lanes that are not wanted to read and write.
    pub spare: ir::Value,
}

impl Emitter<'_> {
    /// Emits a strip whose slots start with these values, and returns the variables that hold them.
    pub(super) fn inline_strip(&mut self, strip: &Strip, slots: &[ir::Value]) -> Result<Vec<Variable>> {
        let zero = self.integer(0);
        let mut inlined = Inlined {
            strip,
            slots: slots.iter().map(|&value| self.variable(value)).collect(),
            totals: (0..strip.totals).map(|_| self.builder.declare_var(F32X4)).collect(),
            computed: FxHashMap::default(),
            position: self.variable(zero),
            end: self.variable(zero),
            spare: self.stack_room(8),
        };
        self.steps(&mut inlined, &strip.steps)?;
        Ok(inlined.slots)
    }

    /// A vector, with its bits taken as some type.
    pub(super) fn vector(&mut self, inlined: &Inlined, vector: Vector, ty: ir::Type) -> ir::Value {
        let value = match vector {
            Vector::Constant(number) => return self.words(&inlined.strip.constants[number], ty),
            Vector::Total(number) => self.builder.use_var(inlined.totals[number]),
            Vector::Computed(_) | Vector::Tail => inlined.computed[&vector],
        };
        self.retyped(value, ty)
    }

    pub(super) fn retyped(&mut self, vector: ir::Value, ty: ir::Type) -> ir::Value {
        if self.builder.func.dfg.value_type(vector) == ty {
            return vector;
        }
        self.builder.ins().bitcast(ty, MemFlagsData::new().with_endianness(ir::Endianness::Little), vector)
    }

    /// The bytes of two vectors, counted through both, that `source` names.
    pub(super) fn shuffled(&mut self, vectors: [ir::Value; 2], source: impl Fn(usize) -> usize) -> ir::Value {
        let [a, b] = vectors.map(|it| self.retyped(it, I8X16));
        let order = self.builder.func.dfg.immediates.push((0..16).map(|byte| source(byte) as u8).collect());
        self.builder.ins().shuffle(a, b, order)
    }

    pub(super) fn amount(&mut self, inlined: &Inlined, amount: Amount) -> ir::Value {
        match amount {
            Amount::Fixed(number) => self.integer(number.into()),
            Amount::Slot(number) => self.builder.use_var(inlined.slots[number]),
        }
    }

    fn words(&mut self, words: &[u32], ty: ir::Type) -> ir::Value {
        let bytes = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let constant = self.builder.func.dfg.constants.insert(bytes);
        self.builder.ins().vconst(ty, constant)
    }

    /// An i64, or its low word, in every lane.
    fn splat(&mut self, lane: Lane, value: ir::Value) -> ir::Value {
        let element = if lane.words() == 1 { self.cast(value, DType::I64, DType::I32) } else { value };
        self.builder.ins().splat(type_of(lane), element)
    }

    fn steps(&mut self, inlined: &mut Inlined, steps: &[Step]) -> Result<()> {
        for step in steps {
            let (result, value) = match *step {
                Step::Compute { result, op, lane, ref inputs } => (result, self.operation(inlined, op, lane, inputs)),
                Step::Splat { result, lane, slot } => {
                    let value = self.amount(inlined, Amount::Slot(slot));
                    (result, self.splat(lane, value))
                }
                Step::Load { result, load } => (result, self.load_lanes(inlined, load)?),
                Step::LoadOr { result, load, ref bounds, constant } => {
                    (result, self.load_lanes_or(inlined, load, bounds, Vector::Constant(constant))?)
                }
                _ => {
                    self.effect(inlined, step)?;
                    continue;
                }
            };
            inlined.computed.insert(result, value);
        }
        Ok(())
    }

    /// A step that gives no vector.
    fn effect(&mut self, inlined: &mut Inlined, step: &Step) -> Result<()> {
        match *step {
            Step::Store { value, store } => self.store_lanes(inlined, value, store),
            Step::Require { truth, slot } => {
                let (truth, fault) = (self.vector(inlined, truth, I32X4), self.amount(inlined, Amount::Slot(slot)));
                let (holds, one) = (self.builder.ins().vall_true(truth), self.integer(1));
                let fault = self.builder.ins().select(holds, fault, one);
                self.builder.def_var(inlined.slots[slot], fault);
            }
            Step::Assign { total: Vector::Total(number), value } => {
                let value = self.vector(inlined, value, F32X4);
                self.builder.def_var(inlined.totals[number], value);
            }
            Step::Loop(ref repeat) => return self.trips_of(inlined, repeat),
            _ => unreachable!("any other step gives a vector"),
        }
        Ok(())
    }

    fn trips_of(&mut self, inlined: &mut Inlined, Repeat { counts, trips, counters, body }: &Repeat) -> Result<()> {
        let counts: Values = counts.iter().map(|&it| self.amount(inlined, it)).collect();
        let count = counts.into_iter().reduce(|a, b| self.builder.ins().smin(a, b)).expect("a loop has a count");
        let zero = self.integer(0);
        let (taken, needed) = match *trips {
            Trips::Single(_) => return self.single_trips(inlined, count, counters, body),
            Trips::Vectors { count, .. } => (count * LANES, count * LANES),
            Trips::Tail { .. } | Trips::Overlap => (LANES, 1),
        };
        if let Trips::Vectors { is_first: true, .. } | Trips::Tail { is_first: true } = trips {
            self.builder.def_var(inlined.position, zero);
            self.builder.def_var(inlined.end, count);
        }
        let (start, end) = (self.builder.use_var(inlined.position), self.builder.use_var(inlined.end));
        let limit = self.plus(end, 1 - needed as i64);
        self.repeat(start, limit, taken, false, |this, position| {
            let first = if *trips == Trips::Overlap { this.plus(end, -(LANES as i64)) } else { position };
            this.builder.def_var(inlined.position, first);
            if let Trips::Tail { .. } = trips {
                let left = this.builder.ins().isub(end, position);
                let (lanes, left) = (this.words(&[0, 1, 2, 3], I32X4), this.splat(Lane::I32, left));
                inlined.computed.insert(Vector::Tail, this.builder.ins().icmp(IntCC::SignedLessThan, lanes, left));
            }
            this.steps(inlined, body)?;
            let next = this.plus(position, taken as i64);
            this.builder.def_var(inlined.position, next);
            Ok(())
        })
    }

    fn single_trips(
        &mut self,
        inlined: &mut Inlined,
        count: ir::Value,
        counters: &[Counter],
        body: &[Step],
    ) -> Result<()> {
        for &Counter { slot, start, .. } in counters {
            let start = self.amount(inlined, Amount::Slot(start));
            self.builder.def_var(inlined.slots[slot], start);
        }
        let zero = self.integer(0);
        self.repeat(zero, count, 1, false, |this, _| {
            this.steps(inlined, body)?;
            for &Counter { slot, step, .. } in counters {
                let (old, step) = (this.amount(inlined, Amount::Slot(slot)), this.amount(inlined, step));
                let new = this.builder.ins().iadd(old, step);
                this.builder.def_var(inlined.slots[slot], new);
            }
            Ok(())
        })
    }

    fn operation(&mut self, inlined: &Inlined, op: Op, lane: Lane, inputs: &[Vector]) -> ir::Value {
        let ty = match op {
            Op::Position => {
                let position = self.builder.use_var(inlined.position);
                return self.splat(lane, position);
            }
            Op::ToFloat => I32X4,
            Op::Promote | Op::Copy => F32X4,
            _ => type_of(lane),
        };
        let values: Values = inputs.iter().map(|&input| self.vector(inlined, input, ty)).collect();
        let (a, b) = (values[0], values[1.min(values.len() - 1)]);
        match (op, inputs) {
            (Op::Shuffle, [data @ .., Vector::Constant(order)]) => {
                let sources = &inlined.strip.constants[*order];
                self.shuffled([a, values[data.len() - 1]], |byte| 4 * sources[byte / 4] as usize + byte % 4)
            }
            (Op::Shift(direction, distance), _) => self.shifted(direction, distance, lane, [a, b]),
            (Op::CopySign, _) => {
                let sign = self.words(&[1 << 31; LANES], ty);
                self.builder.ins().bitselect(sign, b, a)
            }
            // This is one instruction on x86, where Cranelift's own minimum is eight.
            (Op::AtMost | Op::AtLeast, _) if !IS_ARM => {
                let (low, high) = if op == Op::AtMost { (a, b) } else { (b, a) };
                let is_limited = self.builder.ins().fcmp(FloatCC::LessThan, low, high);
                let mask = self.retyped(is_limited, ty);
                self.builder.ins().bitselect(mask, a, b)
            }
            _ => self.instruction(op, lane, [a, b, values[values.len() - 1]]),
        }
    }

    fn shifted(
        &mut self,
        direction: Direction,
        distance: Distance,
        lane: Lane,
        [value, lanes]: [ir::Value; 2],
    ) -> ir::Value {
        let dtype = match lane {
            Lane::I32 => DType::I32,
            Lane::I64 => DType::I64,
            _ => [DType::U32, DType::U64][lane.words() - 1],
        };
        let Distance::Fixed(distance) = distance else {
            let function = if direction == Direction::Left { Function::ShiftLeft } else { Function::ShiftRight };
            let distance = self.builder.ins().extractlane(lanes, 0);
            return self.apply(function, dtype, &[value, distance]);
        };
        let distance = self.integer(distance.into());
        if direction == Direction::Left {
            self.builder.ins().ishl(value, distance)
        } else {
            self.shift_right(dtype, value, distance)
        }
    }

    fn instruction(&mut self, op: Op, lane: Lane, [a, b, c]: [ir::Value; 3]) -> ir::Value {
        let (ins, is_float, is_signed) = (self.builder.ins(), lane.is_float(), lane.is_signed());
        match op {
            Op::Copy => a,
            Op::Add if is_float => ins.fadd(a, b),
            Op::Sub if is_float => ins.fsub(a, b),
            Op::Mul if is_float => ins.fmul(a, b),
            Op::Min | Op::AtMost if is_float => ins.fmin(a, b),
            Op::Max | Op::AtLeast if is_float => ins.fmax(a, b),
            Op::MulAdd => ins.fma(a, b, c),
            Op::Div => ins.fdiv(a, b),
            Op::Sqrt => ins.sqrt(a),
            Op::Round(Rounding::Nearest) => ins.nearest(a),
            Op::Round(Rounding::Down) => ins.floor(a),
            Op::Round(Rounding::Up) => ins.ceil(a),
            Op::Round(Rounding::TowardZero) => ins.trunc(a),
            Op::Add => ins.iadd(a, b),
            Op::Sub => ins.isub(a, b),
            Op::Mul => ins.imul(a, b),
            Op::Min if is_signed => ins.smin(a, b),
            Op::Max if is_signed => ins.smax(a, b),
            Op::Min => ins.umin(a, b),
            Op::Max => ins.umax(a, b),
            Op::And => ins.band(a, b),
            Op::Or => ins.bor(a, b),
            Op::Xor => ins.bxor(a, b),
            Op::Select => ins.bitselect(a, b, c),
            Op::ToFloat => ins.fcvt_from_sint(F32X4, a),
            Op::ToInteger => ins.fcvt_to_sint_sat(I32X4, a),
            Op::Promote => ins.fvpromote_low(a),
            Op::Demote => ins.fvdemote(a),
            Op::Compare(test) => {
                let (of_floats, of_integers) = conditions(test);
                if is_float {
                    ins.fcmp(of_floats, a, b)
                } else {
                    ins.icmp(if is_signed { of_integers } else { of_integers.unsigned() }, a, b)
                }
            }
            _ => unreachable!("Cranelift has no one instruction for {op:?}"),
        }
    }
}

fn conditions(test: Test) -> (FloatCC, IntCC) {
    match test {
        Test::Equal => (FloatCC::Equal, IntCC::Equal),
        Test::Less => (FloatCC::LessThan, IntCC::SignedLessThan),
        Test::LessEqual => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
        Test::NotEqual => (FloatCC::NotEqual, IntCC::NotEqual),
        Test::Unordered => (FloatCC::Unordered, IntCC::NotEqual),
    }
}

fn type_of(lane: Lane) -> ir::Type {
    match lane {
        Lane::I32 | Lane::U32 => I32X4,
        Lane::I64 | Lane::U64 => I64X2,
        Lane::F32 => F32X4,
        Lane::F64 => F64X2,
    }
}
