//! How the elements of an op are shared among the loops of its strip.

use tenon_ir::{Access, Atom, Expr, Loop, Node, Read, Result, Scalar, Structured, Type, bail, dense_strides};

use super::settings::Settings;

/// The most positions of the axes that are unrolled, which bounds the code.
const MAX_UNROLLED: usize = 49;

/// A position for each of some loops.
pub type Point = Vec<(Loop, Expr)>;

/// Some of an op's elements: a nest of loops, the loop of the lanes inside it, and the points that each trip computes.
#[derive(Clone)]
pub struct Part {
    pub loops: Vec<Loop>,
    pub lanes: Loop,
    pub points: Vec<Point>,
}

impl Part {
    /// How many of the op's loops the caller must run, and the rest of it.
    pub fn whole(op: &Structured, settings: &Settings, operands: &[Type]) -> Result<(usize, Part)> {
        let is_loop = |axis: &usize| op.loops[*axis].extent != Expr::ONE && !settings.unrolled.contains(axis);
        let mut axes: Vec<usize> = (0..op.loops.len()).filter(is_loop).collect();
        let lanes = axes.pop_if(|_| !settings.along_reductions).map(|axis| op.loops[axis].clone());
        let lanes = lanes.unwrap_or(Loop { id: u64::MAX, extent: Expr::ONE });
        let outer = axes.iter().rposition(|&axis| !is_linear(op, axis, &lanes, operands)).map_or(0, |at| axes[at] + 1);
        let loops = axes.iter().filter(|&&axis| axis >= outer).map(|&axis| op.loops[axis].clone()).collect();
        let unrolled: Option<Vec<Loop>> = settings.unrolled.iter().map(|&axis| op.loops.get(axis).cloned()).collect();
        let Some(points) = unrolled.and_then(|it| all_positions(&it, MAX_UNROLLED)) else {
            bail!("the unrolled axes must have at most {MAX_UNROLLED} positions")
        };
        Ok((outer, Part { loops, lanes, points }))
    }

    /// The last loop in blocks of some size, and then what is left of it.
    pub fn in_blocks(&self, size: i64) -> Result<Vec<Part>> {
        let Some((across, others)) = self.loops.split_last() else { bail!("there is no loop to take in blocks") };
        let part = |start: Expr, trips: Expr, size: i64| {
            let block = Loop { id: across.id, extent: trips };
            let first = start + block.position() * Expr::from(size);
            let points = (0..size).map(|n| vec![(across.clone(), &first + Expr::from(n))]).collect();
            let is_empty = size == 0 || block.extent == Expr::ZERO;
            (!is_empty).then(|| Part { loops: [others, &[block]].concat(), lanes: self.lanes.clone(), points })
        };
        let (blocks, left) = (across.extent.floor_div(&size.into()), across.extent.modulo(&size.into()));
        let done = &blocks * Expr::from(size);
        let rest = match left.as_constant() {
            Some(size) => part(done, Expr::ONE, size),
            None => part(done, left, 1),
        };
        Ok(part(Expr::ZERO, blocks, size).into_iter().chain(rest).collect())
    }

    /// The lanes' loop, cut wherever a concatenation goes on to its next tensor, so that each stretch reads only one.
    pub fn in_stretches(&self, body: &Scalar, operands: &[Type], most: usize) -> Option<Vec<Part>> {
        let length = self.lanes.extent.as_constant()?;
        let mut cuts = vec![0, length];
        for read in body.reads().iter().filter(|it| it.default.as_ref().is_some_and(|it| it.as_number().is_none())) {
            for (index, extent) in read.indices.iter().zip(operands[read.tensor as usize].shape.iter()) {
                let start = index.as_index().and_then(|index| (index - self.lanes.position()).as_constant());
                if let Some((start, extent)) = start.zip(extent.as_constant()).filter(|_| index.uses(&self.lanes)) {
                    cuts.extend([0, extent].map(|edge| edge.saturating_sub(start).clamp(0, length)));
                }
            }
        }
        cuts.sort_unstable();
        cuts.dedup();
        let stretch = |ends: &[i64]| {
            let lanes = Loop { id: self.lanes.id, extent: (ends[1] - ends[0]).into() };
            let point = vec![(self.lanes.clone(), lanes.position() + Expr::from(ends[0]))];
            Part { loops: self.loops.clone(), lanes, points: vec![point] }
        };
        // Single lanes would be slower than scalar code.
        ((3..=most + 1).contains(&cuts.len()) && cuts.len() as i64 <= length)
            .then(|| cuts.windows(2).map(stretch).collect())
    }

