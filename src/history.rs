//! How often a model has been compiled, and why. The record has a bounded size, however long the model lives.

use std::collections::VecDeque;

/// How many reasons are kept, how many causes each lists, and how many characters each of those has.
const MAX_REASONS: usize = 32;
const MAX_CAUSES: usize = 4;
const MAX_CHARACTERS: usize = 300;

#[derive(Default)]
pub(crate) struct History {
    pub compilations: usize,
    pub variants: usize,
    /// Those of the latest variants, oldest first.
    pub reasons: VecDeque<String>,
}

/// Why a variant is needed.
#[derive(Default)]
pub(crate) struct Reason {
    causes: Vec<String>,
    has_more: bool,
}

impl History {
    pub fn add_variant(&mut self, reason: &Reason) {
        if self.reasons.len() == MAX_REASONS {
            self.reasons.pop_front();
        }
        let ending = if reason.has_more { "; and more" } else { "" };
        self.reasons.push_back(reason.causes.join("; ") + ending);
        self.variants += 1;
    }
}

impl Reason {
    /// The cause is put into words only if there is room for it.
    pub fn add(&mut self, cause: impl FnOnce() -> String) {
        self.has_more = self.causes.len() == MAX_CAUSES;
        if !self.has_more {
            let cause: String = cause().chars().take(MAX_CHARACTERS).collect();
            self.causes.extend((!self.causes.contains(&cause)).then_some(cause));
        }
    }
}
