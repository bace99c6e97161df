//! Expressions of f32, a bundle of vectors at a time. A part with no vector form is computed lane by lane.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, F32X4};
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, types::I64};
use cranelift_frontend::Variable;
use smallvec::smallvec;
use tenon_ir::{Access, DType, Expr, Function, Loop, Node, Read, Reduce, Result, Scalar};

use super::control::{Bundle, LANES, Values};
use super::{DATA, Emitter};

/// The size of a vector.
pub const BYTES: i32 = 4 * LANES as i32;

/// How many vectors to put in a bundle: as many as were asked for and can fit the loop, or none if it is not f32.
pub fn fitting_unroll(wanted: u32, along: &Loop, body: &Scalar) -> usize {
    let fitting = (along.extent.range().high / LANES as i128).clamp(0, wanted.into());
    if body.dtype() == DType::F32 { fitting as usize } else { 0 }
}

impl Emitter<'_> {
    pub(super) fn vectors(&mut self, scalar: &Scalar, bundle: Bundle) -> Result<Values> {
        if !scalar.uses(bundle.along) {
            let value = self.scalar(scalar)?;
            return Ok(smallvec![self.builder.ins().splat(F32X4, value); bundle.vectors]);
        }
        self.remembered(scalar, bundle.vectors, |this| {
            let direct = match scalar.node() {
                Node::Read(read) => this.read_vectors(scalar, read, bundle)?,
                Node::Apply(function, arguments) => this.apply_vectors(*function, arguments, bundle)?,
                Node::Reduce(reduce) => this.reduce_vectors(reduce, bundle)?,
                _ => None,
            };
            direct.map_or_else(|| this.lane_by_lane(scalar, bundle), Ok)
        })
    }

    /// Vectors that start a reduction.
    pub(super) fn accumulators(&mut self, combiner: Function, vectors: usize) -> Vec<Variable> {
        let accumulator = |_| {
            let identity = self.number(combiner.identity(DType::F32).expect("a combiner has an identity"));
            let identity = self.builder.ins().splat(F32X4, identity);
            self.variable(identity)
        };
        (0..vectors).map(accumulator).collect()
    }

    pub(super) fn accumulate(
        &mut self,
        combiner: Function,
        totals: &[Variable],
        body: &Scalar,
        bundle: Bundle,
    ) -> Result<()> {
        for (&total, vector) in totals.iter().zip(self.vectors(body, bundle)?) {
            let old = self.builder.use_var(total);
            let new = self.combine(combiner, vector, old);
            self.builder.def_var(total, new);
        }
        Ok(())
    }

    /// Combines every lane of some accumulators; `None` if there are none.
    pub(super) fn across_lanes(&mut self, combiner: Function, totals: &[Variable]) -> Option<ir::Value> {
        let vectors: Values = totals.iter().map(|&total| self.builder.use_var(total)).collect();
        let vector = vectors.into_iter().reduce(|a, b| self.combine(combiner, a, b))?;
        let [a, b, c, d] = [0, 1, 2, 3].map(|lane| self.builder.ins().extractlane(vector, lane));
        let halves = [[a, b], [c, d]].map(|pair| self.apply(combiner, DType::F32, &pair));
        Some(self.apply(combiner, DType::F32, &halves))
    }

    fn combine(&mut self, function: Function, a: ir::Value, b: ir::Value) -> ir::Value {
        if !matches!(function, Function::Min | Function::Max) {
            return self.float_function(function, a, b).expect("every combiner is an instruction");
        }
        // All ones is a NaN, so this is three instructions where Cranelift's own `fmax` is eight.
        let (chosen, is_nan) = (self.prefer_second(function, a, b), self.builder.ins().fcmp(FloatCC::Unordered, a, a));
        let nan = self.as_floats(is_nan);
        self.builder.ins().bor(chosen, nan)
    }

    /// The lesser or greater, or `b` if either is NaN: one instruction.
    fn prefer_second(&mut self, function: Function, a: ir::Value, b: ir::Value) -> ir::Value {
        let (low, high) = if function == Function::Min { (a, b) } else { (b, a) };
        let first_wins = self.builder.ins().fcmp(FloatCC::LessThan, low, high);
        let mask = self.as_floats(first_wins);
        self.builder.ins().bitselect(mask, a, b)
    }

    fn as_floats(&mut self, mask: ir::Value) -> ir::Value {
        self.builder.ins().bitcast(F32X4, MemFlagsData::new().with_endianness(ir::Endianness::Little), mask)
    }

    fn apply_vectors(&mut self, function: Function, arguments: &[Scalar], bundle: Bundle) -> Result<Option<Values>> {
        use Function::*;
        if function == Select {
            return self.select_vectors(arguments, bundle);
        }
        if !matches!(
            function,
            Neg | Abs | Sqrt | Floor | Ceil | Round | Add | Sub | Mul | Div | Min | Max | Equal | Less | LessEqual
        ) {
            return Ok(None);
        }
        let (first, last) =
            (self.vectors(&arguments[0], bundle)?, self.vectors(&arguments[arguments.len() - 1], bundle)?);
        let never_nan = |side: usize| arguments[side].as_number().is_some_and(|it| !it.to_f64().is_nan());
        let one = |(a, b)| match function {
            Min | Max if never_nan(0) => Some(self.prefer_second(function, a, b)),
            Min | Max if never_nan(1) => Some(self.prefer_second(function, b, a)),
            Min | Max => Some(self.combine(function, a, b)),
            _ => self.float_function(function, a, b),
        };
        Ok(first.into_iter().zip(last).map(one).collect())
    }

    fn select_vectors(&mut self, arguments: &[Scalar], bundle: Bundle) -> Result<Option<Values>> {
        let condition = &arguments[0];
        let masks = match condition.node() {
            _ if !condition.uses(bundle.along) => None,
            Node::Apply(comparison, sides) if sides[0].dtype() == DType::F32 => {
                self.apply_vectors(*comparison, sides, bundle)?
            }
            _ => return Ok(None),
        };
        let (yes, no) = (self.vectors(&arguments[1], bundle)?, self.vectors(&arguments[2], bundle)?);
        let one = |position: usize| match &masks {
            Some(masks) => {
                let mask = self.as_floats(masks[position]);
                Ok(self.builder.ins().bitselect(mask, yes[position], no[position]))
            }
            None => self
                .scalar(condition)
                .map(|condition| self.builder.ins().select(condition, yes[position], no[position])),
        };
        (0..bundle.vectors).map(one).collect::<Result<_>>().map(Some)
    }

    fn reduce_vectors(&mut self, reduce: &Reduce, bundle: Bundle) -> Result<Option<Values>> {
        if reduce.loops.iter().any(|it| it.extent.uses(bundle.along)) {
            return Ok(None);
        }
        let totals = self.accumulators(reduce.combiner, bundle.vectors);
        self.nest(&reduce.loops, &mut |this| this.accumulate(reduce.combiner, &totals, &reduce.body, bundle))?;
        Ok(Some(totals.into_iter().map(|total| self.builder.use_var(total)).collect()))
    }

    /// A read that moves by equal steps. If both its ends are in range then all of it is, which splits a padded
    /// tensor into interior and border.
    fn read_vectors(&mut self, scalar: &Scalar, read: &Read, bundle: Bundle) -> Result<Option<Values>> {
        let stride = |index: &Scalar| {
            if index.uses(bundle.along) { index.as_index()?.stride(bundle.along) } else { Some(Expr::ZERO) }
        };
        let (doubtful, strides) = (self.doubtful_axes(read), &self.operands[read.tensor as usize].strides);
        let Some(steps) = read.indices.iter().map(stride).collect::<Option<Vec<Expr>>>() else {
            // A division and its remainder may still make consecutive addresses.
            let step = read.plain_indices().and_then(|indices| Access::offset(&indices, strides).stride(bundle.along));
            return step.filter(|_| doubtful.is_empty()).map(|step| self.load_vectors(read, &step, bundle)).transpose();
        };
        let step = Access::offset(&steps, strides);
        let load = |this: &mut Self| this.load_vectors(read, &step, bundle);
        let reaches = doubtful.iter().map(|&axis| (axis, &steps[axis] * Expr::from(bundle.vectors * LANES - 1)));
        let Some(inside) = self.in_range(read, reaches)? else { return load(self).map(Some) };
        let all_or_none = doubtful.iter().all(|&axis| steps[axis] == Expr::ZERO);
        let border = |this: &mut Self| match &read.default {
            Some(default) if all_or_none => this.vectors(default, bundle),
            _ => this.lane_by_lane(scalar, bundle),
        };
        self.branch(inside, load, border).map(Some)
    }

    fn load_vectors(&mut self, read: &Read, step: &Expr, bundle: Bundle) -> Result<Values> {
        let mut address = self.read_address(read)?;
        if *step == Expr::ONE {
            return Ok(self.consecutive_vectors(address, bundle));
        }
        let step = self.index(&(step * Expr::from(4_i64)));
        let mut next = |this: &mut Self| {
            let element = this.builder.ins().load(F32, DATA, address, 0);
            address = this.builder.ins().iadd(address, step);
            element
        };
        let gather = |_| {
            let first = next(self);
            (1..LANES as u8).fold(self.builder.ins().scalar_to_vector(F32X4, first), |vector, lane| {
                let element = next(self);
                self.builder.ins().insertlane(vector, element, lane)
            })
        };
        Ok((0..bundle.vectors).map(gather).collect())
    }

    fn consecutive_vectors(&mut self, address: ir::Value, bundle: Bundle) -> Values {
        (0..bundle.vectors as i32)
            .map(|position| self.builder.ins().load(F32X4, DATA, address, BYTES * position))
            .collect()
    }

    fn lane_by_lane(&mut self, scalar: &Scalar, bundle: Bundle) -> Result<Values> {
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, BYTES as u32 * bundle.vectors as u32, 4);
        let slot = self.builder.create_sized_stack_slot(slot);
        let (lanes, first) = (self.builder.ins().stack_addr(I64, slot, 0), self.index(&bundle.along.position()));
        let (start, end, size) = (self.integer(0), self.integer((bundle.vectors * LANES) as i64), self.integer(4));
        // What is known of the first lane does not hold for the others.
        let known = std::mem::take(&mut self.known);
        self.known.extend(known.iter().filter(|(it, ..)| !it.uses(bundle.along)).cloned());
        self.repeat(start, end, 1, true, |this, lane| {
            let position = this.builder.ins().iadd(first, lane);
            this.positions.push((bundle.along.clone(), position));
            let (element, offset) = (this.scalar(scalar)?, this.builder.ins().imul(lane, size));
            let address = this.builder.ins().iadd(lanes, offset);
            this.builder.ins().store(DATA, element, address, 0);
            Ok(())
        })?;
        self.known = known;
        Ok(self.consecutive_vectors(lanes, bundle))
    }
}
