//! From a structured op to the steps of a strip. Each value is computed in the outermost loop where it can be.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tenon_ir::{Access, DType, Expr, Function, Loop, Node, Result, Scalar, Structured, Type, ensure};

use super::parts::{Part, bounds};
use super::{Amount, LANES, Pace, Repeat, Settings, Slot, Step, Vector, Wide};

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

type Body<'a> = &'a mut dyn FnMut(&mut Lowering) -> Result<()>;

impl Wide {
    /// Lowers an op whose result has these strides, or says why it cannot be a strip.
    pub fn new(op: &Structured, settings: &Settings, operands: &[Type], strides: &[Expr]) -> Result<Wide> {
        let offset = Access::offset(&Vec::from_iter(op.loops.iter().map(Loop::position)), strides);
        let last = op.loops.last().filter(|_| settings.unrolled.contains(&(op.loops.len() - 1)));
        let in_word = (4 / op.body.dtype().size()).max(1);
        let is_joined = last.is_some_and(|it| it.extent == in_word.into()) && strides.last() == Some(&Expr::ONE);
        let (outer, whole) = Part::whole(op, settings, operands)?;
        let lower = |parts: Vec<Part>| {
            let mut this = Lowering {
                wide: Wide { outer, ..Wide::default() },
                types: operands.iter().cloned().chain([op.ty()]).collect(),
                result: operands.len(),
                joined: if is_joined { in_word } else { 1 },
                is_optional: false,
                loops: Vec::new(),
                scopes: vec![Scope::default()],
                vectors: settings.vectors,
                computed: 0,
                totals: 0,
            };
            for Part { loops, lanes, points } in parts {
                let element = |point| Ok((op.body.substitute(point)?, offset.substitute_loops(point)));
                let elements = points.iter().map(|point| element(point)).collect::<Result<Vec<_>>>()?;
                this.nest(&loops, &mut |this| this.in_lanes(&lanes, &mut |this| this.elements(&elements)))?;
            }
            Ok(Wide { steps: this.scopes.remove(0).steps, ..this.wide })
        };
        if let Some(size) = settings.block {
            return lower(whole.in_blocks(size)?);
        }
        // These only save time, and may make a read's range too hard to prove.
        let is_plain = settings.unrolled.is_empty() && !settings.along_reductions;
        let faster =
            || whole.in_stretches(&op.body, operands).or_else(|| whole.in_one_row(&op.body, operands, &offset));
        is_plain.then(faster).flatten().and_then(|parts| lower(parts).ok()).map_or_else(|| lower(vec![whole]), Ok)
    }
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
