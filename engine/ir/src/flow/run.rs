//! Runs the control of a program, for any target.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Flow, Site, Step};
use crate::{Action, Bindings, Error, Symbol, Tensor, Type, bail, ensure};

/// How many trips all the loops of one run may make, so that an endless one ends.
const MAX_TRIPS: u64 = 1 << 24;

/// Why a run ended early.
#[derive(Debug)]
pub enum Halt {
    /// The program cannot run on these inputs.
    Failed(Error),
    /// The data is not as the program assumed. One that was compiled for these values of some symbols may do.
    Surprised(Error, Vec<(Arc<str>, i64)>),
}

/// What random operators draw from.
#[derive(Debug, Clone, Copy, Default)]
pub struct Seed {
    /// The same for all the runs of a model.
    pub model: u64,
    /// How many runs came before.
    pub run: u64,
}

type Outcome<T> = Result<T, Halt>;

/// Runs the segment with some number.
type Target<'a> = &'a mut dyn FnMut(usize, &[&Tensor], &Bindings) -> crate::Result<Vec<Tensor>>;

impl Flow {
    /// Computes the outputs. Each segment is given inputs of exactly its types, under the bindings that come with them.
    pub fn run(&self, inputs: &[&Tensor], bindings: Bindings, seed: Seed, target: Target) -> Outcome<Vec<Tensor>> {
        if self.steps.is_empty() {
            return Ok(target(0, inputs, &bindings)?);
        }
        let mut slots: Vec<Option<Tensor>> = inputs.iter().map(|&input| Some(input.clone())).collect();
        slots.resize(self.slots, None);
        let mut machine = Machine { flow: self, slots, bindings, seed, trips: 0, target };
        machine.steps(&self.steps)?;
        Ok(machine.copies(&self.outputs))
    }
}

struct Machine<'a, 't> {
    flow: &'a Flow,
    slots: Vec<Option<Tensor>>,
    bindings: Bindings,
    seed: Seed,
    trips: u64,
    target: Target<'t>,
}

