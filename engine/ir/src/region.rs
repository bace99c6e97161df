//! Moving ops into and out of regions.

use rustc_hash::FxHashMap;

use crate::{Expr, Graph, Loop, Op, OpKind, Region, Result, Tiles, Value, ensure};

impl Graph {
    /// Copies into a new region the ops that some outputs depend on, as far up as `inside` holds. Returns the region
    /// and the values that it captures, in the order of its inputs.
    pub fn extract(
        &self,
        outputs: &[Value],
        tile_loops: Vec<Loop>,
        inside: impl Fn(Value) -> bool,
    ) -> (Region, Vec<Value>) {
        let mut body = Graph::default();
        body.tile_loops = tile_loops;
        let (mut copies, mut captures) = (FxHashMap::default(), Vec::new());
        let order = self.postorder(outputs, |value| {
            let copied = self.defining_op(value).is_some() && inside(value);
            if !copied {
                copies.entry(value).or_insert_with(|| (captures.push(value), body.add_input(self.ty(value).clone())).1);
            }
            copied.then_some(value)
        });
        body.copy_ops(self, &order, &mut copies);
        outputs.iter().for_each(|output| body.add_output(copies[output]));
        (Region::new(body), captures)
    }

    /// Drafts a copy of a region's ops, reading `operands`, and returns the copies of its outputs.
    pub fn splice(&mut self, region: &Graph, operands: &[Value]) -> Vec<Value> {
        let mut copies = region.inputs().iter().copied().zip(operands.iter().copied()).collect();
        self.copy_ops(region, &region.order(), &mut copies);
        region.outputs().iter().map(|output| copies[output]).collect()
    }

    /// Drafts an op that has a region.
    pub fn region_op(&mut self, kind: OpKind, operands: &[Value]) -> Op {
        let body = kind.region().expect("the kind has a region");
        let results = match &kind {
            OpKind::Tiles(tiles) => vec![(tiles.ty.clone(), None)],
            _ => body.outputs().iter().map(|&output| (body.ty(output).clone(), None)).collect(),
        };
        let origin = body.outputs().iter().find_map(|&output| body.producer(output)?.origin.clone());
        let op = self.draft(kind, operands, results);
        self.attribute_to(op, origin.as_ref());
        op
    }

    /// Drafts an op like `op` around an edited copy of its region, dropping the operands that are no longer read.
    pub fn with_body(&mut self, op: Op, body: &Graph, operands: &[Value]) -> Op {
        let (region, captures) = body.seal();
        let operands: Vec<Value> = captures.into_iter().map(|position| operands[position]).collect();
        self.region_op(self.op(op).kind.with_region(region), &operands)
    }

    /// Freezes the live ops as a region. Returns it, and which inputs it still reads.
    pub fn seal(&self) -> (Region, Vec<usize>) {
        let (region, captures) = self.extract(self.outputs(), self.tile_loops.clone(), |_| true);
        let position = |capture| match self.definition(capture) {
            crate::Definition::Input(position) => position,
            crate::Definition::Result(..) => unreachable!("only inputs were left outside"),
        };
        (region, captures.into_iter().map(position).collect())
    }

    fn copy_ops(&mut self, source: &Graph, order: &[Op], copies: &mut FxHashMap<Value, Value>) {
        for &op in order {
            let data = source.op(op);
            let operands: Vec<Value> = data.operands.iter().map(|operand| copies[operand]).collect();
            let results = data.results.iter().map(|&it| (source.ty(it).clone(), source.contents(it).cloned()));
            let copy = self.draft(data.kind.clone(), &operands, results);
            self.attribute_to(copy, data.origin.as_ref());
            copies.extend(data.results.iter().copied().zip(self.op(copy).results.iter().copied()));
        }
    }
}

impl Tiles {
    /// Checks that the tiles cover the result exactly once, which is what makes writing them in parallel safe.
    pub fn check(&self, outer: &[Loop]) -> Result<()> {
        crate::structured::check_shape(&self.ty, outer)?;
        crate::structured::check_index(&self.threads, outer)?;
        for (position, it) in self.loops.iter().enumerate() {
            ensure!(it.axis < self.ty.rank(), "{} has no axis {}", self.ty, it.axis);
            ensure!(
                self.loops[..position].iter().all(|other| other.axis != it.axis),
                "axis {} is tiled twice",
                it.axis
            );
            ensure!(Expr::ONE.is_at_most(&it.size), "the tile size `{}` may be less than 1", it.size);
            crate::structured::check_index(&it.size, outer)?;
        }
        let (body, expected) = (&self.body, self.tile_type());
        ensure!(body.tile_loops.len() < 32, "tiles are nested more than 32 loops deep");
        ensure!(body.outputs().len() == 1, "a tile must be one value, but there are {}", body.outputs().len());
        let found = body.ty(body.outputs()[0]);
        ensure!(*found == expected, "a tile of {} must be {expected}, but it is {found}", self.ty);
        Ok(())
    }
}
