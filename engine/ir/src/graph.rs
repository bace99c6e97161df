//! The graph: pure ops in SSA form, with no order but that of their data.
//!
//! A new op is a *draft*: it has a type and can be inspected, but it uses nothing and nothing runs it. It becomes
//! *live* when an output comes to depend on it, and stops being live when none does. So a rule may build whatever it
//! likes, and the program changes only in [`Graph::replace`].

use std::sync::Arc;

use cranelift_entity::{EntitySet, PrimaryMap, entity_impl};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::{Constant, Contents, Loop, OpKind, Tensor, Type, contents};

/// A tensor in a graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "v");

/// An op in a graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Op(u32);
entity_impl!(Op, "op");

/// What is stored for an op.
#[derive(Debug, Clone)]
pub struct OpData {
    /// What it does.
    pub kind: OpKind,
    /// What it reads.
    pub operands: SmallVec<[Value; 4]>,
    /// What it gives.
    pub results: SmallVec<[Value; 4]>,
    /// The name of the model's node that it came from, for messages.
    pub origin: Option<Arc<str>>,
    live: bool,
}

/// Where a value comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Definition {
    /// The graph's input at this position.
    Input(usize),
    /// An op's result at this position.
    Result(Op, usize),
}

/// Something that an edit changed, and that an analysis may have relied on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Touch {
    /// The operands of the op that defines the value.
    Operands(Value),
    /// The users of the value.
    Users(Value),
}

#[derive(Debug, Clone)]
struct ValueData {
    ty: Type,
    contents: Option<Contents>,
    definition: Definition,
    /// Every live user. Dead ones and repeats are left in, since removing one would cost a search.
    users: SmallVec<[Op; 4]>,
    /// Uses as a live op's operand.
    uses: u32,
    /// Its positions among the outputs.
    returned: SmallVec<[u32; 2]>,
    /// The value that took over its uses, which drafts made earlier must use in its place.
    successor: Option<Value>,
    label: Option<Arc<str>>,
}

/// Pure ops from inputs to outputs.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    ops: PrimaryMap<Op, OpData>,
    values: PrimaryMap<Value, ValueData>,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    /// The loops of the `tiles` ops around this graph, outermost first.
    pub tile_loops: Vec<Loop>,
}

impl Graph {
    /// Adds an input.
    pub fn add_input(&mut self, ty: Type) -> Value {
        let value = self.add_value(ty, None, Definition::Input(self.inputs.len()));
        self.inputs.push(value);
        value
    }

    /// Adds an output, which brings all that it depends on to life.
    pub fn add_output(&mut self, value: Value) {
        self.enliven(value, &mut Vec::new());
        self.values[value].returned.push(self.outputs.len() as u32);
        self.outputs.push(value);
    }

    /// Drafts an op with results of these types and known contents.
    pub fn draft(
        &mut self,
        kind: OpKind,
        operands: &[Value],
        results: impl IntoIterator<Item = (Type, Option<Contents>)>,
    ) -> Op {
        let op = self.ops.next_key();
        let results = results.into_iter().enumerate();
        let results =
            results.map(|(n, (ty, contents))| self.add_value(ty, contents, Definition::Result(op, n))).collect();
        self.ops.push(OpData { kind, operands: operands.into(), results, origin: None, live: false })
    }

    /// Drafts a constant.
    pub fn constant(&mut self, name: Option<Arc<str>>, tensor: Tensor) -> Value {
        let result = (tensor.ty(), contents::of_tensor(&tensor));
        self.draft_one(OpKind::Constant(Arc::new(Constant { name, tensor })), &[], result)
    }

    pub(crate) fn draft_one(&mut self, kind: OpKind, operands: &[Value], result: (Type, Option<Contents>)) -> Value {
        let op = self.draft(kind, operands, [result]);
        self.ops[op].results[0]
    }

    /// Records which node of the model an op came from, unless that is known already.
    pub fn attribute_to(&mut self, op: Op, origin: Option<&Arc<str>>) {
        if self.ops[op].origin.is_none() {
            self.ops[op].origin = origin.cloned();
        }
    }

    /// The same for every op that was drafted since a value.
    pub fn attribute_since(&mut self, first: Value, origin: &Arc<str>) {
        for op in self.ops.values_mut().rev().take_while(|op| op.results[0] >= first) {
            op.origin.get_or_insert_with(|| origin.clone());
        }
    }

