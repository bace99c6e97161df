//! Where vectors and addresses are while a strip is written, and the instructions that need nothing more than that.

use iced_x86::Code::{self, *};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, R8, R8D, R10, RAX, RCX, RSI};
use rustc_hash::FxHashMap;

use super::encoder::{Encoder, Operand, at, slot};
use super::registers::Registers;
use crate::strip::{Amount, Lane, Machine, Offsets, Place, Strip, Vector};

/// The frame starts with so many vectors through which elements are moved one by one.
pub const STAGES: usize = 2;

pub struct Writer {
    pub code: Encoder,
    pub registers: Registers,
    /// The size of a vector.
    pub bytes: i32,
    /// What `rax` and `r11` point at, and which mask has last been tested, if they are known.
    pub addressed: Option<usize>,
    pub pointed: Option<usize>,
    pub tested: Option<Vector>,
    /// The first total that has a register. They take those from the last downward, and outer ones stay in the frame.
    first_total: usize,
    last_register: usize,
    /// The place in the frame of each vector that has been put there.
    frame: FxHashMap<Vector, usize>,
}

impl Writer {
    pub fn new(machine: Machine, strip: &Strip) -> Writer {
        let first_total = strip.totals.saturating_sub(machine.registers / 2);
        Writer {
            code: Encoder::new(strip.constants.clone()),
            registers: Registers::default(),
            bytes: 4 * machine.lanes as i32,
            addressed: None,
            pointed: None,
            tested: None,
            first_total,
            last_register: machine.registers - 1,
            frame: (0..first_total).map(|total| (Vector::Total(total), STAGES + total)).collect(),
        }
    }

    /// How many registers are left when some totals have theirs.
    pub fn free_registers(&self, totals: usize) -> usize {
        self.last_register + 1 - (totals - self.first_total)
    }

    pub fn frame_bytes(&self) -> usize {
        (STAGES + self.frame.len()) * self.bytes as usize
    }

    /// Nothing is known after a jump.
    pub fn forget_pointers(&mut self) {
        (self.addressed, self.pointed, self.tested) = (None, None, None);
    }

    /// One of two encodings of an instruction. Only the second reaches the registers that AVX-512 adds.
    pub fn either(&self, vex: Code, evex: Code) -> Code {
        if self.bytes == 64 { evex } else { vex }
    }

    pub fn emit(&mut self, code: Code, operands: &[Operand]) {
        self.code.emit(code, operands);
    }

    pub fn copy(&mut self, to: Operand, from: Operand) {
        let code = match to {
            Operand::Memory(_) => self.either(VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm),
            _ => self.either(VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512),
        };
        self.emit(code, &[to, from]);
    }

    pub fn zero(&mut self, register: Operand) {
        let code = self.either(VEX_Vpxor_xmm_xmm_xmmm128, EVEX_Vpxord_xmm_k1z_xmm_xmmm128b32);
        self.emit(code, &[register.first(16); 3]);
    }

    /// Fills a register with an element in memory, or at the start of a register.
    pub fn splat(&mut self, lane: Lane, to: Operand, from: Operand) {
        let code = match lane.words() {
            1 => self.either(VEX_Vpbroadcastd_ymm_xmmm32, EVEX_Vpbroadcastd_zmm_k1z_xmmm32),
            _ => self.either(VEX_Vpbroadcastq_ymm_xmmm64, EVEX_Vpbroadcastq_zmm_k1z_xmmm64),
        };
        self.emit(code, &[to, from.first(16)]);
    }

    /// Fills a register with the low word of a general one.
    pub fn splat_register(&mut self, to: Operand, from: Register) {
        if self.bytes == 64 {
            return self.emit(EVEX_Vpbroadcastd_zmm_k1z_r32, &[to, from.into()]);
        }
        self.emit(VEX_Vmovd_xmm_rm32, &[to.first(16), from.into()]);
        self.splat(Lane::I32, to, to);
    }

    pub fn set(&mut self, register: Register, amount: Amount) {
        match amount {
            Amount::Fixed(number) => self.emit(Mov_rm64_imm32, &[register.into(), Operand::Number(number)]),
            Amount::Slot(number) => self.emit(Mov_r64_rm64, &[register.into(), slot(number)]),
        }
    }

    /// The first lane's address. It may be in terms of `r10`.
    pub fn address(&mut self, place: Place, offsets: Offsets) -> Operand {
        if self.addressed.replace(place.slot) != Some(place.slot) {
            self.set(RAX, Amount::Slot(place.slot));
        }
        let (mut index, mut scale) = match place.pace {
            0 => (Register::None, 1),
            1 | 2 | 4 | 8 => (RCX, place.pace as u32),
            pace => {
                self.emit(Imul_r64_rm64_imm32, &[R10.into(), RCX.into(), Operand::Number(pace)]);
                (R10, 1)
            }
        };
        if let Offsets::Shared(offsets) = offsets {
            let offsets = self.register(offsets).first(16);
            self.emit(self.either(VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm), &[R8D.into(), offsets]);
            self.emit(Movsxd_r64_rm32, &[R8.into(), R8D.into()]);
            self.emit(
                Lea_r64_m,
                &[R10.into(), Operand::Memory(MemoryOperand::with_base_index_scale(R8, index, scale))],
            );
            (index, scale) = (R10, 1);
        }
        Operand::Memory(MemoryOperand::with_base_index_scale_displ_size(RAX, index, scale, place.offset.into(), 1))
    }

