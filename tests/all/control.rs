//! Loops, branches, extents from data, and randomness. tests/models/ compares their values with ONNX Runtime's.

use std::sync::Arc;

use tenon::ir::{Bindings, Context, Device, Flow};
use tenon::{Compiler, DType, Model, Options, Source, Tensor};

use crate::onnx_builder::{Graph, load};
use crate::support::{assert_error, both_targets, floats, noise, optimized, run};

fn integer(value: i64) -> Tensor {
    Tensor::from_slice(&[], &[value]).unwrap()
}

#[test]
fn one_compilation_serves_every_extent_that_data_decides() {
    let graph = || Graph::default().input("x", &["n"]).node("found NonZero x").node("y Gather x found").model(13);
    for options in both_targets() {
        let model = load(graph(), &options).unwrap();
        for (x, y) in [(&[0.0, 2.0, 3.0][..], &[2.0, 3.0][..]), (&[5.0], &[5.0]), (&[0.0, 0.0], &[]), (&[], &[])] {
            assert_eq!(model.run(&[&floats(&[x.len()], x)]).unwrap(), [floats(&[1, y.len()], y)]);
        }
        assert_eq!(model.compilations(), 1);
    }
}

#[test]
fn an_extent_that_breaks_an_assumption_gets_a_variant_for_all_input_shapes() {
    let graph = Graph::default().input("x", &["n"]).node("set Cast x to=9").node("kept Compress x set");
    let model = load(graph.node("y Add x kept").model(13), &Options::default()).unwrap();
    for length in 2..6 {
        let (mut x, mut y) = (vec![0.0; length], vec![4.0; length]);
        (x[1], y[1]) = (4.0, 8.0);
        assert_eq!(model.run(&[&floats(&[length], &x)]).unwrap(), [floats(&[length], &y)]);
    }
    assert_eq!(model.compilations(), 2);
    assert_error(model.run(&[&floats(&[3], &[1.0, 1.0, 0.0])]), "the shapes [3] and [2] do not broadcast");
}

#[test]
fn shape_arithmetic_in_i32_stays_symbolic() {
    let program = "input \"x\" %x: f32[$n, 4]\n%s = i64(i32(onnx.Shape(%x)) * constant(i32, [2], [1, 2]))
        %y = onnx.ConstantOfShape(%s) : f32[$n, 8]\noutput \"y\" %y";
    assert!(!optimized(program, &Options::default(), None).unwrap().contains("control"));
}

#[test]
fn a_flag_compiles_only_its_own_branch_and_only_once() {
    let [yes, no] = ["y Neg x", "y Concat x x axis=0"].map(|node| Graph::default().node(node));
    let graph = Graph::default().input("x", &["n"]).typed_input("flag", 9, &[]);
    let graph = graph.node_with("y If flag", [("then_branch", yes), ("else_branch", no)]);
    let model = load(graph.model(13), &Options::default()).unwrap();
    let mut compilations = Vec::new();
    for (length, flag) in [(2, true), (3, false), (4, true), (5, false)] {
        let flag_tensor = Tensor::from_numbers(tenon::DType::Bool, Vec::new(), [flag.into()]).unwrap();
        let y = model.run(&[&noise("x", &[length]), &flag_tensor]).unwrap().remove(0);
        assert_eq!(y.shape(), [if flag { length } else { 2 * length }]);
        compilations.push(model.compilations());
    }
    assert_eq!(compilations[1], compilations[3]);
}

/// Gives `false` for every segment, and counts how many of its results are alive at once.
#[derive(Default)]
struct Census {
    alive: Arc<[u8; 1]>,
    most: usize,
}

struct Counted(Arc<[u8; 1]>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &*self.0
    }
}

impl Device for Census {
    type Value = Tensor;

    fn run(&mut self, _: usize, _: &[&Tensor], _: &Bindings) -> tenon::ir::Result<Vec<Tensor>> {
        self.most = self.most.max(Arc::strong_count(&self.alive));
        let data = Counted(self.alive.clone());
        Ok(vec![Tensor::from_bytes(DType::Bool, Vec::new(), bytes::Bytes::from_owner(data))?])
    }

    fn read(&mut self, value: &Tensor) -> tenon::ir::Result<Tensor> {
        Ok(value.clone())
    }

    fn stack(&mut self, dtype: DType, shape: Vec<usize>, values: &[Tensor]) -> tenon::ir::Result<Tensor> {
        Tensor::joined(dtype, shape, values)
    }
}

#[test]
fn a_value_between_segments_is_freed_after_its_last_use() {
    let link = |k| format!("%n{k} = not %v{k}\n%v{} = control choose(%v{k}, %n{k}; %n{k}) : bool[]\n", k + 1);
    let text = format!("tenon 1\ninput \"x\" %v0: bool[]\n{}output \"y\" %v20", String::from_iter((0..20).map(link)));
    let program = Compiler::new(&Options::default()).unwrap().import(&Source::text(&text)).unwrap();
    let (mut census, x) = (Census::default(), Tensor::from_slice(&[], &[true]).unwrap());
    Flow::new(&program).unwrap().0.run(&mut census, &[&x], Bindings::default(), Context::default()).unwrap();
    assert_eq!(census.most, 2);
}

