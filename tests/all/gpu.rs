//! The GPU target at its limits. With no adapter, the tests that run anything say that they are skipped.

use tenon::gpu::DeviceTensor;
use tenon::{Compiler, Model, Options, RunOptions, Source, Target, Tensor};

use crate::support::{Folder, assert_close, assert_error, floats, gpu_pipelines, has_adapter, noise, run};

/// Checks every shader of a program with naga.
pub fn validate(source: &Source, options: &Options) {
    let compiler = Compiler::new(options).unwrap();
    let mut program = compiler.import(source).unwrap();
    compiler.optimize(&mut program, RunOptions { verify_each: true, ..RunOptions::default() }).unwrap();
    for shader in tenon::gpu::shaders(&program).unwrap() {
        let module =
            naga::front::wgsl::parse_str(&shader).unwrap_or_else(|error| panic!("{}", error.emit_to_string(&shader)));
        let mut validator = naga::valid::Validator::new(Default::default(), naga::valid::Capabilities::all());
        validator.validate(&module).unwrap_or_else(|error| panic!("{}", error.emit_to_string(&shader)));
    }
}

fn on(target: Target) -> Options {
    Options { target: Some(target), ..Options::default() }
}

/// Validates a program with one input under each pipeline, and compares its results with the CPU's.
fn agrees_with_the_cpu(ty: &str, statements: &str, inputs: &[Tensor]) {
    let program = format!("input \"x\" %x: {ty}\n{statements}\noutput \"y\" %y");
    let (folder, source) = (Folder::new(), || Source::text(&format!("tenon 1\n{program}")));
    for options in gpu_pipelines(&folder) {
        validate(&source(), &options);
        let Some(model) = has_adapter().then(|| Model::new(source(), &options).unwrap()) else { continue };
        for x in inputs {
            let found = model.run(&[x]).unwrap_or_else(|error| panic!("{statements}: {error}"));
            assert_close(&found, &run(&program, &on(Target::Cpu), &[x]).unwrap());
        }
    }
}

#[test]
fn products_of_every_size_have_a_spread() {
    let inputs = [0, 1, 3, 20, 70, 700].map(|rows| noise("x", &[rows, 260]));
    let weights = "%w = tensor [k < 260, n < 1030] sin(f32(k * n)) / 16";
    agrees_with_the_cpu("f32[$m, 260]", &format!("{weights}\n%y = gelu(matmul(%x, %w) + 1)"), &inputs);
}

#[test]
fn convolutions_pad_as_they_load() {
    let filters = "%w = tensor [f < 68, c < 3, a < 3, b < 3] sin(f32(f + 5 * c + a * b))";
    let layers = "%a = relu(onnx.Conv(%x, %w; pads = [1, 1, 1, 1]))
        %y = onnx.Conv(%a, transpose(%w; perm = [1, 0, 2, 3]); pads = [0, 1, 2, 1], strides = [2, 1])";
    let inputs = [[1, 3, 5, 4], [2, 3, 50, 41]].map(|shape| noise("x", &shape));
    agrees_with_the_cpu("f32[$n, 3, $h, $w]", &format!("{filters}\n{layers}"), &inputs);
}

#[test]
fn attention_works_whether_or_not_its_scores_fit_workgroup_memory() {
    let statements =
        "%q = tensor [b < 1, h < 2, s < min($n, 19), c < 8] %x[b, h, s, c]\n%y = onnx.Attention(%q, %x, -%x)[0]";
    agrees_with_the_cpu("f32[1, 2, $n, 8]", statements, &[1, 37, 13000].map(|keys| noise("x", &[1, 2, keys, 8])));
}

#[test]
fn long_reductions_stay_accurate() {
    let x = floats(&[1 << 18, 4], &vec![0.1; 1 << 20]);
    let cases = [("f32[$n, 4]", "[0]"), ("f32[$n, 4]", "[0, 1]"), ("f32[262144, 4]", "[0, 1]")];
    for (ty, axes) in cases.into_iter().filter(|_| has_adapter()) {
        let program = format!("input \"x\" %x: {ty}\n%y = reduce_mean(%x; axes = {axes})\noutput \"y\" %y");
        let mean = run(&program, &on(Target::Gpu), &[&x]).unwrap()[0].get(0).to_f64();
        assert!((mean / 0.1 - 1.0).abs() < 1e-3, "{ty} over {axes}: {mean}");
    }
}

#[test]
fn attention_is_one_dispatch_and_a_split_reduction_is_two() {
    let dispatches = |ty: &str, value: &str| {
        let compiler = Compiler::new(&on(Target::Gpu)).unwrap();
        let text = format!("tenon 1\ninput \"x\" %x: {ty}\n%y = {value}\noutput \"y\" %y");
        let mut program = compiler.import(&Source::text(&text)).unwrap();
        compiler.optimize(&mut program, RunOptions::default()).unwrap();
        tenon::ir::print(&program).text.matches("dispatch {").count()
    };
    let attention = "matmul(softmax(matmul(%x, transpose(%x; perm = [0, 2, 1])); axis = 2), %x)";
    assert_eq!(dispatches("f32[$b, $n, 32]", attention), 1);
    assert_eq!(dispatches("f32[3, 720, 1280]", "reduce_mean(%x; axes = [1, 2])"), 2);
}

#[test]
fn an_op_may_have_more_operands_than_there_are_bindings() {
    let parts: Vec<String> = (1..30).map(|n| format!("cumulative(%x * {n}; axis = 0, combiner = \"max\")")).collect();
    agrees_with_the_cpu("f32[5]", &format!("%y = concat({}; axis = 0)", parts.join(", ")), &[noise("x", &[5])]);
}

