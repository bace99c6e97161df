//! The extent that others broadcast to, when any of them may be 1.
//!
//! That is the greatest of them, or zero if any is zero: `max(a, b, ..) // min(1, a, b, ..)`. Both lists are kept flat
//! and in order, so the result depends only on which extents have met, and not on how often or in what order.

use super::{Atom, Expr};

impl Expr {
    /// The extent that two broadcast to, given that they do.
    pub fn broadcast(&self, other: &Expr) -> Expr {
        match (self.as_constant(), other.as_constant()) {
            (Some(1), _) => return other.clone(),
            (_, Some(1)) | (Some(_), _) => return self.clone(),
            (_, Some(_)) => return other.clone(),
            _ => {}
        }
        let ((mut highs, mut lows), (more_highs, more_lows)) = (self.broadcast_parts(), other.broadcast_parts());
        highs.extend(more_highs);
        lows.extend(more_lows.into_iter().chain([Expr::ONE]));
        let (highs, lows) = (essential(highs, Expr::is_at_most), essential(lows, |a, b| b.is_at_most(a)));
        let is_zero_too = |low: &Expr| *low == Expr::ONE || highs.iter().all(|high| high.is_at_most(low));
        match lows.iter().all(is_zero_too) {
            true => chain(highs, Atom::Max),
            false => Atom::Div(chain(highs, Atom::Max), chain(lows, Atom::Min)).into(),
        }
    }

    /// Extents whose greatest this is, unless it is zero; and extents of which one is zero if this is.
    fn broadcast_parts(&self) -> (Vec<Expr>, Vec<Expr>) {
        if let Some(Atom::Div(greatest, least)) = self.as_atom() {
            let (highs, lows) = (greatest.leaves(true), least.leaves(false));
            // Some other quotient of this form could be zero although its divisor is not.
            let is_covered =
                |high: &Expr| high.leaves(false).iter().all(|it| lows.iter().any(|low| low.is_at_most(it)));
            if lows.contains(&Expr::ONE) && highs.iter().any(is_covered) {
                return (highs, lows);
            }
        }
        (self.leaves(true), self.leaves(false))
    }

    /// The operands of nested maxima, or of nested minima.
    fn leaves(&self, of_maxima: bool) -> Vec<Expr> {
        match (self.as_atom(), of_maxima) {
            (Some(Atom::Max(a, b)), true) | (Some(Atom::Min(a, b)), false) => {
                [a.leaves(of_maxima), b.leaves(of_maxima)].concat()
            }
            _ => vec![self.clone()],
        }
    }
}

/// Some expressions in order, without those that another makes redundant.
fn essential(mut items: Vec<Expr>, yields_to: impl Fn(&Expr, &Expr) -> bool) -> Vec<Expr> {
    items.sort();
    let mut kept: Vec<Expr> = Vec::new();
    for item in items {
        if !kept.iter().any(|other| yields_to(&item, other)) {
            kept.retain(|other| !yields_to(other, &item));
            kept.push(item);
        }
    }
    kept
}

fn chain(items: Vec<Expr>, atom: fn(Expr, Expr) -> Atom) -> Expr {
    items.into_iter().reduce(|a, b| a.undecided(&b, atom)).expect("there is at least one")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Symbol;

    #[test]
    fn a_broadcast_is_exact_and_does_not_depend_on_the_order() {
        let [a, b, c] = ["a", "b", "c"].map(|name| Expr::from(Symbol::extent(name.into())));
        assert_eq!(a.broadcast(&b).broadcast(&c), c.broadcast(&b).broadcast(&a.broadcast(&b)));
        assert_eq!(b.broadcast(&b.lesser(&512_i64.into())), b);
        let extents = [a.clone(), b.clone(), &a + &c, b.lesser(&2_i64.into()), c.greater(&a), &c + Expr::ONE];
        let triples = (0..216).map(|n| [n % 6, n / 6 % 6, n / 36].map(|at| &extents[at]));
        for [x, y, z] in triples {
            let all = x.broadcast(y).broadcast(z);
            for values in 0..64 {
                let value = |expr: &Expr| {
                    let digit = |atom: &Atom| [&a, &b, &c].iter().position(|it| it.as_atom() == Some(atom));
                    expr.evaluate(&|atom| Some(values >> (2 * digit(atom)?) & 3)).unwrap()
                };
                let stretched = Vec::from_iter([x, y, z].map(value).into_iter().filter(|&extent| extent != 1));
                if stretched.iter().all(|extent| *extent == stretched[0]) {
                    assert_eq!(value(&all), stretched.first().copied().unwrap_or(1), "{all}");
                }
            }
        }
    }
}
