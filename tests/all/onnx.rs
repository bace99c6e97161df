//! Reading ONNX files, and compiling them once for many shapes.

use tenon::{Model, Options, Tensor};

use crate::onnx_builder::{Graph, Message, load};
use crate::support::{Folder, assert_close, assert_error, both_targets, floats, noise, run};

#[test]
fn one_compilation_serves_every_shape() {
    let graph = || {
        let graph = Graph::default().input("x", &["batch", "length", "8"]).weight("w", &noise("w", &[8, 8]));
        let graph = graph.weight("heads", &Tensor::from_slice(&[2], &[2_i64, -1]).unwrap());
        let nodes = ["p MatMul x w", "s Shape p end=2", "t Concat s heads axis=0", "r Reshape p t", "y Softmax r"];
        nodes.into_iter().fold(graph, Graph::node).model(15)
    };
    let [cpu, reference] = both_targets().map(|options| load(graph(), &options).unwrap());
    for shape in [[1, 1, 8], [1, 130, 8], [7, 33, 8]] {
        let x = noise("x", &shape);
        assert_close(&cpu.run(&[&x]).unwrap(), &reference.run(&[&x]).unwrap());
    }
    assert_eq!(cpu.compilations(), 1);
}

#[test]
fn a_failed_guard_compiles_a_variant_once() {
    for options in both_targets() {
        let model =
            load(Graph::default().input("a", &["m"]).input("b", &["n"]).node("y Add a b").model(14), &options).unwrap();
        let (one, two, three) = (floats(&[1], &[10.0]), floats(&[2], &[1.0, 2.0]), floats(&[3], &[1.0, 2.0, 3.0]));
        assert_eq!(model.run(&[&two, &two]).unwrap(), [floats(&[2], &[2.0, 4.0])]);
        assert_eq!(model.compilations(), 1);
        for _ in 0..2 {
            assert_eq!(model.run(&[&two, &one]).unwrap(), [floats(&[2], &[11.0, 12.0])]);
        }
        assert_eq!(model.compilations(), 2);
        assert_error(model.run(&[&two, &three]), "the shapes [2] and [3] do not broadcast");
    }
}

#[test]
fn an_attention_mask_of_unknown_shape_broadcasts_or_is_refused() {
    for options in both_targets() {
        let graph = Graph::default().input("x", &["1", "1", "2", "1"]).input("mask", &["rows", "2"]);
        let model = load(graph.node("y Attention x x x mask").model(23), &options).unwrap();
        let (x, first_key) = (floats(&[1, 1, 2, 1], &[3.0, 5.0]), floats(&[1, 2], &[0.0, f32::NEG_INFINITY]));
        assert_close(&model.run(&[&x, &first_key]).unwrap(), &[floats(&[1, 1, 2, 1], &[3.0, 3.0])]);
        assert_error(model.run(&[&x, &noise("mask", &[3, 2])]), "do not broadcast");
    }
}

#[test]
fn one_compilation_serves_an_input_that_is_a_shape() {
    let graph = |length| {
        Graph::default()
            .input("x", &["n"])
            .typed_input("s", 7, &[length])
            .node("t Abs s")
            .node("y Reshape x t")
            .model(14)
    };
    for options in both_targets() {
        let (model, x) = (load(graph("2"), &options).unwrap(), noise("x", &[6]));
        for shape in [[2, 3], [3, 2], [2, 3]] {
            let y = model.run(&[&x, &Tensor::from_slice(&[2], &shape.map(|n| n as i64)).unwrap()]).unwrap().remove(0);
            assert_eq!((y.shape(), y.data()), (&shape[..], x.data()));
        }
        assert_eq!(model.compilations(), 1);
        let long = Tensor::from_slice(&[70_000], &[1_i64; 70_000]).unwrap();
        assert_error(load(graph("70000"), &options).and_then(|model| model.run(&[&x, &long])), "decides a shape");
    }
}

#[test]
fn an_input_that_gives_axes_gets_a_variant_for_each_value() {
    let graph = Graph::default().input("x", &["m", "n"]).typed_input("axes", 7, &["1"]).node("y ReduceSum x axes");
    let model = load(graph.model(13), &Options::default()).unwrap();
    let reduce = |shape: [usize; 2], axis: i64| {
        model.run(&[&noise("x", &shape), &Tensor::from_slice(&[1], &[axis]).unwrap()]).unwrap()[0].shape().to_vec()
    };
    assert_eq!([reduce([2, 3], 0), reduce([2, 3], -1)], [[1, 3], [2, 1]]);
    let compilations = model.compilations();
    assert_eq!([reduce([4, 5], 0), reduce([6, 7], -1)], [[1, 5], [6, 1]]);
    assert_eq!(model.compilations(), compilations);
}

