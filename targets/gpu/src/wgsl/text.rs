//! The statements of a shader, with each value computed once in a scope.

use std::fmt::{Display, Write};

use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Text {
    statements: String,
    depth: usize,
    names: usize,
    /// The name of each expression that is in scope, and the order that they came in.
    known: FxHashMap<String, Vec<String>>,
    order: Vec<String>,
    /// The name, element type, length and element size of each array in workgroup memory.
    arrays: Vec<(String, String, usize, usize)>,
}

impl Text {
    pub fn line(&mut self, text: impl Display) {
        for line in text.to_string().lines() {
            writeln!(self.statements, "{:1$}{line}", "", 2 * self.depth + 2).expect("writing to a string cannot fail");
        }
    }

    /// Prints a statement unless it has run before in this scope.
    pub fn once(&mut self, statement: String) {
        if self.recall(&statement).is_none() {
            self.line(&statement);
            self.remember(statement, Vec::new());
        }
    }

    /// A name for the value of an expression that reads no variable which changes in this scope.
    pub fn value(&mut self, expression: impl Into<String>) -> String {
        let expression = expression.into();
        if let Some([name]) = self.recall(&expression) {
            return name.clone();
        }
        let name = self.snapshot(&expression);
        self.remember(expression, vec![name.clone()]);
        name
    }

    /// A name for the value that an expression has now.
    pub fn snapshot(&mut self, expression: &str) -> String {
        self.define("let", expression)
    }

    pub fn variable(&mut self, initial: &str) -> String {
        self.define("var", initial)
    }

    pub fn recall(&self, key: &str) -> Option<&[String]> {
        self.known.get(key).map(Vec::as_slice)
    }

    pub fn remember(&mut self, key: String, names: Vec<String>) {
        self.order.push(key.clone());
        self.known.insert(key, names);
    }

    /// Opens a block, and returns what closes it.
    pub fn open(&mut self, header: &str) -> usize {
        self.line(format!("{header} {{"));
        self.depth += 1;
        self.order.len()
    }

    pub fn close(&mut self, mark: usize) {
        self.order.drain(mark..).for_each(|key| _ = self.known.remove(&key));
        self.depth -= 1;
        self.line("}");
    }

    /// An array in workgroup memory. Those of one role and element type are one array, as long as the longest.
    pub fn array(&mut self, role: &str, element: &str, length: usize, element_bytes: usize) -> String {
        let name = format!("{role}_{}", element.replace(['<', '>'], ""));
        match self.arrays.iter_mut().find(|(known, ..)| *known == name) {
            Some((_, _, longest, _)) => *longest = length.max(*longest),
            None => self.arrays.push((name.clone(), element.into(), length.max(1), element_bytes)),
        }
        name
    }

    pub fn workgroup_bytes(&self) -> usize {
        self.arrays.iter().map(|(_, _, length, size)| (length * size).next_multiple_of(16)).sum()
    }

    /// The declarations and the statements.
    pub fn finish(self) -> (String, String) {
        let declare = |(name, element, length, _)| format!("var<workgroup> {name}: array<{element}, {length}>;\n");
        (self.arrays.into_iter().map(declare).collect(), self.statements)
    }

    fn define(&mut self, keyword: &str, expression: &str) -> String {
        self.names += 1;
        self.line(format!("{keyword} v{} = {expression};", self.names));
        format!("v{}", self.names)
    }
}
