//! Random graphs, on the CPU with each instruction set, on the GPU, and on the reference target.

use std::num::NonZeroUsize;

use tenon::ir::{Bindings, Function, Number};
use tenon::{Compiler, DType, Model, Options, Part, RunOptions, Target, Tensor, Type, samples};

use crate::layers::{Layers, assert_agree};
use crate::support::{run, seeds, source};

/// The outputs and the inputs for two values of the symbol.
fn cases(reference: &Model) -> [(Vec<Tensor>, Vec<Tensor>); 2] {
    [1, 9].map(|n| {
        let mut symbols = Bindings::default();
        symbols.set("n".into(), n);
        let inputs: Vec<Tensor> =
            reference.inputs().iter().map(|(name, ty)| samples::generate(name, ty, &symbols).unwrap()).collect();
        (reference.run(&Vec::from_iter(&inputs)).unwrap(), inputs)
    })
}

#[test]
#[cfg(feature = "gpu")]
fn the_gpu_agrees_with_the_reference() {
    let folder = crate::support::Folder::new();
    let [software, discrete, _] = crate::support::gpu_pipelines(&folder);
    // Small tensors would never get a staged spread.
    let way = "[[[4, 2], [2, 4], 1, 1, 8, [0, 0, 0]]]";
    let staged = folder.with_pipeline(&format!("extends = \"gpu\"\n[params.spread]\nproduct_ways = [{way}, {way}]"));
    for (seed, options) in seeds(150).zip([software, discrete, staged].iter().cycle()) {
        let (text, weights) = Layers::program(seed);
        crate::gpu::validate(&source(&text, &weights), options);
        let load = |options: &Options| Model::new(source(&text, &weights), options).unwrap();
        let Some(model) = crate::support::has_adapter().then(|| load(options)) else { continue };
        for (expected, inputs) in cases(&load(&Options { target: Some(Target::Reference), ..Options::default() })) {
            let found =
                model.run(&Vec::from_iter(&inputs)).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}"));
            assert_agree(&found, &expected, &format!("seed {seed}:\n{text}"));
        }
    }
}

#[test]
fn the_cpu_agrees_with_the_reference_on_every_instruction_set() {
    // Tiny tiles, and threads for any work at all, so that small tensors take the paths that large ones do.
    let folder = crate::support::Folder::new();
    let small = folder.with_pipeline(
        "extends = \"cpu\"\n[params.tile]\ntile_elements = 48\nmin_product_rows = 5\nwork_per_thread = 1",
    );
    for seed in seeds(150) {
        let (text, weights) = Layers::program(seed);
        let load = |options: &Options| {
            Model::new(source(&text, &weights), options).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}"))
        };
        let cases = cases(&load(&Options { target: Some(Target::Reference), ..Options::default() }));
        for name in tenon::instruction_sets() {
            let base = if seed % 2 == 0 { small.clone() } else { Options::default() };
            let [alone, together] = [1, 3].map(|threads| {
                load(&Options {
                    instruction_set: Some(name.into()),
                    threads: NonZeroUsize::new(threads),
                    ..base.clone()
                })
            });
            for (expected, inputs) in &cases {
                let [found, threaded] = [&alone, &together].map(|model| model.run(&Vec::from_iter(inputs)).unwrap());
                assert_agree(&found, expected, &format!("seed {seed} on {name}:\n{text}"));
                assert_eq!(
                    samples::difference(&threaded, &found, 0.0),
                    None,
                    "seed {seed} depends on the thread count"
                );
            }
        }
    }
}

#[test]
fn the_text_form_round_trips_at_every_level() {
    let compiler = Compiler::new(&Options::default()).unwrap();
    for seed in seeds(150) {
        let (text, weights) = Layers::program(seed);
        for stop_after in [Some("rewrite-onnx"), Some("simplify"), Some("clone-producers"), None] {
            let mut program = compiler.import(&source(&text, &weights)).unwrap();
            compiler
                .optimize(
                    &mut program,
                    RunOptions {
                        part: stop_after.map_or(Part::Whole, Part::Through),
                        verify_each: true,
                        ..RunOptions::default()
                    },
                )
                .unwrap();
            let printed = tenon::ir::print(&program);
            let read = compiler
                .import(&source(&printed.text, &printed.weights))
                .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert_eq!(tenon::ir::print(&read).text, printed.text, "seed {seed}");
        }
    }
}

