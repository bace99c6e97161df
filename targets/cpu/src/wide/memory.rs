//! Indices, reads and the stores of a strip.

use iced_x86::Code::*;
use smallvec::{SmallVec, smallvec};
use tenon_ir::{
    Access, Atom, DType, Error, Expr, Function, Loop, Number, Read, Result, Scalar, bail, dense_strides, ensure,
};

use super::arithmetic::NOT_EQUAL;
use super::gather::is_scattered;
use super::lower::{Lowering, Vectors};
use super::{Amount, LANES, Pace, Place, Slot, Step, Vector};

/// An index must fit 32 bits for extents of this size. Beyond that, each run checks it.
const LARGE_EXTENT: i64 = 1 << 27;

impl Lowering {
    pub fn ensure_narrow(&mut self, index: &Expr) -> Result<()> {
        if !index.range().fits_i32() {
            let large =
                |atom: &Atom| if let Atom::Symbol(it) = atom { Some(it.max.min(LARGE_EXTENT).into()) } else { None };
            ensure!(index.substitute(&large).range().fits_i32(), "the index {index} may need 64 bits");
            self.wide.narrow.push(index.clone());
        }
        Ok(())
    }

    /// An index, as an i32.
    pub fn index(&mut self, index: &Expr) -> Result<Vectors> {
        self.ensure_narrow(index)?;
        if let Some(constant) = index.as_constant() {
            return Ok(smallvec![self.splat(constant as u32)]);
        }
        if let Some((lanes, ..)) = self.lanes().filter(|(lanes, ..)| index.stride(lanes).is_none()) {
            return self.uneven_index(index, &lanes);
        }
        let (start, step) = self.along_lanes(index)?;
        let first = self.outside(&|it| start.uses(it), |this| {
            let place = Place::Slot(this.slot(None, &start)?);
            Ok::<_, Error>(this.load(EVEX_Vpbroadcastd_zmm_k1z_xmmm32, place, None, None))
        })?;
        let Some((_, count, _)) = self.lanes().filter(|_| step != 0) else { return Ok(smallvec![first]) };
        let mut moved = self.computing(|result| Step::Position { result });
        if step != 1 {
            let step = self.splat(step as u32);
            moved = self.compute(EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32, &[moved, step]);
        }
        let first = self.compute(EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32, &[moved, first]);
        let vector = |n: usize| {
            let ramp = self.ramp(n, step);
            self.compute(EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32, &[first, ramp])
        };
        Ok((0..count).map(vector).collect())
    }

    pub fn read(&mut self, read: &Read) -> Result<Vectors> {
        let (operand, ty) = (read.tensor as usize, self.types[read.tensor as usize].clone());
        let offset = read.plain_indices().map(|indices| Access::offset(&indices, &dense_strides(&ty.shape)));
        if let Some((lanes, ..)) = self.lanes()
            && is_scattered(read, &lanes)
            && offset.as_ref().is_none_or(|it| it.stride(&lanes).is_none())
        {
            return self.gather(read, &lanes);
        }
        let Some((indices, offset)) = read.plain_indices().zip(offset) else { return self.lookup(read) };
        let unsure = Vec::from_iter(indices.iter().zip(ty.shape.iter()).filter(|(index, it)| !index.is_within(it)));
        let is_outside =
            |(index, extent): &(&Expr, &Expr)| index.range().high < 0 || index.range().low >= extent.range().high;
        if let Some(default) = read.default.as_ref().filter(|_| unsure.iter().any(is_outside)) {
            return self.value(default);
        }
        if let Some(loaded) = self.all_or_nothing(read, &offset, &unsure)? {
            return Ok(loaded);
        }
        let mut inside = Scalar::from(Number::from(true));
        for (index, extent) in unsure {
            ensure!(read.default.is_some(), "a read may be out of range");
            let [zero, index, extent] = [&Expr::ZERO, index, extent].map(|it| Scalar::from(it.clone()));
            let sides = [
                Scalar::apply(Function::LessEqual, &[zero, index.clone()])?,
                Scalar::apply(Function::Less, &[index, extent])?,
            ];
            inside = Scalar::apply(Function::And, &[inside, Scalar::apply(Function::And, &sides)?])?;
        }
        let is_sure = inside.as_number().is_some_and(Number::is_true);
        let inside = (!is_sure).then(|| self.value(&inside)).transpose()?;
        let places = self.places(operand, &offset)?;
        let count = places.len().max(inside.as_ref().map_or(1, Vectors::len));
        let load =
            |n: usize| self.element(ty.dtype, places[n % places.len()], inside.as_ref().map(|it| it[n % it.len()]));
        let loaded = (0..count).map(load).collect::<Result<_>>()?;
        self.or_default(loaded, inside, read)
    }