#[test]
fn an_inner_value_can_be_fetched_even_if_what_follows_is_unsupported() {
    let graph = || Graph::default().input("x", &["1"]).node("inner Neg x").node("y Twist inner").model(13);
    let fetching = |name: &str| load(graph(), &Options { fetch: vec![name.into()], ..Options::default() });
    assert_eq!(fetching("inner").unwrap().run(&[&floats(&[1], &[2.0])]).unwrap(), [floats(&[1], &[-2.0])]);
    assert_error(fetching("iner"), "no value `iner`; did you mean `inner`?");
}

#[test]
fn a_function_that_calls_itself_or_explodes_is_refused() {
    let function = |name: &str, callee: &str| {
        let call = |input: &str, output: &str| Message::default().bytes(1, input).bytes(2, output).bytes(4, callee);
        let function = Message::default().bytes(1, name).bytes(4, "a").bytes(5, "c");
        Message::default().bytes(25, function.bytes(7, call("a", "b")).bytes(7, call("b", "c"))).0
    };
    let doubling =
        (0..40).map(|n| function(&format!("F{n}"), &if n < 39 { format!("F{}", n + 1) } else { "Neg".into() }));
    for (functions, cause) in
        [(function("F0", "F0"), "nested more than 64"), (doubling.flatten().collect(), "more than 250000 nodes")]
    {
        let model = [Graph::default().input("x", &["1"]).node("y F0 x").model(13), functions].concat();
        assert_error(load(model, &Options::default()), cause);
    }
}

#[test]
fn a_slice_to_the_least_integer_keeps_its_extent_symbolic() {
    let list = |item: i64| format!("constant(i64, [1], [{item}])");
    let flip = |x: &str| format!("onnx.Slice({x}, {}, {}, none, {})", list(-1), list(-i64::MAX), list(-1));
    let program = format!(
        "input \"x\" %x: f32[$n]\n%s = tensor [i < ($n + 3) // 5] %x[i]\n%y = {}\noutput \"y\" %y",
        flip(&flip("%s"))
    );
    assert_eq!(
        run(&program, &Options::default(), &[&floats(&[7], &[1.0, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0])]).unwrap(),
        [floats(&[2], &[1.0, 2.0])]
    );
}

#[test]
fn each_opset_has_its_own_meaning() {
    for (opset, share) in [(11, 1.0 / 12.0), (13, 0.25)] {
        let model =
            load(Graph::default().input("x", &["2", "3", "4"]).node("y Softmax x").model(opset), &Options::default())
                .unwrap();
        assert_close(&model.run(&[&floats(&[2, 3, 4], &[0.0; 24])]).unwrap(), &[floats(&[2, 3, 4], &[share; 24])]);
    }
}

#[test]
fn what_other_tools_leave_in_a_file_does_no_harm() {
    let graph = || Graph::default().input("x", &["1", "2", "2"]);
    let newer = Message::default().bytes(8, Message::default().bytes(1, "ai.onnx").integer(2, 13)).0;
    let cases = [
        ([graph().node("y Softmax x").model(11), newer].concat(), 0.5),
        (graph().node("y com.microsoft.Gelu x").model(13), 0.0),
        (graph().text("labels").node("y Exp x").model(13), 1.0),
        (graph().node("y Exp x __layer=1").model(13), 1.0),
    ];
    for (bytes, value) in cases {
        let found = load(bytes, &Options::default()).unwrap().run(&[&floats(&[1, 2, 2], &[0.0; 4])]).unwrap();
        assert_close(&found, &[floats(&[1, 2, 2], &[value; 4])]);
    }
    assert_error(load(graph().text("labels").node("y Identity labels").model(13), &Options::default()), "`labels`");
}

#[test]
fn a_product_may_be_empty_or_have_no_terms() {
    for (terms, columns) in [(521, 0), (0, 521)] {
        let [k, n] = [terms, columns].map(|extent: usize| extent.to_string());
        let graph = Graph::default().input("x", &["3", "b", "m", &k]).input("w", &["3", "1", &k, &n]);
        let model = load(graph.node("y MatMul x w").model(13), &Options::default()).unwrap();
        let found = model.run(&[&noise("x", &[3, 2, 2, terms]), &noise("w", &[3, 1, terms, columns])]).unwrap();
        assert_eq!(found, [floats(&[3, 2, 2, columns], &vec![0.0; 12 * columns])]);
    }
}

