//! AVX-512. `k1` is the mask of the tail, `k3` the last other mask that was tested, and `k2` is scratch.

use iced_x86::Code::{self, *};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, K1, K2, K3, R8, R9, R9D, R10};

use super::dialect::{Dialect, by_width, immediate, predicate};
use super::encoder::Operand;
use super::writer::Writer;
use crate::strip::{Amount, Direction, Distance, Form, Lane, Machine, Op, Test, Vector};

pub struct Avx512;

impl Dialect for Avx512 {
    const MACHINE: Machine = Machine { lanes: 16, registers: 32, has_masks: true, has };

    fn compute(writer: &mut Writer, result: Vector, op: Op, lane: Lane, inputs: &[Vector]) {
        match (op, inputs) {
            (Op::MulAdd, &[a, b, addend]) => {
                let singles = [EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er];
                let doubles = [EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er, EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er];
                writer.multiply_add(by_width(lane, [singles, doubles]), result, [a, b, addend]);
            }
            (Op::Compare(test), &[a, b]) => {
                compare(writer, test, lane, [a, b]);
                let result = writer.define(result);
                writer.emit(by_width(lane, [EVEX_Vpmovm2d_zmm_kr, EVEX_Vpmovm2q_zmm_kr]), &[result, K2.into()]);
            }
            (Op::Choose(test), &[a, b, yes, no]) => {
                compare(writer, test, lane, [a, b]);
                blend(writer, lane, K2, [result, yes, no]);
            }
            (Op::Select, &[truth, yes, no]) => {
                let mask = mask_register(writer, Some(truth));
                blend(writer, Lane::U32, mask, [result, yes, no]);
            }
            (Op::Shuffle, &[a, order]) => writer.plain(EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32, result, &[order, a], None),
            (Op::Shuffle, &[a, b, order]) => {
                writer.overwriting(EVEX_Vpermt2d_zmm_k1z_zmm_zmmm512b32, result, [a, order, b], None);
            }
            (Op::CopySign, &[size, sign]) => {
                // The table takes the second input where the third has a one, and the first elsewhere.
                let bit = Vector::Constant(writer.code.add_constant([1 << 31; 16].into()));
                writer.overwriting(EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8, result, [size, sign, bit], Some(0xd8));
            }
            (Op::Promote, &[a]) => {
                let operands = [writer.define(result), writer.operand(a).first(32)];
                writer.emit(EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae, &operands);
            }
            (Op::Demote, &[a]) => {
                let operands = [writer.define(result).first(32), writer.operand(a)];
                writer.emit(EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er, &operands);
            }
            _ => writer.plain(instruction(op, lane), result, inputs, immediate(op)),
        }
    }

    fn start_tail(writer: &mut Writer) {
        // Fewer than 256 are left.
        writer.set(R8, Amount::Fixed(-1));
        writer.emit(VEX_Bzhi_r64_rm64_r64, &[R8.into(), R8.into(), R9.into()]);
        writer.emit(VEX_Kmovq_kr_r64, &[K1.into(), R8.into()]);
    }

    fn test_mask(writer: &mut Writer, mask: Vector) {
        let mask = mask_register(writer, Some(mask));
        writer.emit(VEX_Kortestw_kr_kr, &[mask.into(); 2]);
    }

    fn mask_bits(writer: &mut Writer, mask: Vector) {
        let mask = mask_register(writer, Some(mask));
        writer.emit(VEX_Kmovw_r32_kr, &[R9D.into(), mask.into()]);
    }

    fn can_mask(_: Form) -> bool {
        true
    }

    fn extend(writer: &mut Writer, form: Form, to: Operand, from: Operand, mask: Option<Vector>) {
        let code = match form {
            Form::U8 => EVEX_Vpmovzxbd_zmm_k1z_xmmm128,
            Form::I8 => EVEX_Vpmovsxbd_zmm_k1z_xmmm128,
            Form::U16 => EVEX_Vpmovzxwd_zmm_k1z_ymmm256,
            Form::I16 => EVEX_Vpmovsxwd_zmm_k1z_ymmm256,
            Form::Half => EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae,
            Form::Word | Form::Pair => EVEX_Vmovups_zmm_k1z_zmmm512,
        };
        let mask = mask_register(writer, mask);
        writer.code.masked(code, &[to, from.first(16 * form.bytes())], mask, true);
    }

    fn pack(writer: &mut Writer, form: Form, value: Operand) -> Operand {
        let packed = writer.temporary();
        Avx512::store(writer, form, packed.first(16 * form.bytes()), value, None);
        packed
    }

    fn store(writer: &mut Writer, form: Form, to: Operand, value: Operand, mask: Option<Vector>) {
        let (code, nearest) = match form {
            Form::U8 | Form::I8 => (EVEX_Vpmovdb_xmmm128_k1z_zmm, None),
            Form::U16 | Form::I16 => (EVEX_Vpmovdw_ymmm256_k1z_zmm, None),
            Form::Half => (EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae, Some(Operand::Number(0))),
            Form::Word | Form::Pair => (EVEX_Vmovups_zmmm512_k1z_zmm, None),
        };
        let mask = mask_register(writer, mask);
        writer.code.masked(code, &[&[to, value], nearest.as_slice()].concat(), mask, false);
    }

