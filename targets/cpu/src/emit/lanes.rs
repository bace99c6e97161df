//! The loads and stores of a strip, in Cranelift's vectors. It has no masks or gathers, so those go a lane at a time.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{self, InstBuilder};
use smallvec::smallvec;
use tenon_ir::Result;

use super::control::Values;
use super::vectors::{Inlined, LANES};
use super::{DATA, Emitter};
use crate::strip::{Amount, Form, Load, Offsets, Place, Store, Vector};

impl Emitter<'_> {
    pub(super) fn load_lanes(&mut self, inlined: &Inlined, load: Load) -> Result<ir::Value> {
        let Load { form, place, offsets, mask } = load;
        let address = self.first_address(inlined, place, offsets);
        let is_consecutive = place.step == form.bytes();
        Ok(match (mask, offsets) {
            (None, Offsets::None | Offsets::Shared(_)) if place.step == 0 => {
                let element = self.load_element(form, address, place.offset);
                self.builder.ins().splat(if form == Form::Pair { I64X2 } else { I32X4 }, element)
            }
            (None, _) if is_consecutive => self.load_whole(form, address, place.offset),
            // A padded read has all its lanes in most trips.
            (Some(mask @ Vector::Computed(_)), _) if is_consecutive => {
                let mask = self.vector(inlined, mask, I32X4);
                let is_whole = self.builder.ins().vall_true(mask);
                let whole = |this: &mut Self| Ok(smallvec![this.load_whole(form, address, place.offset)]);
                self.branch(is_whole, whole, |this| Ok(smallvec![this.load_each(inlined, load, address)]))?[0]
            }
            _ => self.load_each(inlined, load, address),
        })
    }

    pub(super) fn load_lanes_or(
        &mut self,
        inlined: &Inlined,
        load: Load,
        bounds: &[(usize, Amount)],
        constant: Vector,
    ) -> Result<ir::Value> {
        let is_within = |&(index, bound): &(usize, Amount)| {
            let (index, bound) = (self.amount(inlined, Amount::Slot(index)), self.amount(inlined, bound));
            self.builder.ins().icmp(IntCC::UnsignedLessThan, index, bound)
        };
        let tests: Values = bounds.iter().map(is_within).collect();
        let inside = tests.into_iter().reduce(|a, b| self.builder.ins().band(a, b)).expect("there is a bound");
        let loaded = |this: &mut Self| Ok(smallvec![this.load_lanes(inlined, load)?]);
        Ok(self.branch(inside, loaded, |this| Ok(smallvec![this.vector(inlined, constant, I32X4)]))?[0])
    }

    pub(super) fn store_lanes(&mut self, inlined: &Inlined, value: Vector, Store { form, place, mask }: Store) {
        let (address, size) = (self.first_address(inlined, place, Offsets::None), form.bytes() as usize);
        let value = self.vector(inlined, value, if form == Form::Pair { I64X2 } else { I32X4 });
        if mask.is_none() && place.step != 0 {
            let mut stored = value;
            if size < 4 {
                let packed = self.shuffled([value; 2], |byte| byte / size % LANES * 4 + byte % size);
                let packed = self.retyped(packed, if size == 1 { I32X4 } else { I64X2 });
                stored = self.builder.ins().extractlane(packed, 0);
            }
            self.builder.ins().store(DATA, stored, address, place.offset);
            return;
        }
        for lane in 0..if place.step == 0 { 1 } else { LANES as u8 } {
            let mut element = self.builder.ins().extractlane(value, lane);
            if size < 4 {
                element = self.builder.ins().ireduce(if size == 1 { I8 } else { I16 }, element);
            }
            let (address, offset) = self.lane_address(inlined, (address, place), mask, lane);
            self.builder.ins().store(DATA, element, address, offset);
        }
    }

    /// The address of the first lane, but for the place's own offset.
    fn first_address(&mut self, inlined: &Inlined, place: Place, offsets: Offsets) -> ir::Value {
        let mut address = self.amount(inlined, Amount::Slot(place.slot));
        if let Offsets::Shared(offsets) = offsets {
            address = self.plus_lane(inlined, address, offsets, 0);
        }
        if place.pace == 0 {
            return address;
        }
        let position = self.builder.use_var(inlined.position);
        let moved = self.scaled(position, i64::from(place.pace).into());
        self.builder.ins().iadd(address, moved)
    }

    fn plus_lane(&mut self, inlined: &Inlined, address: ir::Value, offsets: Vector, lane: u8) -> ir::Value {
        let offsets = self.vector(inlined, offsets, I32X4);
        let offset = self.builder.ins().extractlane(offsets, lane);
        let offset = self.builder.ins().sextend(I64, offset);
        self.builder.ins().iadd(address, offset)
    }

    /// Where a lane's element is, or spare memory if the lane is not wanted.
    fn lane_address(
        &mut self,
        inlined: &Inlined,
        (first, place): (ir::Value, Place),
        mask: Option<Vector>,
        lane: u8,
    ) -> (ir::Value, i32) {
        let offset = place.offset + i32::from(lane) * place.step;
        let Some(mask) = mask else { return (first, offset) };
        let (mask, address) = (self.vector(inlined, mask, I32X4), self.plus(first, offset.into()));
        let is_wanted = self.builder.ins().extractlane(mask, lane);
        (self.builder.ins().select(is_wanted, address, inlined.spare), 0)
    }

    fn load_each(
        &mut self,
        inlined: &Inlined,
        Load { form, place, offsets, mask }: Load,
        first: ir::Value,
    ) -> ir::Value {
        let mut vector = None;
        for lane in 0..LANES as u8 {
            let first =
                if let Offsets::PerLane(it) = offsets { self.plus_lane(inlined, first, it, lane) } else { first };
            let (address, offset) = self.lane_address(inlined, (first, place), mask, lane);
            let element = self.load_element(form, address, offset);
            vector = Some(match vector {
                None => self.builder.ins().scalar_to_vector(I32X4, element),
                Some(vector) => self.builder.ins().insertlane(vector, element, lane),
            });
        }
        let (vector, mask) = (vector.expect("there are lanes"), mask.map(|it| self.vector(inlined, it, I32X4)));
        mask.map_or(vector, |mask| self.builder.ins().band(vector, mask))
    }

    fn load_element(&mut self, form: Form, address: ir::Value, offset: i32) -> ir::Value {
        let ins = self.builder.ins();
        match form {
            Form::U8 => ins.uload8(I32, DATA, address, offset),
            Form::I8 => ins.sload8(I32, DATA, address, offset),
            Form::U16 | Form::Half => ins.uload16(I32, DATA, address, offset),
            Form::I16 => ins.sload16(I32, DATA, address, offset),
            Form::Word => ins.load(I32, DATA, address, offset),
            Form::Pair => ins.load(I64, DATA, address, offset),
        }
    }

    fn load_whole(&mut self, form: Form, address: ir::Value, offset: i32) -> ir::Value {
        match form {
            Form::Word | Form::Pair => self.builder.ins().load(I32X4, DATA, address, offset),
            Form::U16 | Form::Half => self.builder.ins().uload16x4(DATA, address, offset),
            Form::I16 => self.builder.ins().sload16x4(DATA, address, offset),
            Form::U8 | Form::I8 => {
                let word = self.builder.ins().load(I32, DATA, address, offset);
                let bytes = self.builder.ins().scalar_to_vector(I32X4, word);
                let bytes = self.retyped(bytes, ir::types::I8X16);
                (0..2).fold(bytes, |narrow, _| match form {
                    Form::U8 => self.builder.ins().uwiden_low(narrow),
                    _ => self.builder.ins().swiden_low(narrow),
                })
            }
        }
    }
}
