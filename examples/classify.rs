//! Names the five likeliest classes of a picture, with an ImageNet classifier such as a ResNet.
//!
//! ```sh
//! cargo run -r -p tenon-examples --example classify -- model.onnx cat.jpg labels.txt
//! ```
//!
//! The labels are one to a line. Without them it prints the numbers of the classes.

use image::imageops::FilterType;
use ndarray::{Array4, Axis};
use tenon::{Model, Options};

const SIDE: usize = 224;

/// The mean and the deviation of each colour, as the model saw them in training.
const COLOURS: [(f32, f32); 3] = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, model, picture, labels @ ..] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: classify MODEL PICTURE [LABELS]".into());
    };
    let labels = labels.first().map(std::fs::read_to_string).transpose()?.unwrap_or_default();
    let picture = image::open(picture)?.resize_to_fill(SIDE as u32, SIDE as u32, FilterType::CatmullRom).into_rgb32f();
    let pixels = Array4::from_shape_fn((1, 3, SIDE, SIDE), |(_, colour, y, x)| {
        (picture[(x as u32, y as u32)][colour] - COLOURS[colour].0) / COLOURS[colour].1
    });

    let outputs = Model::load(model, &Options::default())?.run_views(&[pixels.view().into()])?;
    let logits = tenon::to_array::<f32>(&outputs[0]).ok_or("the output must be f32")?;
    let mut ranked: Vec<(usize, f32)> = logits.index_axis(Axis(0), 0).iter().copied().enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let weight = |logit: f32| (logit - ranked[0].1).exp();
    let total: f32 = ranked.iter().map(|&(_, logit)| weight(logit)).sum();
    for &(class, logit) in ranked.iter().take(5) {
        println!("{:5.1}%  {class} {}", 100.0 * weight(logit) / total, labels.lines().nth(class).unwrap_or_default());
    }
    Ok(())
}
