//! Runs the control of a program, for any target.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Flow, Recurrence, Site, Step};
use crate::memory::{Growth, out_of_memory};
use crate::{Action, Bindings, DType, Error, Expr, Guard, Result, Shaped, Symbol, Tensor, Type, ensure};

/// How many trips all the loops of one run may make, so that an endless one ends.
const MAX_TRIPS: u64 = 1 << 24;

/// About how many bytes a tensor takes beside its elements.
const BOOKKEEPING: usize = 256;

/// Why a run ended early.
#[derive(Debug)]
pub enum Halt {
    /// The program cannot run on these inputs.
    Failed(Error),
    /// The data is not as the program assumed. One that assumes something else may do.
    Surprised(Box<Surprise>),
    /// The caller asked for that.
    Interrupted,
}

/// How the data of a run differs from what its program assumed.
#[derive(Debug)]
pub struct Surprise {
    /// In words.
    pub error: Error,
    /// The guard that failed, if it was one.
    pub guard: Option<Guard>,
    /// The symbols from data that are to blame, with their values. Those that vary within the run are left out.
    pub values: Vec<(Arc<str>, i64)>,
}

/// What a run depends on beside its inputs.
#[derive(Clone, Copy, Default)]
pub struct Context<'a> {
    /// What random operators draw from. It is the same for all the runs of a model.
    pub seed: u64,
    /// How many runs came before.
    pub run: u64,
    /// It is asked before each trip of a loop.
    pub should_stop: Option<&'a dyn Fn() -> bool>,
}

impl Context<'_> {
    /// Asks the caller.
    pub fn may_go_on(&self) -> Outcome<()> {
        if self.should_stop.is_some_and(|should_stop| should_stop()) { Err(Halt::Interrupted) } else { Ok(()) }
    }
}

type Outcome<T> = std::result::Result<T, Halt>;

/// Where segments run, and where the values between them are.
pub trait Device {
    /// A tensor there.
    type Value: Shaped;

    /// Runs the segment with this number. The inputs have exactly its types, under these bindings.
    fn run(&mut self, segment: usize, inputs: &[&Self::Value], bindings: &Bindings) -> Result<Vec<Self::Value>>;

    /// Makes all the trips of a recurrence, of which there is at least one, from the inputs of the first. The results
    /// are the last states and the stacks. With `None`, the trips are made one by one.
    fn recur(
        &mut self,
        _: &Recurrence,
        _trips: usize,
        _: &[&Self::Value],
        _: &Bindings,
    ) -> Outcome<Option<Vec<Self::Value>>> {
        Ok(None)
    }

    /// Brings a value to the host.
    fn read(&mut self, value: &Self::Value) -> Result<Tensor>;

    /// Makes a tensor of this shape from the elements of some values, one after another.
    fn stack(&mut self, dtype: DType, shape: Vec<usize>, values: &[Self::Value]) -> Result<Self::Value>;
}

impl Flow {
    /// Computes the outputs.
    pub fn run<D: Device>(
        &self,
        device: &mut D,
        inputs: &[&D::Value],
        bindings: Bindings,
        context: Context,
    ) -> Outcome<Vec<D::Value>> {
        if self.steps.is_empty() {
            return Ok(device.run(0, inputs, &bindings)?);
        }
        let mut slots: Vec<_> = inputs.iter().map(|&input| Some(input.clone())).collect();
        slots.resize(self.slots, None);
        let mut machine =
            Machine { flow: self, slots, bindings, context, trips: 0, stacked: Growth::default(), device };
        for (step, spent) in self.steps.iter().zip(&self.spent) {
            machine.steps(std::slice::from_ref(step))?;
            spent.iter().for_each(|&slot| machine.slots[slot] = None);
        }
        Ok(machine.copies(&self.outputs))
    }
}

struct Machine<'a, D: Device> {
    flow: &'a Flow,
    slots: Vec<Option<D::Value>>,
    bindings: Bindings,
    context: Context<'a>,
    trips: u64,
    stacked: Growth,
    device: &'a mut D,
}

