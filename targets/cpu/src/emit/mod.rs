//! Turns a kernel into Cranelift IR.
//!
//! This file walks its nest. Every operand is dense; only a tile's result is written
//! through the strides of the whole. Pure arithmetic is emitted where it is needed, and hoisted afterwards.

mod arithmetic;
mod calls;
mod control;
mod hoist;
mod index;
mod lanes;
mod primitive;
mod runtime;
mod scalar;
mod strips;
mod vectors;

use cranelift_codegen::ir::{self, AbiParam, InstBuilder, MemFlagsData, Signature, types::I64};
use cranelift_codegen::isa::TargetFrontendConfig;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use tenon_ir::nest::{Buffer, Nest, Statement};
use tenon_ir::routine::Kernel;
use tenon_ir::{Access, Expr, Loop, OpKind, Result, Scalar, Structured, Type, dense_strides};

use crate::host::Target;
use crate::kernel::{Interface, Parameter};
use crate::microkernel::Call;

/// Data may be unaligned, and every access is in range.
const DATA: MemFlagsData = MemFlagsData::new().with_notrap();
/// The arguments' arrays do not change during a call, so their loads may be hoisted.
const ARGUMENT: MemFlagsData = MemFlagsData::trusted().with_readonly().with_can_move();

/// A tensor in memory.
#[derive(Clone)]
struct View {
    base: ir::Value,
    ty: Type,
    strides: Vec<Expr>,
    /// The launch's number, if the tensor is the same for all its tasks.
    epoch: Option<ir::Value>,
}

struct Emitter<'a> {
    builder: FunctionBuilder<'a>,
    config: TargetFrontendConfig,
    target: &'a Target,
    interface: Interface,
    loops: hoist::Loops,
    parameters: ir::Value,
    scratch: ir::Value,
    /// The loops that are open, with their positions.
    positions: Vec<(Loop, ir::Value)>,
    /// What is already computed at this point.
    known: Vec<(Scalar, ir::Value)>,
    /// The operands of the structured op at hand.
    operands: Vec<View>,
}

/// Builds a kernel into an empty function.
pub fn emit(
    kernel: &Kernel,
    target: &Target,
    config: TargetFrontendConfig,
    function: &mut ir::Function,
) -> Result<Interface> {
    function.signature = signature(config, 4, true);
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(function, &mut context);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    builder.seal_block(entry);
    let &[addresses, parameters, scratch, task] = builder.block_params(entry) else {
        unreachable!("the signature has four")
    };
    let mut emitter = Emitter {
        builder,
        config,
        target,
        interface: Interface::default(),
        loops: hoist::Loops::default(),
        parameters,
        scratch,
        positions: Vec::new(),
        known: Vec::new(),
        operands: Vec::new(),
    };
    emitter.kernel(kernel, addresses, task)?;
    let success = emitter.integer(0);
    emitter.builder.ins().return_(&[success]);
    let Emitter { builder, interface, loops, .. } = emitter;
    builder.finalize(config);
    loops.hoist(function);
    Ok(interface)
}

/// The signature of a C function of 64-bit integers.
pub fn signature(config: TargetFrontendConfig, arguments: usize, returns: bool) -> Signature {
    let integers = |count: usize| vec![AbiParam::new(I64); count];
    Signature { params: integers(arguments), returns: integers(returns.into()), call_conv: config.default_call_conv }
}

impl View {
    fn dense(base: ir::Value, ty: &Type) -> View {
        View { base, ty: ty.clone(), strides: dense_strides(&ty.shape), epoch: None }
    }
}

