//! The state of one compilation.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_ir::{Contents, Expr, Graph, Loop, Named, Program, Schedules, Tensor, Type, Value};

use crate::code::{Body, Place, with_stack};
use crate::eval::Trace;
use crate::guards::Guards;
use crate::library::{OperatorId, ParameterId};
use crate::memory::Memory;
use crate::staging::Staging;
use crate::stop::{Fault, Outcome, Stop};
use crate::unguarded::Regime;
use crate::{Datum, Error, Library};

/// Finds the data of a weight that the text IR names, given the type that it should have.
pub type Weights<'a> = &'a dyn Fn(&str, &Type) -> tenon_ir::Result<Tensor>;

/// A value's type and known contents.
pub(crate) type Typing = (Type, Option<Contents>);

/// An operator with its attributes, and what is known of its operands.
type OperatorUse = (Arc<Named>, Vec<Typing>);

/// Evaluation steps allowed for one rule at one op, or for typing one op; and how many more for each value of the graph.
const FUEL: u64 = 10_000_000;
const FUEL_PER_VALUE: u64 = 500;

/// Runs a library's code on a graph.
pub struct Session<'l> {
    /// The graph at hand.
    pub graph: Graph,
    /// While instances are built for a check, gives a number below the one that it is given.
    pub chance: Option<&'l dyn Fn(usize) -> usize>,
    pub(crate) regime: Regime,
    /// What definitions have assumed so far.
    pub(crate) guards: Guards,
    pub(crate) trace: Option<Trace>,
    pub(crate) staging: Staging,
    pub(crate) library: &'l Library,
    pub(crate) schedules: &'l dyn Schedules,
    pub(crate) parameters: Vec<Option<Datum>>,
    /// The results of each use of an operator so far, and whether its definition gives them as a list.
    pub(crate) typings: FxHashMap<OperatorUse, (Vec<Typing>, bool)>,
    pub(crate) memory: Memory,
    /// The kind of region that the graph at hand is.
    pub(crate) region: &'static str,
    pub(crate) weights: Option<Weights<'l>>,
    /// The variables of all active calls. The innermost call's start at `base`.
    pub(crate) stack: Vec<Datum>,
    pub(crate) base: usize,
    pub(crate) depth: usize,
    pub(crate) fact_depth: usize,
    /// Whether an operator's definition is running, which may know only its operands' types and contents.
    pub(crate) defining: bool,
    /// Whether the schedule of a statement of the text IR is being read.
    pub(crate) is_stored_schedule: bool,
    /// Whether a pattern is an operand's type, in which extents that may be equal are assumed to be.
    pub(crate) assuming: bool,
    pub(crate) next_loop: u64,
    /// The names of the core ops that rules have asked for, so that asking again allocates nothing.
    pub(crate) core_names: Vec<Arc<str>>,
    last_shape: (Arc<[Expr]>, Datum),
    nesting: usize,
    fuel: u64,
}

