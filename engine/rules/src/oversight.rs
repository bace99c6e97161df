//! Limits on what a step may rewrite, and the record of what it did.

use std::sync::Arc;

use crate::RuleId;

/// What to watch for while rules run. The default costs nothing.
#[derive(Debug, Clone, Copy, Default)]
pub struct Watch {
    /// How many more times rules may fire.
    pub limit: Option<usize>,
    /// When this rule is about to fire, it does not, and nor does any other from then on.
    pub until: Option<RuleId>,
    /// Whether to record each firing.
    pub logs: bool,
    /// The rule whose near misses to record.
    pub explains: Option<RuleId>,
}

/// The state of a [`Watch`] over one step.
#[derive(Default)]
pub struct Oversight<'a> {
    /// What is wanted. Its limit counts down.
    pub watch: Watch,
    /// Whether what came from the node of this name may be rewritten. By default, everything may.
    pub selects: Option<&'a dyn Fn(&str) -> bool>,
    /// The firings, in order.
    pub log: Vec<Firing>,
    /// The last failure at each op that the explained rule could start from.
    pub misses: Vec<Miss>,
}

/// One application of a rule.
#[derive(Debug, Clone)]
pub struct Firing {
    /// The rule.
    pub rule: RuleId,
    /// The node that its root came from.
    pub node: Option<Arc<str>>,
}

/// Why a rule did not fire at an op.
#[derive(Debug, Clone, Default)]
pub struct Miss {
    /// The node that the op came from.
    pub node: Option<Arc<str>>,
    /// How many parts of the pattern, and clauses, it got through.
    pub progress: usize,
    /// What was expected and what was found, with the line of the rule. Misses of one kind have the same.
    pub cause: String,
    /// The values at this op that led to it.
    pub details: Vec<String>,
}

impl Oversight<'_> {
    pub(crate) fn is_spent(&self) -> bool {
        self.watch.limit == Some(0)
    }

    pub(crate) fn allows(&self, node: Option<&Arc<str>>) -> bool {
        self.selects.is_none_or(|selects| selects(node.map_or("", |it| it)))
    }

    /// Counts a firing that is about to be made, or forbids it.
    pub(crate) fn admits(&mut self, rule: RuleId, node: Option<&Arc<str>>) -> bool {
        if self.watch.until == Some(rule) {
            self.watch.limit = Some(0);
        }
        if self.is_spent() {
            return false;
        }
        self.watch.limit = self.watch.limit.map(|limit| limit - 1);
        self.log.extend(self.watch.logs.then(|| Firing { rule, node: node.cloned() }));
        true
    }
}
