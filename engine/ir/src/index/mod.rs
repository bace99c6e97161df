//! Index expressions: extents, and the positions that structured ops read.
//!
//! An [`Expr`] is a polynomial with integer coefficients over [`Atom`]s, kept in one canonical form, so that equal
//! polynomials compare equal. Every variable carries its own range, which lets an expression be simplified and
//! bounded with no environment. Arithmetic is that of the mathematical integers: a result that does not fit becomes
//! the atom [`Atom::Overflow`], about which nothing can be proved and which the verifier refuses.

mod arithmetic;
mod broadcast;
mod display;
mod prove;
mod range;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use smallvec::{SmallVec, smallvec};

pub use range::Range;

/// The longest symbolic axis of an input.
pub const MAX_EXTENT: i64 = i32::MAX as i64;

/// The most atoms that one expression may hold, counting nested ones. It bounds the cost of every operation.
const MAX_SIZE: u32 = 1024;

/// A canonical polynomial. Clones share their storage.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expr(Repr);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    Sum(Arc<Sum>),
    Constant(i64),
}

/// At least one term, and facts about the whole that are worked out once.
#[derive(PartialEq, Eq)]
struct Sum {
    hash: u64,
    constant: i64,
    /// Sorted by their atoms, which differ.
    terms: Vec<Term>,
    range: Range,
    level: Option<u64>,
    size: u32,
}

/// A coefficient times a product of atoms.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    /// Sorted, with a repeat for each power.
    pub atoms: SmallVec<[Atom; 1]>,
    /// Never zero.
    pub coefficient: i64,
}

/// What polynomials are made of.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    /// A loop's position.
    Loop(Loop),
    /// An extent that the inputs decide.
    Symbol(Symbol),
    /// Division that rounds down. Dividing by zero gives zero.
    Div(Expr, Expr),
    /// The lesser of two.
    Min(Expr, Expr),
    /// The greater of two.
    Max(Expr, Expr),
    /// A value that is too large to represent.
    Overflow,
}

/// An integer that the inputs decide, by their shapes or through a control op.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    /// An identifier that is unique in its program.
    pub name: Arc<str>,
    /// The least value that it may take, which is zero unless it is [signed](Symbol::signed).
    pub min: i64,
    /// The greatest value that it may take.
    pub max: i64,
}

impl Symbol {
    /// One that may be the extent of any axis.
    pub fn extent(name: Arc<str>) -> Symbol {
        Symbol { name, min: 0, max: MAX_EXTENT }
    }

    /// One that may be any i64, such as a position from data.
    pub fn signed(name: Arc<str>) -> Symbol {
        Symbol { name, min: i64::MIN, max: i64::MAX }
    }

    /// Whether it may be negative.
    pub fn is_signed(&self) -> bool {
        self.min < 0
    }
}

/// A loop variable, which runs from zero to just below its extent.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Loop {
    /// Greater than the id of every enclosing loop.
    pub id: u64,
    /// The number of trips, which may depend on enclosing loops.
    pub extent: Expr,
}

impl Loop {
    /// Tile loops are numbered from zero by depth, and the loops of a structured op from here.
    pub const FIRST_ELEMENT: u64 = 1 << 10;
    /// Ids from here up are free for loops under construction.
    pub const FIRST_FREE: u64 = 1 << 20;

    /// The loop's position as an expression: zero for a loop of one trip.
    pub fn position(&self) -> Expr {
        if self.extent.as_constant() == Some(1) { Expr::ZERO } else { Atom::Loop(self.clone()).into() }
    }

    /// Whether this loop steps over tiles, not elements.
    pub fn is_tile(&self) -> bool {
        self.id < Loop::FIRST_ELEMENT
    }
}

impl Expr {
    /// The constant zero.
    pub const ZERO: Expr = Expr::constant(0);
    /// The constant one.
    pub const ONE: Expr = Expr::constant(1);

    /// A constant.
    pub const fn constant(value: i64) -> Expr {
        Expr(Repr::Constant(value))
    }

    /// The value, if it is a constant.
    pub fn as_constant(&self) -> Option<i64> {
        self.terms().is_empty().then(|| self.constant_part())
    }

