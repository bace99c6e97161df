//! A strip under construction: its open loops, its slots and its constants. Each value is computed in the outermost loop
//! where it can be.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_ir::{Expr, Loop, Result, Scalar, Type, bail, ensure};

use super::parts::bounds;
use super::settings::{Limits, Settings};
use super::steps::{Amount, Counter, Lane, Machine, Repeat, Slot, Step, Strip, Trips, Vector, Words};

/// The value of an expression in one trip of the lanes' loop. If it is the same in all the trip's vectors, there may be
/// fewer, which repeat.
pub type Vectors = SmallVec<[Vector; 4]>;

/// The vector at a position among those of a value.
pub fn nth(vectors: &[Vector], position: usize) -> Vector {
    vectors[position % vectors.len()]
}

pub struct Builder<'a> {
    pub strip: Strip,
    pub machine: Machine,
    pub settings: &'a Settings,
    pub limits: Limits,
    /// The operands, the result, and the operand of each lookup.
    pub types: Vec<Type>,
    pub result: usize,
    /// Whether the value at hand is a default, whose reads are checked by the read that it belongs to.
    pub is_default: bool,
    /// Every loop that has been opened so far.
    pub loops: Vec<Loop>,
    /// How many totals are in use.
    pub totals: usize,
    /// How many more expressions may be lowered.
    pub budget: usize,
    scopes: Vec<Scope>,
    computed: usize,
}

/// An expression, and how it was lowered.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub scalar: Scalar,
    /// Whether it is an i64 that is held in one word.
    pub is_narrow: bool,
    pub is_default: bool,
}

/// The loop that the lanes run along, as it is open.
pub struct LanesLoop {
    pub along: Loop,
    /// How many vectors a trip has.
    pub count: usize,
    pub mask: Option<Vector>,
}

/// The code of a loop that is open, or of the whole strip.
#[derive(Default)]
struct Scope {
    along: Option<(Loop, Trips)>,
    counters: Vec<Counter>,
    slots: FxHashMap<Slot, usize>,
    known: FxHashMap<Key, Vectors>,
    steps: Vec<Step>,
}

type Body<'b, 'a> = &'b mut dyn FnMut(&mut Builder<'a>) -> Result<()>;