impl Emitter<'_> {
    fn kernel(&mut self, kernel: &Kernel, addresses: ir::Value, task: ir::Value) -> Result<()> {
        let result = kernel.result_type()?;
        let view = |(position, ty): (usize, &Type)| {
            View::dense(self.builder.ins().load(I64, ARGUMENT, addresses, 8 * position as i32), ty)
        };
        let mut operands: Vec<View> = kernel.operands.iter().chain([&result]).enumerate().map(view).collect();
        let epoch = self.builder.ins().load(I64, ARGUMENT, addresses, 8 * operands.len() as i32);
        let result = operands.pop().expect("the result was added");
        operands.iter_mut().for_each(|operand| operand.epoch = Some(epoch));
        match &kernel.kind {
            OpKind::Primitive(primitive) => return self.primitive(primitive, &operands, &result, task),
            OpKind::Tiles(tiles) => self.interface.threads = Some(tiles.threads.clone()),
            _ => {}
        }
        let (Nest { grid, temporaries, body }, mut rest) = (kernel.nest()?, task);
        for (depth, along) in grid.into_iter().enumerate().rev() {
            let mut position = rest;
            if depth > 0 {
                // There is a task, so no count is zero.
                let count = self.index(&along.extent);
                (position, rest) = (self.builder.ins().urem(rest, count), self.builder.ins().udiv(rest, count));
            }
            self.positions.push((along, position));
        }
        let temporaries = Vec::from_iter(temporaries.iter().map(|it| self.scratch_buffer(&it.ty)));
        self.statements(&body, &|buffer| match buffer {
            Buffer::Operand(position) => operands[position].clone(),
            Buffer::Result => result.clone(),
            Buffer::Temporary(position) => temporaries[position].clone(),
        })
    }

    fn statements(&mut self, statements: &[Statement], view: &dyn Fn(Buffer) -> View) -> Result<()> {
        statements.iter().try_for_each(|statement| match statement {
            Statement::Loop(along, inner) => {
                self.nest(std::slice::from_ref(along), &mut |this| this.statements(inner, view))
            }
            Statement::Op(op, operands, window) => {
                let whole = view(window.buffer);
                let base = self.address(&whole, &window.start(&whole.strides));
                self.structured(
                    op,
                    operands.iter().map(|&it| view(it)).collect(),
                    &View { base, ty: window.ty.clone(), ..whole },
                )
            }
        })
    }

    fn scratch_buffer(&mut self, ty: &Type) -> View {
        self.interface.parameters.push(Parameter::Scratch(ty.clone()));
        let offset = self.parameter(self.interface.parameters.len() - 1);
        View::dense(self.builder.ins().iadd(self.scratch, offset), ty)
    }

    fn structured(&mut self, op: &Structured, operands: Vec<View>, result: &View) -> Result<()> {
        let types: Vec<Type> = operands.iter().map(|view| view.ty.clone()).collect();
        self.run_as(Call::of(op, &types, self.target.tuning.strips)?, op, operands, result)
    }

    fn run_as(&mut self, call: Call, op: &Structured, operands: Vec<View>, result: &View) -> Result<()> {
        self.operands = operands;
        self.note_method(call.name());
        match call {
            Call::Matrix(matrix) => self.matrix(&matrix, &op.loops, result),
            Call::Function(function) => self.function(&function, &op.loops, result),
            Call::Transpose(axis, walk) => self.transpose(axis, &walk, &op.loops, result),
            Call::Strip(settings) => self.strip(op, &settings, result),
            Call::Scalar => self.elements(op, result),
        }
    }

    fn note_method(&mut self, name: &'static str) {
        if !self.interface.methods.contains(&name) {
            self.interface.methods.push(name);
        }
    }

    /// One element at a time.
    fn elements(&mut self, op: &Structured, result: &View) -> Result<()> {
        let offset = Access::offset(&Vec::from_iter(op.loops.iter().map(Loop::position)), &result.strides);
        let one = &mut |this: &mut Self| {
            let (element, address) = (this.scalar(&op.body)?, this.address(result, &offset));
            this.builder.ins().store(DATA, element, address, 0);
            Ok(())
        };
        let Some(axis) = op.loops.iter().rposition(|it| it.extent != Expr::ONE) else { return self.scoped(one) };
        self.nest(&op.loops[..axis], &mut |this| {
            this.hoist_reads(&op.body, op.loops[axis].id)?;
            this.nest(&op.loops[axis..], one)
        })
    }
}
