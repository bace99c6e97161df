//! `tenon bench`.

use std::io::Write;
use std::time::Instant;

use super::arguments::Bench;
use super::progress::{self, while_showing};
use super::{Outcome, milliseconds, warn_of_idle_rules};
use crate::explain::counted;
use crate::{Model, Profile, ProfileLine, Tensor};

const PROFILED_RUNS: usize = 30;

type Counts = Option<Vec<(&'static str, usize)>>;

pub fn bench(arguments: &Bench, start: Instant, out: &mut impl Write) -> Outcome {
    let options = arguments.common.options()?;
    let model = while_showing("compiling", || Model::load(&arguments.model, &options))?;
    let loaded = start.elapsed();
    let (model, given) = arguments.samples.for_model(&model)?;
    let load = milliseconds(if arguments.samples.are_given() { start.elapsed() } else { loaded });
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
    warn_of_idle_rules(model.idle_rules());
    let counts = device_counts(&model, &inputs)?.unwrap_or(vec![("dispatches", model.dispatches())]);
    if arguments.profile {
        print_profile(&model.profile(&inputs, runs.min(PROFILED_RUNS))?, out)?;
    }
    if arguments.json {
        let mut report = serde_json::json!({"load_ms": load, "first_run_ms": first, "median_ms": median, "runs": runs});
        counts.into_iter().for_each(|(name, count)| report[name] = count.into());
        report["compilations"] = model.compilations().into();
        report["variants"] = model.variants().into();
        report["variant_reasons"] = model.variant_reasons().into();
        writeln!(out, "{report}")?;
    } else {
        let counts: Vec<String> =
            counts.iter().map(|(name, count)| format!("{count} {}", name.replace('_', " "))).collect();
        model.variant_reasons().iter().try_for_each(|reason| writeln!(out, "a variant was compiled: {reason}"))?;
        writeln!(
            out,
            "load {load:.2} ms, first run {first:.3} ms, median of {runs} runs {median:.4} ms, {}, {}",
            counts.join(", "),
            counted(model.variants(), "variant", "variants"),
        )?;
    }
    Ok(())
}

fn print_profile(profile: &Profile, out: &mut impl Write) -> std::io::Result<()> {
    let Some(peak) = profile.peak_gflops else {
        writeln!(out, "       ms  launches  node and result")?;
        return profile.lines.iter().try_for_each(|it| writeln!(out, "{:9.4} {:9.0}  {}", it.ms, it.launches, it.name));
    };
    writeln!(out, "       ms  launches  GFLOP/s  of {peak:4.0}     GB/s  node and result")?;
    for ProfileLine { name, ms, launches, gflops, gigabytes } in &profile.lines {
        let [speed, traffic] = [gflops, gigabytes].map(|it| it.unwrap_or(0.0));
        writeln!(out, "{ms:9.4} {launches:9.0} {speed:8.0} {:7.0}% {traffic:8.1}  {name}", 100.0 * speed / peak)?;
    }
    Ok(())
}

/// What one more run sends to and from the GPU, if that is the target.
#[cfg(feature = "gpu")]
fn device_counts(model: &Model, inputs: &[&Tensor]) -> Outcome<Counts> {
    let Some(gpu) = model.gpu() else { return Ok(None) };
    gpu.take_traffic();
    let traffic = model.run(inputs).map(|_| gpu.take_traffic())?;
    Ok(Some(vec![
        ("dispatches", traffic.dispatches),
        ("submissions", traffic.submissions),
        ("bytes_up", traffic.uploaded_bytes),
        ("bytes_down", traffic.downloaded_bytes),
    ]))
}

#[cfg(not(feature = "gpu"))]
fn device_counts(_: &Model, _: &[&Tensor]) -> Outcome<Counts> {
    Ok(None)
}
