//! Applies rules to a graph and to the regions inside it. This is the only code that edits a program.

use std::collections::{BTreeMap, VecDeque};

use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Graph, Op, OpKind, Program, Region, Touch, Value, bail, ensure};
use tenon_syntax::ast::Scope;

use crate::eval::Trace;
use crate::library::RuleId;
use crate::memory::{Memory, Watcher};
use crate::stop::{Outcome, Stop};
use crate::{Datum, Error, Library, Miss, Oversight, Session};

/// A step may make this many rewrites, and this many more for each op that it starts with.
const REWRITES: usize = 2000;
const REWRITES_PER_OP: usize = 100;

/// An op with many operands becomes many ops, and counts as one more for each so many.
const OPERANDS_PER_OP: usize = 16;

/// How deeply regions may be nested. A rule that wraps its own result would go on for ever.
const MAX_NESTING: usize = 64;

/// How many of the last rewrites are searched for the rules that cycle.
const CYCLE_WINDOW: usize = 200;

/// When a step's rewrites take effect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// Each at once, operands before users, until no rule matches.
    #[default]
    Worklist,
    /// All together, after every op has been tried once on the unchanged graph.
    Snapshot,
}

/// How many times each rule fired. Equal regions are rewritten once, and count once.
pub type Firings = BTreeMap<RuleId, usize>;

/// A rule that matched, with the values that it replaces.
struct Match {
    rule: RuleId,
    root: Op,
    edits: Vec<(Value, Value)>,
}

/// The rules of one scope by the name of the op at their root, each list in order of priority.
#[derive(Default)]
struct Index<'l> {
    by_root: FxHashMap<&'l str, Vec<RuleId>>,
    anywhere: Vec<RuleId>,
}

/// What a region became, and which of its operands it still reads; `None` if it stayed as it was.
type Rewritten = Option<(Region, Vec<usize>)>;

struct Driver<'s, 'l, 'o> {
    session: &'s mut Session<'l>,
    mode: Mode,
    oversight: &'s mut Oversight<'o>,
    /// Those of the explained rule in the graph at hand.
    misses: BTreeMap<Op, Miss>,
    /// Each rule that has fired, in order.
    fired: Vec<RuleId>,
    /// How many regions are around the graph at hand.
    nesting: usize,
    regions: FxHashMap<(&'static str, Region), Rewritten>,
}

/// The rules for the program and its globals, for dispatches, and for tiles.
type Indexes<'l> = [Index<'l>; 3];

impl Session<'_> {
    /// Applies rules to a program. Where several match at one op, the first in the list wins.
    ///
    /// Facts are remembered from one call to the next, so a session must rewrite only one program.
    pub fn rewrite(
        &mut self,
        program: &mut Program,
        rules: &[RuleId],
        mode: Mode,
        oversight: &mut Oversight,
    ) -> Result<Firings, Error> {
        let indexes = [Scope::Graph, Scope::Dispatch, Scope::Tiles].map(|scope| Index::new(self.library, rules, scope));
        self.on_program(program, |session| {
            let (fired, regions, misses) = Default::default();
            let mut driver = Driver { session, mode, oversight, fired, nesting: 0, regions, misses };
            driver.graph(&indexes, 0)?;
            let measures = !driver.session.staging.anchors.is_empty();
            ensure!(!measures, "a rule cannot take an extent from data: only a model's operators can");
            let mut firings = Firings::new();
            driver.fired.iter().for_each(|&rule| *firings.entry(rule).or_default() += 1);
            Ok(firings)
        })
    }

    /// How far a rule's search gets at the outputs of a program, as a miss counts it.
    pub fn progress(&mut self, program: &mut Program, rule: RuleId) -> Result<usize, Error> {
        self.on_program(program, |session| {
            session.trace = Some(Trace::new(false));
            let outputs = session.graph.outputs().to_vec();
            let outcome = outputs.into_iter().try_for_each(|output| session.try_rule(rule, output).map(drop));
            let progress = session.trace.take().map_or(0, |trace| trace.miss.progress);
            outcome.map(|()| progress)
        })
    }
}

