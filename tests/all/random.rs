//! Random graphs, on the CPU with each instruction set, on the GPU, and on the reference target.

use std::num::NonZeroUsize;

use fastrand::Rng;
use tenon::ir::{Bindings, Function, Number};
use tenon::{Compiler, DType, Model, Options, Part, RunOptions, Source, Target, Tensor, Type, samples};

use crate::support::run;

/// A program under construction. Its values stay small, so that errors stay comparable.
struct Builder {
    rng: Rng,
    inputs: String,
    statements: String,
    weights: Vec<(String, Tensor)>,
    /// The shape of each value: numbers, and the symbol `$n`.
    values: Vec<Vec<String>>,
}

impl Builder {
    fn extent(&mut self) -> String {
        (*self.rng.choice(&["1", "2", "3", "4", "7", "16", "19", "$n"]).unwrap()).into()
    }

    fn push(&mut self, value: String, shape: Vec<String>) -> usize {
        self.statements += &format!("%{} = {value}\n", self.values.len());
        self.values.push(shape);
        self.values.len() - 1
    }

    /// A weight or an input.
    fn leaf(&mut self, shape: Vec<String>) -> usize {
        let (name, extents) = (format!("x{}", self.values.len()), shape.join(", "));
        match shape.iter().map(|extent| extent.parse().ok()).collect::<Option<Vec<usize>>>() {
            Some(sizes) if self.rng.u8(..3) > 0 => {
                self.weights.push((name.clone(), crate::support::noise(&name, &sizes)));
                self.push(format!("weight(f32, [{extents}], \"{name}\")"), shape)
            }
            _ => {
                self.inputs += &format!("input \"{name}\" %{name}: f32[{extents}]\n");
                self.push(format!("%{name}"), shape)
            }
        }
    }

    fn grow(&mut self) {
        let x = self.rng.usize(self.values.len().saturating_sub(2)..self.values.len());
        let mut shape = self.values[x].clone();
        let (rank, axis) = (shape.len(), self.rng.usize(..shape.len()));
        let size: Option<usize> = shape[axis].parse().ok();
        let on_axis = |value: &str, others: &str| {
            format!("[{}]", Vec::from_iter((0..rank).map(|a| if a == axis { value } else { others })).join(", "))
        };
        let value = match (self.rng.u8(..15), size) {
            (0 | 1, _) => format!(
                "{}(%{x})",
                self.rng.choice(["relu", "tanh", "sigmoid", "gelu", "abs", "neg", "sin", "erf"]).unwrap()
            ),
            (2 | 3, _) => {
                let twin = (0..x).rfind(|&other| self.values[other] == shape).filter(|_| self.rng.bool());
                let broadcast = shape[axis..]
                    .iter()
                    .map(|extent| if self.rng.u8(..4) == 0 { "1".into() } else { extent.clone() })
                    .collect();
                let other = twin.unwrap_or_else(|| self.leaf(broadcast));
                format!("{}(%{x}, %{other})", self.rng.choice(["add", "add", "sub", "mul", "max", "min"]).unwrap())
            }
            (4, _) => {
                let mut perm: Vec<usize> = (0..rank).collect();
                self.rng.shuffle(&mut perm);
                shape = perm.iter().map(|&axis| shape[axis].clone()).collect();
                format!("transpose(%{x}; perm = {perm:?})")
            }
            (5, _) => {
                shape[axis] = "1".into();
                format!(
                    "{}(%{x}; axes = [{axis}])",
                    self.rng.choice(["reduce_mean", "reduce_max", "reduce_min"]).unwrap()
                )
            }
            (6, _) if self.rng.bool() => format!("softmax(%{x}; axis = {axis})"),
            (6, _) => format!("standardize(%{x}; axes = [{axis}], epsilon = 0.1)[0]"),
            (7 | 8, _) if rank > 1 => {
                let columns =
                    if self.rng.u8(..3) == 0 && rank < 4 { self.rng.usize(30..140).to_string() } else { self.extent() };
                let batch = if self.rng.bool() { &shape[..rank - 2] } else { &[] };
                let right = self.leaf([batch, &[shape[rank - 1].clone(), columns.clone()]].concat());
                shape[rank - 1] = columns;
                let product = self.push(format!("matmul(%{x}, %{right})"), shape.clone());
                format!("min(%{product}, 2)")
            }
            (9 | 10, _)
                if let (Ok(channels), true) = (
                    shape.get(1).map_or("", String::as_str).parse::<usize>(),
                    rank > 2 && !shape[2..].contains(&"$n".into()),
                ) =>
            {
                let (window, stride, spatial) = (self.rng.usize(1..4), self.rng.usize(1..3), rank - 2);
                let settings =
                    format!("strides = {:?}, pads = {:?}", vec![stride; spatial], vec![window / 2; 2 * spatial]);
                shape[2..].iter_mut().for_each(|it| {
                    *it = ((it.parse::<usize>().unwrap_or(1) + window / 2 * 2 - window) / stride + 1).to_string()
                });
                if self.rng.u8(..4) == 0 {
                    format!(
                        "onnx.{}Pool(%{x}; kernel_shape = {:?}, {settings})",
                        self.rng.choice(["Max", "Average"]).unwrap(),
                        vec![window; spatial]
                    )
                } else {
                    let groups = if self.rng.u8(..4) == 0 && channels < 8 { channels } else { 1 };
                    let filters = groups
                        * if groups == 1 { self.rng.choice([1, 5, 16, 70]).unwrap() } else { self.rng.usize(1..3) };
                    let weights = self.leaf(
                        [vec![filters, channels / groups], vec![window; spatial]]
                            .concat()
                            .iter()
                            .map(usize::to_string)
                            .collect(),
                    );
                    shape[1] = filters.to_string();
                    let bias = self.leaf(vec![shape[1].clone()]);
                    format!("onnx.Conv(%{x}, %{weights} / 4, %{bias}; group = {groups}, {settings})")
                }
            }
            (11, Some(size)) if size % 2 == 0 && rank < 4 => {
                shape.splice(axis..=axis, ["2".into(), (size / 2).to_string()]);
                format!("reshape(%{x}, [{}])", shape.join(", "))
            }
            (11, Some(size)) if let Some(Ok(next)) = shape.get(axis + 1).map(|it| it.parse::<usize>()) => {
                shape.splice(axis..axis + 2, [(size * next).to_string()]);
                format!("reshape(%{x}, [{}])", shape.join(", "))
            }
            (12, Some(size)) => {
                shape[axis] = size.div_ceil(2).to_string();
                format!(
                    "slice(%{x}; starts = {}, steps = {}, sizes = [{}])",
                    on_axis(&(size - 1).to_string(), "0"),
                    on_axis("-2", "1"),
                    shape.join(", ")
                )
            }
            (13, Some(size)) => {
                shape[axis] = (2 * size).to_string();
                format!("concat(%{x}, -%{x}; axis = {axis})")
            }
            (14, Some(size)) => {
                shape[axis] = (size + 3).to_string();
                format!("pad(%{x}; before = {}, after = {}, value = 0.5)", on_axis("1", "0"), on_axis("2", "0"))
            }
            _ => format!("%{x} / 3"),
        };
        self.push(value, shape);
    }