    /// A padded read of whole vectors, each of which is in range in all its lanes or in none, needs no mask.
    fn all_or_nothing(&mut self, read: &Read, offset: &Expr, unsure: &[(&Expr, &Expr)]) -> Result<Option<Vectors>> {
        let (Some((lanes, _, is_tail)), Some(default)) =
            (self.lanes(), read.default.as_ref().and_then(Scalar::as_number))
        else {
            return Ok(None);
        };
        let is_dense = default.dtype().bits() == 32 && offset.stride(&lanes) == Some(Expr::ONE);
        if !is_dense || unsure.is_empty() || unsure.iter().any(|(index, _)| index.uses(&lanes)) {
            return Ok(None);
        }
        let bound = |(index, extent): &(&Expr, &Expr)| Ok((self.slot(None, index)?, self.amount(extent)?));
        let bounds = unsure.iter().map(bound).collect::<Result<SmallVec<_>>>()?;
        let (constant, places) = (self.number(default)?, self.places(read.tensor as usize, offset)?);
        let load =
            |place| self.computing(|result| Step::LoadOr { result, place, bounds: bounds.clone(), constant, is_tail });
        Ok(Some(places.into_iter().map(load).collect()))
    }

    /// Puts a read's default in the lanes that were not loaded, which hold zero.
    pub fn or_default(&mut self, loaded: Vectors, inside: Option<Vectors>, read: &Read) -> Result<Vectors> {
        let default = read.default.as_ref().filter(|it| it.as_number().is_none_or(|it| it.to_bits() != 0));
        let Some((inside, default)) = inside.zip(default) else { return Ok(loaded) };
        let was_optional = std::mem::replace(&mut self.is_optional, true);
        let default = self.value(default)?;
        self.is_optional = was_optional;
        let vector = |n: usize| {
            let inputs =
                [inside[n % inside.len()], self.splat(0), loaded[n % loaded.len()], default[n % default.len()]];
            self.blend(EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8, NOT_EQUAL, inputs)
        };
        Ok((0..loaded.len().max(default.len())).map(vector).collect())
    }

    /// The caller may fail on a lookup, so the op must be sure to make it.
    fn lookup(&mut self, read: &Read) -> Result<Vectors> {
        let ty = self.types[read.tensor as usize].clone();
        let (mut rest, mut start) = (Vec::new(), read.clone());
        for (index, extent) in start.indices.iter_mut().zip(ty.shape.iter()) {
            rest.push(index.as_index().cloned().unwrap_or(Expr::ZERO));
            match index.as_index() {
                Some(plain) if plain.is_within(extent) => *index = Expr::ZERO.into(),
                None if !self.loops.iter().any(|it| index.uses(it)) => {}
                _ => bail!("a wide strip cannot look this up"),
            }
        }
        ensure!(read.default.is_none() && !self.is_optional, "a wide strip cannot look this up");
        self.wide.lookups.push(start);
        self.types.push(ty.clone());
        let places = self.places(self.types.len() - 1, &Access::offset(&rest, &dense_strides(&ty.shape)))?;
        places.into_iter().map(|place| self.element(ty.dtype, place, None)).collect()
    }

    /// Stores an element in each lane, or as many neighbours as fill it.
    pub fn store(&mut self, offset: &Expr, elements: &[Vectors]) -> Result<()> {
        let (result, (along, _, is_tail)) = (self.result, self.lanes().expect("stores are in lanes"));
        let (dtype, step) = (self.types[result].dtype, elements.len() as i32);
        ensure!(along.extent == Expr::ONE || self.along_lanes(offset)?.1 == step, "the results are not consecutive");
        for (n, place) in self.places(result, offset)?.into_iter().enumerate() {
            let values = Vectors::from_iter(elements.iter().map(|it| it[n % it.len()]));
            let (code, value) = match (&values[..], dtype.bits()) {
                (&[value], _) if dtype == DType::F16 => (EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae, value),
                (&[value], 8) => (EVEX_Vpmovdb_xmmm128_k1z_zmm, value),
                (&[value], 16) if dtype == DType::BF16 => {
                    (EVEX_Vpmovdw_ymmm256_k1z_zmm, self.shifted(EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8, value, 16))
                }
                (&[value], 16) => (EVEX_Vpmovdw_ymmm256_k1z_zmm, value),
                (_, 8 | 16 | 32) if dtype != DType::F16 => (EVEX_Vmovups_zmmm512_k1z_zmm, self.joined(&values, dtype)),
                _ => bail!("a wide strip cannot store {dtype}"),
            };
            self.push(Step::Store { code, place, value, is_tail });
        }
        Ok(())
    }

