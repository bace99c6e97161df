//! Scans, scatters and sorts.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder};
use smallvec::smallvec;
use tenon_ir::{Access, Expr, Function, Loop, Primitive, Result, Structured};

use super::arithmetic::machine_type;
use super::{DATA, Emitter, View, runtime};

impl Emitter<'_> {
    /// The result must be dense.
    pub(super) fn primitive(&mut self, primitive: &Primitive, operands: &[View], result: &View) -> Result<()> {
        match primitive {
            Primitive::Scan(combiner) => self.scan(*combiner, &operands[0], result),
            Primitive::Scatter(combiner) => self.scatter(*combiner, operands, result),
            Primitive::Sort(_) => self.sort(&operands[0], result),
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
        let copy = Structured::reshape(0, &target.ty, &target.ty)?;
        self.structured(&copy, vec![target.clone()], result)?;
        let loops = Loop::over(&updates.ty.shape);
        let (update, column) = (loops[0].position(), loops[1].position());
        self.nest(&loops[..1], &mut |this| {
            let (row, count) = (this.load(rows, std::slice::from_ref(&update)), this.index(&target.ty.shape[0]));
            let inside = this.builder.ins().icmp(IntCC::UnsignedLessThan, row, count);
            this.check(inside, "the index of an update is out of range");
            let row_bytes = this.index(&(&result.strides[0] * Expr::from(result.ty.dtype.size())));
            let offset = this.builder.ins().imul(row, row_bytes);
            let row = View { base: this.builder.ins().iadd(result.base, offset), ..result.clone() };
            this.nest(&loops[1..], &mut |this| {
                let place = [Expr::ZERO, column.clone()];
                let mut element = this.load(updates, &[update.clone(), column.clone()]);
                if let Some(combiner) = combiner {
                    let old = this.load(&row, &place);
                    element = this.apply(combiner, row.ty.dtype, &[old, element]);
                }
                this.store(&row, &place, element);
                Ok(())
            })
        })
    }

    fn sort(&mut self, keys: &View, result: &View) -> Result<()> {
        let rows = Loop::over(&keys.ty.shape[..1]);
        self.nest(&rows, &mut |this| {
            let arguments = [keys, result].map(|view| {
                [this.address(view, &(rows[0].position() * &view.strides[0])), this.index(&view.ty.shape[1])]
            });
            let sort =
                if keys.ty.dtype.size() == 4 { runtime::sort::<i32> as *const () } else { runtime::sort::<i64> as _ };
            let sorted = this.call(sort, arguments.as_flattened(), true)[0];
            this.check(sorted, "there is not enough memory to sort");
            Ok(())
        })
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
