//! A program as the host runs it: straight-line segments, which are a target's to run, and the control between them.

mod place;
mod run;

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use run::{Context, Device, Halt, Surprise};

use crate::{Action, Control, Expr, Graph, Guard, Op, Program, Result, Type, Value};
use place::{Placement, enter_of};

/// Ops with no control among them. All their extents are known before the first runs.
#[derive(Debug, Clone)]
pub struct Segment {
    /// In the order that they run.
    pub ops: Vec<Op>,
    /// What they read from elsewhere.
    pub inputs: Vec<Value>,
    /// What is read elsewhere.
    pub outputs: Vec<Value>,
}

/// A loop whose body is one segment, which neither ends the loop nor changes a shape.
#[derive(Debug)]
pub struct Recurrence {
    /// The segment's number.
    pub segment: usize,
    /// What each of its inputs is.
    pub feeds: Vec<Feed>,
    /// Which of its outputs are the last states.
    pub states: Vec<usize>,
    /// Which are stacked.
    pub stacked: Vec<usize>,
}

/// An input of a [`Recurrence`].
#[derive(Debug, Clone, Copy)]
pub enum Feed {
    /// The same for every trip.
    Invariant,
    /// The trip's number.
    Trip,
    /// After the first trip, this output of the one before.
    Output(usize),
}

/// The control of a program. It numbers the values that pass between steps, starting with the inputs.
#[derive(Debug, Default)]
pub struct Flow {
    /// None if the program is one segment, from its inputs to its outputs.
    steps: Vec<Step>,
    slots: usize,
    outputs: Vec<usize>,
    /// For each step, the slots that no later one needs.
    spent: Vec<Vec<usize>>,
    /// The symbols that data decides once in a run.
    settled: FxHashSet<Arc<str>>,
}

#[derive(Debug)]
enum Step {
    /// It is told only of the symbols that it mentions, so that its plan outlasts changes to the others.
    Segment {
        number: usize,
        inputs: Vec<usize>,
        outputs: Vec<usize>,
        symbols: Vec<Arc<str>>,
    },
    Simple(Site),
    Choice {
        site: Site,
        branches: [Vec<Step>; 2],
    },
    Loop {
        enter: Box<Site>,
        prologue: Vec<Step>,
        body: Vec<Step>,
        leave: Site,
        recurrence: Option<Box<Recurrence>>,
    },
}

/// A control op.
#[derive(Debug)]
struct Site {
    control: Arc<Control>,
    operands: Vec<usize>,
    results: Vec<usize>,
    /// Those that mention a symbol which it defines.
    guards: Vec<Guard>,
    origin: Option<Arc<str>>,
}

impl Flow {
    /// Splits a program into segments and the control between them.
    pub fn new(program: &Program) -> Result<(Flow, Vec<Segment>)> {
        let (graph, (outputs, anchors)) = (&program.graph, program.outputs_and_anchors());
        if graph.controls().next().is_none() {
            return Ok((Flow::default(), vec![Segment { outputs: outputs.into(), ..Segment::whole(graph) }]));
        }
        let placement = Placement::new(graph, &[anchors, outputs].concat())?;
        let (slots, segments, flow) = Default::default();
        let mut guards = FxHashMap::<_, Vec<_>>::default();
        for guard in &program.guards {
            guard.symbols().into_iter().for_each(|symbol| guards.entry(symbol.name).or_default().push(guard));
        }
        let mut builder =
            Builder { program, placement: &placement, guards, slots, segments, flow, last_uses: Vec::new(), now: 0 };
        builder.slots(graph.inputs());
        let (steps, outputs) = (builder.steps(0)?, builder.slots(outputs));
        let mut spent = vec![Vec::new(); steps.len() + 1];
        builder.last_uses.iter().enumerate().for_each(|(slot, &step)| spent[step].push(slot));
        Ok((Flow { steps, outputs, spent, slots: builder.slots.len(), ..builder.flow }, builder.segments))
    }
}

impl Segment {
    /// All of a graph that has no control.
    pub fn whole(graph: &Graph) -> Segment {
        Segment { ops: graph.order(), inputs: graph.inputs().into(), outputs: graph.outputs().into() }
    }

    fn of(graph: &Graph, ops: &[Op]) -> Segment {
        let (inside, mut seen): (FxHashSet<&Op>, _) = (ops.iter().collect(), FxHashSet::default());
        let enters = |&value: &Value| graph.defining_op(value).is_none_or(|op| !inside.contains(&op));
        let leaves =
            |&value: &Value| graph.is_output(value) || graph.users(value).iter().any(|op| !inside.contains(op));
        let operands = ops.iter().flat_map(|&op| &graph.op(op).operands).copied();
        Segment {
            ops: ops.into(),
            inputs: operands.filter(|value| enters(value) && seen.insert(*value)).collect(),
            outputs: ops.iter().flat_map(|&op| &graph.op(op).results).copied().filter(leaves).collect(),
        }
    }
}

