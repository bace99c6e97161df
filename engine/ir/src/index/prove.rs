//! Proofs of inequalities between index expressions. A proof is sound; failing to find one says nothing.
//!
//! The prover removes one atom at a time, innermost loop first, by putting in the bound that is worst for the claim.

use super::{Atom, Expr, Loop};

/// How many claims one proof may consider.
const EFFORT: u32 = 200;

impl Expr {
    /// Whether the value is provably at least zero.
    pub fn is_nonnegative(&self) -> bool {
        Prover { effort: EFFORT }.nonnegative(self)
    }

    /// Whether the value is provably no greater than another.
    pub fn is_at_most(&self, other: &Expr) -> bool {
        let (own, others) = (self.range(), other.range());
        own.high <= others.low || (own.low <= others.high && (other - self).is_nonnegative())
    }

    /// Whether the value is provably less than another.
    pub fn is_less_than(&self, other: &Expr) -> bool {
        self.range().high < other.range().low
            || self.as_loop().is_some_and(|it| it.extent == *other)
            || (other - self - Expr::ONE).is_nonnegative()
    }

    /// Whether the value is provably a position on an axis of this extent.
    pub fn is_within(&self, extent: &Expr) -> bool {
        self.is_nonnegative() && self.is_less_than(extent)
    }

    /// The exact least and greatest values over some loops, outermost first, when none of them is empty.
    /// `None` unless each moves the value in one known direction by equal steps.
    pub fn extremes(&self, loops: &[Loop]) -> Option<(Expr, Expr)> {
        let extreme = |greatest: bool| {
            loops.iter().rev().try_fold(self.clone(), |value, it| {
                let stride = value.stride(it)?;
                if stride == Expr::ZERO {
                    return Some(value);
                }
                let rising = stride.is_nonnegative();
                (rising || (-&stride).is_nonnegative()).then_some(())?;
                let first = value - &stride * it.position();
                Some(if rising == greatest { first + stride * (&it.extent - Expr::ONE) } else { first })
            })
        };
        extreme(false).zip(extreme(true))
    }
}

struct Prover {
    effort: u32,
}

impl Prover {
    fn nonnegative(&mut self, claim: &Expr) -> bool {
        let range = claim.range();
        if range.low >= 0 || range.high < 0 || self.effort == 0 {
            return range.low >= 0;
        }
        self.effort -= 1;
        // An atom is larger than those inside it, so it goes before them and they can still cancel.
        let atoms = claim.terms().iter().flat_map(|term| &term.atoms);
        let Some(atom) = atoms.max_by_key(|atom| (atom.level(), atom.size())) else { return false };
        let (factor, rest) = claim.split(atom);
        if factor.terms().iter().any(|term| term.atoms.contains(atom)) {
            return false;
        }
        let at = |value: &Expr| &factor * value + &rest;
        match atom {
            Atom::Loop(it) => self.between(&factor, &rest, at(&(&it.extent - Expr::ONE))),
            Atom::Symbol(symbol) => self.between(&factor, &at(&symbol.min.into()), at(&symbol.max.into())),
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let slope = if matches!(atom, Atom::Max(..)) { factor.clone() } else { -&factor };
                if self.nonnegative(&slope) {
                    self.nonnegative(&at(a)) || self.nonnegative(&at(b))
                } else {
                    self.nonnegative(&at(a)) && self.nonnegative(&at(b))
                }
            }
            Atom::Div(dividend, divisor) => {
                // divisor * quotient lies within `slack` below the dividend, and an integer above -1 is nonnegative.
                let slack = divisor - Expr::ONE;
                let scaled = |multiple: &Expr| &factor * multiple + divisor * &rest + &slack;
                // A factor magnifies what that rounds away, so a short loop's last quotient is put in as it is.
                let last = dividend.as_loop().and_then(|it| (&it.extent - Expr::ONE).floor_div(divisor).as_constant());
                self.nonnegative(&slack)
                    && (self.between(&factor, &scaled(&(dividend - &slack)), scaled(dividend))
                        || last.is_some_and(|last| self.between(&factor, &rest, at(&last.into()))))
            }
            Atom::Overflow => false,
        }
    }

    /// Whether a linear function with this slope is nonnegative at both ends of an interval.
    fn between(&mut self, slope: &Expr, at_start: &Expr, at_end: Expr) -> bool {
        let slope = slope.range();
        (slope.high < 0 || self.nonnegative(at_start)) && (slope.low >= 0 || self.nonnegative(&at_end))
    }
}
