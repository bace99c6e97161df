//! AVX2, with FMA and F16C. A mask is a vector like any other, and the tail's is kept in the frame.

use iced_x86::Code::{self, *};
use iced_x86::MemoryOperand;
use iced_x86::Register::{R9D, R10};

use super::dialect::{Dialect, by_width, immediate, predicate};
use super::encoder::Operand;
use super::writer::Writer;
use crate::strip::{Direction, Distance, Form, Lane, Machine, Op, Test, Vector};

/// In the order of a shuffle of bytes, this gives zero.
const NO_BYTE: u8 = 0x80;

pub struct Avx2;

impl Dialect for Avx2 {
    const MACHINE: Machine = Machine { lanes: 8, registers: 16, has_masks: false, has };

    fn compute(writer: &mut Writer, result: Vector, op: Op, lane: Lane, inputs: &[Vector]) {
        match (op, inputs) {
            (Op::MulAdd, &[a, b, addend]) => {
                let singles = [VEX_Vfmadd231ps_ymm_ymm_ymmm256, VEX_Vfmadd213ps_ymm_ymm_ymmm256];
                let doubles = [VEX_Vfmadd231pd_ymm_ymm_ymmm256, VEX_Vfmadd213pd_ymm_ymm_ymmm256];
                writer.multiply_add(by_width(lane, [singles, doubles]), result, [a, b, addend]);
            }
            (Op::Compare(test), _) if lane.is_float() => {
                let code = by_width(lane, [VEX_Vcmpps_ymm_ymm_ymmm256_imm8, VEX_Vcmppd_ymm_ymm_ymmm256_imm8]);
                writer.plain(code, result, inputs, Some(predicate(test)));
            }
            (Op::Compare(Test::Less), &[a, b]) => {
                let greater = by_width(lane, [VEX_Vpcmpgtd_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256]);
                writer.plain(greater, result, &[b, a], None);
            }
            (Op::Select, &[truth, yes, no]) => {
                let (truth, no) = (writer.register(truth), writer.register(no));
                let operands = [writer.define(result), no, writer.operand(yes), truth];
                writer.emit(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, &operands);
            }
            (Op::Shuffle, &[a, order]) => writer.plain(VEX_Vpermd_ymm_ymm_ymmm256, result, &[order, a], None),
            (Op::Shuffle, &[a, b, order]) => shuffle_both(writer, result, [a, b], order),
            (Op::Shift(_, Distance::Fixed(_)), &[a]) => {
                writer.register(a);
                writer.plain(instruction(op, lane), result, inputs, immediate(op));
            }
            (Op::Promote, &[a]) => {
                let operands = [writer.define(result), writer.operand(a).first(16)];
                writer.emit(VEX_Vcvtps2pd_ymm_xmmm128, &operands);
            }
            (Op::Demote, &[a]) => {
                let operands = [writer.define(result).first(16), writer.operand(a)];
                writer.emit(VEX_Vcvtpd2ps_xmm_ymmm256, &operands);
            }
            _ => writer.plain(instruction(op, lane), result, inputs, immediate(op)),
        }
    }

    fn start_tail(writer: &mut Writer) {
        let (mask, lanes) = (writer.temporary(), writer.code.words(8, |lane| lane));
        writer.splat_register(mask, R9D);
        writer.emit(VEX_Vpcmpgtd_ymm_ymm_ymmm256, &[mask, mask, lanes]);
        writer.assign(Vector::Tail, mask);
    }

    fn test_mask(writer: &mut Writer, mask: Vector) {
        let mask = writer.register(mask);
        writer.emit(VEX_Vtestps_ymm_ymmm256, &[mask; 2]);
    }

    fn mask_bits(writer: &mut Writer, mask: Vector) {
        let mask = writer.register(mask);
        writer.emit(VEX_Vmovmskps_r32_ymm, &[R9D.into(), mask]);
    }

    fn can_mask(form: Form) -> bool {
        form == Form::Word
    }

    fn extend(writer: &mut Writer, form: Form, to: Operand, from: Operand, mask: Option<Vector>) {
        if let Some(mask) = mask {
            let mask = writer.register(mask);
            return writer.emit(VEX_Vmaskmovps_ymm_ymm_m256, &[to, mask, from]);
        }
        let code = match form {
            Form::U8 => VEX_Vpmovzxbd_ymm_xmmm64,
            Form::I8 => VEX_Vpmovsxbd_ymm_xmmm64,
            Form::U16 => VEX_Vpmovzxwd_ymm_xmmm128,
            Form::I16 => VEX_Vpmovsxwd_ymm_xmmm128,
            Form::Half => VEX_Vcvtph2ps_ymm_xmmm128,
            Form::Word | Form::Pair => VEX_Vmovups_ymm_ymmm256,
        };
        writer.emit(code, &[to, from.first(8 * form.bytes())]);
    }

