//! Reads: where their elements are, which lanes are in range, and what the others get.

use smallvec::SmallVec;
use tenon_ir::{Access, Bounds, DType, Expr, Function, Node, Number, Read, Result, Scalar, dense_strides};

use super::builder::{Builder, Vectors, nth};
use super::parts::{is_scattered, small_step};
use super::steps::{Form, Lane, Load, Offsets, Op, Slot, Step, Test, Vector};

impl Builder<'_> {
    pub fn read(&mut self, read: &Read) -> Result<Vectors> {
        let doubts = match read.bounds(&self.types[read.tensor as usize].shape) {
            Bounds::Outside(default) => return self.value(default),
            Bounds::Doubtful(axes) => axes,
        };
        if let Some(loaded) = self.looked_up(read, &doubts)? {
            return Ok(loaded);
        }
        let (start, offsets) = self.locate(read, &doubts)?;
        if offsets.is_none()
            && let Some(loaded) = self.all_or_nothing(read, &start, &doubts)?
        {
            return Ok(loaded);
        }
        let inside = self.inside(read, &doubts)?;
        let loaded = self.elements_at(read.tensor as usize, &start, offsets, inside.as_deref())?;
        let Some(inside) = inside else { return Ok(loaded) };
        if !self.is_default {
            self.check(read, &inside)?;
        }
        // The lanes that were not loaded hold zero.
        let default = read.default.as_ref().filter(|it| it.as_number().is_none_or(|it| it.to_bits() != 0));
        let Some(default) = default else { return Ok(loaded) };
        let values = self.as_default(|this| this.value(default))?;
        Ok(self.selected(&inside, default.dtype(), &loaded, &values))
    }

    fn as_default<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.is_default, true);
        let result = work(self);
        self.is_default = outer;
        result
    }

    /// The part of a read's offset that moves by equal steps, and the bytes that its other indices add.
    fn locate(&mut self, read: &Read, doubts: &[usize]) -> Result<(Expr, Option<(Vectors, bool)>)> {
        let ty = self.types[read.tensor as usize].clone();
        let (strides, lanes) = (dense_strides(&ty.shape), self.lanes().map(|it| it.along));
        let is_shared = lanes.as_ref().is_none_or(|it| !is_scattered(read, &ty.shape, it));
        if let Some(indices) = read.plain_indices().filter(|_| is_shared) {
            return Ok((Access::offset(&indices, &strides), None));
        }
        let varies = |index: &Scalar| lanes.as_ref().is_some_and(|it| index.uses(it));
        let (mut start, mut offsets): (Expr, Option<Vectors>) = (Expr::ZERO, None);
        for (axis, (index, stride)) in read.indices.iter().zip(strides).enumerate() {
            // As much as can goes into the address, which has 64 bits.
            let is_even = |index: &Expr| self.loops.iter().all(|it| index.stride(it).is_some());
            let plain = index
                .as_index()
                .filter(|it| if varies(index) { is_shared } else { !doubts.contains(&axis) || is_even(it) });
            if let Some(index) = plain {
                start = start + index * &stride;
                continue;
            }
            let bytes = stride * Expr::from(ty.dtype.size());
            self.ensure_narrow(&(&ty.shape[axis] * &bytes))?;
            let (position, bytes) = (self.position(index)?, self.narrow(&bytes.into())?);
            let offset = self.apply(Function::Mul, DType::I32, &position, &bytes)?;
            offsets =
                Some(offsets.map_or(Ok(offset.clone()), |it| self.apply(Function::Add, DType::I32, &it, &offset))?);
        }
        Ok((start, offsets.map(|it| (it, is_shared))))
    }

    fn elements_at(
        &mut self,
        tensor: usize,
        start: &Expr,
        offsets: Option<(Vectors, bool)>,
        inside: Option<&[Vector]>,
    ) -> Result<Vectors> {
        let (places, dtype, mut loaded) = (self.places(tensor, start)?, self.types[tensor].dtype, Vectors::new());
        let counts = [places.len(), offsets.as_ref().map_or(1, |(it, _)| it.len()), inside.map_or(1, <[_]>::len)];
        for n in 0..counts.into_iter().max().unwrap_or(1) {
            let offsets = match &offsets {
                None => Offsets::None,
                Some((bytes, true)) => Offsets::Shared(bytes[0]),
                Some((bytes, false)) => Offsets::PerLane(nth(bytes, n)),
            };
            loaded.extend(self.load(dtype, places[n % places.len()], offsets, inside.map(|it| nth(it, n)))?);
        }
        Ok(loaded)
    }

    /// The lanes that are in range on some axes; `None` if there are no axes.
    fn inside(&mut self, read: &Read, axes: &[usize]) -> Result<Option<Vectors>> {
        let (shape, mut all) = (self.types[read.tensor as usize].shape.clone(), None::<Vectors>);
        for &axis in axes {
            let (index, extent) = (&read.indices[axis], Scalar::from(shape[axis].clone()));
            let within = match index.as_index() {
                // As an expression, it is shared among reads and computed in the outermost loop that it can be.
                Some(_) => self.value(&is_within(index, &extent)?)?,
                None => {
                    let (position, extent) = (self.position(index)?, self.narrow(&extent)?);
                    // Without its sign, a negative position is too great.
                    self.each([&position, &extent], |this, it| this.op(Op::Compare(Test::Less), Lane::U32, &it))
                }
            };
            all = Some(all.map_or(Ok(within.clone()), |it| self.apply(Function::And, DType::Bool, &it, &within))?);
        }
        Ok(all)
    }

    /// Has the strip tell its caller if a lane is out of range and has no default, or one that fails in turn.
    fn check(&mut self, read: &Read, inside: &[Vector]) -> Result<()> {
        let rescue = read.default.as_ref().map_or(Ok(Number::from(false).into()), |it| self.is_safe(it))?;
        let safe = match rescue.as_number().map(Number::is_true) {
            Some(true) => return Ok(()),
            Some(false) => inside.into(),
            None => {
                let rescue = self.as_default(|this| this.value(&rescue))?;
                self.apply(Function::Or, DType::Bool, inside, &rescue)?
            }
        };
        let (slot, yes) = (self.new_slot(Slot::Fault(read.tensor as usize)), self.truth(true));
        for truth in safe {
            let truth = self.tail().map_or(truth, |tail| self.select(tail, truth, yes));
            self.push(Step::Require { truth, slot });
        }
        Ok(())
    }

    /// Whether an expression can be evaluated with no read out of range.
    pub fn is_safe(&self, scalar: &Scalar) -> Result<Scalar> {
        let [no, yes] = [false, true].map(|truth| Scalar::from(Number::from(truth)));
        let and = |all: Scalar, one: Result<Scalar>| Scalar::apply(Function::And, &[all, one?]);
        match scalar.node() {
            Node::Read(read) => {
                let shape = &self.types[read.tensor as usize].shape;
                let within = |axis: usize| is_within(&read.indices[axis], &shape[axis].clone().into());
                let inside = read.doubtful_axes(shape).into_iter().map(within).try_fold(yes, and)?;
                let rescue = read.default.as_ref().map_or(Ok(no), |it| self.is_safe(it))?;
                let own = Scalar::apply(Function::Or, &[inside, rescue])?;
                read.indices.iter().map(|it| self.is_safe(it)).try_fold(own, and)
            }
            Node::Reduce(reduce) => match self.is_safe(&reduce.body)? {
                always if always == yes => Ok(yes),
                each => Scalar::reduce(Function::Min, reduce.loops.clone(), each),
            },
            _ => scalar.children().map(|it| self.is_safe(it)).try_fold(yes, and),
        }
    }

    /// A padded read of whole vectors, each of which is in range in all its lanes or in none, needs no mask.
    fn all_or_nothing(&mut self, read: &Read, offset: &Expr, doubts: &[usize]) -> Result<Option<Vectors>> {
        let (Some(lanes), Some(default)) = (self.lanes(), read.default.as_ref().and_then(Scalar::as_number)) else {
            return Ok(None);
        };
        let is_dense = default.dtype().bits() == 32 && offset.stride(&lanes.along) == Some(Expr::ONE);
        if !is_dense || doubts.is_empty() || doubts.iter().any(|&axis| read.indices[axis].uses(&lanes.along)) {
            return Ok(None);
        }
        let (shape, indices) =
            (self.types[read.tensor as usize].shape.clone(), read.plain_indices().unwrap_or_default());
        let bound = |&axis: &usize| Ok((self.slot(None, &indices[axis])?, self.amount(&shape[axis])?));
        let bounds = doubts.iter().map(bound).collect::<Result<SmallVec<_>>>()?;
        let Vector::Constant(constant) = self.number(default)? else { unreachable!("a number is a constant") };
        let places = self.places(read.tensor as usize, offset)?;
        let load = |place| {
            let load = Load { form: Form::Word, place, offsets: Offsets::None, mask: lanes.mask };
            self.computing(|result| Step::LoadOr { result, load, bounds: bounds.clone(), constant })
        };
        Ok(Some(places.into_iter().map(load).collect()))
    }

    /// A read that the caller can check and locate, since its doubtful indices stay the same for the whole strip: a row
    /// of a table, or one part of a concatenation.
    fn looked_up(&mut self, read: &Read, doubts: &[usize]) -> Result<Option<Vectors>> {
        let found = (!doubts.is_empty() && !self.is_default).then(|| self.without_walk(read)).flatten();
        let Some((start, walk)) = found else { return Ok(None) };
        if self.lanes().is_some_and(|lanes| walk.stride(&lanes.along).and_then(|it| small_step(&it)).is_none()) {
            return Ok(None);
        }
        self.strip.lookups.push(start);
        self.types.push(self.types[read.tensor as usize].clone());
        self.elements_at(self.types.len() - 1, &walk, None, None).map(Some)
    }

    /// A read with zero for each index that the strip's loops move, and the offset that those add. Any default must be
    /// another such read, which they move alike.
    fn without_walk(&self, read: &Read) -> Option<(Read, Expr)> {
        let ty = &self.types[read.tensor as usize];
        let (mut start, mut walk, doubts) = (read.clone(), Expr::ZERO, read.doubtful_axes(&ty.shape));
        for (axis, (index, stride)) in start.indices.iter_mut().zip(dense_strides(&ty.shape)).enumerate() {
            if self.loops.iter().any(|it| index.uses(it)) {
                walk = walk + index.as_index().filter(|_| !doubts.contains(&axis))? * stride;
                *index = Expr::ZERO.into();
            }
        }
        if let Some(default) = &read.default {
            let (next, _) = self.without_walk(default.as_read()?).filter(|(_, own)| *own == walk)?;
            start.default = Some(Scalar::read(ty.dtype, next).ok()?);
        }
        Some((start, walk))
    }
}

fn is_within(index: &Scalar, extent: &Scalar) -> Result<Scalar> {
    let from_zero = Scalar::apply(Function::LessEqual, &[Expr::ZERO.into(), index.clone()])?;
    Scalar::apply(Function::And, &[from_zero, Scalar::apply(Function::Less, &[index.clone(), extent.clone()])?])
}
