//! Damaged files of every kind give a result or an error, never a panic. `TENON_FUZZ` sets how many of each are tried.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use tenon::ir::Bindings;
use tenon::{Compiler, Model, Options, Source, Tensor, samples};

use crate::onnx_builder::Graph;
use crate::support::{Folder, files_below, noise};

/// Tries damaged copies of some files.
fn fuzz(files: &[Vec<u8>], damage: fn(&[u8], &mut Rng) -> Vec<u8>, attempt: impl Fn(&[u8]) -> tenon::Result<()>) {
    let (count, mut accepted) = (std::env::var("TENON_FUZZ").map_or(300, |count| count.parse().unwrap()), 0);
    for seed in 0..count {
        let rng = &mut Rng::with_seed(seed);
        let bytes = (0..rng.usize(1..3)).fold(rng.choice(files).unwrap().clone(), |bytes, _| damage(&bytes, rng));
        let outcome = catch_unwind(AssertUnwindSafe(|| attempt(&bytes)));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("seed {seed}:\n{}", bytes.escape_ascii())).is_ok());
    }
    assert!(0 < accepted && accepted < count, "the damage must be slight enough for some files to get through");
}

fn damage_bytes(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (mut bytes, place) = (bytes.to_vec(), rng.usize(..bytes.len()));
    match rng.u8(..8) {
        0 => _ = bytes.remove(place),
        1 => bytes[place] = rng.u8(..),
        2 | 3 => bytes[place] = bytes[rng.usize(..bytes.len())],
        _ => bytes[place] ^= 1 << rng.u8(..4),
    }
    bytes
}

/// Mostly puts one word or number in place of another, so that the text still parses.
fn damage_words(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    const NUMBERS: [&[u8]; 8] = [b"0", b"1", b"-1", b"2", b"65", b"0.5", b"4294967296", b"9223372036854775807"];
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut words: Vec<&[u8]> = bytes.chunk_by(|a, b| is_word(a) && is_word(b)).collect();
    let place = rng.usize(..words.len());
    words[place] = match rng.u8(..8) {
        0 => b"",
        1 => rng.choice(&words).unwrap(),
        _ if words[place][0].is_ascii_digit() => rng.choice(NUMBERS).unwrap(),
        _ => (0..20)
            .map(|_| *rng.choice(&words).unwrap())
            .find(|it| is_word(&it[0]) == is_word(&words[place][0]))
            .unwrap_or(b""),
    };
    words.concat()
}

/// Compiles a model, and runs it if its tensors are small.
fn compile_and_run(source: Source) -> tenon::Result<()> {
    let program = Compiler::new(&Options::default())?.import(&source)?;
    let (model, mut bindings) = (Model::new(source, &Options::default())?, Bindings::default());
    program.all_symbols().into_iter().for_each(|symbol| bindings.set(symbol.name, 3));
    let text = tenon::ir::print(&program).text;
    if text.split(|letter: char| !letter.is_ascii_digit()).all(|number| number.len() < 4) {
        let inputs = model.inputs().iter().map(|(name, ty)| samples::generate(name, ty, &bindings));
        model.run(&inputs.collect::<tenon::Result<Vec<Tensor>>>()?.iter().collect::<Vec<_>>())?;
    }
    Ok(())
}

fn read_all(folder: &str, ending: &str) -> Vec<Vec<u8>> {
    files_below(folder, ending).iter().map(|file| std::fs::read(file).unwrap()).collect()
}

#[test]
fn onnx_files() {
    let image = Graph::default().input("x", &["n", "1", "4", "4"]).weight("w", &noise("w", &[2, 1, 2, 2]));
    let image = image.node("c Conv x w pads=1,0,0,1").node("p MaxPool c kernel_shape=2,2").node("y Softmax p axis=1");
    let step = Graph::default().input("sum", &["2"]).input("row", &["2"]).node("y Add sum row");
    let scan = Graph::default().input("s", &["2"]).input("x", &["n", "2"]);
    let scan = scan.node_with("z Scan s x num_scan_inputs=1", [("body", step)]).node("y NonZero z");
    let folder = Folder::new();
    fuzz(&[image.model(13), scan.model(16)], damage_bytes, |bytes| {
        compile_and_run(Source::read(&folder.write("model.onnx", bytes))?)
    });
}

#[test]
fn the_text_ir() {
    let programs = |file: Vec<u8>| {
        let text = String::from_utf8(file).unwrap();
        text.split("--- ").skip(1).map(|part| part.split_once('\n').unwrap().1.into()).collect::<Vec<Vec<u8>>>()
    };
    let files: Vec<Vec<u8>> = read_all("tests/golden", ".golden").into_iter().flat_map(programs).collect();
    fuzz(&files, damage_words, |bytes| compile_and_run(Source::text(&String::from_utf8_lossy(bytes))));
}

#[test]
fn rule_files() {
    let (folder, files) =
        (Folder::new(), ["simplify", "fusion", "onnx"].map(|it| read_all(&format!("patterns/{it}"), ".pat")));
    fuzz(&files.concat(), damage_words, |bytes| {
        Model::load("examples/digits/model.onnx", &folder.with_rules(&String::from_utf8_lossy(bytes))).map(drop)
    });
}

#[test]
fn pipelines() {
    let folder = Folder::new();
    fuzz(&read_all("pipelines", ".toml"), damage_words, |bytes| {
        Model::load("examples/digits/model.onnx", &folder.with_pipeline(&String::from_utf8_lossy(bytes))).map(drop)
    });
}
