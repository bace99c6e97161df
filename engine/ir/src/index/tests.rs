use super::*;

fn symbol(name: &str, max: i64) -> Expr {
    Atom::Symbol(Symbol { name: name.into(), min: 0, max }).into()
}

fn number(value: i64) -> Expr {
    value.into()
}

#[test]
fn splitting_and_merging_an_axis_cancel() {
    let head = Loop { id: 0, extent: number(12) }.position();
    let lane = Loop { id: 1, extent: number(32) }.position();
    let merged = &head * number(32) + &lane;
    assert_eq!(merged.floor_div(&number(32)), head);
    assert_eq!(merged.modulo(&number(32)), lane);
    assert_eq!(merged.floor_div(&number(64)), head.floor_div(&number(2)));
}

#[test]
fn a_polynomial_divides_by_its_factor() {
    let length = symbol("past", 100) + symbol("new", 100);
    assert_eq!(
        (&length * symbol("batch", 9) * number(576)).floor_div(&(&length * number(64))),
        symbol("batch", 9) * number(9)
    );
}

#[test]
fn positions_in_partial_tiles_are_proved_in_range() {
    let rows = symbol("rows", MAX_EXTENT);
    for size in [number(6), symbol("size", 50).greater(&Expr::ONE)] {
        let start = Loop { id: 0, extent: rows.ceil_div(&size) }.position() * &size;
        let row = &start + Loop { id: 1, extent: size.lesser(&(&rows - &start)) }.position();
        assert!(row.is_within(&rows));
        assert!(!(&row + Expr::ONE).is_within(&rows));
    }
}

#[test]
fn overflow_is_remembered() {
    let huge = symbol("n", 9) * number(i64::MAX) * number(2);
    assert!(huge.overflowed() && (&huge - &huge).overflowed() && !huge.is_nonnegative());
}

/// A random expression and, worked out apart from it, its value at each point.
fn random(rng: &mut fastrand::Rng, depth: u32, leaves: &[Expr], points: &[[i64; 3]]) -> (Expr, Vec<i64>) {
    if depth == 0 {
        let (leaf, constant) = (rng.usize(..5), rng.i64(-6..9));
        let values = points.iter().map(|point| *point.get(leaf).unwrap_or(&constant)).collect();
        return (leaves.get(leaf).cloned().unwrap_or(number(constant)), values);
    }
    let (a, left) = random(rng, depth - 1, leaves, points);
    let other_depth = rng.u32(..depth);
    let (b, right) = random(rng, other_depth, leaves, points);
    let (expr, combine): (Expr, fn(i64, i64) -> i64) = match rng.u32(..6) {
        0 => (a - b, |a, b| a - b),
        1 => (a * b, |a, b| a * b),
        2 => (a.lesser(&b), i64::min),
        3 => (a.greater(&b), i64::max),
        4 if !right.contains(&0) => (a.floor_div(&b), |a, b| (a as f64 / b as f64).floor() as i64),
        _ => (a + b, |a, b| a + b),
    };
    (expr, left.iter().zip(right).map(|(a, b)| combine(*a, b)).collect())
}

#[test]
fn simplification_ranges_and_proofs_agree_with_enumeration() {
    let n = symbol("n", 6);
    let outer = Loop { id: 0, extent: n.clone() }.position();
    let inner = Loop { id: 1, extent: (&n - &outer).lesser(&number(3)) }.position();
    let leaves = [n, outer, inner];
    let points: Vec<_> =
        (0..=6).flat_map(|n| (0..n).flat_map(move |i| (0..3.min(n - i)).map(move |j| [n, i, j]))).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let (expr, values) = random(&mut rng, 4, &leaves, &points);
        let (range, proved) = (expr.range(), expr.is_nonnegative());
        for (point, value) in points.iter().zip(values) {
            let lookup = |atom: &Atom| Some(point[leaves.iter().position(|leaf| leaf.as_atom() == Some(atom))?]);
            assert_eq!(expr.evaluate(&lookup), Some(value), "{expr} at {point:?}");
            assert!((range.low..=range.high).contains(&value.into()), "range of {expr}");
            assert!(!proved || value >= 0, "{expr} was proved nonnegative");
        }
    }
}