    fn pack(writer: &mut Writer, form: Form, value: Operand) -> Operand {
        let (packed, size) = (writer.temporary(), form.bytes());
        if form == Form::Half {
            writer.emit(VEX_Vcvtps2ph_xmmm128_ymm_imm8, &[packed.first(16), value, Operand::Number(0)]);
            return packed;
        }
        // Bytes move only within each half of a register. The second half's go to where the first's end.
        let source = |byte: i32| {
            let place = byte % 16 - byte / 16 * 4 * size;
            if (0..4 * size).contains(&place) { (place / size * 4 + place % size) as u8 } else { NO_BYTE }
        };
        let (order, high) = (writer.code.bytes(32, source), writer.temporary().first(16));
        writer.emit(VEX_Vpshufb_ymm_ymm_ymmm256, &[packed, value, order]);
        writer.emit(VEX_Vextracti128_xmmm128_ymm_imm8, &[high, packed, Operand::Number(1)]);
        writer.emit(VEX_Vpor_xmm_xmm_xmmm128, &[packed.first(16), packed.first(16), high]);
        packed
    }

    fn store(writer: &mut Writer, form: Form, to: Operand, value: Operand, mask: Option<Vector>) {
        match (form.bytes(), mask) {
            (_, Some(mask)) => {
                let mask = writer.register(mask);
                writer.emit(VEX_Vmaskmovps_m256_ymm_ymm, &[to, mask, value]);
            }
            (4, _) => writer.copy(to, value),
            (size, _) => {
                let packed = Avx2::pack(writer, form, value).first(16);
                writer.emit(if size == 1 { VEX_Vmovq_xmmm64_xmm } else { VEX_Vmovups_xmmm128_xmm }, &[to, packed]);
            }
        }
    }

    fn gather(writer: &mut Writer, to: Operand, offsets: Operand, mask: Option<Vector>) {
        let Operand::Register(offsets) = offsets else { unreachable!("the offsets are in a register") };
        // A gather merges into its result, and uses up its mask.
        let wanted = writer.temporary();
        writer.zero(to);
        match mask {
            Some(mask) => writer.copy(wanted, writer.operand(mask)),
            None => writer.emit(VEX_Vpcmpeqd_ymm_ymm_ymmm256, &[wanted, to, to]),
        }
        let from = Operand::Memory(MemoryOperand::with_base_index(R10, offsets));
        writer.emit(VEX_Vpgatherdd_ymm_vm32y_ymm, &[to, from, wanted]);
    }

    fn pick(writer: &mut Writer, form: Form, from: Operand, step: i32) -> Operand {
        // One load has the first four elements, and another, which ends with the last, has the rest.
        let (size, span) = (form.bytes(), 7 * step + form.bytes());
        let (load, length) = if span < 16 { (VEX_Vmovq_xmm_xmmm64, 8) } else { (VEX_Vmovups_xmm_xmmm128, 16) };
        let [first, second] = [(0, 0), (1, span - length)].map(|(half, start)| {
            let source = |byte: i32| match byte / size / 4 == half {
                true => (byte / size * step + byte % size - start) as u8,
                false => NO_BYTE,
            };
            let (bytes, order) = (writer.temporary().first(16), writer.code.bytes(32, source));
            writer.emit(load, &[bytes, from.moved(start)]);
            writer.emit(VEX_Vpshufb_xmm_xmm_xmmm128, &[bytes, bytes, order]);
            bytes
        });
        writer.emit(VEX_Vpor_xmm_xmm_xmmm128, &[first, first, second]);
        first
    }
}

fn has(op: Op, lane: Lane) -> bool {
    match op {
        Op::Mul => lane.is_float() || lane.words() == 1,
        Op::Min | Op::Max => !lane.is_float() && lane.words() == 1,
        Op::Shift(Direction::Right, _) => lane != Lane::I64,
        Op::Compare(_) | Op::Choose(_) | Op::CopySign | Op::Scale | Op::Exponent => false,
        _ => true,
    }
}

