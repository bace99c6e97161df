//! Scalar expressions, at several points at once.

use tenon_ir::{Bounds, DType, Expr, Function, Node, Read, Result, Scalar};

use super::blocks::Point;
use super::shader::Parameter;
use super::types::literal;
use super::writer::Writer;

/// The argument to hide from the driver, which would take `x * 0`, `x - x` and `x / x` for constants even of NaN.
fn folds_unsoundly(function: Function, arguments: &[Scalar]) -> Option<usize> {
    match function {
        _ if !matches!(arguments[0].dtype(), DType::F32 | DType::F64) => None,
        Function::Mul => arguments.iter().position(|it| it.as_number().is_some_and(|it| it.to_f64() == 0.0)),
        Function::Sub | Function::Div => (arguments[0] == arguments[1]).then_some(1),
        _ => None,
    }
}

impl Writer<'_> {
    /// The name of an expression's value at each point.
    pub(super) fn values(&mut self, scalar: &Scalar, points: &[Point]) -> Result<Vec<String>> {
        if let Some(number) = scalar.as_number() {
            return Ok(vec![self.text.value(literal(number)); points.len()]);
        }
        Ok(match scalar.node() {
            Node::Number(_) => unreachable!("it is a number"),
            Node::Index(_) => self.converted(scalar, DType::I64, points)?,
            Node::Cast(inner) => self.converted(inner, scalar.dtype(), points)?,
            Node::Read(read) => self.at_distinct(scalar, points, |this, points| this.read(read, points))?,
            Node::Reduce(reduce) => self.reduction(scalar, reduce, points)?,
            Node::Apply(function, arguments) => {
                // Comparing indices needs no 64-bit arithmetic.
                let is_small = |it: &Scalar| {
                    it.as_index().is_some_and(|it| it.as_constant().is_none_or(|it| i32::try_from(it).is_ok()))
                };
                let narrow = matches!(function, Function::Less | Function::LessEqual | Function::Equal)
                    && arguments.iter().all(is_small);
                let values =
                    arguments.iter().map(|it| self.converted(it, if narrow { DType::I32 } else { it.dtype() }, points));
                let mut values = values.collect::<Result<Vec<_>>>()?;
                if let Some(hidden) = folds_unsoundly(*function, arguments) {
                    let (zero, bits) =
                        (self.parameter(Parameter::Extent(Expr::ZERO)), format!("u{}", scalar.dtype().bits()));
                    values[hidden].iter_mut().for_each(|it| {
                        *it = self
                            .text
                            .value(format!("bitcast<{}>(bitcast<{bits}>({it}) ^ {bits}({zero}))", scalar.dtype()))
                    });
                }
                let dtype =
                    if narrow { DType::I32 } else { arguments[usize::from(*function == Function::Select)].dtype() };
                let at = |n: usize| {
                    self.apply(*function, dtype, &values.iter().map(|it| it[n].as_str()).collect::<Vec<_>>())
                };
                (0..points.len()).map(at).collect::<Result<_>>()?
            }
        })
    }

    /// Computes an expression only at the points that differ in the loops which it uses.
    pub(super) fn at_distinct(
        &mut self,
        scalar: &Scalar,
        points: &[Point],
        compute: impl FnOnce(&mut Self, &[Point]) -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let used: Vec<bool> = points[0].iter().map(|(it, _)| scalar.uses(it)).collect();
        let (mut distinct, mut seen) = (Vec::new(), rustc_hash::FxHashMap::default());
        let place = |point: &Point| {
            let key: Vec<Expr> =
                point.iter().zip(&used).filter(|(_, used)| **used).map(|((_, it), _)| it.clone()).collect();
            *seen.entry(key).or_insert_with(|| (distinct.len(), distinct.push(point.clone())).0)
        };
        let places: Vec<usize> = points.iter().map(place).collect();
        let values = compute(self, &distinct)?;
        Ok(places.into_iter().map(|place| values[place].clone()).collect())
    }

    pub(super) fn converted(&mut self, scalar: &Scalar, to: DType, points: &[Point]) -> Result<Vec<String>> {
        let (values, from) = match (scalar.as_number(), scalar.as_index()) {
            (Some(number), _) => return self.values(&number.cast(to).into(), points),
            (_, Some(index)) => {
                let at = |this: &mut Self, points: &[Point]| {
                    Ok(points.iter().map(|it| this.index(&index.substitute_loops(it))).collect())
                };
                let values = self.at_distinct(scalar, points, at)?;
                (values.into_iter().map(|value| self.text.value(format!("i32({value})"))).collect(), DType::I32)
            }
            _ => (self.values(scalar, points)?, scalar.dtype()),
        };
        Ok(values.iter().map(|value| self.cast(value, from, to)).collect())
    }

    /// There is no branch: a read that is out of range takes the first element, and then the default replaces it.
    fn read(&mut self, read: &Read, points: &[Point]) -> Result<Vec<String>> {
        let view = self.operands[read.tensor as usize].clone();
        let doubts = match read.bounds(&view.ty.shape) {
            Bounds::Outside(default) => return self.values(default, points),
            Bounds::Doubtful(axes) => axes,
        };
        let (mut indices, mut tests) = (vec![Vec::new(); points.len()], vec![Vec::new(); points.len()]);
        for (axis, (index, extent)) in read.indices.iter().zip(view.ty.shape.iter()).enumerate() {
            let looked_up = index.as_index().is_none().then(|| self.values(index, points)).transpose()?;
            let is_inside = !doubts.contains(&axis);
            let limit = (!is_inside).then(|| self.index(extent));
            for (n, point) in points.iter().enumerate() {
                // Unsigned, so that a negative index is out of range too.
                let (position, unsigned) = match (index.as_index(), &looked_up) {
                    (_, Some(values)) => {
                        let narrow = self.text.value(format!("i32({})", values[n]));
                        (self.counted(&narrow, extent), Some(("u64", values[n].clone())))
                    }
                    (index, _) => {
                        let position = index.expect("it is not looked up").substitute_loops(point);
                        (position.clone(), (!is_inside).then(|| ("u32", self.index(&position))))
                    }
                };
                indices[n].push(position);
                tests[n].extend(
                    unsigned
                        .zip(limit.as_ref())
                        .map(|((ty, it), limit)| self.text.value(format!("{ty}({it}) < {ty}({limit})"))),
                );
            }
        }
        let mut inside = |tests: &Vec<String>| (!tests.is_empty()).then(|| self.text.value(tests.join(" & ")));
        let wanted: Vec<_> =
            indices.iter().zip(&tests).map(|(indices, tests)| (view.offset(indices), inside(tests))).collect();
        let mut values = self.load(&view, &wanted);
        for (n, (_, inside)) in wanted.iter().enumerate() {
            match (inside, &read.default) {
                (None, _) => {}
                (Some(inside), None) => {
                    self.check(inside, &format!("an index is out of range for a tensor of {}", view.ty))
                }
                (Some(inside), Some(default)) => {
                    let outside = self
                        .needed
                        .iter()
                        .fold(format!("!{inside}"), |outside, needed| format!("{needed} && {outside}"));
                    let (needed, block) = (self.needed.replace(outside), self.block.take());
                    let default = self.values(default, &points[n..=n])?.remove(0);
                    (self.needed, self.block) = (needed, block);
                    values[n] = self.text.value(format!("select({default}, {}, {inside})", values[n]));
                }
            }
        }
        Ok(values)
    }
}
