//! Random programs under random schedules and parameters. With a guard page on either side of every buffer, each must
//! give what the reference does.

use std::num::NonZero;

use fastrand::Rng;
use tenon::ir::{Bindings, Number};
use tenon::{Model, Options, Target, Tensor, samples};

use crate::layers::{Layers, assert_agree};
use crate::support::{Folder, seeds, source};

/// Structured ops with awkward extents and indices. Their elements are small whole numbers, so sums have one value.
struct Nests {
    rng: Rng,
    dtype: &'static str,
    text: String,
    /// The extents of each value.
    shapes: Vec<Vec<String>>,
}

impl Nests {
    fn program(seed: u64) -> String {
        let mut rng = Rng::with_seed(seed);
        let types = ["f32", "f32", "f32", "f32", "f32", "f64", "f16", "bf16", "i64", "i32", "u32", "i16", "i8", "u8"];
        let dtype = rng.choice(types).unwrap();
        let text = "tenon 1\ninput \"at\" %at: i64[$n]\n".into();
        let mut nests = Nests { rng, dtype, text, shapes: Vec::new() };
        for number in 0..2 {
            let shape = nests.shape(&["$n"]);
            nests.text += &format!("input \"x{number}\" %{number}: {dtype}[{}]\n", shape.join(", "));
            nests.shapes.push(shape);
        }
        (0..nests.rng.usize(1..4)).for_each(|_| nests.add_op());
        format!("{}output \"y\" %{}", nests.text, nests.shapes.len() - 1)
    }

    /// The last axis is long enough for vectors.
    fn shape(&mut self, symbolic: &[&str]) -> Vec<String> {
        let rank = self.rng.usize(1..4);
        let extent = |axis| match self.rng.u8(..4) {
            0 => self.rng.choice(symbolic).unwrap().to_string(),
            _ => self.rng.usize(1..if axis + 1 == rank { 70 } else { 12 }).to_string(),
        };
        (0..rank).map(extent).collect()
    }

    fn add_op(&mut self) {
        let like = self.rng.choice(&self.shapes).unwrap().clone();
        let shape = if self.rng.bool() { like } else { self.shape(&["$n", "$n - 3", "$n // 2", "2 * $n + 1"]) };
        let loops = Vec::from_iter(shape.iter().enumerate().map(|(axis, extent)| (format!("i{axis}"), extent.clone())));
        let nest = Vec::from_iter(loops.iter().map(|(name, extent)| format!("{name} < {extent}"))).join(", ");
        let body = self.element(&loops, 3);
        self.text += &format!("%{} = tensor [{nest}] {body}\n", self.shapes.len());
        self.shapes.push(shape);
    }

    fn element(&mut self, loops: &[(String, String)], depth: usize) -> String {
        let dtype = self.dtype;
        let Some(depth) = depth.checked_sub(1) else { return self.read(loops) };
        match self.rng.u8(..10) {
            0..=2 => self.read(loops),
            3..=5 => {
                let function = self.rng.choice(["add", "sub", "mul", "min", "max"]).unwrap();
                format!("{function}({}, {})", self.read(loops), self.element(loops, depth))
            }
            6 => format!("select({} < 2, {}, {dtype}(1))", self.read(loops), self.element(loops, depth)),
            7 => format!("{dtype}(min(max({}, 0), 4)) * {}", self.index(loops), self.read(loops)),
            _ if loops.len() > 3 => self.read(loops),
            _ => {
                let (name, extent) = (format!("k{}", loops.len()), self.shape(&["$n", "$n - 3"]).pop().unwrap());
                let (kind, nest) = (self.rng.choice(["sum", "sum", "max"]).unwrap(), format!("{name} < {extent}"));
                let term = self.element(&[loops, &[(name, extent)]].concat(), depth.min(1));
                // Totals stay small, and so exact in any type.
                format!("max(min({kind} [{nest}] min(max({term}, 0), 1), 3), 0)")
            }
        }
    }