    pub fn amount(&mut self, index: &Expr) -> Result<Amount> {
        match index.as_constant().map(i32::try_from) {
            Some(Ok(fixed)) => Ok(Amount::Fixed(fixed)),
            _ => self.slot(None, index).map(Amount::Slot),
        }
    }

    pub fn new_slot(&mut self, slot: Slot) -> usize {
        self.wide.slots.push(slot);
        self.wide.slots.len() - 1
    }

    /// The slot that holds an index, or the address of an element of a tensor, at the loops' current positions.
    pub fn slot(&mut self, tensor: Option<usize>, index: &Expr) -> Result<usize> {
        let wanted = tensor.map_or_else(|| Slot::Index(index.clone()), |tensor| Slot::Address(tensor, index.clone()));
        self.outside(&|it| index.uses(it), |this| {
            if let Some(&known) = this.scope().slots.get(&wanted) {
                return Ok(known);
            }
            let slot = match this.scope().along.clone() {
                None => this.new_slot(wanted.clone()),
                Some((along, Pace::Single(_))) => {
                    let (start, step) = split(index, &along)?;
                    ensure!(step.level() < Some(Loop::FIRST_ELEMENT), "the steps of `{index}` vary");
                    let size = tensor.map_or(1, |tensor| this.types[tensor].dtype.size());
                    let (first, step) = (this.slot(tensor, &start)?, this.amount(&(step * Expr::from(size)))?);
                    let counter = this.new_slot(Slot::Counter);
                    this.scope().counters.push((counter, first, step));
                    counter
                }
                Some(_) => bail!("`{index}` differs between lanes"),
            };
            this.scope().slots.insert(wanted, slot);
            Ok(slot)
        })
    }

    /// An index in the first lane of the loop, and how far it moves with each lane.
    fn along_lanes(&self, index: &Expr) -> Result<(Expr, i32)> {
        let Some((along, ..)) = self.lanes() else { return Ok((index.clone(), 0)) };
        let (start, step) = split(index, &along)?;
        let step = step.as_constant().filter(|step| step.unsigned_abs() < 1 << 20);
        Ok((start, step.ok_or_else(|| Error(format!("the lanes of `{index}` are too far apart")))? as i32))
    }

    /// Where each vector of a read starts, if it is surely in range.
    pub fn places_of(&mut self, read: &Read) -> Result<Vec<Place>> {
        let shape = self.types[read.tensor as usize].shape.clone();
        let Some(indices) = read.plain_indices().filter(|_| read.is_inside(&shape)) else {
            bail!("a read may be out of range")
        };
        self.places(read.tensor as usize, &Access::offset(&indices, &dense_strides(&shape)))
    }

    /// Two loads and a shuffle are faster than a gather. The second starts early, so as to end at the last element.
    fn every_other(&mut self, place: Place, only: Option<Vector>) -> Vector {
        let [first, second] = [0, LANES - 1].map(|start| {
            let wanted = only.map(|only| {
                let owners = self.constant(std::array::from_fn(|lane| (start + lane) as u32 / 2));
                let used = self.constant(std::array::from_fn(|lane| (start + lane + 1) as u32 % 2));
                let spread = self.compute(EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32, &[owners, only]);
                self.compute(EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32, &[spread, used])
            });
            self.load(EVEX_Vmovups_zmm_k1z_zmmm512, place.moved(4 * start as i32), wanted, None)
        });
        let order = self.constant(std::array::from_fn(|lane| (2 * lane + lane / 8) as u32));
        self.compute(EVEX_Vpermt2d_zmm_k1z_zmm_zmmm512b32, &[first, order, second])
    }

    /// A vector that runs backwards is loaded from its far end. The tail's own mask would be the wrong way round.
    fn reversed(&mut self, place: Place, only: Option<Vector>) -> Vector {
        let order = self.constant(std::array::from_fn(|lane| (LANES - 1 - lane) as u32));
        let mut wanted = only;
        if self.is_tail() {
            let only = only.unwrap_or_else(|| self.splat(1));
            wanted = Some(self.computing(|result| Step::Within { result, value: only }));
        }
        let only = wanted.map(|it| self.compute(EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32, &[order, it]));
        let (code, place) = (EVEX_Vmovups_zmm_k1z_zmmm512, place.moved(-4 * (LANES as i32 - 1)));
        let backwards =
            self.computing(|result| Step::Load { result, code, place, only, offsets: None, is_tail: false });
        self.compute(EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32, &[order, backwards])
    }

