//! Where the time of a run goes.

use std::collections::BTreeMap;

use serde::Serialize;
use tenon_ir::{Tensor, bail};

use crate::{Model, Result};

/// The launches of a run, the slowest first.
#[derive(Debug, Serialize)]
pub struct Profile {
    /// On the CPU, the launches of one kernel share a line.
    pub lines: Vec<ProfileLine>,
    /// What all the threads can do, on the CPU.
    pub peak_gflops: Option<f64>,
}

/// Some launches that do the same.
#[derive(Debug, Serialize)]
pub struct ProfileLine {
    /// The node of the first, the type of their result, and on the CPU what their ops run as.
    pub name: String,
    /// The median over the runs of their time together.
    pub ms: f64,
    /// How many there are in a run.
    pub launches: f64,
    /// Their speed of arithmetic, on the CPU.
    pub gflops: Option<f64>,
    /// The gigabytes of operands and results that they pass in a second, on the CPU.
    pub gigabytes: Option<f64>,
}

/// A launch's name and seconds, and its operations and bytes if they are known.
type Launch = (String, f64, [f64; 2]);

impl Model {
    /// Times each launch over some runs. Later runs of this model are timed too, which slows them a little.
    pub fn profile(&self, inputs: &[&Tensor], runs: usize) -> Result<Profile> {
        let (runs, mut sums) = (runs.max(1), BTreeMap::<String, (Vec<f64>, [f64; 3])>::new());
        self.take_launches()?;
        for run in 0..runs {
            self.run(inputs)?;
            for (name, seconds, [operations, bytes]) in self.take_launches()? {
                let (times, totals) = sums.entry(name).or_insert_with(|| (vec![0.0; runs], [0.0; 3]));
                times[run] += seconds;
                totals.iter_mut().zip([1.0, operations, bytes]).for_each(|(total, it)| *total += it / runs as f64);
            }
        }
        let line = |(name, (mut times, [launches, operations, bytes])): (String, (Vec<f64>, [f64; 3]))| {
            times.sort_by(f64::total_cmp);
            let [gflops, gigabytes] = [operations, bytes].map(|it| self.cpu().map(|_| it / times[runs / 2] / 1e9));
            ProfileLine { name, ms: 1e3 * times[runs / 2], launches, gflops, gigabytes }
        };
        let mut lines = Vec::from_iter(sums.into_iter().map(line));
        lines.sort_by(|a, b| b.ms.total_cmp(&a.ms));
        Ok(Profile { lines, peak_gflops: self.cpu().map(|cpu| cpu.peak_operations() / 1e9) })
    }

    /// The launches since this was last called. Only after the first call are any timed.
    fn take_launches(&self) -> Result<Vec<Launch>> {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = self.gpu() {
            gpu.profile()?;
            return Ok(gpu.take_traffic().times.into_iter().map(|(name, ms)| (name, ms / 1e3, [0.0; 2])).collect());
        }
        let Some(cpu) = self.cpu() else { bail!("the reference target has no profile") };
        let mut names = BTreeMap::new();
        let launch = |it: tenon_cpu::Timing| {
            (names.entry(it.kernel).or_insert(it.name).clone(), it.time.as_secs_f64(), [it.operations, it.bytes])
        };
        Ok(cpu.take_timings().into_iter().map(launch).collect())
    }
}