    /// A read has a default unless each of its indices is a loop of just its extent.
    fn read(&mut self, loops: &[(String, String)]) -> String {
        let value = if self.rng.bool() { self.shapes.len() - 1 } else { self.rng.usize(..self.shapes.len()) };
        let (shape, mut is_inside) = (self.shapes[value].clone(), true);
        let index = |extent: String| match loops.iter().rfind(|(_, it)| *it == extent) {
            Some((name, _)) if self.rng.u8(..4) > 0 => name.clone(),
            _ => {
                is_inside = false;
                self.index(loops)
            }
        };
        let indices = Vec::from_iter(shape.into_iter().map(index)).join(", ");
        format!("(%{value}[{indices}]{})", if is_inside { String::new() } else { format!(" ?? {}", self.rng.u8(..3)) })
    }

    fn index(&mut self, loops: &[(String, String)]) -> String {
        let [(a, _), (b, _)] = [(); 2].map(|()| self.rng.choice(loops).unwrap());
        let (last, number) = (&loops.last().unwrap().0, self.rng.usize(1..6));
        match self.rng.u8(..12) {
            0 => format!("{a} + {b} - {number}"),
            1 => format!("{number} * {a} - 1"),
            2 => format!("{} - {a}", 7 * number),
            3 => format!("{a} // {number}"),
            4 => format!("min({a}, {number})"),
            5 => format!("1000000 * {a}"),
            6 => format!("(%at[{a}] ?? 0) * {number} - 1"),
            7 => number.to_string(),
            8 | 9 => format!("{last} - {number}"),
            _ => a.clone(),
        }
    }
}

