//! Holds a rewritten program to the class of the rule that rewrote it.

use fastrand::Rng;
use tenon_ir::{Bindings, Context, DType, Graph, Halt, Node, Number, OpKind, Program, Tensor};
use tenon_rules::Class;

use crate::samples;

/// How many times the original's error, or its sensitivity to its inputs' last bits, a `real` rule's error may be.
const ERROR_GROWTH: f64 = 32.0;

/// It may also be this many units in the last place of the largest element.
const ROUNDINGS: f64 = 256.0;

/// How often the inputs are disturbed to measure that sensitivity.
const DISTURBANCES: u64 = 3;

/// From this magnitude on, the original may overflow even in f64.
const LARGE: f64 = 16.0;

/// From this magnitude on, another order of operations may overflow where the original does not.
const HUGE: f64 = 1e6;

/// A program before and after a rule, with every operator expanded.
pub struct Sides {
    pub before: Program,
    pub after: Program,
    pub class: Class,
    /// An original that evaluates more scalar nodes than this counts as failing.
    pub max_steps: u64,
}

impl Sides {
    /// The error relative to the largest element, or how the rule breaks its promise; `None` if the original fails.
    pub fn judge(&self, inputs: &[Tensor]) -> Option<Result<f64, String>> {
        let run =
            |program, steps| tenon_reference::run_briefly(program, &Vec::from_iter(inputs), Context::default(), steps);
        let before = run(&self.before, self.max_steps).ok()?;
        let after = match run(&self.after, self.max_steps.saturating_mul(1000)) {
            Ok(after) => after,
            // For such inputs a model is compiled again.
            Err(Halt::Surprised(..)) => return None,
            Err(halt) => return Some(Err(format!("the rewritten program fails: {}", crate::Error::from(halt)))),
        };
        let Some(difference) = samples::difference(&after, &before, 0.0) else { return Some(Ok(0.0)) };
        let error = before.iter().zip(&after).map(|(before, after)| distance(before, after) / largest(before));
        let error = error.filter(|error| error.is_finite()).fold(0.0, f64::max);
        let breach = match self.class {
            // Whether a sum of negative zeros is one depends on its order.
            Class::Exact
                if [&self.before, &self.after].iter().any(|it| has_sum(&it.graph)) && are_equal(&before, &after) =>
            {
                None
            }
            Class::Exact => Some(format!("it is declared exact, but {difference}")),
            Class::Real => {
                self.breach_of_real(inputs, &before, &after).map(|it| format!("it is declared real, but {it}"))
            }
            Class::Approximate => None,
        };
        Some(breach.map_or(Ok(error), Err))
    }

    fn breach_of_real(&self, inputs: &[Tensor], before: &[Tensor], after: &[Tensor]) -> Option<String> {
        let symbols = self.before.bind(&Vec::from_iter(inputs)).ok()?;
        let truths = self.in_f64(inputs, &symbols).unwrap_or_else(|| before.into());
        let nearby =
            Vec::from_iter((0..DISTURBANCES).filter_map(|seed| self.in_f64(&disturbed(inputs, seed), &symbols)));
        let graph = &self.before.graph;
        let constants = graph.order().into_iter().filter_map(|op| match &graph.op(op).kind {
            OpKind::Constant(constant) => Some(&constant.tensor),
            _ => None,
        });
        let floats = || inputs.iter().chain(constants.clone()).filter(|it| it.dtype().is_float()).flat_map(values);
        let magnitude = floats().filter(|it| it.is_finite()).fold(0.0, |most, it| it.abs().max(most));
        let (is_huge, is_finite) = (magnitude >= HUGE, floats().all(f64::is_finite));
        before.iter().zip(after).zip(&truths).enumerate().find_map(|(output, ((before, after), truth))| {
            let sensitivity = nearby.iter().map(|it| distance(&it[output], truth)).fold(0.0, f64::max);
            // The rule's own constants are only as good as an f32.
            let unit = epsilon(before.dtype()).min(ROUNDINGS.recip() / 16.0).max(epsilon(DType::F32));
            let floor = if before.dtype().is_float() {
                ROUNDINGS * unit * largest(truth) + smallest(before.dtype())
            } else {
                0.0
            };
            // The truth has rounding errors too.
            let floor = floor + ERROR_GROWTH * ROUNDINGS * f64::EPSILON;
            let allowed = floor + ERROR_GROWTH * distance(before, truth).max(sensitivity);
            let may_overflow = is_huge || !is_finite || before.dtype().bits() < 32;
            let breaks = |(old, new, truth): (f64, f64, f64)| match (old.is_finite(), new.is_finite()) {
                (false, is_number) => is_number && !truth.is_finite() && magnitude < LARGE,
                (true, false) => truth.is_finite() && !may_overflow,
                (true, true) => !is_huge && (new - truth).abs() > allowed,
            };
            let position =
                values(before).zip(values(after)).zip(values(truth)).position(|((a, b), c)| breaks((a, b, c)))?;
            Some(format!(
                "element {position} of output {output} is {}, not {}",
                after.get(position),
                before.get(position)
            ))
        })
    }

