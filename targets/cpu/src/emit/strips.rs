//! The loops around a strip, and its arguments.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder, types::I64};
use cranelift_codegen::isa::CallConv;
use smallvec::smallvec;
use tenon_ir::{Expr, Read, Result, Structured, Type, dense_strides};

use super::{DATA, Emitter, View, signature, vectors};
use crate::host::BackEnd;
use crate::kernel::Parameter;
use crate::strip::{self, Settings, Slot, Strip};
use crate::x86::{Assembled, Avx2, Avx512, Dialect, assemble};

impl Emitter<'_> {
    /// Runs an op that [`strip::check`] has passed.
    pub(super) fn strip(&mut self, op: &Structured, settings: &Settings, result: &View) -> Result<()> {
        // A tile that is one element wide leaves its lanes apart in the whole.
        let lanes =
            (0..op.loops.len()).rfind(|&axis| op.loops[axis].extent != Expr::ONE && !settings.unrolled.contains(&axis));
        if !settings.along_reductions
            && lanes.is_some_and(|axis| result.strides[axis] != dense_strides(&result.ty.shape)[axis])
        {
            let dense = self.scratch_buffer(&result.ty);
            self.strip(op, settings, &dense)?;
            return self.structured(&Structured::reshape(0, &result.ty, &result.ty)?, vec![dense], result);
        }
        let (types, back_end) = (Vec::from_iter(self.operands.iter().map(|it| it.ty.clone())), self.target.back_end());
        let machine = match back_end {
            BackEnd::Avx512 => Avx512::MACHINE,
            BackEnd::Avx2 => Avx2::MACHINE,
            BackEnd::Cranelift => vectors::MACHINE,
        };
        let strip = strip::lower(op, settings, (&types, &result.strides), (machine, self.target.tuning.strips))?;
        let code = match back_end {
            BackEnd::Avx512 => Some(assemble::<Avx512>(&strip)?),
            BackEnd::Avx2 => Some(assemble::<Avx2>(&strip)?),
            BackEnd::Cranelift => None,
        };
        let callee = code.map(|code| self.callee(code));
        self.interface.narrow.extend(strip.narrow.iter().cloned());
        let outer =
            (0..strip.outer).filter(|axis| !settings.unrolled.contains(axis)).map(|axis| op.loops[axis].clone());
        let outer = Vec::from_iter(outer);
        self.unless_empty(&strip, &result.ty, |this| {
            this.nest(&outer, &mut |this| this.run_strip(&strip, callee, result))
        })
    }

    /// A strip may make its checks before its loops, and one with no element must not fail.
    fn unless_empty(&mut self, strip: &Strip, ty: &Type, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let can_fail = !strip.lookups.is_empty() || strip.slots.iter().any(|slot| matches!(slot, Slot::Fault(_)));
        if !can_fail || ty.shape.iter().all(|extent| extent.range().low > 0) {
            return body(self);
        }
        let count = self.offset(&ty.count());
        self.branch(count, |this| body(this).map(|()| smallvec![]), |_| Ok(smallvec![])).map(drop)
    }

    fn callee(&mut self, code: Assembled) -> Callee {
        let slots = self.stack_room(code.room);
        self.interface.parameters.push(Parameter::Strip(self.interface.strips.len()));
        self.interface.strips.push(code);
        let signature = ir::Signature { call_conv: CallConv::SystemV, ..signature(self.config, 1, false) };
        Callee {
            entry: self.parameter(self.interface.parameters.len() - 1),
            signature: self.builder.import_signature(signature),
            slots,
        }
    }

    /// With no callee, the strip becomes part of the kernel.
    fn run_strip(&mut self, strip: &Strip, callee: Option<Callee>, result: &View) -> Result<()> {
        let mut views = [&self.operands[..], std::slice::from_ref(result)].concat();
        for read in &strip.lookups {
            views.push(View { base: self.locate(read)?, ..self.operands[read.tensor as usize].clone() });
        }
        let first_value = |slot: &Slot| match slot {
            Slot::Index(index) => self.index(index),
            Slot::Address(tensor, at) => self.address(&views[*tensor], at),
            Slot::Fault(_) | Slot::Counter => self.integer(0),
        };
        let values = Vec::from_iter(strip.slots.iter().map(first_value));
        let mut variables = Vec::new();
        if let Some(Callee { entry, signature, slots }) = callee {
            for (number, value) in values.into_iter().enumerate().filter(|(n, _)| strip.slots[*n] != Slot::Counter) {
                self.set_field(slots, 8 * number, value);
            }
            self.builder.ins().call_indirect(signature, entry, &[slots]);
        } else {
            variables = self.inline_strip(strip, &values)?;
        }
        for (number, slot) in strip.slots.iter().enumerate() {
            let &Slot::Fault(operand) = slot else { continue };
            let fault = match callee {
                Some(callee) => self.builder.ins().load(I64, DATA, callee.slots, 8 * number as i32),
                None => self.builder.use_var(variables[number]),
            };
            let inside = self.builder.ins().icmp_imm_s(IntCC::Equal, fault, 0);
            self.check_read(inside, operand);
        }
        Ok(())
    }

    /// The address of a read, or of the first of its defaults that is in range.
    fn locate(&mut self, read: &Read) -> Result<ir::Value> {
        let address = |this: &mut Self| this.read_address(read);
        self.guarded(read, address, |this, default| {
            this.locate(default.as_read().expect("the default of a lookup is one"))
        })
    }
}

/// A strip that is machine code of its own, and the memory that it is given.
#[derive(Clone, Copy)]
struct Callee {
    entry: ir::Value,
    signature: ir::SigRef,
    slots: ir::Value,
}
