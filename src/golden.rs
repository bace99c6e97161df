//! Golden files: a program, the rules or steps to apply, and the program expected.
//!
//! The text is compared, and so are the numbers: both programs run on the reference target and the result on the CPU
//! too. A file whose numbers differ cannot be blessed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tenon_ir::{Bindings, Context, DType, Program, Tensor, Type, bail, ensure};
use tenon_pipeline::{Config, Params, Request, RunOptions, has_extension};
use tenon_rules::Class;
use tenon_syntax::Source;

use crate::error::in_file;
use crate::{Compiler, Options, Result, Target, samples};

const INPUT: &str = "--- input";
const EXPECTED: &str = "--- expected";

/// The TOML at the top of a golden file.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Header {
    pipeline: Option<String>,
    patterns: Vec<PathBuf>,
    steps: Option<Vec<String>>,
    rules: Option<Vec<String>>,
    disable: Vec<String>,
    params: Params,
    extents: BTreeMap<String, u32>,
    tolerance: Option<f64>,
}

/// What became of a golden file that did not fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It was right.
    Passed,
    /// Its expected text was rewritten.
    Blessed,
}

/// The golden files at a path: itself, or all below it.
pub fn find(path: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        walkdir::WalkDir::new(path).sort_by_file_name().into_iter().collect::<std::result::Result<Vec<_>, _>>();
    let wanted = |file: &PathBuf| file.is_file() && (file == path || has_extension(file, "golden"));
    Ok(entries.map_err(in_file(path))?.into_iter().map(walkdir::DirEntry::into_path).filter(wanted).collect())
}

/// Runs a golden file. With `bless`, a difference in the text is written back instead of being an error.
pub fn check(path: &Path, options: &Options, bless: bool) -> Result<Verdict> {
    let text = std::fs::read_to_string(path).map_err(in_file(path))?;
    let (given, expected) = text.split_once(&format!("\n{EXPECTED}")).unwrap_or((&text, ""));
    let Some((header, input)) = given.split_once(INPUT) else { bail!("a golden file needs the line `{INPUT}`") };
    let source = |text: String| Source { name: path.display().to_string(), text: text.into() };
    // Blank lines stand in for the header, so that errors give the file's own line numbers.
    let input = source("\n".repeat(header.matches('\n').count()) + input);
    let header: Header = Config::parse(&source(header.into()))?;

    let compiler = header.compiler(path, options, true)?;
    let weights = |name: &str, ty: &Type| {
        samples::generate(name, ty, &Bindings::default()).map_err(|error| tenon_ir::Error(error.to_string()))
    };
    let before = compiler.read_text(&input, &weights)?;
    let mut after = before.clone();
    let reports = compiler.optimize(&mut after, RunOptions { verify_each: true, ..RunOptions::default() })?;
    let actual = tenon_ir::print(&after).text;
    let again = tenon_ir::print(&compiler.read_text(&source(actual.clone()), &weights)?).text;
    ensure!(again == actual, "the result does not read back as it was printed:\n{}", diff(&actual, &again));

    let classes = reports
        .iter()
        .flat_map(|report| report.firings.keys())
        .map(|&rule| compiler.pipeline.library().rule_class(rule));
    header.compare_numbers(
        &header.compiler(path, options, false)?,
        before,
        after,
        classes.max().unwrap_or(Class::Exact),
    )?;

    if expected.trim().lines().map(str::trim_end).eq(actual.lines()) {
        return Ok(Verdict::Passed);
    }
    ensure!(
        bless,
        "the result differs from what is expected:\n{}",
        diff(&(expected.trim().replace('\r', "") + "\n"), &actual)
    );
    crate::write_files(&[(path.into(), format!("{}\n{EXPECTED}\n{actual}", given.trim_end()).into_bytes())])?;
    Ok(Verdict::Blessed)
}

impl Header {
    /// A compiler for the steps under test, or one that only expands operators. Both load the same definitions.
    fn compiler(&self, path: &Path, options: &Options, under_test: bool) -> Result<Compiler> {
        let (folder, mut config) = (path.parent().unwrap_or(Path::new("")), Config::default());
        config.extends = Some(self.pipeline.clone().unwrap_or_else(|| Target::Cpu.name().into()));
        (config.disable, config.params) = (self.disable.clone(), self.params.clone());
        let patterns =
            self.patterns.iter().map(|written| folder.join(written)).chain(options.patterns.clone()).collect();
        let mut compiler = Compiler::with_request(options, Request { config, folder: folder.into(), patterns })?;
        match (&self.steps, &self.rules) {
            _ if !under_test => compiler.pipeline.select_rules(&["expand_operator".into()])?,
            (Some(_), Some(_)) => bail!("a golden file gives `steps` or `rules`, not both"),
            (Some(steps), None) => compiler.pipeline.select_steps(steps)?,
            (None, Some(rules)) => compiler.pipeline.select_rules(rules)?,
            (None, None) => {}
        }
        Ok(compiler)
    }

    fn compare_numbers(
        &self,
        expander: &Compiler,
        mut before: Program,
        mut after: Program,
        class: Class,
    ) -> Result<()> {
        expander.optimize(&mut before, RunOptions::default())?;
        expander.optimize(&mut after, RunOptions::default())?;
        let inputs = self.inputs(&before)?;
        let inputs: Vec<&Tensor> = inputs.iter().collect();
        let expected = tenon_reference::run(&before, &inputs, Context::default())?;
        let narrow = expected.iter().any(|output| matches!(output.dtype(), DType::F16 | DType::BF16));
        let rounding = self.tolerance.unwrap_or(if narrow { 2e-2 } else { 1e-4 });
        let allowed = if class == Class::Exact { 0.0 } else { rounding };
        if let Some(difference) =
            samples::difference(&tenon_reference::run(&after, &inputs, Context::default())?, &expected, allowed)
        {
            bail!("the rewritten program gives other numbers: {difference}");
        }
        let native = tenon_cpu::Cpu::new(expander.isa, 2).compile(&after, &|_| {})?.run(&inputs, Context::default())?;
        match samples::difference(&native, &expected, rounding) {
            Some(difference) => bail!("the rewritten program gives other numbers on the CPU: {difference}"),
            None => Ok(()),
        }
    }

    fn inputs(&self, program: &Program) -> Result<Vec<Tensor>> {
        let (symbols, mut bindings) = (program.symbols(), Bindings::default());
        for name in self.extents.keys() {
            let known = || symbols.iter().map(|symbol| &*symbol.name);
            ensure!(
                known().any(|it| it == name),
                "[extents] names no symbol `{name}`{}",
                tenon_ir::suggestion(name, known())
            );
        }
        // Odd and all different, so that a mixed-up axis or a missed remainder shows.
        for (symbol, default) in symbols.iter().zip((3..).step_by(2)) {
            bindings.set(
                symbol.name.clone(),
                self.extents.get(&*symbol.name).map_or(symbol.max.min(default), |&it| it.into()),
            );
        }
        program
            .input_names
            .iter()
            .zip(program.input_types())
            .map(|(name, ty)| samples::generate(name, ty, &bindings))
            .collect()
    }
}

fn diff(old: &str, new: &str) -> String {
    similar::TextDiff::from_lines(old, new).unified_diff().header("expected", "found").to_string()
}
