//! Changing what Tenon does with text files alone.

use tenon::arrays;

use crate::support::{Folder, assert_close, assert_contains, files_below, floats, optimized};

#[test]
fn a_rule_file_adds_an_operator_to_both_targets() {
    let folder = Folder::with_examples();
    let expected = floats(&[4], &[-1.0_f32, 0.0, 1.0, 2.0].map(|x| x / (1.0 + (-2.0 * x).exp())));
    folder.tenon("run examples/new-operator/model.tenon").fails_with("no operator or function `example.Swish`");
    for target in ["cpu", "reference"] {
        let files = "examples/new-operator/model.tenon --patterns examples/new-operator/swish.pat";
        folder.tenon(&format!("run {files} --target {target} --output y.npz")).succeeds();
        assert_close(&[arrays::read(&folder.path("y.npz")).unwrap().remove(0).1], std::slice::from_ref(&expected));
    }
}

#[test]
fn a_rule_file_adds_a_rewrite() {
    let (folder, command) = (Folder::with_examples(), "opt examples/new-rule/model.tenon --stop-after simplify");
    assert_contains(&folder.tenon(command).succeeds(), "relu(");
    let rewritten = folder.tenon(&format!("{command} --patterns examples/new-rule/relu.pat")).succeeds();
    assert!(rewritten.contains("sigmoid(") && !rewritten.contains("relu("), "{rewritten}");
}

#[test]
fn a_pipeline_switches_a_stock_rule_off() {
    let (folder, command) = (Folder::with_examples(), "opt examples/disable-rule/model.tenon");
    assert_contains(&folder.tenon(command).succeeds(), "* 0.125 ");
    assert_contains(
        &folder.tenon(&format!("{command} --pipeline examples/disable-rule/pipeline.toml")).succeeds(),
        "/ 8.0 ",
    );
}

#[test]
fn a_renamed_copy_of_a_definition_gives_the_same_dispatches() {
    let (folder, stock) = (Folder::new(), std::fs::read_to_string("patterns/ops/linear.pat").unwrap());
    let options = folder.with_rules(&stock.replace("\nop ", "\nop my_"));
    let inputs = "input \"x\" %x: f32[$n, 8, 6, 6]\n%w = f32(tensor [a < 80, b < 8, c < 3, d < 3] a - b * c + d)\n";
    let uses = ["conv(%x, abs(%w); strides = [1, 1], dilations = [1, 1])", "matmul(%x, reshape(abs(%w), [6, 960]))"];
    for call in uses {
        let compile = |prefix: &str| {
            optimized(&format!("{inputs}%y = relu({prefix}{call})\noutput \"y\" %y"), &options, None).unwrap()
        };
        assert_contains(&compile("my_"), "microkernel(\"matrix\"");
        assert_eq!(compile("my_"), compile(""));
    }
}

#[test]
fn a_definition_that_reads_out_of_range_gives_exit_1() {
    let folder = Folder::new();
    folder.write("shift.pat", "op shift(x: T[n]) = tensor [i < n] x[i + 1]");
    folder.write("model.tenon", "tenon 1\ninput \"x\" %x: f32[$n]\n%y = shift(%x)\noutput \"y\" %y");
    arrays::write(&folder.path("x.npz"), &[("x".into(), floats(&[64], &[1.0; 64]))]).unwrap();
    for target in ["cpu", "reference"] {
        folder
            .tenon(&format!("run model.tenon --patterns shift.pat --inputs x.npz --target {target}"))
            .fails_with("out of range");
    }
}

#[test]
fn the_stock_files_can_be_replaced_from_disk() {
    let folder = Folder::with_examples();
    for file in [files_below("patterns", ".pat"), files_below("pipelines", ".toml")].concat() {
        let text = std::fs::read_to_string(&file)
            .unwrap()
            .replace("op relu(x) = map(x, e -> max(e, 0))", "op relu(x) = map(x, e -> max(e, 7))");
        folder.write(std::path::Path::new("stock").join(file), text);
    }
    // Files from disk are checked whole, so this also shows that no stock definition has an error.
    assert_contains(&folder.tenon("opt examples/new-rule/model.tenon --stock stock").succeeds(), ", 7.0)");
}

/// The scalar functions, such as `Add` and `Sqrt`, are the core's own, and so are a few other words.
#[test]
fn no_rust_outside_tests_names_an_onnx_operator() {
    let definitions: String =
        files_below("patterns/onnx", ".pat").iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let operators: Vec<&str> =
        definitions.lines().filter_map(|line| Some(line.strip_prefix("op onnx.")?.split_once('(')?.0)).collect();
    assert!(operators.contains(&"Softmax"));
    for file in ["src", "engine", "targets"].iter().flat_map(|folder| files_below(folder, ".rs")) {
        let text = std::fs::read_to_string(&file).unwrap();
        for operator in &operators {
            let named = text.contains(&format!("\"{operator}\"")) || text.contains(&format!("onnx.{operator}"));
            assert!(!named, "{} names {operator}", file.display());
        }
    }
}
