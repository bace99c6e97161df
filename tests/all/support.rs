//! What the tests share.

use std::path::{Path, PathBuf};
use std::process::Command;

use tenon::ir::Bindings;
use tenon::{Compiler, Model, Options, Part, RunOptions, Source, Target, Tensor, Type, samples};

/// A temporary folder in which to write files and run the command.
pub struct Folder(tempfile::TempDir);

pub struct Outcome {
    pub status: Option<i32>,
    /// Standard output, and then standard error.
    pub text: String,
}

impl Folder {
    pub fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    /// A folder with a copy of examples/.
    pub fn with_examples() -> Folder {
        let folder = Folder::new();
        files_below("examples", "").iter().for_each(|file| _ = folder.write(file, std::fs::read(file).unwrap()));
        folder
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// Runs the command with arguments that are separated by spaces.
    pub fn tenon(&self, arguments: &str) -> Outcome {
        let output = Command::new(env!("CARGO_BIN_EXE_tenon"))
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .output()
            .unwrap();
        Outcome {
            status: output.status.code(),
            text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        }
    }

    /// Options that add a rule file.
    pub fn with_rules(&self, rules: &str) -> Options {
        Options { patterns: vec![self.write("user.pat", rules)], ..Options::default() }
    }

    /// Options that use a pipeline.
    pub fn with_pipeline(&self, pipeline: &str) -> Options {
        Options { pipeline: Some(self.write("user.toml", pipeline).display().to_string()), ..Options::default() }
    }
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.text);
        self.text
    }

    #[track_caller]
    pub fn fails_with(self, expected: &str) {
        assert_eq!(self.status, Some(1), "{}", self.text);
        assert_contains(&self.text, expected);
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected `{expected}` in:\n{text}");
}

#[track_caller]
pub fn assert_error<T>(result: tenon::Result<T>, expected: &str) {
    let Err(error) = result else { panic!("expected an error with `{expected}`") };
    assert_contains(&error.to_string(), expected);
}

#[track_caller]
pub fn assert_close(found: &[Tensor], expected: &[Tensor]) {
    assert_eq!(samples::difference(found, expected, 1e-4), None);
}

pub fn files_below(folder: &str, ending: &str) -> Vec<PathBuf> {
    let paths = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.is_file() && path.to_string_lossy().ends_with(ending)).collect()
}

/// The text of a program, given without its first line, after the pipeline has run up to a step.
pub fn optimized(program: &str, options: &Options, stop_after: Option<&str>) -> tenon::Result<String> {
    optimized_with(Source::text(&format!("tenon 1\n{program}")), options, stop_after)
}

/// The same for any model.
pub fn optimized_with(source: Source, options: &Options, stop_after: Option<&str>) -> tenon::Result<String> {
    let compiler = Compiler::new(options)?;
    let mut program = compiler.import(&source)?;
    compiler.optimize(
        &mut program,
        RunOptions { part: stop_after.map_or(Part::Whole, Part::Through), verify_each: true, ..RunOptions::default() },
    )?;
    Ok(tenon::ir::print(&program).text)
}

/// Text IR with the weights that it names.
pub fn source(text: &str, weights: &[(String, Tensor)]) -> Source {
    let Source::Text(text, _) = Source::text(text) else { unreachable!() };
    Source::Text(text, weights.to_vec())
}

/// So many seeds for a property test, or as many as `TENON_SEEDS` says.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("TENON_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

pub fn both_targets() -> [Options; 2] {
    [Target::Cpu, Target::Reference].map(|target| Options { target: Some(target), ..Options::default() })
}

/// Whether there is a GPU adapter. If not, the test at hand is reported as skipped, or fails if `CI` is set.
#[cfg(feature = "gpu")]
pub fn has_adapter() -> bool {
    static FOUND: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| !tenon::gpu::adapters().is_empty());
    thread_local!(static REPORTED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    assert!(*FOUND || std::env::var_os("CI").is_none(), "CI needs a GPU adapter");
    if !*FOUND && !REPORTED.replace(true) {
        // The test harness would capture `eprintln!`.
        let line = format!("SKIPPED running {}: there is no GPU adapter\n", std::thread::current().name().unwrap());
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    }
    *FOUND
}

/// The schedules for software, those for real GPUs, and those within limits so tight that small tensors meet them.
#[cfg(feature = "gpu")]
pub fn gpu_pipelines(folder: &Folder) -> [Options; 3] {
    let settings = [
        "software_adapter = 1",
        "software_adapter = 0",
        "software_adapter = 0\nmax_bindings = 12\nmax_binding_bytes = \"1 MiB\"",
    ];
    [0, 1, 2].map(|n| {
        let file = folder.write(format!("gpu{n}.toml"), format!("extends = \"gpu\"\n[params.target]\n{}", settings[n]));
        Options { pipeline: Some(file.display().to_string()), ..Options::default() }
    })
}

/// Runs a program that is given without its first line.
pub fn run(program: &str, options: &Options, inputs: &[&Tensor]) -> tenon::Result<Vec<Tensor>> {
    Model::new(Source::text(&format!("tenon 1\n{program}")), options)?.run(inputs)
}

pub fn floats(shape: &[usize], elements: &[f32]) -> Tensor {
    Tensor::from_slice(shape, elements).unwrap()
}

pub fn noise(name: &str, shape: &[usize]) -> Tensor {
    samples::generate(
        name,
        &Type::new(tenon::DType::F32, shape.iter().map(|&extent| extent.into())),
        &Bindings::default(),
    )
    .unwrap()
}
