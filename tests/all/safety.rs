//! No program reads or writes outside its tensors, extreme sizes work, and bad text is refused.

use tenon::{Model, Options, Source, Tensor};

use crate::support::{assert_close, assert_error, both_targets, floats, noise, optimized, run};

#[test]
fn faults_at_run_time_are_errors_on_both_targets() {
    let (x, ids) = (noise("x", &[40]), Tensor::from_slice(&[2], &[0_i64, 40]).unwrap());
    let cases = [
        ("gather(%x, %ids; axis = 0)", "out of range"),
        ("gather(%x, -%ids - 1; axis = 0)", "out of range"),
        ("tensor [i < $n] %x[i - 1] with vectorize(4)", "out of range"),
        ("tensor [i < $n] %x[2 * i] with vectorize(4)", "out of range"),
        ("tensor [] sum [i < $n + 8] %x[i] with vectorize_reductions(4)", "out of range"),
        ("scatter_slices(%x, reshape(%ids, [2, 1]), f32(%ids))", "out of range"),
        ("scatter_slices(tensor [i < 0] 0.0, reshape(%ids, [2, 1]), f32(%ids))", "out of range"),
        ("%ids / %ids", "division by zero"),
        ("tensor [i < $n - 41] 1.0", "negative extent"),
        (
            "tiles f32[4, 16] [] {
              %a = tensor [i < $n - 41, j < 16] 1.0 with microkernel(\"wide_blocks\", [8])
              %b = tensor [i < 4, j < 16] %a[1000000 * i, j] ?? 0.0 with microkernel(\"wide\", [1])
              yield %b
            }",
            "negative extent",
        ),
        (
            "tiles f32[$n] [t = axis 0 by 4] {
              %a = tensor [i < 30 - 4 * t] 1.0
              %b = tensor [i < min(4, $n - 4 * t)] %a[i] ?? 0.0
              yield %b
            }",
            "negative extent",
        ),
        ("tensor [i < $n * 1 GiB, j < 1 GiB] %x[0]", "too large"),
    ];
    for (value, fault) in cases {
        for options in both_targets() {
            let program = format!("input \"x\" %x: f32[$n]\ninput \"ids\" %ids: i64[2]\n%y = {value}\noutput \"y\" %y");
            assert_error(run(&program, &options, &[&x, &ids]), fault);
        }
    }
}

#[test]
fn an_index_that_is_in_range_only_without_overflow_is_refused() {
    let program =
        "input \"x\" %x: f32[$n]\n%y = tensor [i < $n] %x[min(4611686018427387904 * i, $n - 1)]\noutput \"y\" %y";
    for options in both_targets() {
        assert_error(run(program, &options, &[&noise("x", &[9])]), "too large");
    }
}

#[test]
fn empty_tensors_and_scalars_work() {
    let cases = [
        ("matmul(transpose(%x; perm = [1, 0]), %x)", floats(&[2, 2], &[0.0; 4])),
        ("softmax(%x; axis = 1)", floats(&[0, 2], &[])),
        ("reshape(reduce_sum(%x; axes = [0, 1]), []) + 1", floats(&[], &[1.0])),
    ];
    for (value, expected) in cases {
        for options in both_targets() {
            let found = run(
                &format!("input \"x\" %x: f32[$n, 2]\n%y = {value}\noutput \"y\" %y"),
                &options,
                &[&floats(&[0, 2], &[])],
            );
            assert_eq!(found.unwrap(), std::slice::from_ref(&expected), "{value}");
        }
    }
}

#[test]
fn every_axis_may_be_symbolic() {
    let x = noise("x", &[2, 3, 2, 4, 3, 5]);
    let padded = "pad(%x; before = [1, 1, 1, 1, 1, 1], after = [0, 0, 0, 0, 0, 0])";
    for value in [
        "transpose(%x; perm = [5, 4, 3, 2, 1, 0])",
        &format!("softmax({padded}; axis = 3)"),
        "matmul(%x, transpose(%x; perm = [0, 1, 2, 3, 5, 4]))",
    ] {
        let program = format!("input \"x\" %x: f32[$a, $b, $c, $d, $e, $f]\n%y = {value}\noutput \"y\" %y");
        let [found, expected] = both_targets().map(|options| run(&program, &options, &[&x]).unwrap());
        assert_close(&found, &expected);
    }
}

#[test]
fn a_long_sum_stays_accurate() {
    let x = floats(&[1 << 20, 4], &vec![0.1; 4 << 20]);
    for (axes, shape) in [("[0]", [1, 4]), ("[0, 1]", [1, 1])] {
        let program = format!("input \"x\" %x: f32[$n, 4]\n%y = reduce_mean(%x; axes = {axes})\noutput \"y\" %y");
        assert_close(&run(&program, &Options::default(), &[&x]).unwrap(), &[floats(&shape, &[0.1; 4][..shape[1]])]);
    }
}

#[test]
fn invalid_text_ir_is_refused() {
    let cases = [
        ("%y = -%z", "`%z` is not defined"),
        ("%y = -%x\n%y = -%x", "defined twice"),
        ("%y = relu(%x) : f32[9]", "this is f32[8], not f32[9]"),
        ("%y = reshape(%x, [9])", "cannot be reshaped"),
        ("%y = tensor [i < $m] 1.0", "symbol whose value is not known"),
        ("%y = tensor [i < 8, j < i] %x[j]", "outside that loop"),
        ("%y = tensor [i < 8] exp(%x[i + 1]) with microkernel(\"strip\", [])", "may be out of range"),
        (
            "%y = tiles f32[8] [t = axis 0 by 3] {\n%z = tensor [i < 3] 1.0\nyield %z\n}",
            "must be f32[min(8 - 3 * t0, 3)]",
        ),
        ("%y = tiles f32[8] [t = axis 0 by 0] {\nyield %x\n}", "may be less than 1"),
        ("%y = global {\n%z = -%x\nyield %z\n}", "neither a constant nor a global"),
        ("%d = dispatch {\n%y = -%x\nyield %y\n}", "`%y` is not defined"),
    ];
    for (statements, cause) in cases {
        assert_error(
            optimized(&format!("input \"x\" %x: f32[8]\n{statements}\noutput \"y\" %y"), &Options::default(), None),
            cause,
        );
    }
    assert_error(Model::new(Source::text("tenon 2"), &Options::default()), "version 2");
}

#[test]
fn threads_share_one_model() {
    let model = Model::load("examples/digits/model.onnx", &Options::default()).unwrap();
    let inputs = [1, 40, 7].map(|batch| noise("images", &[batch, 1, 8, 8]));
    let expected = inputs.each_ref().map(|input| model.run(&[input]).unwrap());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                inputs
                    .iter()
                    .zip(&expected)
                    .cycle()
                    .take(60)
                    .for_each(|(input, expected)| assert_eq!(model.run(&[input]).unwrap(), *expected))
            });
        }
    });
}
