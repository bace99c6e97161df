//! `tenon opt --emit onnx`. tests/export.py has ONNX's checker and ONNX Runtime judge many more models.

use tenon::{Model, Options, Tensor};

use crate::onnx_builder::{Graph, Message};
use crate::support::{Folder, Outcome, assert_close, assert_contains, floats, noise};

fn export(folder: &Folder, model: Vec<u8>, rules: &str, flags: &str) -> Outcome {
    folder.write("in.onnx", model);
    folder.write("it.pat", rules);
    folder.tenon(&format!("opt in.onnx --emit onnx --output out.onnx --patterns it.pat {flags}"))
}

#[track_caller]
fn assert_same(folder: &Folder, inputs: &[&Tensor]) {
    let run = |name| Model::load(folder.path(name), &Options::default()).unwrap().run(inputs).unwrap();
    assert_close(&run("out.onnx"), &run("in.onnx"));
}

fn occurrences(folder: &Folder, bytes: impl AsRef<[u8]>) -> usize {
    let file = std::fs::read(folder.path("out.onnx")).unwrap();
    file.windows(bytes.as_ref().len()).filter(|it| *it == bytes.as_ref()).count()
}

fn centred() -> Graph {
    Graph::default().input("x", &["n", "4"]).node("mean ReduceMean x axes=-1,").node("centred Sub x mean")
}

#[test]
fn the_opset_rises_only_as_far_as_the_new_nodes_need() {
    let (folder, model) = (Folder::new(), || centred().node("y Erf centred").model(11));
    let rule = |new: &str| format!("rule it: real onnx.Erf(x) => {new}");
    for (new, opset) in
        [("onnx.Neg(-erf(x)) ", 11), ("select(x <= 0, erf(x), erf(x))", 12), ("erf(x) + 0 * gelu(x)", 20)]
    {
        assert_contains(&export(&folder, model(), &rule(new), "").succeeds(), &format!("at opset {opset}"));
        assert_same(&folder, &[&noise("x", &[3, 4])]);
    }
    export(&folder, model(), &rule("gelu(x)"), "--opset 17").fails_with("opset 17 has no operator `Gelu`");
    export(&folder, model(), "", "--opset 10").fails_with("cannot be lowered");
    export(&folder, model(), &rule("map(x, e -> erf(e))"), "").fails_with("`tensor` at node `y`: it is not constant");
    assert_same(&folder, &[&noise("x", &[3, 4])]);
}

#[test]
fn unknown_operators_names_and_metadata_survive() {
    let (folder, note) = (Folder::new(), Message::default().bytes(1, "licence").bytes(2, "kept"));
    let graph = centred().node("odd Mystery centred size=7").node("y Unsqueeze odd axes=0,");
    let model = || Message(graph.clone().model(11)).bytes(14, &note).0;
    let rule = "rule it: real onnx.Sub(a, b) => a + -b";
    assert_contains(
        &export(&folder, model(), rule, "").succeeds(),
        "kept as they are: onnx.Mystery 1, onnx.Unsqueeze 1",
    );
    // The value and its reader have the name, and the new node and value beside it are named after it.
    assert_eq!(["Mystery", "size", "centred", "Sub", "Add"].map(|it| occurrences(&folder, it)), [1, 1, 5, 0, 1]);
    assert_eq!(occurrences(&folder, &note), 1);
    export(&folder, model(), rule, "--opset 13").fails_with("(onnx.Unsqueeze) is kept as it is, but in opset 13");
}

#[test]
fn a_subgraph_still_finds_what_it_reads_from_outside() {
    let (folder, branch) = (Folder::new(), |node: &str| Graph::default().node(node));
    let graph = centred().typed_input("c", 9, &[]).node("copy Identity centred");
    let branches = [("then_branch", branch("y Neg copy")), ("else_branch", branch("y Abs centred"))];
    let model = graph.node_with("chosen If c", branches).node("y Identity chosen").model(11);
    export(&folder, model, "", "--pipeline simplify-onnx").succeeds();
    for truth in [true, false] {
        assert_same(&folder, &[&noise("x", &[3, 4]), &Tensor::from_slice(&[], &[truth]).unwrap()]);
    }
}