impl<D: Device> Machine<'_, D> {
    fn steps(&mut self, steps: &[Step]) -> Outcome<()> {
        steps.iter().try_for_each(|step| match step {
            Step::Segment { number, inputs, outputs, symbols } => {
                let inputs: SmallVec<[_; 8]> = inputs.iter().map(|&slot| filled(&self.slots, slot)).collect();
                let results = self.device.run(*number, &inputs, &self.bindings.only(symbols))?;
                drop(inputs);
                outputs.iter().zip(results).for_each(|(&slot, result)| self.slots[slot] = Some(result));
                Ok(())
            }
            Step::Simple(site) => self.simple(site),
            Step::Choice { site, branches } => self.choose(site, branches),
            Step::Loop { enter, prologue, body, leave, recurrence } => {
                self.iterate(enter, [prologue, body], leave, recurrence.as_deref())
            }
        })
    }

    fn simple(&mut self, site: &Site) -> Outcome<()> {
        match site.control.action {
            Action::Measure => {
                let value = self.integer(site.operands[0])?;
                self.bind(site, &site.control.defines[0], value)?;
            }
            Action::Expect if self.read(site.operands[0])? == self.read(site.operands[1])? => {}
            Action::Expect => return Err(self.surprise(site, "a value is not the one expected".into(), None, &[])),
            _ => {
                return self.give(
                    site,
                    vec![Tensor::from_slice(&[2], &[self.context.seed as i64, self.context.run as i64])?.into()],
                );
            }
        }
        self.give(site, self.copies(&site.operands[..1]))
    }

    fn choose(&mut self, site: &Site, branches: &[Vec<Step>; 2]) -> Outcome<()> {
        let Action::Choose(first) = site.control.action else { unreachable!("only `choose` has branches") };
        let (branch, start) = if self.integer(site.operands[0])? != 0 { (0, 1) } else { (1, 1 + first) };
        let outside = self.bindings.count();
        self.steps(&branches[branch])?;
        self.bindings.truncate(outside);
        self.give(site, self.copies(&site.operands[start..][..site.results.len()]))
    }

    fn iterate(
        &mut self,
        enter: &Site,
        [prologue, body]: [&[Step]; 2],
        leave: &Site,
        recurrence: Option<&Recurrence>,
    ) -> Outcome<()> {
        let limit = self.integer(enter.operands[0])?;
        let (mut goes_on, mut states) = (self.integer(enter.operands[1])? != 0, self.copies(&enter.operands[2..]));
        let (next, emitted) = leave.operands[2..][..leave.results.len()].split_at(states.len());
        let (mut stacks, mut trip, outside) = (vec![Vec::new(); emitted.len()], 0, self.bindings.count());
        if goes_on && limit > 0 {
            self.steps(prologue)?;
            if let (Some(recurrence), [Step::Segment { inputs, symbols, .. }]) = (recurrence, body)
                && limit as u64 <= MAX_TRIPS - self.trips
                && self.integer(leave.operands[1])? != 0
            {
                self.give(
                    enter,
                    [Tensor::from_slice(&[], &[trip])?.into()].into_iter().chain(states.clone()).collect(),
                )?;
                let inputs = Vec::from_iter(inputs.iter().map(|&slot| filled(&self.slots, slot)));
                let bindings = self.bindings.only(symbols);
                if let Some(results) = self.device.recur(recurrence, limit as usize, &inputs, &bindings)? {
                    self.trips += limit as u64;
                    self.bindings.truncate(outside);
                    return self.give(leave, results);
                }
            }
        }
        let invariant = self.bindings.count();
        while goes_on && trip < limit {
            self.context.may_go_on()?;
            self.trips += 1;
            ensure!(self.trips <= MAX_TRIPS, "{}", leave.says(format!("loops have made more than {MAX_TRIPS} trips")));
            self.bindings.truncate(invariant);
            states.insert(0, Tensor::from_slice(&[], &[trip])?.into());
            self.give(enter, states)?;
            self.steps(body)?;
            for (stack, &slot) in stacks.iter_mut().zip(emitted) {
                stack.try_reserve(1).map_err(|_| out_of_memory(2 * size_of_val(&stack[..])))?;
                let (dtype, shape) = stack.push_mut(filled(&self.slots, slot).clone()).form();
                self.stacked.add(BOOKKEEPING + Tensor::byte_size(dtype, shape)?)?;
            }
            (goes_on, states, trip) = (self.integer(leave.operands[1])? != 0, self.copies(next), trip + 1);
        }
        self.bindings.truncate(outside);
        for (stack, ty) in stacks.into_iter().zip(&leave.control.types[next.len()..]) {
            states.push(self.stack(leave, ty, &stack)?);
        }
        self.give(leave, states)
    }

    /// Makes some tensors the results of an op, binding its symbols to their extents and checking all the others.
    fn give(&mut self, site: &Site, results: Vec<D::Value>) -> Outcome<()> {
        for ((ty, &slot), tensor) in site.control.types.iter().zip(&site.results).zip(results) {
            let (dtype, shape) = tensor.form();
            let mut fits = (ty.dtype, ty.rank()) == (dtype, shape.len());
            for (extent, &actual) in ty.shape.iter().zip(shape) {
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
        let Some(guard) = site.guards.iter().find(|guard| guard.fails(&self.bindings)) else { return Ok(()) };
        let message = format!("the shapes must satisfy `{guard}`, but {}", self.bindings.describe(&guard.symbols()));
        Err(self.surprise(site, message, Some(guard), &guard.suspects(&self.bindings)))
    }

    fn bind(&mut self, site: &Site, symbol: &Symbol, value: i64) -> Outcome<()> {
        self.bindings.set(symbol.name.clone(), value);
        if (symbol.min..=symbol.max).contains(&value) {
            return Ok(());
        }
        let message = format!("${} is {value}, but must be from 0 to {}", symbol.name, symbol.max);
        let guard = (value < 0).then(|| Guard::AtMost(Expr::ZERO, symbol.clone().into()));
        Err(self.surprise(site, message, guard.as_ref(), std::slice::from_ref(symbol)))
    }

    fn surprise(&self, site: &Site, message: String, guard: Option<&Guard>, suspects: &[Symbol]) -> Halt {
        let settled = suspects.iter().filter(|symbol| self.flow.settled.contains(&symbol.name));
        let values = settled.filter_map(|symbol| Some((symbol.name.clone(), self.bindings.get(&symbol.name)?)));
        Halt::Surprised(Box::new(Surprise {
            error: site.says(message),
            guard: guard.cloned(),
            values: values.collect(),
        }))
    }

    /// Stacks what the trips gave, or joins it along its first axis if the result has no more axes than that has. With
    /// no trips, an extent that only a trip could have decided is zero.
    fn stack(&mut self, site: &Site, ty: &Type, values: &[D::Value]) -> Outcome<D::Value> {
        let Some((dtype, first)) = values.first().map(Shaped::form) else {
            let shape = ty.shape.iter().map(|extent| self.bindings.evaluate(extent).unwrap_or(0) as usize).collect();
            return Ok(Tensor::from_numbers(ty.dtype, shape, [])?.into());
        };
        let (joined, shapes) =
            (usize::from(ty.rank() > 0 && ty.rank() == first.len()), values.iter().map(|it| it.form().1));
        if let Some(other) = shapes.clone().find(|shape| shape[joined..] != first[joined..]) {
            let message = format!("trips give the shapes {first:?} and {other:?}, which cannot be stacked");
            return Err(self.surprise(site, message, None, &[]));
        }
        let rows = shapes.map(|shape| shape[..joined].iter().product::<usize>()).sum();
        Ok(self.device.stack(dtype, [&[rows], &first[joined..]].concat(), values)?)
    }

    fn read(&mut self, slot: usize) -> Result<Tensor> {
        self.device.read(filled(&self.slots, slot))
    }

    /// The value of an i64 or a bool.
    fn integer(&mut self, slot: usize) -> Result<i64> {
        Ok(self.read(slot)?.get(0).to_i128() as i64)
    }

    fn copies(&self, slots: &[usize]) -> Vec<D::Value> {
        slots.iter().map(|&slot| filled(&self.slots, slot).clone()).collect()
    }
}

fn filled<T>(slots: &[Option<T>], slot: usize) -> &T {
    slots[slot].as_ref().expect("a value is computed in a scope around all its users")
}

impl Site {
    fn says(&self, message: String) -> Error {
        Error(self.origin.as_ref().map_or_else(|| message.clone(), |origin| format!("node `{origin}`: {message}")))
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Halt {
        Halt::Failed(error)
    }
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Error {
        match halt {
            Halt::Failed(error) => error,
            Halt::Surprised(surprise) => surprise.error,
            Halt::Interrupted => Error("the run was interrupted".into()),
        }
    }
}