impl<'l> Session<'l> {
    /// A session with an empty graph.
    pub fn new(library: &'l Library, settings: &[(ParameterId, Datum)], schedules: &'l dyn Schedules) -> Session<'l> {
        let mut parameters = vec![None; library.parameters.len()];
        settings.iter().for_each(|(id, value)| parameters[id.0] = Some(value.clone()));
        Session {
            graph: Graph::default(),
            chance: None,
            regime: Regime::default(),
            guards: Guards::default(),
            trace: None,
            staging: Staging::default(),
            library,
            schedules,
            parameters,
            typings: FxHashMap::default(),
            memory: Memory::default(),
            region: "program",
            weights: None,
            stack: Vec::new(),
            base: 0,
            depth: 0,
            fact_depth: 0,
            defining: false,
            is_stored_schedule: false,
            assuming: false,
            next_loop: Loop::FIRST_FREE,
            core_names: Vec::new(),
            last_shape: (Arc::default(), Datum::List(Arc::default())),
            nesting: 0,
            fuel: FUEL,
        }
    }

    /// The library that it runs.
    pub fn library(&self) -> &'l Library {
        self.library
    }

    /// Drafts and types the use of an operator by a node of a model, and returns its results. A list among the operands
    /// or results is a sequence.
    pub fn call(
        &mut self,
        node: &Arc<str>,
        operator: OperatorId,
        operands: &[Datum],
        attributes: Vec<(&str, Datum)>,
    ) -> Result<Vec<Datum>, Error> {
        self.refuel();
        let outer = std::mem::replace(&mut self.staging.node, node.clone());
        let call = || {
            let signature = self.library.signature(operator.0)?;
            let position =
                |name| signature.attribute(name).ok_or_else(|| Stop::failed(signature.no_such_attribute(name)));
            let given =
                attributes.into_iter().map(|(name, value)| Ok((position(name)?, value))).collect::<Outcome<_>>()?;
            let results = self.draft_named(operator.0, operands, given).inspect_err(|stop| {
                if let Stop::Failed(fault) | Stop::Refused(fault) = stop
                    && !fault.shown
                {
                    self.diagnose(operands, fault.sure);
                }
            })?;
            let results = results.list().unwrap_or(std::slice::from_ref(&results));
            results.iter().map(|result| self.with_short_extents(result)).collect::<Outcome<_>>()
        };
        let results = call();
        self.staging.node = outer;
        let context =
            || format!("node `{node}` ({})", self.library.operators[operator.0].name.split('\'').next().unwrap_or(""));
        results.map_err(|stop| self.report(stop.within(context)))
    }

    /// Makes a program of the graph and guards built so far, and starts afresh.
    pub fn finish(&mut self, input_names: Vec<String>, output_names: Vec<String>) -> Program {
        // A remembered typing would not assume its guards again.
        self.typings.clear();
        let Staging { anchors, hopes, .. } = std::mem::take(&mut self.staging);
        anchors.into_iter().for_each(|anchor| self.graph.add_output(anchor));
        Program {
            graph: std::mem::take(&mut self.graph),
            input_names,
            output_names,
            guards: std::mem::take(&mut self.guards).list,
            hopes,
            ..Program::default()
        }
    }

    /// Does some work with a program's graph as the one at hand.
    pub(crate) fn on_program<T>(
        &mut self,
        program: &mut Program,
        work: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Result<T, Error> {
        let mut regime = if program.is_unguarded { Regime::Sealed } else { Regime::Guarded };
        let mut exchange = |session: &mut Self| {
            std::mem::swap(&mut session.regime, &mut regime);
            std::mem::swap(&mut session.graph, &mut program.graph);
            program.guards = std::mem::replace(&mut session.guards, std::mem::take(&mut program.guards).into()).list;
        };
        exchange(self);
        let outcome = work(self);
        exchange(self);
        outcome.map_err(|stop| self.report(stop))
    }

    /// The value of a parameter.
    pub fn parameter(&mut self, parameter: ParameterId) -> Result<Datum, Error> {
        self.parameter_value(parameter.0).map_err(|stop| self.report(stop))
    }

    pub(crate) fn parameter_value(&mut self, id: usize) -> Outcome<Datum> {
        if let Some(value) = &self.parameters[id] {
            return Ok(value.clone());
        }
        let value = self.run(&self.library.parameters[id].default, &[])?;
        // The value outlives this graph, so it must not hold a part of it.
        value.to_attribute(&Graph::default()).ok().ok_or_else(|| value.mismatch("a plain value for a parameter"))?;
        Ok(self.parameters[id].insert(value).clone())
    }

    /// Runs code in a new frame whose first slots hold the arguments.
    pub(crate) fn run(&mut self, body: &Body, arguments: &[Datum]) -> Outcome<Datum> {
        self.in_frame(body.slots, arguments, |session| session.eval(&body.code))
    }

    pub(crate) fn in_frame<T>(
        &mut self,
        slots: usize,
        arguments: &[Datum],
        work: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        const MAX_DEPTH: usize = 4096;
        if self.depth >= MAX_DEPTH {
            return Err(Stop::failed(format!("calls are nested more than {MAX_DEPTH} deep")));
        }
        let caller = std::mem::replace(&mut self.base, self.stack.len());
        self.stack.extend_from_slice(arguments);
        self.stack.resize(self.base + slots, Datum::None);
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        self.stack.truncate(self.base);
        self.base = caller;
        result
    }

    /// Runs one level of a recursive walk.
    #[inline]
    pub(crate) fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.nesting += 1;
        let result = with_stack(self.nesting, || work(self));
        self.nesting -= 1;
        result
    }

    /// A value's shape as a list. Rules mostly ask for the same few in a row, so the last is kept.
    pub(crate) fn shape_of(&mut self, value: Value) -> Datum {
        let shape = &self.graph.ty(value).shape;
        if self.last_shape.0 != *shape {
            self.last_shape = (shape.clone(), shape.iter().cloned().collect());
        }
        self.last_shape.1.clone()
    }

    pub(crate) fn set(&mut self, slot: usize, value: Datum) {
        self.stack[self.base + slot] = value;
    }

    pub(crate) fn refuel(&mut self) {
        self.fuel = FUEL + FUEL_PER_VALUE * u64::from(self.graph.next_value().as_u32());
    }

    pub(crate) fn burn(&mut self, steps: usize) -> Outcome<()> {
        self.fuel = self
            .fuel
            .checked_sub(steps as u64)
            .ok_or_else(|| Stop::failed("this ran out of fuel: it takes too many steps"))?;
        Ok(())
    }

    /// Gives a fault its place: the innermost one, except that a user's file is preferred to a stock one.
    #[cold]
    pub(crate) fn locate(&self, mut stop: Stop, place: Place) -> Stop {
        let is_stock = |place: Place| self.library.stock.get(place.file) == Some(&true);
        if let Stop::Failed(fault) | Stop::Refused(fault) = &mut stop
            && !fault.shown
            && fault.place.is_none_or(|inner| is_stock(inner) && !is_stock(place))
        {
            fault.place = Some(place);
        }
        stop
    }

    pub(crate) fn report(&self, stop: Stop) -> Error {
        let (Stop::Failed(fault) | Stop::Refused(fault)) = stop else {
            unreachable!("the outermost fact takes every deferral")
        };
        match *fault {
            Fault { message, place: Some(place), .. } => {
                self.library.sources[place.file].error(place.span, message).into()
            }
            Fault { message, place: None, .. } => Error(message),
        }
    }
}
