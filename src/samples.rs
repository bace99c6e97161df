//! Seeded test data, and comparing results.

use std::hash::{Hash, Hasher};

use tenon_ir::{Bindings, Expr, Number, Tensor, Type, suggestion};

use crate::{Error, Result};

/// A tensor that depends only on its name and type: floats between -1 and 1, and integers from 0 to 3, which are safe
/// as indices into all but the smallest tables.
pub fn generate(name: &str, ty: &Type, symbols: &Bindings) -> Result<Tensor> {
    let (shape, mut hasher) = (symbols.shape(ty)?, std::hash::DefaultHasher::new());
    name.hash(&mut hasher);
    let (count, mut rng) =
        (Tensor::byte_size(ty.dtype, &shape)? / ty.dtype.size(), fastrand::Rng::with_seed(hasher.finish()));
    tenon_ir::ensure!(count <= 1 << 30, "`{name}` is {ty}, which is too large to generate");
    let element = |_| match ty.dtype {
        dtype if dtype.is_float() => Number::float(dtype, 2.0 * rng.f64() - 1.0),
        dtype if dtype.is_integer() => Number::integer(dtype, rng.i128(0..4)),
        _ => rng.bool().into(),
    };
    Ok(Tensor::from_numbers(ty.dtype, shape, (0..count).map(element))?)
}

/// Inputs that most models accept: floats as [`generate`] gives them, and every integer 1, which serves as a token, a
/// mask and a divisor. A symbol is 1 unless it is among the `extents`.
pub fn plausible(inputs: &[(String, Type)], extents: &[(String, u32)]) -> Result<Vec<Tensor>> {
    let symbols = Vec::from_iter(inputs.iter().flat_map(|(_, ty)| ty.shape.iter()).flat_map(Expr::symbols));
    let (mut bindings, names) = (Bindings::default(), || symbols.iter().map(|symbol| &*symbol.name));
    // The first value of a symbol is the one that counts.
    for (name, value) in extents.iter().rev() {
        let name = name.trim_start_matches('$').replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        if names().all(|known| known != name) {
            return Err(Error::Input(format!("no input has an extent `{name}`{}", suggestion(&name, names()))));
        }
        bindings.set(name.into(), (*value).into());
    }
    names().for_each(|name| bindings.set(name.into(), 1));
    let input = |(name, ty): &(String, Type)| {
        let noise = generate(name, ty, &bindings)?;
        let ones = std::iter::repeat_n(Number::from(true), noise.count());
        Ok(if ty.dtype.is_float() { noise } else { Tensor::from_numbers(ty.dtype, noise.shape().into(), ones)? })
    };
    inputs.iter().map(input).collect()
}

/// Says where two lists of outputs first differ. A float may be off by `tolerance` times the larger of itself and its
/// tensor's root mean square; with a tolerance of zero it must have the same bits. Any NaN matches any other.
pub fn difference(found: &[Tensor], expected: &[Tensor], tolerance: f64) -> Option<String> {
    if found.len() != expected.len() {
        return Some(format!("there are {} outputs, not {}", found.len(), expected.len()));
    }
    found.iter().zip(expected).enumerate().find_map(|(output, (found, expected))| {
        if found.ty() != expected.ty() {
            return Some(format!("output {output} is {}, not {}", found.ty(), expected.ty()));
        }
        let squares = expected.numbers().map(|it| it.to_f64().powi(2)).filter(|square| square.is_finite());
        let typical = (squares.sum::<f64>() / expected.count() as f64).sqrt();
        let close = |a: f64, b: f64| {
            (a.is_nan() && b.is_nan())
                || (tolerance > 0.0 && b.is_finite() && (a - b).abs() <= tolerance * typical.max(b.abs()))
        };
        let differs = |(a, b): &(Number, Number)| a != b && !(a.dtype().is_float() && close(a.to_f64(), b.to_f64()));
        let (position, (a, b)) = found.numbers().zip(expected.numbers()).enumerate().find(|(_, pair)| differs(pair))?;
        Some(format!("element {position} of output {output} is {a}, not {b}"))
    })
}
