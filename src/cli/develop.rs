//! The commands for people who write rules: `init`, `opt` and `test`.

use std::io::Write;
use std::time::{Duration, Instant};

use super::arguments::{Emit, Init, Opt, Test};
use super::progress::{self, while_showing};
use super::{Outcome, milliseconds};
use crate::golden::{self, Verdict};
use crate::{Compiler, Options, RunOptions, Source};

pub fn init(arguments: &Init, out: &mut impl Write) -> Outcome {
    crate::write_stock(&arguments.folder)?;
    Ok(writeln!(out, "wrote patterns/ and pipelines/; use them with --stock {}", arguments.folder.display())?)
}

pub fn opt(arguments: &Opt, out: &mut impl Write) -> Outcome {
    let start = Instant::now();
    let options = arguments.common.options()?;
    let compiler = Compiler::new(&options)?;
    let loaded = start.elapsed();
    let mut program = compiler.import(&Source::read(&arguments.model)?.fetching(&options.fetch)?)?;
    let imported = start.elapsed() - loaded;
    let steps = RunOptions { stop_after: arguments.stop_after.as_deref(), ..RunOptions::default() };
    let reports = while_showing("optimising", || compiler.optimize(&mut program, steps))?;
    if arguments.timing {
        let line =
            |name: &str, time: Duration, rules: String| eprintln!("{name:<20} {:9.3} ms  {rules}", milliseconds(time));
        line("(load pipeline)", loaded, String::new());
        line("(read model)", imported, String::new());
        for report in &reports {
            let rules: Vec<String> = compiler.firings(report).map(|(rule, count)| format!("{rule} {count}")).collect();
            line(&report.name, report.time, rules.join(", "));
        }
        if arguments.stop_after.is_none()
            && compiler.target() == crate::Target::Cpu
            && let Ok(time) = compiler.time_code_generation(&program)
        {
            line("(generate code)", time, String::new());
        }
    }
    let text = match (arguments.emit, &arguments.output) {
        (Emit::Ir, Some(path)) => return Ok(crate::save_program(path, &program)?),
        (Emit::Ir, None) => crate::ir::print(&program).text,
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
