//! What is known of an index modulo a number.

use tenon_ir::{Expr, Term};

/// An expression's quotient and remainder, if the remainder is the same for all values of its variables.
pub fn divided(expr: &Expr, divisor: usize) -> Option<(Expr, usize)> {
    let divisor = divisor as i64;
    let share = |term: &Term| {
        (term.coefficient % divisor == 0).then(|| Term { coefficient: term.coefficient / divisor, ..term.clone() })
    };
    let (terms, constant) = (expr.terms().iter().map(share).collect::<Option<_>>()?, expr.constant_part());
    Some((Expr::from_terms(terms, constant.div_euclid(divisor)), constant.rem_euclid(divisor) as usize))
}

pub fn is_multiple(expr: &Expr, divisor: usize) -> bool {
    divided(expr, divisor).is_some_and(|(_, remainder)| remainder == 0)
}
