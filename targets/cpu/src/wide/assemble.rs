//! From the steps of a strip to machine code, for the System V convention.
//!
//! `rdi` points at the slots and `rsi` at the frame. `rcx` is the position of the lanes' loop, `rdx` its end, and `k1`
//! the mask of its tail. `rax` holds the address from the slot that was used last, and `k3` the mask of the last load
//! that had its own. `r11` points at the constant that was last a default. `r8` to `r10` and `k2` are scratch.

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, ECX, K1, K2, K3, R8, R9, R10, R11, RAX, RCX, RDI, RDX, RIP, RSI};
use iced_x86::{Encoder, Instruction, MemoryOperand};
use rustc_hash::FxHashMap;
use tenon_ir::{Error, Result};

use super::registers::{REGISTERS, Registers};
use super::{Amount, LANES, Pace, Place, Repeat, Step, Vector, Wide};

const BYTES: usize = 4 * LANES;
const MOVE: Code = EVEX_Vmovups_zmm_k1z_zmmm512;
const STORE: Code = EVEX_Vmovups_zmmm512_k1z_zmm;

/// A strip's code, which must be placed at a multiple of 64.
#[derive(Debug, Clone, PartialEq)]
pub struct Machine {
    pub bytes: Vec<u8>,
    /// Where it starts, after its constants.
    pub entry: usize,
    /// How much memory it must be given, its slots included.
    pub room: usize,
}

#[derive(Clone, Copy)]
enum Operand {
    Register(Register),
    Memory(MemoryOperand),
    Number(i32),
}

struct Assembler {
    encoder: Encoder,
    /// How many bytes there are so far.
    length: usize,
    /// Where each forward jump ends, and where it leads.
    jumps: Vec<(usize, usize)>,
    /// The place in the frame of each vector that has been put there.
    frame: FxHashMap<Vector, usize>,
    free_registers: usize,
    addressed: Option<usize>,
    tested: Option<Vector>,
    pointed: Option<usize>,
    failure: Option<String>,
}

impl Wide {
    pub fn assemble(&self) -> Result<Machine> {
        let constants: Vec<u8> = self.constants.iter().flatten().flat_map(|lane| lane.to_le_bytes()).collect();
        let (entry, mut encoder) = (constants.len(), Encoder::new(64));
        encoder.set_buffer(constants);
        let (jumps, frame, addressed, tested, pointed, failure) = Default::default();
        let free_registers = REGISTERS - self.totals;
        let mut this =
            Assembler { encoder, length: entry, jumps, frame, free_registers, addressed, tested, pointed, failure };
        this.emit(Lea_r64_m, &[RSI.into(), at(RDI, 8 * self.slots.len() + BYTES - 1)]);
        this.emit(And_rm64_imm32, &[RSI.into(), Operand::Number(-(BYTES as i32))]);
        this.block(&self.steps);
        this.emit(VEX_Vzeroupper, &[]);
        this.emit(Retnq, &[]);
        if let Some(failure) = this.failure {
            return Err(Error(format!("the assembler failed: {failure}")));
        }
        let mut bytes = this.encoder.take_buffer();
        for (end, target) in this.jumps {
            bytes[end - 4..end].copy_from_slice(&((target - end) as u32).to_le_bytes());
        }
        Ok(Machine { bytes, entry, room: 8 * self.slots.len() + BYTES * (1 + this.frame.len()) })
    }
}