fn shuffle_both(writer: &mut Writer, result: Vector, [a, b]: [Vector; 2], order: Vector) {
    let Vector::Constant(number) = order else { unreachable!("the order of a shuffle is a constant") };
    let sources = writer.code.constants[number].clone();
    let [p, q, r, s] = [0, 1, 4, 5].map(|lane| sources[lane] % 4);
    // Taking two words from each half of each input, as when every other is wanted, has a shorter way.
    if sources[..] == [p, q, 4 + p, 4 + q, 8 + r, 8 + s, 12 + r, 12 + s] {
        writer.plain(VEX_Vshufps_ymm_ymm_ymmm256_imm8, result, &[a, b], Some((p | q << 2 | r << 4 | s << 6) as i32));
        let result = writer.operand(result);
        return writer.emit(VEX_Vpermpd_ymm_ymmm256_imm8, &[result, result, Operand::Number(0b11_01_10_00)]);
    }
    let (order, first, result) = (writer.register(order), writer.temporary(), writer.define(result));
    writer.emit(VEX_Vpermd_ymm_ymm_ymmm256, &[first, order, writer.operand(a)]);
    writer.emit(VEX_Vpermd_ymm_ymm_ymmm256, &[result, order, writer.operand(b)]);
    let from_second = sources.iter().rfold(0, |bits, &source| bits << 1 | i32::from(source >= 8));
    writer.emit(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, &[result, first, result, Operand::Number(from_second)]);
}

/// The instruction for an operation that needs only one.
fn instruction(op: Op, lane: Lane) -> Code {
    let (is_float, is_signed) = (lane.is_float(), lane.is_signed());
    let codes = match op {
        Op::Add if is_float => [VEX_Vaddps_ymm_ymm_ymmm256, VEX_Vaddpd_ymm_ymm_ymmm256],
        Op::Sub if is_float => [VEX_Vsubps_ymm_ymm_ymmm256, VEX_Vsubpd_ymm_ymm_ymmm256],
        Op::Mul if is_float => [VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vmulpd_ymm_ymm_ymmm256],
        Op::Div => [VEX_Vdivps_ymm_ymm_ymmm256, VEX_Vdivpd_ymm_ymm_ymmm256],
        Op::Sqrt => [VEX_Vsqrtps_ymm_ymmm256, VEX_Vsqrtpd_ymm_ymmm256],
        Op::Round(_) => [VEX_Vroundps_ymm_ymmm256_imm8, VEX_Vroundpd_ymm_ymmm256_imm8],
        Op::AtMost => [VEX_Vminps_ymm_ymm_ymmm256, VEX_Vminpd_ymm_ymm_ymmm256],
        Op::AtLeast => [VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vmaxpd_ymm_ymm_ymmm256],
        Op::ToFloat => [VEX_Vcvtdq2ps_ymm_ymmm256; 2],
        Op::ToInteger => [VEX_Vcvttps2dq_ymm_ymmm256; 2],
        Op::Add => [VEX_Vpaddd_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256],
        Op::Sub => [VEX_Vpsubd_ymm_ymm_ymmm256, VEX_Vpsubq_ymm_ymm_ymmm256],
        Op::Mul => [VEX_Vpmulld_ymm_ymm_ymmm256; 2],
        Op::MulWords => [VEX_Vpmuludq_ymm_ymm_ymmm256; 2],
        Op::Min if is_signed => [VEX_Vpminsd_ymm_ymm_ymmm256; 2],
        Op::Max if is_signed => [VEX_Vpmaxsd_ymm_ymm_ymmm256; 2],
        Op::Min => [VEX_Vpminud_ymm_ymm_ymmm256; 2],
        Op::Max => [VEX_Vpmaxud_ymm_ymm_ymmm256; 2],
        Op::And => [VEX_Vpand_ymm_ymm_ymmm256; 2],
        Op::Or => [VEX_Vpor_ymm_ymm_ymmm256; 2],
        Op::Xor => [VEX_Vpxor_ymm_ymm_ymmm256; 2],
        Op::Compare(Test::Equal) => [VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpeqq_ymm_ymm_ymmm256],
        Op::Shift(direction, Distance::Fixed(_)) => match direction {
            Direction::Left => [VEX_Vpslld_ymm_ymm_imm8, VEX_Vpsllq_ymm_ymm_imm8],
            _ if is_signed => [VEX_Vpsrad_ymm_ymm_imm8; 2],
            _ => [VEX_Vpsrld_ymm_ymm_imm8, VEX_Vpsrlq_ymm_ymm_imm8],
        },
        Op::Shift(Direction::Left, _) => [VEX_Vpsllvd_ymm_ymm_ymmm256, VEX_Vpsllvq_ymm_ymm_ymmm256],
        Op::Shift(..) if is_signed => [VEX_Vpsravd_ymm_ymm_ymmm256; 2],
        Op::Shift(..) => [VEX_Vpsrlvd_ymm_ymm_ymmm256, VEX_Vpsrlvq_ymm_ymm_ymmm256],
        _ => unreachable!("AVX2 has no one instruction for {op:?}"),
    };
    by_width(lane, codes)
}