#[test]
fn a_shared_weight_stays_one_and_a_dead_one_goes() {
    let (folder, w) = (Folder::new(), noise("w", &[20, 20]));
    let model = || {
        Graph::default().input("x", &["n", "20"]).weight("w", &w).node("h MatMul x w").node("y MatMul h w").model(13)
    };
    export(&folder, model(), "", "").succeeds();
    assert_eq!(occurrences(&folder, w.data()), 1);
    let rule = "rule it: exact onnx.MatMul(x, w) if name(w) == \"constant\" => onnx.MatMul(x, onnx.Neg(-w))";
    export(&folder, model(), rule, "").succeeds();
    let negated = floats(&[400], &Vec::from_iter(w.to_vec::<f32>().unwrap().iter().map(|it| -it)));
    assert_eq!([&w, &negated].map(|it| occurrences(&folder, it.data())), [0, 1]);
    assert_same(&folder, &[&noise("x", &[3, 20])]);
}

#[test]
fn external_weights_stay_external_even_over_their_own_file() {
    let (folder, w, x) = (Folder::new(), noise("w", &[2000]), noise("x", &[2000]));
    folder.write("in.onnx.data", [&[0; 12], &w.data()[..]].concat());
    let model =
        Graph::default().input("x", &["2000"]).external("w", 2000, "in.onnx.data", 12).node("y Add x w").model(13);
    export(&folder, model, "", "").succeeds();
    folder.tenon("opt in.onnx --emit onnx --output in.onnx").succeeds();
    assert_eq!(std::fs::read(folder.path("in.onnx.data")).unwrap(), *w.data());
    assert_same(&folder, &[&x]);
}

