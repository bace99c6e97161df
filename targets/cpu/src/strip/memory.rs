//! Loads and stores of each element type, at places that are known to be in range.

use smallvec::smallvec;
use tenon_ir::{DType, Error, Expr, Result, ensure};

use super::builder::{Builder, Vectors, nth, split};
use super::casts::lane_of;
use super::parts::small_step;
use super::steps::{Form, Lane, Load, Offsets, Op, Place, Step, Store, Test, Vector};

/// An f32 whose bits are those of an f16, moved up, is this many times too small.
const HALF_SCALE: f64 = (1_u128 << 112) as f64;

impl Builder<'_> {
    /// Where each vector of a trip starts.
    pub fn places(&mut self, tensor: usize, offset: &Expr) -> Result<Vec<Place>> {
        let (size, lanes) = (self.types[tensor].dtype.size() as i32, self.lanes());
        let (start, step) = lanes.as_ref().map_or(Ok((offset.clone(), Expr::ZERO)), |it| split(offset, &it.along))?;
        let step =
            size * small_step(&step).ok_or_else(|| Error(format!("the lanes of `{offset}` are too far apart")))?;
        let near = Some(start.constant_part()).filter(|it| it.unsigned_abs() < 1 << 26).unwrap_or(0);
        let slot = self.slot(Some(tensor), &(start - Expr::from(near)))?;
        let first = Place { slot, offset: near as i32 * size, pace: step, step };
        let count = lanes.filter(|_| step != 0).map_or(1, |it| it.count);
        Ok((0..count).map(|n| first.moved((n * self.machine.lanes) as i32 * step)).collect())
    }

    /// One vector's worth of elements. Only the lanes that are `wanted`, and that the trip has, are read.
    pub fn load(&mut self, dtype: DType, place: Place, offsets: Offsets, wanted: Option<Vector>) -> Result<Vectors> {
        let is_uniform = place.step == 0 && !matches!(offsets, Offsets::PerLane(_));
        let mask = match (self.tail().filter(|_| !is_uniform), wanted) {
            (Some(tail), Some(wanted)) => Some(self.only_in(tail, wanted)),
            (tail, wanted) => tail.or(wanted),
        };
        let load = Load { form: self.form(dtype), place, offsets, mask };
        if lane_of(dtype)?.words() == 2 {
            return Ok(self.load_pairs(load));
        }
        let bits = self.load_words(load);
        Ok(smallvec![self.decoded(bits, dtype, load.form)])
    }

    /// Stores an element in each lane, or as many neighbours as fill it.
    pub fn store(&mut self, offset: &Expr, elements: &[Vectors]) -> Result<()> {
        let (dtype, mask) = (self.types[self.result].dtype, self.tail());
        let form = match (elements.len(), elements.len() * dtype.size()) {
            (1, _) => self.form(dtype),
            (_, 2) => Form::U16,
            _ => Form::Word,
        };
        for (n, place) in self.places(self.result, offset)?.into_iter().enumerate() {
            ensure!(self.lanes().is_none() || place.step == form.bytes(), "the results are not consecutive");
            if form == Form::Pair && place.step != 0 {
                for (half, (place, mask)) in self.halves(place, mask).into_iter().enumerate() {
                    let (value, store) = (nth(&elements[0], 2 * n + half), Store { form: Form::Word, place, mask });
                    self.push(Step::Store { value, store });
                }
                continue;
            }
            let value = self.joined(&Vectors::from_iter(elements.iter().map(|it| nth(it, n))), dtype, form);
            self.push(Step::Store { value, store: Store { form, place, mask } });
        }
        Ok(())
    }

    pub fn has_halves(&self) -> bool {
        (self.machine.has)(Op::RoundToHalf, Lane::F32)
    }

    /// A mask for each of the two vectors of 64-bit elements.
    pub fn doubled(&mut self, mask: Vector) -> [Vector; 2] {
        let mask = self.as_data(mask);
        self.pairs(mask, mask)
    }

    /// A truth value that is false outside a mask.
    fn only_in(&mut self, mask: Vector, truth: Vector) -> Vector {
        let no = self.truth(false);
        self.select(mask, truth, no)
    }

    fn as_data(&mut self, mask: Vector) -> Vector {
        let yes = self.truth(true);
        if mask == Vector::Tail { self.only_in(mask, yes) } else { mask }
    }

    fn form(&self, dtype: DType) -> Form {
        match dtype {
            DType::I8 => Form::I8,
            DType::I16 => Form::I16,
            DType::F16 if self.has_halves() => Form::Half,
            _ => [Form::U8, Form::U16, Form::Word, Form::Pair][dtype.size().ilog2() as usize],
        }
    }

    /// Consecutive elements of 64 bits, as two vectors of words.
    fn halves(&mut self, place: Place, mask: Option<Vector>) -> [(Place, Option<Vector>); 2] {
        let (masks, bytes) = (mask.map(|it| self.doubled(it)), 4 * self.machine.lanes as i32);
        [0, 1].map(|half| (Place { step: 4, ..place.moved(half as i32 * bytes) }, masks.map(|it| it[half])))
    }

    fn load_pairs(&mut self, load: Load) -> Vectors {
        let words = Load { form: Form::Word, ..load };
        match (load.place.step, load.offsets, load.mask) {
            (0, Offsets::None, None) => smallvec![self.load_words(load)],
            (8, Offsets::None | Offsets::Shared(_), _) => {
                let halves = self.halves(load.place, load.mask);
                halves.into_iter().map(|(place, mask)| self.load_words(Load { place, mask, ..words })).collect()
            }
            _ => {
                let [low, high] = [0, 4].map(|bytes| self.load_words(Load { place: load.place.moved(bytes), ..words }));
                self.pairs(low, high)[..].into()
            }
        }
    }

    /// Words that run backwards, or skip every other, are loaded in order and shuffled.
    fn load_words(&mut self, load: Load) -> Vector {
        let (lanes, last) = (self.machine.lanes, self.machine.lanes - 1);
        let from = |start: i32, mask| Load { place: Place { step: 4, ..load.place.moved(4 * start) }, mask, ..load };
        match (load.form, load.place.step) {
            (Form::Word, -4) => {
                let mask = load.mask.map(|it| self.as_data(it));
                let mask = mask.map(|it| self.shuffle(&[it], |lane| last - lane));
                let backwards = self.load_words(from(-(last as i32), mask));
                self.shuffle(&[backwards], |lane| last - lane)
            }
            (Form::Word, 8) => {
                // The second load starts early, so as to end at the last element.
                let mask = load.mask.map(|it| self.as_data(it));
                let both = [0, last].map(|start| {
                    let wanted = mask.map(|mask| {
                        let used = self.constant(|lane| if (start + lane) % 2 == 0 { u32::MAX } else { 0 });
                        let owners = self.shuffle(&[mask], |lane| (start + lane) / 2);
                        self.op(Op::And, Lane::U32, &[owners, used])
                    });
                    self.load_words(from(start as i32, wanted))
                });
                self.shuffle(&both, |lane| 2 * lane + 2 * lane / lanes)
            }
            _ => self.computing(|result| Step::Load { result, load }),
        }
    }

    /// The value that a load of some form has left in the lanes.
    fn decoded(&mut self, bits: Vector, dtype: DType, form: Form) -> Vector {
        match dtype {
            DType::Bool => self.with_bits(Op::Compare(Test::NotEqual), Lane::I32, bits, 0),
            DType::BF16 => self.left(Lane::U32, bits, 16),
            DType::F16 if form != Form::Half => {
                let (sign, size) = (self.left(Lane::U32, bits, 16), self.with_bits(Op::And, Lane::U32, bits, 0x7fff));
                let moved = self.left(Lane::U32, size, 13);
                let finite = self.with_float(Op::Mul, Lane::F32, moved, HALF_SCALE);
                let special = self.with_bits(Op::Or, Lane::F32, moved, f32::INFINITY.to_bits().into());
                let infinity = self.splat(Lane::I32, 0x7c00);
                let chosen = self.op(Op::Choose(Test::Less), Lane::I32, &[size, infinity, finite, special]);
                self.op(Op::CopySign, Lane::F32, &[chosen, sign])
            }
            _ if dtype.is_storage() => self.fitted(bits, dtype),
            _ => bits,
        }
    }

    /// What a store of some form needs in the low bits of the lanes.
    fn encoded(&mut self, value: Vector, dtype: DType, form: Form) -> Vector {
        match dtype {
            DType::BF16 => self.right(Lane::U32, value, 16),
            DType::F16 if form != Form::Half => {
                let small = self.with_float(Op::Mul, Lane::F32, value, 1.0 / HALF_SCALE);
                let (size, sign) = (self.right(Lane::U32, small, 13), self.right(Lane::U32, value, 16));
                let parts =
                    [(size, 0x7fff), (sign, 0x8000)].map(|(it, mask)| self.with_bits(Op::And, Lane::U32, it, mask));
                self.op(Op::Or, Lane::U32, &parts)
            }
            _ if dtype.is_storage() => self.with_bits(Op::And, Lane::U32, value, (1 << dtype.bits()) - 1),
            _ => self.counted(value, dtype),
        }
    }

    /// Lanes that hold the stored forms of some neighbours, the first in the low bits.
    fn joined(&mut self, values: &[Vector], dtype: DType, form: Form) -> Vector {
        let width = 8 * dtype.size();
        let placed = |this: &mut Self, position: usize| {
            let bits = this.encoded(values[position], dtype, form);
            let may_spill = dtype.is_signed() && position + 1 < values.len();
            let bits = if may_spill { this.with_bits(Op::And, Lane::U32, bits, (1 << width) - 1) } else { bits };
            if position == 0 { bits } else { this.left(Lane::U32, bits, (position * width) as u8) }
        };
        let first = placed(self, 0);
        (1..values.len()).fold(first, |word, position| {
            let next = placed(self, position);
            self.op(Op::Or, Lane::U32, &[word, next])
        })
    }
}
