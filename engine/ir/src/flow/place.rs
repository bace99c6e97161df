//! Decides in which loop or branch each op runs: as late as all its users allow, but in no loop that it does not
//! vary with.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Action, Definition, Graph, Op, OpKind, Result, Value, bail, ensure};

/// How deeply scopes may nest. A loop that only feeds another lies inside that one's prologue.
const MAX_DEPTH: usize = 512;

/// The ops of the whole program, a branch, a loop's body, or the prologue that runs before its first trip.
#[derive(Default)]
pub struct Scope {
    /// In the order that they run.
    pub ops: Vec<Op>,
    /// Whether it may run more than once.
    pub repeats: bool,
    parent: usize,
    depth: usize,
    /// For a body, the op that enters it.
    enter: Option<Op>,
}

/// Where every op of a graph runs.
pub struct Placement {
    /// The program's is first.
    pub scopes: Vec<Scope>,
    /// The prologue and body of each `leave`, and the branches of each `choose`.
    pub inner: FxHashMap<Op, [usize; 2]>,
}

/// The ops that each needs first: the definers of its operands, by position, and of the symbols that it mentions.
type Needs = SecondaryMap<Op, SmallVec<[(Op, Option<usize>); 4]>>;

impl Placement {
    /// The roots are computed in the order given.
    pub fn new(graph: &Graph, roots: &[Value]) -> Result<Placement> {
        let roots: Vec<Op> = roots.iter().filter_map(|&root| graph.defining_op(root)).collect();
        let (order, needs) = sort(graph, &roots)?;
        let loops = open_loops(graph, &order, &needs)?;
        let mut placement = Placement { scopes: vec![Scope::default()], inner: FxHashMap::default() };
        let (mut wanted, mut stored) = (SecondaryMap::<Op, Option<usize>>::new(), Vec::new());
        roots.iter().for_each(|&root| wanted[root] = Some(0));
        for &op in order.iter().rev() {
            let mut here = wanted[op].expect("a root or an earlier op needs it");
            if is_stored(graph, op) {
                stored.push(op);
                here = 0;
            } else if let Some(Action::Enter(_)) = action(graph, op) {
                ensure!(placement.scopes[here].enter == Some(op), "a value of a loop is used outside it");
                here = placement.scopes[placement.scopes[here].parent].parent;
            } else {
                if placement.scopes[here].enter.is_some_and(|enter| !loops[op].contains(&enter)) {
                    here = placement.scopes[here].parent;
                }
                placement.scopes[here].ops.push(op);
            }
            let inner = placement.open(graph, op, here)?;
            for &(needed, position) in &needs[op] {
                let scope = match (action(graph, op), position) {
                    (Some(Action::Leave), Some(_)) => inner[1],
                    (Some(Action::Choose(first)), Some(position @ 1..)) => inner[usize::from(position > first)],
                    _ => here,
                };
                wanted[needed] = Some(wanted[needed].map_or(scope, |other| placement.around_both(scope, other)));
            }
        }
        placement.scopes[0].ops.extend(stored);
        placement.scopes.iter_mut().for_each(|scope| scope.ops.reverse());
        Ok(placement)
    }

    /// Adds the scopes inside an op, if it has any.
    fn open(&mut self, graph: &Graph, op: Op, here: usize) -> Result<[usize; 2]> {
        let inner = match action(graph, op) {
            Some(Action::Choose(_)) => [self.add(here, None), self.add(here, None)],
            Some(Action::Leave) => {
                let prologue = self.add(here, None);
                [prologue, self.add(prologue, Some(enter_of(graph, op)?))]
            }
            _ => return Ok([here; 2]),
        };
        ensure!(self.scopes[here].depth < MAX_DEPTH, "loops and branches are nested more than {MAX_DEPTH} deep");
        self.inner.insert(op, inner);
        Ok(inner)
    }