    /// Gives every use of `old` to `new`, which may itself use `old`, and drops the ops that this leaves unused.
    /// Returns the ops that came to life, operands first. The caller has checked the type and
    /// [`Graph::would_cycle`].
    pub fn replace(&mut self, old: Value, new: Value, touched: &mut Vec<Touch>) -> Vec<Op> {
        let new = self.current(new);
        if new == old {
            return Vec::new();
        }
        let users = self.users(old);
        self.values[old].users.clear();
        let born = self.enliven(new, touched);
        let origin = self.producer(old).and_then(|op| op.origin.clone());
        // Equal regions are shared, so the ops inside one may have come from another node.
        if let Some(op) = self.defining_op(new).filter(|op| born.contains(op) && self.ops[*op].kind.region().is_some())
        {
            self.ops[op].origin = origin.clone().or(self.ops[op].origin.take());
        }
        born.iter().for_each(|&op| self.attribute_to(op, origin.as_ref()));
        for user in users {
            for operand in self.ops[user].operands.iter_mut().filter(|operand| **operand == old) {
                *operand = new;
                self.values[old].uses -= 1;
                self.values[new].uses += 1;
            }
            self.values[new].users.push(user);
            touched.extend(self.ops[user].results.iter().map(|&result| Touch::Operands(result)));
        }
        for position in std::mem::take(&mut self.values[old].returned) {
            self.values[new].returned.push(position);
            self.outputs[position as usize] = new;
        }
        self.values[old].successor = Some(new);
        let label = self.values[old].label.take();
        self.values[new].label = self.values[new].label.take().or(label);
        touched.extend([Touch::Users(old), Touch::Users(new)]);
        self.sweep(old, touched);
        born
    }

    /// Declares that no draft made so far will come to life, so that a replaced value stands for itself again.
    pub fn settle(&mut self, replaced: impl IntoIterator<Item = Value>) {
        replaced.into_iter().for_each(|value| self.values[value].successor = None);
    }

    /// Whether `new` depends on a live user of `old`, so that replacing `old` would make a cycle.
    pub fn would_cycle(&self, old: Value, new: Value) -> bool {
        if self.operands(old).contains(&new) {
            return false;
        }
        let mut leaves = Vec::new();
        self.postorder(&[new], |value| {
            let value = self.current(value);
            let live = self.producer(value).is_some_and(|op| op.live);
            leaves.extend(Some(value).filter(|_| live && value != old && !self.operands(value).is_empty()));
            Some(value).filter(|_| !live)
        });
        // Nearly always the leaves are a few steps above `old`, where they cannot depend on it.
        let (mut above, mut seen, mut next) = (vec![old], FxHashSet::default(), 0);
        let mut unplaced: FxHashSet<_> = leaves.into_iter().collect();
        while !unplaced.is_empty() && next < above.len() {
            for &operand in self.operands(above[next]).iter().filter(|&&operand| seen.insert(operand)) {
                unplaced.remove(&operand);
                above.push(operand);
            }
            next += 1;
        }
        let mut reached = false;
        self.postorder(&Vec::from_iter(unplaced), |value| {
            reached |= value == old;
            Some(value).filter(|value| !seen.contains(value))
        });
        reached
    }

    /// The value that will be made next. Values compare in the order that they were made.
    pub fn next_value(&self) -> Value {
        self.values.next_key()
    }

    /// The inputs.
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// The outputs.
    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// The live ops in the order that they run: depth first from the outputs. Equal graphs give equal orders.
    pub fn order(&self) -> Vec<Op> {
        let mut seen = EntitySet::with_capacity(self.ops.len());
        self.walk_up(&self.outputs, Some, |op| seen.insert(op))
    }

    /// The ops that some values depend on, operands first. `follow` says which value, if any, stands for each.
    pub fn postorder(&self, roots: &[Value], follow: impl FnMut(Value) -> Option<Value>) -> Vec<Op> {
        // Usually only a few ops of a large graph are reached, so the set is sparse.
        let mut seen = FxHashSet::default();
        self.walk_up(roots, follow, |op| seen.insert(op))
    }

    fn walk_up(
        &self,
        roots: &[Value],
        mut follow: impl FnMut(Value) -> Option<Value>,
        mut is_new: impl FnMut(Op) -> bool,
    ) -> Vec<Op> {
        let mut order = Vec::new();
        let mut stack: Vec<Result<Value, Op>> = roots.iter().rev().copied().map(Ok).collect();
        while let Some(step) = stack.pop() {
            match step.map(|value| follow(value).and_then(|value| self.defining_op(value))) {
                Ok(Some(op)) if is_new(op) => {
                    stack.push(Err(op));
                    stack.extend(self.ops[op].operands.iter().rev().copied().map(Ok));
                }
                Ok(_) => {}
                Err(finished) => order.push(finished),
            }
        }
        order
    }

    /// The live ops that have a region, oldest first.
    pub fn regions(&self) -> Vec<Op> {
        self.live_ops().filter(|&op| self.ops[op].kind.region().is_some()).collect()
    }

