//! What each command does.

use std::io::Write;
use std::time::{Duration, Instant};

use tenon::golden::{self, Verdict};
use tenon::{Compiler, Model, Options, RunOptions, Source, Tensor, arrays};

use crate::arguments::{Bench, Common, Emit, Inputs, Inspect, Opt, Run, Test};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// How much of each output a summary shows.
const SUMMARY_ROWS: usize = 10;
const SUMMARY_COLUMNS: usize = 10;

pub fn run(arguments: &Run, out: &mut impl Write) -> Outcome {
    let model = Model::load(&arguments.model, &arguments.common.options()?)?;
    let outputs = model.run(&model.arrange(&read_inputs(&arguments.inputs)?)?)?;
    let outputs: Vec<(String, Tensor)> = model.output_names().iter().cloned().zip(outputs).collect();
    match &arguments.output {
        Some(path) => arrays::write(path, &outputs)?,
        None => outputs.iter().try_for_each(|(name, tensor)| summarize(name, tensor, out))?,
    }
    Ok(())
}

pub fn bench(arguments: &Bench, start: Instant, out: &mut impl Write) -> Outcome {
    let model = Model::load(&arguments.model, &arguments.common.options()?)?;
    let given = read_inputs(&arguments.inputs)?;
    let inputs = model.arrange(&given)?;
    let load = milliseconds(start.elapsed());
    let timed_run = || {
        let start = Instant::now();
        model.run(&inputs).map(drop).map(|()| milliseconds(start.elapsed()))
    };
    let (first, began, mut times) = (timed_run()?, Instant::now(), Vec::new());
    while times.len() < 3 || began.elapsed() < arguments.seconds {
        times.push(timed_run()?);
    }
    times.sort_by(f64::total_cmp);
    let (median, runs) = (times[times.len() / 2], times.len());
    let counts =
        device_counts(&model, &inputs, arguments.profile, out)?.unwrap_or(vec![("dispatches", model.dispatches())]);
    if arguments.json {
        let mut report = serde_json::json!({"load_ms": load, "first_run_ms": first, "median_ms": median, "runs": runs});
        counts.into_iter().for_each(|(name, count)| report[name] = count.into());
        writeln!(out, "{report}")?;
    } else {
        let counts: Vec<String> =
            counts.iter().map(|(name, count)| format!("{count} {}", name.replace('_', " "))).collect();
        writeln!(
            out,
            "load {load:.2} ms, first run {first:.3} ms, median of {runs} runs {median:.4} ms, {}",
            counts.join(", ")
        )?;
    }
    Ok(())
}

type Counts = Option<Vec<(&'static str, usize)>>;

/// What one more run sends to and from the GPU, if that is the target.
#[cfg(feature = "gpu")]
fn device_counts(model: &Model, inputs: &[&Tensor], profile: bool, out: &mut impl Write) -> Outcome<Counts> {
    let Some(gpu) = model.gpu() else { return Ok(None) };
    gpu.take_traffic();
    if profile {
        gpu.profile()?;
    }
    let traffic = model.run(inputs).map(|_| gpu.take_traffic())?;
    traffic.times.iter().try_for_each(|(name, time)| writeln!(out, "{time:9.4} ms  {name}"))?;
    Ok(Some(vec![
        ("dispatches", traffic.dispatches),
        ("submissions", traffic.submissions),
        ("bytes_up", traffic.uploaded_bytes),
        ("bytes_down", traffic.downloaded_bytes),
    ]))
}

#[cfg(not(feature = "gpu"))]
fn device_counts(_: &Model, _: &[&Tensor], _: bool, _: &mut impl Write) -> Outcome<Counts> {
    Ok(None)
}

#[cfg(feature = "gpu")]
pub fn devices(out: &mut impl Write) -> Outcome {
    tenon::gpu::Adapter::find(None)?;
    Ok(tenon::gpu::adapters()
        .iter()
        .enumerate()
        .try_for_each(|(number, adapter)| writeln!(out, "{number}: {adapter}"))?)
}

pub fn opt(arguments: &Opt, out: &mut impl Write) -> Outcome {
    let start = Instant::now();
    let options = arguments.common.options()?;
    let compiler = Compiler::new(&options)?;
    let loaded = start.elapsed();
    let mut program = compiler.import(&Source::read(&arguments.model)?.fetching(&options.fetch)?)?;
    let imported = start.elapsed() - loaded;
    let reports = compiler
        .optimize(&mut program, RunOptions { stop_after: arguments.stop_after.as_deref(), ..RunOptions::default() })?;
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
            && compiler.target() == tenon::Target::Cpu
            && let Ok(time) = compiler.time_code_generation(&program)
        {
            line("(generate code)", time, String::new());
        }
    }
    let text = match (arguments.emit, &arguments.output) {
        (Emit::Ir, Some(path)) => return Ok(tenon::save_program(path, &program)?),
        (Emit::Ir, None) => tenon::ir::print(&program).text,
        (Emit::Clif, _) => compiler.cranelift_ir(&program)?,
        #[cfg(feature = "gpu")]
        (Emit::Wgsl, _) => {
            let shaders = tenon::gpu::shaders(&program)?.into_iter().enumerate();
            shaders.map(|(number, text)| format!("// shader {number}\n{text}\n")).collect()
        }
    };
    match &arguments.output {
        Some(path) => tenon::write_files(&[(path.clone(), text.into_bytes())])?,
        None => write!(out, "{text}")?,
    }
    Ok(())
}