    /// Where each vector of a trip starts.
    fn places(&mut self, tensor: usize, offset: &Expr) -> Result<Vec<Place>> {
        let (size, (start, step)) = (self.types[tensor].dtype.size() as i32, self.along_lanes(offset)?);
        let near = Some(start.constant_part()).filter(|it| it.unsigned_abs() < 1 << 26).unwrap_or(0);
        let slot = self.slot(Some(tensor), &(start - Expr::from(near)))?;
        let place =
            |n| Place::Memory { slot, offset: (near as i32 + (n * LANES) as i32 * step) * size, step: step * size };
        Ok((0..self.lanes().filter(|_| step != 0).map_or(1, |(_, count, _)| count)).map(place).collect())
    }

    pub fn element(&mut self, dtype: DType, place: Place, only: Option<Vector>) -> Result<Vector> {
        let Place::Memory { step, .. } = place else { unreachable!("tensors are in memory") };
        let (size, is_plain) = (dtype.size(), dtype.is_integer() && dtype.bits() >= 8);
        let code = match (size, step / size as i32) {
            (1, 1) if is_plain && dtype.is_signed() => EVEX_Vpmovsxbd_zmm_k1z_xmmm128,
            (1, 1) => EVEX_Vpmovzxbd_zmm_k1z_xmmm128,
            (2, 1) if dtype == DType::F16 => {
                return Ok(self.load(EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae, place, only, None));
            }
            (2, 1) if is_plain && dtype.is_signed() => EVEX_Vpmovsxwd_zmm_k1z_ymmm256,
            (2, 1) => EVEX_Vpmovzxwd_zmm_k1z_ymmm256,
            (4, 1) => EVEX_Vmovups_zmm_k1z_zmmm512,
            (1, 0) => EVEX_Vpbroadcastb_zmm_k1z_xmmm8,
            (2, 0) => EVEX_Vpbroadcastw_zmm_k1z_xmmm16,
            (4, 0) => EVEX_Vpbroadcastd_zmm_k1z_xmmm32,
            (4, 2) if !self.is_tail() => return Ok(self.every_other(place, only)),
            (4, -1) => return Ok(self.reversed(place, only)),
            (4, _) => EVEX_Vpgatherdd_zmm_k1_vm32z,
            (1, 2..=4) => EVEX_Vmovdqu8_zmm_k1z_zmmm512,
            _ => bail!("a wide strip cannot read {dtype} in steps of {step} bytes"),
        };
        ensure!(only.is_none() || size == 4 || step == size as i32, "a wide strip cannot mask this read");
        let offsets = (code == EVEX_Vpgatherdd_zmm_k1_vm32z).then(|| self.ramp(0, step));
        let mut bits = self.load(code, place, only, offsets);
        if code == EVEX_Vmovdqu8_zmm_k1z_zmmm512 {
            let order = self.constant(std::array::from_fn(|lane| lane as u32 * step as u32));
            bits = self.compute(EVEX_Vpermb_zmm_k1z_zmm_zmmm512, &[order, bits]);
        }
        if is_plain && step == size as i32 { Ok(bits) } else { self.decoded(bits, dtype) }
    }

    pub fn load(
        &mut self,
        code: iced_x86::Code,
        place: Place,
        only: Option<Vector>,
        offsets: Option<Vector>,
    ) -> Vector {
        let is_tail = self.is_tail();
        self.computing(|result| Step::Load { result, code, place, only, offsets, is_tail })
    }

    /// The numbers of the lanes of a trip's vector, times a step.
    fn ramp(&mut self, vector: usize, step: i32) -> Vector {
        self.constant(std::array::from_fn(|lane| ((vector * LANES + lane) as i32 * step) as u32))
    }
}

/// An index at the start of a loop, and how far each trip moves it.
fn split(index: &Expr, along: &Loop) -> Result<(Expr, Expr)> {
    if !index.uses(along) {
        return Ok((index.clone(), Expr::ZERO));
    }
    let Some(step) = index.stride(along) else { bail!("`{index}` does not move by equal steps") };
    Ok((index - &step * along.position(), step))
}
