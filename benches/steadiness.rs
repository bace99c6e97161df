//! Shows whether memory stays flat over many runs and many loads, and whether an idle model rests. It needs Linux.
//!
//! ```sh
//! cargo bench --bench steadiness [-- MODEL]
//! ```

use std::time::Duration;

use tenon::{Model, Options, samples};

fn main() -> tenon::Result<()> {
    let path = std::env::args().skip(1).find(|it| it != "--bench").unwrap_or("examples/digits/model.onnx".into());
    let load = || Model::load(&path, &Options::default());
    let model = load()?;
    let symbol = model.inputs()[0].1.shape[0].as_symbol().map(|symbol| symbol.name.to_string());
    let sized = |size| samples::plausible(model.inputs(), &Vec::from_iter(symbol.clone().map(|name| (name, size))));
    let inputs = [sized(1)?, sized(5)?, sized(40)?];
    let run = |model: &Model, n: usize| model.run(&Vec::from_iter(&inputs[n % inputs.len()])).map(drop);

    watch("runs", 100_000, |n| run(&model, n))?;
    watch("loads", 1000, |n| run(&load()?, n))?;
    run(&model, 2)?;
    let before = processor_time();
    std::thread::sleep(Duration::from_secs(2));
    println!("idle for 2 s: {:.1?} of processor time", processor_time() - before);
    Ok(())
}

fn watch(what: &str, count: usize, step: impl Fn(usize) -> tenon::Result<()>) -> tenon::Result<()> {
    for n in 1..=count {
        step(n)?;
        if n % (count / 5) == 0 {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let wanted = |line: &&str| ["VmRSS", "VmSize", "Threads"].iter().any(|name| line.starts_with(name));
            let words = status.lines().filter(wanted).flat_map(str::split_whitespace);
            println!("after {n:6} {what}: {}", Vec::from_iter(words).join(" "));
        }
    }
    Ok(())
}

fn processor_time() -> Duration {
    let of_thread = |thread: std::io::Result<std::fs::DirEntry>| {
        let figures = std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
        Duration::from_nanos(figures.split(' ').next().unwrap().parse().unwrap())
    };
    std::fs::read_dir("/proc/self/task").unwrap().map(of_thread).sum()
}
