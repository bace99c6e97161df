//! The published MiniLM sentence encoder. These tests are ignored unless asked for, since they need its file:
//! `TENON_MINILM=model.onnx cargo test -- --ignored`, with onnx/model.onnx from huggingface.co/Xenova/all-MiniLM-L6-v2.

use std::path::PathBuf;

use tenon::{Compiler, Model, Options, RunOptions, Source, Tensor};

use crate::support::{assert_close, floats};

fn file() -> PathBuf {
    std::env::var_os("TENON_MINILM").expect("TENON_MINILM must name the model's file").into()
}

#[test]
#[ignore = "needs the model"]
fn one_compilation_serves_every_batch_and_length() {
    let model = Model::load(file(), &Options::default()).unwrap();
    // The first sentence is the same 16 tokens each time, with more or less masked padding, so its encoding is too.
    let first_sentence = |(batch, length): (usize, usize)| {
        let input = |element: fn(i64) -> i64| {
            Tensor::from_slice(&[batch, length], &Vec::from_iter((0..batch * length).map(|n| element(n as i64))))
                .unwrap()
        };
        let inputs = [input(|n| 2000 + 7 * n), input(|n| (n % 128 < 16).into()), input(|_| 0)];
        let output = model.run(&inputs.each_ref()).unwrap().remove(0);
        assert_eq!(output.shape(), [batch, length, 384]);
        [floats(&[16, 384], &output.to_vec().unwrap()[..16 * 384])]
    };
    let [short, long, batched] = [(1, 16), (1, 128), (8, 128)].map(first_sentence);
    assert_close(&long, &short);
    assert_close(&batched, &short);
    assert_eq!(model.compilations(), 1);
}

#[test]
#[ignore = "needs the model"]
#[cfg(feature = "gpu")]
fn the_gpu_takes_few_dispatches_and_one_submission() {
    let inputs = [2000, 1, 0].map(|first: i64| {
        Tensor::from_slice(&[1, 16], &Vec::from_iter((0..16).map(|n| first + first / 1000 * n))).unwrap()
    });
    let expected = Model::load(file(), &Options::default()).unwrap().run(&inputs.each_ref()).unwrap();
    for pipeline in ["gpu", "gpu-discrete"].into_iter().filter(|_| crate::support::has_adapter()) {
        let model = Model::load(file(), &Options { pipeline: Some(pipeline.into()), ..Options::default() }).unwrap();
        assert_close(&model.run(&inputs.each_ref()).unwrap(), &expected);
        let traffic = model.gpu().unwrap().take_traffic();
        assert!(traffic.dispatches <= 60 && traffic.submissions == 1, "{traffic:?}");
    }
}

#[test]
#[ignore = "needs the model"]
fn each_softmax_and_layer_norm_is_one_dispatch_and_shapes_are_none() {
    let compiler = Compiler::new(&Options::default()).unwrap();
    let mut program = compiler.import(&Source::read(&file()).unwrap()).unwrap();
    compiler.optimize(&mut program, RunOptions::default()).unwrap();
    let text = tenon::ir::print(&program).text;
    let dispatches: Vec<&str> =
        text.split("\n%").filter(|statement| statement.lines().next().unwrap().ends_with("= dispatch {")).collect();
    let count = |test: &dyn Fn(&str) -> bool| dispatches.iter().filter(|dispatch| test(dispatch)).count();
    assert_eq!(count(&|it| it.matches("= tiles").count() == 1), dispatches.len());
    assert_eq!(count(&|it| it.contains("exp(") || it.contains("max [")), 6);
    assert_eq!(count(&|it| ["max [", "exp(", "1.0 / (sum ["].iter().all(|part| it.contains(part))), 6);
    assert_eq!(count(&|it| it.contains("sqrt(") || it.contains("/ 384.0")), 13);
    assert_eq!(
        count(&|it| it.contains("sqrt(") && it.matches("/ 384.0").count() == 2 && it.matches("= tensor").count() >= 3),
        13
    );
    assert_eq!(count(&|it| it.contains("tiles i64")), 0);
}
