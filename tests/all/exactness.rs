//! Small whole numbers in, and the same exact numbers out, on every target; and no result spoilt by what it does not read.

use fastrand::Rng;
use tenon::ir::Number;
use tenon::{DType, Model, Options, Target, Tensor, samples};

use crate::support::{Folder, assert_contains, noise, optimized_with, seeds, source};

/// The stock rules, with thresholds that small tensors pass.
const EAGER: &str = "extends = \"cpu\"
params.target.spare_adders = 1
params.kernels.min_paired_rows = 2
params.pair-terms = { min_paired_terms = 2, min_paired_columns = 2 }
params.winograd = { min_channels = 2, min_pixels = [30, 1] }";

/// A chain of operators on images. It is worked out in f64 as it grows, and takes only steps whose results are exact.
struct Chain {
    rng: Rng,
    x: Tensor,
    /// In these, `T` is the element type.
    statements: Vec<String>,
    weights: Vec<(String, Tensor)>,
    /// The result of each statement.
    results: Vec<Tensor>,
}

impl Chain {
    fn new(seed: u64) -> Chain {
        let mut rng = Rng::with_seed(seed);
        let shape = [rng.usize(1..3), rng.usize(2..20), rng.usize(3..10), rng.usize(3..20)];
        let x = whole_numbers(&mut rng, &shape, 50);
        let mut chain = Chain { rng, statements: vec!["%x".into()], weights: Vec::new(), results: vec![x.clone()], x };
        for _ in 0..8 {
            let (statements, weights) = (chain.statements.len(), chain.weights.len());
            let step = chain.step();
            if !step.into_iter().all(|statement| chain.extend(statement)) {
                chain.statements.truncate(statements);
                chain.results.truncate(statements);
                chain.weights.truncate(weights);
            }
        }
        chain
    }

    /// Some statements, in which `%` is the last result. Many undo themselves, so that a quotient or a root is exact.
    fn step(&mut self) -> Vec<String> {
        let &[_, channels, height, width] = self.results.last().unwrap().shape() else { unreachable!() };
        let (number, axis, columns) = (self.rng.usize(2..100), self.rng.usize(1..4), self.rng.usize(2..70));
        let c = format!("constant(T, [], [{number}])");
        let ratio = |a: i32, b: i32| format!("onnx.Div(constant(T, [], [{a}]), constant(T, [], [{b}]))");
        let statements = match self.rng.u8(..14) {
            0 => format!("onnx.Mul(%, {c}) | onnx.Div(%, {c})"),
            1 => {
                let rounding = self.rng.choice(["Ceil", "Floor", "Round"]).unwrap();
                format!("onnx.Mul(%, {c}) | onnx.Div(%, 2 * {c}) | onnx.{rounding}(%)")
            }
            2 => {
                let w = self.weight(&[channels, 1, 1], 60);
                format!("onnx.Mul(%, {w}) | onnx.Div(%, onnx.Sqrt(onnx.Mul({w}, {w}) + 0))")
            }
            3 => {
                let root = "onnx.ReduceMax(onnx.Abs(%x)) + 1";
                format!("onnx.Mul(%, {root}) | onnx.Div(%, onnx.Sqrt(onnx.Pow({root}, 2)))")
            }
            4 => {
                let (power, steps) = self.rng.choice([(2, 1), (2, 3), (4, 1), (4, 3), (4, 5)]).unwrap();
                format!("onnx.Clip(%, -9, 9) | onnx.Pow(%, {power}) | onnx.Pow(%, {})", ratio(steps, power))
            }
            5 => format!("onnx.Mod(%, {c}; fmod = 1)"),
            6 | 7 => {
                let (w, pad) = (self.weight(&[columns.min(20), channels, 3, 3], 3), self.rng.usize(..2));
                format!("onnx.Conv(%, {w}; pads = {:?}) | onnx.Mod(%, 97; fmod = 1)", [pad; 4])
            }
            8 | 9 => format!("onnx.MatMul(%, {}) | onnx.Mod(%, 89; fmod = 1)", self.weight(&[width, columns], 300)),
            10 => {
                let count = [channels, height, width][axis - 1];
                format!("onnx.Mul(%, {count}) | onnx.ReduceMean(%, constant(i64, [1], [{axis}])) | onnx.Add(%, %x)")
            }
            11 => "onnx.Mul(%, 21) | onnx.AveragePool(%; kernel_shape = [3, 7])".into(),
            12 => {
                let ones = format!("constant(T, [{}], repeat(1, {}))", 2 * width, 2 * width);
                let normalized = format!("onnx.LayerNormalization(%, {ones}; epsilon = 0.0)[0]");
                format!(
                    "onnx.Sign(onnx.Add(onnx.Floor(%), {})) | onnx.Mul(%, {c}) | onnx.Concat(%, -%; axis = 3) | {normalized}",
                    ratio(1, 2)
                )
            }
            _ => "onnx.Transpose(%; perm = [0, 2, 1, 3]) | onnx.Relu(%)".into(),
        };
        statements.split(" | ").map(String::from).collect()
    }

