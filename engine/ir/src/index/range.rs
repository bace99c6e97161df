//! Interval arithmetic on index expressions.

use super::{Atom, Term};

/// Inclusive numeric bounds. A bound at or beyond [`Range::INFINITY`] means that there is none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Range {
    /// No value is less.
    pub low: i128,
    /// No value is greater.
    pub high: i128,
}

impl Range {
    const INFINITY: i128 = 1 << 100;
    const ALL: Range = Range { low: -Range::INFINITY, high: Range::INFINITY };

    /// Whether every value in it is an i32.
    pub fn fits_i32(self) -> bool {
        i32::try_from(self.low).is_ok() && i32::try_from(self.high).is_ok()
    }

    /// Whether every value fits an i64 with room to add two of them.
    pub fn is_modest(self) -> bool {
        self.low >= -(1 << 62) && self.high < 1 << 62
    }

    pub(super) fn point(value: i64) -> Range {
        Range { low: value.into(), high: value.into() }
    }

    pub(super) fn add(self, other: Range) -> Range {
        let low = if self.low.min(other.low) <= -Range::INFINITY { i128::MIN } else { self.low + other.low };
        let high = if self.high.max(other.high) >= Range::INFINITY { i128::MAX } else { self.high + other.high };
        Range::spanning([low, high])
    }

    fn multiply(self, other: Range) -> Range {
        // Products of small bounds cannot overflow, and the check for that is slow.
        let small = self.is_modest() && other.is_modest();
        Range::spanning(self.corners(other).map(|(a, b)| if small { a * b } else { a.saturating_mul(b) }))
    }

    fn divide(self, divisor: Range) -> Range {
        let magnitude = self.low.abs().max(self.high.abs());
        if divisor.low < 1 {
            let low = if self.low >= 0 && divisor.low >= 0 { 0 } else { -magnitude };
            return Range { low, high: magnitude };
        }
        Range::spanning(
            self.corners(divisor).map(|(a, b)| if a.abs() >= Range::INFINITY { a } else { a.div_euclid(b) }),
        )
    }

    fn corners(self, other: Range) -> [(i128, i128); 4] {
        [(self.low, other.low), (self.low, other.high), (self.high, other.low), (self.high, other.high)]
    }

    /// The hull of some values. Only the outward side of each bound may become infinite.
    fn spanning<const N: usize>(values: [i128; N]) -> Range {
        let low = values.into_iter().fold(i128::MAX, i128::min).clamp(-Range::INFINITY, Range::INFINITY - 1);
        let high = values.into_iter().fold(i128::MIN, i128::max).clamp(1 - Range::INFINITY, Range::INFINITY);
        Range { low, high }
    }
}

impl Term {
    pub(super) fn range(&self) -> Range {
        if let ([atom], 1) = (&self.atoms[..], self.coefficient) {
            return atom.range();
        }
        self.atoms.iter().fold(Range::point(self.coefficient), |range, atom| range.multiply(atom.range()))
    }
}

impl Atom {
    fn range(&self) -> Range {
        let each = |a: Range, b: Range, pick: fn(i128, i128) -> i128| Range {
            low: pick(a.low, b.low),
            high: pick(a.high, b.high),
        };
        match self {
            Atom::Loop(it) => match it.extent.range().high {
                Range::INFINITY => Range { low: 0, high: Range::INFINITY },
                trips => Range { low: 0, high: (trips - 1).max(0) },
            },
            Atom::Symbol(symbol) => Range { low: symbol.min.into(), high: symbol.max.into() },
            Atom::Div(a, b) => a.range().divide(b.range()),
            Atom::Min(a, b) => each(a.range(), b.range(), i128::min),
            Atom::Max(a, b) => each(a.range(), b.range(), i128::max),
            Atom::Overflow => Range::ALL,
        }
    }
}
