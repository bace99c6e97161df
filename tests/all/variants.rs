//! What costs a compilation and what does not: positions from data, the names of extents, defaults, and wide nodes.

use tenon::{Model, Options, Tensor};

use crate::onnx_builder::{Graph, load};
use crate::support::{Folder, assert_contains, assert_error, both_targets, floats, optimized, run};

fn integers(values: &[i64]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

fn vector(values: impl IntoIterator<Item = i64>) -> Tensor {
    let values = Vec::from_iter(values.into_iter().map(|it| it as f32));
    floats(&[values.len()], &values)
}

fn ramp(shape: &[usize]) -> Tensor {
    floats(shape, &Vec::from_iter((0..shape.iter().product()).map(|it: usize| it as f32)))
}

fn model(graph: Graph, nodes: &[&str]) -> Model {
    load(nodes.iter().copied().fold(graph, Graph::node).model(18), &Options::default()).unwrap()
}

/// A model of a vector `x`, and of some inputs that hold one integer each.
fn with_positions(names: &[&str]) -> Graph {
    names.iter().fold(Graph::default().input("x", &["n"]), |graph, name| graph.typed_input(name, 7, &["1"]))
}

/// Python's `range(n)[start:end]`.
fn sliced(n: i64, start: i64, end: i64) -> std::ops::Range<i64> {
    let [start, end] = [start, end].map(|it| if it < 0 { it + n } else { it }.clamp(0, n));
    start..end
}

#[test]
fn one_compilation_serves_a_slice_at_any_positions() {
    let positions = [0, 2, 5, 9, -1, -3, -9, 1 << 40, i64::MAX, i64::MIN];
    for options in both_targets() {
        let model = load(with_positions(&["a", "b"]).node("y Slice x a b").model(18), &options).unwrap();
        for (a, b) in positions.into_iter().flat_map(|a| positions.map(|b| (a, b))) {
            let found = model.run(&[&vector(0..6), &integers(&[a]), &integers(&[b])]).unwrap();
            assert_eq!(found, [vector(sliced(6, a, b))], "{a}:{b}");
        }
        assert_eq!(model.compilations(), 1);
    }
}

#[test]
fn a_chain_of_slices_from_data_stays_symbolic() {
    let nodes = ["p Slice x a b", "q Slice p a b", "r Slice q a b", "s Slice r a b", "t Slice s a b", "y Slice t a b"];
    let model = model(with_positions(&["a", "b"]), &nodes);
    for (a, b) in [(1, -1), (2, -3), (0, -2)] {
        let found = model.run(&[&vector(0..40), &integers(&[a]), &integers(&[b])]).unwrap();
        assert_eq!(found, [vector(6 * a..40 + 6 * b)]);
    }
    assert_eq!(model.compilations(), 1);
}

#[test]
fn a_step_from_data_may_have_either_sign() {
    let model = model(with_positions(&["a", "b", "step"]), &["y Slice x a b  step"]);
    for step in 1..6 {
        let slice = |a, b, step| model.run(&[&vector(0..9), &integers(&[a]), &integers(&[b]), &integers(&[step])]);
        assert_eq!(slice(0, 9, step).unwrap(), [vector((0..9).step_by(step as usize))]);
        assert_eq!(slice(-1, -99, -step).unwrap(), [vector((0..9).rev().step_by(step as usize))]);
    }
    assert_eq!(model.compilations(), 1);
}

#[test]
fn a_position_from_shapes_may_be_negative() {
    let graph = || Graph::default().input("x", &["n"]).weight("k", &integers(&[4])).weight("end", &integers(&[99]));
    let from_the_end = model(graph(), &["n Shape x", "q Div n k", "e Neg q", "y Slice x q e"]);
    let of_either_sign = model(graph(), &["n Shape x", "a Sub n k", "y Slice x a end"]);
    for n in (0..12).rev() {
        assert_eq!(from_the_end.run(&[&vector(0..n)]).unwrap(), [vector(sliced(n, n / 4, -(n / 4)))]);
        assert_eq!(of_either_sign.run(&[&vector(0..n)]).unwrap(), [vector(sliced(n, n - 4, 99))]);
    }
    assert_eq!([from_the_end.variants(), of_either_sign.variants()], [0, 1]);
    assert_eq!(of_either_sign.variant_reasons(), ["it was assumed that `0 <= $n - 4`, but $n is 3"]);
}

#[test]
fn pads_and_ranges_from_data_may_be_negative() {
    let padded = model(with_positions(&["a", "b"]), &["pads Concat a b axis=0", "y Pad x pads"]);
    let graph = with_positions(&["a", "b"]).weight("one", &Tensor::from_slice(&[], &[1_i64]).unwrap());
    let range = model(graph, &["r Range a b one", "y Cast r to=1"]);
    for (a, b) in [(-2, 1), (1, -2), (-1, -1), (2, 3)] {
        let inputs = [&vector(1..6), &integers(&[a]), &integers(&[b])];
        let expected = (1 - a..6 + b).map(|it| if (1..6).contains(&it) { it } else { 0 });
        assert_eq!(padded.run(&inputs).unwrap(), [vector(expected)]);
        assert_eq!(range.run(&inputs).unwrap(), [vector(a..b)]);
    }
    assert_eq!([padded.compilations(), range.compilations()], [1, 1]);
}

#[test]
fn an_extent_may_come_through_floats_or_from_a_negative_number() {
    let graph = with_positions(&["a"]).weight("seven", &floats(&[], &[7.0]));
    let nodes = ["s Shape x", "f Cast s to=1", "q Div f seven", "c Ceil q", "k Cast c to=7", "m Add k a"];
    let model = model(graph, &[&nodes[..], &["y ConstantOfShape m"]].concat());
    for (n, a, length) in [(21, 0, 3), (22, -1, 3), (50, -6, 2), (7, -1, 0)] {
        assert_eq!(model.run(&[&vector(0..n), &integers(&[a])]).unwrap()[0].shape(), [length]);
    }
    assert_eq!(model.compilations(), 1);
    assert_error(model.run(&[&vector(0..7), &integers(&[-2])]), "negative extent");
}

#[test]
fn a_negative_position_through_floats_costs_one_variant() {
    let graph = Graph::default().input("x", &["n"]).weight("k", &floats(&[], &[-3.0])).weight("end", &integers(&[99]));
    let model = model(graph, &["s Shape x", "f Cast s to=1", "q Div f k", "a Cast q to=7", "y Slice x a end"]);
    for n in 0..20 {
        assert_eq!(model.run(&[&vector(0..n)]).unwrap(), [vector(sliced(n, n / -3, 99))]);
    }
    assert_eq!(model.compilations(), 2);
}

#[test]
fn a_long_chain_of_crops_stays_symbolic() {
    let graph = Graph::default().input("v0", &["n"]).weight("a", &integers(&[1])).weight("b", &integers(&[-1]));
    let graph = (0..30).fold(graph, |graph, k| graph.node(&format!("v{} Slice v{k} a b", k + 1)));
    let model = model(graph, &["y Relu v30"]);
    for n in [70, 61, 9] {
        assert_eq!(model.run(&[&vector(0..n)]).unwrap(), [vector(30..n - 30)]);
    }
    assert_eq!(model.compilations(), 1);
}

#[test]
fn a_signed_symbol_survives_the_text_ir() {
    let program = "input \"x\" %x: f32[$n]\ninput \"a\" %a: i64[1]
        %y = onnx.Slice(%x, %a, constant(i64, [1], [99]))\noutput \"y\" %y";
    let printed = optimized(program, &Options::default(), None).unwrap();
    assert_contains(&printed, "signed $y_0");
    let body = printed.strip_prefix("tenon 1\n").unwrap();
    assert_eq!(run(body, &Options::default(), &[&vector(0..5), &integers(&[-2])]).unwrap(), [vector(3..5)]);
}

/// This is how PyTorch exports `repeat_interleave` when the number of rows varies.
#[test]
fn a_loop_may_read_and_append_items_of_any_number_and_length() {
    let program = "input \"x\" %x: f32[2, $n]\ninput \"counts\" %counts: i64[$n]
        %ones = onnx.ConstantOfShape(onnx.Shape(%counts); value = constant(i64, [1], [1]))
        %y = {
          let [columns] = onnx.SplitToSequence(%x, %ones; axis = 1);
          let [counts] = onnx.SplitToSequence(%counts, %ones);
          let body = given -> {
            let wanted = concat(constant(i64, [1], [1]), onnx.SequenceAt(counts, given[0]); axis = 0);
            let column = onnx.Expand(onnx.SequenceAt(columns, given[0]), select(equal(wanted, -1), 1, wanted));
            [given[1], ..onnx.SequenceInsert(given[2], column)]
          };
          onnx.ConcatFromSequence(onnx.Loop(onnx.Shape(%counts), none, []; body)[0]; axis = 1)
        }
        output \"y\" %y";
    for (options, n) in both_targets().into_iter().flat_map(|options| [0, 3, 200].map(|n| (options.clone(), n))) {
        let counts = Vec::from_iter((0..n as i64).map(|k| k % 3));
        let repeated = Vec::from_iter((0..2 * n).flat_map(|k| vec![k as f32; k % n % 3]));
        let found = run(program, &options, &[&ramp(&[2, n]), &integers(&counts)]).unwrap();
        assert_eq!(found, [floats(&[2, repeated.len() / 2], &repeated)]);
    }
}

#[test]
fn data_may_cut_a_tensor_into_a_sequence() {
    let graph = with_positions(&["at"]).typed_input("sizes", 7, &["parts"]);
    let model = model(graph, &["parts SplitToSequence x sizes", "y SequenceAt parts at"]);
    let part = |sizes: &[i64], at| model.run(&[&vector(0..100), &integers(&[at]), &integers(sizes)]);
    assert_eq!(part(&[10, 0, 90], -1).unwrap(), [vector(10..100)]);
    assert_eq!(part(&[1; 100], 70).unwrap(), [vector(70..71)]);
    assert_eq!(model.compilations(), 1);
    assert_error(part(&[10, 10], 0), "do not add up to 100");
}

#[test]
fn a_sequence_of_any_length_is_edited_at_any_position() {
    let edited = |edit: Graph| edit.node("y ConcatFromSequence edited axis=0");
    let split = || with_positions(&["at"]).weight("new", &vector([-1])).node("items SplitToSequence x");
    let negate = Graph::default().input("item", &["1"]).node("y Neg item");
    let [inserted, erased, mapped] = [
        split().node("edited SequenceInsert items new at"),
        split().node("edited SequenceErase items at"),
        split().node_with("edited SequenceMap items", [("body", negate)]),
    ]
    .map(|graph| model(edited(graph), &[]));
    for (n, at, place) in [(3, 0, 0), (4, -1, 3), (5, 2, 2), (6, -6, 0)] {
        let inputs = [&vector(0..n), &integers(&[at])];
        assert_eq!(inserted.run(&inputs).unwrap(), [vector((0..place).chain([-1]).chain(place..n))]);
        assert_eq!(erased.run(&inputs).unwrap(), [vector((0..n).filter(|it| *it != place))]);
        assert_eq!(mapped.run(&[&vector(1..n), inputs[1]]).unwrap(), [vector((1..n).map(|it| -it))]);
    }
    assert_eq!([&inserted, &erased, &mapped].map(Model::compilations), [1; 3]);
    assert_error(erased.run(&[&vector(0..3), &integers(&[3])]), "has no item there");
}

#[test]
fn a_loop_in_which_only_some_trips_broadcast_is_unrolled() {
    let body = Graph::default().typed_input("trip", 7, &[]).typed_input("on", 9, &[]).input("total", &["3"]);
    let nodes = ["length Gather lengths trip", "zeros ConstantOfShape length", "ones Exp zeros", "y Add total ones"];
    let body = nodes.into_iter().fold(body.output("on"), Graph::node);
    let graph = Graph::default().input("x", &["3"]).typed_input("lengths", 7, &["3", "1"]);
    let model = model(graph.weight("trips", &integers(&[3])).node_with("y Loop trips  x", [("body", body)]), &[]);
    let lengths = Tensor::from_slice(&[3, 1], &[1_i64, 3, 1]).unwrap();
    assert_eq!(model.run(&[&vector(0..3), &lengths]).unwrap(), [vector(3..6)]);
}

#[test]
fn an_extent_of_one_or_zero_gets_a_variant_for_all_other_extents() {
    let added = model(Graph::default().input("a", &["m", "n"]).input("b", &["p", "q"]), &["y Add a b"]);
    let joined =
        model(Graph::default().input("past", &["b", "p"]).input("x", &["2", "n"]), &["y Concat past x axis=1"]);
    for n in 2..8 {
        assert_eq!(added.run(&[&ramp(&[n, n + 1]), &floats(&[1, 1], &[0.0])]).unwrap(), [ramp(&[n, n + 1])]);
        assert_eq!(joined.run(&[&ramp(&[1, 0]), &ramp(&[2, n])]).unwrap(), [ramp(&[2, n])]);
    }
    assert_eq!([added.variants(), joined.variants()], [1, 1]);
}

#[test]
fn the_names_of_extents_are_hints() {
    for (name, variants) in [("None", 0), ("?", 0), ("-1", 0), ("n", 1)] {
        let model = model(Graph::default().input("x", &[name, name, name]), &["y Relu x"]);
        for shape in [[2, 3, 4], [5, 5, 1], [3, 3, 3], [1, 7, 7]] {
            assert_eq!(model.run(&[&ramp(&shape)]).unwrap(), [ramp(&shape)]);
        }
        assert_eq!(model.variants(), variants, "{name}");
    }
    let graph = Graph::default().input("a", &["n"]).input("b", &["n"]).weight("last", &vector([9]));
    let never_true = model(graph, &["longer Concat a last axis=0", "y Add longer b"]);
    assert_eq!(never_true.run(&[&vector([1]), &vector([1, 1])]).unwrap(), [vector([2, 10])]);
}

#[test]
fn an_input_with_no_rank_gets_a_variant_for_each() {
    let model = model(Graph::default().unranked_input("x"), &["y Relu x"]);
    for shape in [&[][..], &[3], &[2, 3], &[1], &[4, 1]] {
        assert_eq!(model.run(&[&ramp(shape)]).unwrap(), [ramp(shape)]);
    }
    assert_eq!((model.has_rank("x"), model.compilations()), (false, 3));
    assert_error(model.run(&[&integers(&[1])]), "its element type is i64");
}

fn with_defaults() -> Graph {
    let graph = Graph::default().input("x", &["n"]).input("gain", &["1"]).input("bias", &["1"]);
    graph.weight("gain", &vector([2])).weight("bias", &vector([1])).node("p Mul x gain").node("y Add p bias")
}

#[test]
fn feeding_a_default_costs_one_variant() {
    let model = model(with_defaults(), &[]);
    assert_eq!((model.inputs().len(), model.defaults().len()), (1, 2));
    for gain in 3..7 {
        let (x, gain_tensor, fed) = (vector(0..gain), vector([gain]), model.feeding(["gain", "x"]).unwrap());
        let found = fed.run(&fed.arrange([("gain", &gain_tensor), ("x", &x)]).unwrap()).unwrap();
        assert_eq!(found, [vector((0..gain).map(|it| it * gain + 1))]);
        assert_eq!(model.run(&[&x]).unwrap(), [vector((0..gain).map(|it| it * 2 + 1))]);
    }
    assert_eq!(model.variant_reasons(), ["input `gain` is fed in place of its default"]);
    assert_error(model.arrange([("x", ()), ("gain", ())]), "`Model::feeding`");
}

#[test]
fn the_command_feeds_a_default_and_says_why_it_compiled_again() {
    let folder = Folder::new();
    folder.write("model.onnx", with_defaults().model(18));
    let inputs = [("x".into(), vector([1, 2])), ("bias".into(), vector([10]))];
    tenon::arrays::write(&folder.path("in.npz"), &inputs).unwrap();
    assert_contains(&folder.tenon("run model.onnx --inputs in.npz").succeeds(), "12.0000  14.0000");
    let text = folder.tenon("bench model.onnx --inputs in.npz --seconds 0.001").succeeds();
    assert_contains(&text, "a variant was compiled: input `bias` is fed");
    assert_contains(&text, ", 1 variant");
    let json = folder.tenon("bench model.onnx --inputs in.npz --seconds 0.001 --json").succeeds();
    assert_contains(&json, r#""variant_reasons":["input `bias` is fed in place of its default"]"#);
    assert_contains(&json, r#""variants":1"#);
}

#[test]
fn only_the_latest_reasons_are_kept() {
    let graph = Graph::default().input("x", &["1"]).typed_input("axes", 7, &["2"]).node("y Unsqueeze x axes");
    let [_, reference] = both_targets();
    let model = load(graph.model(18), &reference).unwrap();
    // There are more spellings of two axes than variants are kept.
    let axes = (-3..3).flat_map(|a| (-3..3).map(move |b| [a, b])).filter(|[a, b]| (a - b) % 3 != 0);
    for axes in axes.clone().chain(axes) {
        model.run(&[&vector([1]), &integers(&axes)]).unwrap();
    }
    let reasons = model.variant_reasons();
    assert_eq!((model.variants(), reasons.len()), (48, 32));
    assert_eq!(reasons[31], "node `y` must know a value while compiling, which is [2, 1]");
}

#[test]
fn hundreds_of_batch_axes_merge_in_one_compilation() {
    let names = Vec::from_iter((0..300).map(|k| format!("v{k}")));
    let graph = names.iter().fold(Graph::default(), |graph, name| graph.input(name, &["?", "1"]));
    let model = model(graph, &[&format!("y Concat {} axis=1", names.join(" "))]);
    for batch in [2, 1, 5] {
        let rows = Vec::from_iter((0..batch).flat_map(|row| [row as f32; 300]));
        assert_eq!(model.run(&[&ramp(&[batch, 1]); 300]).unwrap(), [floats(&[batch, 300], &rows)]);
    }
    assert_eq!((model.compilations(), model.output_types().unwrap()[0].to_string()), (1, "f32[$v0_0, 300]".into()));
}

#[test]
fn more_parts_than_an_extent_can_list_are_split_and_joined() {
    let names = Vec::from_iter((0..1100).map(|k| format!("v{k}")));
    let split = format!("{} Split x sizes", names.join(","));
    let join = format!("y Concat {} axis=0", Vec::from_iter(names.iter().rev().cloned()).join(" "));
    let graph = Graph::default().input("x", &["n"]).typed_input("sizes", 7, &["1100"]).output("v4");
    let [_, reference] = both_targets();
    let model = load(graph.node(&split).node(&join).model(18), &reference).unwrap();
    for size in [1, 2] {
        let found = model.run(&[&vector(0..1100 * size), &integers(&[size; 1100])]).unwrap();
        assert_eq!(found, [vector(4 * size..5 * size), vector((0..1100).rev().flat_map(|k| k * size..(k + 1) * size))]);
    }
    assert_eq!(model.compilations(), 1);
}

#[test]
fn a_constant_may_give_the_sizes_of_any_number_of_parts() {
    let names = Vec::from_iter((0..69).map(|k| format!("v{k}")));
    let graph = Graph::default().input("x", &["140"]).weight("sizes", &integers(&[2; 70]));
    let model = model(graph, &[&format!("{},y Split x sizes", names.join(","))]);
    assert_eq!(model.output_types().unwrap()[0].to_string(), "f32[2]");
    assert_eq!(model.run(&[&vector(0..140)]).unwrap(), [vector(138..140)]);
}

#[test]
fn twins_are_found_among_many_users_of_one_value() {
    let program = "input \"x\" %x: f32[50]
        %y = concat(..[exp(slice(%x; starts = [k % 50], steps = [1], sizes = [1])) for k in range(100)]; axis = 0)
        output \"y\" %y";
    assert_eq!(optimized(program, &Options::default(), Some("simplify")).unwrap().matches("exp(").count(), 50);
}

#[test]
fn tens_of_thousands_of_operands_are_not_mistaken_for_rules_that_cycle() {
    let program = "input \"x\" %x: f32[1]\n%y = concat(..repeat(%x, 20000); axis = 0)\noutput \"y\" %y";
    assert_eq!(run(program, &Options::default(), &[&vector([3])]).unwrap(), [vector([3; 20000])]);
}
