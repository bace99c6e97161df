//! Picks the functions of library.wgsl that a shader calls.

use std::sync::LazyLock;

use rustc_hash::{FxHashMap, FxHashSet};

use super::formula;

/// Each function by its name. One whose name ends in `_FLOAT` or `_INTEGER` is there for each such type.
static FUNCTIONS: LazyLock<FxHashMap<String, String>> = LazyLock::new(|| {
    let instances = |text: &str| -> Vec<String> {
        match text.split('(').next().unwrap_or_default().rsplit('_').next() {
            Some("FLOAT") => {
                [("f32", "1"), ("f64", "2")].map(|(ty, words)| text.replace("FLOAT", ty).replace("WORDS", words)).into()
            }
            Some("INTEGER") => ["i32", "u32", "i64", "u64"]
                .map(|ty| text.replace("INTEGER", ty).replace("UNSIGNED", &ty.replace('i', "u")))
                .into(),
            _ => vec![text.into()],
        }
    };
    let code: Vec<&str> = include_str!("library.wgsl")
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.trim().starts_with("//"))
        .collect();
    // A GPU has instructions for the others, or needs them for a greater range than the CPU does.
    let shared = ["erf", "tanh", "atan"].map(formula::function);
    let named = |text: String| (text.split('(').next().unwrap_or_default().into(), format!("fn {text}\n"));
    format!("\n{}", code.join("\n")).split("\nfn ").skip(1).flat_map(instances).chain(shared).map(named).collect()
});

/// The functions that some code needs.
pub fn functions_of(code: &str) -> String {
    let (mut found, mut seen, mut next) = (vec![code], FxHashSet::default(), 0);
    while let Some(code) = found.get(next) {
        let words = code.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        found.extend(
            words
                .filter_map(|word| FUNCTIONS.get(word).filter(|_| seen.insert(word)))
                .map(String::as_str)
                .collect::<Vec<_>>(),
        );
        next += 1;
    }
    found[1..].concat()
}