#[test]
fn operators_give_these_values() {
    let setup = "%v = f32(iota(; size = 5) + 1)\n%image = reshape(%v, [1, 1, 5])\n%ten = f32(iota(; size = 10))";
    let list = |items: &str| format!("constant(i64, [1], [{items}])");
    let slice = |bounds: [&str; 3]| {
        format!("onnx.Slice(%ten, {}, {}, none, {})", list(bounds[0]), list(bounds[1]), list(bounds[2]))
    };
    let cases: [(&str, &[f32]); _] = [
        (&slice(["9", "0", "-3"]), &[9.0, 6.0, 3.0]),
        (&slice(["-8", "-9223372036854775808", "-1"]), &[2.0, 1.0, 0.0]),
        (&slice(["-1", "9223372036854775807", "-1"]), &[]),
        (&slice(["1", "9223372036854775807", "9223372036854775807"]), &[1.0]),
        ("onnx.Gather(%v, constant(i64, [3], [-1, -3, 0]))", &[5.0, 3.0, 1.0]),
        ("onnx.MaxPool(%image; kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1)", &[1.0, 3.0, 5.0]),
        ("onnx.AveragePool(%image; kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1)", &[1.0, 2.5, 4.5]),
        (
            "onnx.Conv(%image, constant(f32, [1, 1, 2], [1, 10]); auto_pad = \"SAME_LOWER\")",
            &[10.0, 21.0, 32.0, 43.0, 54.0],
        ),
        (
            "onnx.LayerNormalization(%v + 40000, 1)[0]",
            &[-2.0, -1.0, 0.0, 1.0, 2.0].map(|centred| centred / 2.0_f32.sqrt()),
        ),
        ("onnx.MatMul(%v, %v)", &[55.0]),
        ("f32(onnx.Div(constant(i64, [2], [7, -7]), 2))", &[3.0, -3.0]),
        ("f32(select(%v < 2, highest(i64), constant(i64, [], [0])))", &[9.223372e18, 0.0, 0.0, 0.0, 0.0]),
        (&format!("onnx.Einsum(%v, ..repeat(onnx.Sign(%v), 999); equation = \"{}i->\")", "i,".repeat(999)), &[15.0]),
        ("onnx.Split(%v; output_count = 2)[1]", &[4.0, 5.0]),
    ];
    for (value, expected) in cases {
        for options in both_targets() {
            let found = run(
                &format!("{setup}\n%r = {value}\n%y = reshape(%r, [{}])\noutput \"y\" %y", expected.len()),
                &options,
                &[],
            );
            assert_close(
                &found.unwrap_or_else(|error| panic!("{value}: {error}")),
                &[floats(&[expected.len()], expected)],
            );
        }
    }
}

#[test]
fn external_data_is_read_from_the_models_folder_only() {
    let folder = Folder::new();
    // Large enough to be mapped, and not aligned.
    let data = [&[0; 3][..], floats(&[2], &[1.0, 2.0]).data(), &[0; 1 << 20]].concat();
    folder.write("model/weights.bin", &data);
    let outside = folder.write("weights.bin", &data);
    let attempt = |location: &str, offset| {
        let model = Graph::default().external("w", 2, location, offset).node("y Neg w").model(13);
        Model::load(folder.write("model/model.onnx", model), &Options::default())?.run(&[])
    };
    assert_eq!(attempt("weights.bin", 3).unwrap(), [floats(&[2], &[-1.0, -2.0])]);
    assert_error(attempt("weights.bin", data.len() - 4), "has only");
    assert_error(attempt("../weights.bin", 3), "outside the model's folder");
    assert_error(attempt(outside.to_str().unwrap(), 3), "absolute");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.path("model/link.bin")).unwrap();
        assert_error(attempt("link.bin", 3), "outside the model's folder");
    }
}

#[test]
fn a_bad_file_is_refused_with_the_cause() {
    let nodes =
        |nodes: &[&str]| nodes.iter().copied().fold(Graph::default().input("x", &["2", "3"]), Graph::node).model(13);
    let cases = [
        (Vec::new(), "empty"),
        (nodes(&["y Neg x"])[..20].to_vec(), "truncated"),
        (b"<!DOCTYPE html>".to_vec(), "HTML"),
        (nodes(&["a Neg y", "y Neg a"]), "cycle"),
        (nodes(&["y Add x phantom"]), "`phantom`"),
        (nodes(&["a Twist x", "y Mangle a"]), "onnx.Mangle (opset 13), onnx.Twist (opset 13)"),
        (nodes(&["y MatMul x x"]), "node `y` (onnx.MatMul): the operand `b` is f32[2, 3]"),
        (nodes(&["y Softmax x axes=1"]), "did you mean `axis`?"),
        (nodes(&["y LRN x size=2000000000"]), "does not fit"),
        (nodes(&["y Transpose x perm=0,0"]), "not a permutation"),
    ];
    for (bytes, cause) in cases {
        assert_error(load(bytes, &Options::default()), cause);
    }
}

#[test]
fn inputs_that_do_not_fit_are_refused_by_name() {
    let graph = Graph::default().input("a", &["batch", "2"]).input("b", &["batch", "2"]).node("y Add a b");
    let (model, good) = (load(graph.model(14), &Options::default()).unwrap(), noise("a", &[3, 2]));
    assert_error(model.run(&[&good]), "2 inputs, not 1");
    assert_error(model.run(&[&good, &noise("b", &[4, 2])]), "the shapes [3, 2] and [4, 2] do not broadcast");
    assert_error(model.run(&[&good, &noise("b", &[3, 1])]), "input `b` must have the shape");
    assert_error(model.run(&[&good, &noise("b", &[6])]), "rank");
    assert_error(model.run(&[&good, &Tensor::from_slice(&[3, 2], &[0_i64; 6]).unwrap()]), "i64");
}
