//! Arithmetic on index expressions, with the simplifications that keep them canonical.

use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};

use smallvec::SmallVec;

use super::{Atom, Expr, Loop, MAX_SIZE, Term};

impl Expr {
    /// Division that rounds down. A term that the divisor's symbols divide is divided outright, as if they were not
    /// zero; any other division by zero gives zero.
    pub fn floor_div(&self, divisor: &Expr) -> Expr {
        if self.overflowed() || divisor.overflowed() {
            return overflow();
        }
        match (self.as_constant(), divisor.as_constant()) {
            (Some(a), Some(b)) => return floor_div(a, b).map_or_else(overflow, Expr::constant),
            (_, Some(0)) | (Some(0), _) => return Expr::ZERO,
            (_, Some(1)) => return self.clone(),
            _ => {}
        }
        if divisor.range().high < 0 {
            return (-self).floor_div(&-divisor);
        }
        let (quotient, rest) = self.divide_terms(divisor);
        if rest == Expr::ZERO || (rest.is_nonnegative() && rest.is_less_than(divisor)) {
            return quotient;
        }
        quotient + rest.divide_remainder(divisor)
    }

    /// Division that rounds up, by a positive divisor.
    pub fn ceil_div(&self, divisor: &Expr) -> Expr {
        (self + divisor - Expr::ONE).floor_div(divisor)
    }

    /// The remainder of [`Expr::floor_div`].
    pub fn modulo(&self, divisor: &Expr) -> Expr {
        self - divisor * self.floor_div(divisor)
    }

    /// The lesser of two.
    pub fn lesser(&self, other: &Expr) -> Expr {
        self.ordered(other).map_or_else(|| self.undecided(other, Atom::Min), |(low, _)| low.clone())
    }

    /// The greater of two.
    pub fn greater(&self, other: &Expr) -> Expr {
        self.ordered(other).map_or_else(|| self.undecided(other, Atom::Max), |(_, high)| high.clone())
    }

    /// The name of its outermost operation, and the two operands; `None` for a constant, a symbol or a loop.
    pub fn operation(&self) -> Option<(&'static str, Expr, Expr)> {
        let [term, others @ ..] = self.terms() else { return None };
        let first = Expr::from_terms(vec![term.clone()], 0);
        if !others.is_empty() || self.constant_part() != 0 {
            return Some(("add", self - &first, first));
        }
        let (name, a, b) = match self.as_atom() {
            None => return Some(("mul", self.split(&term.atoms[0]).0, term.atoms[0].clone().into())),
            Some(Atom::Div(a, b)) => ("div", a, b),
            Some(Atom::Min(a, b)) => ("min", a, b),
            Some(Atom::Max(a, b)) => ("max", a, b),
            Some(_) => return None,
        };
        Some((name, a.clone(), b.clone()))
    }

    /// How far the value moves with each trip of a loop, if that is the same for every trip.
    pub fn stride(&self, along: &Loop) -> Option<Expr> {
        if !self.uses(along) {
            return Some(Expr::ZERO);
        }
        let (stride, rest) = self.split(&Atom::Loop(along.clone()));
        (!stride.uses(along) && !rest.uses(along)).then_some(stride)
    }

    /// `(a, b)` such that the expression is `a * atom + b`, and no term of `b` has the atom as a factor.
    pub fn split(&self, atom: &Atom) -> (Expr, Expr) {
        self.divide_by_term(std::slice::from_ref(atom), 1)
    }

    /// `(q, r)` such that the expression is `q * divisor + r`.
    fn divide_terms(&self, divisor: &Expr) -> (Expr, Expr) {
        let Some(lead) = divisor.terms().iter().max_by_key(|term| (term.atoms.len(), std::cmp::Reverse(*term))) else {
            return self.divide_by_term(&[], divisor.constant_part());
        };
        let (quotient, rest) = self.divide_by_term(&lead.atoms, lead.coefficient);
        if divisor.terms().len() == 1 && divisor.constant_part() == 0 {
            return (quotient, rest);
        }
        // For a divisor of several terms, only an exact quotient is canonical.
        if &quotient * divisor == *self { (quotient, Expr::ZERO) } else { (Expr::ZERO, self.clone()) }
    }

    fn divide_by_term(&self, atoms: &[Atom], coefficient: i64) -> (Expr, Expr) {
        let (mut quotient, mut rest) = (Vec::new(), Vec::new());
        let (mut whole, mut part) = (0, self.constant_part());
        if atoms.is_empty() && coefficient > 0 {
            (whole, part) = (part.div_euclid(coefficient), part.rem_euclid(coefficient));
        }
        for term in self.terms() {
            match without(&term.atoms, atoms).filter(|_| term.coefficient.checked_rem(coefficient) == Some(0)) {
                Some(atoms) if atoms.is_empty() => whole = term.coefficient / coefficient,
                Some(atoms) => quotient.push(Term { atoms, coefficient: term.coefficient / coefficient }),
                None => rest.push(term.clone()),
            }
        }
        (Expr::from_terms(quotient, whole), Expr::from_terms(rest, part))
    }