    /// An op's record.
    pub fn op(&self, op: Op) -> &OpData {
        &self.ops[op]
    }

    /// Whether an output depends on the op.
    pub fn is_live(&self, op: Op) -> bool {
        self.ops[op].live
    }

    /// A value's type.
    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value].ty
    }

    /// A small value's elements, if they follow from constants and extents.
    pub fn contents(&self, value: Value) -> Option<&Contents> {
        self.values[value].contents.as_ref()
    }

    /// Gives a value a name, which passes to whatever replaces it unless that has its own.
    pub fn set_label(&mut self, value: Value, label: Arc<str>) {
        self.values[value].label = Some(label);
    }

    /// A value's name, if it has been given one.
    pub fn label(&self, value: Value) -> Option<&Arc<str>> {
        self.values[value].label.as_ref()
    }

    /// Where a value comes from.
    pub fn definition(&self, value: Value) -> Definition {
        self.values[value].definition
    }

    /// The op that gives a value; `None` for an input.
    pub fn defining_op(&self, value: Value) -> Option<Op> {
        if let Definition::Result(op, _) = self.definition(value) { Some(op) } else { None }
    }

    /// The record of the op that gives a value; `None` for an input.
    pub fn producer(&self, value: Value) -> Option<&OpData> {
        Some(&self.ops[self.defining_op(value)?])
    }

    /// The kind of the op that gives a value; `None` for an input.
    pub fn kind(&self, value: Value) -> Option<&OpKind> {
        Some(&self.producer(value)?.kind)
    }

    /// The operands of the op that gives a value; none for an input.
    pub fn operands(&self, value: Value) -> &[Value] {
        self.producer(value).map_or(&[], |op| &op.operands)
    }

    /// The live ops that read a value, each once, oldest first.
    pub fn users(&self, value: Value) -> SmallVec<[Op; 4]> {
        let uses = |op: &Op| self.ops[*op].live && self.ops[*op].operands.contains(&value);
        let mut users: SmallVec<[Op; 4]> = self.values[value].users.iter().copied().filter(uses).collect();
        users.sort_unstable();
        users.dedup();
        users
    }

    /// Every op that has come to read a value since it was last replaced, in that order. Some may be dead, or repeat.
    pub fn past_users(&self, value: Value) -> &[Op] {
        &self.values[value].users
    }

    /// How many times a value is a live op's operand or an output.
    pub fn use_count(&self, value: Value) -> usize {
        self.values[value].uses as usize + self.values[value].returned.len()
    }

    /// Whether a value is an output.
    pub fn is_output(&self, value: Value) -> bool {
        !self.values[value].returned.is_empty()
    }

    pub(crate) fn all_ops(&self) -> impl Iterator<Item = &OpData> {
        self.ops.values()
    }

    pub(crate) fn live_ops(&self) -> impl Iterator<Item = Op> {
        self.ops.iter().filter(|(_, data)| data.live).map(|(op, _)| op)
    }

    fn add_value(&mut self, ty: Type, contents: Option<Contents>, definition: Definition) -> Value {
        self.values.push(ValueData {
            ty,
            contents,
            definition,
            users: SmallVec::new(),
            uses: 0,
            returned: SmallVec::new(),
            successor: None,
            label: None,
        })
    }

    fn current(&self, mut value: Value) -> Value {
        while let Some(successor) = self.values[value].successor {
            value = successor;
        }
        value
    }

    fn enliven(&mut self, value: Value, touched: &mut Vec<Touch>) -> Vec<Op> {
        let asleep = |value: &Value| self.producer(*value).is_some_and(|op| !op.live);
        if !asleep(&self.current(value)) {
            return Vec::new();
        }
        let born = self.postorder(&[value], |value| Some(self.current(value)).filter(asleep));
        for &op in &born {
            self.ops[op].live = true;
            for position in 0..self.ops[op].operands.len() {
                let operand = self.current(self.ops[op].operands[position]);
                self.ops[op].operands[position] = operand;
                self.values[operand].uses += 1;
                self.values[operand].users.push(op);
                touched.push(Touch::Users(operand));
            }
        }
        born
    }

    fn sweep(&mut self, value: Value, touched: &mut Vec<Touch>) {
        let mut unused = SmallVec::<[Value; 8]>::from_elem(value, 1);
        while let Some(value) = unused.pop() {
            let Some(op) = self.defining_op(value).filter(|&op| self.ops[op].live) else { continue };
            if self.ops[op].results.iter().all(|&result| self.use_count(result) == 0) {
                self.ops[op].live = false;
                for &operand in &self.ops[op].operands {
                    self.values[operand].uses -= 1;
                    touched.push(Touch::Users(operand));
                    unused.push(operand);
                }
            }
        }
    }
}
