//! Compiles kernels in parallel, and owns their machine code.

#![allow(unsafe_code)]

use std::sync::{Mutex, OnceLock, PoisonError};

use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module, ModuleReloc};
use tenon_ir::memory::ensure_headroom;
use tenon_ir::routine::Kernel;
use tenon_ir::{DType, Error, Expr, OpKind, Result, Schedule, Structured, Type};

use crate::emit::{emit, signature};
use crate::host::Target;
use crate::kernel::{Entry, Interface};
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
    /// The entry of each of its strips.
    pub strips: Vec<usize>,
}

/// A kernel's machine code, not yet in executable memory.
struct Built {
    bytes: Vec<u8>,
    /// Where in them each strip starts.
    strips: Vec<usize>,
    relocations: Vec<ModuleReloc>,
    interface: Interface,
}

impl Code {
    pub fn compile(kernels: Vec<Kernel>, target: &Target, pool: &Pool) -> Result<Code> {
        ensure_headroom()?;
        let host = host()?;
        let built: Vec<OnceLock<Result<Built>>> = kernels.iter().map(|_| OnceLock::new()).collect();
        // Reusing a context saves more than allocation: its pages are already there.
        let contexts: Vec<_> = (0..pool.threads()).map(|_| Mutex::new(Context::new())).collect();
        pool.run(kernels.len(), usize::MAX, |number, thread| {
            let context = &mut contexts[thread].lock().unwrap_or_else(PoisonError::into_inner);
            _ = built[number].set(build(&kernels[number], target, &host, context));
        });

        let module = JITModule::new(JITBuilder::with_isa(host.clone(), cranelift_module::default_libcall_names()));
        let mut code = Code { module: None, kernels: Vec::new() };
        let module = code.module.insert(Mutex::new(module)).get_mut().map_err(failure)?;
        let mut defined = Vec::new();
        for built in built {
            let Built { bytes, strips, relocations, interface } = built.into_inner().expect("every task has run")?;
            let id = module.declare_anonymous_function(&signature(host.frontend_config(), 4, true)).map_err(failure)?;
            module.define_function_bytes(id, 64, &bytes, &relocations).map_err(failure)?;
            defined.push((id, strips, interface));
        }
        module.finalize_definitions().map_err(failure)?;
        for (kernel, (id, strips, interface)) in kernels.into_iter().zip(defined) {
            // SAFETY: `emit` gives every function this signature.
            let entry = unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id)) };
            code.kernels.push(Compiled {
                kernel,
                entry,
                interface,
                strips: strips.iter().map(|it| entry as usize + it).collect(),
            });
        }
        Ok(code)
    }

    /// The Cranelift IR of some kernels.
    pub fn listing(kernels: &[Kernel], target: &Target) -> Result<String> {
        let config = host()?.frontend_config();
        let text = |(number, kernel)| {
            let mut function = Function::new();
            emit(kernel, target, config, &mut function).map(|_| format!("; kernel {number}\n{}\n", function.display()))
        };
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

/// Compiles a small kernel and throws it away. A thread's first compilation is mostly page faults, and takes as long
/// as all the kernels of a small model do.
pub fn warm_up(target: &Target) -> Result<()> {
    ensure_headroom()?;
    let ty = Type::new(DType::F32, [Expr::from(3_i64), Expr::from(21_i64)]);
    let copy =
        Structured { schedule: Schedule::Microkernel("wide".into(), [1].into()), ..Structured::reshape(0, &ty, &ty)? };
    let kernel = Kernel { kind: OpKind::Structured(copy.into()), operands: vec![ty] };
    build(&kernel, target, &host()?, &mut Context::new()).map(drop)
}

fn build(kernel: &Kernel, target: &Target, host: &OwnedTargetIsa, context: &mut Context) -> Result<Built> {
    context.clear();
    let mut interface = emit(kernel, target, host.frontend_config(), &mut context.func)?;
    context.compile(&**host, &mut Default::default()).map_err(|error| failure(format!("{:?}", error.inner)))?;
    let buffer = &context.compiled_code().expect("it was compiled").buffer;
    // A kernel refers only to library calls, never to itself, so its own id does not matter.
    let relocation = |it| ModuleReloc::from_mach_reloc(it, &context.func, FuncId::from_u32(0));
    let (mut bytes, mut strips) = (buffer.data().to_vec(), Vec::new());
    for strip in std::mem::take(&mut interface.strips) {
        bytes.resize(bytes.len().next_multiple_of(64), 0);
        strips.push(bytes.len() + strip.entry);
        bytes.extend(strip.bytes);
    }
    Ok(Built { bytes, strips, relocations: buffer.relocs().iter().map(relocation).collect(), interface })
}

fn host() -> Result<OwnedTargetIsa> {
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
