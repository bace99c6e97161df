//! The command's files, reports and exit codes.

use tenon::arrays;

use crate::onnx_builder::Graph;
use crate::support::{Folder, assert_contains, files_below, floats};

const DIGITS: &str = "examples/digits/model.onnx --inputs examples/digits/samples.npz";

#[test]
fn every_array_format_goes_in_and_out() {
    let folder = Folder::new();
    folder.write("model.tenon", "tenon 1\ninput \"x\" %x: f32[2, 3]\n%y = -%x\noutput \"x\" %y");
    // Big-endian and in Fortran order, which is as awkward as NumPy gets.
    let header = "{'descr': '>f4', 'fortran_order': True, 'shape': (2, 3), }\n";
    let data = [1.0_f32, 4.0, 2.0, 5.0, 3.0, 6.0].map(f32::to_be_bytes).concat();
    folder.write(
        "x.npy",
        [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &data].concat(),
    );
    for files in
        ["--input x=x.npy --output a.NPZ", "--inputs a.NPZ --output b.safetensors", "--inputs b.safetensors --output c"]
    {
        folder.tenon(&format!("run model.tenon {files}")).succeeds();
    }
    std::fs::rename(folder.path("c/output_0.pb"), folder.path("c/input_0.pb")).unwrap();
    folder.tenon("run model.tenon --inputs c --output d").succeeds();
    assert_eq!(
        arrays::read_numbered(&folder.path("d"), "output").unwrap(),
        [("x".into(), floats(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]))]
    );
}

#[test]
fn opt_saves_a_program_that_runs_alike_and_may_overwrite_its_input() {
    let folder = Folder::with_examples();
    folder.tenon("opt examples/digits/model.onnx --stop-after simplify --output digits.tenon").succeeds();
    folder.tenon("opt digits.tenon --output digits.tenon").succeeds();
    assert_eq!(
        folder.tenon("run digits.tenon --inputs examples/digits/samples.npz").succeeds(),
        folder.tenon(&format!("run {DIGITS}")).succeeds()
    );
}

#[test]
fn opt_reports_steps_and_emits_cranelift_ir() {
    let text = Folder::with_examples().tenon("opt examples/digits/model.onnx --emit clif --timing").succeeds();
    assert_contains(&text, "call_indirect");
    assert_contains(&text, "ms  hoist_constant 3");
}

#[test]
fn inspect_lists_the_interface_and_every_unsupported_operator() {
    let folder = Folder::with_examples();
    let text = folder.tenon("inspect examples/digits/model.onnx").succeeds();
    assert_contains(&text, "output probabilities: f32[$batch, 10]");
    assert_contains(&text, "2 onnx.Conv (opset 20)\n");
    folder.write("odd.onnx", Graph::default().input("x", &["2"]).node("a Twist x").node("y Mangle a").model(13));
    assert_eq!(folder.tenon("inspect odd.onnx").succeeds().matches("UNSUPPORTED").count(), 2);
}

#[test]
fn bench_ends_with_a_line_of_json() {
    let text = Folder::with_examples().tenon(&format!("bench {DIGITS} --seconds 0 --json")).succeeds();
    let report: serde_json::Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
    assert!(["load_ms", "first_run_ms", "median_ms"].iter().all(|key| report[key].as_f64() > Some(0.0)), "{report}");
}

#[test]
fn bad_input_is_exit_1_and_bad_usage_is_exit_2() {
    let folder = Folder::with_examples();
    folder.tenon("run missing.onnx").fails_with("missing.onnx");
    folder.tenon("run examples/digits/model.onnx --output out").fails_with("missing: `images`");
    assert!(!folder.path("out").exists());
    folder.tenon(&format!("run {DIGITS} --target tpu")).fails_with("no target `tpu`");
    folder.tenon("test examples/digits").fails_with("no golden files");
    for usage in ["run", "frobnicate", "run x.onnx --threads 0", "bench x.onnx --seconds soon"] {
        assert_eq!(folder.tenon(usage).status, Some(2), "{usage}");
    }
}

#[test]
fn bench_generates_inputs_of_the_sizes_asked_for() {
    let bench = |options: &str| Folder::with_examples().tenon(&format!("bench examples/digits/model.onnx {options}"));
    assert_contains(&bench("--seconds 0").succeeds(), "images: f32[1, 1, 8, 8]");
    assert_contains(&bench("--seconds 0 --dim batch=2 --dim batch=5").succeeds(), "images: f32[5, 1, 8, 8]");
    bench("--dim bacth=5").fails_with("did you mean `batch`");
}

#[test]
fn run_and_inspect_print_json() {
    let folder = Folder::with_examples();
    let json = |command: &str| serde_json::from_str::<serde_json::Value>(&folder.tenon(command).succeeds()).unwrap();
    folder.write("m.tenon", "tenon 1\n%y = tensor [i < 2] 1 / f32(2 * i)\noutput \"y\" %y");
    let expected = serde_json::json!([{"name": "y", "dtype": "f32", "shape": [2], "values": ["inf", 0.5]}]);
    assert_eq!(json("run m.tenon --json"), expected);
    assert_eq!(
        json("inspect examples/digits/model.onnx --json")["outputs"][0]["shape"].to_string(),
        r#"["$batch",10]"#
    );
}

#[test]
fn init_writes_a_stock_that_survives_an_editor_and_is_never_overwritten() {
    let folder = Folder::with_examples();
    folder.tenon("init révisé").succeeds();
    folder.tenon("init révisé").succeeds();
    for file in files_below(folder.path("révisé").to_str().unwrap(), "") {
        let text = std::fs::read_to_string(&file).unwrap().replace("\n  ", "\n\t");
        folder.write(&file, format!("\u{feff}# Déjà vu.\n{text}").replace('\n', "\r\n"));
    }
    let opt = |options: &str| folder.tenon(&format!("opt examples/digits/model.onnx {options}")).succeeds();
    assert_eq!(opt("--stock révisé"), opt(""));
    assert_eq!(opt("--pipeline révisé/pipelines/cpu.toml"), opt(""));
    folder.tenon("init révisé").fails_with("nothing was written");
}
