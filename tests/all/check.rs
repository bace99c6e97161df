//! `tenon check`: wrong rules are refuted, right ones pass, and nothing else is called either.

use std::path::PathBuf;

use tenon::check::{Finding, subjects};
use tenon::{Compiler, Options, golden};

use crate::support::{Folder, assert_contains, assert_error};

fn findings(path: impl Into<PathBuf>) -> Vec<(String, Finding)> {
    let (paths, options) = ([path.into()], Options::default());
    let files = golden::find_near(&paths).unwrap();
    let check = |it: tenon::check::Subject| (it.rule.clone(), it.check(&options, &files).unwrap());
    subjects(&paths, &options).unwrap().into_iter().map(check).collect()
}

#[test]
fn each_wrong_rule_is_refuted_by_a_small_golden_file_that_fails() {
    let (folder, path) = (Folder::new(), std::fs::canonicalize("tests/rules/wrong.pat").unwrap());
    let found = findings(path);
    assert_eq!(found.len(), 24);
    for (rule, finding) in found {
        let Finding::Refuted { reason, golden } = finding else { panic!("`{rule}`: {finding:?}") };
        assert!(golden.lines().filter(|line| line.starts_with('%')).count() <= 12, "{golden}");
        let failure = golden::check(&folder.write("found.golden", &golden), &Options::default(), true);
        let expected = reason.lines().next().unwrap().replace("it keeps firing on its own result", "keep firing");
        assert_error(failure, &expected);
    }
}

#[test]
fn each_corrected_twin_passes() {
    let found = findings("tests/rules/corrected.pat");
    assert_eq!(found.len(), 24);
    for (rule, finding) in found {
        assert!(matches!(finding, Finding::Passed { instances: 20.., .. }), "`{rule}`: {finding:?}");
    }
}

#[test]
fn some_mistakes_do_not_even_load() {
    let folder = Folder::new();
    for (rule, message) in [
        ("onnx.Gelu(x; ..) => onnx.Gelux(x)", "did you mean `onnx.Gelu`"),
        ("onnx.Gleu(x; ..) => x", "did you mean `onnx.Gelu`"),
        ("onnx.Sub(x, onnx.ReduceMean(x, -1)) => x", "leaves out the attribute `keepdims`"),
        ("onnx.Gemm(a, b; ..) => onnx.MatMul(a, b)", "leaves out the operand `c`"),
    ] {
        assert_error(Compiler::new(&folder.with_rules(&format!("rule wrong: real {rule}"))), message);
    }
}

#[test]
fn zero_padding_joins_a_max_pool_only_after_a_relu() {
    let rule = |x: &str| {
        format!(
            "rule pad_into_pool: real
              onnx.MaxPool(onnx.Pad({x}, amounts, none, none; mode = \"constant\");
                kernel_shape = [3, 3], pads = none, strides, dilations = none, ceil_mode = 0, auto_pad = \"NOTSET\", ..)
              if contents(amounts) == [0, 0, 1, 1, 0, 0, 1, 1]
              => onnx.MaxPool(x; kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides)"
        )
    };
    let folder = Folder::new();
    folder.write("any.pat", rule("x"));
    folder.write("relu.pat", rule("x @ onnx.Relu(_)"));
    folder.tenon("check any.pat").fails_with("is -1.0, not 0.0");
    assert_contains(&folder.tenon("check relu.pat").succeeds(), "passed     pad_into_pool");
}

#[test]
fn a_rule_without_instances_falls_back_on_a_golden_file_in_which_it_fires() {
    let folder = Folder::new();
    folder.write("rare.pat", "rule rare: exact abs(y @ abs(x)) if count(x) == 97 * 89 => y");
    let golden = |size: usize| {
        let program = format!("input \"x\" %x: f32[{size}]\n%y = abs(abs(%x))\noutput \"y\" %y");
        folder.write(
            "rare.golden",
            format!("patterns = [\"rare.pat\"]\nrules = [\"rare\"]\n--- input\ntenon 1\n{program}"),
        );
        folder.tenon("test rare.golden --bless").succeeds();
    };
    golden(5);
    folder.tenon("check rare.pat").fails_with("UNCHECKED  rare");
    golden(97 * 89);
    assert_contains(&folder.tenon("check rare.pat").succeeds(), "0 passed, 1 unchecked");
}

#[test]
fn a_rule_is_shadowed_only_if_an_earlier_one_always_wins() {
    let folder = Folder::new();
    let [general, special] =
        ["general: exact abs(y @ abs(_)) => y", "special: exact abs(y @ abs(x)) if rank(x) == 2 => y"];
    folder.write("hidden.pat", format!("rule {general}\nrule {special}"));
    folder.write("fine.pat", format!("rule {special}\nrule {general}"));
    folder.tenon("check hidden.pat").fails_with("SHADOWED   special (hidden.pat): `general`");
    assert_contains(&folder.tenon("check fine.pat").succeeds(), "2 passed");
}

#[test]
fn a_rule_on_core_ops_is_checked_on_whole_programs() {
    let folder = Folder::new();
    let rule = |new: &str| format!("rule flip: exact v @ (tensor [..] max(e, 0)) => with_part(v, body(v), {new})");
    folder.write("wrong.pat", rule("abs(e)"));
    folder.write("right.pat", rule("max(max(e, 0), -1)"));
    folder.tenon("check wrong.pat").fails_with("REFUTED    flip");
    assert_contains(&folder.tenon("check right.pat").succeeds(), "1 passed");
}

#[test]
fn the_rules_of_the_examples_hold() {
    let unchecked = |(rule, finding): (String, Finding)| match finding {
        Finding::Passed { .. } => None,
        Finding::Unchecked(Some(_)) => Some(rule),
        _ => panic!("`{rule}`: {finding:?}"),
    };
    assert_eq!(Vec::from_iter(findings("examples").into_iter().filter_map(unchecked)), ["fuse_attention"]);
}
