//! `tenon bench`.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Instant;

use super::arguments::Bench;
use super::progress::{self, while_showing};
use super::{Outcome, milliseconds};
use crate::{Model, Tensor, samples};

const PROFILED_RUNS: usize = 30;

type Counts = Option<Vec<(&'static str, usize)>>;

pub fn bench(arguments: &Bench, start: Instant, out: &mut impl Write) -> Outcome {
    let options = arguments.common.options()?;
    let model = while_showing("compiling", || Model::load(&arguments.model, &options))?;
    let mut load = milliseconds(start.elapsed());
    let given = if arguments.inputs.are_given() {
        let given = model.arrange(arguments.inputs.read()?)?;
        load = milliseconds(start.elapsed());
        given
    } else {
        let generated = samples::plausible(model.inputs(), &arguments.dim)?;
        model.inputs().iter().zip(&generated).for_each(|((name, _), it)| eprintln!("generated {name}: {}", it.ty()));
        generated
    };
    let inputs: Vec<&Tensor> = given.iter().collect();
    let timed_run = || {
        let start = Instant::now();
        model.run(&inputs).map(drop).map(|()| milliseconds(start.elapsed()))
    };
    let (first, began, mut times) = (timed_run()?, Instant::now(), Vec::new());
    let bar = progress::bar("timing", arguments.seconds.as_millis() as u64);
    while times.len() < 3 || began.elapsed() < arguments.seconds {
        times.push(timed_run()?);
        bar.set_position(began.elapsed().as_millis() as u64);
    }
    drop(bar);
    times.sort_by(f64::total_cmp);
    let (median, runs) = (times[times.len() / 2], times.len());
    if arguments.profile {
        profile_cpu(&model, &inputs, runs.min(PROFILED_RUNS), out)?;
    }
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

/// Launches with one name share a line, and the slowest come first. Each line has the median of its runs.
fn profile_cpu(model: &Model, inputs: &[&Tensor], runs: usize, out: &mut impl Write) -> Outcome {
    let Some(cpu) = model.cpu() else { return Ok(()) };
    let mut lines: BTreeMap<String, (Vec<f64>, [f64; 3])> = BTreeMap::new();
    cpu.take_timings();
    for run in 0..runs {
        for timing in model.run(inputs).map(|_| cpu.take_timings())? {
            let (times, totals) = lines.entry(timing.name).or_insert_with(|| (vec![0.0; runs], [0.0; 3]));
            times[run] += timing.time.as_secs_f64();
            totals.iter_mut().zip([1.0, timing.operations, timing.bytes]).for_each(|(total, it)| *total += it);
        }
    }
    lines.values_mut().for_each(|(times, _)| times.sort_by(f64::total_cmp));
    let mut lines = Vec::from_iter(lines.into_iter().map(|(name, (times, totals))| (times[runs / 2], totals, name)));
    lines.sort_by(|a, b| b.0.total_cmp(&a.0));
    let peak = cpu.peak_operations() / 1e9;
    writeln!(out, "       ms  launches  GFLOP/s  of {peak:4.0}     GB/s  node and result")?;
    for (seconds, totals, name) in lines {
        let [launches, operations, bytes] = totals.map(|total| total / runs as f64);
        let (time, [speed, traffic]) = (1e3 * seconds, [operations, bytes].map(|it| it / seconds / 1e9));
        writeln!(out, "{time:9.4} {launches:9.0} {speed:8.0} {:7.0}% {traffic:8.1}  {name}", 100.0 * speed / peak)?;
    }
    Ok(())
}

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
