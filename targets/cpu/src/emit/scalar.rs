//! Scalar expressions, one element at a time.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder};
use cranelift_frontend::Variable;
use smallvec::smallvec;
use tenon_ir::{Access, Bounds, DType, Expr, Function, Node, Read, Reduce, Result, Scalar};

use super::arithmetic::machine_type;
use super::control::Values;
use super::{DATA, Emitter};

/// How far back a value is looked for. Beyond that it is computed again, and hoisting shares what is pure.
const RECALL: usize = 256;

impl Emitter<'_> {
    pub(super) fn scalar(&mut self, scalar: &Scalar) -> Result<ir::Value> {
        if let Some(&(_, value)) = self.known.iter().rev().take(RECALL).find(|(known, _)| known == scalar) {
            return Ok(value);
        }
        let value = self.compute(scalar)?;
        self.known.push((scalar.clone(), value));
        Ok(value)
    }

    /// Loads now whatever an expression reads that is surely in range and depends on no loop from `level` inward.
    pub(super) fn hoist_reads(&mut self, scalar: &Scalar, level: u64) -> Result<()> {
        let mut fixed = Vec::new();
        scalar.walk(&mut |part| {
            let outside = |index: &Scalar| index.as_index().is_some_and(|index| index.level() < Some(level));
            let is_fixed = |read: &Read| {
                read.indices.iter().all(outside) && read.is_inside(&self.operands[read.tensor as usize].ty.shape)
            };
            fixed.extend(part.as_read().is_some_and(is_fixed).then_some(part));
        });
        fixed.into_iter().try_for_each(|read| self.scalar(read).map(drop))
    }

    /// The value of `inside` where a read is in range. Elsewhere it is that of `outside` for its default, or a fault.
    pub(super) fn guarded(
        &mut self,
        read: &Read,
        inside: impl FnOnce(&mut Self) -> Result<ir::Value>,
        outside: impl FnOnce(&mut Self, &Scalar) -> Result<ir::Value>,
    ) -> Result<ir::Value> {
        let (shape, mut all) = (self.operands[read.tensor as usize].ty.shape.clone(), None);
        let doubts = match read.bounds(&shape) {
            Bounds::Outside(default) => return outside(self, default),
            Bounds::Doubtful(axes) => axes,
        };
        for axis in doubts {
            let (index, extent) = (self.scalar(&read.indices[axis])?, self.index(&shape[axis]));
            let within = self.builder.ins().icmp(IntCC::UnsignedLessThan, index, extent);
            all = Some(all.map_or(within, |all| self.builder.ins().band(all, within)));
        }
        if let Some((all, default)) = all.zip(read.default.as_ref()) {
            return Ok(self.branch(
                all,
                |this| Ok(smallvec![inside(this)?]),
                |this| Ok(smallvec![outside(this, default)?]),
            )?[0]);
        }
        all.into_iter().for_each(|all| self.check_read(all, read.tensor as usize));
        inside(self)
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
            Ok(if dtype == DType::Bool { this.cast(value, DType::U8, dtype) } else { value })
        };
        self.guarded(read, load, Self::scalar)
    }

    pub(super) fn check_read(&mut self, inside: ir::Value, operand: usize) {
        let ty = &self.operands[operand].ty;
        self.check(inside, &format!("an index is out of range for a tensor of {ty}"));
    }

    fn reduce(&mut self, reduce: &Reduce) -> Result<ir::Value> {
        let (dtype, combiner) = (reduce.body.dtype(), reduce.combiner);
        let wide = if dtype.is_float() && dtype.size() < 4 { DType::F32 } else { dtype };
        let (innermost, outer) = reduce.loops.split_last().expect("a reduction has a loop");
        let identity = self.number(combiner.identity(wide).expect("a combiner has an identity"));
        let total = self.variable(identity);
        self.nest(outer, &mut |this| {
            this.hoist_reads(&reduce.body, innermost.id)?;
            this.nest(std::slice::from_ref(innermost), &mut |this| {
                let (element, old) = (this.scalar(&reduce.body)?, this.builder.use_var(total));
                let element = this.cast(element, dtype, wide);
                let new = this.apply(combiner, wide, &[old, element]);
                this.builder.def_var(total, new);
                Ok(())
            })
        })?;
        let total = self.builder.use_var(total);
        Ok(self.cast(total, wide, dtype))
    }

    pub(super) fn variable(&mut self, initial: ir::Value) -> Variable {
        let variable = self.builder.declare_var(self.builder.func.dfg.value_type(initial));
        self.builder.def_var(variable, initial);
        variable
    }
}