#[test]
fn symbolic_extents_are_computed_from_the_inputs() {
    let folder = Folder::new();
    let model = Graph::default().input("x", &["a", "b"]).node("y Neg x").model(13);
    let rule = "rule it: exact onnx.Neg(x) let [a, b] = shape(x) if name(x) == \"input\"
      => onnx.Neg(onnx.Identity(x)) + 0 * reduce_sum(f32(as_operand([2 * a * b + 1, (a - 9) // 2, min(a, b)])); axes = [0])";
    export(&folder, model.clone(), rule, "").succeeds();
    assert_same(&folder, &[&noise("x", &[2, 5])]);
    let rule = rule.replace("onnx.Neg(onnx.Identity(x)) + 0 *", "0 * x +");
    export(&folder, model, &rule, "").succeeds();
    let found =
        Model::load(folder.path("out.onnx"), &Options::default()).unwrap().run(&[&noise("x", &[2, 5])]).unwrap();
    assert_eq!(found[0].get(0).to_f64(), 21.0 - 4.0 + 2.0);
}

#[test]
fn simplifying_keeps_a_broadcast_that_only_a_run_shows() {
    let folder = Folder::new();
    let graph = Graph::default().input("a", &["m"]).input("b", &["n"]).node("size Shape b").node("y Expand a size");
    export(&folder, graph.model(13), "", "--pipeline simplify-onnx").succeeds();
    assert_same(&folder, &[&floats(&[1], &[2.0]), &noise("b", &[5])]);
}

#[test]
fn one_name_on_two_axes_promises_nothing() {
    let folder = Folder::new();
    let graph = Graph::default().input("a", &["n"]).input("b", &["n"]).node("size Shape b").node("y Expand a size");
    export(&folder, graph.model(13), "", "--pipeline simplify-onnx").succeeds();
    assert_same(&folder, &[&floats(&[1], &[2.0]), &noise("b", &[5])]);
}

#[test]
fn what_a_node_requires_is_still_used() {
    let folder = Folder::new();
    let nodes = ["product MatMul a b", "size Shape b", "same Expand a size", "y Mul same product"];
    let graph = nodes.into_iter().fold(Graph::default().input("a", &["m"]).input("b", &["n"]), Graph::node);
    export(&folder, graph.model(13), "", "--pipeline simplify-onnx").succeeds();
    assert_eq!(occurrences(&folder, "Expand"), 0);
    assert_same(&folder, &[&noise("a", &[5]), &noise("b", &[5])]);
}

#[test]
fn a_position_that_is_negative_counts_from_the_end() {
    let (folder, last) = (Folder::new(), Tensor::from_slice(&[1], &[i64::MAX]).unwrap());
    let graph = Graph::default().input("x", &["m"]).input("z", &["n"]).weight("last", &last);
    let model = graph.node("size Shape z").node("from Neg size").node("y Slice x from last").model(13);
    export(&folder, model, "", "--pipeline simplify-onnx").succeeds();
    [0, 2, 7].into_iter().for_each(|length| assert_same(&folder, &[&noise("x", &[5]), &noise("z", &[length])]));
}

#[test]
fn an_empty_cache_need_not_fit_what_is_appended_to_it() {
    let folder = Folder::new();
    let graph = Graph::default().input("past", &["a", "m"]).input("new", &["b", "n"]);
    let nodes = ["all Concat past new axis=1", "rows Shape past end=1", "size Shape all end=1", "y Sub size rows"];
    export(&folder, nodes.into_iter().fold(graph, Graph::node).model(15), "", "--pipeline simplify-onnx").succeeds();
    assert_same(&folder, &[&noise("past", &[1, 0]), &noise("new", &[3, 2])]);
}

#[test]
fn a_default_is_folded_only_in_a_file_too_old_to_let_it_be_fed() {
    let folder = Folder::new();
    let graph = Graph::default().input("x", &["n"]).input("gain", &["1"]).weight("gain", &floats(&[1], &[1.0]));
    for (version, mentions) in [(4, 3), (3, 0)] {
        let model = Message(graph.clone().node("y Mul x gain").model(8)).integer(1, version).0;
        export(&folder, model, "", "--pipeline simplify-onnx").succeeds();
        assert_eq!(occurrences(&folder, "gain"), mentions);
    }
}

#[test]
fn a_rule_that_would_need_a_guard_does_not_fire() {
    let folder = Folder::new();
    let rule = "rule it: exact onnx.Neg(x) if assume(shape(x)[0] == 1) => -reduce_sum(x; axes = [0]) + 0 * x";
    for (extent, sums) in [("1", 1), ("n", 0)] {
        export(&folder, Graph::default().input("x", &[extent]).node("y Neg x").model(13), rule, "").succeeds();
        assert_eq!(occurrences(&folder, "ReduceSum"), sums);
    }
    let explained = folder.tenon("explain in.onnx --patterns it.pat --rule it --exported").succeeds();
    assert_contains(&explained, "which a written model cannot check");
}

#[test]
fn nodes_are_selected_by_the_modules_that_pytorch_records() {
    let folder = Folder::new();
    let graph = Graph::default().input("x", &["4"]).node_in("h Neg x", "['', 'blocks', 'blocks.1', 'neg']");
    let model = graph.node_in("y Neg h", "['', 'blocks', 'blocks.10', 'neg_1']").model(13);
    let step =
        "name = \"mine\"\npatterns = [\"abs.pat\"]\nafter = \"rewrite-onnx\"\nonly = [\"blocks.1\"]\nmatches.it = 1";
    folder.write("abs.pat", "rule it: real onnx.Neg(x) => x * -1");
    folder.write("it.toml", format!("extends = \"reference\"\n[[step]]\n{step}"));
    export(&folder, model, "", "--pipeline it.toml").succeeds();
    assert_eq!(["Mul", "'blocks.1'", "'blocks.10'"].map(|it| occurrences(&folder, it)), [1, 1, 1]);
}
