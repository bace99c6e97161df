//! The ops that the host runs between kernels: loops, choices, and reading extents from data.
//!
//! They have no regions. A loop's body is whatever depends on its `enter`, and a branch is whatever only that side of
//! a `choose` needs, so every rule works inside them as it does outside. [`Flow`](crate::Flow) recovers the nesting.

use std::sync::Arc;

use crate::{DType, Expr, Graph, Op, OpKind, Result, Symbol, Type, Value, ensure};

/// An op that the host runs.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Control {
    /// What it does.
    pub action: Action,
    /// The types of its results, which are checked as it runs.
    pub types: Vec<Type>,
    /// The symbols that get their values here: the number measured, or else extents of the results.
    pub defines: Vec<Symbol>,
}

/// What a control op does. Operands beyond those that its results need are *anchors*: other control ops, which are
/// kept for the symbols that they define or the values that they check.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    /// Gives a symbol the value of an `i64[]`, and passes that on.
    Measure,
    /// Passes on its first operand, provided that it has the same bits as the second.
    Expect,
    /// The model's seed and the number of the run, as `i64[2]`.
    Seed,
    /// From the most trips, whether to start, and the first states: this trip's number and states. The label keeps
    /// apart two loops that start alike.
    Enter(u32),
    /// From the trip's number, whether to go on, the next states, and other values: the last states, and the others
    /// stacked along a new first axis. Where a result's type has no new axis, they are joined along their first.
    Leave,
    /// From a condition, this many values for when it holds, and those for when it does not: one or the other.
    Choose(usize),
}

impl Action {
    /// The op's name in rules and in the text IR.
    pub fn name(self) -> &'static str {
        match self {
            Action::Measure => "measure",
            Action::Expect => "expect",
            Action::Seed => "seed",
            Action::Enter(_) => "enter",
            Action::Leave => "leave",
            Action::Choose(_) => "choose",
        }
    }
}

impl Control {
    /// Checks as much of the operands as the host relies on.
    pub(crate) fn check(&self, operands: &[&Type]) -> Result<()> {
        let is_scalar = |position: usize, dtype| operands.get(position) == Some(&&Type::new(dtype, []));
        let (given, results) = (operands.len(), self.types.len());
        let fits = match self.action {
            Action::Measure => is_scalar(0, DType::I64) && (given, results, self.defines.len()) == (1, 1, 1),
            Action::Expect => (given, results) == (2, 1),
            Action::Seed => given == 0 && self.types == [Type::new(DType::I64, [Expr::constant(2)])],
            Action::Enter(_) => is_scalar(0, DType::I64) && is_scalar(1, DType::Bool) && given == results + 1,
            Action::Leave => is_scalar(1, DType::Bool) && given >= results + 2,
            Action::Choose(first) => is_scalar(0, DType::Bool) && results <= first && first + results < given,
        };
        ensure!(fits && results > 0, "the operands and results of `{}` do not fit it", self.action.name());
        Ok(())
    }
}

impl Graph {
    /// Drafts a control op.
    pub fn control(&mut self, control: Control, operands: &[Value]) -> Result<Op> {
        control.check(&operands.iter().map(|&operand| self.ty(operand)).collect::<Vec<_>>())?;
        let results: Vec<_> = control.types.iter().map(|ty| (ty.clone(), None)).collect();
        Ok(self.draft(OpKind::Control(Arc::new(control)), operands, results))
    }

    /// The live control ops, oldest first.
    pub fn controls(&self) -> impl Iterator<Item = (Op, &Control)> {
        self.live_ops().filter_map(|op| Some((op, &**self.op(op).kind.control()?)))
    }
}
