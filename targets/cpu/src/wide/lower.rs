//! From a structured op to the steps of a strip. Each value is computed in the outermost loop where it can be.

use iced_x86::Code::*;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tenon_ir::{
    Access, Atom, DType, Expr, Function, Loop, Node, Reduce, Result, Scalar, Structured, Type, bail, dense_strides,
    ensure,
};

use super::gather::is_scattered;
use super::{Amount, LANES, MAX_TOTALS, Pace, Repeat, Settings, Slot, Step, Vector, Wide};

/// A reduction with no more terms than this becomes straight code. So do the unrolled axes, with this many positions.
const MAX_UNROLLED: i64 = 49;

/// The most vectors that a strip may compute, which bounds its code and its frame.
const MAX_COMPUTED: usize = 4096;

/// One vector for each of those in a trip of the lanes' loop, or a single one that serves for all.
pub type Vectors = SmallVec<[Vector; 4]>;

pub struct Lowering {
    pub wide: Wide,
    /// The operands, the result, and the operand of each lookup.
    pub types: Vec<Type>,
    pub result: usize,
    /// Whether the value at hand is one that the op might not evaluate.
    pub is_optional: bool,

    /// Every loop that has been opened so far.
    pub loops: Vec<Loop>,
    pub scopes: Vec<Scope>,
    vectors: usize,
    computed: usize,
    totals: usize,
}

/// The code of a loop that is open, or of the whole strip.
#[derive(Default)]
pub struct Scope {
    pub along: Option<(Loop, Pace)>,
    pub counters: Vec<(usize, usize, Amount)>,
    pub slots: FxHashMap<Slot, usize>,
    known: FxHashMap<Scalar, Vectors>,
    steps: Vec<Step>,
}

type Body<'a> = &'a mut dyn FnMut(&mut Lowering) -> Result<()>;

