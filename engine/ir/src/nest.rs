//! A kernel as loops around structured ops, each of which knows where its tensors lie. Every code generator starts here.

use rustc_hash::FxHashMap;

use crate::{Access, Atom, Bindings, Error, Expr, Loop, OpKind, Result, Structured, Tiles, Type, bail, ensure};

/// What one task of a kernel does.
#[derive(Debug)]
pub struct Nest {
    /// The loops whose positions the tasks stand for.
    pub grid: Vec<Loop>,
    /// The tensors that its ops pass to each other, in the order that they are written.
    pub temporaries: Vec<Temporary>,
    /// The rest of it.
    pub body: Vec<Statement>,
}

/// A step of a [`Nest`].
#[derive(Debug)]
pub enum Statement {
    /// A loop over tiles.
    Loop(Loop, Vec<Statement>),
    /// An op, its operands, and the part of a tensor that it writes.
    Op(Structured, Vec<Buffer>, Window),
}

/// A whole tensor that a kernel can reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Buffer {
    /// The operand at this position.
    Operand(usize),
    /// The kernel's result.
    Result,
    /// The temporary at this position.
    Temporary(usize),
}

/// A box within a tensor.
#[derive(Debug, Clone)]
pub struct Window {
    /// The whole.
    pub buffer: Buffer,
    /// The type of the box.
    pub ty: Type,
    /// Where it starts on each axis.
    pub corner: Vec<Expr>,
}

/// A tensor inside tiles. Like any other it may have no negative extent. The host sees to that before a kernel runs, so
/// that no code generator has to.
#[derive(Debug)]
pub struct Temporary {
    /// Its extents may depend on the tile.
    pub ty: Type,
    /// The tile loops around it, outermost first.
    around: Vec<Loop>,
}

impl Nest {
    /// The nest of a structured op, or of some tiles, with operands of these types.
    pub fn new(kind: &OpKind, operands: &[Type]) -> Result<Nest> {
        let (ty, grid) = match kind {
            OpKind::Tiles(tiles) => (tiles.ty.clone(), tiles.grid_rank()),
            OpKind::Structured(op) => (op.ty(), 0),
            other => bail!("the pipeline has not lowered `{}`", other.name()),
        };
        let mut flattening = Flattening { operands, temporaries: Vec::new(), around: Vec::new() };
        let operands = Vec::from_iter((0..operands.len()).map(Buffer::Operand));
        let body = flattening.op(kind, operands, Window::whole(Buffer::Result, ty))?;
        let mut nest = Nest { grid: Vec::new(), temporaries: flattening.temporaries, body };
        while nest.grid.len() < grid {
            let Some(Statement::Loop(along, inner)) = nest.body.pop() else { unreachable!("the grid is outermost") };
            nest.grid.push(along);
            nest.body = inner;
        }
        Ok(nest)
    }

    /// Its structured ops, in order.
    pub fn ops(&self) -> Vec<&Structured> {
        let (mut pending, mut ops) = (Vec::from_iter(self.body.iter().rev()), Vec::new());
        while let Some(statement) = pending.pop() {
            match statement {
                Statement::Loop(_, inner) => pending.extend(inner.iter().rev()),
                Statement::Op(op, ..) => ops.push(op),
            }
        }
        ops
    }
}

impl Window {
    fn whole(buffer: Buffer, ty: Type) -> Window {
        Window { buffer, corner: vec![Expr::ZERO; ty.rank()], ty }
    }

    /// The offset of its first element, in a whole with these strides.
    pub fn start(&self, strides: &[Expr]) -> Expr {
        Access::offset(&self.corner, strides)
    }
}

struct Flattening<'a> {
    operands: &'a [Type],
    temporaries: Vec<Temporary>,
    around: Vec<Loop>,
}

impl Flattening<'_> {
    fn op(&mut self, kind: &OpKind, operands: Vec<Buffer>, result: Window) -> Result<Vec<Statement>> {
        let op = match (kind, operands.first()) {
            (OpKind::Structured(op), _) => Structured::clone(op),
            (OpKind::Reshape(ty), Some(&Buffer::Operand(n))) => Structured::reshape(0, &self.operands[n], ty)?,
            (OpKind::Reshape(ty), Some(&Buffer::Temporary(n))) => Structured::reshape(0, &self.temporaries[n].ty, ty)?,
            (OpKind::Tiles(tiles), _) => return self.tiles(tiles, operands, result),
            (other, _) => bail!("`{}` cannot run inside tiles", other.name()),
        };
        Ok(vec![Statement::Op(op, operands, result)])
    }

    fn tiles(&mut self, tiles: &Tiles, operands: Vec<Buffer>, whole: Window) -> Result<Vec<Statement>> {
        let corner = whole.corner.iter().zip(tiles.offsets()).map(|(outer, own)| outer + own).collect();
        let (tile, body, outer) = (Window { ty: tiles.tile_type(), corner, ..whole }, &tiles.body, self.around.len());
        self.around.extend(tiles.loops.iter().map(|it| it.counter.clone()));
        let mut buffers: FxHashMap<_, _> = body.inputs().iter().copied().zip(operands).collect();
        let mut statements = match buffers.get(&body.outputs()[0]) {
            Some(&input) => self.op(&OpKind::Reshape(tile.ty.clone()), vec![input], tile.clone())?,
            None => Vec::new(),
        };
        for op in body.order().into_iter().map(|op| body.op(op)) {
            let value = op.results[0];
            let result = if body.is_output(value) { tile.clone() } else { self.temporary(body.ty(value)) };
            buffers.insert(value, result.buffer);
            statements.extend(self.op(&op.kind, op.operands.iter().map(|it| buffers[it]).collect(), result)?);
        }
        Ok(self.around.drain(outer..).rfold(statements, |inner, along| vec![Statement::Loop(along, inner)]))
    }

    fn temporary(&mut self, ty: &Type) -> Window {
        self.temporaries.push(Temporary { ty: ty.clone(), around: self.around.clone() });
        Window::whole(Buffer::Temporary(self.temporaries.len() - 1), ty.clone())
    }
}

impl Temporary {
    /// Whether an extent could be negative for some values of the symbols.
    pub(crate) fn is_doubtful(&self) -> bool {
        !self.ty.shape.iter().all(Expr::is_nonnegative)
    }

    /// Fails if an extent is negative in any tile.
    pub(crate) fn check(&self, bindings: &Bindings) -> Result<()> {
        let mut doubtful = self.ty.shape.iter().filter(|extent| bindings.range(extent).low < 0);
        doubtful.try_for_each(|extent| self.check_tiles(extent, bindings, &mut Vec::new()))
    }

    /// Visits the tiles that start with these positions of the outer loops.
    fn check_tiles(&self, extent: &Expr, bindings: &Bindings, positions: &mut Vec<i64>) -> Result<()> {
        let lookup = |atom: &Atom| match atom {
            Atom::Loop(it) => Some(positions[self.around.iter().position(|known| known.id == it.id)?]),
            _ => bindings.lookup(atom),
        };
        let value = |it: &Expr| it.evaluate(&lookup).ok_or_else(|| Error(format!("the extent `{it}` is too large")));
        let Some((next, inner)) = self.around[positions.len()..].split_first() else {
            ensure!(value(extent)? >= 0, "{} has a negative extent", self.ty);
            return Ok(());
        };
        let matters = extent.uses(next) || inner.iter().any(|it| it.extent.uses(next));
        for position in 0..value(&next.extent)?.min(if matters { i64::MAX } else { 1 }) {
            positions.push(position);
            self.check_tiles(extent, bindings, positions)?;
            positions.pop();
        }
        Ok(())
    }
}
