//! Scans, scatters and sorts.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder};
use smallvec::smallvec;
use tenon_ir::{Access, Expr, Function, Loop, Primitive, Result, Scalar, Schedule, Structured, Type};

use super::arithmetic::machine_type;
use super::{DATA, Emitter, View, runtime};

/// How many vectors of a row are copied or combined at once.
const VECTORS: i64 = 4;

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

    fn scan(&mut self, combiner: Function, x: &View, result: &View) -> Result<()> {
        let loops = Loop::over(&x.ty.shape);
        let here: Vec<Expr> = loops.iter().map(Loop::position).collect();
        let before = [here[0].clone(), &here[1] - Expr::ONE, here[2].clone()];
        self.nest(&loops, &mut |this| {
            let (element, step) = (this.load(x, &here), this.index(&here[1]));
            let combined = |this: &mut Self| {
                let so_far = this.load(result, &before);
                Ok(smallvec![this.apply(combiner, x.ty.dtype, &[so_far, element])])
            };
            let total = this.branch(step, combined, |_| Ok(smallvec![element]))?[0];
            this.store(result, &here, total);
            Ok(())
        })
    }

    fn scatter(&mut self, combiner: Option<Function>, operands: &[View], result: &View) -> Result<()> {
        let [target, rows, updates] = operands else { unreachable!("the verifier has counted the operands") };
        let wide = || Schedule::Microkernel("wide".into(), [VECTORS].into());
        let copy = Structured { schedule: wide(), ..Structured::reshape(0, &target.ty, &target.ty)? };
        self.structured(&copy, vec![target.clone()], result)?;
        // The op on a row has the first loop, as every op does.
        let row_type = Type::new(updates.ty.dtype, [updates.ty.shape[1].clone()]);
        let [new, old] = [0, 1].map(|operand| Structured::reshape(operand, &row_type, &row_type));
        let (new, old) = (new?, old?);
        let body = combiner.map_or(Ok(new.body.clone()), |it| Scalar::apply(it, &[old.body, new.body.clone()]))?;
        let is_short = row_type.shape[0].range().high < 8;
        let combine = Structured { body, schedule: if is_short { Schedule::Plain } else { wide() }, ..new };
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
            this.structured(&combine, vec![new, old.clone()], &old)
        })
    }

    /// Each row is a task.
    fn sort(&mut self, keys: &View, result: &View, task: ir::Value) -> Result<()> {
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

    fn store(&mut self, view: &View, indices: &[Expr], element: ir::Value) {
        let address = self.address(view, &Access::offset(indices, &view.strides));
        self.builder.ins().store(DATA, element, address, 0);
    }
}