struct Builder<'a> {
    program: &'a Program,
    placement: &'a Placement,
    /// Those that mention each symbol.
    guards: FxHashMap<Arc<str>, Vec<&'a Guard>>,
    slots: FxHashMap<Value, usize>,
    segments: Vec<Segment>,
    flow: Flow,
    /// For each slot, the last of the program's own steps that uses it, however deep inside.
    last_uses: Vec<usize>,
    /// The number of the one being built.
    now: usize,
}

impl Builder<'_> {
    fn steps(&mut self, number: usize) -> Result<Vec<Step>> {
        let (graph, scope) = (&self.program.graph, &self.placement.scopes[number]);
        let is_plain = |op: &Op| graph.op(*op).kind.control().is_none();
        let step = |ops| self.step(ops, scope.repeats).inspect(|_| self.now += usize::from(number == 0));
        scope.ops.chunk_by(|a, b| is_plain(a) && is_plain(b)).map(step).collect()
    }

    /// A control op, or some ops that are not.
    fn step(&mut self, ops: &[Op], repeats: bool) -> Result<Step> {
        let graph = &self.program.graph;
        let Some(control) = graph.op(ops[0]).kind.control() else { return Ok(self.segment(Segment::of(graph, ops))) };
        if !repeats {
            self.flow.settled.extend(control.defines.iter().map(|symbol| symbol.name.clone()));
        }
        let site = self.site(ops[0]);
        let Some(&[first, second]) = self.placement.inner.get(&ops[0]) else { return Ok(Step::Simple(site)) };
        let (first, second) = (self.steps(first)?, self.steps(second)?);
        if control.action != Action::Leave {
            return Ok(Step::Choice { site, branches: [first, second] });
        }
        let enter = Box::new(self.site(enter_of(graph, ops[0])?));
        let recurrence = self.recurrence(&enter, &second, &site).map(Box::new);
        Ok(Step::Loop { enter, prologue: first, body: second, leave: site, recurrence })
    }

    fn recurrence(&self, enter: &Site, body: &[Step], leave: &Site) -> Option<Recurrence> {
        let [Step::Segment { number, inputs, outputs, .. }] = body else { return None };
        let place = |slot: &usize| outputs.iter().position(|it| it == slot);
        let mut states: Vec<usize> =
            leave.operands[2..][..leave.results.len()].iter().map(place).collect::<Option<_>>()?;
        let (stacked, go_on) = (states.split_off(enter.results.len() - 1), &leave.operands[1]);
        let types = states.iter().map(|&output| self.program.graph.ty(self.segments[*number].outputs[output]));
        let is_steady = enter.control.defines.is_empty() && types.eq(&enter.control.types[1..]);
        let rank = |&output: &usize| self.program.graph.ty(self.segments[*number].outputs[output]).rank() + 1;
        let is_steady =
            is_steady && stacked.iter().map(rank).eq(leave.control.types[states.len()..].iter().map(Type::rank));
        let feed = |slot: &usize| match enter.results.iter().position(|it| it == slot) {
            None => Feed::Invariant,
            Some(0) => Feed::Trip,
            Some(state) => Feed::Output(states[state - 1]),
        };
        let feeds = inputs.iter().map(feed).collect();
        (is_steady && place(go_on).is_none() && !enter.results.contains(go_on)).then_some(Recurrence {
            segment: *number,
            feeds,
            states,
            stacked,
        })
    }

    fn segment(&mut self, segment: Segment) -> Step {
        let (inputs, outputs) = (self.slots(&segment.inputs), self.slots(&segment.outputs));
        let graph = &self.program.graph;
        let given = segment.inputs.iter().flat_map(|&input| graph.ty(input).shape.iter()).flat_map(Expr::symbols);
        let mentioned = segment.ops.iter().flat_map(|&op| graph.symbols_of(op)).chain(given);
        let symbols = Vec::from_iter(BTreeSet::from_iter(mentioned.map(|symbol| symbol.name)));
        self.segments.push(segment);
        Step::Segment { number: self.segments.len() - 1, inputs, outputs, symbols }
    }

    fn site(&mut self, op: Op) -> Site {
        let data = self.program.graph.op(op);
        let control = data.kind.control().expect("it is a control op").clone();
        let guards = control.defines.iter().filter_map(|symbol| self.guards.get(&symbol.name)).flatten();
        Site {
            guards: guards.map(|&guard| guard.clone()).collect(),
            operands: self.slots(&data.operands),
            results: self.slots(&data.results),
            origin: data.origin.clone(),
            control,
        }
    }

    fn slots(&mut self, values: &[Value]) -> Vec<usize> {
        let slot = |&value: &Value| {
            let slot = *self.slots.entry(value).or_insert(self.last_uses.len());
            self.last_uses.resize(self.slots.len(), 0);
            self.last_uses[slot] = self.now;
            slot
        };
        values.iter().map(slot).collect()
    }
}