/// Rules that try actions at random, ahead of the stock ones. Each op draws by what it looks like.
fn random_rules(rng: &mut Rng) -> String {
    let mut draws = |most: usize| format!("{:?}", [(); 7].map(|()| rng.usize(1..=most)));
    format!(
        "fn drawn(v, salt, choices) = choices[(size(body(v)) + 3 * rank(v) + salt) % len(choices)]
        fn sizes(v) = [[axis, drawn(v, axis, {})] for axis in all_axes(v) if drawn(v, axis, {}) > 1]

        rule tile_anyhow: exact in dispatch
          v @ (tensor [..] _) if is_output(v) and drawn(v, 0, {}) > 1
          => distribute(tile(v, if drawn(v, 1, [true, false]) then sizes(v) else reverse(sizes(v))), 3)

        rule run_anyhow: real in tiles
          v @ (tensor [..] _) if not is_scheduled(v)
          let [n, axis] = [drawn(v, 0, {}), drawn(v, 1, {}) - 1]
          => match drawn(v, 2, {}) {{
            1 => vectorize(v, n),
            2 => vectorize_reductions(v, n),
            3 => microkernel(v, \"wide\", [n]),
            4 => microkernel(v, \"wide\", [n, axis]),
            5 => microkernel(v, \"wide_reductions\", [n]),
            6 => microkernel(v, \"wide_blocks\", [2 * n - axis % 2]),
            7 => microkernel(v, \"transpose\", [axis]),
            8 => microkernel(v, \"paired_matrix\", [7 * n, 0]),
            _ => microkernel(v, \"matrix\", [n]),
          }}",
        draws(20),
        draws(3),
        draws(4),
        draws(8),
        draws(3),
        draws(9),
    )
}

fn random_pipeline(rng: &mut Rng) -> String {
    let mut one_of = |choices: &[usize]| *rng.choice(choices).unwrap();
    format!(
        "extends = \"cpu\"
        step = [
          {{ name = \"tile\", patterns = [\"random.pat\", \"cpu/tile.pat\", \"cpu/few-rows.pat\", \"fusion/fuse-tiles.pat\"] }},
        ]
        params.target = {{ spare_adders = {}, level_2_cache = {} }}
        params.tile = {{ tile_elements = {}, min_product_rows = {}, work_per_thread = 1 }}
        params.kernels = {{ product_depth = {}, unroll = {}, max_terms = {}, windows_together = {}, min_paired_rows = 1 }}
        params.pair-terms = {{ min_paired_terms = 2, min_paired_columns = 2 }}
        params.winograd = {{ min_channels = {}, min_pixels = [{}, 1] }}
        params.coalesce-loops.reduction_tiles = [{}]
        params.rematerialize.max_recomputed = {}
        params.form-dispatches.max_depth = {}",
        one_of(&[0, 1]),
        one_of(&[64, 1 << 20]),
        one_of(&[1, 7, 48, 8192]),
        one_of(&[1, 5, 48]),
        one_of(&[1, 5, 512]),
        one_of(&[1, 2, 3, 4, 8]),
        one_of(&[3, 4096]),
        one_of(&[1, 3, 8, 16]),
        one_of(&[2, 32]),
        one_of(&[1, 400]),
        one_of(&[0, 0, 2, 5]),
        one_of(&[0, 4, 40]),
        one_of(&[0, 1, 12]),
    )
}

/// Runs a program under one random pipeline, with each instruction set. Returns how many runs gave results.
fn check(seed: u64, text: &str, weights: &[(String, Tensor)], input: fn(Tensor) -> Tensor) -> usize {
    let (folder, rng, mut compared) = (Folder::new(), &mut Rng::with_seed(!seed), 0);
    let (rules, pipeline) = (random_rules(rng), random_pipeline(rng));
    let context = format!("seed {seed}:\n{text}\n{pipeline}\n{rules}");
    folder.write("random.pat", if seed.is_multiple_of(3) { "" } else { &rules });
    let load = |options: Options| Model::new(source(text, weights), &options).expect(&context);
    let reference = load(Options { target: Some(Target::Reference), ..Options::default() });
    let options = Options { guard_pages: true, threads: NonZero::new(2), ..folder.with_pipeline(&pipeline) };
    let on = |name: &'static str| (name, load(Options { instruction_set: Some(name.into()), ..options.clone() }));
    let models = Vec::from_iter(tenon::instruction_sets().into_iter().map(on));
    for n in [rng.i64(0..3), rng.i64(3..20), rng.i64(20..40)] {
        let mut symbols = Bindings::default();
        symbols.set("n".into(), n);
        let generate = |(name, ty): &(String, _)| input(samples::generate(name, ty, &symbols).unwrap());
        let inputs = Vec::from_iter(reference.inputs().iter().map(generate));
        let expected = reference.run(&Vec::from_iter(&inputs));
        for (name, model) in &models {
            // Where the reference fails, on a negative extent, a program that no longer makes that tensor need not.
            let (found, Ok(expected)) = (model.run(&Vec::from_iter(&inputs)), &expected) else { continue };
            let found = found.unwrap_or_else(|error| panic!("{error}, on {name} with n = {n} and {context}"));
            assert_agree(&found, expected, &format!("n = {n} on {name}, {context}"));
            compared += 1;
        }
    }
    compared
}

#[test]
fn awkward_nests_stay_inside_their_buffers_under_any_schedule() {
    let whole = |it: Tensor| {
        let number = |number: Number| Number::float(number.dtype(), (3.0 * number.to_f64()).round());
        let is_float = it.dtype().is_float();
        if is_float {
            Tensor::from_numbers(it.dtype(), it.shape().into(), it.numbers().map(number)).unwrap()
        } else {
            it
        }
    };
    let compared: usize = seeds(200).map(|seed| check(seed, &Nests::program(seed), &[], whole)).sum();
    assert!(compared > 2 * seeds(200).count(), "most programs must run");
}

#[test]
fn layers_stay_inside_their_buffers_under_any_schedule() {
    for seed in seeds(60) {
        let (text, weights) = Layers::program(seed);
        check(seed, &text, &weights, |it| it);
    }
}
