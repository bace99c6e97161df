//! The `tenon` command.

/// Compiling makes many small allocations, and for a small model they are much of the time to start.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tenon::cli::main(std::env::args_os()).into()
}