impl Assembler {
    fn block(&mut self, steps: &[Step]) {
        let registers = &mut Registers::new(self.free_registers, steps);
        for (now, step) in steps.iter().enumerate() {
            match *step {
                Step::Compute { result, code, ref inputs, immediate } => {
                    self.compute(registers, now, (result, code), inputs, immediate)
                }
                Step::Blend { result, test, predicate, inputs: [a, b, yes, no] } => {
                    let sides = [self.register(registers, now, a), self.operand(registers, b)];
                    self.emit(test, &[K2.into(), sides[0], sides[1], Operand::Number(predicate.into())]);
                    let no = self.register(registers, now, no);
                    let (result, yes) = (self.define(registers, now, result), self.operand(registers, yes));
                    self.masked(EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, &[result, no, yes], K2, false);
                }
                Step::Position { result } => {
                    let result = self.define(registers, now, result);
                    self.emit(EVEX_Vpbroadcastd_zmm_k1z_r32, &[result, ECX.into()]);
                }
                Step::Within { result, value } => {
                    let operands = [self.define(registers, now, result), self.operand(registers, value)];
                    self.masked(MOVE, &operands, K1, true);
                }
                Step::Load { result, code, place, only, offsets, is_tail } => {
                    // Neighbouring loads often share their mask.
                    let is_fresh = only.is_some() && std::mem::replace(&mut self.tested, only) != only;
                    let fresh = only.filter(|_| is_fresh).map(|it| self.register(registers, now, it));
                    if let Some(fresh) = fresh {
                        self.masked(
                            EVEX_Vptestmd_kr_k1_zmm_zmmm512b32,
                            &[K3.into(), fresh, fresh],
                            tail_mask(is_tail),
                            false,
                        );
                    }
                    let offsets = offsets.map(|it| self.register(registers, now, it));
                    let result = self.define(registers, now, result);
                    self.load(code, result, place, only.is_some(), offsets, is_tail);
                }
                Step::LoadOr { result, place, ref bounds, constant, is_tail } => {
                    let (result, memory) = (self.define(registers, now, result), self.address(place));
                    self.emit(Lea_r64_m, &[R10.into(), Operand::Memory(memory)]);
                    self.unless_within(bounds, constant);
                    self.masked(MOVE, &[result, at(R10, 0)], tail_mask(is_tail), is_tail);
                }
                Step::Require { inside, slot: fault, is_tail } => {
                    let inside = self.register(registers, now, inside);
                    let test = EVEX_Vptestnmd_kr_k1_zmm_zmmm512b32;
                    self.masked(test, &[K2.into(), inside, inside], tail_mask(is_tail), false);
                    self.emit(VEX_Kmovq_r64_kr, &[R8.into(), K2.into()]);
                    self.emit(Or_rm64_r64, &[slot(fault), R8.into()]);
                }
                Step::Store { code, place, value, is_tail } => {
                    let operands = [self.register(registers, now, value), Operand::Memory(self.address(place))];
                    let rounding = (code == EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae).then_some(Operand::Number(0));
                    let operands = Vec::from_iter(operands.into_iter().rev().chain(rounding));
                    self.masked(code, &operands, tail_mask(is_tail), false);
                }
                Step::Assign { total, value, is_tail } => {
                    let operands = [total, value].map(|it| self.operand(registers, it));
                    self.masked(MOVE, &operands, tail_mask(is_tail), false);
                }
                Step::Loop(ref repeat) => {
                    registers.clear(now).into_iter().for_each(|(register, vector)| self.spill(register, vector));
                    self.repeat(repeat);
                }
            }
        }
    }

    fn compute(
        &mut self,
        registers: &mut Registers,
        now: usize,
        (result, code): (Vector, Code),
        inputs: &[Vector],
        immediate: Option<u8>,
    ) {
        let half = |operand| {
            if let Operand::Register(it) = operand {
                (Register::YMM0 + (it as u32 - Register::ZMM0 as u32)).into()
            } else {
                operand
            }
        };
        // A processor loads fewer vectors in a cycle than it computes with.
        for &input in inputs {
            if matches!(input, Vector::Constant(_)) && registers.is_worth_keeping(input, now) {
                self.register(registers, now, input);
            }
        }
        let mut operands = match *inputs {
            [a] if matches!(code, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae | EVEX_Vpmovdw_ymmm256_k1z_zmm) => {
                let a = self.register(registers, now, a);
                vec![half(self.define(registers, now, result)), a]
            }
            [a] => {
                let (result, a) = (self.define(registers, now, result), self.operand(registers, a));
                vec![result, if code == EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae { half(a) } else { a }]
            }
            [a, b] => {
                let a = self.register(registers, now, a);
                vec![self.define(registers, now, result), a, self.operand(registers, b)]
            }
            [first, a, b] => {
                let (a, b, copied) =
                    (self.register(registers, now, a), self.operand(registers, b), self.operand(registers, first));
                let result = registers.inherit(result, first, now).map(vector_register).unwrap_or_else(|| {
                    let result = self.define(registers, now, result);
                    self.emit(MOVE, &[result, copied]);
                    result
                });
                vec![result, a, b]
            }
            _ => unreachable!("an instruction has from one to three inputs"),
        };
        operands.extend(immediate.map(|it| Operand::Number(it.into())));
        self.emit(code, &operands);
    }

