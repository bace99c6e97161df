//! The kinds of data that a rule is tried on.

use fastrand::Rng;
use tenon_ir::{Bindings, Number, Program, Result, Tensor, Type};

/// How to make an element from a number between -1 and 1.
pub type Kind = fn(f64, &mut Rng) -> f64;

/// Plain ones come first, since they make the clearest counterexamples.
pub const KINDS: [Kind; 11] = [
    |it, _| 4.0 * it,
    |it, _| -0.01 - 4.0 * it.abs(),
    |it, _| 0.01 + it.abs(),
    |it, rng| [0.0, -0.0, 1.0, it][rng.usize(..4)],
    |it, _| 100.0 * it,
    |it, _| 1000.0 + it,
    |it, _| 1e-3 * it,
    |it, _| 1e-12 * it,
    |it, _| 1e30 * it,
    |it, rng| if rng.usize(..4) == 0 { f64::INFINITY.copysign(it) } else { it },
    |it, rng| if rng.usize(..4) == 0 { f64::NAN } else { it },
];

/// The kind that suits the most operators. A program that fails on it and on those before is of no use.
pub const POSITIVE: usize = 2;

/// Inputs for a program, each of whose symbols is from 1 to 4.
pub fn inputs(program: &Program, kind: Kind, rng: &mut Rng) -> Result<Vec<Tensor>> {
    let mut symbols = Bindings::default();
    program.symbols().into_iter().for_each(|symbol| symbols.set(symbol.name, rng.i64(1..5)));
    let input = |ty: &Type| {
        let shape = symbols.shape(ty)?;
        let element = |_| Number::float(tenon_ir::DType::F64, kind(2.0 * rng.f64() - 1.0, rng));
        let is_truth = ty.dtype == tenon_ir::DType::Bool;
        let elements =
            (0..shape.iter().product()).map(element).map(|it| if is_truth { (it.to_f64() > 0.0).into() } else { it });
        Tensor::from_numbers(ty.dtype, shape, elements)
    };
    program.input_types().map(input).collect()
}

/// Makes each element of the inputs a plain number, as far as they still `fail`.
pub fn simplify(inputs: &mut [Tensor], fail: impl Fn(&[Tensor]) -> bool) -> Result<()> {
    const MAX_ELEMENTS: usize = 64;
    for which in 0..inputs.len() {
        for position in 0..inputs[which].count().min(MAX_ELEMENTS) {
            let old = inputs[which].clone();
            let value = old.get(position).to_f64();
            for plain in [0.0, value.signum(), value.round(), value] {
                let element = |(at, it)| if at == position { Number::float(tenon_ir::DType::F64, plain) } else { it };
                inputs[which] =
                    Tensor::from_numbers(old.dtype(), old.shape().into(), old.numbers().enumerate().map(element))?;
                if fail(inputs) {
                    break;
                }
                inputs[which] = old.clone();
            }
        }
    }
    Ok(())
}