    fn add(&mut self, parent: usize, enter: Option<Op>) -> usize {
        let (depth, repeats) = (self.scopes[parent].depth + 1, self.scopes[parent].repeats || enter.is_some());
        self.scopes.push(Scope { ops: Vec::new(), repeats, parent, depth, enter });
        self.scopes.len() - 1
    }

    /// The innermost scope that holds two others. A scope's number is greater than its parent's.
    fn around_both(&self, mut a: usize, mut b: usize) -> usize {
        while a != b {
            (a, b) = (self.scopes[a.max(b)].parent, a.min(b));
        }
        a
    }
}

/// The op that enters the loop which another leaves.
pub fn enter_of(graph: &Graph, leave: Op) -> Result<Op> {
    match graph.definition(graph.op(leave).operands[0]) {
        Definition::Result(enter, 0) if matches!(action(graph, enter), Some(Action::Enter(_))) => {
            let states = graph.op(enter).results.len() - 1;
            ensure!(states <= graph.op(leave).results.len(), "`leave` must give every state of its loop");
            Ok(enter)
        }
        _ => bail!("the first operand of `leave` must be the first result of an `enter`"),
    }
}

fn action(graph: &Graph, op: Op) -> Option<Action> {
    Some(graph.op(op).kind.control()?.action)
}

/// Such ops cost nothing to run, and go first so that a global is in the same segment as what it reads.
fn is_stored(graph: &Graph, op: Op) -> bool {
    match &graph.op(op).kind {
        OpKind::Literal(_, contents) => contents.iter().all(|element| element.as_number().is_some()),
        other => matches!(other, OpKind::Constant(_) | OpKind::Global(_)),
    }
}

/// The ops that some roots need, each after all that it needs.
fn sort(graph: &Graph, roots: &[Op]) -> Result<(Vec<Op>, Needs)> {
    let definers: FxHashMap<_, _> =
        graph.controls().flat_map(|(op, control)| control.defines.iter().map(move |symbol| (symbol, op))).collect();
    let (mut order, mut needs, mut entered, mut done) = (Vec::new(), Needs::new(), EntitySet::new(), EntitySet::new());
    let mut stack: Vec<(Op, bool)> = roots.iter().rev().map(|&root| (root, false)).collect();
    while let Some((op, finished)) = stack.pop() {
        if finished {
            done.insert(op);
            order.push(op);
        } else if entered.insert(op) {
            let definers = graph.symbols_of(op).into_iter().filter_map(|symbol| definers.get(&symbol).copied());
            needs[op].extend(definers.filter(|&definer| definer != op).map(|definer| (definer, None)));
            for (position, &operand) in graph.op(op).operands.iter().enumerate() {
                needs[op].extend(graph.defining_op(operand).map(|definer| (definer, Some(position))));
            }
            stack.push((op, true));
            stack.extend(needs[op].iter().rev().map(|&(needed, _)| (needed, false)));
        } else {
            ensure!(done.contains(op), "the value of a symbol depends on itself");
        }
    }
    Ok((order, needs))
}

/// For each op, the `enter` of every loop that it varies with.
fn open_loops(graph: &Graph, order: &[Op], needs: &Needs) -> Result<SecondaryMap<Op, Vec<Op>>> {
    let mut loops = SecondaryMap::<Op, Vec<Op>>::new();
    for &op in order {
        let mut open: Vec<Op> = needs[op].iter().flat_map(|&(needed, _)| &loops[needed]).copied().collect();
        match action(graph, op) {
            Some(Action::Enter(_)) => open.push(op),
            Some(Action::Leave) => enter_of(graph, op).map(|enter| open.retain(|&other| other != enter))?,
            _ => {}
        }
        open.sort_unstable();
        open.dedup();
        ensure!(open.len() < MAX_DEPTH, "loops are nested more than {MAX_DEPTH} deep");
        loops[op] = open;
    }
    Ok(loops)
}
