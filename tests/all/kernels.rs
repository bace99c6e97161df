//! The CPU's special paths, on seeded sizes that are seldom round, against the reference.

use std::num::NonZero;

use fastrand::Rng;
use tenon::ir::{Bindings, Number};
use tenon::{DType, Model, Options, Precision, Source, Target, Tensor, Type, samples};

use crate::support::{Folder, assert_close, assert_error, both_targets, run};

/// Floats from -1 to 1, and integers of any value.
fn noise(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let ty = Type::new(dtype, shape.iter().map(|&extent| extent.into()));
    let floats = samples::generate(&rng.u64(..).to_string(), &ty, &Bindings::default()).unwrap();
    let integers = (0..floats.count()).map(|_| Number::from_bits(dtype, rng.u8(..).into()));
    if dtype.is_float() { floats } else { Tensor::from_numbers(dtype, shape.into(), integers).unwrap() }
}

/// Runs `value` of the input `%x` and the weights `%w0`, `%w1` and so on, on every instruction set. The
/// optimised program must contain the `sign` of the path that is under test.
fn check(options: &Options, value: &str, x: &Tensor, weights: &[Tensor], sign: &str, tolerance: f64) {
    check_declared(options, value, (x, &x.ty().to_string()), weights, sign, tolerance);
}

/// The same, for an input with the type that it is declared to have.
fn check_declared(
    options: &Options,
    value: &str,
    (x, ty): (&Tensor, &str),
    weights: &[Tensor],
    sign: &str,
    tolerance: f64,
) {
    let named = Vec::from_iter(weights.iter().enumerate().map(|(n, it)| (format!("w{n}"), it.clone())));
    let declare =
        |(name, it): &(String, Tensor)| format!("%{name} = weight({}, {:?}, \"{name}\")\n", it.dtype(), it.shape());
    let declared: String = named.iter().map(declare).collect();
    let text = format!("tenon 1\ninput \"x\" %x: {ty}\n{declared}%y = {value}\noutput \"y\" %y");
    let source = || {
        let Source::Text(text, _) = Source::text(&text) else { unreachable!() };
        Source::Text(text, named.clone())
    };
    let run = |options: &Options| Model::new(source(), options).and_then(|model| model.run(&[x])).expect(&text);
    let expected = run(&Options { target: Some(Target::Reference), ..Options::default() });
    for name in tenon::instruction_sets() {
        let options = Options { instruction_set: Some(name.into()), guard_pages: true, ..options.clone() };
        assert_eq!(samples::difference(&run(&options), &expected, tolerance), None, "on {name}:\n{text}");
        let compiler = tenon::Compiler::new(&options).unwrap();
        let mut program = compiler.import(&source()).unwrap();
        compiler.optimize(&mut program, Default::default()).unwrap();
        assert!(tenon::ir::print(&program).text.contains(sign), "no `{sign}` on {name} for:\n{text}");
    }
}

fn for_seeds(count: u64, test: impl Fn(&mut Rng)) {
    (0..count).for_each(|seed| test(&mut Rng::with_seed(seed)));
}

#[test]
fn products_and_convolutions_of_bytes_are_exact() {
    for_seeds(12, |rng| {
        let [a, b] = [(); 2].map(|()| if rng.bool() { DType::U8 } else { DType::I8 });
        let (rows, depth, columns) = (rng.usize(2..20), rng.usize(2..40), rng.usize(2..90));
        let weights = [noise(rng, b, &[depth, columns]), noise(rng, a, &[]), noise(rng, b, &[columns])];
        let (x, options) = (noise(rng, a, &[rows, depth]), Options::default());
        check(&options, "onnx.MatMulInteger(%x, %w0, %w1, %w2)", &x, &weights, "matrix", 0.0);
        let weights = [noise(rng, b, &[columns, depth, 3, 2]), noise(rng, a, &[]), noise(rng, b, &[columns])];
        let value = "onnx.ConvInteger(%x, %w0, %w1, %w2; pads = [1, 0, 2, 1], strides = [2, 1])";
        check(&options, value, &noise(rng, a, &[2, depth, 5, 4]), &weights, "matrix", 0.0);
    });
}