    fn in_f64(&self, inputs: &[Tensor], symbols: &Bindings) -> Option<Vec<Tensor>> {
        tenon_reference::run_in_f64(&self.before, &Vec::from_iter(inputs), symbols, self.max_steps).ok()
    }
}

fn has_sum(graph: &Graph) -> bool {
    graph.order().into_iter().any(|op| match &graph.op(op).kind {
        OpKind::Structured(op) => {
            let mut found = false;
            op.body.walk(&mut |part| {
                found |= matches!(part.node(), Node::Reduce(it) if it.combiner == tenon_ir::Function::Add)
            });
            found
        }
        other => other.region().is_some_and(|region| has_sum(region)),
    })
}

/// Whether they differ in nothing but the signs of zeros.
fn are_equal(a: &[Tensor], b: &[Tensor]) -> bool {
    let same = |(a, b): (Number, Number)| {
        a == b || [a, b].iter().all(|it| it.to_f64() == 0.0) || [a, b].iter().all(|it| it.to_f64().is_nan())
    };
    a.iter().zip(b).all(|(a, b)| a.numbers().zip(b.numbers()).all(same))
}

/// The inputs as f64, each float moved by up to a unit in its last place.
fn disturbed(inputs: &[Tensor], seed: u64) -> Vec<Tensor> {
    let mut rng = Rng::with_seed(seed);
    let disturb = |input: &Tensor| {
        let moved = |it: f64| Number::float(DType::F64, it * (1.0 + epsilon(input.dtype()) * (2.0 * rng.f64() - 1.0)));
        let moved = input
            .dtype()
            .is_float()
            .then(|| Tensor::from_numbers(DType::F64, input.shape().into(), values(input).map(moved)));
        moved.and_then(Result::ok).unwrap_or_else(|| input.clone())
    };
    inputs.iter().map(disturb).collect()
}

fn values(tensor: &Tensor) -> impl Iterator<Item = f64> {
    tensor.numbers().map(Number::to_f64)
}

/// The greatest difference between elements that are both finite.
fn distance(a: &Tensor, b: &Tensor) -> f64 {
    values(a).zip(values(b)).map(|(a, b)| (a - b).abs()).filter(|it| it.is_finite()).fold(0.0, f64::max)
}

fn largest(tensor: &Tensor) -> f64 {
    values(tensor).map(f64::abs).filter(|it| it.is_finite()).fold(0.0, f64::max)
}

/// The gap between one and the next float.
fn epsilon(dtype: DType) -> f64 {
    Number::from_bits(dtype, Number::integer(dtype, 1).to_bits() + 1).to_f64() - 1.0
}

/// The least float that has full precision.
fn smallest(dtype: DType) -> f64 {
    Number::from_bits(dtype, 1).to_f64() / epsilon(dtype)
}
