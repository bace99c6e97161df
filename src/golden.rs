//! Golden files: a program, the rules or steps to apply, and the program expected.
//!
//! The text is compared, and so are the numbers: both programs run on the reference target and the result on the CPU
//! too. A file whose numbers differ cannot be blessed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tenon_ir::{Bindings, Context, DType, Number, Program, Tensor, Type, bail, ensure};
use tenon_pipeline::{Config, Params, Part, Request, RunOptions, files_below};
use tenon_rules::Class;
use tenon_syntax::Source;

use crate::error::in_file;
use crate::judge::Sides;
use crate::{Compiler, Options, Result, Target, samples};

const INPUT: &str = "--- input";
const EXPECTED: &str = "--- expected";

/// The TOML at the top of a golden file.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Header {
    pub pipeline: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<PathBuf>,
    pub steps: Option<Vec<String>>,
    pub rules: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disable: Vec<String>,
    pub tolerance: Option<f64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub params: Params,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extents: BTreeMap<String, u32>,
    /// The elements of inputs and weights, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub data: BTreeMap<String, Vec<toml::Value>>,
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
    Ok(if path.is_file() { vec![path.into()] } else { files_below(path, "golden")? })
}

/// The golden files below some folders, and beside some files.
pub fn find_near(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        let folder = Path::new(".").join(path).with_file_name("");
        let (place, depth) = if path.is_file() { (&folder, 1) } else { (path, usize::MAX) };
        let entries = walkdir::WalkDir::new(place).max_depth(depth).sort_by_file_name().into_iter().flatten();
        found
            .extend(entries.map(walkdir::DirEntry::into_path).filter(|it| tenon_pipeline::has_extension(it, "golden")));
    }
    Ok(found)
}

/// Whether a golden file passes, and a rule fires in it.
pub(crate) fn fires(path: &Path, options: &Options, rule: &str) -> bool {
    let names_others = |text: String| text.lines().any(|line| line.starts_with("rules") && !line.contains(rule));
    std::fs::read_to_string(path).is_ok_and(|text| !names_others(text))
        && run(path, options, false).is_ok_and(|(_, fired)| fired.iter().any(|it| it == rule))
}

/// Runs a golden file. With `bless`, a difference in the text is written back instead of being an error.
pub fn check(path: &Path, options: &Options, bless: bool) -> Result<Verdict> {
    Ok(run(path, options, bless)?.0)
}

/// The same, with the names of the rules that fired.
fn run(path: &Path, options: &Options, bless: bool) -> Result<(Verdict, Vec<String>)> {
    let text = std::fs::read_to_string(path).map_err(in_file(path))?;
    let (given, expected) = text.split_once(&format!("\n{EXPECTED}")).unwrap_or((&text, ""));
    let Some((header, input)) = given.split_once(INPUT) else { bail!("a golden file needs the line `{INPUT}`") };
    let source = |text: String| Source { name: path.display().to_string(), text: text.into() };
    // Blank lines stand in for the header, so that errors give the file's own line numbers.
    let input = source("\n".repeat(header.matches('\n').count()) + input);
    let header: Header = Config::parse(&source(header.into()))?;

    let compiler = header.compiler(path, options)?;
    let weights = |name: &str, ty: &Type| {
        header.tensor(name, ty, &Bindings::default()).map_err(|error| tenon_ir::Error(error.to_string()))
    };
    let before = compiler.read_text(&input, &weights)?;
    let rules =
        header.rules.iter().flatten().map(|name| compiler.pipeline.rule(name)).collect::<Result<Vec<_>, _>>()?;
    let (mut after, part) = (before.clone(), if header.rules.is_some() { Part::Rules(&rules) } else { Part::Whole });
    let reports = compiler
        .optimize(&mut after, RunOptions { part, verify_each: true, is_excerpt: true, ..RunOptions::default() })?;
    let actual = tenon_ir::print(&after).text;
    let again = tenon_ir::print(&compiler.read_text(&source(actual.clone()), &weights)?).text;
    ensure!(again == actual, "the result does not read back as it was printed:\n{}", diff(&actual, &again));

    let (library, fired) = (compiler.pipeline.library(), reports.iter().flat_map(|report| report.firings.keys()));
    let class = fired.clone().map(|&rule| library.rule_class(rule)).max().unwrap_or(Class::Exact);
    header.compare_numbers(&compiler, Sides { before, after, class, max_steps: u64::MAX })?;
    let fired = fired.map(|&rule| library.rule_name(rule).into()).collect();

    if expected.trim().lines().map(str::trim_end).eq(actual.lines()) {
        return Ok((Verdict::Passed, fired));
    }
    ensure!(
        bless,
        "the result differs from what is expected:\n{}",
        diff(&(expected.trim().replace('\r', "") + "\n"), &actual)
    );
    crate::write_files(&[(path.into(), format!("{}\n{EXPECTED}\n{actual}", given.trim_end()).into_bytes())])?;
    Ok((Verdict::Blessed, fired))
}

