//! From indices to positions in memory.

use crate::{Expr, Loop};

/// The strides, in elements, of a row-major tensor.
pub fn dense_strides(shape: &[Expr]) -> Vec<Expr> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// Where, in a tensor of shape `source`, is the element that a reshape of it has at these loops.
///
/// Runs of axes with equal counts are matched first, so that splitting an axis needs no division.
pub fn reshaped_indices(loops: &[Loop], source: &[Expr]) -> Vec<Expr> {
    let target: Vec<Expr> = loops.iter().map(|it| it.extent.clone()).collect();
    let (mut indices, mut used) = (Vec::new(), 0);
    while indices.len() < source.len() {
        let (from, to) = (&source[indices.len()..], &target[used..]);
        let count = |shape: &[Expr], axes: usize| shape[..axes].iter().product::<Expr>();
        let mut runs = (1..=from.len()).flat_map(|a| (0..=to.len()).map(move |b| (a, b)));
        let (a, b) = runs.find(|&(a, b)| count(from, a) == count(to, b)).unwrap_or((from.len(), to.len()));
        let positions: Vec<Expr> = loops[used..used + b].iter().map(Loop::position).collect();
        let mut rest = Access::offset(&positions, &dense_strides(&to[..b]));
        for stride in dense_strides(&from[..a]) {
            let index = rest.floor_div(&stride);
            rest = rest - &index * stride;
            indices.push(index);
        }
        used += b;
    }
    indices
}

/// A position that moves by equal steps along each of some loops.
#[derive(Debug, Clone)]
pub struct Access {
    /// The position when all those loops are at zero.
    pub start: Expr,
    /// The step for each loop, which depends on none of them.
    pub strides: Vec<Expr>,
}

impl Access {
    /// The position of the element at some indices.
    pub fn offset(indices: &[Expr], strides: &[Expr]) -> Expr {
        indices.iter().zip(strides).map(|(index, stride)| index * stride).sum()
    }

    /// Takes a position apart, if it is linear in the loops.
    pub fn new(position: &Expr, loops: &[Loop]) -> Option<Access> {
        let strides: Vec<Expr> = loops.iter().map(|it| position.stride(it)).collect::<Option<_>>()?;
        let linear = strides.iter().all(|stride| !loops.iter().any(|it| stride.uses(it)));
        let positions: Vec<Expr> = loops.iter().map(Loop::position).collect();
        linear.then(|| Access { start: position - Access::offset(&positions, &strides), strides })
    }
}
