//! Scalar functions on every sort of value: numbers, extents, scalar expressions and whole tensors.

use smallvec::SmallVec;
use tenon_ir::{DType, Expr, Function, Guard, Node, Scalar, bail, ensure};

use crate::stop::Outcome;
use crate::{Datum, Session};

impl Session<'_> {
    /// Applies a scalar function. On tensors that means the operator of the same name.
    pub(crate) fn apply(&mut self, function: Function, arguments: &[Datum]) -> Outcome<Datum> {
        quick(function, arguments).map_or_else(|| self.apply_slowly(function, arguments), Ok)
    }

    fn apply_slowly(&mut self, function: Function, arguments: &[Datum]) -> Outcome<Datum> {
        if arguments.iter().any(|it| matches!(it, Datum::Tensor(_))) {
            return self.draft_named(self.operator_named(function.name())?, arguments, Vec::new());
        }
        let data = &arguments[usize::from(function == Function::Select)..];
        let typed = data.iter().find_map(|it| if let Datum::Scalar(scalar) = it { Some(scalar.dtype()) } else { None });
        let context = typed.or_else(|| bare_float_type(function, arguments)).filter(|_| function != Function::FromBits);
        let scalars = arguments.iter().map(|it| it.scalar(context)).collect::<Result<SmallVec<[_; 3]>, _>>()?;
        let result = Scalar::apply(function, &scalars)?;
        Ok(if typed.is_none() { Datum::untyped(&result) } else { result.into() })
    }

    pub(crate) fn fold(&mut self, function: Function, start: Datum, items: &[Datum]) -> Outcome<Datum> {
        self.burn(items.len())?;
        items.iter().try_fold(start, |total, item| self.apply(function, &[total, item.clone()]))
    }

    /// Combines truth values in halves, so that thousands nest only a little.
    pub(crate) fn connect(&mut self, function: Function, items: &[Datum]) -> Outcome<Datum> {
        if items.len() <= 32 {
            return self.fold(function, (function == Function::And).into(), items);
        }
        let (early, late) = items.split_at(items.len() / 2);
        let halves = [self.connect(function, early)?, self.connect(function, late)?];
        self.apply(function, &halves)
    }

    pub(crate) fn cast(&mut self, value: &Datum, dtype: DType) -> Outcome<Datum> {
        match value {
            Datum::Tensor(_) => {
                self.draft_named(self.operator_named("cast")?, std::slice::from_ref(value), vec![(0, dtype.into())])
            }
            Datum::Float(number) => Ok(Scalar::from(number.cast(dtype)).into()),
            _ => Ok(value.scalar(None)?.cast(dtype)?.into()),
        }
    }

    /// `==`: numbers by value, lists item by item, and anything else, tensors too, by identity.
    pub(crate) fn equal(&mut self, left: &Datum, right: &Datum) -> Outcome<Datum> {
        let is_number =
            |it: &Datum| matches!(it, Datum::Index(_) | Datum::Float(_) | Datum::Scalar(_) | Datum::Bool(_));
        match (left, right) {
            (Datum::Bool(a), Datum::Bool(b)) => Ok((a == b).into()),
            (Datum::Index(a), Datum::Index(b)) if a == b => Ok(true.into()),
            (Datum::List(a), Datum::List(b)) if a == b && a.iter().all(|it| matches!(it, Datum::Index(_))) => {
                Ok(true.into())
            }
            (Datum::List(left), Datum::List(right)) if left.len() == right.len() => {
                let pairs =
                    left.iter().zip(right.iter()).map(|(a, b)| self.equal(a, b)).collect::<Outcome<Vec<_>>>()?;
                self.connect(Function::And, &pairs)
            }
            _ if is_number(left) && is_number(right) => self.apply(Function::Equal, &[left.clone(), right.clone()]),
            _ => Ok((left == right).into()),
        }
    }

    /// Whether a condition can hold. If that depends on the symbols, it becomes a guard of the program.
    pub(crate) fn assume(&mut self, condition: &Datum) -> Outcome<bool> {
        let Datum::Scalar(scalar) = condition else { return Ok(condition.holds()?) };
        let guards = guards_of(scalar)?;
        ensure!(self.region != "global", "a global cannot depend on symbols");
        guards.into_iter().try_for_each(|guard| self.add_guard(guard)).map(|()| true)
    }

    /// The same for a condition whose failure would be no error, but would give the model another meaning.
    pub(crate) fn guess(&mut self, condition: &Datum) -> Outcome<bool> {
        match condition {
            Datum::Scalar(scalar) if !self.can_guard() && !self.takes_guess(&guards_of(scalar)?) => Ok(false),
            _ => self.assume(condition),
        }
    }

    /// The same for a condition that a definition can do without. If typing is cautious or unguarded, it holds only if
    /// it is known.
    pub(crate) fn hope(&mut self, condition: &Datum) -> Outcome<bool> {
        if !self.can_guard() {
            return Ok(condition.holds()?);
        }
        if self.staging.assumptions.is_cautious {
            // An op cannot stand for this definition, since a later expansion would hope again.
            self.staging.reliances += usize::from(matches!(condition, Datum::Scalar(_)));
            return Ok(condition.holds()?);
        }
        let known = self.guards.list.len();
        let holds = self.assume(condition)?;
        self.staging.hopes.extend_from_slice(&self.guards.list[known..]);
        Ok(holds)
    }
}