const PAIRED: &str = "extends = \"cpu\"
params.target.spare_adders = 1
params.kernels = { min_paired_rows = 2, product_depth = 50 }
params.pair-terms = { min_paired_terms = 2, min_paired_columns = 2 }";

#[test]
fn paired_terms_agree_in_products_and_convolutions() {
    let folder = Folder::new();
    let options = folder.with_pipeline(PAIRED);
    for_seeds(10, |rng| {
        let (rows, depth, columns) = (rng.usize(2..150), rng.usize(8..130), rng.usize(8..200));
        let weights = [[depth, columns], [columns, depth], [rows, columns]].map(|it| noise(rng, DType::F32, &it));
        let value = "relu(matmul(%x, %w0) + %w2) * onnx.Gemm(%x, %w1; transB = 1)";
        check(&options, value, &noise(rng, DType::F32, &[rows, depth]), &weights, "paired", 2e-5);
        let weights = [noise(rng, DType::F32, &[columns, depth / 4, 2, 3])];
        let value = "onnx.Conv(%x, %w0; pads = [1, 0, 2, 1], strides = [2, 1])";
        check(&options, value, &noise(rng, DType::F32, &[2, depth / 4, 9, 7]), &weights, "paired", 2e-5);
    });
}

/// Each row is judged alone, so that a large one cannot hide a small one's errors.
#[test]
fn paired_terms_are_accurate_in_every_row_and_whatever_ran_before() {
    let (folder, rng) = (Folder::new(), &mut Rng::with_seed(0));
    let rows: [fn(usize, f32) -> f32; 9] = [
        |_, x| x,
        |_, x| x + 1000.0,
        |_, x| x * 1e30,
        |_, x| x * 1e-30,
        |_, _| 0.0,
        |k, x| if k < 2 { 1e6 } else { x },
        |k, x| if k == 7 { f32::INFINITY } else { x },
        |k, x| if k == 300 { f32::NAN } else { x },
        |k, _| (k == 100).into(),
    ];
    let changed = |tensor: Tensor, change: &dyn Fn(usize, f32) -> f32| {
        let elements = tensor.numbers().enumerate().map(|(at, it)| change(at, it.to_f64() as f32));
        Tensor::from_slice(tensor.shape(), &Vec::from_iter(elements)).unwrap()
    };
    let text =
        "tenon 1\ninput \"x\" %x: f32[$n, 500]\n%y = matmul(%x, weight(f32, [500, 300], \"w\"))\noutput \"y\" %y";
    let weights: [&dyn Fn(usize, f32) -> f32; 5] = [
        &|_, w| w,
        &|_, w| (w + 2.0) * 1e-6,
        // These would lose digits if they were paired.
        &|at, w| if at % 300 == 9 { w * 1e-6 } else { w },
        &|at, w| if at < 600 { w * 1e-6 } else { w },
        &|at, _| (at / 300 == at % 300 + 2).into(),
    ];
    for weights in weights {
        let w = changed(noise(rng, DType::F32, &[500, 300]), weights);
        let model = |options: &Options| {
            let Source::Text(text, _) = Source::text(text) else { unreachable!() };
            Model::new(Source::Text(text, vec![("w".into(), w.clone())]), options).unwrap()
        };
        let reference = model(&Options { target: Some(Target::Reference), ..Options::default() });
        let models =
            [1, 3].map(|threads| model(&Options { threads: NonZero::new(threads), ..folder.with_pipeline(PAIRED) }));
        for count in [9, 9, 200] {
            let x = changed(noise(rng, DType::F32, &[count, 500]), &|at, x| rows[at / 500 % 9](at % 500, x));
            let [expected, found, shared] = [&reference, &models[0], &models[1]].map(|it| it.run(&[&x]).unwrap());
            assert_eq!(samples::difference(&found, &shared, 0.0), None);
            let [expected, found] = [expected, found].map(|it| Vec::from_iter(it[0].numbers().map(Number::to_f64)));
            for (row, (expected, found)) in expected.chunks(300).zip(found.chunks(300)).enumerate() {
                let largest = expected.iter().fold(0.0, |most, it| it.abs().max(most));
                let is_close = |(a, b): (&f64, &f64)| {
                    if a.is_finite() { (a - b).abs() <= 5e-6 * largest } else { a.to_string() == b.to_string() }
                };
                assert_eq!(expected.iter().zip(found).find(|&pair| !is_close(pair)), None, "in row {row}");
            }
        }
    }
}

