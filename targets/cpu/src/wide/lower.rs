//! From a structured op to the steps of a strip. Each value is computed in the outermost loop where it can be.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tenon_ir::{
    Access, Atom, DType, Expr, Function, Loop, Node, Result, Scalar, Structured, Type, bail, dense_strides, ensure,
};

use super::gather::is_scattered;
use super::{Amount, LANES, Pace, Repeat, Settings, Slot, Step, Vector, Wide};

/// The most positions of a nest that becomes straight code.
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
    /// How many neighbouring elements of the result share a lane.
    joined: usize,
    /// Whether the value at hand is one that the op might not evaluate.
    pub is_optional: bool,

    /// Every loop that has been opened so far.
    pub loops: Vec<Loop>,
    pub scopes: Vec<Scope>,
    pub vectors: usize,
    computed: usize,
    pub totals: usize,
}

/// The code of a loop that is open, or of the whole strip.
#[derive(Default)]
pub struct Scope {
    pub along: Option<(Loop, Pace)>,
    pub counters: Vec<(usize, usize, Amount)>,
    pub slots: FxHashMap<Slot, usize>,
    pub known: FxHashMap<Scalar, Vectors>,
    steps: Vec<Step>,
}

/// A position for each of some loops.
pub type Point = Vec<(Loop, Expr)>;

/// Some of an op's elements: a nest of loops, and the points that each trip of it computes.
struct Part {
    loops: Vec<Loop>,
    points: Vec<Point>,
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
        let parts = match settings.block {
            Some(size) => in_blocks(loops, size)?,
            None => vec![Part { loops, points }],
        };
        let offset = Access::offset(&Vec::from_iter(op.loops.iter().map(Loop::position)), strides);
        let element = |point: &Point| Ok((op.body.substitute(point)?, offset.substitute_loops(point)));

        let last = op.loops.last().filter(|_| settings.unrolled.contains(&(op.loops.len() - 1)));
        let in_word = (4 / op.body.dtype().size()).max(1);
        let is_joined = last.is_some_and(|it| it.extent == in_word.into()) && strides.last() == Some(&Expr::ONE);
        let joined = if is_joined { in_word } else { 1 };

        let mut this = Lowering {
            wide: Wide { outer, ..Wide::default() },
            types: operands.iter().cloned().chain([op.ty()]).collect(),
            result: operands.len(),
            joined,
            is_optional: false,
            loops: Vec::new(),
            scopes: vec![Scope::default()],
            vectors: settings.vectors,
            computed: 0,
            totals: 0,
        };
        for Part { loops, points } in parts {
            let elements = points.iter().map(element).collect::<Result<Vec<_>>>()?;
            this.nest(&loops, &mut |this| this.in_lanes(&lanes, &mut |this| this.elements(&elements)))?;
        }
        Ok(Wide { steps: this.scopes.remove(0).steps, ..this.wide })
    }
}

/// The last loop in blocks of some size, and then what is left of it.
fn in_blocks(mut loops: Vec<Loop>, size: i64) -> Result<Vec<Part>> {
    let Some(across) = loops.pop() else { bail!("there is no loop to take in blocks") };
    let part = |start: Expr, trips: Expr, size: i64| {
        let block = Loop { id: across.id, extent: trips };
        let first = start + block.position() * Expr::from(size);
        let points = (0..size).map(|n| vec![(across.clone(), &first + Expr::from(n))]).collect();
        (size > 0 && block.extent != Expr::ZERO).then(|| Part { loops: [&loops[..], &[block]].concat(), points })
    };
    let (blocks, left) = (across.extent.floor_div(&size.into()), across.extent.modulo(&size.into()));
    let done = &blocks * Expr::from(size);
    let rest = match left.as_constant() {
        Some(size) => part(done, Expr::ONE, size),
        None => part(done, left, 1),
    };
    Ok(part(Expr::ZERO, blocks, size).into_iter().chain(rest).collect())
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
pub fn all_positions(loops: &[Loop]) -> Option<Vec<Point>> {
    loops.iter().try_fold(vec![Vec::new()], |points, it| {
        let count = it.extent.as_constant().filter(|count| (1..=MAX_UNROLLED / points.len() as i64).contains(count))?;
        let longer =
            |point: &Vec<_>| Vec::from_iter((0..count).map(|n| [&point[..], &[(it.clone(), n.into())]].concat()));
        Some(points.iter().flat_map(longer).collect())
    })
}

impl Lowering {
    /// Computes some elements, and stores each at its offset.
    fn elements(&mut self, elements: &[(Scalar, Expr)]) -> Result<()> {
        self.reduce_together(elements.iter().map(|(body, _)| body))?;
        elements.chunks(self.joined).try_for_each(|together| {
            let values = together.iter().map(|(body, _)| self.value(body)).collect::<Result<Vec<_>>>()?;
            self.store(&together[0].1, &values)
        })
    }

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

    pub fn nest(&mut self, loops: &[Loop], body: Body) -> Result<()> {
        let Some((first, inner)) = loops.split_first() else { return body(self) };
        let left = self.new_slot(Slot::Counter);
        self.repeat(first, Pace::Single(left), &mut |this| this.nest(inner, body))
    }

    /// With a constant extent, the whole vectors that are left over make one shorter trip.
    pub fn in_lanes(&mut self, along: &Loop, body: Body) -> Result<()> {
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
}

/// The f32 whose bits a cast to this type takes. A lane holds both alike.
fn bits_of(scalar: &Scalar, to: DType) -> Option<&Scalar> {
    let Node::Apply(Function::ToBits, arguments) = scalar.node() else { return None };
    Some(&arguments[0]).filter(|it| it.dtype() == DType::F32 && matches!(to, DType::I32 | DType::U32))
}
