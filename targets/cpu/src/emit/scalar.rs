//! Scalar expressions, one element at a time.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder};
use cranelift_frontend::Variable;
use smallvec::smallvec;
use tenon_ir::{Access, DType, Expr, Function, Node, Read, Reduce, Result, Scalar, Schedule};

use super::arithmetic::machine_type;
use super::control::{Bundle, Values};
use super::{DATA, Emitter};

/// How far back a value is looked for. Beyond that it is computed again, and hoisting shares what is pure.
const RECALL: usize = 256;

/// An axis of a read, and how far its index moves from the first element wanted to the last.
pub type Reach = (usize, Expr);

impl Emitter<'_> {
    pub(super) fn scalar(&mut self, scalar: &Scalar) -> Result<ir::Value> {
        Ok(self.remembered(scalar, 0, |this| Ok(smallvec![this.compute(scalar)?]))?[0])
    }

    pub(super) fn remembered(
        &mut self,
        scalar: &Scalar,
        vectors: usize,
        compute: impl FnOnce(&mut Self) -> Result<Values>,
    ) -> Result<Values> {
        if let Some((.., values)) =
            self.known.iter().rev().take(RECALL).find(|(known, count, _)| *count == vectors && known == scalar)
        {
            return Ok(values.clone());
        }
        let values = compute(self)?;
        self.known.push((scalar.clone(), vectors, values.clone()));
        Ok(values)
    }

    /// Loads now whatever an expression reads that is surely in range and depends on no loop from `level` inward.
    pub(super) fn hoist_reads(&mut self, scalar: &Scalar, level: u64) -> Result<()> {
        let mut fixed = Vec::new();
        scalar.walk(&mut |part| {
            let outside = |index: &Scalar| index.as_index().is_some_and(|index| index.level() < Some(level));
            let is_fixed = |read: &Read| read.indices.iter().all(outside) && self.doubtful_axes(read).is_empty();
            fixed.extend(part.as_read().is_some_and(is_fixed).then_some(part));
        });
        fixed.into_iter().try_for_each(|read| self.scalar(read).map(drop))
    }

    /// The axes on which a read is not provably in range.
    pub(super) fn doubtful_axes(&self, read: &Read) -> Vec<usize> {
        let shape = &self.operands[read.tensor as usize].ty.shape;
        (0..shape.len())
            .filter(|&axis| !read.indices[axis].as_index().is_some_and(|index| index.is_within(&shape[axis])))
            .collect()
    }

    /// Whether a read is in range on some axes; `None` if there are none to test.
    pub(super) fn in_range(
        &mut self,
        read: &Read,
        reaches: impl IntoIterator<Item = Reach>,
    ) -> Result<Option<ir::Value>> {
        let (shape, mut all) = (self.operands[read.tensor as usize].ty.shape.clone(), None);
        for (axis, reach) in reaches {
            let (first, extent) = (self.scalar(&read.indices[axis])?, self.index(&shape[axis]));
            let last =
                (reach != Expr::ZERO).then(|| self.index(&reach)).map(|reach| self.builder.ins().iadd(first, reach));
            for index in [first].into_iter().chain(last) {
                // Unsigned, so that a negative index is out of range too.
                let inside = self.builder.ins().icmp(IntCC::UnsignedLessThan, index, extent);
                all = Some(all.map_or(inside, |all| self.builder.ins().band(all, inside)));
            }
        }
        Ok(all)
    }

    /// The address of a read that is in range.
    pub(super) fn read_address(&mut self, read: &Read) -> Result<ir::Value> {
        let mut view = self.operands[read.tensor as usize].clone();
        for (index, stride) in read.indices.iter().zip(&view.strides).filter(|(index, _)| index.as_index().is_none()) {
            let (index, stride) = (self.scalar(index)?, self.index(&(stride * Expr::from(view.ty.dtype.size()))));
            let bytes = self.builder.ins().imul(index, stride);
            view.base = self.builder.ins().iadd(view.base, bytes);
        }
        let plain: Vec<Expr> =
            read.indices.iter().map(|index| index.as_index().cloned().unwrap_or(Expr::ZERO)).collect();
        Ok(self.address(&view, &Access::offset(&plain, &view.strides)))
    }

    fn compute(&mut self, scalar: &Scalar) -> Result<ir::Value> {
        Ok(match scalar.node() {
            Node::Number(number) => self.number(*number),
            Node::Index(index) => self.index(index),
            Node::Read(read) => self.read(scalar.dtype(), read)?,
            Node::Cast(inner) => {
                let value = self.scalar(inner)?;
                self.cast(value, inner.dtype(), scalar.dtype())
            }
            Node::Apply(function, arguments) => {
                let values = arguments.iter().map(|argument| self.scalar(argument)).collect::<Result<Values>>()?;
                self.apply(*function, arguments[usize::from(*function == Function::Select)].dtype(), &values)
            }
            Node::Reduce(reduce) => self.reduce(reduce)?,
        })
    }

    fn read(&mut self, dtype: DType, read: &Read) -> Result<ir::Value> {
        let load = |this: &mut Self| {
            let address = this.read_address(read)?;
            let value = this.builder.ins().load(machine_type(dtype), DATA, address, 0);
            // Any byte but zero is true.
            Ok(smallvec![if dtype == DType::Bool { this.cast(value, DType::U8, dtype) } else { value }])
        };
        let reaches = self.doubtful_axes(read).into_iter().map(|axis| (axis, Expr::ZERO));
        let values: Values = match (self.in_range(read, reaches)?, &read.default) {
            (None, _) => load(self)?,
            (Some(inside), Some(default)) => self.branch(inside, load, |this| Ok(smallvec![this.scalar(default)?]))?,
            (Some(inside), None) => {
                self.check_read(inside, read.tensor as usize);
                load(self)?
            }
        };
        Ok(values[0])
    }

    pub(super) fn check_read(&mut self, inside: ir::Value, operand: usize) {
        let ty = &self.operands[operand].ty;
        self.check(inside, &format!("an index is out of range for a tensor of {ty}"));
    }

    fn reduce(&mut self, reduce: &Reduce) -> Result<ir::Value> {
        let (dtype, combiner) = (reduce.body.dtype(), reduce.combiner);
        let wide = if dtype.is_float() && dtype.size() < 4 { DType::F32 } else { dtype };
        let (innermost, outer) = reduce.loops.split_last().expect("a reduction has a loop");
        let mut nested = false;
        reduce.body.walk(&mut |part| nested |= matches!(part.node(), Node::Reduce(_)));
        let bundle = match self.schedule {
            Schedule::VectorizeReductions(unroll) if !nested => Bundle::fitting(unroll, innermost, &reduce.body),
            _ => None,
        };
        let identity = self.number(combiner.identity(wide).expect("a combiner has an identity"));
        let total = self.variable(identity);
        let partial = bundle.map_or_else(Vec::new, |bundle| self.accumulators(combiner, bundle));
        self.nest(outer, &mut |this| {
            this.hoist_reads(&reduce.body, innermost.id)?;
            this.split_loop(innermost, bundle, &mut |this, bundle| {
                if let Some(bundle) = bundle {
                    return this.accumulate(combiner, &partial, &reduce.body, bundle);
                }
                let element = this.scalar(&reduce.body)?;
                let element = this.cast(element, dtype, wide);
                this.combine_into(total, combiner, wide, element);
                Ok(())
            })
        })?;
        if let Some(lanes) = bundle.and_then(|bundle| self.across_lanes(combiner, &partial, bundle)) {
            self.combine_into(total, combiner, wide, lanes);
        }
        let total = self.builder.use_var(total);
        Ok(self.cast(total, wide, dtype))
    }

    fn combine_into(&mut self, total: Variable, combiner: Function, dtype: DType, value: ir::Value) {
        let old = self.builder.use_var(total);
        let new = self.apply(combiner, dtype, &[old, value]);
        self.builder.def_var(total, new);
    }

    pub(super) fn variable(&mut self, initial: ir::Value) -> Variable {
        let variable = self.builder.declare_var(self.builder.func.dfg.value_type(initial));
        self.builder.def_var(variable, initial);
        variable
    }
}
