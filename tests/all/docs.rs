//! Runs the examples in the README and docs/.
//!
//! A fenced block whose first line is `LANGUAGE PATH` is a file. One that the repository has must match it; any other
//! is written to a scratch folder, where rule files and pipelines must load and blessed golden files must pass. In a
//! `console` block each `$ tenon` line is run there, and must print the lines below it, in order; `...` stands for any
//! text.

use std::path::{Path, PathBuf};

use tenon::{Compiler, Options, golden};

use crate::support::{Folder, files_below};

#[test]
fn the_examples_in_the_docs_work() {
    for page in [PathBuf::from("README.md")].into_iter().chain(files_below("docs", ".md")) {
        let (text, folder) = (std::fs::read_to_string(&page).unwrap(), Folder::with_examples());
        for (info, body) in text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()) {
            let checked = match info.split_once(' ') {
                Some((_, path)) => check_file(&folder, path, body),
                None if info == "console" => {
                    body.split("$ ").skip(1).try_for_each(|session| check_command(&folder, session))
                }
                None if ["text", "sh"].contains(&info) => Ok(()),
                None => Err("this block needs a file name, so that it can be checked".into()),
            };
            checked.unwrap_or_else(|error| panic!("{}:\n{body}\n{error}", page.display()));
        }
    }
}

#[test]
fn the_reference_describes_every_builtin() {
    let page = std::fs::read_to_string("docs/language.md").unwrap();
    let scalars = tenon::ir::Function::ALL.iter().map(|function| function.name());
    for name in tenon_rules::builtin_names().chain(scalars) {
        assert!(
            page.contains(&format!("`{name}(")) || page.contains(&format!("`{name}`")),
            "docs/language.md lacks `{name}`"
        );
    }
}

#[test]
fn the_list_of_operators_is_current() {
    let (listed, actual) =
        (std::fs::read_to_string("docs/operators.md").unwrap(), Folder::new().tenon("operators").succeeds());
    assert!(listed == actual, "run: tenon operators > docs/operators.md");
}

fn check_file(folder: &Folder, name: &str, body: &str) -> Result<(), String> {
    if let Ok(actual) = std::fs::read_to_string(name) {
        return if actual.contains(body) { Ok(()) } else { Err(format!("this is not part of {name}")) };
    }
    let path = folder.write(name, body);
    let loaded = match Path::new(name).extension().and_then(|extension| extension.to_str()) {
        Some("pat") => {
            // It may use the operators of the page's earlier files.
            let beside = std::fs::read_dir(folder.path("")).unwrap().map(|entry| entry.unwrap().path());
            let patterns = beside.filter(|it| it.extension() == path.extension()).collect();
            Compiler::new(&Options { patterns, ..Options::default() }).map(drop)
        }
        Some("toml") => {
            Compiler::new(&Options { pipeline: Some(path.display().to_string()), ..Options::default() }).map(drop)
        }
        Some("golden") if body.contains("--- expected") => golden::check(&path, &Options::default(), false).map(drop),
        _ => Ok(()),
    };
    loaded.map_err(|error| error.to_string())
}

fn check_command(folder: &Folder, session: &str) -> Result<(), String> {
    let (command, expected) = session.split_once('\n').unwrap();
    let Some(arguments) = command.strip_prefix("tenon ").or(command.strip_prefix("cargo run --release -- ")) else {
        return if command == "cargo test" { Ok(()) } else { Err(format!("`{command}` cannot be checked")) };
    };
    let outcome = folder.tenon(arguments);
    let mut rest = outcome.text.as_str();
    for part in expected.lines().flat_map(|line| line.split("...")) {
        rest = rest.split_once(part).ok_or_else(|| format!("`{part}` is not in:\n{}", outcome.text))?.1;
    }
    if outcome.status == Some(expected.lines().any(|line| line.starts_with("error")).into()) {
        Ok(())
    } else {
        Err(outcome.text)
    }
}