#[test]
fn a_grid_may_have_more_than_65535_workgroups() {
    let statements = "%y = tensor [i < 70001] %x[i] * 2 with spread([[[], [1, 1], [1, 1], 1, 1, 0, [0, 0, 0]]])";
    agrees_with_the_cpu("f32[70001]", statements, &[noise("x", &[70001])]);
}

#[test]
fn scans_sorts_and_scatters_agree() {
    let inputs = [0, 1, 2, 8, 301].map(|length| noise("x", &[length, 3]));
    let places = "tensor [i < $n, _ < 1] i64(abs(%x[i, 0]) * f32($n))";
    for value in [
        "cumulative(%x; axis = 0, combiner = \"add\")".into(),
        "argsort(round(%x * 9); axis = 0, count = $n, descending = true)".into(),
        format!("scatter_slices(%x, {places}, -%x)"),
        format!("scatter_slices(%x, {places}, %x; combiner = \"add\")"),
        "onnx.NonZero(%x > 0)".into(),
    ] {
        agrees_with_the_cpu("f32[$n, 3]", &format!("%y = {value}"), &inputs);
    }
}

#[test]
fn faults_are_reported_as_on_the_cpu() {
    let (x, ids) = (noise("x", &[40]), Tensor::from_slice(&[2], &[0_i64, 1 << 32]).unwrap());
    for value in
        ["gather(%x, %ids; axis = 0)", "tensor [i < $n] %x[i - 1]", "%ids / %ids"].into_iter().filter(|_| has_adapter())
    {
        let program = format!("input \"x\" %x: f32[$n]\ninput \"ids\" %ids: i64[2]\n%y = {value}\noutput \"y\" %y");
        let [found, expected] =
            [Target::Gpu, Target::Cpu].map(|target| run(&program, &on(target), &[&x, &ids]).unwrap_err().to_string());
        assert_eq!(found, expected);
    }
}

#[test]
fn a_cache_stays_on_the_device_and_a_run_is_one_submission() {
    let program = "tenon 1\ninput \"x\" %x: f32[1, 64]\ninput \"cache\" %cache: f32[$n, 64]
        %all = concat(%cache, %x; axis = 0)\n%sum = reduce_sum(%all; axes = [0, 1])
        output \"sum\" %sum\noutput \"all\" %all";
    let Some(model) = has_adapter().then(|| Model::new(Source::text(program), &on(Target::Gpu)).unwrap()) else {
        return;
    };
    let (x, mut cache) = (DeviceTensor::from(floats(&[1, 64], &[0.5; 64])), DeviceTensor::from(floats(&[0, 64], &[])));
    for step in 1..5 {
        let mut outputs = model.run_on_device(&[&x, &cache], |position| position == 0).unwrap();
        cache = outputs.remove(1);
        assert_eq!((outputs[0].on_host(), cache.on_host()), (Some(&floats(&[1, 1], &[32.0 * step as f32])), None));
        let traffic = model.gpu().unwrap().take_traffic();
        assert_eq!((traffic.submissions, traffic.uploaded_bytes, traffic.downloaded_bytes), (1, 256, 4));
    }
    assert_eq!(model.gpu().unwrap().download(&cache).unwrap(), floats(&[4, 64], &[0.5; 256]));
}

#[test]
fn a_weight_is_stored_narrow_only_if_it_loses_nothing() {
    for (step, bytes) in [(1.0, 200), (1.0001, 400)].into_iter().filter(|_| has_adapter()) {
        let weight = floats(&[100], &Vec::from_iter((0..100).map(|n| step * n as f32)));
        let Source::Text(text, _) = Source::text("tenon 1\n%w = weight(f32, [100], \"w\")\noutput \"w\" %w") else {
            unreachable!()
        };
        let model = Model::new(Source::Text(text, vec![("w".into(), weight.clone())]), &on(Target::Gpu)).unwrap();
        assert_eq!(model.run(&[]).unwrap(), [weight]);
        assert_eq!(model.gpu().unwrap().take_traffic().downloaded_bytes, bytes);
    }
}

#[test]
fn what_cannot_run_is_refused_and_never_runs_on_the_cpu() {
    let model = |options: &Options| Model::load("examples/digits/model.onnx", options);
    assert_error(model(&Options { adapter: Some("an abacus".into()), ..on(Target::Gpu) }), "no GPU adapter");
    if has_adapter() {
        let program = "input \"x\" %x: f64[1]\n%y = erf(%x)\noutput \"y\" %y";
        assert_error(run(program, &on(Target::Gpu), &[&Tensor::from_slice(&[1], &[0.5_f64]).unwrap()]), "f64");
        assert!(Folder::new().tenon("devices").succeeds().starts_with("0: "));
    }
}

/// A software adapter gets all of these right whatever the shader says. NVIDIA's driver does not.
#[test]
fn loose_corners_of_wgsl_give_exact_results() {
    let x = floats(&[4], &[-1.0, 0.5, -7.0, 3.0]);
    for value in [
        "tensor [i < $n] round(%x[i] / (%x[3] / 153))",
        "tensor [i < $n] rem(i64(%x[i]), 6) + rem(i64(%x[i]), 4)",
        "tensor [] max [i < $n] %x[i] > 1",
        "tensor [i < $n] select(%x[i] < 0, f32(0), f32(-inf)) + select(%x[i] < 1, f32(-inf), f32(0)) == -inf",
    ] {
        agrees_with_the_cpu("f32[$n]", &format!("%y = {value}"), std::slice::from_ref(&x));
    }
}