    /// Divides what is left once whole multiples of the divisor are gone.
    fn divide_remainder(&self, divisor: &Expr) -> Expr {
        if let Some(constant) = divisor.as_constant() {
            // floor((g*a + r) / (g*b)) is floor(a / b) when 0 <= r < g.
            let factors = self.terms().iter().map(|term| gcd(term.coefficient, constant));
            for factor in factors.filter(|factor| 1 < *factor && *factor < constant) {
                let (multiples, rest) = self.divide_by_term(&[], factor);
                if rest.range().low >= 0 && rest.range().high < factor.into() {
                    return multiples.floor_div(&Expr::constant(constant / factor));
                }
            }
            if let Some(Atom::Div(inner, first)) = self.as_atom()
                && first.range().low > 0
            {
                return inner.floor_div(&(first * divisor));
            }
        }
        let quotient = Expr::from(Atom::Div(self.clone(), divisor.clone()));
        let range = quotient.range();
        i64::try_from(range.low).ok().filter(|_| range.low == range.high).map_or(quotient, Expr::constant)
    }

    fn ordered<'a>(&'a self, other: &'a Expr) -> Option<(&'a Expr, &'a Expr)> {
        [(self, other), (other, self)].into_iter().find(|(low, high)| low.is_at_most(high))
    }

    pub(super) fn undecided(&self, other: &Expr, atom: fn(Expr, Expr) -> Atom) -> Expr {
        if self.overflowed() || other.overflowed() {
            return overflow();
        }
        atom(self.min(other).clone(), self.max(other).clone()).into()
    }

    fn plus_multiple(&self, other: &Expr, factor: i64) -> Option<Expr> {
        let constant = self.constant_part().checked_add(other.constant_part().checked_mul(factor)?)?;
        if other.terms().is_empty() && (self.terms().is_empty() || constant == self.constant_part()) {
            return Some(if self.terms().is_empty() { Expr::constant(constant) } else { self.clone() });
        }
        let mut terms = Vec::with_capacity(self.terms().len() + other.terms().len());
        terms.extend_from_slice(self.terms());
        for term in other.terms() {
            terms.push(Term { atoms: term.atoms.clone(), coefficient: term.coefficient.checked_mul(factor)? });
        }
        Some(Expr::from_terms(terms, constant))
    }

    fn plus(&self, other: &Expr) -> Option<Expr> {
        if *self == Expr::ZERO { Some(other.clone()) } else { self.plus_multiple(other, 1) }
    }

    fn minus(&self, other: &Expr) -> Option<Expr> {
        self.plus_multiple(other, -1)
    }

    fn times(&self, other: &Expr) -> Option<Expr> {
        match (self.as_constant(), other.as_constant()) {
            (Some(1), _) => return Some(other.clone()),
            (_, Some(1)) => return Some(self.clone()),
            (Some(factor), _) => return Expr::ZERO.plus_multiple(other, factor),
            (_, Some(factor)) => return Expr::ZERO.plus_multiple(self, factor),
            _ if self.terms().len() * other.terms().len() > MAX_SIZE as usize => return None,
            _ => {}
        }
        let mut terms = Vec::new();
        for a in self.terms() {
            for b in other.terms() {
                let mut atoms: SmallVec<_> = a.atoms.iter().chain(&b.atoms).cloned().collect();
                atoms.sort();
                terms.push(Term { atoms, coefficient: a.coefficient.checked_mul(b.coefficient)? });
            }
        }
        let (a, b) = (self.constant_part(), other.constant_part());
        Expr::from_terms(terms, a.checked_mul(b)?.checked_neg()?).plus_multiple(self, b)?.plus_multiple(other, a)
    }
}

pub(super) fn floor_div(a: i64, b: i64) -> Option<i64> {
    if b == 0 {
        return Some(0);
    }
    let rounded_up = a.checked_rem(b)? != 0 && (a < 0) != (b < 0);
    Some(a / b - i64::from(rounded_up))
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

fn overflow() -> Expr {
    Atom::Overflow.into()
}

/// The product `atoms` divided by the product `factors`, if it divides.
fn without(atoms: &[Atom], factors: &[Atom]) -> Option<SmallVec<[Atom; 1]>> {
    if !factors.iter().all(|factor| atoms.contains(factor)) {
        return None;
    }
    let mut left: SmallVec<_> = atoms.iter().cloned().collect();
    for factor in factors {
        left.remove(left.iter().position(|atom| atom == factor)?);
    }
    Some(left)
}

macro_rules! operator {
    ($trait:ident, $method:ident, $checked:ident) => {
        operator!($trait, $method, $checked: (&Expr, &Expr), (&Expr, Expr), (Expr, &Expr), (Expr, Expr));
    };
    ($trait:ident, $method:ident, $checked:ident: $(($left:ty, $right:ty)),*) => {$(
        impl $trait<$right> for $left {
            type Output = Expr;
            fn $method(self, other: $right) -> Expr {
                self.$checked(&other).unwrap_or_else(overflow)
            }
        }
    )*};
}
operator!(Add, add, plus);
operator!(Sub, sub, minus);
operator!(Mul, mul, times);

impl Neg for &Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        Expr::ZERO - self
    }
}

impl Sum for Expr {
    fn sum<I: Iterator<Item = Expr>>(terms: I) -> Expr {
        terms.fold(Expr::ZERO, Add::add)
    }
}

impl<'a> Product<&'a Expr> for Expr {
    fn product<I: Iterator<Item = &'a Expr>>(factors: I) -> Expr {
        factors.fold(Expr::ONE, Mul::mul)
    }
}
