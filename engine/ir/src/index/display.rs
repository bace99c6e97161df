//! Index expressions as text, in the syntax of the rule language.

use std::fmt::{self, Display, Formatter};

use super::{Atom, Expr, Loop, Term};

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let constant = Term { atoms: Default::default(), coefficient: self.constant_part() };
        let shown = constant.coefficient != 0 || self.terms().is_empty();
        let mut terms: Vec<&Term> = self.terms().iter().chain(shown.then_some(&constant)).collect();
        terms.sort_by_key(|term| term.coefficient < 0);
        for (position, term) in terms.into_iter().enumerate() {
            let negative = term.coefficient < 0;
            f.write_str(match (position, negative) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let magnitude = term.coefficient.unsigned_abs();
            let alone = magnitude == 1 && term.atoms.len() == 1 && !(position == 0 && negative);
            let number = (magnitude != 1 || term.atoms.is_empty()).then(|| magnitude.to_string());
            let atoms = term.atoms.iter().map(|atom| match atom {
                Atom::Div(..) if !alone => format!("({atom})"),
                _ => atom.to_string(),
            });
            f.write_str(&number.into_iter().chain(atoms).collect::<Vec<_>>().join(" * "))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Expr {
    /// Whether the text needs no parentheses as the operand of an operator.
    pub(crate) fn is_one_token(&self) -> bool {
        self.as_constant().is_some() || self.as_atom().is_some_and(|atom| !matches!(atom, Atom::Div(..)))
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let operand = |expr: &Expr| if expr.is_one_token() { expr.to_string() } else { format!("({expr})") };
        match self {
            Atom::Loop(it) => write!(f, "{it}"),
            Atom::Symbol(symbol) => write!(f, "${}", symbol.name),
            Atom::Div(a, b) => write!(f, "{} // {}", operand(a), operand(b)),
            Atom::Min(a, b) => write!(f, "min({a}, {b})"),
            Atom::Max(a, b) => write!(f, "max({a}, {b})"),
            Atom::Overflow => f.write_str("overflow"),
        }
    }
}

impl Display for Loop {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.id {
            id if self.is_tile() => write!(f, "t{id}"),
            id if id < Loop::FIRST_FREE => write!(f, "i{}", id - Loop::FIRST_ELEMENT),
            id => write!(f, "j{}", id - Loop::FIRST_FREE),
        }
    }
}