#[test]
fn an_endless_loop_ends() {
    let program = "%s = literal(i64, [], [0])
        %y = iterate(highest(i64), true, [%s], given -> [true, given[1]])\noutput \"y\" %y";
    assert_error(run(program, &Options::default(), &[]), "more than 16777216 trips");
}

#[test]
fn trips_must_give_one_shape_to_be_stacked() {
    let program = "input \"n\" %n: i64[]
        %y = iterate(%n, true, [], given -> [true, iota(; size = measure(given[0])[0])])\noutput \"y\" %y";
    for options in both_targets() {
        assert_eq!(run(program, &options, &[&integer(0)]).unwrap()[0].shape(), [0, 0]);
        assert_error(run(program, &options, &[&integer(2)]), "the shapes [0] and [1], which cannot be stacked");
    }
}

#[test]
fn control_that_makes_no_sense_is_refused() {
    let enter = "%t, %s = control enter(%n, %yes, %x) : i64[], f32[8]";
    let cases = [
        (&format!("{enter}\n%y = -%s")[..], "used outside it"),
        (&format!("{enter}\n%z = control leave(%t, %yes, %s) : f32[8]\n%y = %z + %s"), "used outside it"),
        (&format!("{enter}\n%y = control leave(%t, %yes, %s) : f32[9]"), "must be f32[9], but it is f32[8]"),
        ("%y = control leave(%n, %yes, %x) : f32[8]", "must be the first result of an `enter`"),
        ("%y = control choose(%n, %x; %x) : f32[8]", "do not fit it"),
        ("%y = control choose(%yes, %n; %x) : f32[8]", "must be f32[8], but it is i64[]"),
        ("%y = dispatch {\n%z = control seed() : i64[2]\nyield %z\n}", "inside a region"),
        ("%k = literal(i64, [], [$k])\n%y = control measure(%k) defines $k : i64[]", "depends on itself"),
        ("%m = control measure(%n) defines $k : i64[]\n%y = control measure(%m) defines $k : i64[]", "defined twice"),
        ("%m = -%n\n%y = control measure(%m) defines $k : i64[]", "$k is -2, but must be from 0"),
    ];
    for (statements, cause) in cases {
        let start = "input \"x\" %x: f32[8]\ninput \"n\" %n: i64[]\n%yes = literal(bool, [], [true])";
        let program = format!("{start}\n{statements}\noutput \"y\" %y");
        assert_error(run(&program, &Options::default(), &[&noise("x", &[8]), &integer(2)]), cause);
    }
}

#[test]
fn draws_differ_by_node_trip_and_run_and_a_seed_repeats_them() {
    let program = "tenon 1\n%a = onnx.RandomUniform(; shape = [4])\n%b = onnx.RandomUniform(; shape = [4])
        %c = iterate(2, true, [], given -> [true, onnx.RandomUniform(; shape = [4])])
        %y = concat(%a, %b, reshape(%c, [8]); axis = 0)\noutput \"y\" %y";
    let two_runs = |options: &Options, seed| {
        let model = Model::new(Source::text(program), &Options { seed, ..options.clone() }).unwrap();
        [(); 2].map(|()| model.run(&[]).unwrap()[0].to_vec::<f32>().unwrap()).concat()
    };
    let [cpu, reference] = both_targets();
    let mut draws = two_runs(&cpu, Some(7));
    assert_eq!(draws, two_runs(&reference, Some(7)));
    assert_ne!(draws, two_runs(&cpu, Some(8)));
    assert_ne!(two_runs(&cpu, None), two_runs(&cpu, None));
    draws.sort_by(f32::total_cmp);
    draws.dedup();
    assert_eq!(draws.len(), 32);
}

#[test]
fn draws_have_the_right_moments() {
    let cases = [
        ("onnx.RandomUniform(; shape = [40000], low = -1.0, high = 5.0)", 2.0, 3.0),
        ("onnx.RandomNormal(; shape = [200, 200], mean = 1.0, scale = 2.0)", 1.0, 4.0),
        ("onnx.Bernoulli(fill(; shape = [40000], value = 0.25, dtype = f32))", 0.25, 0.1875),
        ("onnx.Multinomial(log(constant(f32, [1, 3], [1, 0, 3])); sample_size = 40000)", 1.5, 0.75),
    ];
    for (value, mean, variance) in cases {
        let options = Options { seed: Some(1), ..Options::default() };
        let draws = run(&format!("%y = {value}\noutput \"y\" %y"), &options, &[]).unwrap().remove(0);
        let moment = |power| draws.numbers().map(|it| (it.to_f64() - mean).powi(power)).sum::<f64>() / 4e4;
        assert!(moment(1).abs() < 0.02 * f64::sqrt(variance), "the mean of {value}");
        assert!((moment(2) / variance - 1.0).abs() < 0.03, "the variance of {value}");
    }
}