    fn weight(&mut self, shape: &[usize], bound: i32) -> String {
        let name = format!("w{}", self.weights.len());
        self.weights.push((name.clone(), whole_numbers(&mut self.rng, shape, bound)));
        format!("weight(T, {shape:?}, \"{name}\")")
    }

    /// Adds a statement, and says whether its result is exact.
    fn extend(&mut self, statement: String) -> bool {
        let last = format!("%{}", self.statements.len() - 1);
        self.statements.push(statement.replace("%x", "\0").replace('%', &last).replace('\0', "%x"));
        let reference = Options { target: Some(Target::Reference), ..Options::default() };
        let Ok(result) = self.run(DType::F64, &reference) else { return false };
        let nearest = |it: Number| (it.to_f64() * 16.0).round() / 16.0;
        let is_exact = result.numbers().all(|it| (it.to_f64() - nearest(it)).abs() < 1e-9 && it.to_f64().abs() < 1e6);
        let exact = result.numbers().map(|it| Number::float(DType::F32, nearest(it)));
        self.results.push(Tensor::from_numbers(DType::F32, result.shape().into(), exact).unwrap());
        is_exact && result.count() < 20_000
    }

    fn text(&self, dtype: DType) -> String {
        let statements: String = self.statements.iter().enumerate().map(|(n, it)| format!("%{n} = {it}\n")).collect();
        let (shape, last) = (self.x.shape(), self.statements.len() - 1);
        format!("tenon 1\ninput \"x\" %x: {dtype}{shape:?}\n{statements}output \"y\" %{last}")
            .replace("(T,", &format!("({dtype},"))
    }

    fn run(&self, dtype: DType, options: &Options) -> tenon::Result<Tensor> {
        let typed = |it: &Tensor| Tensor::from_numbers(dtype, it.shape().into(), it.numbers()).unwrap();
        let weights = Vec::from_iter(self.weights.iter().map(|(name, it)| (name.clone(), typed(it))));
        Ok(Model::new(source(&self.text(dtype), &weights), options)?.run(&[&typed(&self.x)])?.remove(0))
    }
}

/// None of them is zero, so that any can divide.
fn whole_numbers(rng: &mut Rng, shape: &[usize], bound: i32) -> Tensor {
    let number = |_| (rng.i32(1..=bound) * if rng.bool() { 1 } else { -1 }) as f32;
    Tensor::from_slice(shape, &Vec::from_iter((0..shape.iter().product()).map(number))).unwrap()
}

fn on_each_instruction_set(options: &Options) -> impl Iterator<Item = Options> {
    tenon::instruction_sets().into_iter().map(|name| Options { instruction_set: Some(name.into()), ..options.clone() })
}

#[test]
fn exact_results_stay_exact() {
    let (folder, mut steps) = (Folder::new(), 0);
    let mut targets = Vec::from_iter(on_each_instruction_set(&folder.with_pipeline(EAGER)));
    targets.extend([Target::Cpu, Target::Reference].map(|it| Options { target: Some(it), ..Options::default() }));
    #[cfg(feature = "gpu")]
    targets
        .extend(crate::support::gpu_pipelines(&folder).into_iter().take(2).filter(|_| crate::support::has_adapter()));
    for seed in seeds(30) {
        let chain = Chain::new(seed);
        steps += chain.statements.len();
        for options in &targets {
            let (found, text) = (chain.run(DType::F32, options).unwrap(), chain.text(DType::F32));
            let expected = chain.results.last().unwrap();
            let wrong = found.numbers().zip(expected.numbers()).find(|(a, b)| a.to_f64() != b.to_f64());
            assert_eq!(wrong, None, "seed {seed} with {options:?}:\n{text}");
        }
    }
    assert!(steps > 8 * seeds(30).count(), "most steps must be exact");
}

