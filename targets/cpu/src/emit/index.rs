//! Index expressions and addresses.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder, types::I64};
use tenon_ir::{Atom, Expr, Term};

use super::control::Values;
use super::{ARGUMENT, Emitter, View};
use crate::kernel::Parameter;

impl Emitter<'_> {
    pub(super) fn integer(&mut self, value: i64) -> ir::Value {
        self.builder.ins().iconst(I64, value)
    }

    pub(super) fn plus(&mut self, value: ir::Value, constant: i64) -> ir::Value {
        if constant == 0 {
            return value;
        }
        let constant = self.integer(constant);
        self.builder.ins().iadd(value, constant)
    }

    pub(super) fn parameter(&mut self, position: usize) -> ir::Value {
        self.builder.ins().load(I64, ARGUMENT, self.parameters, 8 * position as i32)
    }

    /// The value of an index expression.
    pub(super) fn index(&mut self, index: &Expr) -> ir::Value {
        // Proofs are about the integers, so they hold for wrapping arithmetic only if this value fits.
        if index.as_constant().is_none() && !index.range().is_modest() && !self.interface.risky.contains(index) {
            self.interface.risky.push(index.clone());
        }
        self.sum(None, index)
    }

    /// An offset or a stride, for which it is enough to be right modulo 2^64.
    pub(super) fn offset(&mut self, offset: &Expr) -> ir::Value {
        self.sum(None, offset)
    }

    /// The address of the element at an offset that is in range.
    pub(super) fn address(&mut self, view: &View, offset: &Expr) -> ir::Value {
        self.sum(Some(view.base), &(offset * Expr::from(view.ty.dtype.size())))
    }

    /// Adds up terms from the outermost loop inward, so that each partial sum can be hoisted. The host works out
    /// whatever depends on no loop.
    fn sum(&mut self, start: Option<ir::Value>, index: &Expr) -> ir::Value {
        let level = |term: &Term| term.atoms.iter().filter_map(Atom::level).max();
        let (fixed, mut varying): (Vec<Term>, Vec<Term>) =
            index.terms().iter().cloned().partition(|term| level(term).is_none());
        varying.sort_by_key(level);
        let fixed = Expr::from_terms(fixed, index.constant_part());
        let mut total = start;
        if fixed != Expr::ZERO {
            let value = self.fixed(fixed);
            total = Some(total.map_or(value, |total| self.builder.ins().iadd(total, value)));
        }
        for term in varying {
            let (factors, moving): (Vec<Atom>, Vec<Atom>) =
                term.atoms.into_iter().partition(|atom| atom.level().is_none());
            let factor =
                factors.into_iter().fold(Expr::from(term.coefficient), |product, atom| product * Expr::from(atom));
            let atoms: Values = moving.iter().map(|atom| self.atom(atom)).collect();
            let value =
                atoms.into_iter().reduce(|a, b| self.builder.ins().imul(a, b)).map(|value| self.scaled(value, factor));
            total = total.zip(value).map(|(total, value)| self.builder.ins().iadd(total, value)).or(value);
        }
        total.unwrap_or_else(|| self.integer(0))
    }

    /// A shift folds into an address, which a multiplication does not.
    pub(super) fn scaled(&mut self, value: ir::Value, factor: Expr) -> ir::Value {
        match factor.as_constant() {
            Some(1) => value,
            Some(factor @ 2..) if factor.count_ones() == 1 => {
                let shift = self.integer(factor.trailing_zeros().into());
                self.builder.ins().ishl(value, shift)
            }
            _ => {
                let factor = self.fixed(factor);
                self.builder.ins().imul(value, factor)
            }
        }
    }

    fn fixed(&mut self, expr: Expr) -> ir::Value {
        if let Some(constant) = expr.as_constant() {
            return self.integer(constant);
        }
        let (wanted, parameters) = (Parameter::Extent(expr), &mut self.interface.parameters);
        let position = parameters.iter().position(|known| *known == wanted).unwrap_or(parameters.len());
        parameters.extend((position == parameters.len()).then_some(wanted));
        self.parameter(position)
    }

    fn atom(&mut self, atom: &Atom) -> ir::Value {
        let Some((a, b)) = atom.arguments() else {
            let open = self.positions.iter().rfind(|(it, _)| matches!(atom, Atom::Loop(wanted) if wanted.id == it.id));
            return open.expect("the verifier has checked that loops are in scope").1;
        };
        let (left, right) = (self.index(a), self.index(b));
        match (atom, b.as_constant()) {
            (Atom::Min(..), _) => self.builder.ins().smin(left, right),
            (Atom::Max(..), _) => self.builder.ins().smax(left, right),
            (_, Some(divisor @ 1..)) if divisor.count_ones() == 1 => {
                let shift = self.integer(divisor.trailing_zeros().into());
                self.builder.ins().sshr(left, shift)
            }
            _ if b.range().low > 0 && a.range().low >= 0 => self.builder.ins().udiv(left, right),
            _ => self.floor_divide(left, right),
        }
    }

    fn floor_divide(&mut self, dividend: ir::Value, divisor: ir::Value) -> ir::Value {
        let (zero, one) = (self.integer(0), self.integer(1));
        let safe = self.builder.ins().select(divisor, divisor, one);
        let (quotient, remainder) = (self.builder.ins().sdiv(dividend, safe), self.builder.ins().srem(dividend, safe));
        let signs = self.builder.ins().bxor(remainder, safe);
        let opposed = self.builder.ins().icmp(IntCC::SignedLessThan, signs, zero);
        let correction = self.builder.ins().select(opposed, one, zero);
        let correction = self.builder.ins().select(remainder, correction, zero);
        let floor = self.builder.ins().isub(quotient, correction);
        self.builder.ins().select(divisor, floor, zero)
    }
}
