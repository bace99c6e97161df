//! A slow way to launch kernels, for tests: every buffer is a copy between pages that may not be touched, so a stray
//! access ends the process instead of going unnoticed.

#![allow(unsafe_code)]

use region::{Allocation, Protection};
use tenon_ir::{Bindings, Error, Result, Tensor, Type};

use crate::code::Compiled;
use crate::kernel::Parameter;
use crate::plan::KernelPlan;

/// How much address space is kept clear on each side. A stray index may be far off.
const CLEARANCE: usize = 1 << 30;

/// A buffer starts as this byte. As a float it is NaN, so whatever is read before it is written shows too.
const POISON: u8 = 0xff;

/// A buffer seldom fills whole pages, so only one of its ends can touch the fence.
#[derive(Clone, Copy)]
enum End {
    First,
    Last,
}

struct Fenced {
    _pages: Allocation,
    start: *mut u8,
    size: usize,
}

/// Runs all the tasks of a kernel against each fence in turn, and returns the greatest status.
///
/// # Safety
/// The addresses must be those of the kernel's entry: of its operands and its result under these bindings, and then the
/// launch's number.
pub unsafe fn launch(
    compiled: &Compiled,
    plan: &KernelPlan,
    bindings: &Bindings,
    addresses: &[*const u8],
) -> Result<i64> {
    let (types, mut status) = ([&compiled.kernel.operands[..], &[compiled.kernel.result_type()?]].concat(), 0);
    for end in [End::First, End::Last] {
        let fenced = |ty: &Type| Fenced::new(Tensor::byte_size(ty.dtype, &bindings.largest_shape(ty))?, end);
        let buffers = types.iter().map(fenced).collect::<Result<Vec<_>>>()?;
        let (result, operands) = buffers.split_last().expect("there is a result");
        let (mut parameters, mut scratch) = (plan.parameters.clone(), Vec::new());
        for (value, parameter) in parameters.iter_mut().zip(&compiled.interface.parameters) {
            if let Parameter::Scratch(ty) = parameter {
                *value = scratch.push_mut(fenced(ty)?).start as i64;
            }
        }
        let moved = buffers.iter().map(|it| it.start.cast_const());
        let moved = Vec::from_iter(moved.chain(addresses.last().copied()));
        // SAFETY: each copy is as large as its original. Scratch memory starts at zero, so its offsets are addresses.
        unsafe {
            operands.iter().zip(addresses).for_each(|(to, &from)| to.start.copy_from_nonoverlapping(from, to.size));
            for task in 0..plan.tasks as i64 {
                status = status.max((compiled.entry)(moved.as_ptr(), parameters.as_ptr(), std::ptr::null_mut(), task));
            }
            addresses[operands.len()].cast_mut().copy_from_nonoverlapping(result.start, result.size);
        }
    }
    Ok(status)
}

impl Fenced {
    fn new(size: usize, end: End) -> Result<Fenced> {
        let failure = |error| Error(format!("cannot put guard pages around {size} bytes: {error}"));
        let room = size.next_multiple_of(region::page::size());
        let mut pages = region::alloc(room + 2 * CLEARANCE, Protection::NONE).map_err(failure)?;
        let first = pages.as_mut_ptr::<u8>().wrapping_add(CLEARANCE);
        if room > 0 {
            // SAFETY: these pages are part of the allocation, which nothing else knows of.
            unsafe {
                region::protect(first, room, Protection::READ_WRITE).map_err(failure)?;
                first.write_bytes(POISON, room);
            }
        }
        let start = match end {
            End::First => first,
            End::Last => first.wrapping_add(room - size),
        };
        Ok(Fenced { _pages: pages, start, size })
    }
}
