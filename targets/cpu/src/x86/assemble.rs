//! From the steps and loops of a strip to machine code.

use std::marker::PhantomData;

use iced_x86::Code::*;
use iced_x86::Register::{ECX, R8, R9, R9D, RCX, RDI, RDX, RSI};
use tenon_ir::Result;

use super::dialect::Dialect;
use super::elements;
use super::encoder::{Operand, at, slot};
use super::registers::Registers;
use super::writer::Writer;
use crate::strip::{Amount, Counter, Form, Lane, Op, Repeat, Step, Strip, Trips, Vector};

/// A strip's code, which must be placed at a multiple of 64.
#[derive(Debug, Clone, PartialEq)]
pub struct Assembled {
    pub bytes: Vec<u8>,
    /// Where it starts, after its constants.
    pub entry: usize,
    /// How much memory it must be given, its slots included.
    pub room: usize,
}

struct Assembler<D> {
    writer: Writer,
    free_registers: usize,
    dialect: PhantomData<D>,
}

/// The strip must have been lowered for the dialect's machine.
pub fn assemble<D: Dialect>(strip: &Strip) -> Result<Assembled> {
    let mut writer = Writer::new(D::MACHINE, strip);
    let before_frame = 8 * strip.slots.len() + writer.bytes as usize;
    writer.emit(Lea_r64_m, &[RSI.into(), at(RDI, before_frame - 1)]);
    writer.emit(And_rm64_imm32, &[RSI.into(), Operand::Number(-writer.bytes)]);
    let mut assembler =
        Assembler::<D> { free_registers: writer.free_registers(strip.totals), writer, dialect: PhantomData };
    assembler.block(&strip.steps, false);
    let Assembler { mut writer, .. } = assembler;
    writer.emit(VEX_Vzeroupper, &[]);
    writer.emit(Retnq, &[]);
    let room = before_frame + writer.frame_bytes();
    writer.code.finish().map(|(bytes, entry)| Assembled { bytes, entry, room })
}

impl<D: Dialect> Assembler<D> {
    fn block(&mut self, steps: &[Step], is_tail: bool) {
        let outer = std::mem::replace(&mut self.writer.registers, Registers::new(self.free_registers, steps));
        if is_tail {
            self.writer.emit(Mov_r64_rm64, &[R9.into(), RDX.into()]);
            self.writer.emit(Sub_r64_rm64, &[R9.into(), RCX.into()]);
            D::start_tail(&mut self.writer);
        }
        for (now, step) in steps.iter().enumerate() {
            self.writer.registers.start_step(now);
            self.step(step);
        }
        self.writer.registers = outer;
    }

    fn step(&mut self, step: &Step) {
        let writer = &mut self.writer;
        match *step {
            Step::Compute { result, op, lane, ref inputs } => compute::<D>(writer, result, op, lane, inputs),
            Step::Splat { result, lane, slot: number } => {
                let result = writer.define(result);
                writer.splat(lane, result, slot(number));
            }
            Step::Load { result, load } => elements::load::<D>(writer, result, load),
            Step::LoadOr { result, load, ref bounds, constant } => {
                elements::load_or::<D>(writer, result, load, bounds, constant);
            }
            Step::Store { value, store } => elements::store::<D>(writer, value, store),
            Step::Require { truth, slot: fault } => {
                D::mask_bits(writer, truth);
                writer.emit(Xor_rm32_imm32, &[R9D.into(), Operand::Number((1 << D::MACHINE.lanes) - 1)]);
                writer.emit(Or_rm64_r64, &[slot(fault), R9.into()]);
            }
            Step::Assign { total, value } => {
                let value = if let Operand::Memory(_) = writer.operand(total) {
                    writer.register(value)
                } else {
                    writer.operand(value)
                };
                writer.assign(total, value);
            }
            Step::Loop(ref repeat) => {
                writer.save_registers();
                self.repeat(repeat);
            }
        }
    }

    fn repeat(&mut self, Repeat { counts, trips, counters, body }: &Repeat) {
        let (writer, lanes) = (&mut self.writer, D::MACHINE.lanes);
        match *trips {
            Trips::Single(left) => {
                least(writer, R8, counts);
                writer.emit(Mov_rm64_r64, &[slot(left), R8.into()]);
            }
            Trips::Vectors { is_first: true, .. } | Trips::Tail { is_first: true } => {
                least(writer, RDX, counts);
                writer.emit(Xor_r32_rm32, &[ECX.into(); 2]);
            }
            _ => {}
        }
        for &Counter { slot: counter, start, .. } in counters {
            writer.set(R9, Amount::Slot(start));
            writer.emit(Mov_rm64_r64, &[slot(counter), R9.into()]);
        }
        // Each test leaves flags that are "greater" if there is another trip.
        let (needed, taken) =
            if let Trips::Vectors { count, .. } = *trips { (count * lanes, count * lanes) } else { (1, lanes) };
        let test_lanes = |writer: &mut Writer| {
            writer.emit(Lea_r64_m, &[R8.into(), at(RCX, needed - 1)]);
            writer.emit(Cmp_r64_rm64, &[RDX.into(), R8.into()]);
        };
        match trips {
            Trips::Single(_) => writer.emit(Test_rm64_r64, &[R8.into(); 2]),
            _ => test_lanes(writer),
        }
        let (done, head) = (writer.code.jump_ahead(Jle_rel32_64), writer.code.here());
        writer.forget_pointers();
        if *trips == Trips::Overlap {
            writer.emit(Lea_r64_m, &[RCX.into(), at(RDX, 0).moved(-(lanes as i32))]);
        }
        self.block(body, matches!(trips, Trips::Tail { .. }));
        let writer = &mut self.writer;
        for &Counter { slot: counter, step, .. } in counters {
            writer.set(R8, step);
            writer.emit(Add_rm64_r64, &[slot(counter), R8.into()]);
        }
        if let Trips::Single(left) = *trips {
            writer.emit(Dec_rm64, &[slot(left)]);
        } else {
            writer.emit(Add_rm64_imm32, &[RCX.into(), Operand::Number(taken as i32)]);
            test_lanes(writer);
        }
        writer.code.jump_back(Jg_rel32_64, head);
        writer.code.land(done);
        writer.forget_pointers();
    }
}

fn compute<D: Dialect>(writer: &mut Writer, result: Vector, op: Op, lane: Lane, inputs: &[Vector]) {
    match op {
        Op::Copy => {
            let result = writer.define(result);
            writer.copy(result, writer.operand(inputs[0]));
        }
        Op::Position => {
            let result = writer.define(result);
            writer.splat_register(result, ECX);
        }
        Op::RoundToHalf => {
            let value = writer.register(inputs[0]);
            let (halves, result) = (D::pack(writer, Form::Half, value), writer.define(result));
            D::extend(writer, Form::Half, result, halves, None);
        }
        _ => D::compute(writer, result, op, lane, inputs),
    }
}

fn least(writer: &mut Writer, register: iced_x86::Register, amounts: &[Amount]) {
    writer.set(register, amounts[0]);
    for &amount in &amounts[1..] {
        writer.set(R9, amount);
        writer.emit(Cmp_r64_rm64, &[R9.into(), register.into()]);
        writer.emit(Cmovl_r64_rm64, &[register.into(), R9.into()]);
    }
}
