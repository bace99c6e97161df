//! The targets, behind one interface.

use tenon_cpu::Cpu;
use tenon_ir::{Context, Halt, Program, Tensor};

use crate::{Compiler, Result, Target};

/// What all the variants of one model share.
pub(crate) enum Backend {
    Reference,
    Cpu(Cpu),
    /// The CPU runs the globals.
    #[cfg(feature = "gpu")]
    Gpu(std::sync::Arc<tenon_gpu::Gpu>, Cpu),
}

/// A program that is ready to run.
pub(crate) struct Variant {
    /// With generated code, this is only the interface.
    pub program: Program,
    pub code: Code,
}

pub(crate) enum Code {
    Interpreted,
    Cpu(Box<tenon_cpu::Executable>),
    #[cfg(feature = "gpu")]
    Gpu(Box<tenon_gpu::Executable>),
}

impl Backend {
    pub fn new(compiler: &Compiler) -> Result<Backend> {
        let cpu = || Cpu::new(compiler.cpu, compiler.threads).with_guard_pages(compiler.guard_pages);
        Ok(match compiler.target {
            Target::Reference => Backend::Reference,
            Target::Cpu => Backend::Cpu(cpu()),
            #[cfg(feature = "gpu")]
            Target::Gpu => Backend::Gpu(compiler.open_gpu()?.into(), cpu()),
            #[cfg(not(feature = "gpu"))]
            Target::Gpu => tenon_ir::bail!("this build has no GPU target: it needs the cargo feature `gpu`"),
        })
    }

    pub fn compile(&self, program: Program) -> Result<Variant> {
        let code = match self {
            Backend::Reference => return Ok(Variant { program, code: Code::Interpreted }),
            Backend::Cpu(cpu) => Code::Cpu(cpu.compile(&program)?.into()),
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu, cpu) => Code::Gpu(tenon_gpu::Executable::new(gpu, cpu, &program)?.into()),
        };
        Ok(Variant { program: program.interface(), code })
    }
}

impl Variant {
    pub fn run(&self, inputs: &[&Tensor], context: Context) -> std::result::Result<Vec<Tensor>, Halt> {
        match &self.code {
            Code::Interpreted => tenon_reference::run(&self.program, inputs, context),
            Code::Cpu(executable) => executable.run(inputs, context),
            #[cfg(feature = "gpu")]
            Code::Gpu(executable) => {
                let inputs: Vec<tenon_gpu::DeviceTensor> = inputs.iter().map(|&input| input.clone().into()).collect();
                let outputs = executable.run(&inputs.iter().collect::<Vec<_>>(), context, &|_| true)?;
                Ok(outputs.iter().filter_map(tenon_gpu::DeviceTensor::on_host).cloned().collect())
            }
        }
    }

    /// How many kernels one run launches, counting each loop and branch once.
    pub fn launches(&self) -> usize {
        match &self.code {
            Code::Interpreted => 0,
            Code::Cpu(executable) => executable.launches(),
            #[cfg(feature = "gpu")]
            Code::Gpu(executable) => executable.launches(),
        }
    }
}
