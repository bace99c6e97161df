//! Loads and stores of every form, step and mask. What no instruction does is done an element at a time.

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{R8, R8D, R9D, R10, R11, R11D, R11L, R11W, RDI, RSI};

use super::dialect::Dialect;
use super::encoder::{Operand, at, slot};
use super::writer::Writer;
use crate::strip::{Amount, Form, Lane, Load, Offsets, Store, Vector};

pub fn load<D: Dialect>(writer: &mut Writer, result: Vector, Load { form, place, offsets, mask }: Load) {
    let (size, step) = (form.bytes(), place.step);
    let own_offsets = if let Offsets::PerLane(offsets) = offsets { Some(writer.register(offsets)) } else { None };
    let (mut from, to) = (writer.address(place, offsets), writer.define(result));
    let is_gathered = own_offsets.is_some() || mask.is_some() && step != 0 && step != size;
    if is_gathered && form == Form::Word {
        let offsets = own_offsets.unwrap_or_else(|| ramp(writer, step));
        writer.emit(Lea_r64_m, &[R10.into(), from]);
        return D::gather(writer, to, offsets, mask);
    }
    if is_gathered || mask.is_some() && step != 0 && !D::can_mask(form) {
        let packed = load_each::<D>(writer, form, from, own_offsets.ok_or(step), mask);
        return D::extend(writer, form, to, packed, None);
    }
    if let Some(mask) = mask.filter(|&it| it != Vector::Tail) {
        // A load from a page that is not there is slow, even if no lane wants it.
        writer.emit(Lea_r64_m, &[R10.into(), from]);
        D::test_mask(writer, mask);
        writer.emit(Cmove_r64_rm64, &[R10.into(), RDI.into()]);
        from = at(R10, 0);
    }
    match step {
        0 => load_one::<D>(writer, form, to, from, mask),
        _ if step == size => D::extend(writer, form, to, from, mask),
        _ => {
            let packed = if (size..=4).contains(&step) {
                D::pick(writer, form, from, step)
            } else {
                insert_each(writer, form, from, step)
            };
            D::extend(writer, form, to, packed, None);
        }
    }
}

/// Loads from `load` if each slot is within its bound, and else from a constant.
pub fn load_or<D: Dialect>(
    writer: &mut Writer,
    result: Vector,
    load: Load,
    bounds: &[(usize, Amount)],
    constant: usize,
) {
    let (to, from) = (writer.define(result), writer.address(load.place, load.offsets));
    writer.emit(Lea_r64_m, &[R10.into(), from]);
    if writer.pointed.replace(constant) != Some(constant) {
        writer.emit(Lea_r64_m, &[R11.into(), writer.code.constant(constant)]);
    }
    for &(index, bound) in bounds {
        if let Amount::Fixed(bound) = bound {
            writer.emit(Cmp_rm64_imm32, &[slot(index), Operand::Number(bound)]);
        } else {
            writer.set(R8, bound);
            writer.emit(Cmp_rm64_r64, &[slot(index), R8.into()]);
        }
        // Without its sign, a negative index is too great.
        writer.emit(Cmovae_r64_rm64, &[R10.into(), R11.into()]);
    }
    D::extend(writer, load.form, to, at(R10, 0), load.mask);
}

pub fn store<D: Dialect>(writer: &mut Writer, value: Vector, Store { form, place, mask }: Store) {
    let (value, to) = (writer.register(value), writer.address(place, Offsets::None));
    match mask {
        _ if place.step == 0 => {
            let first = if form.bytes() < 4 { D::pack(writer, form, value) } else { value };
            let code = match form.bytes() {
                1 => writer.either(VEX_Vpextrb_r32m8_xmm_imm8, EVEX_Vpextrb_r32m8_xmm_imm8),
                2 => writer.either(VEX_Vpextrw_r32m16_xmm_imm8, EVEX_Vpextrw_r32m16_xmm_imm8),
                4 => writer.either(VEX_Vpextrd_rm32_xmm_imm8, EVEX_Vpextrd_rm32_xmm_imm8),
                _ => writer.either(VEX_Vpextrq_rm64_xmm_imm8, EVEX_Vpextrq_rm64_xmm_imm8),
            };
            writer.emit(code, &[to, first.first(16), Operand::Number(0)]);
        }
        Some(mask) if !D::can_mask(form) => {
            let packed = D::pack(writer, form, value);
            writer.copy(writer.stage(0), packed);
            writer.emit(Lea_r64_m, &[R10.into(), to]);
            D::mask_bits(writer, mask);
            each_lane(writer, |writer| copy_element(writer, form, lane_at(R10, form), lane_at(RSI, form)));
        }
        _ => D::store(writer, form, to, value, mask),
    }
}

/// One element in every lane that is wanted.
fn load_one<D: Dialect>(writer: &mut Writer, form: Form, to: Operand, from: Operand, mask: Option<Vector>) {
    match form.bytes() {
        4 => writer.splat(Lane::U32, to, from),
        8 => writer.splat(Lane::U64, to, from),
        size => {
            let bytes = writer.either(VEX_Vpbroadcastb_ymm_xmmm8, EVEX_Vpbroadcastb_zmm_k1z_xmmm8);
            let words = writer.either(VEX_Vpbroadcastw_ymm_xmmm16, EVEX_Vpbroadcastw_zmm_k1z_xmmm16);
            writer.emit(if size == 1 { bytes } else { words }, &[to, from]);
            D::extend(writer, form, to, to, None);
        }
    }
    if let Some(mask) = mask {
        let and = writer.either(VEX_Vpand_ymm_ymm_ymmm256, EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32);
        writer.emit(and, &[to, to, writer.operand(mask)]);
    }
}