    fn gather(writer: &mut Writer, to: Operand, offsets: Operand, mask: Option<Vector>) {
        let Operand::Register(offsets) = offsets else { unreachable!("the offsets are in a register") };
        // A gather merges into its result, and uses up its mask.
        writer.zero(to);
        match mask_register(writer, mask) {
            Register::None => writer.emit(VEX_Kxnorw_kr_kr_kr, &[K2.into(); 3]),
            mask => writer.emit(VEX_Kmovw_kr_km16, &[K2.into(), mask.into()]),
        }
        let from = Operand::Memory(MemoryOperand::with_base_index(R10, offsets));
        writer.code.masked(EVEX_Vpgatherdd_zmm_k1_vm32z, &[to, from], K2, false);
    }

    fn pick(writer: &mut Writer, form: Form, from: Operand, step: i32) -> Operand {
        let (bytes, order, size) = (writer.temporary(), writer.temporary(), form.bytes());
        writer.set(R8, Amount::Fixed(-1));
        writer.emit(Shr_rm64_imm8, &[R8.into(), Operand::Number(64 - 15 * step - size)]);
        writer.emit(VEX_Kmovq_kr_r64, &[K2.into(), R8.into()]);
        writer.code.masked(EVEX_Vmovdqu8_zmm_k1z_zmmm512, &[bytes, from], K2, true);
        let sources = writer.code.bytes(64, |byte| (byte / size * step + byte % size) as u8);
        writer.copy(order, sources);
        writer.emit(EVEX_Vpermb_zmm_k1z_zmm_zmmm512, &[bytes, order, bytes]);
        bytes
    }
}

fn has(op: Op, lane: Lane) -> bool {
    !(matches!(op, Op::Min | Op::Max) && lane.is_float())
}

/// Neighbouring steps often share their mask, which is then tested once.
fn mask_register(writer: &mut Writer, mask: Option<Vector>) -> Register {
    match mask {
        None => Register::None,
        Some(Vector::Tail) => K1,
        Some(mask) => {
            if writer.tested.replace(mask) != Some(mask) {
                let truths = writer.register(mask);
                writer.emit(EVEX_Vptestmd_kr_k1_zmm_zmmm512b32, &[K3.into(), truths, truths]);
            }
            K3
        }
    }
}

/// Leaves the result in `k2`.
fn compare(writer: &mut Writer, test: Test, lane: Lane, [a, b]: [Vector; 2]) {
    let code = match lane {
        Lane::I32 => EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8,
        Lane::U32 => EVEX_Vpcmpud_kr_k1_zmm_zmmm512b32_imm8,
        Lane::F32 => EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae,
        Lane::I64 => EVEX_Vpcmpq_kr_k1_zmm_zmmm512b64_imm8,
        Lane::U64 => EVEX_Vpcmpuq_kr_k1_zmm_zmmm512b64_imm8,
        Lane::F64 => EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae,
    };
    let operands = [K2.into(), writer.register(a), writer.operand(b), Operand::Number(predicate(test))];
    writer.emit(code, &operands);
}

fn blend(writer: &mut Writer, lane: Lane, mask: Register, [result, yes, no]: [Vector; 3]) {
    let no = writer.register(no);
    let operands = [writer.define(result), no, writer.operand(yes)];
    let code = by_width(lane, [EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64]);
    writer.code.masked(code, &operands, mask, false);
}

/// The instruction for an operation that needs only one.
fn instruction(op: Op, lane: Lane) -> Code {
    let (is_float, is_signed) = (lane.is_float(), lane.is_signed());
    let codes = match op {
        Op::Add if is_float => [EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er],
        Op::Sub if is_float => [EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er],
        Op::Mul if is_float => [EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er],
        Op::Div => [EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er],
        Op::Sqrt => [EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er],
        Op::Round(_) => [EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae, EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae],
        Op::AtMost => [EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae],
        Op::AtLeast => [EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae],
        Op::Scale => [EVEX_Vscalefps_zmm_k1z_zmm_zmmm512b32_er; 2],
        Op::Exponent => [EVEX_Vgetexpps_zmm_k1z_zmmm512b32_sae; 2],
        Op::ToFloat => [EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er; 2],
        Op::ToInteger => [EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae; 2],
        Op::Add => [EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64],
        Op::Sub => [EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64],
        Op::Mul => [EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64],
        Op::Min if is_signed => [EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpminsq_zmm_k1z_zmm_zmmm512b64],
        Op::Max if is_signed => [EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmaxsq_zmm_k1z_zmm_zmmm512b64],
        Op::Min => [EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32, EVEX_Vpminuq_zmm_k1z_zmm_zmmm512b64],
        Op::Max => [EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmaxuq_zmm_k1z_zmm_zmmm512b64],
        Op::And => [EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32; 2],
        Op::Or => [EVEX_Vpord_zmm_k1z_zmm_zmmm512b32; 2],
        Op::Xor => [EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32; 2],
        Op::Shift(direction, Distance::Fixed(_)) => match direction {
            Direction::Left => [EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8],
            _ if is_signed => [EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsraq_zmm_k1z_zmmm512b64_imm8],
            _ => [EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8],
        },
        Op::Shift(Direction::Left, _) => [EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsllvq_zmm_k1z_zmm_zmmm512b64],
        Op::Shift(..) if is_signed => [EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsravq_zmm_k1z_zmm_zmmm512b64],
        Op::Shift(..) => [EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsrlvq_zmm_k1z_zmm_zmmm512b64],
        _ => unreachable!("AVX-512 has no one instruction for {op:?}"),
    };
    by_width(lane, codes)
}
