//! The `tenon` command.

mod arguments;
mod commands;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use arguments::Command;

/// Compiling makes many small allocations, and for a small model they are much of the time to start.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let start = Instant::now();
    let out = &mut std::io::stdout().lock();
    let outcome = match Command::parse() {
        Command::Run(arguments) => commands::run(&arguments, out),
        Command::Bench(arguments) => commands::bench(&arguments, start, out),
        Command::Opt(arguments) => commands::opt(&arguments, out),
        Command::Inspect(arguments) => commands::inspect(&arguments, out),
        Command::Operators(arguments) => commands::operators(&arguments, out),
        #[cfg(feature = "gpu")]
        Command::Devices => commands::devices(out),
        Command::Test(arguments) => commands::test(&arguments, out),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as `head` does.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
