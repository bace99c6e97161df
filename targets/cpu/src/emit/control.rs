//! Loops, branches and faults.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, BlockArg, InstBuilder, types::I64};
use smallvec::SmallVec;
use tenon_ir::{Expr, Loop, Result};

use super::Emitter;

pub type Values = SmallVec<[ir::Value; 4]>;

type Body<'a, E> = &'a mut dyn FnMut(&mut E) -> Result<()>;

impl Emitter<'_> {
    /// Runs code whose values are of no use after it.
    pub(super) fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (known, positions) = (self.known.len(), self.positions.len());
        let result = work(self);
        self.known.truncate(known);
        self.positions.truncate(positions);
        result
    }

    pub(super) fn nest(&mut self, loops: &[Loop], body: Body<Self>) -> Result<()> {
        match loops.split_first() {
            Some((outer, inner)) if outer.extent == Expr::ONE => self.nest(inner, body),
            Some((outer, inner)) => self.counted(outer, &mut |this| this.nest(inner, body)),
            None => self.scoped(body),
        }
    }

    fn counted(&mut self, along: &Loop, body: Body<Self>) -> Result<()> {
        let trips = along.extent.range();
        if trips.high <= 0 {
            return Ok(());
        }
        let (start, end) = (self.integer(0), self.index(&along.extent));
        self.repeat(start, end, 1, trips.low > 0, |this, position| {
            this.positions.push((along.clone(), position));
            body(this)
        })
    }

    /// A loop that tests at its end, and before its start unless it is `sure` to run.
    pub(super) fn repeat(
        &mut self,
        start: ir::Value,
        end: ir::Value,
        step: usize,
        sure: bool,
        body: impl FnOnce(&mut Self, ir::Value) -> Result<()>,
    ) -> Result<()> {
        let (head, exit) = (self.builder.create_block(), self.builder.create_block());
        let position = self.builder.append_block_param(head, I64);
        if sure {
            self.builder.ins().jump(head, &[start.into()]);
        } else {
            let any = self.builder.ins().icmp(IntCC::SignedLessThan, start, end);
            self.builder.ins().brif(any, head, &[start.into()], exit, &[]);
        }
        let outer = std::mem::replace(&mut self.loops.current, self.builder.current_block());
        self.builder.switch_to_block(head);
        self.loops.add(head);
        self.scoped(|this| body(this, position))?;
        let next = self.plus(position, step as i64);
        let more = self.builder.ins().icmp(IntCC::SignedLessThan, next, end);
        self.builder.ins().brif(more, head, &[next.into()], exit, &[]);
        self.builder.seal_block(head);
        self.loops.current = outer;
        self.enter(exit);
        Ok(())
    }

    /// The values of `yes` where the condition holds, and of `no` elsewhere.
    pub(super) fn branch(
        &mut self,
        condition: ir::Value,
        yes: impl FnOnce(&mut Self) -> Result<Values>,
        no: impl FnOnce(&mut Self) -> Result<Values>,
    ) -> Result<Values> {
        let [first, second, join] = [(); 3].map(|()| self.builder.create_block());
        self.builder.ins().brif(condition, first, &[], second, &[]);
        let arguments = |values: &Values| values.iter().map(|&value| value.into()).collect::<Vec<BlockArg>>();
        self.enter(first);
        let values = self.scoped(yes)?;
        self.builder.ins().jump(join, &arguments(&values));
        self.enter(second);
        let values = self.scoped(no)?;
        self.builder.ins().jump(join, &arguments(&values));
        let joined = values
            .iter()
            .map(|&it| self.builder.append_block_param(join, self.builder.func.dfg.value_type(it)))
            .collect();
        self.enter(join);
        Ok(joined)
    }

    /// Ends the kernel with a fault unless the condition holds.
    pub(super) fn check(&mut self, condition: ir::Value, fault: &str) {
        let (pass, fail) = (self.builder.create_block(), self.builder.create_block());
        self.builder.ins().brif(condition, pass, &[], fail, &[]);
        self.builder.set_cold_block(fail);
        self.enter(fail);
        self.interface.faults.push(fault.into());
        let status = self.integer(self.interface.faults.len() as i64);
        self.builder.ins().return_(&[status]);
        self.enter(pass);
    }

    fn enter(&mut self, block: ir::Block) {
        self.builder.switch_to_block(block);
        self.builder.seal_block(block);
        self.loops.add(block);
    }
}