/// Elements at equal steps, packed. That is faster than a gather.
fn insert_each(writer: &mut Writer, form: Form, from: Operand, step: i32) -> Operand {
    let insert = match form.bytes() {
        1 => writer.either(VEX_Vpinsrb_xmm_xmm_r32m8_imm8, EVEX_Vpinsrb_xmm_xmm_r32m8_imm8),
        2 => writer.either(VEX_Vpinsrw_xmm_xmm_r32m16_imm8, EVEX_Vpinsrw_xmm_xmm_r32m16_imm8),
        _ => writer.either(VEX_Vpinsrd_xmm_xmm_rm32_imm8, EVEX_Vpinsrd_xmm_xmm_rm32_imm8),
    };
    let join = writer.either(VEX_Vinserti128_ymm_ymm_xmmm128_imm8, EVEX_Vinserti32x4_zmm_k1z_zmm_xmmm128_imm8);
    let (packed, later, in_part) = (writer.temporary(), writer.temporary(), 16 / form.bytes());
    for lane in 0..writer.bytes / 4 {
        let (number, place) = (lane / in_part, lane % in_part);
        let part = if number == 0 { packed } else { later }.first(16);
        if place == 0 {
            writer.zero(part);
        }
        writer.emit(insert, &[part, part, from.moved(lane * step), Operand::Number(place)]);
        if number > 0 && place == in_part - 1 {
            writer.emit(join, &[packed, packed, part, Operand::Number(number)]);
        }
    }
    packed
}

/// The wanted elements, packed in the frame. They are at their own offsets, or else at equal steps.
fn load_each<D: Dialect>(
    writer: &mut Writer,
    form: Form,
    from: Operand,
    offsets: Result<Operand, i32>,
    mask: Option<Vector>,
) -> Operand {
    let zeros = writer.temporary();
    writer.zero(zeros);
    writer.copy(writer.stage(0), zeros);
    offsets.into_iter().for_each(|offsets| writer.copy(writer.stage(1), offsets));
    writer.emit(Lea_r64_m, &[R10.into(), from]);
    let all = Operand::Number((1 << (writer.bytes / 4)) - 1);
    match mask {
        Some(mask) => D::mask_bits(writer, mask),
        None => writer.emit(Mov_rm32_imm32, &[R9D.into(), all]),
    }
    // A padded read has all its lanes in most trips.
    let whole = (offsets == Err(form.bytes())).then(|| {
        writer.emit(Cmp_rm32_imm32, &[R9D.into(), all]);
        writer.code.jump_ahead(Je_rel32_64)
    });
    each_lane(writer, |writer| {
        match offsets {
            Ok(_) => writer.emit(Movsxd_r64_rm32, &[R11.into(), lane_at(RSI, Form::Word).moved(writer.bytes)]),
            Err(step) => writer.emit(Imul_r64_rm64_imm32, &[R11.into(), R8.into(), Operand::Number(step)]),
        }
        copy_element(writer, form, lane_at(RSI, form), Operand::Memory(MemoryOperand::with_base_index(R10, R11)));
    });
    writer.emit(Mov_r64_rm64, &[R10.into(), RSI.into()]);
    whole.into_iter().for_each(|jump| writer.code.land(jump));
    at(R10, 0)
}

/// Runs some code with the number of each bit of `r9` in `r8`.
fn each_lane(writer: &mut Writer, body: impl FnOnce(&mut Writer)) {
    let head = writer.code.here();
    writer.emit(Tzcnt_r32_rm32, &[R8D.into(), R9D.into()]);
    let done = writer.code.jump_ahead(Jb_rel32_64);
    body(writer);
    writer.emit(VEX_Blsr_r32_rm32, &[R9D.into(); 2]);
    writer.code.jump_back(Jne_rel32_64, head);
    writer.code.land(done);
    writer.pointed = None;
}

/// The element whose number is in `r8`.
fn lane_at(base: iced_x86::Register, form: Form) -> Operand {
    Operand::Memory(MemoryOperand::with_base_index_scale(base, R8, form.bytes() as u32))
}

/// It is narrower than a word.
fn copy_element(writer: &mut Writer, form: Form, to: Operand, from: Operand) {
    let (load, store, part) =
        if form.bytes() == 1 { (Movzx_r32_rm8, Mov_rm8_r8, R11L) } else { (Movzx_r32_rm16, Mov_rm16_r16, R11W) };
    writer.emit(load, &[R11D.into(), from]);
    writer.emit(store, &[to, part.into()]);
}

/// The offsets of equal steps.
fn ramp(writer: &mut Writer, step: i32) -> Operand {
    let (register, constant) = (writer.temporary(), writer.code.words(writer.bytes / 4, |lane| lane * step));
    writer.copy(register, constant);
    register
}
