//! The golden files, and the tool that runs them.

use tenon::{Options, golden};

use crate::support::{Folder, assert_contains, files_below};

#[test]
fn every_golden_file_passes() {
    let files = [files_below("tests/golden", ".golden"), files_below("examples", ".golden")].concat();
    let failure = |file: &std::path::PathBuf| {
        Some(format!("{}: {}", file.display(), golden::check(file, &Options::default(), false).err()?))
    };
    let failures: Vec<String> = files.iter().filter_map(failure).collect();
    assert!(
        !files.is_empty() && failures.is_empty(),
        "{}\nIf that is intended: tenon test tests/golden --bless",
        failures.join("\n\n")
    );
}

/// Without its rule, each file must give another result, which shows that the rule fires in it.
#[test]
fn every_stock_rule_has_a_golden_file_in_which_it_fires() {
    let folder = Folder::new();
    for file in files_below("patterns", ".pat") {
        let text = std::fs::read_to_string(file).unwrap();
        for (rule, _) in text.lines().filter_map(|line| line.strip_prefix("rule ")?.split_once(':')) {
            let golden = std::fs::read_to_string(format!("tests/golden/rules/{rule}.golden"))
                .unwrap_or_else(|_| panic!("`{rule}` has none"));
            let idle = folder.write("idle.golden", golden.replace(&format!("rules = [\"{rule}\"]"), "rules = []"));
            assert_contains(
                &golden::check(&idle, &Options::default(), false).expect_err(rule).to_string(),
                "differs from what is expected",
            );
        }
    }
}

#[test]
fn a_wrong_result_cannot_be_blessed() {
    let (folder, input) = (Folder::new(), "--- input\ntenon 1\ninput \"x\" %x: f32[9]\noutput \"y\" %y\n");
    let cases = [
        ("real abs(x) => x", "abs(%x)"),
        // Right over the reals, but declared to keep the bits.
        ("exact x / 3 => x * (1.0 / 3)", "%x / 3"),
    ];
    for (rule, value) in cases {
        folder.write("wrong.pat", format!("rule wrong: {rule}"));
        let text = format!(
            "patterns = [\"wrong.pat\"]\nrules = [\"wrong\"]\n{}",
            input.replace("output", &format!("%y = {value}\noutput"))
        );
        let file = folder.write("wrong.golden", &text);
        folder.tenon("test wrong.golden --bless").fails_with("other numbers");
        assert_eq!(std::fs::read_to_string(file).unwrap(), text);
    }
}

#[test]
fn a_stale_file_fails_until_it_is_blessed() {
    let folder = Folder::with_examples();
    let text = std::fs::read_to_string(folder.path("examples/new-rule/relu.golden")).unwrap();
    let file = folder.write("examples/new-rule/relu.golden", text.replace("%1 = sigmoid", "%1 = exp"));
    folder.tenon("test examples").fails_with("+%1 = sigmoid");
    folder.tenon("test examples --bless").succeeds();
    assert_eq!(std::fs::read_to_string(file).unwrap(), text);
}