impl Wide {
    /// Lowers an op whose result has these strides, or says why it cannot be a strip.
    pub fn new(op: &Structured, settings: &Settings, operands: &[Type], strides: &[Expr]) -> Result<Wide> {
        let is_loop = |axis: &usize| op.loops[*axis].extent != Expr::ONE && !settings.unrolled.contains(axis);
        let mut axes: Vec<usize> = (0..op.loops.len()).filter(is_loop).collect();
        let lanes = axes.pop_if(|_| !settings.along_reductions).map(|axis| op.loops[axis].clone());
        let lanes = lanes.unwrap_or(Loop { id: u64::MAX, extent: Expr::ONE });
        let outer = axes.iter().rposition(|&axis| !is_linear(op, axis, &lanes, operands)).map_or(0, |at| axes[at] + 1);
        let loops: Vec<Loop> = axes.iter().filter(|&&axis| axis >= outer).map(|&axis| op.loops[axis].clone()).collect();

        let unrolled: Option<Vec<Loop>> = settings.unrolled.iter().map(|&axis| op.loops.get(axis).cloned()).collect();
        let Some(points) = unrolled.as_deref().and_then(all_positions) else {
            bail!("the unrolled axes must have at most {MAX_UNROLLED} positions")
        };
        let offset = Access::offset(&Vec::from_iter(op.loops.iter().map(Loop::position)), strides);
        let element = |point: &Vec<_>| Ok((op.body.substitute(point)?, offset.substitute_loops(point)));
        let elements = points.iter().map(element).collect::<Result<Vec<_>>>()?;

        let mut this = Lowering {
            wide: Wide { outer, ..Wide::default() },
            types: operands.iter().cloned().chain([op.ty()]).collect(),
            result: operands.len(),
            is_optional: false,
            loops: Vec::new(),
            scopes: vec![Scope::default()],
            vectors: settings.vectors,
            computed: 0,
            totals: 0,
        };
        this.nest(&loops, &mut |this| {
            this.in_lanes(&lanes, &mut |this| {
                elements.iter().try_for_each(|(body, offset)| this.value(body).and_then(|it| this.store(offset, &it)))
            })
        })?;
        Ok(Wide { steps: this.scopes.remove(0).steps, ..this.wide })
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
            // A division and its remainder may still make consecutive addresses.
            Node::Read(read)
                if let (None, Some(indices)) = (&read.default, read.plain_indices())
                    && moves_evenly(&Access::offset(
                        &indices,
                        &dense_strides(&operands[read.tensor as usize].shape),
                    )) =>
            {
                continue;
            }
            Node::Read(read) if is_scattered(read, lanes) => true,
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
fn bounds(extent: &Expr) -> Vec<&Expr> {
    match extent.as_atom() {
        Some(Atom::Min(a, b)) if extent.level() >= Some(Loop::FIRST_ELEMENT) => [bounds(a), bounds(b)].concat(),
        _ => vec![extent],
    }
}

/// Every position of a nest, if there are few.
fn all_positions(loops: &[Loop]) -> Option<Vec<Vec<(Loop, Expr)>>> {
    loops.iter().try_fold(vec![Vec::new()], |points, it| {
        let count = it.extent.as_constant().filter(|count| (1..=MAX_UNROLLED / points.len() as i64).contains(count))?;
        let longer =
            |point: &Vec<_>| Vec::from_iter((0..count).map(|n| [&point[..], &[(it.clone(), n.into())]].concat()));
        Some(points.iter().flat_map(longer).collect())
    })
}

impl Lowering {
    pub fn value(&mut self, scalar: &Scalar) -> Result<Vectors> {
        if let Some(known) = self.scopes.iter().rev().find_map(|scope| scope.known.get(scalar)) {
            return Ok(known.clone());
        }
        ensure!(self.computed < MAX_COMPUTED, "the body is too large for a wide strip");
        self.outside(&|it| scalar.uses(it), |this| {
            let vectors = match scalar.node() {
                Node::Number(number) => smallvec![this.number(*number)?],
                Node::Index(index) => this.index(index)?,
                Node::Read(read) => this.read(read)?,
                Node::Cast(inner) if let Some(float) = bits_of(inner, scalar.dtype()) => this.value(float)?,
                Node::Cast(inner) => this.each(&[inner], |this, it| this.cast(it[0], inner.dtype(), scalar.dtype()))?,
                Node::Apply(function, arguments) => this.application(*function, arguments)?,
                Node::Reduce(reduce) => this.reduction(scalar, reduce)?,
            };
            this.scope().known.insert(scalar.clone(), vectors.clone());
            Ok(vectors)
        })
    }

    /// Works outside the innermost loops, as far as the first that matters.
    pub fn outside<T>(&mut self, matters: &dyn Fn(&Loop) -> bool, work: impl FnOnce(&mut Self) -> T) -> T {
        let level = self.scopes.iter().rposition(|scope| scope.along.as_ref().is_none_or(|(it, _)| matters(it)));
        let inner = self.scopes.split_off(level.unwrap_or(0) + 1);
        let result = work(self);
        self.scopes.extend(inner);
        result
    }

    /// Combines the values of some expressions, vector by vector.
    pub fn each(
        &mut self,
        scalars: &[&Scalar],
        mut combine: impl FnMut(&mut Self, &[Vector]) -> Result<Vector>,
    ) -> Result<Vectors> {
        let values = scalars.iter().map(|scalar| self.value(scalar)).collect::<Result<SmallVec<[_; 4]>>>()?;
        let inputs = |n: usize| values.iter().map(|it| it[n % it.len()]).collect::<Vectors>();
        (0..values.iter().map(Vectors::len).max().unwrap_or(1)).map(|n| combine(self, &inputs(n))).collect()
    }

    /// Adds the step that computes a new vector.
    pub fn computing(&mut self, step: impl FnOnce(Vector) -> Step) -> Vector {
        let result = Vector::Computed(self.computed);
        self.computed += 1;
        self.push(step(result));
        result
    }

    pub fn push(&mut self, step: Step) {
        self.scope().steps.push(step);
    }

    pub fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the strip itself is a scope")
    }

    /// The loop that the lanes run along, how many vectors a trip has, and whether it is the masked one.
    pub fn lanes(&self) -> Option<(Loop, usize, bool)> {
        self.scopes.iter().find_map(|scope| match scope.along.clone()? {
            (_, Pace::Single(_)) => None,
            (along, Pace::Vectors { count, .. }) => Some((along, count, false)),
            (along, Pace::Tail { .. }) => Some((along, 1, true)),
        })
    }

    pub fn is_tail(&self) -> bool {
        self.lanes().is_some_and(|(.., is_tail)| is_tail)
    }

    fn nest(&mut self, loops: &[Loop], body: Body) -> Result<()> {
        let Some((first, inner)) = loops.split_first() else { return body(self) };
        let left = self.new_slot(Slot::Counter);
        self.repeat(first, Pace::Single(left), &mut |this| this.nest(inner, body))
    }

    /// With a constant extent, the whole vectors that are left over make one shorter trip.
    fn in_lanes(&mut self, along: &Loop, body: Body) -> Result<()> {
        let most = (along.extent.range().high / LANES as i128).clamp(0, self.vectors as i128) as usize;
        let extent = along.extent.as_constant().map(|extent| extent.max(0) as usize);
        let mut is_first = true;
        for count in [most, extent.map_or(0, |it| it / LANES % most.max(1))].into_iter().filter(|&count| count > 0) {
            self.repeat(along, Pace::Vectors { count, is_first: std::mem::take(&mut is_first) }, body)?;
        }
        if !is_first && extent.is_some_and(|it| it % LANES == 0) {
            Ok(())
        } else {
            self.repeat(along, Pace::Tail { is_first }, body)
        }
    }

    fn repeat(&mut self, along: &Loop, pace: Pace, body: Body) -> Result<()> {
        let counts = bounds(&along.extent).into_iter().map(|bound| self.amount(bound)).collect::<Result<_>>()?;
        self.loops.push(along.clone());
        self.scopes.push(Scope { along: Some((along.clone(), pace)), ..Scope::default() });
        body(self)?;
        let Scope { counters, steps, .. } = self.scopes.pop().expect("it was pushed");
        self.push(Step::Loop(Box::new(Repeat { counts, pace, counters, body: steps })));
        Ok(())
    }

    fn reduction(&mut self, scalar: &Scalar, reduce: &Reduce) -> Result<Vectors> {
        let Reduce { combiner, loops, body } = reduce;
        let dtype = if body.dtype().is_float() { DType::F32 } else { body.dtype() };
        let identity = self.number(combiner.identity(dtype).expect("a combiner has an identity"))?;
        let (last, others) = loops.split_last().expect("a reduction has a loop");
        let is_free = self.lanes().is_none() && !has_reduction(body) && last.extent.range().high >= 8;
        let may_be_empty = loops.iter().any(|it| it.extent.range().low < 1);
        ensure!(
            !may_be_empty || body.reads().iter().all(|it| it.plain_indices().is_some()),
            "a lookup may not be made"
        );
        let totals = if is_free {
            let count = (last.extent.range().high / LANES as i128).min(self.vectors as i128).max(1) as usize;
            let totals = self.looped(count, identity, &mut |this, totals| {
                this.nest(others, &mut |this| this.in_lanes(last, &mut |this| this.accumulate(reduce, totals, true)))
            })?;
            smallvec![self.across_lanes(*combiner, dtype, &totals)?]
        } else if let Some(points) =
            all_positions(loops).filter(|it| it.len() as u32 * body.size() < 400 && !has_reduction(body))
        {
            let add = |totals: Vectors, point: &Vec<_>| self.combined(*combiner, &totals, &body.substitute(point)?);
            points.iter().try_fold(smallvec![identity], add)?
        } else {
            let count = self.lanes().filter(|(along, ..)| scalar.uses(along)).map_or(1, |(_, count, _)| count);
            self.looped(count, identity, &mut |this, totals| {
                this.nest(loops, &mut |this| this.accumulate(reduce, totals, false))
            })?
        };
        totals.into_iter().map(|total| self.cast(total, dtype, body.dtype())).collect()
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
        totals.iter().for_each(|&total| self.push(Step::Assign { total, value: identity, is_tail: false }));
        loops(self, &totals)?;
        self.totals -= count;
        Ok(totals.into_iter().map(|total| self.compute(EVEX_Vmovups_zmm_k1z_zmmm512, &[total])).collect())
    }

    fn accumulate(&mut self, reduce: &Reduce, totals: &[Vector], along_lanes: bool) -> Result<()> {
        let (count, is_tail) = self.lanes().filter(|_| along_lanes).map_or((totals.len(), false), |it| (it.1, it.2));
        for (&total, value) in totals.iter().zip(self.combined(reduce.combiner, &totals[..count], &reduce.body)?) {
            self.push(Step::Assign { total, value, is_tail });
        }
        Ok(())
    }

    /// Some totals with one more term each.
    fn combined(&mut self, combiner: Function, totals: &[Vector], term: &Scalar) -> Result<Vectors> {
        let dtype = if term.dtype().is_float() { DType::F32 } else { term.dtype() };
        let factors = match term.node() {
            Node::Apply(Function::Mul, factors) if combiner == Function::Add && term.dtype() == DType::F32 => factors,
            _ => std::slice::from_ref(term),
        };
        let values = factors.iter().map(|factor| self.value(factor)).collect::<Result<Vec<_>>>()?;
        let at = |vectors: &[Vector], n: usize| vectors[n % vectors.len()];
        let one = |n| match &values[..] {
            [a, b] => Ok(self.multiply_add(at(a, n), at(b, n), at(totals, n))),
            _ => self.apply(combiner, dtype, at(&values[0], n), at(totals, n)),
        };
        (0..values.iter().map(Vectors::len).fold(totals.len(), usize::max)).map(one).collect()
    }

    /// Gives every lane the combination of all the lanes of some vectors.
    fn across_lanes(&mut self, combiner: Function, dtype: DType, totals: &[Vector]) -> Result<Vector> {
        let mut total = totals[1..].iter().try_fold(totals[0], |a, &b| self.apply(combiner, dtype, a, b))?;
        for distance in [8, 4, 2, 1] {
            let partners = self.constant(std::array::from_fn(|lane| lane as u32 ^ distance));
            let swapped = self.compute(EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32, &[partners, total]);
            total = self.apply(combiner, dtype, total, swapped)?;
        }
        Ok(total)
    }
}

/// The f32 whose bits a cast to this type takes. A lane holds both alike.
fn bits_of(scalar: &Scalar, to: DType) -> Option<&Scalar> {
    let Node::Apply(Function::ToBits, arguments) = scalar.node() else { return None };
    Some(&arguments[0]).filter(|it| it.dtype() == DType::F32 && matches!(to, DType::I32 | DType::U32))
}

fn has_reduction(scalar: &Scalar) -> bool {
    matches!(scalar.node(), Node::Reduce(_)) || scalar.children().any(has_reduction)
}
