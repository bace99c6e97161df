//! Scans, scatters and sorts.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder};
use smallvec::smallvec;
use tenon_ir::{Access, Expr, Function, Loop, Primitive, Result, Scalar, Structured, Type};

use super::arithmetic::machine_type;
use super::{DATA, Emitter, View, runtime};
use crate::host::Tuning;
use crate::microkernel::{Call, MAX_VECTORS};
use crate::strip::{self, Settings};

impl Emitter<'_> {
    /// The result must be dense.
    pub(super) fn primitive(
        &mut self,
        primitive: &Primitive,
        operands: &[View],
        result: &View,
        task: ir::Value,
    ) -> Result<()> {
        match primitive {
            Primitive::Scan(combiner) => self.scan(*combiner, &operands[0], result),
            Primitive::Scatter(combiner) => self.scatter(*combiner, operands, result),
            Primitive::Sort(_) => self.sort(&operands[0], result, task),
        }
    }

    /// Each row is the one before it, combined with its own elements.
    fn scan(&mut self, combiner: Function, x: &View, result: &View) -> Result<()> {
        let row_type = Type::new(x.ty.dtype, [x.ty.shape[2].clone()]);
        let [first, next] = [None, Some(combiner)].map(|combiner| combining(combiner, &row_type));
        let (first, next) = (first?, next?);
        // The op on a row has the first loop, as every op does.
        let loops = Loop::over(&[Expr::ONE, x.ty.shape[0].clone(), x.ty.shape[1].clone()]).split_off(1);
        let start = Access::offset(&[loops[0].position(), loops[1].position()], &x.strides);
        self.nest(&loops, &mut |this| {
            let rows = [(x, start.clone()), (result, start.clone()), (result, &start - &x.strides[1])];
            let [own, total, before] = rows.map(|(view, start)| View::dense(this.address(view, &start), &row_type));
            let step = this.index(&loops[1].position());
            let later = |this: &mut Self| this.on_row(&next, vec![own.clone(), before], &total).map(|()| smallvec![]);
            this.branch(step, later, |this| this.on_row(&first, vec![own.clone()], &total).map(|()| smallvec![]))
                .map(drop)
        })
    }

    fn scatter(&mut self, combiner: Option<Function>, operands: &[View], result: &View) -> Result<()> {
        let [target, rows, updates] = operands else { unreachable!("the verifier has counted the operands") };
        let whole = Type::new(target.ty.dtype, [target.ty.count()]);
        let [from, to] = [target, result].map(|view| View::dense(view.base, &whole));
        self.on_row(&combining(None, &whole)?, vec![from], &to)?;
        let row_type = Type::new(updates.ty.dtype, [updates.ty.shape[1].clone()]);
        let combine = combining(combiner, &row_type)?;
        let along = Loop::over(&[Expr::ONE, updates.ty.shape[0].clone()]).remove(1);
        let (update, start) = (along.position(), along.position() * &updates.strides[0]);
        self.nest(&[along], &mut |this| {
            let (row, count) = (this.load(rows, std::slice::from_ref(&update)), this.index(&target.ty.shape[0]));
            let inside = this.builder.ins().icmp(IntCC::UnsignedLessThan, row, count);
            this.check(inside, "the index of an update is out of range");
            let row_bytes = this.index(&(&result.strides[0] * Expr::from(result.ty.dtype.size())));
            let offset = this.builder.ins().imul(row, row_bytes);
            let (old, new) = (this.builder.ins().iadd(result.base, offset), this.address(updates, &start));
            let [old, new] = [old, new].map(|base| View::dense(base, &row_type));
            this.on_row(&combine, vec![new, old.clone()], &old)
        })
    }

    /// Runs an op on one row, as a strip if it is long enough and can be one.
    fn on_row(&mut self, op: &Structured, operands: Vec<View>, result: &View) -> Result<()> {
        let Tuning { row_vectors, min_row_elements, strips, .. } = self.target.tuning;
        let settings = Settings { vectors: row_vectors.min(MAX_VECTORS), is_in_place: true, ..Settings::default() };
        let is_long = result.ty.shape[0].range().high >= min_row_elements as i128;
        let is_strip = is_long && strip::check(op, &settings, &[result.ty.clone(), result.ty.clone()], strips).is_ok();
        self.run_as(if is_strip { Call::Strip(settings) } else { Call::Scalar }, op, operands, result)
    }

    /// Each row is a task.
    fn sort(&mut self, keys: &View, result: &View, task: ir::Value) -> Result<()> {
        self.note_method("sort");
        self.interface.threads = Some(keys.ty.count().floor_div(&self.target.tuning.keys_per_thread.into()));
        let row = Loop::over(&keys.ty.shape[..1]).remove(0);
        self.positions.push((row.clone(), task));
        let arguments = [keys, result]
            .map(|view| [self.address(view, &(row.position() * &view.strides[0])), self.index(&view.ty.shape[1])]);
        let sort =
            if keys.ty.dtype.size() == 4 { runtime::sort::<i32> as *const () } else { runtime::sort::<i64> as _ };
        let sorted = self.call(sort, arguments.as_flattened(), true)[0];
        self.check(sorted, &format!("{} in a sort", tenon_ir::memory::OUT_OF_MEMORY));
        Ok(())
    }

    fn load(&mut self, view: &View, indices: &[Expr]) -> ir::Value {
        let address = self.address(view, &Access::offset(indices, &view.strides));
        self.builder.ins().load(machine_type(view.ty.dtype), DATA, address, 0)
    }
}

/// The op that combines a second row with a first, or with no combiner just copies the first.
fn combining(combiner: Option<Function>, row: &Type) -> Result<Structured> {
    let (new, old) = (Structured::reshape(0, row, row)?, Structured::reshape(1, row, row)?);
    let body = combiner.map_or(Ok(new.body.clone()), |it| Scalar::apply(it, &[old.body, new.body.clone()]))?;
    Ok(Structured { body, ..new })
}
