//! Pipeline files.

use tenon::{Compiler, Options};

use crate::support::{Folder, assert_contains, assert_error, files_below, optimized};

const RELU: &str = "input \"x\" %x: f32[3]\n%y = relu(%x)\noutput \"y\" %y";
const RULES: &str = "
    param factor = 2
    rule to_sin: exact relu(x) => sin(x)
    rule to_cos: exact sin(x) => cos(x)
    rule to_product: exact cos(x) => x * factor";

fn after(pipeline: &str, step: &str) -> tenon::Result<String> {
    let folder = Folder::new();
    folder.write("mine.pat", RULES);
    optimized(RELU, &folder.with_pipeline(&format!("extends = \"cpu\"\n{pipeline}")), Some(step))
}

fn step(name: &str, rule: &str, more: &str) -> String {
    format!("{{ name = \"{name}\", patterns = [\"mine.pat\"], rules = [\"{rule}\"], {more} }}")
}

#[test]
fn steps_go_before_or_after_others() {
    let steps = |place: &str| {
        format!("step = [{}, {}]", step("a", "to_sin", "after = \"simplify\""), step("b", "to_cos", place))
    };
    assert_contains(&after(&steps("after = \"a\""), "b").unwrap(), "cos(");
    assert_contains(&after(&steps("before = \"a\""), "a").unwrap(), "sin(");
}

#[test]
fn a_step_of_the_same_name_replaces_the_inherited_one() {
    assert_contains(&after(&format!("step = [{}]", step("simplify", "to_sin", "")), "simplify").unwrap(), "sin(");
}

#[test]
fn a_group_repeats_until_nothing_changes() {
    let inner = [step("c", "to_product", ""), step("b", "to_cos", ""), step("a", "to_sin", "")].join(", ");
    let group =
        |repeat| format!("step = [{{ name = \"group\", repeat = {repeat}, before = \"expand\", step = [{inner}] }}]\n");
    assert_contains(&after(&group(false), "group").unwrap(), "sin(");
    assert_contains(&after(&group(true), "group").unwrap(), "[2.0]");
    assert_contains(&after(&(group(true) + "params.c.factor = \"1 KiB\""), "group").unwrap(), "[1024.0]");
    assert_contains(&after(&(group(true) + "disable = [\"b\"]"), "group").unwrap(), "sin(");
}

#[test]
fn a_group_that_never_settles_names_its_rules() {
    let folder = Folder::new();
    folder.write("mine.pat", "rule there: exact relu(x) => sin(x)\nrule back: exact sin(x) => relu(x)");
    let inner = [step("a", "there", ""), step("b", "back", "")].join(", ");
    let pipeline = format!(
        "extends = \"cpu\"\nstep = [{{ name = \"group\", repeat = true, before = \"expand\", step = [{inner}] }}]"
    );
    assert_error(optimized(RELU, &folder.with_pipeline(&pipeline), None), "keep firing: `there`, `back`");
}

#[test]
fn paths_are_relative_to_the_pipeline_that_has_them() {
    let folder = Folder::new();
    folder.write("base/mine.pat", RULES);
    folder.write(
        "base/base.toml",
        format!("\u{feff}extends = \"cpu\"\r\nstep = [{}]\r\n", step("simplify", "to_sin", "")),
    );
    assert_contains(
        &optimized(RELU, &folder.with_pipeline("extends = \"base/base.toml\""), Some("simplify")).unwrap(),
        "sin(",
    );
}

#[test]
fn a_class_above_the_allowed_one_needs_permission() {
    let (folder, division) = (Folder::new(), "input \"x\" %x: f32[3]\n%y = %x / 3\noutput \"y\" %y");
    let rough = folder.with_rules("rule rough: approximate x / 3 => x * 0.3");
    assert_error(optimized(division, &rough, None), "`rough` is approximate");
    let allowed =
        Options { patterns: rough.patterns, ..folder.with_pipeline("extends = \"cpu\"\nallow = \"approximate\"") };
    assert_contains(&optimized(division, &allowed, None).unwrap(), "* 0.3");
    assert_contains(
        &optimized(division, &folder.with_pipeline("extends = \"cpu\"\nallow = \"exact\""), None).unwrap(),
        "/ 3.0",
    );
}

#[test]
fn an_unknown_name_is_an_error_that_suggests_the_nearest() {
    let cases = [
        ("disabel = []".into(), "did you mean `disable`?"),
        ("disable = [\"merge_transpose\"]".into(), "did you mean `merge_transposes`?"),
        ("disable = [\"simplfy\"]".into(), "did you mean `simplify`?"),
        (format!("step = [{}]", step("a", "to_sin", "befor = \"expand\"")), "did you mean `before`?"),
        (format!("step = [{}]", step("a", "to_sin", "before = \"expnad\"")), "did you mean `expand`?"),
        (format!("step = [{}]", step("a", "to_sun", "")), "did you mean `to_sin`?"),
        ("step = [{ name = \"a\", patterns = [\"cpu/tiles.pat\"] }]".into(), "did you mean `cpu/tile.pat`?"),
        ("params.hoist-constant.max_growth = 1".into(), "did you mean `hoist-constants`?"),
        ("params.hoist-constants.max_grwoth = 1".into(), "did you mean `max_growth`?"),
        ("params.hoist-constants.max_growth = true".into(), "needs a value like its default"),
        ("patterns = [\"mine.pat\"]".into(), "`to_sin` would never run"),
    ];
    for (pipeline, message) in cases as [(String, _); _] {
        assert_error(after(&pipeline, "simplify"), message);
    }
    assert_error(after("", "simplfy"), "did you mean `simplify`?");
    assert_error(Compiler::new(&Folder::new().with_pipeline("extends = \"cpo\"")), "did you mean `cpu`?");
    assert_error(Compiler::new(&Folder::new().with_pipeline("extends = \"user.toml\"")), "in a circle");
}

#[test]
fn every_stock_pipeline_classifies_the_digits() {
    let folder = Folder::with_examples();
    for file in files_below("pipelines", ".toml") {
        let name = file.strip_prefix("pipelines").unwrap().with_extension("");
        let inputs = "--inputs examples/digits/samples.npz --output y.safetensors";
        folder.tenon(&format!("run examples/digits/model.onnx {inputs} --pipeline {}", name.display())).succeeds();
        let probabilities = tenon::arrays::read(&folder.path("y.safetensors")).unwrap().remove(0).1;
        assert!((0..10).all(|digit| probabilities.get(11 * digit).to_f64() > 0.9), "{}", name.display());
    }
}