    /// The atom, if the expression is nothing else.
    pub fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [Term { atoms, coefficient: 1 }] if atoms.len() == 1 && self.constant_part() == 0 => Some(&atoms[0]),
            _ => None,
        }
    }

    /// The loop, if the expression is just its position.
    pub fn as_loop(&self) -> Option<&Loop> {
        if let Atom::Loop(found) = self.as_atom()? { Some(found) } else { None }
    }

    /// The symbol, if the expression is nothing else.
    pub fn as_symbol(&self) -> Option<&Symbol> {
        if let Atom::Symbol(found) = self.as_atom()? { Some(found) } else { None }
    }

    /// The symbols that it mentions, each once.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        self.collect_symbols(&mut symbols);
        symbols
    }

    /// Adds the symbols that it mentions to a list, unless they are there.
    pub fn collect_symbols(&self, symbols: &mut Vec<Symbol>) {
        self.any_atom(&mut |atom| {
            if let Atom::Symbol(symbol) = atom
                && !symbols.contains(symbol)
            {
                symbols.push(symbol.clone());
            }
            false
        });
    }

    /// The terms that are not constant.
    pub fn terms(&self) -> &[Term] {
        self.sum().map_or(&[], |sum| &sum.terms)
    }

    /// The constant term.
    pub fn constant_part(&self) -> i64 {
        match &self.0 {
            Repr::Constant(value) => *value,
            Repr::Sum(sum) => sum.constant,
        }
    }

    /// Numeric bounds that hold for all values of the variables.
    pub fn range(&self) -> Range {
        self.sum().map_or_else(|| Range::point(self.constant_part()), |sum| sum.range)
    }

    /// How many atoms it holds, counting nested ones.
    pub fn size(&self) -> u32 {
        self.sum().map_or(0, |sum| sum.size)
    }

    /// The id of the innermost loop that the value depends on.
    pub fn level(&self) -> Option<u64> {
        self.sum()?.level
    }

    /// Whether some atom, at any depth, passes the test. The extents of loops are not searched.
    pub fn any_atom(&self, test: &mut impl FnMut(&Atom) -> bool) -> bool {
        self.terms().iter().flat_map(|term| &term.atoms).any(|atom| atom.any(test))
    }

    /// Whether the value depends on a loop.
    pub fn uses(&self, target: &Loop) -> bool {
        self.level() >= Some(target.id) && self.any_atom(&mut |atom| matches!(atom, Atom::Loop(it) if it == target))
    }

    /// Whether the value was lost to overflow.
    pub fn overflowed(&self) -> bool {
        self.as_atom() == Some(&Atom::Overflow)
    }

    /// Replaces loops and symbols, all at once, and simplifies. The extents of the remaining loops are rewritten too.
    pub fn substitute(&self, replace: &impl Fn(&Atom) -> Option<Expr>) -> Expr {
        let mut total = Expr::constant(self.constant_part());
        let mut kept = Vec::new();
        for term in self.terms() {
            let factors: SmallVec<[_; 2]> = term.atoms.iter().map(|atom| atom.substitute(replace)).collect();
            if factors.iter().all(Option::is_none) {
                kept.push(term.clone());
                continue;
            }
            let factors =
                factors.into_iter().zip(&term.atoms).map(|(new, old)| new.unwrap_or_else(|| old.clone().into()));
            total = total + factors.fold(Expr::constant(term.coefficient), |product, factor| product * factor);
        }
        if kept.len() == self.terms().len() { self.clone() } else { total + Expr::from_terms(kept, 0) }
    }

    /// Replaces the listed loops; of two entries for one loop, the later wins.
    pub fn substitute_loops(&self, positions: &[(Loop, Expr)]) -> Expr {
        if self.level().is_none() {
            return self.clone();
        }
        if let Some((_, new)) = self.as_loop().and_then(|it| positions.iter().rfind(|(old, _)| old == it)) {
            return new.clone();
        }
        self.substitute(&|atom| match atom {
            Atom::Loop(it) => positions.iter().rfind(|(old, _)| old == it).map(|(_, new)| new.clone()),
            _ => None,
        })
    }

    /// The value, given those of the loops and symbols; `None` if one is unknown or the result overflows.
    pub fn evaluate(&self, lookup: &impl Fn(&Atom) -> Option<i64>) -> Option<i64> {
        let atom = |atom: &Atom| match atom {
            Atom::Div(a, b) => arithmetic::floor_div(a.evaluate(lookup)?, b.evaluate(lookup)?),
            Atom::Min(a, b) => Some(a.evaluate(lookup)?.min(b.evaluate(lookup)?)),
            Atom::Max(a, b) => Some(a.evaluate(lookup)?.max(b.evaluate(lookup)?)),
            Atom::Loop(_) | Atom::Symbol(_) => lookup(atom),
            Atom::Overflow => None,
        };
        self.terms().iter().try_fold(self.constant_part(), |total, term| {
            total.checked_add(
                term.atoms.iter().try_fold(term.coefficient, |product, it| product.checked_mul(atom(it)?))?,
            )
        })
    }

    /// Puts terms, in any order and with repeats, into canonical form.
    pub fn from_terms(mut terms: Vec<Term>, constant: i64) -> Expr {
        terms.sort_by(|a, b| a.atoms.cmp(&b.atoms));
        let mut overflowed = terms.iter().any(|term| term.atoms.contains(&Atom::Overflow));
        terms.dedup_by(|next, kept| {
            let same = next.atoms == kept.atoms;
            if same {
                let (sum, wrapped) = kept.coefficient.overflowing_add(next.coefficient);
                (kept.coefficient, overflowed) = (sum, overflowed || wrapped);
            }
            same
        });
        terms.retain(|term| term.coefficient != 0);
        let size = terms.iter().flat_map(|term| &term.atoms).map(Atom::size).sum();
        if overflowed || size > MAX_SIZE {
            return Atom::Overflow.into();
        }
        if terms.is_empty() { Expr::constant(constant) } else { Expr::from_canonical(terms, constant, size) }
    }

    fn from_canonical(terms: Vec<Term>, constant: i64, size: u32) -> Expr {
        let range = terms.iter().fold(Range::point(constant), |range, term| range.add(term.range()));
        let level = terms.iter().flat_map(|term| &term.atoms).filter_map(Atom::level).max();
        let hash = FxBuildHasher.hash_one((&terms, constant));
        Expr(Repr::Sum(Arc::new(Sum { hash, constant, terms, range, level, size })))
    }

    fn sum(&self) -> Option<&Sum> {
        if let Repr::Sum(sum) = &self.0 { Some(sum) } else { None }
    }
}