impl<'l> Index<'l> {
    fn new(library: &'l Library, rules: &[RuleId], scope: Scope) -> Index<'l> {
        let mut index = Index::default();
        for &id in rules.iter().filter(|id| [scope, Scope::Any].contains(&library.rules[id.0].scope)) {
            match &library.rules[id.0].roots {
                Some(roots) => roots
                    .iter()
                    .for_each(|root| index.by_root.entry(root).or_insert_with(|| index.anywhere.clone()).push(id)),
                None => index.by_root.values_mut().chain([&mut index.anywhere]).for_each(|list| list.push(id)),
            }
        }
        index
    }

    fn is_empty(&self) -> bool {
        self.by_root.is_empty() && self.anywhere.is_empty()
    }
}

impl Driver<'_, '_, '_> {
    /// Rewrites the session's graph and then its regions. Returns whether anything changed.
    fn graph(&mut self, indexes: &Indexes, scope: usize) -> Outcome<bool> {
        let mut changed = match self.mode {
            _ if indexes[scope].is_empty() => false,
            Mode::Worklist => self.worklist(&indexes[scope])?,
            Mode::Snapshot => self.snapshot(&indexes[scope])?,
        };
        let misses = std::mem::take(&mut self.misses).into_iter().filter(|(op, _)| self.session.graph.is_live(*op));
        self.oversight.misses.extend(misses.map(|(_, miss)| miss));
        for op in self.session.graph.regions() {
            if self.oversight.is_spent() || !self.oversight.allows(self.session.graph.op(op).origin.as_ref()) {
                continue;
            }
            // A region is selected as a whole, since equal ones share their ops.
            let (kind, selects) = (self.session.graph.op(op).kind.clone(), self.oversight.selects.take());
            let rewritten = self.region(indexes, &kind);
            self.oversight.selects = selects;
            let Some((region, kept)) = rewritten? else { continue };
            let graph = &mut self.session.graph;
            let operands: Vec<Value> = kept.iter().map(|&position| graph.op(op).operands[position]).collect();
            let new = graph.region_op(kind.with_region(region), &operands);
            for (old, new) in graph.op(op).results.clone().into_iter().zip(graph.op(new).results.clone()) {
                if graph.use_count(old) > 0 {
                    graph.replace(old, new, &mut Vec::new());
                }
            }
            (self.session.memory, changed) = (Memory::default(), true);
        }
        Ok(changed)
    }

    fn region(&mut self, indexes: &Indexes, kind: &OpKind) -> Outcome<Rewritten> {
        let (name, scope, region) = match kind {
            OpKind::Global(region) => ("global", 0, region),
            OpKind::Dispatch(region) => ("dispatch", 1, region),
            OpKind::Tiles(tiles) => ("tiles", 2, &tiles.body),
            _ => return Ok(None),
        };
        if indexes[scope..].iter().all(Index::is_empty) {
            return Ok(None);
        }
        let key = (name, region.clone());
        if let Some(known) = self.regions.get(&key) {
            return Ok(known.clone());
        }
        if self.nesting == MAX_NESTING {
            ensure!(self.fired.len() >= MAX_NESTING / 2, "regions are nested more than {MAX_NESTING} deep");
            return Err(self.cycle(&format!("regions are nested more than {MAX_NESTING} deep"), MAX_NESTING / 2));
        }
        let outer = std::mem::replace(&mut self.session.graph, Graph::clone(region));
        let outer_name = std::mem::replace(&mut self.session.region, name);
        let outer_memory = std::mem::take(&mut self.session.memory);
        self.nesting += 1;
        let changed = self.graph(indexes, scope);
        self.nesting -= 1;
        (self.session.region, self.session.memory) = (outer_name, outer_memory);
        let body = std::mem::replace(&mut self.session.graph, outer);
        Ok(self.regions.entry(key).or_insert(changed?.then(|| body.seal())).clone())
    }