    fn load(
        &mut self,
        code: Code,
        result: Operand,
        place: Place,
        is_tested: bool,
        offsets: Option<Operand>,
        is_tail: bool,
    ) {
        let step = if let Place::Memory { step, .. } = place { step } else { 0 };
        let is_moving = step != 0 || offsets.is_some();
        let (mut memory, mut mask) =
            (self.address(place), if is_tested { K3 } else { tail_mask(is_tail && is_moving) });
        if code == EVEX_Vmovdqu8_zmm_k1z_zmmm512 {
            self.mask_of_bytes(step, is_tail);
            mask = K2;
        }
        let Some(Operand::Register(offsets)) = offsets else {
            if is_tested {
                // A load from a page that is not there is slow, even if no lane wants it.
                self.emit(Lea_r64_m, &[R10.into(), Operand::Memory(memory)]);
                self.emit(VEX_Kortestw_kr_kr, &[K3.into(); 2]);
                self.emit(Cmove_r64_rm64, &[R10.into(), RDI.into()]);
                memory = MemoryOperand::with_base(R10);
            }
            return self.masked(code, &[result, Operand::Memory(memory)], mask, mask != Register::None);
        };
        // A gather merges into its result, and uses up its mask.
        self.emit(EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32, &[result; 3]);
        match mask {
            Register::None => self.emit(VEX_Kxnorw_kr_kr_kr, &[K2.into(); 3]),
            _ => self.emit(VEX_Kmovw_kr_km16, &[K2.into(), mask.into()]),
        }
        self.emit(Lea_r64_m, &[R8.into(), Operand::Memory(memory)]);
        memory = MemoryOperand::with_base_index(R8, offsets);
        self.masked(code, &[result, Operand::Memory(memory)], K2, false);
    }

    /// Points `r10` at a constant, unless each slot is within its bound.
    fn unless_within(&mut self, bounds: &[(usize, Amount)], constant: Vector) {
        let Vector::Constant(number) = constant else { unreachable!("a number is a constant") };
        if self.pointed.replace(number) != Some(number) {
            self.emit(Lea_r64_m, &[R11.into(), at(RIP, BYTES * number)]);
        }
        for &(index, bound) in bounds {
            if let Amount::Fixed(bound) = bound {
                self.emit(Cmp_rm64_imm32, &[slot(index), Operand::Number(bound)]);
            } else {
                self.set(R8, bound);
                self.emit(Cmp_rm64_r64, &[slot(index), R8.into()]);
            }
            // Without its sign, a negative index is too great.
            self.emit(Cmovae_r64_rm64, &[R10.into(), R11.into()]);
        }
    }

    /// Sets `k2` to the bytes from the first lane's to the last's, if they are so far apart.
    fn mask_of_bytes(&mut self, step: i32, is_tail: bool) {
        if is_tail {
            self.lanes_left();
            self.set(R8, Amount::Fixed(LANES as i32));
            self.emit(Cmp_r64_rm64, &[R8.into(), R9.into()]);
            self.emit(Cmovl_r64_rm64, &[R9.into(), R8.into()]);
            self.emit(Imul_r64_rm64_imm32, &[R9.into(), R9.into(), Operand::Number(step)]);
            self.emit(Sub_rm64_imm32, &[R9.into(), Operand::Number(step - 1)]);
        } else {
            self.set(R9, Amount::Fixed((LANES as i32 - 1) * step + 1));
        }
        self.low_bits(K2);
    }