impl Atom {
    /// The two expressions inside a division, minimum or maximum.
    pub fn arguments(&self) -> Option<(&Expr, &Expr)> {
        match self {
            Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => Some((a, b)),
            _ => None,
        }
    }

    /// The id of the innermost loop that the value depends on.
    pub fn level(&self) -> Option<u64> {
        match self {
            Atom::Loop(it) => Some(it.id),
            _ => self.arguments().and_then(|(a, b)| a.level().max(b.level())),
        }
    }

    fn any(&self, test: &mut impl FnMut(&Atom) -> bool) -> bool {
        test(self) || self.arguments().is_some_and(|(a, b)| a.any_atom(test) || b.any_atom(test))
    }

    fn size(&self) -> u32 {
        1 + self.arguments().map_or(0, |(a, b)| a.size() + b.size())
    }

    /// The atom's new value, or `None` if it stays as it is.
    fn substitute(&self, replace: &impl Fn(&Atom) -> Option<Expr>) -> Option<Expr> {
        let Some((a, b)) = self.arguments() else {
            return replace(self).or_else(|| {
                let Atom::Loop(old) = self else { return None };
                let extent = old.extent.substitute(replace);
                (extent != old.extent).then(|| Loop { id: old.id, extent }.position())
            });
        };
        let (new_a, new_b) = (a.substitute(replace), b.substitute(replace));
        (new_a != *a || new_b != *b).then(|| match self {
            Atom::Div(..) => new_a.floor_div(&new_b),
            Atom::Min(..) => new_a.lesser(&new_b),
            _ => new_a.greater(&new_b),
        })
    }
}

impl From<Atom> for Expr {
    fn from(atom: Atom) -> Expr {
        let atom = if atom.size() > MAX_SIZE { Atom::Overflow } else { atom };
        let size = atom.size();
        Expr::from_canonical(vec![Term { atoms: smallvec![atom], coefficient: 1 }], 0, size)
    }
}

impl From<Symbol> for Expr {
    fn from(symbol: Symbol) -> Expr {
        Atom::Symbol(symbol).into()
    }
}

impl From<i64> for Expr {
    fn from(value: i64) -> Expr {
        Expr::constant(value)
    }
}

impl From<usize> for Expr {
    fn from(value: usize) -> Expr {
        i64::try_from(value).map_or_else(|_| Atom::Overflow.into(), Expr::constant)
    }
}

impl Hash for Sum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Ord for Sum {
    fn cmp(&self, other: &Sum) -> Ordering {
        if std::ptr::eq(self, other) {
            return Ordering::Equal;
        }
        self.terms.cmp(&other.terms).then(self.constant.cmp(&other.constant))
    }
}

impl PartialOrd for Sum {
    fn partial_cmp(&self, other: &Sum) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
