use super::*;

#[test]
fn strips_are_within_three_units_in_the_last_place() {
    let special =
        [0.0, -0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 1e-40, 88.7, 88.8, -103.0];
    let every_size = (0..u32::MAX).step_by(20_011).map(f32::from_bits);
    let inputs: Vec<f32> =
        special.into_iter().chain(every_size).chain((-50_000..50_000).map(|n| n as f32 / 1e4)).collect();
    let functions = [
        (Unary::Exp, libm::exp as fn(f64) -> f64),
        (Unary::Erf, libm::erf),
        (Unary::Tanh, libm::tanh),
        (Unary::Log, libm::log),
    ];
    for isa in Isa::available() {
        for (function, exact) in functions {
            let mut outputs = vec![0.0; inputs.len()];
            // SAFETY: both hold that many elements.
            unsafe { (isa.unary)(function, inputs.as_ptr(), outputs.as_mut_ptr(), inputs.len()) };
            for (&x, found) in inputs.iter().zip(outputs) {
                let expected = exact(x.into()) as f32;
                let close = found.to_bits().abs_diff(expected.to_bits()) <= 3 || (found.is_nan() && expected.is_nan());
                assert!(close, "{} {function:?}({x:e}) is {found:e}, not {expected:e}", isa.name);
            }
        }
    }
}

#[test]
fn products_of_every_small_size_match_a_plain_loop() {
    let mut rng = fastrand::Rng::with_seed(2);
    for isa in Isa::available() {
        for _ in 0..400 {
            let (outer, inner, columns) = (rng.usize(0..4), rng.usize(1..9), rng.usize(1..150));
            let (runs, steps, padding, gap) =
                (rng.usize(0..20), rng.usize(0..9), rng.usize(0..2) * 16, rng.usize(0..2));
            let (rows, depth, width) = (outer * inner, runs * (steps + gap), columns + padding);
            // Small integers make every sum exact, in any order and with or without fused multiplication.
            let mut numbers = |count: usize| (0..count).map(|_| rng.i8(-4..5).into()).collect::<Vec<f32>>();
            let (left, right, bias) = (numbers(rows * depth), numbers(depth * width), numbers(columns));
            let start = |run: usize| (run * (steps + gap)) as isize;
            let segments: Vec<_> =
                (0..runs).map(|run| Segment { left: start(run), right: start(run) * width as isize }).collect();
            let mut out = vec![f32::NAN; rows * (columns + 1)];
            let row_loop = |count, by: usize| RowLoop {
                count,
                strides: [by * depth, by * (columns + 1), 0, 0].map(|it| it as isize),
            };
            let product = Product {
                left: left.as_ptr(),
                right: right.as_ptr(),
                out: out.as_mut_ptr(),
                addends: [bias.as_ptr(), std::ptr::null()],
                rows: [row_loop(1, 0), row_loop(1, 0), row_loop(outer, inner), row_loop(inner, 1)],
                columns,
                readable: width,
                segments: segments.as_ptr(),
                segment_count: runs,
                steps,
                step: Segment { left: 1, right: width as isize },
                depth: rng.usize(1..200),
                low: -20.0,
                high: 30.0,
            };
            // SAFETY: the product describes the arrays above.
            unsafe { (isa.matrix)(&product) };
            for (row, found) in out.chunks(columns + 1).enumerate() {
                let taken = || (0..depth).filter(|k| k % (steps + gap) < steps);
                let sum =
                    |column: usize| taken().map(|k| left[row * depth + k] * right[k * width + column]).sum::<f32>();
                let expected: Vec<f32> =
                    (0..columns).map(|column| (sum(column) + bias[column]).clamp(-20.0, 30.0)).collect();
                assert_eq!(found[..columns], expected, "{} {product:?}", isa.name);
                assert!(found[columns].is_nan(), "{} wrote past a row: {product:?}", isa.name);
            }
        }
    }
}
