//! Indices that do not move by equal steps from lane to lane, and the reads that have them.

use iced_x86::Code::*;
use smallvec::smallvec;
use tenon_ir::{Atom, DType, Expr, Function, Loop, Node, Number, Read, Result, Scalar, bail, dense_strides, ensure};

use super::arithmetic::{EQUAL, LESS};
use super::lower::{Lowering, Vectors};
use super::{Place, Slot, Step, Vector};

/// It stands for any position that is no i32, and is beyond every axis that a gather takes.
const FAR: i32 = 1 << 30;

/// Whether a read needs an offset for each lane.
pub fn is_scattered(read: &Read, lanes: &Loop) -> bool {
    read.indices.iter().any(|index| index.uses(lanes) && index.as_index().is_none_or(|it| it.stride(lanes).is_none()))
}

impl Lowering {
    /// An index with divisions, minima or maxima of the lanes' position, as an i32.
    pub fn uneven_index(&mut self, index: &Expr, lanes: &Loop) -> Result<Vectors> {
        let is_uneven = |atom: &&Atom| atom.arguments().is_some_and(|(a, b)| a.uses(lanes) || b.uses(lanes));
        let Some(atom) = index.terms().iter().flat_map(|term| &term.atoms).find(is_uneven) else {
            bail!("`{index}` does not move by equal steps")
        };
        let ((a, b), (factor, rest)) = (atom.arguments().expect("it has arguments"), index.split(atom));
        let parts = [a, b, &factor, &rest].map(|it| Scalar::from(it.clone()));
        self.each(&parts.each_ref(), |this, it| {
            let mut value = match (atom, b.as_constant()) {
                (Atom::Min(..), _) => this.apply(Function::Min, DType::I32, it[0], it[1])?,
                (Atom::Max(..), _) => this.apply(Function::Max, DType::I32, it[0], it[1])?,
                (_, Some(divisor @ 1..)) if divisor.count_ones() == 1 => {
                    this.shifted(EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8, it[0], divisor.ilog2() as u8)
                }
                _ => {
                    // The quotient of such numbers is never rounded up to a whole one.
                    let is_small = |it: &Expr| it.range().low > -1 << 23 && it.range().high < 1 << 23;
                    ensure!(is_small(a) && is_small(b) && b.range().low > 0, "a wide strip cannot divide `{a}`");
                    let (a, b) = (this.cast(it[0], DType::I32, DType::F32)?, this.cast(it[1], DType::I32, DType::F32)?);
                    let quotient = this.apply(Function::Div, DType::F32, a, b)?;
                    let whole = this.apply(Function::Floor, DType::F32, quotient, quotient)?;
                    this.compute(EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae, &[whole])
                }
            };
            if factor != Expr::ONE {
                value = this.apply(Function::Mul, DType::I32, value, it[2])?;
            }
            if rest == Expr::ZERO { Ok(value) } else { this.apply(Function::Add, DType::I32, value, it[3]) }
        })
    }

