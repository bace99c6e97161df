//! Continues a text with a decoder whose key/value cache is among its inputs and outputs, such as SmolLM2.
//!
//! ```sh
//! cargo run -r -p tenon-examples --example generate -- model.onnx tokenizer.json "The capital of France is"
//! ```
//!
//! The model's first input takes the tokens and its first output has the logits. The others are the cache, in the same
//! order on both sides, with the positions on axis 2.

use std::time::Instant;

use tenon::{Model, Options, Tensor, Type};
use tokenizers::{DecodeOptions, EncodeOptions};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const TOKENS: usize = 64;

fn main() -> Result<()> {
    let [_, model, tokenizer, prompt] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: generate MODEL TOKENIZER PROMPT".into());
    };
    let (model, tokenizer) = (Model::load(model, &Options::default())?, tokenizers::from_file(tokenizer)?);
    let mut tokens: Vec<u32> = tokenizer.encode(prompt.as_str(), &EncodeOptions::default()).wait()?[0].ids().into();
    let mut cache: Vec<Tensor> = model.inputs()[1..].iter().map(|(_, ty)| empty_cache(ty)).collect::<Result<_>>()?;

    let (start, mut seen) = (Instant::now(), 0);
    for _ in 0..TOKENS {
        let new: Vec<i64> = tokens[seen..].iter().map(|&token| token.into()).collect();
        let ids = Tensor::from_slice(&[1, new.len()], &new)?;
        cache = model.run(&Vec::from_iter([&ids].into_iter().chain(&cache)))?;
        seen = tokens.len();
        tokens.push(likeliest(&cache.remove(0))?);
    }
    println!("{}", tokenizer.decode(&tokens, &DecodeOptions::default())?);
    eprintln!("{TOKENS} tokens in {:.2?}; compilations: {}", start.elapsed(), model.compilations());
    Ok(())
}

/// A cache of one batch entry and no positions.
fn empty_cache(ty: &Type) -> Result<Tensor> {
    let extent = |(axis, extent): (usize, &tenon::ir::Expr)| {
        extent.as_constant().map_or(usize::from(axis != 2), |it| it as usize)
    };
    Ok(Tensor::from_numbers(ty.dtype, ty.shape.iter().enumerate().map(extent).collect(), [])?)
}

/// The token with the greatest logit at the last position.
fn likeliest(logits: &Tensor) -> Result<u32> {
    let (all, width) = (logits.elements::<f32>().ok_or("the logits must be f32")?, logits.shape().last().unwrap_or(&1));
    let last = all.rchunks(*width.max(&1)).next().unwrap_or_default();
    Ok((0..last.len()).max_by(|&a, &b| last[a].total_cmp(&last[b])).ok_or("the prompt is empty")? as u32)
}
