//! Once a model has loaded, nothing that is done to its files changes an answer or ends the process.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use tenon::{Model, Options, Tensor, arrays};

use crate::onnx_builder::Graph;
use crate::support::{Folder, assert_error, both_targets, noise};

/// Enough f32 for a file to be mapped.
const LENGTH: usize = 1 << 19;

/// Overwrites the middle of a file, and leaves its size and its time as they were.
fn edit(path: &Path) {
    let mut file = File::options().write(true).open(path).unwrap();
    let before = file.metadata().unwrap();
    file.seek(SeekFrom::Start(4096)).unwrap();
    file.write_all(&vec![1; before.len() as usize - 8192]).unwrap();
    file.set_modified(before.modified().unwrap()).unwrap();
}

fn truncate(path: &Path) {
    fs::write(path, "").unwrap();
}

fn replace(path: &Path) {
    fs::remove_file(path).unwrap();
    fs::write(path, "another file").unwrap();
}

fn every_target() -> Vec<Options> {
    let targets = both_targets().into_iter();
    #[cfg(feature = "gpu")]
    let targets = targets.chain(
        crate::support::has_adapter().then(|| Options { target: Some(tenon::Target::Gpu), ..Options::default() }),
    );
    targets.collect()
}

#[test]
fn answers_outlast_the_files() {
    let (folder, at) = (Folder::new(), Tensor::from_slice(&[2], &[5000_i64, 400_000]).unwrap());
    let (table, other) = (noise("table", &[LENGTH]), noise("other", &[LENGTH]));
    // One weight is read by each run, and the other only by a global.
    let nodes = ["a Gather table at", "e Exp other", "b Gather e at", "y Add a b"];
    let graph = nodes.into_iter().fold(Graph::default().typed_input("at", 7, &["n"]), Graph::node);
    let write = || {
        folder.write("whole.onnx", graph.clone().weight("table", &table).weight("other", &other).model(13));
        let apart = graph.clone().external("table", LENGTH as i64, "data", 0);
        folder.write("apart.onnx", apart.external("other", LENGTH as i64, "data", 4 * LENGTH).model(13));
        folder.write("data", [&table.data()[..], other.data()].concat());
        let text = format!(
            "tenon 1\ninput \"at\" %at: i64[$n]\n%w = weight(f32, [{LENGTH}], \"w\")\n\
             %view = global {{\n%v = reshape(%w, [1, {LENGTH}])\nyield %v\n}}\n\
             %y = gather(%view, %at; axis = 1)\noutput \"y\" %y"
        );
        folder.write("text.tenon", text);
        arrays::write(&folder.path("text.tenon.safetensors"), &[("w".into(), table.clone())]).unwrap();
    };
    let files = [("whole.onnx", "whole.onnx"), ("apart.onnx", "data"), ("text.tenon", "text.tenon.safetensors")];
    for options in every_target() {
        write();
        for (model, weights) in files {
            let model = Model::load(folder.path(model), &options).unwrap();
            let expected = model.run(&[&at]).unwrap();
            for harm in [edit, truncate, replace] {
                harm(&folder.path(weights));
                assert_eq!(model.run(&[&at]).unwrap(), expected, "{weights} on {:?}", options.target);
            }
        }
    }
}

#[test]
fn a_later_variant_has_the_weights_that_were_loaded_or_is_refused() {
    // The axes are needed to type the model, so nothing is compiled before it runs.
    let graph = Graph::default().typed_input("axes", 7, &["1"]).weight("w", &noise("w", &[512, LENGTH / 512]));
    let (folder, bytes) = (Folder::new(), graph.node("y ReduceSum w axes keepdims=0").model(13));
    let (options, axes) = (Options::default(), [0_i64, 1].map(|axis| Tensor::from_slice(&[1], &[axis]).unwrap()));
    let expected = Model::from_bytes(bytes.clone(), &options).unwrap().run(&[&axes[1]]).unwrap();
    let harmed = |harm: fn(&Path)| {
        let path = folder.write("model.onnx", &bytes);
        let model = Model::load(&path, &options).unwrap();
        harm(&path);
        model
    };
    assert_eq!(harmed(replace).run(&[&axes[1]]).unwrap(), expected);
    assert_error(harmed(truncate).run(&[&axes[1]]), "model.onnx has changed since the model was loaded");
    let model = harmed(edit);
    assert_error(model.run(&[&axes[1]]), "model.onnx has changed since the model was loaded");
    folder.write("model.onnx", &bytes);
    assert_eq!(model.run(&[&axes[1]]).unwrap(), expected);
}

#[test]
fn a_variant_that_shares_the_globals_needs_no_file() {
    let graph = Graph::default().input("a", &["m", "512"]).input("b", &["n", "512"]);
    let bytes = graph.weight("w", &noise("w", &[512, LENGTH / 512])).node("x Add a b").node("y MatMul x w").model(13);
    let (folder, inputs) = (Folder::new(), [noise("a", &[9, 512]), noise("b", &[1, 512])]);
    let model = Model::load(folder.write("model.onnx", &bytes), &Options::default()).unwrap();
    truncate(&folder.path("model.onnx"));
    let expected = Model::from_bytes(bytes, &Options::default()).unwrap().run(&inputs.each_ref()).unwrap();
    assert_eq!(model.run(&inputs.each_ref()).unwrap(), expected);
}
