//! Reductions: one nest of loops for all of a thread's points, which several threads may share.

use tenon_ir::{DType, Expr, Function, Loop, Node, Reduce, Result, Scalar, Spread};

use super::blocks::{Block, Flat, Point};
use super::multiples::is_multiple;
use super::types::{literal, type_name};
use super::writer::Writer;

/// How many threads' totals each thread reads from workgroup memory in one round.
const RADIX: usize = 16;

/// A reduction under way, with a variable for each point.
pub struct Totals<'a> {
    pub combiner: Function,
    pub term: &'a Scalar,
    /// The type that the terms are combined in.
    pub dtype: DType,
    identity: String,
    pub names: Vec<String>,
}

impl Writer<'_> {
    pub(super) fn reduction(&mut self, scalar: &Scalar, reduce: &Reduce, points: &[Point]) -> Result<Vec<String>> {
        let views: Vec<_> = scalar.reads().iter().map(|read| self.operands[read.tensor as usize].memory).collect();
        let key = format!("{scalar:?} {views:?} {points:?} {:?}", self.needed);
        if let Some(known) = self.text.recall(&key) {
            return Ok(known.to_vec());
        }
        let (mut loops, mut term) = (reduce.loops.clone(), &reduce.body);
        while let Node::Reduce(inner) = term.node()
            && inner.combiner == reduce.combiner
            && (scalar.dtype().size() >= 4 || !scalar.dtype().is_float())
        {
            loops.extend(inner.loops.iter().cloned());
            term = &inner.body;
        }
        let by_point = loops.iter().any(|it| points[0].iter().any(|(other, _)| it.extent.uses(other)));
        let is_box = !by_point && !loops.iter().any(|it| loops.iter().any(|other| it.extent.uses(other)));
        // The threads can share only an outermost reduction: they all reach it, and with all their points.
        let outer = self.block.take();
        let block = outer.as_ref().filter(|_| is_box);
        let step = outer.as_ref().map_or(1, |block| block.spread.step);
        let run = |this: &mut Self, points: &[Point], staged: bool| {
            let dtype = match scalar.dtype() {
                // Some drivers lose truth values in workgroup memory.
                DType::Bool => DType::U32,
                narrow if narrow.is_float() && narrow.size() < 4 => DType::F32,
                other => other,
            };
            let identity = reduce.combiner.identity(dtype);
            let identity = literal(identity.expect("a combiner has an identity"));
            let names = points.iter().map(|_| this.text.variable(&identity)).collect();
            let totals = Totals { combiner: reduce.combiner, term, dtype, identity, names };
            match block {
                Some(block) if staged => this.staged(block, &Flat(loops.clone()), &totals)?,
                Some(block) if block.spread.lanes > 1 => this.in_lanes(block, &Flat(loops.clone()), &totals, points)?,
                _ => this.serially(&loops, step, &totals, points)?,
            }
            Ok(totals.names.iter().map(|name| this.cast(name, dtype, scalar.dtype())).collect::<Vec<_>>())
        };
        let values = match block {
            Some(block) if block.can_stage(reduce.combiner, term, points.len()) => run(self, points, true)?,
            _ if by_point => {
                points.chunks(1).map(|point| run(self, point, false)).collect::<Result<Vec<_>>>()?.concat()
            }
            _ => self.at_distinct(scalar, points, |this, points| run(this, points, false))?,
        };
        self.block = outer;
        self.text.remember(key, values.clone());
        Ok(values)
    }

    fn serially(&mut self, loops: &[Loop], step: usize, totals: &Totals, points: &[Point]) -> Result<()> {
        let (first, inner) = loops.split_first().expect("a reduction has a loop");
        let extent = first.extent.substitute_loops(&points[0]);
        let step_here = if inner.is_empty() && is_multiple(&extent, step) { step } else { 1 };
        let trips = extent.floor_div(&step_here.into());
        let end = self.index(&trips);
        self.repeat("0", &end, 1, |this, counter| {
            let start = this.counted(counter, &trips) * Expr::from(step_here);
            let steps: Vec<Point> = (0..step_here).map(|n| vec![(first.clone(), &start + Expr::from(n))]).collect();
            let points = product(&steps, points);
            if inner.is_empty() {
                this.accumulate(totals, &points, &[])
            } else {
                this.serially(inner, step, totals, &points)
            }
        })
    }

    /// Several terms to a trip keep several loads under way.
    fn in_lanes(&mut self, block: &Block, flat: &Flat, totals: &Totals, points: &[Point]) -> Result<()> {
        let Spread { step, lanes, .. } = block.spread;
        let (run, runs) = if flat.has_runs(step) { (step, 1) } else { (1, step) };
        let end = self.index(&flat.count().floor_div(&run.into()));
        self.repeat(&block.lane, &end, runs * lanes, |this, counter| {
            let mut spots = this.spots(flat, counter, run, 1);
            for later in 1..runs {
                let number = this.text.value(format!("{counter} + {}", later * lanes));
                spots.extend(this.spots(flat, &number, 1, runs * lanes));
            }
            let (steps, valid): (Vec<Point>, Vec<_>) = spots.into_iter().map(|it| (it.point, it.valid)).unzip();
            this.accumulate(totals, &product(&steps, points), &valid)
        })?;
        self.combine_lanes(block, totals)
    }

    /// Adds the term at each point to its total. The points go round the totals once for each step, which counts only
    /// if its condition holds.
    fn accumulate(&mut self, totals: &Totals, points: &[Point], valid: &[Option<String>]) -> Result<()> {
        let factors = match totals.term.node() {
            Node::Apply(Function::Mul, factors) if totals.is_dot() => factors.iter().collect(),
            _ => vec![totals.term],
        };
        let mut factors =
            factors.into_iter().map(|it| self.converted(it, totals.dtype, points)).collect::<Result<Vec<_>>>()?;
        for (step, valid) in factors.iter_mut().flat_map(|values| values.chunks_mut(totals.names.len()).zip(valid)) {
            for (value, valid) in step.iter_mut().zip(valid.iter().cycle()) {
                *value = self.text.value(format!("select({}, {value}, {valid})", totals.identity));
            }
        }
        for (n, total) in totals.names.iter().cycle().take(points.len()).enumerate() {
            match &factors[..] {
                [a, b] => self.multiply_add(totals, total, &a[n], &b[n]),
                _ => self.combine_into(totals, total, &factors[0][n])?,
            }
        }
        Ok(())
    }

    pub(super) fn multiply_add(&mut self, totals: &Totals, total: &str, a: &str, b: &str) {
        self.text.line(if totals.dtype.is_float() {
            format!("{total} = fma({a}, {b}, {total});")
        } else {
            format!("{total} += {a} * {b};")
        });
    }

    fn combine_into(&mut self, totals: &Totals, total: &str, value: &str) -> Result<()> {
        let so_far = self.text.snapshot(total);
        let combined = self.apply(totals.combiner, totals.dtype, &[&so_far, value])?;
        self.text.line(format!("{total} = {combined};"));
        Ok(())
    }

    /// Gives every lane the totals of all: by shuffles within a subgroup, and through workgroup memory beyond it.
    fn combine_lanes(&mut self, block: &Block, totals: &Totals) -> Result<()> {
        let (threads, mut stride) = (block.spread.threads(), block.spread.columns[0]);
        let end = stride * block.spread.lanes;
        let can_shuffle = matches!(totals.dtype, DType::F32 | DType::I32 | DType::U32);
        while can_shuffle && stride < end.min(self.abilities.subgroup.unwrap_or(1)) {
            for total in &totals.names {
                let other = self.text.snapshot(&format!("subgroupShuffleXor({total}, {stride}u)"));
                self.combine_into(totals, total, &other)?;
            }
            (stride, self.uses_subgroups) = (2 * stride, true);
        }
        while stride < end {
            let (radix, thread) = (RADIX.min(end / stride), &block.thread);
            let array = self.text.array(
                "totals",
                type_name(totals.dtype),
                threads * totals.names.len(),
                totals.dtype.size().max(4),
            );
            for (n, total) in totals.names.iter().enumerate() {
                self.text.line(format!("{array}[{} + {thread}] = {total};", n * threads));
            }
            self.text.line("workgroupBarrier();");
            let first = self.text.value(format!("{thread} & ~{}", (radix - 1) * stride));
            for (n, total) in totals.names.iter().enumerate() {
                self.text.line(format!("{total} = {array}[{} + {first}];", n * threads));
                for other in 1..radix {
                    let other = self.text.snapshot(&format!("{array}[{} + {first}]", n * threads + other * stride));
                    self.combine_into(totals, total, &other)?;
                }
            }
            self.text.line("workgroupBarrier();");
            stride *= radix;
        }
        Ok(())
    }
}

impl Totals<'_> {
    fn is_dot(&self) -> bool {
        is_dot(self.combiner, self.term)
    }
}

/// Whether a reduction sums products of a type that WGSL has.
pub fn is_dot(combiner: Function, term: &Scalar) -> bool {
    combiner == Function::Add && term.dtype().size() >= 4 && matches!(term.node(), Node::Apply(Function::Mul, _))
}

/// Each point at each step, step by step.
fn product(steps: &[Point], points: &[Point]) -> Vec<Point> {
    steps.iter().flat_map(|step| points.iter().map(move |point| [&point[..], step].concat())).collect()
}