    /// Sets as many bits of a mask as `r9` says.
    fn low_bits(&mut self, mask: Register) {
        self.set(R8, Amount::Fixed(-1));
        self.emit(VEX_Bzhi_r64_rm64_r64, &[R8.into(), R8.into(), R9.into()]);
        self.emit(VEX_Kmovq_kr_r64, &[mask.into(), R8.into()]);
    }

    fn repeat(&mut self, Repeat { counts, pace, counters, body }: &Repeat) {
        let (end, is_first) = match *pace {
            Pace::Single(_) => (R8, false),
            Pace::Vectors { is_first, .. } | Pace::Tail { is_first } => (RDX, is_first),
        };
        if is_first || end == R8 {
            self.set(end, counts[0]);
            for &count in &counts[1..] {
                self.set(R9, count);
                self.emit(Cmp_r64_rm64, &[R9.into(), end.into()]);
                self.emit(Cmovl_r64_rm64, &[end.into(), R9.into()]);
            }
        }
        if is_first {
            self.emit(Xor_r32_rm32, &[ECX.into(); 2]);
        }
        for &(counter, first, _) in counters {
            self.set(R9, Amount::Slot(first));
            self.emit(Mov_rm64_r64, &[slot(counter), R9.into()]);
        }
        // Each test leaves flags that are "greater" if there is another trip.
        let test = |this: &mut Self| {
            let needed = if let Pace::Vectors { count, .. } = *pace { count * LANES } else { 1 };
            this.emit(Lea_r64_m, &[R8.into(), at(RCX, needed - 1)]);
            this.emit(Cmp_r64_rm64, &[RDX.into(), R8.into()]);
        };
        if let Pace::Single(left) = *pace {
            self.emit(Mov_rm64_r64, &[slot(left), R8.into()]);
            self.emit(Test_rm64_r64, &[R8.into(); 2]);
        } else {
            test(self);
        }
        self.jump(Jle_rel32_64, 0);
        let head = self.length;
        (self.addressed, self.tested, self.pointed) = (None, None, None);
        if let Pace::Tail { .. } = pace {
            self.lanes_left();
            self.low_bits(K1);
        }
        self.block(body);
        for &(counter, _, step) in counters {
            self.set(R8, step);
            self.emit(Add_rm64_r64, &[slot(counter), R8.into()]);
        }
        match *pace {
            Pace::Single(left) => self.emit(Dec_rm64, &[slot(left)]),
            Pace::Vectors { count, .. } => {
                self.emit(Add_rm64_imm32, &[RCX.into(), Operand::Number((count * LANES) as i32)])
            }
            Pace::Tail { .. } => self.emit(Add_rm64_imm32, &[RCX.into(), Operand::Number(LANES as i32)]),
        }
        if end == RDX {
            test(self);
        }
        self.jump(Jg_rel32_64, head);
        self.jumps.push((head, self.length));
        (self.addressed, self.tested, self.pointed) = (None, None, None);
    }

    /// Sets `r9` to how many positions of the lanes' loop are left. In its tail that is less than 256.
    fn lanes_left(&mut self) {
        self.emit(Mov_r64_rm64, &[R9.into(), RDX.into()]);
        self.emit(Sub_r64_rm64, &[R9.into(), RCX.into()]);
    }

    fn set(&mut self, register: Register, amount: Amount) {
        match amount {
            Amount::Fixed(number) => self.emit(Mov_rm64_imm32, &[register.into(), Operand::Number(number)]),
            Amount::Slot(number) => self.emit(Mov_r64_rm64, &[register.into(), slot(number)]),
        }
    }

    fn address(&mut self, place: Place) -> MemoryOperand {
        let (slot, offset, step) = match place {
            Place::Slot(slot) => return MemoryOperand::with_base_displ(RDI, 8 * slot as i64),
            Place::Memory { slot, offset, step } => (slot, offset.into(), step),
        };
        if self.addressed.replace(slot) != Some(slot) {
            self.set(RAX, Amount::Slot(slot));
        }
        let (index, scale) = match step {
            0 => (Register::None, 1),
            1 | 2 | 4 | 8 => (RCX, step as u32),
            _ => {
                self.emit(Imul_r64_rm64_imm32, &[R10.into(), RCX.into(), Operand::Number(step)]);
                (R10, 1)
            }
        };
        MemoryOperand::with_base_index_scale_displ_size(RAX, index, scale, offset, 1)
    }

