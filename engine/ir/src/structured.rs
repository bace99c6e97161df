//! Making structured ops and reshapes, and taking them apart.
//!
//! A stored body names tensors by operand position, so that equal ops compare equal and edits leave bodies alone.
//! Rules and actions work on *open* bodies, whose reads name values of the graph and so can be combined freely.

use std::sync::Arc;

use crate::access::reshaped_indices;
use crate::bounds::is_inside;
use crate::{
    Atom, Error, Expr, Graph, Loop, Node, OpKind, Read, Result, Scalar, Schedule, Structured, Type, Value, bail,
    contents, ensure,
};

/// The most axes that a tensor may have.
const MAX_RANK: usize = 64;

impl Graph {
    /// An open read of a value. The default is dropped if the read is provably inside the tensor.
    pub fn read(&self, tensor: Value, indices: Vec<Scalar>, default: Option<Scalar>) -> Result<Scalar> {
        let ty = self.ty(tensor);
        ensure!(indices.len() == ty.rank(), "{ty} is read with {} indices", indices.len());
        let default = default.filter(|_| !is_inside(&indices, &ty.shape));
        Scalar::read(ty.dtype, Read { tensor: tensor.as_u32(), indices, default })
    }

    /// Drafts the structured op that has an open body over these loops.
    pub fn structured(&mut self, loops: &[Loop], body: &Scalar, schedule: Schedule) -> Result<Value> {
        let numbered = loops.iter().zip(Loop::FIRST_ELEMENT..).map(|(old, id)| Loop { id, extent: old.extent.clone() });
        let numbered: Vec<Loop> = numbered.collect();
        let mut positions = loops.iter().cloned().zip(numbered.iter().map(Loop::position)).collect();
        let mut body = body.renumber(&mut positions, Loop::FIRST_ELEMENT + loops.len() as u64)?;
        if body.reads().iter().any(|read| read.default.is_some()) {
            body =
                body.map_reads(&mut |_, it| self.read(it.value(), it.indices.clone(), it.default.clone()).map(Some))?;
        }
        let mut operands = Vec::new();
        let body = body.map_reads(&mut |dtype, read| {
            let known = operands.iter().position(|&operand| operand == read.value());
            let tensor = known.unwrap_or_else(|| (operands.len(), operands.push(read.value())).0) as u32;
            Scalar::read(dtype, Read { tensor, ..read.clone() }).map(Some)
        })?;
        let op = Structured { loops: numbered, body, schedule };
        op.check_scopes(&self.tile_loops)?;
        let result = (op.ty(), contents::of_structured(self, &op, &operands));
        Ok(self.draft_one(OpKind::Structured(Arc::new(op)), &operands, result))
    }

    /// Drafts a view of a value under another shape. The caller has made sure that the counts are equal.
    pub fn reshape(&mut self, value: Value, shape: &[Expr]) -> Result<Value> {
        let ty = Type::new(self.ty(value).dtype, shape.iter().cloned());
        check_shape(&ty, &self.tile_loops)?;
        let contents = self.contents(value).filter(|_| ty.static_shape().is_some()).cloned();
        Ok(self.draft_one(OpKind::Reshape(ty.clone()), &[value], (ty, contents)))
    }

    /// The loops and open body of a structured op or a reshape.
    pub fn open(&self, value: Value) -> Result<Structured> {
        let operands = self.operands(value);
        match self.kind(value) {
            Some(OpKind::Structured(op)) => {
                let body = op.body.map_reads(&mut |dtype, read| {
                    Scalar::read(dtype, Read { tensor: operands[read.tensor as usize].as_u32(), ..read.clone() })
                        .map(Some)
                })?;
                Ok(Structured { body, ..Structured::clone(op) })
            }
            Some(OpKind::Reshape(ty)) => Structured::reshape(operands[0].as_u32(), self.ty(operands[0]), ty),
            other => bail!("expected a structured op, but found {}", other.map_or("an input", OpKind::name)),
        }
    }
}

impl Loop {
    /// The parallel loops of a structured op with this shape.
    pub fn over(shape: &[Expr]) -> Vec<Loop> {
        shape.iter().zip(Loop::FIRST_ELEMENT..).map(|(extent, id)| Loop { id, extent: extent.clone() }).collect()
    }
}

impl Read {
    /// The value that an open read names.
    pub fn value(&self) -> Value {
        Value::from_u32(self.tensor)
    }

    /// The indices, if none depends on data.
    pub fn plain_indices(&self) -> Option<Vec<Expr>> {
        self.indices.iter().map(|index| index.as_index().cloned()).collect()
    }
}

impl Structured {
    /// The op that copies a tensor into another shape.
    pub fn reshape(tensor: u32, from: &Type, to: &Type) -> Result<Structured> {
        let loops = Loop::over(&to.shape);
        let indices = reshaped_indices(&loops, &from.shape).into_iter().map(Scalar::from).collect();
        Ok(Structured {
            loops,
            body: Scalar::read(from.dtype, Read { tensor, indices, default: None })?,
            schedule: Schedule::Plain,
        })
    }

    /// Checks that every loop which the op mentions is its own or a tile loop around it.
    pub(crate) fn check_scopes(&self, tile_loops: &[Loop]) -> Result<()> {
        check_shape(&self.ty(), tile_loops)?;
        check_body(&self.body, &mut [tile_loops, &self.loops].concat())
    }
}

pub(crate) fn check_shape(ty: &Type, scope: &[Loop]) -> Result<()> {
    ensure!(ty.rank() <= MAX_RANK, "a tensor has {} axes, and the limit is {MAX_RANK}", ty.rank());
    ty.shape.iter().try_for_each(|extent| {
        ensure!(extent.range().high >= 0, "{ty} has a negative extent");
        check_index(extent, scope)
    })
}

fn check_body(scalar: &Scalar, scope: &mut Vec<Loop>) -> Result<()> {
    let outer = scope.len();
    match scalar.node() {
        Node::Index(index) => check_index(index, scope)?,
        Node::Reduce(reduce) => {
            for it in &reduce.loops {
                check_index(&it.extent, scope)?;
                scope.push(it.clone());
            }
        }
        _ => {}
    }
    scalar.children().try_for_each(|child| check_body(child, scope))?;
    scope.truncate(outer);
    Ok(())
}

pub(crate) fn check_index(index: &Expr, scope: &[Loop]) -> Result<()> {
    ensure!(!index.overflowed(), "an extent or index is too large to represent");
    if index.level().is_some() && index.any_atom(&mut |atom| matches!(atom, Atom::Loop(it) if !scope.contains(it))) {
        return Err(Error(format!("`{index}` uses a loop outside that loop")));
    }
    Ok(())
}
