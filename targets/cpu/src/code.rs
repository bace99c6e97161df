//! Compiles kernels in parallel, and owns their machine code.

#![allow(unsafe_code)]

use std::sync::{Mutex, OnceLock};

use cranelift_codegen::Context;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, ModuleReloc};
use tenon_ir::{Error, Result};
use tenon_microkernels::Isa;

use crate::emit::{emit, signature};
use crate::kernel::{Entry, Interface, Kernel};
use crate::pool::Pool;

/// Compiled kernels. Dropping this frees their code.
pub struct Code {
    /// The lock is never taken; it only makes the module shareable between threads.
    module: Option<Mutex<JITModule>>,
    pub kernels: Vec<Compiled>,
}

pub struct Compiled {
    pub kernel: Kernel,
    pub entry: Entry,
    pub interface: Interface,
}

impl Code {
    pub fn compile(kernels: Vec<Kernel>, isa: &Isa, pool: &Pool) -> Result<Code> {
        let target = target()?;
        let built: Vec<OnceLock<Result<(Context, Interface)>>> = kernels.iter().map(|_| OnceLock::new()).collect();
        pool.run(kernels.len(), usize::MAX, |number, _| _ = built[number].set(build(&kernels[number], isa, &target)));

        let module = JITModule::new(JITBuilder::with_isa(target.clone(), cranelift_module::default_libcall_names()));
        let mut code = Code { module: None, kernels: Vec::new() };
        let module = code.module.insert(Mutex::new(module)).get_mut().map_err(failure)?;
        let mut defined = Vec::new();
        for built in built {
            let (context, interface) = built.into_inner().expect("every task has run")?;
            let id =
                module.declare_anonymous_function(&signature(target.frontend_config(), 4, true)).map_err(failure)?;
            let buffer = &context.compiled_code().expect("it was compiled").buffer;
            let relocations: Vec<_> =
                buffer.relocs().iter().map(|it| ModuleReloc::from_mach_reloc(it, &context.func, id)).collect();
            module.define_function_bytes(id, 64, buffer.data(), &relocations).map_err(failure)?;
            defined.push((id, interface));
        }
        module.finalize_definitions().map_err(failure)?;
        for (kernel, (id, interface)) in kernels.into_iter().zip(defined) {
            // SAFETY: `emit` gives every function this signature.
            let entry = unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id)) };
            code.kernels.push(Compiled { kernel, entry, interface });
        }
        Ok(code)
    }

    /// The Cranelift IR of some kernels.
    pub fn listing(kernels: &[Kernel], isa: &Isa) -> Result<String> {
        let config = target()?.frontend_config();
        let text = |(number, kernel)| Ok(format!("; kernel {number}\n{}\n", emit(kernel, isa, config)?.0.display()));
        kernels.iter().enumerate().map(text).collect()
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(Ok(module)) = self.module.take().map(Mutex::into_inner) {
            // SAFETY: entries are only ever called through a borrow of this value.
            unsafe { module.free_memory() };
        }
    }
}

fn build(kernel: &Kernel, isa: &Isa, target: &OwnedTargetIsa) -> Result<(Context, Interface)> {
    let (function, interface) = emit(kernel, isa, target.frontend_config())?;
    let mut context = Context::for_function(function);
    context.compile(&**target, &mut Default::default()).map_err(|error| failure(format!("{:?}", error.inner)))?;
    Ok((context, interface))
}

fn target() -> Result<OwnedTargetIsa> {
    let mut flags = settings::builder();
    let verify = if cfg!(debug_assertions) { "true" } else { "false" };
    let chosen = [
        ("opt_level", "none"),
        ("enable_verifier", verify),
        ("unwind_info", "false"),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
    ];
    chosen.into_iter().try_for_each(|(name, value)| flags.set(name, value)).map_err(failure)?;
    cranelift_native::builder().map_err(failure)?.finish(settings::Flags::new(flags)).map_err(failure)
}

fn failure(error: impl std::fmt::Display) -> Error {
    Error(format!("Cranelift failed: {error}"))
}
