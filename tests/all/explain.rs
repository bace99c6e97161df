//! `tenon explain` and `tenon verify`, and what a pipeline selects and expects.

use crate::onnx_builder::Graph;
use crate::support::{Folder, assert_contains, floats};

/// Three layers whose nodes are called `layer0/scale`, `layer0/erf` and so on, and then `y`.
fn with_model() -> Folder {
    let mut graph =
        Graph::default().input("layer0/in", &["n", "4"]).weight("root", &floats(&[], &[std::f32::consts::SQRT_2]));
    for layer in 0..3 {
        graph = graph
            .node(&format!("layer{layer}/scale Div layer{layer}/in root"))
            .node(&format!("layer{layer}/erf Erf layer{layer}/scale"))
            .node(&format!("layer{layer}/mean ReduceMean layer{layer}/erf axes=-1,"))
            .node(&format!("layer{}/in Sub layer{layer}/erf layer{layer}/mean", layer + 1));
    }
    let folder = Folder::new();
    folder.write("model.onnx", graph.node("y Neg layer3/in").model(11));
    folder
}

#[test]
fn a_near_miss_names_its_line_and_what_was_found() {
    let folder = with_model();
    for (rule, expected) in [
        (
            "onnx.Erf(onnx.Div(x,\n 1.414)) => x",
            "expected `1.414`, but found a tensor that holds 1.4142135\n --> it.pat:2:2",
        ),
        ("onnx.Erf(onnx.Mul(x, _)) => x", "expected `onnx.Mul(x, _)`, but found `onnx.Div`"),
        ("onnx.Sub(x, onnx.ReduceMean(x, -1; keepdims = 0, ..)) => x", "expected `0`, but found 1"),
        ("onnx.Erf(x) if rank(x) == 2 and use_count(x) > 1 => x", "`use_count(x)` is 1"),
        ("v @ onnx.Erf(x) for u in users(v) if name(u) == \"onnx.Neg\" => x", "`name(u)` is \"onnx.Sub\""),
        ("v @ onnx.Erf(x) => tile(v, [])", "refused: "),
        ("onnx.Erf(x) => onnx.Erf(x)", "this would change nothing"),
    ] {
        folder.write("it.pat", format!("rule it: real {rule}"));
        let text = folder.tenon("explain model.onnx --patterns it.pat --rule it").succeeds();
        assert!(
            text.starts_with("`it` did not fire\n\n3 near misses at `layer") && text.lines().count() < 12,
            "{text}"
        );
        assert_contains(&text, expected);
    }
}

#[test]
fn explain_lists_firings_rivals_and_absent_roots() {
    let folder = with_model();
    folder.write("it.pat", "rule first: real onnx.Neg(x) => -x\nrule second: real onnx.Neg(x) => 0 - x\nrule none_such: real onnx.Cos(x) => x");
    let explain = |more: &str| folder.tenon(&format!("explain model.onnx --patterns it.pat {more}"));
    assert_contains(&explain("--rule first").succeeds(), "fired 1 time in step `rewrite-onnx`:\n  at `y`");
    assert_contains(&explain("--rule second").succeeds(), "it matches, but `first` comes first");
    assert_contains(&explain("--rule none_such").succeeds(), "It starts from `onnx.Cos`, and it met none");
    explain("--rule frist").fails_with("did you mean `first`");
    explain("--rule first --node layer1/erff").fails_with("did you mean `layer1/erf`");
    let warnings = folder.tenon("opt model.onnx --patterns it.pat").succeeds();
    assert_eq!(
        ["first", "second", "none_such"].map(|it| warnings.contains(&format!("`{it}` never fired"))),
        [false, true, true]
    );
}

#[test]
fn a_fact_is_followed_to_what_decides_it() {
    let folder = with_model();
    folder.write(
        "it.pat",
        "fact is_early(v) = name(v) == \"input\" or name(v) != \"onnx.Sub\" and is_early(inputs(v)[0])",
    );
    let explain = |node: &str| {
        folder.tenon(&format!("explain model.onnx --patterns it.pat --fact is_early --node {node}")).succeeds()
    };
    assert_contains(&explain("layer0/erf"), "`is_early` is true for onnx.Erf");
    assert_contains(&explain("layer0/erf"), "      `name(v) == \"input\"` is true  (it.pat:1)");
    assert_contains(&explain("layer1/scale"), "`name(v) != \"onnx.Sub\"` is false");
}

#[test]
fn verify_finds_the_one_application_at_fault() {
    let folder = with_model();
    assert_contains(&folder.tenon("verify model.onnx --dim n=5").succeeds(), "the outputs agree");
    // It is right but for the layer whose operand comes from the first.
    folder.write(
        "it.pat",
        "rule it: real onnx.Erf(x) => if len(upstream(x, u -> true)) in range(6, 12) then tanh(x) else erf(x)",
    );
    for target in ["cpu", "reference"] {
        let outcome = folder.tenon(&format!("verify model.onnx --dim n=5 --patterns it.pat --target {target}"));
        outcome.fails_with("at fault: rule `it` at `layer1/erf`, in step `rewrite-onnx`");
    }
    folder.tenon("verify model.onnx --dim n=5 --patterns it.pat --tolerance 10").succeeds();
}

#[test]
fn a_step_is_limited_to_some_nodes_and_held_to_its_counts() {
    let folder = with_model();
    folder.write("it.pat", "rule it: real onnx.Erf(x) => erf(x)");
    let with = |keys: &str, command: &str| {
        let step = "[[step]]\nname = \"mine\"\npatterns = [\"it.pat\"]\nafter = \"rewrite-onnx\"";
        folder.write("it.toml", format!("extends = \"cpu\"\n{step}\n{keys}"));
        folder.tenon(&format!("{command} model.onnx --pipeline it.toml"))
    };
    with("only = [\"layer?/erf\"]\nexcept = [\"layer1/*\"]\nmatches.it = 2\noperators = { \"onnx.Erf\" = 1 }", "opt")
        .succeeds();
    let text = with("except = [\"layer1/*\"]", "explain --rule it").succeeds();
    assert_contains(&text, "1 near miss at `layer1/erf`\nit matches, but the step does not select the node");
    with("matches.it = 2", "opt").fails_with("expects 2 matches of `it`, but there are 3");
    with("matches.it = 3", "bench --seconds 0 --fetch layer0/erf").succeeds();
    with("only = [\"layer0/*\"]\noperators = { \"onnx.Erf\" = 0 }", "opt").fails_with("leaves 2, such as `layer1/erf`");
    with("only = [\"layer7/erf\"]", "opt").fails_with("matches the name of no node or module; did you mean");
    with("operators = { \"onnx.Erff\" = 0 }", "opt").fails_with("did you mean `onnx.Erf`");
    with("matches.itt = 3", "opt").fails_with("did you mean `it`");
}
