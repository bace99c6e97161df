//! What only the GPU target has: adapters, shaders, and tensors that stay on the device.

pub use tenon_gpu::{Adapter, DeviceTensor, Gpu, Traffic, adapters};

use tenon_ir::{Context, Program, bail};

use crate::backend::{Backend, Code};
use crate::{Compiler, Model, Result};

/// The WGSL of an optimised program's kernels, with one shader for each way to spread a kernel. It needs no adapter.
pub fn shaders(program: &Program) -> Result<Vec<String>> {
    Ok(tenon_gpu::shaders(program)?)
}

impl Compiler {
    /// Opens the adapter, within the limits that the pipeline sets.
    pub(crate) fn open_gpu(&self) -> Result<Gpu> {
        let Some(adapter) = &self.adapter else { unreachable!("a compiler for the GPU looks for an adapter") };
        let limit = |name| self.pipeline.machine_value(name).unwrap_or(usize::MAX);
        let limits = tenon_gpu::Limits {
            bindings: limit("max_bindings"),
            binding_bytes: limit("max_binding_bytes"),
            workgroup_memory: limit("workgroup_memory"),
        };
        Ok(adapter.as_ref().map_err(Clone::clone)?.open(limits)?)
    }
}

impl Model {
    /// The device, if the model's target is the GPU.
    pub fn gpu(&self) -> Option<&Gpu> {
        if let Backend::Gpu(gpu, _) = self.backend() { Some(gpu) } else { None }
    }

    /// Like [`Model::run`], but only the outputs for whose position `download` holds come to the host. The others stay
    /// on the device, and can be the inputs of a later run, as a key/value cache is.
    pub fn run_on_device(
        &self,
        inputs: &[&DeviceTensor],
        download: impl Fn(usize) -> bool,
    ) -> Result<Vec<DeviceTensor>> {
        let Some(gpu) = self.gpu() else { bail!("only the GPU target has tensors on a device") };
        let run = |code: &crate::backend::Variant, context: Context, is_question: bool| match &code.code {
            Code::Gpu(executable) => executable.run(inputs, context, &|position| !is_question && download(position)),
            _ => unreachable!("every variant is for the model's target"),
        };
        self.run_variants(inputs, None, &run, &|answer| gpu.download(answer))
    }
}
