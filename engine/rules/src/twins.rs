//! Finds ops that do the same to the same operands.

use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use tenon_ir::{Graph, Op, Value};

/// The users of a value are indexed if there are more than this, since to compare each with each would be quadratic.
const FEW: usize = 32;

/// The users of much-used values, by what they do.
#[derive(Debug, Default)]
pub struct Twins(FxHashMap<Value, Users>);

#[derive(Debug, Default)]
struct Users {
    by_likeness: FxHashMap<u64, SmallVec<[Op; 2]>>,
    /// How many of the value's past users are indexed, and the last of them.
    indexed: (usize, Option<Op>),
}

impl Twins {
    /// The oldest live op before this one that does the same to the same operands, or to equal small constants. It is
    /// sought among the users of one of those.
    pub fn older(&mut self, graph: &Graph, op: Op, operand: Value) -> Option<Op> {
        let candidates = match graph.past_users(operand) {
            few if few.len() <= FEW => few,
            many => self.0.entry(operand).or_default().update(graph, many).get(&likeness(graph, op))?,
        };
        candidates
            .iter()
            .copied()
            .filter(|&other| other < op && graph.is_live(other) && are_twins(graph, op, other))
            .min()
    }
}

impl Users {
    fn update(&mut self, graph: &Graph, users: &[Op]) -> &FxHashMap<u64, SmallVec<[Op; 2]>> {
        let (count, last) = self.indexed;
        if users.get(..count).is_none_or(|indexed| indexed.last() != last.as_ref()) {
            *self = Users::default();
        }
        for &user in &users[self.indexed.0..] {
            self.by_likeness.entry(likeness(graph, user)).or_default().push(user);
        }
        self.indexed = (users.len(), users.last().copied());
        &self.by_likeness
    }
}

pub fn is_small_constant(graph: &Graph, value: Value) -> bool {
    graph.operands(value).is_empty() && graph.contents(value).is_some()
}

fn are_twins(graph: &Graph, a: Op, b: Op) -> bool {
    let equal = |(&a, &b): (&Value, &Value)| {
        a == b || is_small_constant(graph, a) && graph.contents(a) == graph.contents(b) && graph.ty(a) == graph.ty(b)
    };
    let (a, b) = (graph.op(a), graph.op(b));
    a.operands.len() == b.operands.len() && a.operands.iter().zip(&b.operands).all(equal) && a.kind == b.kind
}

/// A hash that twins share, and that stays as it is when an operand is replaced by an equal value.
fn likeness(graph: &Graph, op: Op) -> u64 {
    let mut hasher = FxBuildHasher.build_hasher();
    graph.op(op).kind.hash(&mut hasher);
    graph.op(op).operands.iter().for_each(|&operand| graph.contents(operand).hash(&mut hasher));
    hasher.finish()
}