    /// The text and weights of a random program.
    fn program(seed: u64) -> (String, Vec<(String, Tensor)>) {
        let mut builder = Builder {
            rng: Rng::with_seed(seed),
            inputs: String::new(),
            statements: String::new(),
            weights: Vec::new(),
            values: Vec::new(),
        };
        let shape: Vec<String> =
            (0..builder.rng.usize(1..5)).map(|axis| if axis == 3 { "5".into() } else { builder.extent() }).collect();
        builder.inputs = format!("input \"x\" %x: f32[{}]\n", shape.join(", "));
        builder.push("%x".into(), shape);
        let elements = |shape: &Vec<String>| shape.iter().map(|extent| extent.parse().unwrap_or(9)).product::<usize>();
        for _ in 0..builder.rng.usize(2..10) {
            if builder.values.iter().all(|shape| elements(shape) < 6000) {
                builder.grow();
            }
        }
        let (last, other) = (builder.values.len() - 1, builder.rng.usize(..builder.values.len()));
        (
            format!("tenon 1\n{}{}output \"y\" %{last}\noutput \"z\" %{other}\n", builder.inputs, builder.statements),
            builder.weights,
        )
    }
}

fn source(text: &str, weights: &[(String, Tensor)]) -> Source {
    let Source::Text(text, _) = Source::text(text) else { unreachable!() };
    Source::Text(text, weights.to_vec())
}

/// Set `TENON_SEEDS` to try more.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TENON_SEEDS").map_or(150, |count| count.parse().unwrap())
}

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

fn assert_agree(found: &[Tensor], expected: &[Tensor], context: &str) {
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(found.ty(), expected.ty());
        // The terms are near 1, so a sum that cancels still has an error on that scale.
        for (a, b) in found.numbers().zip(expected.numbers()).map(|(a, b)| (a.to_f64(), b.to_f64())) {
            assert!((a - b).abs() <= 1e-4 * b.abs().max(1.0), "{a} is not {b} for {context}");
        }
    }
}

#[test]
#[cfg(feature = "gpu")]
fn the_gpu_agrees_with_the_reference() {
    let folder = crate::support::Folder::new();
    let [software, discrete, _] = crate::support::gpu_pipelines(&folder);
    // Small tensors would never get a staged spread.
    let way = "[[[4, 2], [2, 4], 1, 1, 8, [0, 0, 0]]]";
    let staged = folder.with_pipeline(&format!("extends = \"gpu\"\n[params.spread]\nproduct_ways = [{way}, {way}]"));
    for (seed, options) in seeds().zip([software, discrete, staged].iter().cycle()) {
        let (text, weights) = Builder::program(seed);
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
    for seed in seeds() {
        let (text, weights) = Builder::program(seed);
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
    for seed in seeds() {
        let (text, weights) = Builder::program(seed);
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
        agree_on(&x, &ty, &bodies, Target::Cpu, 4e-7);
        // WGSL has looser arithmetic, cannot reduce a huge angle exactly, and has no `erf` of f64.
        #[cfg(feature = "gpu")]
        {
            let is_beyond = |body: &String| {
                dtype.is_float() && ["sin", "cos"].contains(&&body[..3])
                    || dtype == DType::F64 && body.starts_with("erf")
            };
            agree_on(&x, &ty, &Vec::from_iter(bodies.into_iter().filter(|body| !is_beyond(body))), Target::Gpu, 2e-5);
        }
    }
}

/// Compares a target with the reference on expressions of each pair of elements.
fn agree_on(x: &Tensor, ty: &Type, bodies: &[String], target: Target, tolerance: f64) {
    let statements: String =
        bodies.iter().enumerate().map(|(n, body)| format!("%y{n} = tensor [i < 16, j < 16] {body}\n")).collect();
    let outputs: String = (0..bodies.len()).map(|n| format!("output \"y{n}\" %y{n}\n")).collect();
    let program = format!("input \"x\" %x: {ty}\n{statements}{outputs}");
    let options = [target, Target::Reference].map(|target| Options { target: Some(target), ..Options::default() });
    #[cfg(feature = "gpu")]
    if target == Target::Gpu {
        crate::gpu::validate(&Source::text(&format!("tenon 1\n{program}")), &options[0]);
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
