//! Generates 64 tokens with a decoder whose key/value cache is among its inputs and outputs, such as SmolLM2.
//!
//! ```sh
//! cargo run --release --example generate -- model.onnx 504 3575 282 4649 314
//! ```
//!
//! The arguments after the model are the prompt's token ids. The model's first input takes them and its first output
//! has the logits; the others are the cache, in the same order on both sides, with the positions on axis 2.

use std::error::Error;
use std::time::Instant;

use tenon::{Model, Options, Tensor, Type};

const TOKENS: usize = 64;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("usage: generate MODEL TOKEN...")?;
    let mut new: Vec<i64> = arguments.map(|token| token.parse()).collect::<Result<_, _>>()?;
    let model = Model::load(path, &Options::default())?;
    let mut cache: Vec<Tensor> = model.inputs()[1..].iter().map(|(_, ty)| empty_cache(ty)).collect::<Result<_, _>>()?;

    let start = Instant::now();
    for _ in 0..TOKENS {
        let ids = Tensor::from_slice(&[1, new.len()], &new)?;
        let inputs: Vec<&Tensor> = [&ids].into_iter().chain(&cache).collect();
        cache = model.run(&inputs)?;
        new = vec![likeliest(&cache.remove(0))?];
        print!("{} ", new[0]);
    }
    println!("\n{TOKENS} tokens in {:.2?}; compilations: {}", start.elapsed(), model.compilations());
    Ok(())
}

/// A cache of one batch entry and no positions.
fn empty_cache(ty: &Type) -> Result<Tensor, tenon::ir::Error> {
    let extent = |(axis, extent): (usize, &tenon::ir::Expr)| {
        extent.as_constant().map_or(usize::from(axis != 2), |it| it as usize)
    };
    Tensor::from_numbers(ty.dtype, ty.shape.iter().enumerate().map(extent).collect(), [])
}

/// The token with the greatest logit at the last position.
fn likeliest(logits: &Tensor) -> Result<i64, Box<dyn Error>> {
    let (all, width) = (logits.to_vec::<f32>().ok_or("the logits must be f32")?, logits.shape().last().unwrap_or(&1));
    let last = all.rchunks(*width.max(&1)).next().unwrap_or_default();
    Ok((0..last.len()).max_by(|&a, &b| last[a].total_cmp(&last[b])).ok_or("the prompt is empty")? as i64)
}