    /// Only the lanes that are in range are read. If another is wanted, the strip tells its caller.
    pub fn gather(&mut self, read: &Read, lanes: &Loop) -> Result<Vectors> {
        let (operand, ty) = (read.tensor as usize, self.types[read.tensor as usize].clone());
        ensure!(ty.dtype.size() == 4, "a wide strip cannot gather {}", ty.dtype);
        let (mut start, mut offsets, mut inside): (Expr, Option<Vectors>, Option<Vectors>) = (Expr::ZERO, None, None);
        for ((index, extent), stride) in read.indices.iter().zip(ty.shape.iter()).zip(dense_strides(&ty.shape)) {
            let sure = index.as_index().filter(|it| it.is_within(extent));
            // What the lanes share goes into the address, which has 64 bits.
            let is_even = |index: &Expr| self.loops.iter().all(|it| index.stride(it).is_some());
            if let Some(index) = index.as_index().filter(|it| !it.uses(lanes) && (sure.is_some() || is_even(it))) {
                start = start + index * &stride;
            } else {
                let bytes = stride * Expr::from(4_i64);
                self.ensure_narrow(&(extent * &bytes))?;
                let (position, bytes) = (self.position(index)?, self.value(&bytes.into())?);
                let offset = self.pairwise(Function::Mul, &position, &bytes)?;
                offsets = Some(offsets.map_or(Ok(offset.clone()), |it| self.pairwise(Function::Add, &it, &offset))?);
            }
            if sure.is_none() {
                let position = self.position(index)?;
                let (extent, no) = (self.value(&extent.clone().into())?[0], self.splat(0));
                let so_far = inside.unwrap_or_else(|| smallvec![self.splat(1)]);
                let test = |n: usize| {
                    let inputs = [position[n % position.len()], extent, so_far[n % so_far.len()], no];
                    self.blend(EVEX_Vpcmpud_kr_k1_zmm_zmmm512b32_imm8, LESS, inputs)
                };
                inside = Some((0..position.len().max(so_far.len())).map(test).collect());
            }
        }
        if let (Some(inside), None) = (&inside, &read.default) {
            ensure!(!self.is_optional && read.plain_indices().is_none(), "a wide strip cannot look this up");
            let (slot, is_tail) = (self.new_slot(Slot::Fault(operand)), self.is_tail());
            inside.iter().for_each(|&inside| self.push(Step::Require { inside, slot, is_tail }));
        }
        let place = Place::Memory { slot: self.slot(Some(operand), &start)?, offset: 0, step: 0 };
        let load = |(n, offsets): (usize, Vector)| {
            let only = inside.as_ref().map(|it| it[n % it.len()]);
            self.load(EVEX_Vpgatherdd_zmm_k1_vm32z, place, only, Some(offsets))
        };
        let loaded = offsets.expect("an index varies with the lanes").into_iter().enumerate().map(load).collect();
        self.or_default(loaded, inside, read)
    }

    /// An i32 that equals an i64 wherever that could be a position.
    fn position(&mut self, index: &Scalar) -> Result<Vectors> {
        match index.node() {
            Node::Cast(narrow) if !narrow.dtype().is_float() && narrow.dtype() != DType::U32 => self.value(narrow),
            Node::Read(read) if read.default.is_none() => self.long_position(read),
            Node::Apply(Function::Select, parts) if let Some(extent) = counted_from_end(parts) => {
                self.ensure_narrow(&(extent * Expr::from(4_i64)))?;
                let (position, extent) = (self.position(&parts[2])?, self.value(&extent.clone().into())?);
                let (raised, zero) = (self.pairwise(Function::Add, &position, &extent)?, self.splat(0));
                let choose =
                    |(it, raised)| self.blend(EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8, LESS, [it, zero, raised, it]);
                Ok(position.into_iter().zip(raised).map(choose).collect())
            }
            _ => self.value(index),
        }
    }

    /// An i64 is read as its two halves.
    fn long_position(&mut self, read: &Read) -> Result<Vectors> {
        let mut halves = smallvec::SmallVec::<[Vectors; 2]>::new();
        for half in [0, 4] {
            let places = self.places_of(read)?.into_iter();
            halves.push(places.map(|it| self.element(DType::I32, it.moved(half), None)).collect::<Result<_>>()?);
        }
        let far = self.splat(FAR as u32);
        let narrow = |(&low, &high)| {
            let sign = self.shifted(EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8, low, 31);
            self.blend(EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8, EQUAL, [high, sign, low, far])
        };
        Ok(halves[0].iter().zip(&halves[1]).map(narrow).collect())
    }

    fn pairwise(&mut self, function: Function, a: &[Vector], b: &[Vector]) -> Result<Vectors> {
        (0..a.len().max(b.len())).map(|n| self.apply(function, DType::I32, a[n % a.len()], b[n % b.len()])).collect()
    }
}

/// The `n` of `select(i < 0, i + n, i)`.
fn counted_from_end(parts: &[Scalar]) -> Option<&Expr> {
    let (Node::Apply(Function::Less, sides), Node::Apply(Function::Add, terms)) = (parts[0].node(), parts[1].node())
    else {
        return None;
    };
    let is_negative = sides[0] == parts[2] && sides[1].as_number() == Some(Number::from(0_i64));
    terms[1].as_index().filter(|n| is_negative && terms[0] == parts[2] && n.is_nonnegative())
}