impl Header {
    /// A golden file that runs a program on these inputs, if there are any, and expects no change.
    pub fn file_for(mut self, program: &Program, inputs: &[Tensor]) -> String {
        let (printed, symbols) = (tenon_ir::print(program), program.bind(&Vec::from_iter(inputs)).unwrap_or_default());
        let extent = |symbol: tenon_ir::Symbol| Some((symbol.name.to_string(), symbols.get(&symbol.name)? as u32));
        self.extents = program.symbols().into_iter().filter_map(extent).collect();
        let element = |number: Number| match number.dtype() {
            DType::Bool => number.is_true().into(),
            // The shortest decimal that gives the same bits.
            dtype if dtype.is_float() => number.to_string().parse().unwrap_or(number.to_f64()).into(),
            _ => toml::Value::Integer(number.to_i128() as i64),
        };
        let tensors = program.input_names.iter().zip(inputs).chain(printed.weights.iter().map(|(name, it)| (name, it)));
        self.data = tensors.map(|(name, tensor)| (name.clone(), tensor.numbers().map(element).collect())).collect();
        format!("{}{INPUT}\n{}", toml::to_string(&self).expect("a header is a table"), printed.text)
    }

    fn compiler(&self, path: &Path, options: &Options) -> Result<Compiler> {
        let (folder, mut config) = (path.parent().unwrap_or(Path::new("")), Config::default());
        config.extends = Some(self.pipeline.clone().unwrap_or_else(|| Target::Cpu.name().into()));
        (config.disable, config.params) = (self.disable.clone(), self.params.clone());
        config.allow = Some(Class::Approximate);
        let patterns =
            self.patterns.iter().map(|written| folder.join(written)).chain(options.patterns.clone()).collect();
        let mut compiler =
            Compiler::with_request(options, Request { config, folder: folder.into(), patterns, addition: None })?;
        ensure!(self.steps.is_none() || self.rules.is_none(), "a golden file gives `steps` or `rules`, not both");
        self.steps.iter().try_for_each(|steps| compiler.pipeline.select_steps(steps))?;
        Ok(compiler)
    }

    /// An input or weight: the one that the file gives, or else a seeded one.
    fn tensor(&self, name: &str, ty: &Type, symbols: &Bindings) -> Result<Tensor> {
        let Some(elements) = self.data.get(name) else { return samples::generate(name, ty, symbols) };
        let number = |element: &toml::Value| match *element {
            toml::Value::Boolean(truth) => Ok(truth.into()),
            toml::Value::Integer(integer) => Ok(integer.into()),
            toml::Value::Float(float) => Ok(Number::float(DType::F64, float)),
            _ => bail!("[data] gives `{name}` the element {element}, which is no number"),
        };
        let (numbers, shape) = (elements.iter().map(number).collect::<Result<Vec<_>>>()?, symbols.shape(ty)?);
        ensure!(
            numbers.len() == shape.iter().product::<usize>(),
            "[data] gives `{name}` {} elements, but it is {ty}",
            numbers.len()
        );
        Ok(Tensor::from_numbers(ty.dtype, shape, numbers)?)
    }

    /// Data that the file gives may be extreme, so on that the rules are held to their class, and not to a tolerance.
    fn compare_numbers(&self, compiler: &Compiler, mut sides: Sides) -> Result<()> {
        compiler.expand(&mut sides.before)?;
        compiler.expand(&mut sides.after)?;
        let inputs = self.inputs(&sides.before)?;
        if !self.data.is_empty() {
            return match sides.judge(&inputs) {
                Some(Ok(_)) => Ok(()),
                Some(Err(breach)) => bail!("the rewritten program gives other numbers: {breach}"),
                None => bail!("the input program fails on this data"),
            };
        }
        let Sides { before, after, class, .. } = sides;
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
        let native = tenon_cpu::Cpu::new(compiler.cpu, 2).compile(&after)?.run(&inputs, Context::default())?;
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
        let is_used = |name: &String| {
            program.input_names.contains(name) || tenon_ir::print(program).weights.iter().any(|it| it.0 == *name)
        };
        if let Some(name) = self.data.keys().find(|name| !is_used(name)) {
            bail!("[data] names no input or weight `{name}`");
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
            .map(|(name, ty)| self.tensor(name, ty, &bindings))
            .collect()
    }
}

fn diff(old: &str, new: &str) -> String {
    similar::TextDiff::from_lines(old, new).unified_diff().header("expected", "found").to_string()
}
