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
        (Unary::Sin, libm::sin),
        (Unary::Cos, libm::cos),
        (Unary::Atan, libm::atan),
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

/// Small integers in the stored form of one factor. They make every sum exact, in any order.
fn stored(terms: Terms, is_left: bool, numbers: &[i8]) -> Vec<u8> {
    let bytes = |&number: &i8| match (terms, is_left) {
        (Terms::ShortPairs, true) => (255 * i16::from(number)).to_le_bytes().into(),
        (Terms::ByteQuads | Terms::SignedQuads | Terms::ShortPairs, _) => vec![number as u8],
        (Terms::WidenedF16, false) => half::f16::from(number).to_le_bytes().into(),
        (Terms::Bf16Pairs, _) | (Terms::WidenedBf16, false) => half::bf16::from(number).to_le_bytes().into(),
        _ => f32::from(number).to_le_bytes().into(),
    };
    numbers.iter().flat_map(bytes).collect()
}

#[test]
fn products_of_every_kind_and_small_size_match_a_plain_loop() {
    let kinds = [
        (Terms::F32, 1),
        (Terms::WidenedBf16, 1),
        (Terms::WidenedF16, 1),
        (Terms::Bf16Pairs, 2),
        (Terms::ByteQuads, 4),
        (Terms::SignedQuads, 4),
        (Terms::ShortPairs, 2),
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    for isa in Isa::available() {
        for (number, &(terms, group)) in kinds.iter().cycle().take(800).enumerate() {
            let (outer, inner, columns) =
                (if number < 10 { 70 } else { rng.usize(0..4) }, rng.usize(1..9), rng.usize(1..150));
            let is_paired = terms == Terms::F32 && number % 2 == 0;
            let gap = if is_paired { 0 } else { rng.usize(0..2) };
            let (runs, steps, padding) = (rng.usize(0..20), rng.usize(0..9), rng.usize(0..2) * 16);
            let (rows, depth, width, is_integer) =
                (outer * inner, runs * (steps + gap), columns + padding, group == 4 || terms == Terms::ShortPairs);
            let mut numbers =
                |count| Vec::from_iter((0..count).map(|_| if is_integer { rng.i8(..) } else { rng.i8(-4..5) }));
            let (left, right, bias) = (numbers(rows * depth * group), numbers(depth * width * group), numbers(columns));
            let word = |number: i32| if is_integer { f32::from_bits(number as u32) } else { number as f32 };
            let addend = Vec::from_iter(bias.iter().map(|&it| word(it.into())));
            let (factors, step) =
                ([stored(terms, true, &left), stored(terms, false, &right)], width * terms.column_bytes());
            let segment = |steps: usize| Segment { left: 4 * steps as isize, right: (steps * step) as isize };
            let segments = Vec::from_iter((0..runs).map(|run| segment(run * (steps + gap))));
            let mut out = vec![f32::MAX; rows * (columns + 1)];
            let row_loop = |count, by: usize| RowLoop {
                count,
                strides: [by * depth, by * (columns + 1), 0, 0].map(|it| 4 * it as isize),
            };
            let mut copy = vec![f32::NAN; (rows + 2) * ((runs * steps).next_multiple_of(16) + 16)];
            let (weights, weight_count) = (factors[1].as_ptr().cast(), right.len());
            let pairing = Pairing { copy: copy.as_mut_ptr(), epoch: 1, weights, weight_count };
            let limit = if is_integer { f32::INFINITY } else { 30.0 };
            let product = Product {
                terms,
                left: factors[0].as_ptr().cast(),
                right: factors[1].as_ptr(),
                out: out.as_mut_ptr(),
                addends: [addend.as_ptr(), std::ptr::null()],
                rows: [row_loop(1, 0), row_loop(1, 0), row_loop(outer, inner), row_loop(inner, 1)],
                columns,
                readable: width,
                segments: segments.as_ptr(),
                segment_count: runs,
                steps,
                step: segment(1),
                depth: rng.usize(1..200),
                tile_rows: rng.usize(0..12),
                block_rows: rng.usize(0..600),
                low: -limit,
                high: limit,
                pairing: if is_paired { pairing } else { Pairing::NONE },
            };
            // SAFETY: the product describes the arrays above.
            unsafe { (isa.matrix)(&product) };
            for (position, found) in out.iter().enumerate() {
                let (row, column) = (position / (columns + 1), position % (columns + 1));
                let term = |k: usize| {
                    let (a, b) =
                        (left[row * depth * group + k], right[(k / group * width + column) * group + k % group]);
                    let a = match terms {
                        Terms::ByteQuads => i32::from(a as u8),
                        Terms::ShortPairs => 255 * i32::from(a),
                        _ => a.into(),
                    };
                    a * i32::from(b)
                };
                let sum = || (0..depth * group).filter(|k| k / group % (steps + gap) < steps).map(term).sum::<i32>();
                let clamped = |bias: &i8| word((sum() + i32::from(*bias)).clamp(-limit as i32, limit as i32));
                let expected = bias.get(column).map_or(f32::MAX, clamped);
                assert_eq!(found.to_bits(), expected.to_bits(), "{} at {row}, {column}: {product:?}", isa.name);
            }
        }
    }
}

#[test]
fn every_f16_is_widened_exactly() {
    let (halves, mut out) = (Vec::from_iter(0..=u16::MAX), vec![0.0_f32; 1 << 16]);
    for isa in Isa::available() {
        let (right, out_address) = (halves.as_ptr().cast(), out.as_mut_ptr());
        let product =
            Product { terms: Terms::WidenedF16, right, ..Product::repeating(&[1.0], out_address, [1, 1 << 16, 1]) };
        // SAFETY: it has one row, one step, and a column for each of the halves.
        unsafe { (isa.matrix)(&product) };
        for (found, expected) in out.iter().zip(halves.iter().map(|&bits| half::f16::from_bits(bits).to_f32())) {
            assert!(*found == expected || found.is_nan() && expected.is_nan(), "{}: {expected:e}", isa.name);
        }
    }
}

#[test]
fn transpositions_of_every_small_size_touch_only_their_elements() {
    for (isa, size) in Isa::available().into_iter().flat_map(|isa| (0..36 * 36).map(move |size| (isa, size))) {
        let (rows, columns) = (size / 36, size % 36);
        let (source, mut out) =
            (Vec::from_iter((0..rows * columns).map(|n| n as f32)), vec![-1.0; rows * (columns + 1)]);
        let (source_stride, destination_stride) = (rows as isize, columns as isize + 1);
        let job = Transposition {
            source: source.as_ptr(),
            destination: out.as_mut_ptr(),
            source_stride,
            destination_stride,
            rows,
            columns,
        };
        // SAFETY: it describes the arrays above.
        unsafe { (isa.transpose)(&job) };
        let row = |row: usize| (0..columns).map(move |column| (column * rows + row) as f32).chain([-1.0]);
        assert_eq!(out, Vec::from_iter((0..rows).flat_map(row)), "{} {rows}x{columns}", isa.name);
    }
}