#[test]
fn a_convolution_depends_only_on_its_window() {
    let (folder, rng) = (Folder::new(), &mut Rng::with_seed(0));
    let (options, weights) = (folder.with_pipeline(EAGER), [("w".into(), noise("w", &[9, 5, 3, 3]))]);
    for (height, width, pad) in [(12, 8, 1), (13, 10, 1), (11, 14, 0), (5, 5, 1), (8, 9, 2)] {
        for declared in [format!("2, 5, {height}, {width}"), "$n, 5, $h, $w".into()] {
            let value = format!("onnx.Conv(%x, weight(f32, [9, 5, 3, 3], \"w\"); pads = {:?})", [pad; 4]);
            let text = format!("tenon 1\ninput \"x\" %x: f32[{declared}]\n%y = {value}\noutput \"y\" %y");
            assert_contains(&optimized_with(source(&text, &weights), &options, Some("winograd")).unwrap(), "global");
            let load = |options: Options| Model::new(source(&text, &weights), &options).unwrap();
            let reference = load(Options { target: Some(Target::Reference), ..Options::default() });
            let models = Vec::from_iter(on_each_instruction_set(&options).map(load));
            for (others, odd) in [(1.0, f32::NAN), (1.0, f32::INFINITY), (1.0, -1e9), (1.0, 3e4), (0.0, 1.0)].repeat(4)
            {
                let shape = [2, 5, height, width];
                let mut x = Vec::from_iter(noise("x", &shape).numbers().map(|it| others * it.to_f64() as f32));
                let plain = reference.run(&[&Tensor::from_slice(&shape, &x).unwrap()]).unwrap().remove(0);
                let place = rng.usize(..x.len());
                x[place] = odd;
                let x = Tensor::from_slice(&shape, &x).unwrap();
                let expected = reference.run(&[&x]).unwrap().remove(0);
                for found in models.iter().map(|model| model.run(&[&x]).unwrap().remove(0)) {
                    let is_spoilt = |&n: &usize| {
                        let [found, expected, plain] = [&found, &expected, &plain].map(|it| it.get(n).to_f64());
                        let error = (found - plain).abs();
                        (expected.is_infinite() && found != expected)
                            || (expected == plain && (error.is_nan() || error > 1e-4 * f64::from(others)))
                    };
                    assert_eq!((0..found.count()).find(is_spoilt), None, "with {odd} at {place} in:\n{text}");
                }
            }
        }
    }
}

#[test]
fn halves_are_wide_until_a_cast_or_an_output() {
    let x = Tensor::from_numbers(DType::F16, vec![4], [300_i64, -400, 0, 0].map(Number::from)).unwrap();
    for (value, expected) in [
        ("onnx.Sqrt(onnx.ReduceSum(onnx.Reshape(onnx.Mul(%x, %x), constant(i64, [2], [2, 2]))))", 500.0),
        ("onnx.Sqrt(onnx.ReduceSum(onnx.Cast(onnx.Cast(onnx.Mul(%x, %x); to = 1); to = 10)))", f64::INFINITY),
        ("onnx.Sqrt(onnx.ReduceSum(onnx.CastLike(onnx.Cast(onnx.Mul(%x, %x); to = 1), onnx.Neg(%x))))", f64::INFINITY),
        // ONNX Runtime drops a cast to the same type.
        ("onnx.Sqrt(onnx.ReduceSum(onnx.Cast(onnx.Mul(%x, %x); to = 10)))", 500.0),
        ("onnx.ReduceSum(onnx.Mul(%x, %x))", f64::INFINITY),
    ] {
        for options in crate::support::both_targets() {
            let program = format!("input \"x\" %x: f16[4]\n%y = {value}\noutput \"y\" %y");
            let found = crate::support::run(&program, &options, &[&x]).unwrap();
            let expected =
                Tensor::from_numbers(DType::F16, found[0].shape().into(), [Number::float(DType::F16, expected)])
                    .unwrap();
            assert_eq!(samples::difference(&found, &[expected], 0.0), None, "{value}");
        }
    }
}
