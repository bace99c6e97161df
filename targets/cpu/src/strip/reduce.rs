//! The reductions of a strip.

use smallvec::smallvec;
use tenon_ir::{DType, Function, Node, Number, Reduce, Result, Scalar, ensure};

use super::builder::{Builder, Key, Vectors};
use super::casts::lane_of;
use super::parts::{Point, all_positions};
use super::steps::{Lane, Op, Step, Vector};

impl Builder<'_> {
    pub fn reduction(&mut self, scalar: &Scalar, reduce: &Reduce) -> Result<Vectors> {
        let last = reduce.loops.last().expect("a reduction has a loop");
        // A check that does not move with the loops would be made outside them.
        let may_be_empty = reduce.loops.iter().any(|it| it.extent.range().low < 1);
        let is_fixed = |part: &Scalar| part.as_read().is_some() && !part.uses(last) && self.can_fail(part);
        ensure!(!may_be_empty || !any_part(&reduce.body, &is_fixed), "a read that can fail may not be made");
        let is_long = last.extent.range().high >= self.limits.min_row_terms as i128;
        if self.lanes().is_none() && !has_reduction(&reduce.body) && is_long {
            return self.along_terms(reduce);
        }
        let count = self.lanes().filter(|it| scalar.uses(&it.along)).map_or(1, |it| it.count);
        Ok(self.in_step(&[reduce], count)?.remove(0))
    }

    /// Works out the like reductions of some elements ahead of them, a term of each in turn. Neighbouring windows then
    /// share each read while it is in a register, and no sum waits for its last term.
    pub fn reduce_together<'a>(&mut self, elements: impl Iterator<Item = &'a Scalar>) -> Result<()> {
        let mut found: Vec<_> = elements.filter_map(first_reduction).collect();
        found.dedup();
        let (Some(lanes), Some(&(_, first))) = (self.lanes(), found.first()) else { return Ok(()) };
        // One that cannot fail may be made even if its element would not.
        found.retain(|(scalar, it)| {
            (it.combiner, &it.loops, it.body.dtype()) == (first.combiner, &first.loops, first.body.dtype())
                && scalar.uses(&lanes.along)
                && !self.can_fail(&it.body)
                && !has_reduction(&it.body)
        });
        let each = lanes.count * lane_of(first.body.dtype())?.words();
        for some in found.chunks((self.machine.registers / 2 / each).max(1)).filter(|some| some.len() > 1) {
            let totals = self.in_step(&Vec::from_iter(some.iter().map(|it| it.1)), lanes.count)?;
            for ((scalar, _), totals) in some.iter().zip(totals) {
                self.remember(Key { scalar: Scalar::clone(scalar), is_narrow: false, is_default: false }, totals);
            }
        }
        Ok(())
    }

    fn can_fail(&self, scalar: &Scalar) -> bool {
        !self.is_safe(scalar).is_ok_and(|it| it.as_number().is_some_and(Number::is_true))
    }

    /// Reductions over the same loops, for `count` vectors of lanes each. As many inner loops as are short become
    /// straight code.
    fn in_step(&mut self, reductions: &[&Reduce], count: usize) -> Result<Vec<Vectors>> {
        let (first @ Reduce { loops, body, .. }, limits) = (reductions[0], self.limits);
        let size = reductions.len() * body.size() as usize;
        let is_short = |points: &Vec<_>| points.len() * size < limits.max_straight_size && !has_reduction(body);
        let straight = |from: usize| {
            Some((&loops[..from], all_positions(&loops[from..], limits.max_straight_terms).filter(is_short)?))
        };
        let (outer, points) = (0..loops.len()).find_map(straight).unwrap_or((loops, vec![Vec::new()]));
        let add_terms = |this: &mut Self, totals: Vec<Vectors>| {
            points.iter().try_fold(totals, |totals, point: &Point| {
                let add = |(it, totals): (&&Reduce, Vectors)| {
                    this.combined(it.combiner, &totals, &it.body.substitute(point)?)
                };
                reductions.iter().zip(totals).map(add).collect::<Result<Vec<_>>>()
            })
        };
        let count = count * lane_of(body.dtype())?.words();
        let apart = |totals: &[Vector]| Vec::from_iter(totals.chunks(count).map(Vectors::from));
        let identity = self.identity(first)?;
        let totals = if outer.is_empty() {
            add_terms(self, vec![smallvec![identity]; reductions.len()])?
        } else {
            apart(&self.looped(count * reductions.len(), identity, &mut |this, totals| {
                this.nest(outer, &mut |this| {
                    let values = add_terms(this, apart(totals))?;
                    this.assign(totals, &values.concat());
                    Ok(())
                })
            })?)
        };
        totals.iter().map(|totals| self.cast(totals, total_type(body), body.dtype())).collect()
    }

    /// A reduction whose terms fill the lanes. Every lane gets the result.
    fn along_terms(&mut self, reduce: &Reduce) -> Result<Vectors> {
        let Reduce { combiner, loops, body } = reduce;
        let (last, others) = loops.split_last().expect("a reduction has a loop");
        let (dtype, identity, lanes) = (total_type(body), self.identity(reduce)?, self.machine.lanes);
        let count = (last.extent.range().high / lanes as i128).min(self.settings.vectors as i128).max(1) as usize;
        let (words, is_repeatable) = (lane_of(dtype)?.words(), matches!(combiner, Function::Min | Function::Max));
        let totals = self.looped(count * words, identity, &mut |this, totals| {
            this.nest(others, &mut |this| {
                this.in_lanes(last, is_repeatable, &mut |this| {
                    let trip = this.lanes().expect("the loop is open");
                    let totals = &totals[..trip.count * words];
                    let values = this.combined(*combiner, totals, body)?;
                    let values =
                        trip.mask.map_or(values.clone(), |mask| this.selected(&[mask], dtype, &values, totals));
                    this.assign(totals, &values);
                    Ok(())
                })
            })
        })?;
        let first: Vectors = smallvec![totals[0]];
        let mut total = totals[1..].iter().try_fold(first, |all, &one| self.apply(*combiner, dtype, &all, &[one]))?;
        for distance in (words.ilog2()..lanes.ilog2()).rev().map(|power| 1 << power) {
            let swapped = self.shuffle(&total, |lane| lane ^ distance);
            total = self.apply(*combiner, dtype, &total, &[swapped])?;
        }
        self.cast(&total, dtype, body.dtype())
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
        self.strip.totals = self.strip.totals.max(self.totals);
        self.assign(&totals, &vec![identity; count]);
        loops(self, &totals)?;
        self.totals -= count;
        Ok(totals.into_iter().map(|total| self.op(Op::Copy, Lane::U32, &[total])).collect())
    }

    fn assign(&mut self, totals: &[Vector], values: &[Vector]) {
        totals.iter().zip(values).for_each(|(&total, &value)| self.push(Step::Assign { total, value }));
    }

    /// Some totals with one more term each.
    fn combined(&mut self, combiner: Function, totals: &[Vector], term: &Scalar) -> Result<Vectors> {
        match (term.node(), combiner, term.dtype()) {
            (Node::Apply(Function::Mul, factors), Function::Add, dtype @ (DType::F32 | DType::F64)) => {
                let (a, b, lane) = (self.value(&factors[0])?, self.value(&factors[1])?, lane_of(dtype)?);
                Ok(self.each([&a, &b, totals], |this, it| this.op(Op::MulAdd, lane, &it)))
            }
            _ => self.value(term).and_then(|values| self.apply(combiner, total_type(term), &values, totals)),
        }
    }
}

fn total_type(term: &Scalar) -> DType {
    if matches!(term.dtype(), DType::F16 | DType::BF16) { DType::F32 } else { term.dtype() }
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

fn any_part(scalar: &Scalar, test: &impl Fn(&Scalar) -> bool) -> bool {
    test(scalar) || scalar.children().any(|child| any_part(child, test))
}
