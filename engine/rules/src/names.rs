//! Which function or parameter a name means in each file.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_syntax::ast::{Declaration, DeclarationKind};

use crate::code::{Checked, Place};

/// A declared name's file and meaning.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub file: usize,
    /// The position in the library's table for its kind.
    pub id: usize,
    pub arity: usize,
}

/// Each kind of declaration has names of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Space {
    Function,
    Parameter,
    Rule,
}

#[derive(Debug, Default)]
pub struct Names {
    entries: [FxHashMap<Box<str>, SmallVec<[Entry; 1]>>; 3],
    counts: [usize; 3],
}

impl Names {
    pub fn declare(&mut self, stock: &[bool], file: usize, declaration: &Declaration) -> Checked<()> {
        let (name, place) = (declaration.name.text, Place { file, span: declaration.name.span });
        if name.contains('\'') {
            return Err((place, "a version is declared with `since`".into()));
        }
        let (space, arity) = match &declaration.kind {
            DeclarationKind::Operator { .. } => return Ok(()),
            DeclarationKind::Function { parameters, .. } => (Space::Function, parameters.len()),
            DeclarationKind::Parameter => (Space::Parameter, 0),
            DeclarationKind::Rule { .. } => (Space::Rule, 0),
        };
        let entries = self.entries[space as usize].entry(name.into()).or_default();
        if entries.iter().any(|other| other.file == file || (stock[other.file] && stock[file])) {
            return Err((place, format!("`{name}` is already declared")));
        }
        entries.push(Entry { file, id: self.counts[space as usize], arity });
        self.counts[space as usize] += 1;
        Ok(())
    }

    /// What a name means in a file.
    pub fn find(&self, stock: &[bool], file: usize, space: Space, name: &str) -> Option<Entry> {
        let is_stock = |file: usize| stock.get(file) == Some(&true);
        let visible = self.entries[space as usize].get(name)?.iter().filter(|it| is_stock(it.file) || !is_stock(file));
        visible.max_by_key(|it| (it.file == file, !is_stock(it.file), it.file)).copied()
    }

    pub fn all(&self, space: Space) -> impl Iterator<Item = &str> {
        self.entries[space as usize].keys().map(|name| &**name)
    }
}
