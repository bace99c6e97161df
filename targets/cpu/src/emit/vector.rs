//! Expressions of f32 or f64, a bundle of vectors at a time. A part with no vector form is computed lane by lane.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, types::I64};
use cranelift_frontend::Variable;
use smallvec::smallvec;
use tenon_ir::{Access, Expr, Function, Node, Read, Reduce, Result, Scalar};

use super::arithmetic::machine_type;
use super::control::{Bundle, VECTOR_BYTES, Values};
use super::{DATA, Emitter};

fn vector_type(bundle: Bundle) -> ir::Type {
    machine_type(bundle.dtype).by(bundle.lanes() as u32).expect("the lanes are a power of two")
}

impl Emitter<'_> {
    pub(super) fn vectors(&mut self, scalar: &Scalar, bundle: Bundle) -> Result<Values> {
        if !scalar.uses(bundle.along) {
            let value = self.scalar(scalar)?;
            return Ok(smallvec![self.builder.ins().splat(vector_type(bundle), value); bundle.vectors]);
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
    pub(super) fn accumulators(&mut self, combiner: Function, bundle: Bundle) -> Vec<Variable> {
        let accumulator = |_| {
            let identity = self.number(combiner.identity(bundle.dtype).expect("a combiner has an identity"));
            let identity = self.builder.ins().splat(vector_type(bundle), identity);
            self.variable(identity)
        };
        (0..bundle.vectors).map(accumulator).collect()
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
    pub(super) fn across_lanes(
        &mut self,
        combiner: Function,
        totals: &[Variable],
        bundle: Bundle,
    ) -> Option<ir::Value> {
        let vectors: Values = totals.iter().map(|&total| self.builder.use_var(total)).collect();
        let vector = vectors.into_iter().reduce(|a, b| self.combine(combiner, a, b))?;
        let mut parts: Values = (0..bundle.lanes() as u8).map(|n| self.builder.ins().extractlane(vector, n)).collect();
        while parts.len() > 1 {
            parts = parts.chunks(2).map(|pair| self.apply(combiner, bundle.dtype, pair)).collect();
        }
        parts.pop()
    }

    fn combine(&mut self, function: Function, a: ir::Value, b: ir::Value) -> ir::Value {
        if !matches!(function, Function::Min | Function::Max) {
            return self.float_function(function, a, b).expect("every combiner is an instruction");
        }
        // All ones is a NaN, so this is three instructions where Cranelift's own `fmax` is eight.
        let (chosen, is_nan) = (self.prefer_second(function, a, b), self.builder.ins().fcmp(FloatCC::Unordered, a, a));
        let nan = self.typed_like(a, is_nan);
        self.builder.ins().bor(chosen, nan)
    }

    /// The lesser or greater, or `b` if either is NaN: one instruction.
    fn prefer_second(&mut self, function: Function, a: ir::Value, b: ir::Value) -> ir::Value {
        let (low, high) = if function == Function::Min { (a, b) } else { (b, a) };
        let first_wins = self.builder.ins().fcmp(FloatCC::LessThan, low, high);
        let mask = self.typed_like(a, first_wins);
        self.builder.ins().bitselect(mask, a, b)
    }

    fn typed_like(&mut self, vector: ir::Value, mask: ir::Value) -> ir::Value {
        let ty = self.builder.func.dfg.value_type(vector);
        self.builder.ins().bitcast(ty, MemFlagsData::new().with_endianness(ir::Endianness::Little), mask)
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
            Node::Apply(comparison, sides) if sides[0].dtype() == bundle.dtype => {
                self.apply_vectors(*comparison, sides, bundle)?
            }
            _ => return Ok(None),
        };
        let (yes, no) = (self.vectors(&arguments[1], bundle)?, self.vectors(&arguments[2], bundle)?);
        let one = |position: usize| match &masks {
            Some(masks) => {
                let mask = self.typed_like(yes[position], masks[position]);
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
        let totals = self.accumulators(reduce.combiner, bundle);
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
        let reaches = doubtful.iter().map(|&axis| (axis, &steps[axis] * Expr::from(bundle.positions() - 1)));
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
        let step = self.index(&(step * Expr::from(bundle.dtype.size())));
        let mut next = |this: &mut Self| {
            let element = this.builder.ins().load(machine_type(bundle.dtype), DATA, address, 0);
            address = this.builder.ins().iadd(address, step);
            element
        };
        let gather = |_| {
            let first = next(self);
            (1..bundle.lanes() as u8).fold(
                self.builder.ins().scalar_to_vector(vector_type(bundle), first),
                |vector, lane| {
                    let element = next(self);
                    self.builder.ins().insertlane(vector, element, lane)
                },
            )
        };
        Ok((0..bundle.vectors).map(gather).collect())
    }

    fn consecutive_vectors(&mut self, address: ir::Value, bundle: Bundle) -> Values {
        (0..bundle.vectors)
            .map(|n| self.builder.ins().load(vector_type(bundle), DATA, address, (VECTOR_BYTES * n) as i32))
            .collect()
    }

    fn lane_by_lane(&mut self, scalar: &Scalar, bundle: Bundle) -> Result<Values> {
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, (VECTOR_BYTES * bundle.vectors) as u32, 4);
        let slot = self.builder.create_sized_stack_slot(slot);
        let (lanes, first) = (self.builder.ins().stack_addr(I64, slot, 0), self.index(&bundle.along.position()));
        let [start, end, size] = [0, bundle.positions(), bundle.dtype.size()].map(|n| self.integer(n as i64));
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
