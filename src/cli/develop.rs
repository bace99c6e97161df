//! The commands for people who write rules: `init`, `opt` and `test`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use super::arguments::{Emit, Init, Opt, Test};
use super::output::{Sources, announce};
use super::progress::{self, while_showing};
use super::{Outcome, milliseconds, warn_of_idle_rules};
use crate::golden::{self, Verdict};
use crate::{Compiler, Exporter, Options, Part, RunOptions, Source, StepReport};

pub fn init(arguments: &Init, out: &mut impl Write) -> Outcome {
    crate::write_stock(&arguments.folder)?;
    Ok(writeln!(out, "wrote patterns/ and pipelines/; use them with --stock {}", arguments.folder.display())?)
}

pub fn opt(arguments: &Opt, out: &mut impl Write) -> Outcome {
    let (start, options) = (Instant::now(), arguments.common.options()?);
    let sources = Sources { model: &arguments.model, options: &options };
    let emit = sources.check_program(arguments.output.as_deref(), arguments.emit)?;
    if let (Emit::Onnx, Some(path)) = (emit, &arguments.output) {
        return export(arguments, &options, path, out);
    }
    if arguments.opset.is_some() {
        return Err("`--opset` is for `--emit onnx`".into());
    }
    let compiler = Compiler::new(&options)?;
    let loaded = start.elapsed();
    let mut program = compiler.import(&Source::read(&arguments.model)?.fetching(&options.fetch)?)?;
    let imported = start.elapsed() - loaded;
    let part = arguments.stop_after.as_deref().map_or(Part::Whole, Part::Through);
    let steps = RunOptions { part, is_excerpt: !options.fetch.is_empty(), ..RunOptions::default() };
    let reports = while_showing("optimising", || compiler.optimize(&mut program, steps))?;
    if part == Part::Whole {
        warn_of_idle_rules(compiler.idle_rules(&reports));
    }
    if arguments.timing {
        print_time("(load pipeline)", loaded, "");
        print_time("(read model)", imported, "");
        print_steps(&compiler, &reports);
        if part == Part::Whole
            && compiler.target() == crate::Target::Cpu
            && let Ok(time) = compiler.time_code_generation(&program)
        {
            print_time("(generate code)", time, "");
        }
    }
    let text = match (emit, &arguments.output) {
        (Emit::Ir, Some(path)) => return Ok(crate::save_program(path, &program)?),
        (Emit::Ir, None) => crate::ir::print(&program).text,
        (Emit::Onnx, _) => unreachable!("the grammar asks for a file"),
        (Emit::Clif, _) => compiler.cranelift_ir(&program)?,
        #[cfg(feature = "gpu")]
        (Emit::Wgsl, _) => {
            let shaders = crate::gpu::shaders(&program)?.into_iter().enumerate();
            shaders.map(|(number, text)| format!("// shader {number}\n{text}\n")).collect()
        }
    };
    match &arguments.output {
        Some(path) => crate::write_files(&[(path.clone(), text.into_bytes())])?,
        None => write!(out, "{text}")?,
    }
    Ok(())
}

fn export(arguments: &Opt, options: &Options, path: &Path, out: &mut impl Write) -> Outcome {
    if arguments.stop_after.is_some() {
        return Err("`--emit onnx` stops before the step `lower-onnx`, so it takes no `--stop-after`".into());
    }
    let (start, exporter) = (Instant::now(), Exporter::new(options)?);
    let exported = while_showing("rewriting", || exporter.export(&arguments.model, arguments.opset))?;
    let (compiler, reports, opset) = (exporter.compiler(), exported.reports.clone(), exported.opset);
    warn_of_idle_rules(compiler.idle_rules(&reports));
    if !exported.kept.is_empty() {
        let mut counts = BTreeMap::<_, usize>::new();
        exported.kept.iter().for_each(|operator| *counts.entry(operator).or_default() += 1);
        let counts = Vec::from_iter(counts.iter().map(|(operator, count)| format!("{operator} {count}")));
        eprintln!("note: rules could not see these nodes, which are kept as they are: {}", counts.join(", "));
    }
    while_showing("writing", || exported.save(path))?;
    if arguments.timing {
        print_steps(compiler, &reports);
        print_time(
            "(files and weights)",
            start.elapsed() - reports.iter().map(|report| report.time).sum::<Duration>(),
            "",
        );
    }
    announce(path, &format!(" at opset {opset}"), out)
}

fn print_steps(compiler: &Compiler, reports: &[StepReport]) {
    for report in reports {
        let rules: Vec<String> = compiler.firings(report).map(|(rule, count)| format!("{rule} {count}")).collect();
        print_time(&report.name, report.time, &rules.join(", "));
    }
}

fn print_time(name: &str, time: Duration, rules: &str) {
    eprintln!("{name:<20} {:9.3} ms  {rules}", milliseconds(time));
}

pub fn test(arguments: &Test, out: &mut impl Write) -> Outcome {
    let options = Options { stock: arguments.stock.clone(), ..Options::default() };
    let files = arguments.paths.iter().map(|path| golden::find(path)).collect::<Result<Vec<_>, _>>()?.concat();
    let (mut failed, bar) = (0, progress::bar("testing", files.len() as u64));
    for file in bar.wrap_iter(files.iter()) {
        match golden::check(file, &options, arguments.bless) {
            Ok(Verdict::Passed) => {}
            Ok(Verdict::Blessed) => bar.suspend(|| writeln!(out, "blessed {}", file.display()))?,
            Err(error) => {
                failed += 1;
                bar.suspend(|| writeln!(out, "FAILED {}\n{error}\n", file.display()))?;
            }
        }
    }
    writeln!(out, "{} passed, {failed} failed", files.len() - failed)?;
    match (files.len(), failed) {
        (0, _) => Err("there are no golden files at those paths".into()),
        (_, 0) => Ok(()),
        _ => Err("some golden files failed".into()),
    }
}