    fn worklist(&mut self, index: &Index) -> Outcome<bool> {
        let mut queue = VecDeque::from(self.session.graph.order());
        let mut queued = EntitySet::new();
        queued.extend(queue.iter().copied());
        let ops: usize = queue.iter().map(|&op| 1 + self.session.graph.op(op).operands.len() / OPERANDS_PER_OP).sum();
        let (limit, before, mut touched) = (REWRITES + REWRITES_PER_OP * ops, self.fired.len(), Vec::new());
        while let Some(op) = queue.pop_front() {
            queued.remove(op);
            self.session.memory.asker = Some(Watcher::Root(op));
            let Some(found) = self.attempt(index, op)? else { continue };
            if !self.admits(&found) {
                break;
            }
            if self.fired.len() - before == limit {
                return Err(self.cycle(&format!("out of fuel after {limit} rewrites"), CYCLE_WINDOW));
            }
            let born = self.commit(&found, &mut touched)?;
            self.session.graph.settle(found.edits.iter().map(|(old, _)| *old));
            // New ops go first, so that a value is in its final form before its users are tried.
            born.into_iter().rev().filter(|&op| queued.insert(op)).for_each(|op| queue.push_front(op));
            let mut wake = |op| queue.extend(queued.insert(op).then_some(op));
            wake(op);
            self.session.memory.invalidate(&touched, &mut wake);
            for touch in touched.drain(..) {
                if let Touch::Operands(value) = touch {
                    self.session.graph.defining_op(value).into_iter().for_each(&mut wake);
                }
            }
        }
        Ok(self.fired.len() > before)
    }

    fn snapshot(&mut self, index: &Index) -> Outcome<bool> {
        // Nothing changes until the end, and then everything is forgotten, so no one needs to watch.
        self.session.memory.asker = None;
        let mut found = Vec::new();
        for op in self.session.graph.order() {
            found.extend(self.attempt(index, op)?);
        }
        let mut replaced = FxHashSet::default();
        for found in &found {
            // Of two matches that replace one value, the earlier wins.
            if found.edits.iter().all(|(old, _)| !replaced.contains(old)) && self.admits(found) {
                replaced.extend(found.edits.iter().map(|(old, _)| *old));
                self.commit(found, &mut Vec::new())?;
            }
        }
        self.session.graph.settle(replaced);
        self.session.memory = Memory::default();
        Ok(!found.is_empty())
    }

    /// The first rule that matches at an op and would change something.
    fn attempt(&mut self, index: &Index, root: Op) -> Outcome<Option<Match>> {
        let graph = &self.session.graph;
        if !graph.is_live(root) || self.oversight.is_spent() {
            return Ok(None);
        }
        let rules = index.by_root.get(graph.op(root).kind.name()).unwrap_or(&index.anywhere);
        let mut found = None;
        if self.oversight.allows(graph.op(root).origin.as_ref()) {
            found = rules.iter().find_map(|&rule| self.match_at(rule, root).transpose()).transpose()?;
            let graph = &self.session.graph;
            let is_selected = |old| graph.producer(old).is_none_or(|op| self.oversight.allows(op.origin.as_ref()));
            found = found.filter(|found| found.edits.iter().all(|(old, _)| is_selected(*old)));
        }
        if let Some(rule) = self.oversight.watch.explains.filter(|rule| rules.contains(rule)) {
            self.note_miss(rule, root, found.as_ref().map(|found| found.rule))?;
        }
        Ok(found)
    }

    fn match_at(&mut self, rule: RuleId, root: Op) -> Outcome<Option<Match>> {
        for position in 0..self.session.graph.op(root).results.len() {
            let subject = self.session.graph.op(root).results[position];
            let edits = self.session.try_rule(rule, subject).map_err(|stop| self.blame(stop, rule, root))?;
            if !edits.is_empty() {
                return Ok(Some(Match { rule, root, edits }));
            }
        }
        Ok(None)
    }

    /// Tries the explained rule again, to learn why it is not the `winner`.
    fn note_miss(&mut self, rule: RuleId, root: Op, winner: Option<RuleId>) -> Outcome<()> {
        self.misses.remove(&root);
        if winner == Some(rule) {
            return Ok(());
        }
        self.session.trace = Some(Trace::new(true));
        let (matched, trace) = (self.match_at(rule, root), self.session.trace.take());
        let node = self.session.graph.op(root).origin.clone();
        if matched?.is_none() {
            self.misses.extend(trace.map(|trace| (root, Miss { node, ..trace.miss })));
            return Ok(());
        }
        let whole = |cause: String| Miss { node, progress: usize::MAX, cause, details: Vec::new() };
        match winner.map(|winner| self.session.library.rule_name(winner)) {
            Some(winner) => self.oversight.misses.push(whole(format!("it matches, but `{winner}` comes first"))),
            None => _ = self.misses.insert(root, whole("it matches, but the step does not select the node".into())),
        }
        Ok(())
    }