impl<'a> Builder<'a> {
    /// `types` are those of the operands and then of the result.
    pub fn new(
        machine: Machine,
        settings: &'a Settings,
        limits: Limits,
        types: Vec<Type>,
        budget: usize,
    ) -> Builder<'a> {
        Builder {
            strip: Strip::default(),
            machine,
            settings,
            limits,
            result: types.len() - 1,
            types,
            is_default: false,
            loops: Vec::new(),
            totals: 0,
            budget,
            scopes: vec![Scope::default()],
            computed: 0,
        }
    }

    pub fn finish(mut self) -> Strip {
        Strip { steps: self.scopes.remove(0).steps, ..self.strip }
    }

    pub fn push(&mut self, step: Step) {
        self.scope().steps.push(step);
    }

    /// Adds the step that computes a new vector.
    pub fn computing(&mut self, step: impl FnOnce(Vector) -> Step) -> Vector {
        let result = Vector::Computed(self.computed);
        self.computed += 1;
        self.push(step(result));
        result
    }

    pub fn known(&self, key: &Key) -> Option<Vectors> {
        self.scopes.iter().rev().find_map(|scope| scope.known.get(key)).cloned()
    }

    pub fn remember(&mut self, key: Key, vectors: Vectors) {
        self.scope().known.insert(key, vectors);
    }

    /// Works outside the innermost loops, as far as the first that matters.
    pub fn outside<T>(&mut self, matters: &dyn Fn(&Loop) -> bool, work: impl FnOnce(&mut Self) -> T) -> T {
        let level = self.scopes.iter().rposition(|scope| scope.along.as_ref().is_none_or(|(it, _)| matters(it)));
        let inner = self.scopes.split_off(level.unwrap_or(0) + 1);
        let result = work(self);
        self.scopes.extend(inner);
        result
    }

    /// A constant with a word for each lane.
    pub fn constant(&mut self, word: impl Fn(usize) -> u32) -> Vector {
        let (words, constants): (Words, _) = ((0..self.machine.lanes).map(word).collect(), &mut self.strip.constants);
        let position = constants.iter().position(|known| *known == words).unwrap_or(constants.len());
        constants.extend((position == constants.len()).then_some(words));
        Vector::Constant(position)
    }

    /// A constant with the same bits in each element.
    pub fn splat(&mut self, lane: Lane, bits: u64) -> Vector {
        self.constant(|word| (bits >> (32 * (word % lane.words()))) as u32)
    }

    pub fn float(&mut self, lane: Lane, value: f64) -> Vector {
        self.splat(lane, if lane == Lane::F64 { value.to_bits() } else { (value as f32).to_bits().into() })
    }

    pub fn truth(&mut self, holds: bool) -> Vector {
        self.constant(|_| if holds { u32::MAX } else { 0 })
    }

    /// The bits of each element, if it is a constant whose elements are all the same.
    pub fn as_splat(&self, lane: Lane, vector: Vector) -> Option<u64> {
        let Vector::Constant(number) = vector else { return None };
        let words = &self.strip.constants[number];
        let first = &words[..lane.words()];
        let bits = first.iter().rfold(0, |bits, &word| bits << 32 | u64::from(word));
        words.chunks(lane.words()).all(|it| it == first).then_some(bits)
    }

    pub fn lanes(&self) -> Option<LanesLoop> {
        self.scopes.iter().find_map(|scope| match scope.along.clone()? {
            (_, Trips::Single(_)) => None,
            (along, Trips::Vectors { count, .. }) => Some(LanesLoop { along, count, mask: None }),
            (along, Trips::Overlap) => Some(LanesLoop { along, count: 1, mask: None }),
            (along, Trips::Tail { .. }) => Some(LanesLoop { along, count: 1, mask: Some(Vector::Tail) }),
        })
    }

    /// The lanes that this trip has, unless it has all.
    pub fn tail(&self) -> Option<Vector> {
        self.lanes()?.mask
    }

    pub fn nest(&mut self, loops: &[Loop], body: Body<'_, 'a>) -> Result<()> {
        let Some((first, inner)) = loops.split_first() else { return body(self) };
        let left = self.new_slot(Slot::Counter);
        self.repeat(first, Trips::Single(left), &mut |this| this.nest(inner, body))
    }

    /// With a constant extent, the whole vectors that are left over make one shorter trip. The last positions may be
    /// taken twice if the body `is_repeatable`.
    pub fn in_lanes(&mut self, along: &Loop, is_repeatable: bool, body: Body<'_, 'a>) -> Result<()> {
        let (lanes, range) = (self.machine.lanes, along.extent.range());
        let most = (range.high / lanes as i128).clamp(0, self.settings.vectors as i128) as usize;
        let extent = along.extent.as_constant().map(|extent| extent.max(0) as usize);
        // Where masks are slow, whole vectors are worth a loop of their own.
        let rest = extent.map_or(usize::from(most > 1 && !self.machine.has_masks), |it| it / lanes % most.max(1));
        let mut is_first = true;
        for count in [most, rest].into_iter().filter(|&count| count > 0) {
            self.repeat(along, Trips::Vectors { count, is_first: std::mem::take(&mut is_first) }, body)?;
        }
        let overlaps = is_repeatable && !is_first && !self.machine.has_masks && range.low >= lanes as i128;
        match extent {
            Some(extent) if !is_first && extent % lanes == 0 => Ok(()),
            _ => self.repeat(along, if overlaps { Trips::Overlap } else { Trips::Tail { is_first } }, body),
        }
    }

    fn repeat(&mut self, along: &Loop, trips: Trips, body: Body<'_, 'a>) -> Result<()> {
        let counts = bounds(&along.extent).into_iter().map(|bound| self.amount(bound)).collect::<Result<_>>()?;
        self.loops.push(along.clone());
        self.scopes.push(Scope { along: Some((along.clone(), trips)), ..Scope::default() });
        body(self)?;
        let Scope { counters, steps, .. } = self.scopes.pop().expect("it was pushed");
        self.push(Step::Loop(Box::new(Repeat { counts, trips, counters, body: steps })));
        Ok(())
    }

    pub fn amount(&mut self, index: &Expr) -> Result<Amount> {
        match index.as_constant().map(i32::try_from) {
            Some(Ok(fixed)) => Ok(Amount::Fixed(fixed)),
            _ => self.slot(None, index).map(Amount::Slot),
        }
    }

    pub fn new_slot(&mut self, slot: Slot) -> usize {
        self.strip.slots.push(slot);
        self.strip.slots.len() - 1
    }

    /// The slot that holds an index, or the address of an element of a tensor, at the loops' current positions.
    pub fn slot(&mut self, tensor: Option<usize>, index: &Expr) -> Result<usize> {
        let wanted = tensor.map_or_else(|| Slot::Index(index.clone()), |tensor| Slot::Address(tensor, index.clone()));
        self.outside(&|it| index.uses(it), |this| {
            if let Some(&known) = this.scope().slots.get(&wanted) {
                return Ok(known);
            }
            let slot = match this.scope().along.clone() {
                None => this.new_slot(wanted.clone()),
                Some((along, Trips::Single(_))) => {
                    let (start, step) = split(index, &along)?;
                    ensure!(step.level() < Some(Loop::FIRST_ELEMENT), "the steps of `{index}` vary");
                    let size = tensor.map_or(1, |tensor| this.types[tensor].dtype.size());
                    let (start, step) = (this.slot(tensor, &start)?, this.amount(&(step * Expr::from(size)))?);
                    let slot = this.new_slot(Slot::Counter);
                    this.scope().counters.push(Counter { slot, start, step });
                    slot
                }
                Some(_) => bail!("`{index}` differs between lanes"),
            };
            this.scope().slots.insert(wanted, slot);
            Ok(slot)
        })
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the strip itself is a scope")
    }
}

/// An index at the start of a loop, and how far each trip moves it.
pub fn split(index: &Expr, along: &Loop) -> Result<(Expr, Expr)> {
    if !index.uses(along) {
        return Ok((index.clone(), Expr::ZERO));
    }
    let Some(step) = index.stride(along) else { bail!("`{index}` does not move by equal steps") };
    Ok((index - &step * along.position(), step))
}
