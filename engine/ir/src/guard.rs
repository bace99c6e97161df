//! Assumptions about extents: checking them, and choosing symbols so that they hold by construction.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Atom, Bindings, Expr, Symbol};

/// An assumption about extents.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Guard {
    /// The two are equal.
    Equal(Expr, Expr),
    /// The first is no greater than the second.
    AtMost(Expr, Expr),
}

impl Guard {
    /// Whether all its symbols have values, and it does not hold for them.
    pub fn fails(&self, bindings: &Bindings) -> bool {
        match self.sides().map(|side| side.evaluate(&|atom| bindings.lookup(atom))) {
            [Some(a), Some(b)] => a > b || (a < b && matches!(self, Guard::Equal(..))),
            _ => self.symbols().iter().all(|symbol| bindings.get(&symbol.name).is_some()),
        }
    }

    /// Whether one of some others shows that it holds.
    pub fn follows_from(&self, facts: &[Guard]) -> bool {
        let slack = |guard: &Guard| guard.sides()[1] - guard.sides()[0];
        let own = slack(self);
        let implies = |fact: &Guard| match (self, fact, slack(fact)) {
            (Guard::Equal(..), Guard::Equal(..), zero) => own == zero || own == -&zero,
            (Guard::AtMost(..), Guard::Equal(..), zero) => zero.is_at_most(&own) || (-&zero).is_at_most(&own),
            (Guard::AtMost(..), Guard::AtMost(..), least) => least.is_at_most(&own),
            (Guard::Equal(..), Guard::AtMost(..), _) => false,
        };
        facts.contains(self) || (!own.overflowed() && facts.iter().any(implies))
    }

    /// The symbols that it mentions.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        self.sides().into_iter().for_each(|side| side.collect_symbols(&mut symbols));
        symbols
    }

    /// The symbols to blame when it fails. An extent of 1 broadcasts and one of 0 is empty, whatever the other side
    /// is, so the symbols of that other side need not become constants.
    pub fn suspects(&self, bindings: &Bindings) -> Vec<Symbol> {
        let side_of = |value| {
            self.sides().into_iter().find(|side| side.as_constant().is_none() && bindings.evaluate(side) == Ok(value))
        };
        side_of(1).or_else(|| side_of(0)).map_or_else(|| self.symbols(), Expr::symbols)
    }

    fn sides(&self) -> [&Expr; 2] {
        let (Guard::Equal(a, b) | Guard::AtMost(a, b)) = self;
        [a, b]
    }
}

impl std::fmt::Display for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Guard::Equal(a, b) => write!(f, "{a} == {b}"),
            Guard::AtMost(a, b) => write!(f, "{a} <= {b}"),
        }
    }
}

/// What to put in place of some symbols so that guards hold: a forest of merged symbols, whose roots may be bounded or
/// fixed. Of two that merge, the earlier stays.
pub(crate) struct Solution {
    numbers: FxHashMap<Arc<str>, usize>,
    parents: Vec<Cell<usize>>,
    /// For a root, its symbol or a constant.
    values: Vec<Expr>,
}

impl Solution {
    pub fn new(symbols: Vec<Symbol>) -> Solution {
        Solution {
            numbers: symbols.iter().map(|symbol| symbol.name.clone()).zip(0..).collect(),
            parents: (0..symbols.len()).map(Cell::new).collect(),
            values: symbols.into_iter().map(Expr::from).collect(),
        }
    }

    /// Makes a guard hold, if merging, fixing or bounding a symbol can do that.
    pub fn satisfy(&mut self, guard: &Guard) {
        if guard.symbols().iter().any(|symbol| !self.numbers.contains_key(&symbol.name)) {
            return;
        }
        let [a, b] = guard.sides().map(|side| self.apply(side));
        if let Guard::AtMost(..) = guard {
            if let (Some(symbol), Some(max @ 2..)) = (a.as_symbol(), b.as_constant()) {
                self.bound(symbol, max);
            }
            return;
        }
        let shared = Expr::from_terms(a.terms().iter().filter(|term| b.terms().contains(term)).cloned().collect(), 0);
        let (a, b) = (a - &shared, b - &shared);
        _ = self.equate(&a, &b) || self.equate(&b, &a);
    }

    /// An expression with its symbols replaced.
    pub fn apply(&self, expr: &Expr) -> Expr {
        expr.substitute(&|atom| match atom {
            Atom::Symbol(symbol) => Some(self.values[self.root(*self.numbers.get(&symbol.name)?)].clone()),
            _ => None,
        })
    }

    /// Gives `own` the value `other`, if it is a symbol that can have it.
    fn equate(&mut self, own: &Expr, other: &Expr) -> bool {
        let Some(symbol) = own.as_symbol() else { return false };
        let number = self.numbers[&symbol.name];
        match (other.as_atom(), other.as_constant()) {
            (Some(Atom::Min(it, limit)), _)
                if it == own
                    && let Some(max) = limit.as_constant() =>
            {
                self.bound(symbol, max)
            }
            (Some(Atom::Symbol(earlier)), _) if self.numbers[&earlier.name] < number => {
                self.parents[number].set(self.numbers[&earlier.name]);
                self.bound(earlier, symbol.max);
            }
            (_, Some(0..)) => self.values[number] = other.clone(),
            _ => return false,
        }
        true
    }

    fn bound(&mut self, root: &Symbol, max: i64) {
        self.values[self.numbers[&root.name]] = Symbol { max: root.max.min(max), ..root.clone() }.into();
    }

    /// Halves the path as it goes, so that a long chain of merges is not walked again and again.
    fn root(&self, mut number: usize) -> usize {
        while self.parents[number].get() != number {
            let grandparent = self.parents[self.parents[number].get()].get();
            self.parents[number].set(grandparent);
            number = grandparent;
        }
        number
    }
}
