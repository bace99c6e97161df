//! The `tenon` command, for the binary and for Python. Unlike the rest of the library, it prints.

mod arguments;
mod bench;
mod describe;
mod develop;
mod examine;
mod output;
mod progress;
mod run;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use clap::Parser;

use arguments::Command;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Arguments that the grammar allows, but that contradict each other.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Misuse(String);

/// Runs the command with these arguments, its own name first, and returns its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let start = Instant::now();
    let out = &mut std::io::stdout().lock();
    let outcome = match Command::try_parse_from(arguments) {
        Ok(Command::Run(arguments)) => run::run(&arguments, out),
        Ok(Command::Bench(arguments)) => bench::bench(&arguments, start, out),
        Ok(Command::Opt(arguments)) => develop::opt(&arguments, out),
        Ok(Command::Inspect(arguments)) => describe::inspect(&arguments, out),
        Ok(Command::Operators(arguments)) => describe::operators(&arguments, out),
        #[cfg(feature = "gpu")]
        Ok(Command::Devices(arguments)) => describe::devices(&arguments, out),
        Ok(Command::Init(arguments)) => develop::init(&arguments, out),
        Ok(Command::Test(arguments)) => develop::test(&arguments, out),
        Ok(Command::Check(arguments)) => examine::check(&arguments, out),
        Ok(Command::Explain(arguments)) => examine::explain(&arguments, out),
        Ok(Command::Verify(arguments)) => examine::verify(&arguments, out),
        Ok(Command::Report(arguments)) => examine::report(&arguments, out),
        Err(usage) => {
            _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    match outcome {
        Ok(()) => 0,
        // The reader has seen enough, as `head` does.
        Err(error) if [&*error].into_iter().chain(error.source()).any(is_broken_pipe) => 0,
        Err(error) => {
            eprintln!("error: {error}");
            if error.is::<Misuse>() { 2 } else { 1 }
        }
    }
}

fn is_broken_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe)
}

fn warn_of_idle_rules(rules: Vec<&str>) {
    rules
        .iter()
        .for_each(|rule| eprintln!("warning: the rule `{rule}` never fired; `tenon explain --rule {rule}` says why"));
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