pub fn inspect(arguments: &Inspect, out: &mut impl Write) -> Outcome {
    let options = arguments.common.options()?;
    let (compiler, source) = (Compiler::new(&options)?, Source::read(&arguments.model)?.fetching(&options.fetch)?);
    let Source::Onnx(model) = &source else {
        return Err("this is not an ONNX file; `tenon opt` prints the text IR".into());
    };
    model.inputs().iter().try_for_each(|(name, ty)| writeln!(out, "input  {name}: {ty}"))?;
    // The outputs have types only if every node does.
    let program = compiler.import(&source).ok();
    for (position, name) in model.outputs().iter().enumerate() {
        let ty = program.as_ref().map(|it| format!(": {}", it.graph.ty(it.graph.outputs()[position])));
        writeln!(out, "output {name}{}", ty.unwrap_or_default())?;
    }
    writeln!(out, "{} bytes of weights", model.weight_bytes())?;
    for ((operator, version), count) in model.operator_counts() {
        let remark = if compiler.defines(operator, version) { "" } else { "  UNSUPPORTED" };
        writeln!(out, "{count:6} {operator} (opset {version}){remark}")?;
    }
    Ok(())
}

pub fn operators(arguments: &Common, out: &mut impl Write) -> Outcome {
    writeln!(
        out,
        "# Operators\n\nThis is the output of `tenon operators`. \
         A definition holds from its opset until the next one listed.\n"
    )?;
    writeln!(out, "| Operator | From opsets | Defined in |\n|---|---|---|")?;
    for (name, versions, file) in Compiler::new(&arguments.options()?)?.operators() {
        let versions: Vec<String> = versions.iter().map(u32::to_string).collect();
        writeln!(out, "| `{name}` | {} | `{file}` |", versions.join(", "))?;
    }
    Ok(())
}

pub fn test(arguments: &Test, out: &mut impl Write) -> Outcome {
    let options = Options { stock: arguments.stock.clone(), ..Options::default() };
    let files = arguments.paths.iter().map(|path| golden::find(path)).collect::<Result<Vec<_>, _>>()?.concat();
    let mut failed = 0;
    for file in &files {
        match golden::check(file, &options, arguments.bless) {
            Ok(Verdict::Passed) => {}
            Ok(Verdict::Blessed) => writeln!(out, "blessed {}", file.display())?,
            Err(error) => {
                failed += 1;
                writeln!(out, "FAILED {}\n{error}\n", file.display())?;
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

fn read_inputs(inputs: &Inputs) -> tenon::Result<Vec<(String, Tensor)>> {
    let mut given = inputs.inputs.as_deref().map(arrays::read).transpose()?.unwrap_or_default();
    for (name, path) in &inputs.input {
        given.push((name.clone(), arrays::read_npy(path)?));
    }
    Ok(given)
}

fn summarize(name: &str, tensor: &Tensor, out: &mut impl Write) -> std::io::Result<()> {
    writeln!(out, "{name}: {}", tensor.ty())?;
    let columns = tensor.shape().last().map_or(1, |&extent| extent.max(1));
    let rows = tensor.count() / columns;
    for row in 0..rows.min(SUMMARY_ROWS) {
        for number in (0..columns.min(SUMMARY_COLUMNS)).map(|column| tensor.get(row * columns + column)) {
            match number.to_f64() {
                value if !number.dtype().is_float() || value.abs() >= 1e4 => write!(out, " {:>8}", number.to_string())?,
                value => write!(out, " {value:8.4}")?,
            }
        }
        writeln!(out, "{}", if columns > SUMMARY_COLUMNS { " ..." } else { "" })?;
    }
    if rows > SUMMARY_ROWS { writeln!(out, " ...") } else { Ok(()) }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