    fn admits(&mut self, found: &Match) -> bool {
        self.oversight.admits(found.rule, self.session.graph.op(found.root).origin.as_ref())
    }

    fn commit(&mut self, found: &Match, touched: &mut Vec<Touch>) -> Outcome<Vec<Op>> {
        self.fired.push(found.rule);
        let mut born = Vec::new();
        for &(old, new) in &found.edits {
            if self.session.graph.would_cycle(old, new) {
                return Err(self.blame(
                    Stop::failed("the replacement depends on a user of the value that it replaces"),
                    found.rule,
                    found.root,
                ));
            }
            born.extend(self.session.graph.replace(old, new, touched));
        }
        Ok(born)
    }

    fn blame(&self, stop: Stop, rule: RuleId, root: Op) -> Stop {
        let rule = &self.session.library.rules[rule.0];
        self.session.locate(stop, rule.place).within(|| match &self.session.graph.op(root).origin {
            Some(origin) => format!("rule `{}`, at node `{origin}`", rule.name),
            None => format!("rule `{}`", rule.name),
        })
    }

    /// Blames the rules of the last so many rewrites.
    fn cycle(&self, symptom: &str, window: usize) -> Stop {
        let library = self.session.library;
        let recent: std::collections::BTreeSet<RuleId> = self.fired.iter().rev().take(window).copied().collect();
        let names: Vec<String> = recent.iter().map(|&rule| format!("`{}`", library.rule_name(rule))).collect();
        let message = format!("{symptom}; these rules keep firing: {}", names.join(", "));
        recent.iter().fold(Stop::failed(message), |stop, rule| self.session.locate(stop, library.rules[rule.0].place))
    }
}

impl Session<'_> {
    /// What a rule would replace at a value: nothing if it does not match.
    fn try_rule(&mut self, rule: RuleId, subject: Value) -> Outcome<Vec<(Value, Value)>> {
        let (rule, mut edits) = (&self.library.rules[rule.0], Vec::new());
        self.refuel();
        self.in_frame(rule.slots, &[], |session| {
            session.matches(&rule.pattern, &subject.into(), &mut |session| {
                session.solve_rule(&rule.clauses, &mut |session| {
                    let place = rule.replacement.place;
                    let replacement = match session.eval(&rule.replacement) {
                        Err(Stop::Refused(fault)) => {
                            return session.miss_at(place, || format!("refused: {}", fault.message));
                        }
                        replacement => replacement?,
                    };
                    edits = session.edits(subject, replacement).map_err(|stop| session.locate(stop, place))?;
                    Ok(!edits.is_empty() || session.miss_at(place, || "this would change nothing".into())?)
                })
            })
        })?;
        Ok(edits)
    }

    /// Checks a replacement, and leaves out whatever in it would change nothing.
    fn edits(&self, subject: Value, replacement: Datum) -> Outcome<Vec<(Value, Value)>> {
        let graph = &self.graph;
        let mut edits = match &replacement {
            Datum::Tensor(new) => vec![(subject, *new)],
            Datum::Edit(edits) => edits.to_vec(),
            Datum::List(_) => {
                return self.edits(
                    subject,
                    crate::builtins::edit(
                        graph.producer(subject).map_or(&[], |op| &op.results),
                        &replacement.tensors()?,
                    )?,
                );
            }
            other => bail!("a rule must give a tensor, but this gives {other}"),
        };
        let mut replaced = FxHashSet::default();
        for &(old, new) in &edits {
            ensure!(
                graph.ty(old) == graph.ty(new),
                "the replacement is {}, but the value that it replaces is {}",
                graph.ty(new),
                graph.ty(old)
            );
            ensure!(edits.len() == 1 || replaced.insert(old), "one value is replaced twice");
        }
        let is_copy = |old: Value, new: Value| match (graph.producer(old), graph.producer(new)) {
            (Some(a), Some(b)) => {
                graph.use_count(new) == 0 && a.operands == b.operands && a.kind == b.kind && a.results.len() == 1
            }
            _ => false,
        };
        edits.retain(|&(old, new)| old != new && graph.use_count(old) > 0 && !is_copy(old, new));
        Ok(edits)
    }
}
