//! What holds for each of the five passes, and for dispatch formation.

use std::path::Path;

use tenon::{Compiler, Options, RunOptions, Source, golden};

use crate::chains::{STEPS, chain};
use crate::support::{Folder, assert_error, files_below};

/// Anything quadratic would not finish, and anything recursive would overflow a test's small stack.
#[test]
fn each_step_settles_on_a_chain_of_100_000_ops() {
    for step in STEPS {
        let mut compiler = Compiler::new(&Options::default()).unwrap();
        compiler.select_steps(&[step]).unwrap();
        let mut program = compiler.import(&Source::text(&chain(step, 100_000))).unwrap();
        let mut fires = || !compiler.optimize(&mut program, RunOptions::default()).unwrap()[0].firings.is_empty();
        assert_eq!([fires(), fires()], [true, false], "{step}");
    }
}

/// Each golden file already shows that a pass is deterministic. Its result, given as the input, must be a fixed point.
#[test]
fn each_pass_is_idempotent() {
    let folder = Folder::new();
    for file in STEPS[1..].iter().flat_map(|step| files_below(&format!("tests/golden/{step}"), ".golden")) {
        let text = std::fs::read_to_string(&file).unwrap();
        let (header, result) = (text.split_once("--- input").unwrap().0, text.split_once("--- expected").unwrap().1);
        let again = folder.write("again.golden", format!("{header}--- input{result}--- expected{result}"));
        golden::check(&again, &Options::default(), false).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    }
}

/// With an edited copy of a pass in its place, a golden file shows the line that the edit should add.
#[test]
fn each_policy_can_be_edited_in_a_copy_of_its_file() {
    let cases = [
        ("hoist-constants", "not-leaves", [" or dtype(v) == bool", ""], "+  %13 = less("),
        ("hoist-shapes", "from-constants", ["max_elements = 64", "max_elements = 1"], "+%3 = onnx.Concat("),
        (
            "clone-producers",
            "dequantise",
            ["is_clonable(v) and chain", "is_clonable(v) and not is_widening(v) and chain"],
            "+%6 = dispatch",
        ),
        ("rematerialize", "lookup", [" and not is_lookup(x)", ""], "%0[%1[i0], i1] * 3.0"),
        ("coalesce-loops", "option-on", ["<= max_trips", "<= 100"], "sum [i2 < 86, i3 < 4]"),
    ];
    for (step, scenario, [old, new], added) in cases {
        let (folder, read) = (Folder::new(), |path: String| std::fs::read_to_string(Path::new(&path)).unwrap());
        let snapshot = read("pipelines/cpu.toml".into()).contains(&format!("{step}.pat\"]\nsnapshot"));
        folder.write(
            "pipeline.toml",
            format!(
                "extends = \"cpu\"\nstep = [{{ name = \"{step}\", patterns = [\"copy.pat\"], snapshot = {snapshot} }}]"
            ),
        );
        let file = folder.write(
            "case.golden",
            "pipeline = \"pipeline.toml\"\n".to_owned() + &read(format!("tests/golden/{step}/{scenario}.golden")),
        );
        let original = read(format!("patterns/passes/{step}.pat"));
        folder.write("copy.pat", &original);
        golden::check(&file, &Options::default(), false).unwrap();
        folder.write("copy.pat", original.replace(old, new));
        assert_error(golden::check(&file, &Options::default(), false), added);
    }
}