#[test]
fn every_scalar_function_and_cast_agrees_on_awkward_values() {
    let floats = [
        0.0,
        1.0,
        -1.0,
        2.5,
        -3.5,
        0.1,
        7.0,
        200.0,
        -129.0,
        7e4,
        3e9,
        -1e19,
        1e30,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    for &dtype in DType::ALL {
        let numbers = floats.map(|value| Number::float(dtype, value));
        let (x, ty) = (
            Tensor::from_numbers(dtype, vec![floats.len()], numbers).unwrap(),
            Type::new(dtype, [floats.len().into()]),
        );
        let is_typed = |function: &&Function| {
            **function == Function::FromBits
                || function.result_type(&[dtype; 3][..function.arity()]).is_ok() && function.arity() < 3
        };
        let call = |function: &Function| match function {
            Function::Div | Function::Rem if dtype.is_integer() => {
                format!("{}(%x[i], select(%x[j] == 0, 3, %x[j]))", function.name())
            }
            Function::FromBits => "from_bits(%x[i], to_bits(%x[j]) + i)".into(),
            _ => format!("{}({})", function.name(), ["%x[i]", "%x[j]"][2 - function.arity()..].join(", ")),
        };
        let casts = DType::ALL.iter().map(|to| format!("{to}(%x[j])"));
        let bodies: Vec<String> = Function::ALL.iter().filter(is_typed).map(call).chain(casts).collect();
        for name in tenon::instruction_sets() {
            agree_on(&x, &ty, &bodies, Options { instruction_set: Some(name.into()), ..Options::default() }, 4e-7);
        }
        // WGSL has looser arithmetic, cannot reduce a huge angle exactly, and has no `erf` of f64.
        #[cfg(feature = "gpu")]
        {
            let is_beyond = |body: &String| {
                dtype.is_float() && ["sin", "cos"].contains(&&body[..3])
                    || dtype == DType::F64 && body.starts_with("erf")
            };
            agree_on(
                &x,
                &ty,
                &Vec::from_iter(bodies.into_iter().filter(|body| !is_beyond(body))),
                on(Target::Gpu),
                2e-5,
            );
        }
    }
}

fn on(target: Target) -> Options {
    Options { target: Some(target), ..Options::default() }
}

/// Compares a target with the reference on expressions of each pair of elements.
fn agree_on(x: &Tensor, ty: &Type, bodies: &[String], options: Options, tolerance: f64) {
    let statements: String =
        bodies.iter().enumerate().map(|(n, body)| format!("%y{n} = tensor [i < 16, j < 16] {body}\n")).collect();
    let outputs: String = (0..bodies.len()).map(|n| format!("output \"y{n}\" %y{n}\n")).collect();
    let program = format!("input \"x\" %x: {ty}\n{statements}{outputs}");
    let (target, options) = ((options.target, options.instruction_set.clone()), [options, on(Target::Reference)]);
    #[cfg(feature = "gpu")]
    if target.0 == Some(Target::Gpu) {
        crate::gpu::validate(&tenon::Source::text(&format!("tenon 1\n{program}")), &options[0]);
        if !crate::support::has_adapter() {
            return;
        }
    }
    let [found, expected] = options.map(|options| run(&program, &options, &[x]).unwrap());
    let mut wrong = Vec::new();
    for (body, (found, expected)) in bodies.iter().zip(found.iter().zip(&expected)) {
        let differs = |(_, (a, b)): &(usize, (Number, Number))| {
            let (p, q) = (a.to_f64(), b.to_f64());
            a != b && !(a.dtype().is_float() && ((p / q - 1.0).abs() < tolerance || p == q || p.is_nan() && q.is_nan()))
        };
        let first = found.numbers().zip(expected.numbers()).enumerate().find(differs);
        wrong.extend(
            first.map(|(n, (a, b))| format!("{body} of {} and {} is {a}, not {b}", x.get(n / 16), x.get(n % 16))),
        );
    }
    assert!(wrong.is_empty(), "{ty} on {target:?}: {wrong:#?}");
}