    /// Short rows as one long one, if in every tensor each follows on from the last.
    pub fn in_one_row(
        &self,
        body: &Scalar,
        operands: &[Type],
        result: &Expr,
        longest: usize,
        width: usize,
    ) -> Option<Vec<Part>> {
        let (across, others) = self.loops.split_last()?;
        let is_short = |length: &i64| (2..=longest as i64).contains(length) && length % width as i64 != 0;
        let length = Expr::from(self.lanes.extent.as_constant().filter(is_short)?);
        let follows_on = |offset: &Expr| {
            offset.stride(across).zip(offset.stride(&self.lanes)).is_some_and(|(row, step)| row == step * &length)
        };
        let moves = |scalar: &Scalar| scalar.uses(across) || scalar.uses(&self.lanes);
        let mut pending = vec![body];
        while let Some(scalar) = pending.pop() {
            match scalar.node() {
                _ if !moves(scalar) => {}
                Node::Read(read) => {
                    let (indices, shape) = (read.plain_indices()?, &operands[read.tensor as usize].shape);
                    let is_whole = |axis: usize| !moves(&read.indices[axis]) || indices[axis].is_within(&shape[axis]);
                    let offset = Access::offset(&indices, &dense_strides(shape));
                    (follows_on(&offset) && (read.default.is_none() || (0..shape.len()).all(is_whole))).then_some(())?;
                    pending.extend(&read.default);
                }
                Node::Index(_) | Node::Reduce(_) => return None,
                _ => pending.extend(scalar.children()),
            }
        }
        let lanes = Loop { id: self.lanes.id, extent: &across.extent * &length };
        let at = lanes.position();
        let point = vec![(across.clone(), at.floor_div(&length)), (self.lanes.clone(), at.modulo(&length))];
        follows_on(result).then(|| vec![Part { loops: others.to_vec(), lanes, points: vec![point] }])
    }
}

/// Whether all that depends on an axis moves by equal steps along it, whatever the inner loops are at.
fn is_linear(op: &Structured, axis: usize, lanes: &Loop, operands: &[Type]) -> bool {
    let along = &op.loops[axis];
    let moves_evenly = |index: &Expr| index.stride(along).is_some_and(|it| it.level() < Some(Loop::FIRST_ELEMENT));
    let mut pending = vec![&op.body];
    while let Some(scalar) = pending.pop() {
        let holds = match scalar.node() {
            Node::Index(index) => moves_evenly(index),
            Node::Reduce(reduce) => reduce.loops.iter().all(|it| bounds(&it.extent).into_iter().all(moves_evenly)),
            // The caller chooses the part of a concatenation, unless it differs between lanes.
            Node::Read(read) if read.default.as_ref().is_some_and(|it| it.as_read().is_some()) => {
                let doubts = read.doubtful_axes(&operands[read.tensor as usize].shape);
                let decides = |it: &Loop| doubts.iter().any(|&axis| read.indices[axis].uses(it));
                decides(lanes) || !decides(along)
            }
            // A division and its remainder may still make consecutive addresses.
            Node::Read(read)
                if let Some(indices) = read.plain_indices()
                    && read.is_inside(&operands[read.tensor as usize].shape)
                    && moves_evenly(&Access::offset(
                        &indices,
                        &dense_strides(&operands[read.tensor as usize].shape),
                    )) =>
            {
                continue;
            }
            Node::Read(read) if is_scattered(read, &operands[read.tensor as usize].shape, lanes) => true,
            Node::Read(read) => read.indices.iter().all(|index| index.as_index().is_some() || !index.uses(along)),
            _ => true,
        };
        if !holds {
            return false;
        }
        pending.extend(scalar.children());
    }
    true
}

/// Some expressions of which an extent is the least.
pub fn bounds(extent: &Expr) -> Vec<&Expr> {
    match extent.as_atom() {
        Some(Atom::Min(a, b)) if extent.level() >= Some(Loop::FIRST_ELEMENT) => [bounds(a), bounds(b)].concat(),
        _ => vec![extent],
    }
}

/// Every position of a nest, if there are at most so many.
pub fn all_positions(loops: &[Loop], most: usize) -> Option<Vec<Point>> {
    loops.iter().try_fold(vec![Vec::new()], |points, it| {
        let count = it.extent.as_constant().filter(|count| (1..=(most / points.len()) as i64).contains(count))?;
        let longer =
            |point: &Vec<_>| Vec::from_iter((0..count).map(|n| [&point[..], &[(it.clone(), n.into())]].concat()));
        Some(points.iter().flat_map(longer).collect())
    })
}

/// A step between lanes, if it is a constant that keeps the offsets of a whole trip within 32 bits.
pub fn small_step(step: &Expr) -> Option<i32> {
    step.as_constant().filter(|step| step.unsigned_abs() < 1 << 19).map(|step| step as i32)
}

/// Whether a read needs an offset for each lane. A division and its remainder may still make equal steps.
pub fn is_scattered(read: &Read, shape: &[Expr], lanes: &Loop) -> bool {
    let plain = |index: &Scalar| if index.uses(lanes) { index.as_index().cloned() } else { Some(Expr::ZERO) };
    let indices: Option<Vec<Expr>> = read.indices.iter().map(plain).collect();
    indices.and_then(|it| small_step(&Access::offset(&it, &dense_strides(shape)).stride(lanes)?)).is_none()
}