#[test]
fn winograd_agrees_whether_or_not_its_tiles_fit() {
    let folder = Folder::new();
    let options =
        folder.with_pipeline("extends = \"cpu\"\nparams.winograd = { min_channels = 2, min_pixels = [40, 1] }");
    for_seeds(14, |rng| {
        let (channels, filters, pad) = (rng.usize(4..20), rng.usize(4..70), rng.usize(0..2));
        let [height, width] = [(); 2].map(|()| [4, 5, 8, 10][rng.usize(..4)]);
        let (images, weights) =
            (rng.usize(1..3), [noise(rng, DType::F32, &[filters, channels, 3, 3]), noise(rng, DType::F32, &[filters])]);
        let value = format!("relu(onnx.Conv(%x, %w0, %w1; pads = {:?}))", [pad; 4]);
        check(&options, &value, &noise(rng, DType::F32, &[images, channels, height, width]), &weights, "select(", 1e-4);
    });
}

#[test]
fn a_weight_is_narrowed_only_if_every_element_is_exact() {
    let rng = &mut Rng::with_seed(0);
    let (x, narrow) = (noise(rng, DType::F32, &[7, 200]), noise(rng, DType::BF16, &[200, 170]));
    let widened = |last: f64| {
        let numbers = narrow.numbers().skip(1).chain([Number::float(DType::F32, last)]);
        [Tensor::from_numbers(DType::F32, vec![200, 170], numbers).unwrap()]
    };
    check(&Options::default(), "matmul(%x, %w0)", &x, &widened(1024.0), "bf16(", 1e-5);
    check(&Options::default(), "matmul(%x, %w0)", &x, &widened(1025.0), "matrix", 1e-5);
}

#[test]
fn narrow_floats_are_multiplied_by_the_microkernel() {
    for_seeds(6, |rng| {
        let (rows, depth, columns) = (rng.usize(2..20), 2 * rng.usize(4..30), rng.usize(2..90));
        for (dtype, precision) in
            [(DType::F16, Precision::F32), (DType::BF16, Precision::F32), (DType::F32, Precision::Bf16)]
        {
            let (x, w) = (noise(rng, dtype, &[rows, depth]), noise(rng, dtype, &[depth, columns]));
            check(&Options { precision, ..Options::default() }, "matmul(%x, %w0)", &x, &[w], "matrix", 2e-2);
        }
    });
}

#[test]
fn wide_strips_take_every_kind_of_read_and_tail() {
    for_seeds(10, |rng| {
        let (rows, columns, options) = (rng.usize(2..7), rng.usize(8..150), Options::default());
        for dtype in [DType::U8, DType::I8, DType::F32, DType::F16, DType::BF16, DType::I16] {
            let (nest, x) = (format!("tensor [i < {rows}, j < {columns}]"), noise(rng, dtype, &[rows, columns]));
            check(
                &options,
                &format!("{nest} f32(%x[i - 1, j + 3] ?? 2) + f32(%x[i, 0]) * f32(j - i)"),
                &x,
                &[],
                "wide",
                1e-6,
            );
            if dtype == DType::F32 {
                let value = format!("{nest} %x[i, {columns} - 1 - j] + (%x[i, 5 - j] ?? 3)");
                check(&options, &value, &x, &[], "wide", 0.0);
            }
            check(&options, &format!("{nest} max [a < 60] (%x[a, j] ?? 0)"), &x, &[], "wide", 0.0);
            check(&options, &format!("tensor [i < {rows}] min [j < {columns}] %x[i, j]"), &x, &[], "wide", 0.0);
        }
        for dtype in [DType::U8, DType::F32] {
            let value =
                format!("tensor [i < {rows}, j < {columns}] f32(%x[i, 3 * j + 2]) - f32(%x[i, 3 * ({columns} - 1)])");
            check(&options, &value, &noise(rng, dtype, &[rows, 3 * columns]), &[], "wide", 0.0);
        }
    });
}

