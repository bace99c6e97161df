//! Makes a model independent of its files by the time that it has loaded.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use tenon_ir::Tensor;

use crate::{Compiler, Result, Source, Target};

/// Loads a model, and then detaches the weights that lie in mapped files.
pub(crate) fn detaching<T>(
    compiler: Compiler,
    source: Source,
    load: impl FnOnce(Compiler, Source) -> Result<T>,
) -> Result<T> {
    let weights = match &source {
        Source::Onnx(model) => model.mapped_weights().to_vec(),
        Source::Text(_, named) => named.iter().map(|(_, it)| it).filter(|it| it.is_mapped()).cloned().collect(),
    };
    if compiler.target == Target::Reference {
        // It computes the globals in each run.
        weights.iter().try_for_each(|weight| weight.keep(None).map(drop))?;
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        // Rules run on one thread, so another has the time to spare. If it cannot start, `detach` does its work.
        if compiler.threads > 1 && !weights.is_empty() {
            let work = || weights.iter().take_while(|_| !is_over.load(Relaxed)).for_each(Tensor::take_fingerprint);
            _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        let model = load(compiler, source);
        is_over.store(model.is_err(), Relaxed);
        model.inspect(|_| weights.iter().rev().for_each(Tensor::detach))
    })
}