    /// A vector's register, or else where it is in memory.
    fn operand(&self, registers: &Registers, vector: Vector) -> Operand {
        registers.find(vector).map(vector_register).unwrap_or_else(|| match vector {
            Vector::Constant(number) => at(RIP, BYTES * number),
            _ => at(RSI, BYTES * self.frame[&vector]),
        })
    }

    fn register(&mut self, registers: &mut Registers, now: usize, vector: Vector) -> Operand {
        let found = self.operand(registers, vector);
        if let Operand::Register(_) = found {
            return found;
        }
        let register = self.define(registers, now, vector);
        self.emit(MOVE, &[register, found]);
        register
    }

    fn define(&mut self, registers: &mut Registers, now: usize, vector: Vector) -> Operand {
        let (register, evicted) = registers.take(vector, now);
        evicted.into_iter().for_each(|evicted| self.spill(register, evicted));
        vector_register(register)
    }

    fn spill(&mut self, register: usize, vector: Vector) {
        if matches!(vector, Vector::Computed(_)) && !self.frame.contains_key(&vector) {
            self.emit(STORE, &[at(RSI, BYTES * self.frame.len()), vector_register(register)]);
            self.frame.insert(vector, self.frame.len());
        }
    }

    fn jump(&mut self, code: Code, target: usize) {
        self.encode(Instruction::with_branch(code, target as u64));
    }

    fn emit(&mut self, code: Code, operands: &[Operand]) {
        self.masked(code, operands, Register::None, false);
    }

    fn masked(&mut self, code: Code, operands: &[Operand], mask: Register, zeroes: bool) {
        use Operand::{Memory as M, Number as N, Register as R};
        let built = match *operands {
            [] => Ok(Instruction::with(code)),
            [M(a)] => Instruction::with1(code, a),
            [R(a), R(b)] => Instruction::with2(code, a, b),
            [R(a), M(b)] => Instruction::with2(code, a, b),
            [R(a), N(b)] => Instruction::with2(code, a, b),
            [M(a), R(b)] => Instruction::with2(code, a, b),
            [M(a), N(b)] => Instruction::with2(code, a, b),
            [R(a), R(b), R(c)] => Instruction::with3(code, a, b, c),
            [R(a), R(b), M(c)] => Instruction::with3(code, a, b, c),
            [R(a), R(b), N(c)] => Instruction::with3(code, a, b, c),
            [R(a), M(b), N(c)] => Instruction::with3(code, a, b, c),
            [M(a), R(b), N(c)] => Instruction::with3(code, a, b, c),
            [R(a), R(b), R(c), N(d)] => Instruction::with4(code, a, b, c, d),
            [R(a), R(b), M(c), N(d)] => Instruction::with4(code, a, b, c, d),
            _ => unreachable!("no instruction in use has such operands"),
        };
        self.encode(built.map(|mut instruction| {
            instruction.set_op_mask(mask);
            instruction.set_zeroing_masking(zeroes);
            instruction
        }));
    }

    fn encode(&mut self, instruction: std::result::Result<Instruction, iced_x86::IcedError>) {
        match instruction.and_then(|it| self.encoder.encode(&it, self.length as u64)) {
            Ok(length) => self.length += length,
            Err(error) => _ = self.failure.get_or_insert(error.to_string()),
        }
    }
}

impl From<Register> for Operand {
    fn from(register: Register) -> Operand {
        Operand::Register(register)
    }
}

fn vector_register(number: usize) -> Operand {
    (Register::ZMM0 + number as u32).into()
}

fn tail_mask(is_tail: bool) -> Register {
    if is_tail { K1 } else { Register::None }
}

fn at(base: Register, offset: usize) -> Operand {
    Operand::Memory(MemoryOperand::with_base_displ(base, offset as i64))
}

fn slot(number: usize) -> Operand {
    at(RDI, 8 * number)
}
