//! A shader under construction.

use rustc_hash::FxHashMap;
use tenon_ir::{Access, DType, Expr, Result, Type};

use super::blocks::Block;
use super::shader::{Abilities, Binding, FAULTS, Request, Shader};
use super::text::Text;

pub struct Writer<'a> {
    pub abilities: &'a Abilities,
    pub request: &'a Request,
    pub shader: Shader,
    pub text: Text,
    pub memories: Vec<Memory>,
    /// The name that holds the position of each loop in an index, by its id.
    pub positions: FxHashMap<u64, String>,
    /// The operands of the structured op at hand, and the block that a reduction may share among its threads.
    pub operands: Vec<View>,
    pub block: Option<Block>,
    /// Where the value at hand is needed, if not everywhere. Only there may a check fail.
    pub needed: Option<String>,
    /// Whether temporaries go to a storage buffer, and how many have been placed.
    pub spills: bool,
    pub temporaries: usize,
    pub uses_subgroups: bool,
}

/// A tensor in a memory.
#[derive(Clone)]
pub struct View {
    pub memory: usize,
    pub ty: Type,
    /// In elements.
    pub start: Expr,
    pub strides: Vec<Expr>,
}

pub struct Memory {
    pub space: Space,
    /// The type that the elements are kept in, and how many bits each takes.
    pub dtype: DType,
    pub bits: usize,
    /// The functions that are called.
    pub accessors: Vec<&'static str>,
}

pub enum Space {
    Bound,
    Workgroup(String),
    /// From this word of each workgroup's part of the scratch buffer.
    Scratch(usize),
}

impl View {
    pub fn offset(&self, indices: &[Expr]) -> Expr {
        &self.start + Access::offset(indices, &self.strides)
    }
}

impl Writer<'_> {
    /// Prints a statement that has a block of others.
    pub fn nested<T>(&mut self, header: &str, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mark = self.text.open(header);
        let result = work(self);
        self.text.close(mark);
        result
    }

    pub fn repeat(
        &mut self,
        start: &str,
        end: &str,
        step: usize,
        body: impl FnOnce(&mut Self, &str) -> Result<()>,
    ) -> Result<()> {
        let counter = self.text.variable(start);
        self.nested(&format!("for (; {counter} < {end}; {counter} += {step})"), |this| body(this, &counter))?;
        if self.abilities.is_software {
            self.check(&format!("{counter} >= {end}"), "this adapter's driver has cut a long loop short");
        }
        Ok(())
    }

    /// Reports a fault unless a condition holds.
    pub fn check(&mut self, condition: &str, fault: &str) {
        let known = self.shader.faults.iter().position(|known| known == fault);
        let position = known.unwrap_or_else(|| (self.shader.faults.len(), self.shader.faults.push(fault.into())).0);
        let needed = self.needed.as_ref().map_or_else(String::new, |needed| format!("{needed} && "));
        self.text.once(format!("if {needed}!({condition}) {{ fail({}); }}", position.min(FAULTS - 2) + 1));
    }

    pub fn declare(&mut self, binding: Binding, access: &str, name: &str, ty: &str) -> String {
        self.shader.bindings.push(binding);
        format!("@group(0) @binding({}) var<storage, {access}> {name}: {ty};\n", self.shader.bindings.len())
    }
}