/// The values that a loop's trips have given so far.
#[derive(Clone, Default)]
struct Stack {
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Machine<'_, '_> {
    fn steps(&mut self, steps: &[Step]) -> Outcome<()> {
        steps.iter().try_for_each(|step| match step {
            Step::Segment { number, inputs, outputs } => {
                let inputs: SmallVec<[_; 8]> = inputs.iter().map(|&slot| filled(&self.slots, slot)).collect();
                let results = (self.target)(*number, &inputs, &self.bindings)?;
                drop(inputs);
                outputs.iter().zip(results).for_each(|(&slot, result)| self.slots[slot] = Some(result));
                Ok(())
            }
            Step::Simple(site) => self.simple(site),
            Step::Choice { site, branches } => self.choose(site, branches),
            Step::Loop { enter, prologue, body, leave } => self.iterate(enter, prologue, body, leave),
        })
    }

    fn simple(&mut self, site: &Site) -> Outcome<()> {
        let mut values = self.copies(&site.operands);
        match site.control.action {
            Action::Measure => self.bind(site, &site.control.defines[0], values[0].get(0).to_i128() as i64)?,
            Action::Expect if values.pop().as_ref() == values.first() => {}
            Action::Expect => return Err(self.surprise(site, "a value is not the one expected".into(), &[])),
            _ => values.push(Tensor::from_slice(&[2], &[self.seed.model as i64, self.seed.run as i64])?),
        }
        self.give(site, values)
    }

    fn choose(&mut self, site: &Site, branches: &[Vec<Step>; 2]) -> Outcome<()> {
        let Action::Choose(first) = site.control.action else { unreachable!("only `choose` has branches") };
        let (branch, start) = if self.holds(site.operands[0]) { (0, 1) } else { (1, 1 + first) };
        let outside = self.bindings.count();
        self.steps(&branches[branch])?;
        self.bindings.truncate(outside);
        self.give(site, self.copies(&site.operands[start..][..site.results.len()]))
    }

    fn iterate(&mut self, enter: &Site, prologue: &[Step], body: &[Step], leave: &Site) -> Outcome<()> {
        let limit = filled(&self.slots, enter.operands[0]).get(0).to_i128() as i64;
        let (mut goes_on, mut states) = (self.holds(enter.operands[1]), self.copies(&enter.operands[2..]));
        let (next, emitted) = leave.operands[2..][..leave.results.len()].split_at(states.len());
        let (mut stacks, mut trip, outside) = (vec![Stack::default(); emitted.len()], 0, self.bindings.count());
        if goes_on && limit > 0 {
            self.steps(prologue)?;
        }
        let invariant = self.bindings.count();
        while goes_on && trip < limit {
            self.trips += 1;
            ensure!(self.trips <= MAX_TRIPS, "{}", leave.says(format!("loops have made more than {MAX_TRIPS} trips")));
            self.bindings.truncate(invariant);
            states.insert(0, Tensor::from_slice(&[], &[trip])?);
            self.give(enter, states)?;
            self.steps(body)?;
            for (stack, &slot) in stacks.iter_mut().zip(emitted) {
                stack.push(filled(&self.slots, slot)).map_err(|error| leave.says(error.0))?;
            }
            (goes_on, states, trip) = (self.holds(leave.operands[1]), self.copies(next), trip + 1);
        }
        self.bindings.truncate(outside);
        for (stack, ty) in stacks.into_iter().zip(&leave.control.types[next.len()..]) {
            states.push(stack.finish(ty, &self.bindings)?);
        }
        self.give(leave, states)
    }

    /// Makes some tensors the results of an op, binding its symbols to their extents and checking all the others.
    fn give(&mut self, site: &Site, results: Vec<Tensor>) -> Outcome<()> {
        for ((ty, &slot), tensor) in site.control.types.iter().zip(&site.results).zip(results) {
            let mut fits = (ty.dtype, ty.rank()) == (tensor.dtype(), tensor.shape().len());
            for (extent, &actual) in ty.shape.iter().zip(tensor.shape()) {
                match extent.as_symbol().filter(|it| site.control.defines.contains(it)) {
                    Some(symbol) if self.bindings.get(&symbol.name).is_none() => {
                        self.bind(site, symbol, actual as i64)?
                    }
                    _ => fits &= self.bindings.evaluate(extent)? == actual as i64,
                }
            }
            ensure!(fits, "{}", site.says(format!("a result must be {ty}, but it is {}", tensor.ty())));
            self.slots[slot] = Some(tensor);
        }
        match site.guards.iter().find(|guard| guard.fails(&self.bindings)) {
            Some(guard) => Err(self.surprise(site, format!("the shapes must satisfy `{guard}`"), &guard.symbols())),
            None => Ok(()),
        }
    }

    fn bind(&mut self, site: &Site, symbol: &Symbol, value: i64) -> Outcome<()> {
        self.bindings.set(symbol.name.clone(), value);
        if (0..=symbol.max).contains(&value) {
            return Ok(());
        }
        let message = format!("${} is {value}, but must be from 0 to {}", symbol.name, symbol.max);
        Err(self.surprise(site, message, std::slice::from_ref(symbol)))
    }

    fn surprise(&self, site: &Site, message: String, symbols: &[Symbol]) -> Halt {
        let settled = symbols.iter().filter(|symbol| self.flow.settled.contains(&symbol.name));
        let values = settled.filter_map(|symbol| Some((symbol.name.clone(), self.bindings.get(&symbol.name)?)));
        Halt::Surprised(site.says(message), values.collect())
    }

    fn holds(&self, slot: usize) -> bool {
        filled(&self.slots, slot).get(0).is_true()
    }

    fn copies(&self, slots: &[usize]) -> Vec<Tensor> {
        slots.iter().map(|&slot| filled(&self.slots, slot).clone()).collect()
    }
}

fn filled(slots: &[Option<Tensor>], slot: usize) -> &Tensor {
    slots[slot].as_ref().expect("a value is computed in a scope around all its users")
}

impl Site {
    fn says(&self, message: String) -> Error {
        Error(self.origin.as_ref().map_or_else(|| message.clone(), |origin| format!("node `{origin}`: {message}")))
    }
}

impl Stack {
    fn push(&mut self, tensor: &Tensor) -> crate::Result<()> {
        match self.shape.split_first_mut() {
            None => self.shape = [&[1], tensor.shape()].concat(),
            Some((count, each)) if each == tensor.shape() => *count += 1,
            Some((_, each)) => {
                bail!("trips give the shapes {each:?} and {:?}, which cannot be stacked", tensor.shape())
            }
        }
        ensure!(self.bytes.try_reserve(tensor.data().len()).is_ok(), "there is not enough memory for a loop's results");
        self.bytes.extend_from_slice(tensor.data());
        Ok(())
    }

    /// With no trips, an extent that only a trip could have decided is zero.
    fn finish(mut self, ty: &Type, bindings: &Bindings) -> crate::Result<Tensor> {
        if self.shape.is_empty() {
            self.shape = ty.shape.iter().map(|extent| bindings.evaluate(extent).unwrap_or(0) as usize).collect();
        }
        Tensor::from_bytes(ty.dtype, self.shape, self.bytes.into())
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Halt {
        Halt::Failed(error)
    }
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Error {
        let (Halt::Failed(error) | Halt::Surprised(error, _)) = halt;
        error
    }
}
