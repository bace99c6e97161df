//! What is remembered about one graph while rules run on it: facts, and who relied on what.
//!
//! Every question that a rule or fact asks of the graph is recorded. An edit forgets exactly the facts that relied on
//! what it touched, and wakes exactly the ops at which a rule may now match.

use std::hash::BuildHasher;

use cranelift_entity::SecondaryMap;
use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use tenon_ir::{Op, Touch, Value};

use crate::Datum;
use crate::twins::Twins;

/// A fact's function and arguments.
pub type Question = (usize, SmallVec<[Datum; 2]>);

/// Something that must be looked at again if what it saw changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Watcher {
    Root(Op),
    Fact(u32),
}

#[derive(Debug, Default)]
pub enum Answer {
    #[default]
    Unknown,
    /// It is being worked out, so asking again would be circular.
    Pending,
    Known(Datum),
}

#[derive(Debug)]
pub struct Fact {
    pub question: Question,
    pub answer: Answer,
    watchers: Watchers,
}

type Watchers = SmallVec<[Watcher; 2]>;

#[derive(Debug, Default)]
pub struct Memory {
    /// Who is asking. With none, nothing is recorded.
    pub asker: Option<Watcher>,
    pub facts: Vec<Fact>,
    /// The loops and open body of structured ops.
    pub opened: FxHashMap<Value, [Datum; 2]>,
    pub twins: Twins,
    /// Positions in `facts`, so that looking one up copies no arguments.
    positions: HashTable<usize>,
    /// For each value, who has seen its operands and who its users.
    watchers: SecondaryMap<Value, [Watchers; 2]>,
}

impl Memory {
    pub fn observe(&mut self, seen: Touch) {
        if let Some(asker) = self.asker {
            add(self.watchers_of(seen), asker);
        }
    }

    fn watchers_of(&mut self, touch: Touch) -> &mut Watchers {
        match touch {
            Touch::Operands(value) => &mut self.watchers[value][0],
            Touch::Users(value) => &mut self.watchers[value][1],
        }
    }

    /// The position of a fact, on which the asker now relies.
    pub fn consult(&mut self, function: usize, arguments: &[Datum]) -> usize {
        let (facts, asked) = (&self.facts, (function, arguments));
        let question = |&position: &usize| (facts[position].question.0, &facts[position].question.1[..]);
        let entry = self.positions.entry(
            FxBuildHasher.hash_one(asked),
            |it| question(it) == asked,
            |it| FxBuildHasher.hash_one(question(it)),
        );
        let position = *entry.or_insert(facts.len()).get();
        if position == facts.len() {
            self.facts.push(Fact {
                question: (function, arguments.into()),
                answer: Answer::Unknown,
                watchers: Watchers::new(),
            });
        }
        if let Some(asker) = self.asker {
            add(&mut self.facts[position].watchers, asker);
        }
        position
    }

    /// Forgets what an edit has outdated, and reports each op that should be tried again.
    pub fn invalidate(&mut self, touched: &[Touch], mut wake: impl FnMut(Op)) {
        let mut stale = SmallVec::<[Watcher; 16]>::new();
        for touch in touched {
            if let Touch::Operands(value) = touch {
                self.opened.remove(value);
            }
            stale.extend(self.watchers_of(*touch).drain(..));
        }
        while let Some(watcher) = stale.pop() {
            match watcher {
                Watcher::Root(op) => wake(op),
                Watcher::Fact(position) => {
                    let position = position as usize;
                    self.facts[position].answer = Answer::Unknown;
                    stale.extend(self.facts[position].watchers.drain(..));
                }
            }
        }
    }
}

fn add(watchers: &mut Watchers, watcher: Watcher) {
    if watchers.last() != Some(&watcher) {
        watchers.push(watcher);
    }
}
