//! The tensors inside tiles. Like any others they may have no negative extent, and the host sees to that before a kernel
//! runs, so that no code generator has to.

use crate::{Atom, Bindings, Error, Expr, Loop, OpKind, Result, Type, ensure};

/// An extent of a tensor inside tiles that could be negative for some values of the symbols.
#[derive(Debug)]
pub struct DoubtfulExtent {
    extent: Expr,
    ty: Type,
    /// The tile loops around it, outermost first.
    around: Vec<Loop>,
}

impl DoubtfulExtent {
    /// Those inside an op, at any depth.
    pub fn all_in(kind: &OpKind) -> Vec<DoubtfulExtent> {
        let OpKind::Tiles(tiles) = kind else { return Vec::new() };
        let (body, mut found) = (&tiles.body, Vec::new());
        for op in body.all_ops() {
            let ty = body.ty(op.results[0]);
            // The extents of the tile itself follow from those of the whole.
            let doubtful = ty.shape.iter().filter(|it| !body.is_output(op.results[0]) && !it.is_nonnegative());
            found.extend(doubtful.map(|it| DoubtfulExtent { extent: it.clone(), ty: ty.clone(), around: Vec::new() }));
            found.extend(DoubtfulExtent::all_in(&op.kind));
        }
        for it in &mut found {
            it.around.splice(..0, tiles.loops.iter().map(|tile_loop| tile_loop.counter.clone()));
        }
        found
    }

    /// Fails if it is negative in any tile.
    pub fn check(&self, bindings: &Bindings) -> Result<()> {
        if bindings.range(&self.extent).low >= 0 { Ok(()) } else { self.check_tiles(bindings, &mut Vec::new()) }
    }

    /// Visits the tiles that start with these positions of the outer loops.
    fn check_tiles(&self, bindings: &Bindings, positions: &mut Vec<i64>) -> Result<()> {
        let lookup = |atom: &Atom| match atom {
            Atom::Loop(it) => Some(positions[self.around.iter().position(|known| known.id == it.id)?]),
            _ => bindings.lookup(atom),
        };
        let value = |it: &Expr| it.evaluate(&lookup).ok_or_else(|| Error(format!("the extent `{it}` is too large")));
        let Some((next, inner)) = self.around[positions.len()..].split_first() else {
            ensure!(value(&self.extent)? >= 0, "{} has a negative extent", self.ty);
            return Ok(());
        };
        let matters = self.extent.uses(next) || inner.iter().any(|it| it.extent.uses(next));
        for position in 0..value(&next.extent)?.min(if matters { i64::MAX } else { 1 }) {
            positions.push(position);
            self.check_tiles(bindings, positions)?;
            positions.pop();
        }
        Ok(())
    }
}
