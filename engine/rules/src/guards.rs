//! What definitions have assumed about extents.

use rustc_hash::FxHashSet;
use tenon_ir::Guard;

/// Guards in the order that they were first assumed, each once.
#[derive(Default)]
pub(crate) struct Guards {
    pub list: Vec<Guard>,
    known: FxHashSet<Guard>,
}

impl Guards {
    pub fn add(&mut self, guard: Guard) {
        if self.known.insert(guard.clone()) {
            self.list.push(guard);
        }
    }

    pub fn truncate(&mut self, count: usize) {
        for guard in self.list.drain(count..) {
            self.known.remove(&guard);
        }
    }
}

impl From<Vec<Guard>> for Guards {
    fn from(list: Vec<Guard>) -> Guards {
        Guards { known: list.iter().cloned().collect(), list }
    }
}
