//! Applies rules to a graph and to the regions inside it. This is the only code that edits a program.

use std::collections::{BTreeMap, VecDeque};

use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Graph, Op, OpKind, Program, Region, Touch, Value, bail, ensure};
use tenon_syntax::ast::Scope;

use crate::library::RuleId;
use crate::memory::{Memory, Watcher};
use crate::stop::{Outcome, Stop, unless_refused};
use crate::{Datum, Error, Library, Session};

/// A step may make this many rewrites, and this many more for each op that it starts with.
const REWRITES: usize = 2000;
const REWRITES_PER_OP: usize = 100;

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

struct Driver<'s, 'l> {
    session: &'s mut Session<'l>,
    mode: Mode,
    firings: Firings,
    regions: FxHashMap<(&'static str, Region), Rewritten>,
}

/// The rules for the program and its globals, for dispatches, and for tiles.
type Indexes<'l> = [Index<'l>; 3];

impl Session<'_> {
    /// Applies rules to a program. Where several match at one op, the first in the list wins.
    ///
    /// Facts are remembered from one call to the next, so a session must rewrite only one program.
    pub fn rewrite(&mut self, program: &mut Program, rules: &[RuleId], mode: Mode) -> Result<Firings, Error> {
        let indexes = [Scope::Graph, Scope::Dispatch, Scope::Tiles].map(|scope| Index::new(self.library, rules, scope));
        self.exchange(program);
        let mut driver = Driver { session: self, mode, firings: Firings::new(), regions: FxHashMap::default() };
        let firings = driver.graph(&indexes, 0).map(|_| driver.firings);
        self.exchange(program);
        ensure!(
            self.staging.anchors.is_empty(),
            "a rule cannot take an extent from data: only a model's operators can"
        );
        firings.map_err(|stop| self.report(stop))
    }

    fn exchange(&mut self, program: &mut Program) {
        std::mem::swap(&mut self.graph, &mut program.graph);
        std::mem::swap(&mut self.guards, &mut program.guards);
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

impl Driver<'_, '_> {
    /// Rewrites the session's graph and then its regions. Returns whether anything changed.
    fn graph(&mut self, indexes: &Indexes, scope: usize) -> Outcome<bool> {
        let mut changed = match self.mode {
            _ if indexes[scope].is_empty() => false,
            Mode::Worklist => self.worklist(&indexes[scope])?,
            Mode::Snapshot => self.snapshot(&indexes[scope])?,
        };
        for op in self.session.graph.regions() {
            let kind = self.session.graph.op(op).kind.clone();
            let Some((region, kept)) = self.region(indexes, &kind)? else { continue };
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
        let outer = std::mem::replace(&mut self.session.graph, Graph::clone(region));
        let outer_name = std::mem::replace(&mut self.session.region, name);
        let outer_memory = std::mem::take(&mut self.session.memory);
        let changed = self.graph(indexes, scope);
        (self.session.region, self.session.memory) = (outer_name, outer_memory);
        let body = std::mem::replace(&mut self.session.graph, outer);
        Ok(self.regions.entry(key).or_insert(changed?.then(|| body.seal())).clone())
    }

    fn worklist(&mut self, index: &Index) -> Outcome<bool> {
        let mut queue = VecDeque::from(self.session.graph.order());
        let mut queued = EntitySet::new();
        queued.extend(queue.iter().copied());
        let (limit, mut fired, mut touched) = (REWRITES + REWRITES_PER_OP * queue.len(), Vec::new(), Vec::new());
        while let Some(op) = queue.pop_front() {
            queued.remove(op);
            self.session.memory.asker = Some(Watcher::Root(op));
            let Some(found) = self.attempt(index, op)? else { continue };
            fired.push(found.rule);
            if fired.len() > limit {
                return Err(self.cycle(&fired));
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
        Ok(!fired.is_empty())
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
            if found.edits.iter().all(|(old, _)| !replaced.contains(old)) {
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
        if !graph.is_live(root) {
            return Ok(None);
        }
        let results = graph.op(root).results.clone();
        for &rule in index.by_root.get(graph.op(root).kind.name()).unwrap_or(&index.anywhere) {
            for &subject in &results {
                let edits = self.session.try_rule(rule, subject).map_err(|stop| self.blame(stop, rule, root))?;
                if !edits.is_empty() {
                    return Ok(Some(Match { rule, root, edits }));
                }
            }
        }
        Ok(None)
    }

    fn commit(&mut self, found: &Match, touched: &mut Vec<Touch>) -> Outcome<Vec<Op>> {
        *self.firings.entry(found.rule).or_default() += 1;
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

    fn cycle(&self, fired: &[RuleId]) -> Stop {
        let library = self.session.library;
        let recent: std::collections::BTreeSet<RuleId> = fired.iter().rev().take(CYCLE_WINDOW).copied().collect();
        let names: Vec<String> = recent.iter().map(|&rule| format!("`{}`", library.rule_name(rule))).collect();
        let message =
            format!("out of fuel after {} rewrites; these rules keep firing: {}", fired.len(), names.join(", "));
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
                session.solve(&rule.clauses, &mut |session| {
                    let Some(replacement) = unless_refused(session.eval(&rule.replacement))? else { return Ok(false) };
                    edits = session
                        .edits(subject, replacement)
                        .map_err(|stop| session.locate(stop, rule.replacement.place))?;
                    Ok(!edits.is_empty())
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
        for (position, &(old, new)) in edits.iter().enumerate() {
            ensure!(
                graph.ty(old) == graph.ty(new),
                "the replacement is {}, but the value that it replaces is {}",
                graph.ty(new),
                graph.ty(old)
            );
            ensure!(edits[..position].iter().all(|(other, _)| *other != old), "one value is replaced twice");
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
