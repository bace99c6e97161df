//! Calls of microkernels.

use std::mem::offset_of;

use cranelift_codegen::ir::{self, InstBuilder, StackSlotData, StackSlotKind, types::I64};
use tenon_ir::{Access, DType, Expr, Loop, Result, Type, dense_strides};
use tenon_microkernels::{MAX_ADDENDS, MAX_ROW_LOOPS, Pairing, Product, RowLoop, Segment, Transposition};

use super::{DATA, Emitter, View};
use crate::microkernel::{FunctionOfRead, Matrix, Walk};

impl Emitter<'_> {
    /// One call for as many of the innermost loops as are consecutive in both the source and the result.
    pub(super) fn function(&mut self, call: &FunctionOfRead, loops: &[Loop], result: &View) -> Result<()> {
        let (source, dense) = (&call.source.access, dense_strides(&result.ty.shape));
        let breaks = |&axis: &usize| {
            loops[axis].extent != Expr::ONE
                && (source.strides[axis] != dense[axis] || result.strides[axis] != dense[axis])
        };
        let outer = &loops[..(0..loops.len()).rfind(breaks).map_or(0, |axis| axis + 1)];
        let positions: Vec<Expr> = outer.iter().map(Loop::position).collect();
        let count = self.trips(&loops[outer.len()..]);
        self.nest(outer, &mut |this| {
            let operand = this.operands[call.source.operand].clone();
            let from = this.address(&operand, &(&source.start + Access::offset(&positions, &source.strides)));
            let (to, function) = (
                this.address(result, &Access::offset(&positions, &result.strides)),
                this.integer(call.function as i64),
            );
            this.call(this.target.isa.unary as *const (), &[function, from, to, count], false);
            Ok(())
        })
    }

    pub(super) fn transpose(&mut self, axis: usize, source: &Walk, loops: &[Loop], result: &View) -> Result<()> {
        let (job, last) = (self.stack_room(size_of::<Transposition>()), loops.len() - 1);
        let outer: Vec<usize> = (0..last).filter(|&other| other != axis).collect();
        let start: Expr = outer.iter().map(|&axis| loops[axis].position() * &result.strides[axis]).sum();
        self.nest(&Vec::from_iter(outer.iter().map(|&axis| loops[axis].clone())), &mut |this| {
            let operand = this.operands[source.operand].clone();
            let fields = [
                (offset_of!(Transposition, source), this.address(&operand, &source.access.start)),
                (offset_of!(Transposition, destination), this.address(result, &start)),
                (offset_of!(Transposition, source_stride), this.offset(&source.access.strides[1])),
                (offset_of!(Transposition, destination_stride), this.offset(&result.strides[axis])),
                (offset_of!(Transposition, rows), this.trips(&loops[axis..=axis])),
                (offset_of!(Transposition, columns), this.trips(&loops[last..])),
            ];
            fields.into_iter().for_each(|(offset, value)| this.set_field(job, offset, value));
            this.call(this.target.isa.transpose as *const (), &[job], false);
            Ok(())
        })
    }

    pub(super) fn matrix(&mut self, matrix: &Matrix, loops: &[Loop], result: &View) -> Result<()> {
        let product = self.stack_room(size_of::<Product>());
        let table_type = Type::new(DType::I64, matrix.outer.iter().map(|it| it.extent.clone()).chain([2_i64.into()]));
        let table = self.scratch_buffer(&table_type);
        let batch: Vec<Loop> = matrix.batch.iter().map(|&axis| loops[axis].clone()).collect();
        self.describe_pairing(matrix, loops, product);
        self.nest(&batch, &mut |this| {
            this.fill_segments(matrix, &table)?;
            this.describe_rows(matrix, loops, result, product);
            let out: Expr = matrix.batch.iter().map(|&axis| loops[axis].position() * &result.strides[axis]).sum();
            let steps =
                [&matrix.left, &matrix.right].map(|it| this.bytes(it, &it.access.strides[matrix.rows.len() + 1]));
            let fields = [
                (offset_of!(Product, terms), this.integer(matrix.terms as i64)),
                (offset_of!(Product, left), this.operands[matrix.left.operand].base),
                (offset_of!(Product, right), this.operands[matrix.right.operand].base),
                (offset_of!(Product, out), this.address(result, &out)),
                (offset_of!(Product, columns), this.trips(&loops[loops.len() - 1..])),
                (offset_of!(Product, readable), this.index(&matrix.readable)),
                (offset_of!(Product, segments), table.base),
                (offset_of!(Product, segment_count), this.trips(&matrix.outer)),
                (offset_of!(Product, steps), this.trips(std::slice::from_ref(&matrix.steps))),
                (offset_of!(Product, step.left), this.index(&steps[0])),
                (offset_of!(Product, step.right), this.index(&steps[1])),
                (offset_of!(Product, depth), this.integer(matrix.depth)),
                (offset_of!(Product, tile_rows), this.integer(this.target.tuning.tile_rows as i64)),
                (offset_of!(Product, block_rows), this.integer(this.target.tuning.block_rows as i64)),
                (offset_of!(Product, low), this.builder.ins().f32const(matrix.low)),
                (offset_of!(Product, high), this.builder.ins().f32const(matrix.high)),
            ];
            fields.into_iter().for_each(|(offset, value)| this.set_field(product, offset, value));
            for position in 0..MAX_ADDENDS {
                let address = match matrix.addends.get(position) {
                    Some(walk) => this.address(&this.operands[walk.operand].clone(), &walk.access.start),
                    None => this.integer(0),
                };
                this.set_field(product, offset_of!(Product, addends) + 8 * position, address);
            }
            this.call(this.target.isa.matrix as *const (), &[product], false);
            Ok(())
        })
    }

    fn describe_pairing(&mut self, matrix: &Matrix, loops: &[Loop], product: ir::Value) {
        let nothing = self.integer(0);
        let Some(least) = matrix.paired_from else {
            return self.set_field(product, offset_of!(Product, pairing.copy), nothing);
        };
        let times = |count: Expr, along: &Loop| count * along.extent.greater(&Expr::ZERO);
        let rows = matrix.rows.iter().map(|&axis| &loops[axis]).fold(Expr::ONE, times);
        let terms = matrix.outer.iter().chain([&matrix.steps]).fold(Expr::ONE, times);
        let margin = Expr::from(Pairing::MARGIN);
        let stride = (terms + &margin + &margin - Expr::ONE).floor_div(&margin) * margin;
        let copy = self.scratch_buffer(&Type::new(DType::F32, [rows + Expr::from(2_i64), stride]));
        let [left, right] = [&matrix.left, &matrix.right].map(|walk| self.operands[walk.operand].clone());
        // The size of a tile may depend on the number of threads, and the results must not.
        let size = if left.epoch.is_some() { self.index(&left.ty.count()) } else { self.integer(least) };
        let is_large = self.builder.ins().icmp_imm_s(ir::condcodes::IntCC::SignedGreaterThanOrEqual, size, least);
        let fields = [
            (offset_of!(Product, pairing.copy), self.builder.ins().select(is_large, copy.base, nothing)),
            (offset_of!(Product, pairing.epoch), left.epoch.filter(|_| matrix.has_like_rows()).unwrap_or(nothing)),
            (offset_of!(Product, pairing.weights), right.base),
            (offset_of!(Product, pairing.weight_count), self.index(&right.ty.count())),
        ];
        fields.into_iter().for_each(|(offset, value)| self.set_field(product, offset, value));
    }

    fn fill_segments(&mut self, matrix: &Matrix, table: &View) -> Result<()> {
        let positions: Vec<Expr> = matrix.outer.iter().map(Loop::position).collect();
        self.nest(&matrix.outer, &mut |this| {
            let entry = this.address(table, &Access::offset(&positions, &table.strides));
            for (offset, walk) in
                [(offset_of!(Segment, left), &matrix.left), (offset_of!(Segment, right), &matrix.right)]
            {
                let start = this.offset(&this.bytes(walk, &walk.access.start));
                this.set_field(entry, offset, start);
            }
            Ok(())
        })
    }

    fn describe_rows(&mut self, matrix: &Matrix, loops: &[Loop], result: &View, product: ir::Value) {
        let unused = MAX_ROW_LOOPS - matrix.rows.len();
        for position in 0..MAX_ROW_LOOPS {
            let (mut count, mut strides) = (self.integer(1), vec![Expr::ZERO; 2 + MAX_ADDENDS]);
            if let Some(row) = position.checked_sub(unused) {
                let axis = matrix.rows[row];
                count = self.trips(&loops[axis..=axis]);
                let along = |walk: &Walk| self.bytes(walk, &walk.access.strides[row]);
                let given = [along(&matrix.left), &result.strides[axis] * Expr::from(4_i64)].into_iter();
                strides.iter_mut().zip(given.chain(matrix.addends.iter().map(along))).for_each(|(to, from)| *to = from);
            }
            let row_loop = offset_of!(Product, rows) + position * size_of::<RowLoop>();
            self.set_field(product, row_loop + offset_of!(RowLoop, count), count);
            for (which, stride) in strides.iter().enumerate() {
                let stride = self.offset(stride);
                self.set_field(product, row_loop + offset_of!(RowLoop, strides) + 8 * which, stride);
            }
        }
    }

    /// A distance in the operand of a walk, in bytes.
    fn bytes(&self, walk: &Walk, elements: &Expr) -> Expr {
        elements * Expr::from(self.operands[walk.operand].ty.dtype.size())
    }

    /// How many positions a nest has.
    fn trips(&mut self, loops: &[Loop]) -> ir::Value {
        let extents: Vec<ir::Value> = loops.iter().map(|it| self.index(&it.extent.greater(&Expr::ZERO))).collect();
        extents.into_iter().reduce(|a, b| self.builder.ins().imul(a, b)).unwrap_or_else(|| self.integer(1))
    }

    pub(super) fn stack_room(&mut self, bytes: usize) -> ir::Value {
        let slot =
            self.builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, bytes as u32, 3));
        self.builder.ins().stack_addr(I64, slot, 0)
    }

    pub(super) fn set_field(&mut self, base: ir::Value, offset: usize, value: ir::Value) {
        self.builder.ins().store(DATA, value, base, offset as i32);
    }
}