#[test]
fn narrow_elements_that_fill_a_lane_are_stored_together() {
    for_seeds(4, |rng| {
        let columns = rng.usize(8..70);
        for dtype in [DType::U8, DType::I8, DType::Bool, DType::I16, DType::BF16] {
            let group = 4 / dtype.size();
            let value = format!("tensor [q < 3, j < {columns}, n < {group}] %x[{group} * q + n, j] ?? %x[0, j]");
            let x = noise(rng, dtype, &[3 * group - 1, columns]);
            check(&Options::default(), &value, &x, &[], r#""wide", [2, 2]"#, 0.0);
        }
    });
}

#[test]
fn long_attention_and_odd_windows_are_rounded_to_bf16() {
    let (folder, rng) = (Folder::new(), &mut Rng::with_seed(0));
    let pipeline = "extends = \"cpu\"\nparams.target.bf16_products = 1\nparams.pack.min_rounded_rows = 20";
    let options = Options { precision: Precision::Bf16, ..folder.with_pipeline(pipeline) };
    let attention = "matmul(onnx.Softmax(matmul(%x, onnx.Transpose(%x; perm = [0, 1, 3, 2]))), %x)";
    for rows in [70, 71] {
        let x = noise(rng, DType::F32, &[1, 2, rows, 16]);
        check(&options, attention, &x, &[], &format!(", 2, {}, ", rows.div_ceil(2)), 2e-2);
    }
    let (x, w) = (noise(rng, DType::F32, &[1, 3, 12, 13]), noise(rng, DType::F32, &[20, 3, 7, 7]));
    check(&options, "onnx.Conv(%x, %w0; pads = [3, 3, 3, 3], strides = [2, 2])", &x, &[w], "bf16[1, 3, 18, 20]", 2e-2);
}

#[test]
fn a_long_transposition_keeps_enough_rows_for_its_microkernel() {
    let x = noise(&mut Rng::with_seed(0), DType::F32, &[2, 1100, 37]);
    check(&Options::default(), "tensor [b < 2, i < 37, j < 1100] %x[b, j, i]", &x, &[], r#""transpose""#, 0.0);
}

#[test]
fn many_planes_are_sampled_together_inside_the_image_and_beyond() {
    for_seeds(2, |rng| {
        for mode in ["zeros", "border", "reflection"] {
            let shape = [2, rng.usize(16..40), rng.usize(1..8), rng.usize(2..8)];
            let (x, grid) = (noise(rng, DType::F32, &shape), noise(rng, DType::F32, &[2, 9, 5, 2]));
            let value = format!("onnx.GridSample(%x, %w0 + %w0; padding_mode = \"{mode}\")");
            check(&Options::default(), &value, &x, &[grid], "select(logical_and(", 1e-5);
        }
    });
}

#[test]
fn short_rows_are_joined_and_concatenated_ones_are_cut() {
    for_seeds(10, |rng| {
        let [rows, a, b] = [2..900, 2..20, 1..70].map(|range| rng.usize(range));
        let (x, weights) = (noise(rng, DType::F32, &[3, rows, a]), [noise(rng, DType::F32, &[3, rows, b])]);
        for value in [
            format!("tensor [n < 4, i < {rows}, j < {a}] %x[2, i, j] * (%x[n - 1, i, j] ?? %w0[0, 0, 0])"),
            format!("tensor [n < 3, i < {rows}, j < {a}] %x[n, i, j] + (%x[n, i - 1, j] ?? 2)"),
            "-concat(%x, %w0, %x * %x; axis = 2)".into(),
        ] {
            check(&Options::default(), &value, &x, &weights, "wide", 0.0);
        }
    });
}

#[test]
fn an_image_is_transposed_before_it_is_padded() {
    let rng = &mut Rng::with_seed(0);
    let (x, w) = (noise(rng, DType::F32, &[2, 20, 30, 33]), noise(rng, DType::F32, &[3, 20, 2, 2]));
    check(&Options::default(), "onnx.Conv(%x, %w0; pads = [1, 0, 2, 1])", &x, &[w], r#""transpose""#, 1e-5);
}

#[test]
fn dilated_and_multiplied_filters_stay_fast_on_images_of_any_size() {
    let (rng, options) = (&mut Rng::with_seed(0), Options::default());
    let (x, ty) = (noise(rng, DType::F32, &[1, 9, 11, 16]), "f32[1, $h, $w, 16]");
    let conv = |more| format!("onnx.Conv(onnx.Transpose(%x; perm = [0, 3, 1, 2]), %w0; {more})");
    let (dilated, w) = (conv("dilations = [3, 3], pads = [3, 3, 3, 3]"), noise(rng, DType::F32, &[20, 16, 3, 3]));
    check_declared(&options, &dilated, (&x, ty), &[w], "9 * (i4 // 3), i5] * ", 1e-5);
    let (multiplied, w) = (conv("group = 16, pads = [1, 1, 1, 1]"), noise(rng, DType::F32, &[32, 1, 3, 3]));
    check_declared(&options, &multiplied, (&x, ty), &[w], "wide_blocks", 1e-5);
}

#[test]
fn windows_go_in_blocks_whatever_the_width() {
    for_seeds(12, |rng| {
        let (width, channels, size, step) = (rng.usize(2..30), rng.usize(8..50), rng.usize(2..14), rng.usize(1..3));
        let (x, w) = (noise(rng, DType::F32, &[4, width, channels]), noise(rng, DType::F32, &[size, size, channels]));
        for extent in [width.to_string(), "$n".into()] {
            let nest = format!("tensor [i < 4, j < {extent}, c < {channels}]");
            let (window, read) = (format!("[a < {size}, b < {size}]"), format!("%x[i + a - 1, {step} * j + b - 2, c]"));
            let ty = format!("f32[4, {extent}, {channels}]");
            for value in [
                format!("{nest} sum {window} ({read} ?? 0) * %w0[a, b, c]"),
                format!("{nest} max {window} ({read} ?? -0.5)"),
            ] {
                check_declared(&Options::default(), &value, (&x, &ty), std::slice::from_ref(&w), "wide_blocks", 1e-5);
            }
        }
    });
}

#[test]
fn large_pools_take_one_axis_at_a_time() {
    for_seeds(8, |rng| {
        let [a, b, step, gap] = [7..12, 7..12, 1..3, 1..3].map(|range| rng.usize(range));
        let (before, shape) = (rng.usize(0..4), [1, rng.usize(1..20), rng.usize(26..40), rng.usize(26..40)]);
        let x = noise(rng, DType::F32, &shape);
        let window = format!("kernel_shape = [{a}, {b}], strides = [{step}, 1], pads = [{before}, 2, 3, 0]");
        for ty in [x.ty().to_string(), format!("f32[$n, {}, $h, $w]", shape[1])] {
            for (value, sign) in [
                (format!("onnx.MaxPool(%x; {window}, dilations = [1, {gap}])"), format!("max [i4 < {a}]")),
                (format!("onnx.AveragePool(%x; {window}, ceil_mode = 1)"), format!("sum [i4 < {a}]")),
            ] {
                check_declared(&Options::default(), &value, (&x, &ty), &[], &sign, 1e-5);
            }
        }
    });
}

#[test]
fn vectors_of_f64_take_every_kind_of_read_and_tail() {
    for_seeds(8, |rng| {
        let (rows, columns) = (rng.usize(8..20), rng.usize(8..40));
        let (x, w) = (noise(rng, DType::F64, &[rows, columns]), noise(rng, DType::F64, &[columns, rows]));
        for extent in [rows.to_string(), "$n".into()] {
            let each = format!("tensor [i < {extent}, j < {columns}]");
            for (value, sign) in [
                ("matmul(%x, %w0)".into(), "vectorize("),
                ("onnx.Gemm(%x, %x; transB = 1)".into(), "vectorize_reductions"),
                ("softmax(%x; axis = 1)".into(), "vectorize_reductions"),
                (format!("{each} (%x[i, j - 3] ?? 2) + (%x[i, 2 * j] ?? 1)"), "vectorize("),
                (format!("{each} select(%x[i, j] < 0, f64(j), sqrt(%x[i, j]))"), "vectorize("),
                (format!("{each} select(f32(%x[i, j]) < 0.5, %x[i, j], 0)"), "vectorize("),
            ] {
                let (ty, value): (_, String) = (format!("f64[{extent}, {columns}]"), value);
                check_declared(&Options::default(), &value, (&x, &ty), std::slice::from_ref(&w), sign, 1e-12);
            }
        }
    });
}

#[test]
fn a_wide_strip_may_need_more_than_its_registers() {
    let terms = Vec::from_iter((0..40).map(|n| format!("%x[{n}, j]")));
    let value = format!("tensor [j < 100] ({}) * max({})", terms.join(" + "), terms.join(" - ") + ", 0");
    check(&Options::default(), &value, &noise(&mut Rng::with_seed(0), DType::F32, &[40, 100]), &[], "wide", 1e-5);
}

#[test]
fn grouped_and_quantised_weights_reach_the_matrix_microkernel() {
    for_seeds(8, |rng| {
        let (groups, depth, each, options) = (rng.usize(2..5), rng.usize(2..9), rng.usize(4..70), Options::default());
        let (x, w) =
            (noise(rng, DType::F32, &[2, groups * depth, 9]), noise(rng, DType::F32, &[groups * each, depth, 3]));
        check(&options, &format!("onnx.Conv(%x, %w0; group = {groups}, pads = [1, 1])"), &x, &[w], "matrix", 1e-5);

        let (rows, blocks, columns) = (rng.usize(1..9), rng.usize(1..6), rng.usize(2..150));
        let weights = [
            (DType::U8, [columns, blocks * 8]),
            (DType::F32, [columns, blocks]),
            (DType::U8, [columns, blocks.div_ceil(2)]),
        ];
        let weights = weights.map(|(dtype, shape)| noise(rng, dtype, &shape));
        let value = format!(
            "com.microsoft.MatMulNBits(%x, %w0, %w1, %w2; K = {}, N = {columns}, block_size = 16)",
            16 * blocks
        );
        check(
            &options,
            &value,
            &noise(rng, DType::F32, &[rows, 16 * blocks]),
            &weights,
            if rows > 3 { "matrix" } else { "wide" },
            1e-5,
        );
    });
}

#[test]
fn quantised_weights_serve_any_number_of_rows() {
    let rng = &mut Rng::with_seed(0);
    let weights = [("q", noise(rng, DType::U8, &[70, 48])), ("s", noise(rng, DType::F32, &[70, 3]))];
    let text = "tenon 1\ninput \"x\" %x: f32[$batch, $n, 96]
        %y = relu(com.microsoft.MatMulNBits(%x, weight(u8, [70, 48], \"q\"), weight(f32, [70, 3], \"s\"); K = 96, N = 70, block_size = 32))
        output \"y\" %y";
    let [cpu, reference] = both_targets().map(|options| {
        let Source::Text(text, _) = Source::text(text) else { unreachable!() };
        Model::new(Source::Text(text, weights.clone().map(|(name, it)| (name.into(), it)).into()), &options).unwrap()
    });
    for [batch, n] in [[1, 0], [1, 1], [3, 1], [2, 2], [1, 131]] {
        let x = noise(rng, DType::F32, &[batch, n, 96]);
        assert_close(&cpu.run(&[&x]).unwrap(), &reference.run(&[&x]).unwrap());
    }
}

#[test]
fn a_lookup_in_a_wide_strip_fails_only_where_the_op_makes_it() {
    let (x, ids) =
        (noise(&mut Rng::with_seed(0), DType::F32, &[3, 20]), Tensor::from_slice(&[2], &[2_i64, 3]).unwrap());
    let outcome = |value: &str| {
        let program = format!("input \"x\" %x: f32[3, 20]\ninput \"i\" %i: i64[$n]\n%y = {value}\noutput \"y\" %y");
        run(&program, &Options::default(), &[&x, &ids])
    };
    assert_error(outcome("tensor [r < $n, j < 20] -%x[%i[r], j]"), "out of range");
    assert!(outcome("tensor [r < $n, j < 20] %x[r, j] ?? %x[%i[r], j]").is_ok());
    assert!(outcome("tensor [r < $n, j < 20] sum [k < max(0, $n - 2)] %x[%i[r], j]").is_ok());
}

#[test]
fn an_index_beyond_32_bits_is_still_a_number() {
    for ty in ["f32[20]", "f32[$n]"] {
        let program = format!(
            "input \"x\" %x: {ty}\n%y = tensor [..i < shape(%x)] f32(i[0] * 1000000000) + %x[..i]\noutput \"y\" %y"
        );
        let x = Tensor::from_slice(&[20], &[0.0_f32; 20]).unwrap();
        assert_eq!(run(&program, &Options::default(), &[&x]).unwrap()[0].get(16).to_f64(), 16e9);
    }
}

#[test]
fn wide_strips_gather_what_is_not_evenly_spaced() {
    for_seeds(8, |rng| {
        let (rows, n, options) = (rng.usize(2..6), rng.usize(20..120), Options::default());
        let (x, nest) = (noise(rng, DType::F32, &[rows, n]), format!("tensor [i < {rows}, j < {n}]"));
        for read in ["%x[i, j // 2]", "%x[i, j // 3]", "%x[i, min(2 * j, 17)]", "%x[i, 2 * j - 3] ?? 5"] {
            check(&options, &format!("{nest} -({read})"), &x, &[], "wide", 0.0);
        }
        for dtype in [DType::I32, DType::I64] {
            let mut places = |bound: i64| {
                let numbers = Vec::from_iter((0..rows * n).map(|_| Number::from(rng.i64(-bound..bound)).cast(dtype)));
                [Tensor::from_numbers(dtype, vec![rows, n], numbers).unwrap()]
            };
            check(&options, "onnx.GatherElements(%x, %w0; axis = 1)", &x, &places(n as i64), "wide", 0.0);
            check(&options, &format!("{nest} %x[i64(%w0[i, j]), 3] ?? 7"), &x, &places(9), "wide", 0.0);
        }
    });
}

#[test]
fn a_gather_reports_any_lane_that_is_out_of_range() {
    let program = "input \"x\" %x: f32[20]\ninput \"i\" %i: i64[$n]\n%y = onnx.Gather(%x, %i)\noutput \"y\" %y";
    let x = noise(&mut Rng::with_seed(0), DType::F32, &[20]);
    for (place, wrong) in [(0, 20), (17, -21), (69, 1 << 32), (66, i64::MIN), (3, (1 << 32) - 1)] {
        let mut ids = [-20_i64; 70];
        let outcome = |ids: &[i64]| run(program, &Options::default(), &[&x, &Tensor::from_slice(&[70], ids).unwrap()]);
        assert_eq!(outcome(&ids).unwrap()[0].get(place), x.get(0));
        ids[place] = wrong;
        assert_error(outcome(&ids), "out of range");
    }
}

/// Each of these would be right but many times slower without the microkernel.
#[test]
fn products_with_awkward_symbolic_extents_reach_the_microkernel() {
    for (input, value) in [
        ("f32[$n, 8]", "tensor [i < 60 * $n + 1, f < 64] sum [c < 8] %x[i, c] * %w[c, f]"),
        ("f32[$n, $m, 8]", "tensor [i < $n, f < 64] sum [c < 8] %x[i, 0, c] * %w[c, f]"),
        ("f32[$n, 8]", "tensor [i < 2 * $n, f < 64] sum [c < 8] %x[i // 2, c] * %w[c, f]"),
        ("f32[$n, 64]", "tensor [i < $n, f < 64] (sum [c < 8] %x[i, c] * %w[c, f]) + %x[3, f]"),
    ] {
        let text = format!(
            "tenon 1\ninput \"x\" %x: {input}\n%w = tensor [c < 8, f < 64] sin(f32(c + f))\n%y = {value}\noutput \"y\" %y"
        );
        let compiler = tenon::Compiler::new(&Options::default()).unwrap();
        let mut program = compiler.import(&Source::text(&text)).unwrap();
        compiler.optimize(&mut program, Default::default()).unwrap();
        assert!(tenon::ir::print(&program).text.contains("matrix"), "{text}");
    }
}

/// What the code that was emitted for `value` runs as, on each instruction set.
fn methods(ty: &str, value: &str, options: &Options) -> Vec<String> {
    let text = format!("tenon 1\ninput \"x\" %x: {ty}\n%y = {value}\noutput \"y\" %y");
    let on = |name: &str| {
        let options = Options { instruction_set: Some(name.into()), ..options.clone() };
        let model = Model::new(Source::text(&text), &options).unwrap();
        let inputs = samples::plausible(model.inputs(), &[]).unwrap();
        let lines = model.profile(&Vec::from_iter(&inputs), 1).unwrap().lines;
        let mut all = Vec::from_iter(lines.iter().flat_map(|it| it.name.split(" as ").nth(1).unwrap().split(", ")));
        all.sort_unstable();
        all.dedup();
        all.join(", ")
    };
    tenon::instruction_sets().into_iter().map(on).collect()
}

#[test]
fn every_instruction_set_emits_vectors_for_the_same_ops() {
    for (ty, value, expected) in [
        ("f32[9, 70]", "softmax(%x; axis = 1)", "vectors"),
        ("f16[9, 70]", "onnx.Gelu(%x)", "vectors"),
        ("bf16[9, 70]", "-%x", "vectors"),
        ("f64[9, 70]", "matmul(transpose(%x; perm = [1, 0]), sqrt(%x))", "vectors"),
        ("i64[9, 70]", "max(%x * %x, shift_right(%x, %x))", "vectors"),
        ("u8[9, 70]", "pad(%x; before = [1, 2], after = [2, 1])", "vectors"),
        ("f32[9, 70]", "concat(%x, %x, %x; axis = 0)", "vectors"),
        ("f32[9, 70]", "onnx.ArgMax(%x; axis = 1)", "vectors"),
        ("f32[9, 70]", "cumulative(%x; axis = 1, combiner = \"add\")", "transpose, vectors"),
        ("f32[9, 70]", "pow(%x, %x)", "scalar"),
    ] {
        let found = methods(ty, value, &Options::default());
        assert!(found.iter().all(|it| it == expected), "{value} of {ty} runs as {found:?}");
    }
}

#[test]
fn vectors_that_cannot_be_had_are_refused_to_a_rule_but_open_as_text() {
    let (folder, power) = (Folder::new(), "tensor [i < 70] pow(%x[i], %x[i])");
    folder
        .write("eager.pat", "rule eager: exact in tiles v @ (tensor [..] _) if not is_scheduled(v) => vectorize(v, 3)");
    let step = "extends = \"cpu\"\n[[step]]\nname = \"eager\"\npatterns = [\"eager.pat\"]\nbefore = \"choose-kernels\"";
    for (value, is_honoured) in [("tensor [i < 70] -%x[i]", true), (power, false)] {
        let program = format!("input \"x\" %x: f32[70]\n%y = {value}\noutput \"y\" %y");
        let text = crate::support::optimized(&program, &folder.with_pipeline(step), None).unwrap();
        assert_eq!(text.contains("vectorize(3)"), is_honoured, "{text}");
    }
    assert_eq!(methods("f32[70]", &format!("{power} with vectorize(3)"), &Options::default())[0], "scalar");
}

#[test]
fn a_concatenation_fails_only_beyond_its_last_part() {
    let x = noise(&mut Rng::with_seed(0), DType::F32, &[3, 20]);
    for (nest, is_inside) in [
        ("[i < 2 * $n, j < 20] %x[i, j] ?? %x[i - $n, j]", true),
        ("[i < 2 * $n + 1, j < 20] %x[i, j] ?? %x[i - $n, j]", false),
        ("[j < 20, i < 2 * $n] %x[i, j] ?? -%x[i - $n, j]", true),
        ("[j < 20, i < 2 * $n + 1] %x[i, j] ?? -%x[i - $n, j]", false),
    ] {
        let program =
            format!("input \"x\" %x: f32[$n, 20]\n%y = tensor {nest} with microkernel(\"wide\", [2])\noutput \"y\" %y");
        let expected = run(&program, &both_targets()[1], &[&x]).ok();
        assert_eq!(expected.is_some(), is_inside);
        for name in tenon::instruction_sets() {
            let options = Options { instruction_set: Some(name.into()), guard_pages: true, ..Options::default() };
            assert_eq!(run(&program, &options, &[&x]).ok(), expected, "{nest} on {name}");
        }
    }
}
