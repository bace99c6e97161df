//! Scores how close in meaning some sentences are to the first, with a BERT encoder such as all-MiniLM-L6-v2.
//!
//! ```sh
//! cargo run -r -p tenon-examples --example similarity -- model.onnx tokenizer.json "Cats nap" "Kittens sleep"
//! ```

use tenon::{Model, Options, View};
use tokenizers::{EncodeOptions, Tokenizer};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result<()> {
    let [_, model, tokenizer, first, others @ ..] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: similarity MODEL TOKENIZER SENTENCE...".into());
    };
    let (model, tokenizer) = (Model::load(model, &Options::default())?, tokenizers::from_file(tokenizer)?);
    let wanted = embed(&model, &tokenizer, first)?;
    for sentence in others {
        let score: f32 = embed(&model, &tokenizer, sentence)?.iter().zip(&wanted).map(|(a, b)| a * b).sum();
        println!("{score:6.3}  {sentence}");
    }
    Ok(())
}

/// The mean of the tokens' vectors, scaled to a length of one.
fn embed(model: &Model, tokenizer: &Tokenizer, sentence: &str) -> Result<Vec<f32>> {
    let encoding = tokenizer.encode(sentence, &EncodeOptions::default()).wait()?.remove(0);
    // A tokenizer may pad to a fixed length, with the token 0.
    let ids: Vec<i64> = encoding.ids().iter().filter(|&&id| id != 0).map(|&id| id.into()).collect();
    let (shape, mask, types) = ([1, ids.len()], vec![1; ids.len()], vec![0; ids.len()]);
    let named = [("input_ids", &ids), ("attention_mask", &mask), ("token_type_ids", &types)];
    let outputs = model.run_views(&model.arrange(named.map(|(name, values)| (name, View::new(&shape, values))))?)?;

    let vectors = outputs[0].elements::<f32>().ok_or("the output must be f32")?;
    let width = vectors.len() / ids.len();
    let sum: Vec<f32> = (0..width).map(|column| vectors[column..].iter().step_by(width).sum()).collect();
    let length = sum.iter().map(|x| x * x).sum::<f32>().sqrt();
    Ok(sum.iter().map(|x| x / length).collect())
}
