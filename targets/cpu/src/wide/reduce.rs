//! The reductions of a strip.

use iced_x86::Code::*;
use smallvec::smallvec;
use tenon_ir::{DType, Function, Node, Reduce, Result, Scalar, ensure};

use super::lower::{Lowering, Vectors};
use super::parts::{Point, all_positions};
use super::{LANES, MAX_TOTALS, Step, Vector};

/// The most scalar nodes in the terms that become straight code.
const MAX_STRAIGHT: usize = 400;

impl Lowering {
    pub fn reduction(&mut self, scalar: &Scalar, reduce: &Reduce) -> Result<Vectors> {
        let last = reduce.loops.last().expect("a reduction has a loop");
        let may_be_empty = reduce.loops.iter().any(|it| it.extent.range().low < 1);
        ensure!(!may_be_empty || !has_lookup(&reduce.body), "a lookup may not be made");
        if self.lanes().is_none() && !has_reduction(&reduce.body) && last.extent.range().high >= 8 {
            return self.along_terms(reduce);
        }
        let count = self.lanes().filter(|(along, ..)| scalar.uses(along)).map_or(1, |(_, count, _)| count);
        Ok(self.in_step(&[reduce], count)?.remove(0))
    }

    /// Works out the like reductions of some elements ahead of them, a term of each in turn. Neighbouring windows then
    /// share each read while it is in a register, and no sum waits for its last term.
    pub fn reduce_together<'a>(&mut self, elements: impl Iterator<Item = &'a Scalar>) -> Result<()> {
        let (along, count, _) = self.lanes().expect("elements are in lanes");
        let mut found: Vec<_> = elements.filter_map(first_reduction).collect();
        found.dedup();
        let Some(&(_, first)) = found.first() else { return Ok(()) };
        // Only a lookup can fail, so any other reduction may be made even if its element would not.
        found.retain(|(scalar, it)| {
            (it.combiner, &it.loops, it.body.dtype()) == (first.combiner, &first.loops, first.body.dtype())
                && scalar.uses(&along)
                && !has_lookup(&it.body)
                && !has_reduction(&it.body)
        });
        for some in found.chunks((MAX_TOTALS / count).max(1)).filter(|some| some.len() > 1) {
            let totals = self.in_step(&Vec::from_iter(some.iter().map(|it| it.1)), count)?;
            self.scope().known.extend(some.iter().map(|it| it.0.clone()).zip(totals));
        }
        Ok(())
    }

    /// Reductions over the same loops, with `count` vectors each. As many inner loops as are short become straight code.
    fn in_step(&mut self, reductions: &[&Reduce], count: usize) -> Result<Vec<Vectors>> {
        let first @ Reduce { loops, body, .. } = reductions[0];
        let size = reductions.len() * body.size() as usize;
        let is_short = |points: &Vec<_>| points.len() * size < MAX_STRAIGHT && !has_reduction(body);
        let straight = |from: usize| Some((&loops[..from], all_positions(&loops[from..]).filter(is_short)?));
        let (outer, points) = (0..loops.len()).find_map(straight).unwrap_or((loops, vec![Vec::new()]));
        let add_terms = |this: &mut Self, totals: Vec<Vectors>| {
            points.iter().try_fold(totals, |totals, point: &Point| {
                let add = |(it, totals): (&&Reduce, Vectors)| {
                    this.combined(it.combiner, &totals, &it.body.substitute(point)?)
                };
                reductions.iter().zip(totals).map(add).collect::<Result<Vec<_>>>()
            })
        };
        let apart = |totals: &[Vector]| Vec::from_iter(totals.chunks(count).map(Vectors::from));
        let identity = self.identity(first)?;
        let totals = if outer.is_empty() {
            add_terms(self, vec![smallvec![identity]; reductions.len()])?
        } else {
            apart(&self.looped(count * reductions.len(), identity, &mut |this, totals| {
                this.nest(outer, &mut |this| {
                    let values = add_terms(this, apart(totals))?;
                    this.assign(totals, &values.concat(), false);
                    Ok(())
                })
            })?)
        };
        let mut rounded = |total| self.cast(total, total_type(body), body.dtype());
        totals.into_iter().map(|totals| totals.into_iter().map(&mut rounded).collect()).collect()
    }

    /// A reduction whose terms fill the lanes. Every lane gets the result.
    fn along_terms(&mut self, reduce: &Reduce) -> Result<Vectors> {
        let Reduce { combiner, loops, body } = reduce;
        let (last, others) = loops.split_last().expect("a reduction has a loop");
        let count = (last.extent.range().high / LANES as i128).min(self.vectors as i128).max(1) as usize;
        let (dtype, identity) = (total_type(body), self.identity(reduce)?);
        let totals = self.looped(count, identity, &mut |this, totals| {
            this.nest(others, &mut |this| {
                this.in_lanes(last, &mut |this| {
                    let (_, count, is_tail) = this.lanes().expect("the loop is open");
                    let values = this.combined(*combiner, &totals[..count], body)?;
                    this.assign(totals, &values, is_tail);
                    Ok(())
                })
            })
        })?;
        let mut total = totals[1..].iter().try_fold(totals[0], |a, &b| self.apply(*combiner, dtype, a, b))?;
        for distance in [8, 4, 2, 1] {
            let partners = self.constant(std::array::from_fn(|lane| lane as u32 ^ distance));
            let swapped = self.compute(EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32, &[partners, total]);
            total = self.apply(*combiner, dtype, total, swapped)?;
        }
        Ok(smallvec![self.cast(total, dtype, body.dtype())?])
    }

    fn identity(&mut self, reduce: &Reduce) -> Result<Vector> {
        self.number(reduce.combiner.identity(total_type(&reduce.body)).expect("a combiner has an identity"))
    }

    /// What some loops leave in so many totals.
    fn looped(
        &mut self,
        count: usize,
        identity: Vector,
        loops: &mut dyn FnMut(&mut Self, &[Vector]) -> Result<()>,
    ) -> Result<Vectors> {
        let totals: Vectors = (self.totals..self.totals + count).map(Vector::Total).collect();
        self.totals += count;
        ensure!(self.totals <= MAX_TOTALS, "the reductions are nested too deeply for a wide strip");
        self.wide.totals = self.wide.totals.max(self.totals);
        self.assign(&totals, &vec![identity; count], false);
        loops(self, &totals)?;
        self.totals -= count;
        Ok(totals.into_iter().map(|total| self.compute(EVEX_Vmovups_zmm_k1z_zmmm512, &[total])).collect())
    }

    fn assign(&mut self, totals: &[Vector], values: &[Vector], is_tail: bool) {
        totals.iter().zip(values).for_each(|(&total, &value)| self.push(Step::Assign { total, value, is_tail }));
    }

    /// Some totals with one more term each.
    fn combined(&mut self, combiner: Function, totals: &[Vector], term: &Scalar) -> Result<Vectors> {
        let factors = match term.node() {
            Node::Apply(Function::Mul, factors) if combiner == Function::Add && term.dtype() == DType::F32 => factors,
            _ => std::slice::from_ref(term),
        };
        let values = factors.iter().map(|factor| self.value(factor)).collect::<Result<Vec<_>>>()?;
        let at = |vectors: &[Vector], n: usize| vectors[n % vectors.len()];
        let one = |n| match &values[..] {
            [a, b] => Ok(self.multiply_add(at(a, n), at(b, n), at(totals, n))),
            _ => self.apply(combiner, total_type(term), at(&values[0], n), at(totals, n)),
        };
        (0..values.iter().map(Vectors::len).fold(totals.len(), usize::max)).map(one).collect()
    }
}

fn total_type(term: &Scalar) -> DType {
    if term.dtype().is_float() { DType::F32 } else { term.dtype() }
}

fn first_reduction(scalar: &Scalar) -> Option<(&Scalar, &Reduce)> {
    match scalar.node() {
        Node::Reduce(reduce) => Some((scalar, reduce)),
        _ => scalar.children().find_map(first_reduction),
    }
}

fn has_reduction(scalar: &Scalar) -> bool {
    first_reduction(scalar).is_some()
}

fn has_lookup(scalar: &Scalar) -> bool {
    scalar.reads().iter().any(|it| it.plain_indices().is_none())
}