    /// One of the vectors at the start of the frame.
    pub fn stage(&self, number: usize) -> Operand {
        at(RSI, number * self.bytes as usize)
    }

    /// A vector's register, or else where it is in memory.
    pub fn operand(&self, vector: Vector) -> Operand {
        match (vector, self.registers.find(vector)) {
            (_, Some(register)) => self.numbered(register),
            (Vector::Total(n), _) if n >= self.first_total => {
                self.numbered(self.last_register - (n - self.first_total))
            }
            (Vector::Constant(number), _) => self.code.constant(number),
            _ => self.stage(self.frame[&vector]),
        }
    }

    pub fn register(&mut self, vector: Vector) -> Operand {
        let found = self.operand(vector);
        if let Operand::Register(_) = found {
            return found;
        }
        let register = self.define(vector);
        self.copy(register, found);
        register
    }

    /// A register for a vector that is about to be written.
    pub fn define(&mut self, vector: Vector) -> Operand {
        self.take(Some(vector))
    }

    /// A register that is free until the step ends.
    pub fn temporary(&mut self) -> Operand {
        self.take(None)
    }

    /// Gives a total, or the tail's mask, a new value.
    pub fn assign(&mut self, vector: Vector, value: Operand) {
        self.registers.forget(vector);
        if vector == Vector::Tail {
            let next = STAGES + self.frame.len();
            self.frame.entry(vector).or_insert(next);
        }
        self.copy(self.operand(vector), value);
    }

    /// Puts in the frame whatever is still needed.
    pub fn save_registers(&mut self) {
        self.registers.clear().into_iter().for_each(|(register, vector)| self.spill(register, vector));
    }

    /// An instruction of one or two inputs, of which the last may be in memory, and perhaps a number.
    pub fn plain(&mut self, code: Code, result: Vector, inputs: &[Vector], immediate: Option<i32>) {
        self.keep_constants(inputs);
        let (last, others) = inputs.split_last().expect("there is an input");
        let others = Vec::from_iter(others.iter().map(|&it| self.register(it)));
        let ends = [self.define(result), self.operand(*last)];
        self.emit(code, &[&ends[..1], &others, &ends[1..], immediate.map(Operand::Number).as_slice()].concat());
    }

    /// An instruction of three inputs that overwrites the first.
    pub fn overwriting(
        &mut self,
        code: Code,
        result: Vector,
        inputs @ [first, a, b]: [Vector; 3],
        immediate: Option<i32>,
    ) {
        self.keep_constants(&inputs);
        let (a, b, copied) = (self.register(a), self.operand(b), self.operand(first));
        let result = self.registers.inherit(result, first).map(|it| self.numbered(it)).unwrap_or_else(|| {
            let result = self.define(result);
            self.copy(result, copied);
            result
        });
        self.emit(code, &[&[result, a, b], immediate.map(Operand::Number).as_slice()].concat());
    }

    /// A fused product, by the instruction that overwrites its addend or else the one that overwrites a factor.
    pub fn multiply_add(&mut self, [onto_addend, onto_factor]: [Code; 2], result: Vector, [a, b, addend]: [Vector; 3]) {
        match addend {
            Vector::Constant(_) => self.overwriting(onto_factor, result, [a, b, addend], None),
            _ => self.overwriting(onto_addend, result, [addend, a, b], None),
        }
    }

    /// A processor loads fewer vectors in a cycle than it computes with.
    fn keep_constants(&mut self, inputs: &[Vector]) {
        for &input in inputs {
            if matches!(input, Vector::Constant(_)) && self.registers.is_worth_keeping(input) {
                self.register(input);
            }
        }
    }

    fn take(&mut self, vector: Option<Vector>) -> Operand {
        let (register, evicted) = self.registers.take(vector);
        evicted.into_iter().for_each(|evicted| self.spill(register, evicted));
        self.numbered(register)
    }

    fn spill(&mut self, register: usize, vector: Vector) {
        if matches!(vector, Vector::Computed(_)) && !self.frame.contains_key(&vector) {
            self.copy(self.stage(STAGES + self.frame.len()), self.numbered(register));
            self.frame.insert(vector, STAGES + self.frame.len());
        }
    }

    fn numbered(&self, register: usize) -> Operand {
        Operand::from(Register::ZMM0 + register as u32).first(self.bytes)
    }
}