fn guards_of(condition: &Scalar) -> Outcome<Vec<Guard>> {
    let extent = |it: &Scalar| it.as_index().filter(|index| index.level().is_none()).cloned();
    let comparison = |it: &Scalar| match it.node() {
        Node::Apply(function, sides) if sides.len() == 2 => Some((*function, extent(&sides[0])?, extent(&sides[1])?)),
        _ => None,
    };
    Ok(match (condition.node(), comparison(condition)) {
        (Node::Apply(Function::And, sides), _) => sides.iter().map(guards_of).collect::<Outcome<Vec<_>>>()?.concat(),
        (_, Some((Function::Equal, a, b))) => vec![Guard::Equal(a, b)],
        (_, Some((Function::LessEqual, a, b))) => vec![Guard::AtMost(a, b)],
        (_, Some((Function::Less, a, b))) => vec![Guard::AtMost(a + Expr::ONE, b)],
        _ => bail!("only `==`, `<` and `<=` between extents, joined by `and`, can be assumed"),
    })
}

/// The float type in which a function of bare numbers is worked out, unless they are integers: f64 if that can be
/// done now, and otherwise f32, as for any bare float that reaches run time.
fn bare_float_type(function: Function, arguments: &[Datum]) -> Option<DType> {
    let floats_only = function.arity() == 1 && function.result_type(&[DType::I64]).is_err();
    let is_constant = |it: &Datum| it.scalar(None).is_ok_and(|scalar| scalar.as_number().is_some());
    (floats_only || arguments.iter().any(|it| matches!(it, Datum::Float(_))))
        .then(|| if arguments.iter().all(is_constant) { DType::F64 } else { DType::F32 })
}

/// The commonest cases, which need no scalar expression.
fn quick(function: Function, arguments: &[Datum]) -> Option<Datum> {
    let (a, b) = match arguments {
        [Datum::Bool(truth)] if function == Function::Not => return Some((!truth).into()),
        [Datum::Index(a)] if function == Function::Neg => return Some((-a).into()),
        [Datum::Index(a), Datum::Index(b)] => (a, b),
        _ => return None,
    };
    Some(match (function, a.as_constant().zip(b.as_constant())) {
        (Function::Add, _) => (a + b).into(),
        (Function::Sub, _) => (a - b).into(),
        (Function::Mul, _) => (a * b).into(),
        (Function::Min, _) => a.lesser(b).into(),
        (Function::Max, _) => a.greater(b).into(),
        (Function::Equal, Some((a, b))) => (a == b).into(),
        (Function::Less, Some((a, b))) => (a < b).into(),
        (Function::LessEqual, Some((a, b))) => (a <= b).into(),
        _ => return None,
    })
}
