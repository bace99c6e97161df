//! Times rules on long chains: the simplification step beside MLIR's canonicaliser, and each of the five passes.
//!
//! `cargo bench --bench matcher [STEP]`. The comparison needs `iree-opt`, from PyPI's iree-base-compiler, on the path.

#[path = "../tests/all/chains.rs"]
mod chains;

use std::fmt::Write;
use std::process::Command;

use tenon::{Compiler, Options, RunOptions, Source};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROUNDS: usize = 3;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("{:<18} {:>12} {:>12}", "step, ms", "10,000 ops", "100,000 ops");
    let chosen: Vec<String> = std::env::args().filter(|argument| chains::STEPS.contains(&argument.as_str())).collect();
    for step in chains::STEPS.into_iter().filter(|step| chosen.is_empty() || chosen.iter().any(|it| it == step)) {
        let mut compiler = Compiler::new(&Options::default())?;
        compiler.select_steps(&[step])?;
        let time = |ops| -> tenon::Result<f64> {
            let program = compiler.import(&Source::text(&chains::chain(step, ops)))?;
            let round =
                |_| Ok(compiler.optimize(&mut program.clone(), RunOptions::default())?[0].time.as_secs_f64() * 1e3);
            (0..ROUNDS).map(round).try_fold(f64::INFINITY, |best, time: tenon::Result<f64>| Ok(best.min(time?)))
        };
        println!("{step:<18} {:12.1} {:12.1}", time(10_000)?, time(100_000)?);
    }
    match canonicalizer(10_000).zip(canonicalizer(100_000)) {
        Some((small, large)) => println!("{:<18} {small:12.1} {large:12.1}", "MLIR canonicalize"),
        None => println!("iree-opt did not run, so there is no comparison"),
    }
    Ok(())
}

/// The best time of MLIR's canonicaliser on the chain that `simplify` is given.
fn canonicalizer(ops: usize) -> Option<f64> {
    let ty = "tensor<4xi32>";
    let mut text = format!("func.func @chain(%0: {ty}) -> {ty} {{\n%zero = arith.constant dense<0> : {ty}\n");
    for n in 0..ops {
        let op = if n % 2 == 0 { format!("addi %{n}, %zero") } else { format!("muli %{n}, %0") };
        writeln!(text, "%{} = arith.{op} : {ty}", n + 1).ok()?;
    }
    let file = tempfile::NamedTempFile::new().ok()?;
    std::fs::write(&file, format!("{text}return %{ops} : {ty}\n}}\n")).ok()?;
    let round = |_| {
        let output =
            Command::new("iree-opt").arg(file.path()).args(["--canonicalize", "--mlir-timing"]).output().ok()?;
        let report = String::from_utf8(output.stderr).ok()?;
        report.lines().find(|line| line.contains("Canonicalizer"))?.split_whitespace().next()?.parse::<f64>().ok()
    };
    (0..ROUNDS).map(round).try_fold(f64::INFINITY, |best, seconds| Some(best.min(seconds? * 1e3)))
}
