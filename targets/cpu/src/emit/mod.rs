//! Turns a kernel into Cranelift IR.
//!
//! This file walks the ops and lays out their buffers. Every operand is dense; only a tile's result is written
//! through the strides of the whole. Pure arithmetic is emitted where it is needed, and hoisted afterwards.

mod arithmetic;
mod calls;
mod control;
mod hoist;
mod index;
mod primitive;
mod runtime;
mod scalar;
mod vector;

use cranelift_codegen::ir::{self, AbiParam, InstBuilder, MemFlagsData, Signature, types::I64};
use cranelift_codegen::isa::TargetFrontendConfig;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use rustc_hash::FxHashMap;
use tenon_ir::routine::Kernel;
use tenon_ir::{
    Access, Expr, Graph, Loop, OpKind, Result, Scalar, Schedule, Structured, Tiles, Type, bail, dense_strides,
};
use tenon_microkernels::Isa;

use crate::kernel::{Interface, Parameter};
use crate::microkernel::Call;
use control::{Bundle, VECTOR_BYTES, Values};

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
    isa: &'a Isa,
    interface: Interface,
    loops: hoist::Loops,
    parameters: ir::Value,
    scratch: ir::Value,
    /// The loops that are open, with their positions.
    positions: Vec<(Loop, ir::Value)>,
    /// What is already computed at this point: a scalar, or a bundle of so many vectors.
    known: Vec<(Scalar, usize, Values)>,
    /// The operands and the schedule of the structured op at hand.
    operands: Vec<View>,
    schedule: Schedule,
}

/// Builds a kernel into an empty function.
pub fn emit(
    kernel: &Kernel,
    isa: &Isa,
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
        isa,
        interface: Interface::default(),
        loops: hoist::Loops::default(),
        parameters,
        scratch,
        positions: Vec::new(),
        known: Vec::new(),
        operands: Vec::new(),
        schedule: Schedule::Plain,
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
        let tiles = match &kernel.kind {
            OpKind::Tiles(tiles) => tiles,
            OpKind::Primitive(primitive) => return self.primitive(primitive, &operands, &result, task),
            other => return self.op(other, operands, &result),
        };
        let mut rest = task;
        for (depth, it) in tiles.loops[..tiles.grid_rank()].iter().enumerate().rev() {
            let mut position = rest;
            if depth > 0 {
                // There is a task, so no count is zero.
                let count = self.index(&it.counter.extent);
                (position, rest) = (self.builder.ins().urem(rest, count), self.builder.ins().udiv(rest, count));
            }
            self.positions.push((it.counter.clone(), position));
        }
        self.tiles(tiles, tiles.grid_rank(), &operands, &result)
    }

    fn op(&mut self, kind: &OpKind, operands: Vec<View>, result: &View) -> Result<()> {
        match kind {
            OpKind::Structured(op) => self.structured(op, operands, result),
            OpKind::Reshape(ty) => self.structured(&Structured::reshape(0, &operands[0].ty, ty)?, operands, result),
            OpKind::Tiles(tiles) => self.tiles(tiles, 0, &operands, result),
            other => bail!("the CPU target cannot run `{}` inside tiles", other.name()),
        }
    }

    /// Runs the loops of some tiles from the `first` inward.
    fn tiles(&mut self, tiles: &Tiles, first: usize, operands: &[View], result: &View) -> Result<()> {
        let counters: Vec<Loop> = tiles.loops[first..].iter().map(|it| it.counter.clone()).collect();
        self.nest(&counters, &mut |this| {
            let base = this.address(result, &Access::offset(&tiles.offsets(), &result.strides));
            this.tile(&tiles.body, operands, &View { base, ty: tiles.tile_type(), ..result.clone() })
        })
    }

    fn tile(&mut self, body: &Graph, operands: &[View], result: &View) -> Result<()> {
        let mut views: FxHashMap<_, _> = body.inputs().iter().copied().zip(operands.iter().cloned()).collect();
        if let Some(input) = views.get(&body.outputs()[0]) {
            return self.op(&OpKind::Reshape(result.ty.clone()), vec![input.clone()], result);
        }
        for op in body.order().into_iter().map(|op| body.op(op)) {
            let value = op.results[0];
            let view = if body.is_output(value) { result.clone() } else { self.scratch_buffer(body.ty(value)) };
            self.op(&op.kind, op.operands.iter().map(|operand| views[operand].clone()).collect(), &view)?;
            views.insert(value, view);
        }
        Ok(())
    }

    fn scratch_buffer(&mut self, ty: &Type) -> View {
        self.interface.parameters.push(Parameter::Scratch(ty.clone()));
        let offset = self.parameter(self.interface.parameters.len() - 1);
        View::dense(self.builder.ins().iadd(self.scratch, offset), ty)
    }

    fn structured(&mut self, op: &Structured, operands: Vec<View>, result: &View) -> Result<()> {
        let types: Vec<Type> = operands.iter().map(|view| view.ty.clone()).collect();
        (self.operands, self.schedule) = (operands, op.schedule.clone());
        if let Schedule::Microkernel(name, settings) = &op.schedule {
            self.schedule = match Call::new(name, settings, op, &types)? {
                Call::Matrix(matrix) => return self.matrix(&matrix, &op.loops, result),
                Call::Strip(strip) => return self.strip(&strip, &op.loops, result),
                Call::Transpose(axis, walk) => return self.transpose(axis, &walk, &op.loops, result),
                Call::Wide(settings) if self.wide(op, &settings, result)? => return Ok(()),
                Call::Wide(settings) if settings.along_reductions => {
                    Schedule::VectorizeReductions(settings.vectors as u32)
                }
                Call::Wide(settings) => Schedule::Vectorize(settings.vectors as u32),
            };
        }
        let positions: Vec<Expr> = op.loops.iter().map(Loop::position).collect();
        let offset = Access::offset(&positions, &result.strides);
        let one = |this: &mut Self| {
            let element = this.scalar(&op.body)?;
            let address = this.address(result, &offset);
            this.builder.ins().store(DATA, element, address, 0);
            Ok(())
        };
        let Some(axis) = op.loops.iter().rposition(|it| it.extent != Expr::ONE) else { return self.scoped(one) };
        let bundle = match self.schedule {
            Schedule::Vectorize(unroll) if result.strides[axis] == Expr::ONE => {
                Bundle::fitting(unroll, &op.loops[axis], &op.body)
            }
            _ => None,
        };
        self.nest(&op.loops[..axis], &mut |this| {
            this.hoist_reads(&op.body, op.loops[axis].id)?;
            this.split_loop(&op.loops[axis], bundle, &mut |this, bundle| {
                let Some(bundle) = bundle else { return one(this) };
                let (vectors, address) = (this.vectors(&op.body, bundle)?, this.address(result, &offset));
                for (position, vector) in vectors.into_iter().enumerate() {
                    this.builder.ins().store(DATA, vector, address, (VECTOR_BYTES * position) as i32);
                }
                Ok(())
            })
        })
    }
}
