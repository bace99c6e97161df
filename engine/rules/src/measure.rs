//! Integers that are known only at run time, as symbols.
//!
//! Shape arithmetic is followed up to where data enters it, element by element, and only that is measured. So the rest
//! of a shape stays constant, and two extents that come from one number are related. Where the arithmetic is more than
//! an index expression can say, its result is measured.

use std::sync::Arc;

use smallvec::SmallVec;
use tenon_ir::{
    Action, Atom, Control, DType, Elements, Expr, Graph, Guard, OpKind, Read, Scalar, Schedule, Symbol, Type, Value,
    ensure,
};

use crate::stop::{Outcome, Stop};
use crate::{Datum, Session};

/// The most elements that one operand may have measured.
const MAX_MEASURED: usize = 1 << 16;

/// An element that is made of more numbers from data than this is measured itself.
const MAX_SOURCES: usize = 4;

/// How many elements may be visited for the sake of one, and how many ops deep.
const EFFORT: u32 = 2000;
const MAX_DEPTH: u32 = 200;

/// An extent of a node's result is abbreviated if it has more atoms than this. Those of ordinary models have fewer.
const MAX_RESULT_ATOMS: usize = 128;

/// Whether an integer may be negative.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sign {
    Unsigned,
    Signed,
}

impl Session<'_> {
    /// The elements of a value, with new symbols for what data decides. Floats cannot be symbols, and are asked for.
    pub(crate) fn measured(&mut self, value: Value, sign: Sign) -> Outcome<Datum> {
        if self.with_contents(value).is_some() || self.graph.ty(value).dtype.is_float() {
            return self.required(value).map(|known| self.contents(known).into());
        }
        let (value, count) = self.with_constant_count(value)?;
        let ty = self.graph.ty(value);
        ensure!(
            count <= MAX_MEASURED,
            "an operand of type {ty} decides a shape, but has more than {MAX_MEASURED} elements"
        );
        (0..count).map(|position| self.measured_element(value, position, sign).map(Datum::from)).collect()
    }

    /// An extent, or a new symbol for it if it has more than so many atoms. What is built from it then stays short.
    pub(crate) fn abbreviated(&mut self, extent: &Expr, most: usize) -> Outcome<Expr> {
        if extent.size() as usize <= most || extent.level().is_some() || extent.overflowed() {
            return Ok(extent.clone());
        }
        let number = self.scalar_literal(extent.clone().into())?;
        self.measure(number, Symbol::extent)
    }

    /// A node's result, as a view with its very long extents abbreviated. A chain of crops would otherwise outgrow what
    /// an expression can hold.
    pub(crate) fn with_short_extents(&mut self, result: &Datum) -> Outcome<Datum> {
        let Datum::Tensor(value) = *result else { return Ok(result.clone()) };
        let long = self.graph.ty(value).shape.clone();
        let short =
            long.iter().map(|it| self.abbreviated(it, MAX_RESULT_ATOMS)).collect::<Outcome<SmallVec<[_; 8]>>>()?;
        Ok(if *short == *long { value } else { self.graph.reshape(value, &short)? }.into())
    }

    /// The number that every element of a value is, if that follows from how it is made.
    pub(crate) fn fill_value(&mut self, mut value: Value) -> Outcome<Option<Scalar>> {
        self.staging.reliances += 1;
        loop {
            let elements: Vec<Scalar> = match (self.graph.contents(value), self.graph.kind(value)) {
                (Some(contents), _) => contents.to_vec(),
                (_, Some(OpKind::Constant(constant))) => constant.tensor.numbers().map(Scalar::from).collect(),
                (_, Some(OpKind::Named(_))) => {
                    value = self.meaning(value)?;
                    continue;
                }
                (_, Some(OpKind::Structured(_) | OpKind::Reshape(_))) => {
                    let body = self.graph.open(value)?.body;
                    if let Some(read @ Read { default: None, .. }) = body.as_read() {
                        value = read.value();
                        continue;
                    }
                    vec![body]
                }
                _ => Vec::new(),
            };
            let first = elements.first().filter(|first| first.as_number().is_some());
            return Ok(first.filter(|first| elements.iter().all(|other| other == *first)).cloned());
        }
    }

    /// A view of a value, and its count. If that is symbolic, it is asked for.
    fn with_constant_count(&mut self, value: Value) -> Outcome<(Value, usize)> {
        let count = self.graph.ty(value).count();
        if let Some(shape) = self.graph.ty(value).static_shape() {
            return Ok((value, shape.into_iter().fold(1, usize::saturating_mul)));
        }
        let (name, count) = (self.fresh_name("count"), self.scalar_literal(count.into())?);
        let answer = self.answered(name, count)?;
        let count = self.graph.contents(answer).and_then(|it| it[0].as_index()).cloned().unwrap_or(Expr::ZERO);
        Ok((self.graph.reshape(value, std::slice::from_ref(&count))?, count.constant_part() as usize))
    }

    fn measured_element(&mut self, value: Value, position: usize, sign: Sign) -> Outcome<Expr> {
        let mark = self.mark();
        let mut found = Tracer::new(self, None).integer(value, position)?;
        if sign == Sign::Signed || !found.symbols().iter().any(Symbol::is_signed) {
            return Ok(found);
        }
        // If an extent grows with one new symbol and is negative when that is, the symbol needs no sign.
        if let ([term], &[anchor]) = (found.terms(), &self.staging.anchors[mark.anchors..])
            && let [Atom::Symbol(symbol)] = &term.atoms[..]
            && self.graph.kind(anchor).and_then(OpKind::control).is_some_and(|it| it.defines.contains(symbol))
            && term.coefficient > 0
            && found.constant_part() <= 0
        {
            let unsigned = symbol.name.clone();
            self.retreat(mark);
            found = Tracer::new(self, Some(unsigned)).integer(value, position)?;
        }
        if !found.is_nonnegative() {
            self.guards.add(Guard::AtMost(Expr::ZERO, found.clone()));
        }
        Ok(found)
    }

    /// A new symbol for an `i64[]`, made from its name; or the constant that it is assumed to be.
    fn measure(&mut self, number: Value, symbol: impl FnOnce(Arc<str>) -> Symbol) -> Outcome<Expr> {
        let (name, answer) = self.fresh_symbol();
        if let Some(answer) = answer {
            return self.expect(number, &answer).map(|_| (answer.get(0).to_i128() as i64).into());
        }
        let symbol = symbol(name);
        let (types, defines) = (vec![Type::new(DType::I64, [])], vec![symbol.clone()]);
        self.control(Control { action: Action::Measure, types, defines }, &[number]).map(|_| symbol.into())
    }

    /// What the definition of a named op gives for one of its results.
    fn meaning(&mut self, value: Value) -> Outcome<Value> {
        if let (None, Some(op)) = (self.staging.meanings.get(&value), self.graph.producer(value))
            && let OpKind::Named(named) = op.kind.clone()
        {
            let (operands, results) = (op.operands.clone(), op.results.clone());
            let meanings = self.expand_named(&named, &operands)?.tensors()?;
            self.staging.meanings.extend(results.into_iter().zip(meanings));
        }
        Ok(self.staging.meanings[&value])
    }
}

/// Follows one element up the graph.
struct Tracer<'a, 'l> {
    session: &'a mut Session<'l>,
    /// The symbols that it makes may be signed, but not one of this name.
    unsigned: Option<Arc<str>>,
    effort: u32,
    depth: u32,
    /// Why it has given up, if it was for a fault.
    stop: Option<Stop>,
}

impl<'a, 'l> Tracer<'a, 'l> {
    fn new(session: &'a mut Session<'l>, unsigned: Option<Arc<str>>) -> Tracer<'a, 'l> {
        Tracer { session, unsigned, effort: EFFORT, depth: 0, stop: None }
    }

    /// An element of a static shape, in terms of what it is made from if possible, and else as a symbol of its own.
    fn integer(&mut self, value: Value, position: usize) -> Outcome<Expr> {
        if let Some(known) = self.session.staging.measured.entries.get(&(value, position)) {
            return Ok(known.clone());
        }
        let (mark, dtype) = (self.session.mark(), self.session.graph.ty(value).dtype);
        let derived = self.derive(value, position)?.and_then(|it| as_integer(&it, dtype));
        let found = match derived {
            Some(derived) if self.session.staging.anchors.len() <= mark.anchors + MAX_SOURCES => derived,
            _ => {
                // The names stay taken, so that none can mean one thing in one typing and another in the next.
                self.session.close(mark);
                self.source(value, position)?
            }
        };
        self.session.staging.measured.insert((value, position), found.clone());
        Ok(found)
    }

    /// Measures an element. One that follows from shapes alone, as through floats, is hoped not to be negative.
    fn source(&mut self, value: Value, position: usize) -> Outcome<Expr> {
        let Session { graph, staging, .. } = &mut *self.session;
        let is_hoped = !staging.assumptions.is_cautious && follows_from_shapes(graph, value);
        let flat = graph.reshape(value, &[graph.ty(value).count()])?;
        let element = graph.read(flat, vec![Expr::from(position).into()], None)?.cast(DType::I64)?;
        let number = graph.structured(&[], &element, Schedule::Plain)?;
        let symbol = |name| match is_hoped || self.unsigned.as_ref() == Some(&name) {
            true => Symbol::extent(name),
            false => Symbol::signed(name),
        };
        let found = self.session.measure(number, symbol)?;
        self.session.staging.hopes.extend(is_hoped.then(|| Guard::AtMost(Expr::ZERO, found.clone())));
        Ok(found)
    }

    /// An element in terms of those of the op's operands; `None` if the op is not shape arithmetic.
    fn derive(&mut self, value: Value, position: usize) -> Outcome<Option<Scalar>> {
        if let Some(known) = self.session.with_contents(value) {
            return Ok(self.session.graph.contents(known).and_then(|contents| contents.get(position).cloned()));
        }
        if self.effort == 0 || self.depth == MAX_DEPTH || !self.is_shape_like(value) {
            return Ok(None);
        }
        (self.effort, self.depth) = (self.effort - 1, self.depth + 1);
        let graph = &self.session.graph;
        let is_arithmetic = || graph.operands(value).iter().all(|&operand| self.is_shape_like(operand));
        let derived = match graph.kind(value) {
            Some(OpKind::Constant(constant)) => Some(constant.tensor.get(position).into()),
            Some(OpKind::Named(_)) if self.session.staging.meanings.contains_key(&value) || is_arithmetic() => {
                let meaning = self.session.meaning(value)?;
                self.at(meaning, position)
            }
            Some(OpKind::Structured(_) | OpKind::Reshape(_)) if is_arithmetic() => {
                graph.open(value)?.element(position, self)
            }
            _ => None,
        };
        self.depth -= 1;
        self.stop.take().map_or(Ok(derived), Err)
    }

    /// Only i64 and i32 can hold a symbol. An element of another type must be a number.
    fn at(&mut self, value: Value, position: usize) -> Option<Scalar> {
        let dtype = self.session.graph.ty(value).dtype;
        let found = crate::code::with_stack(self.depth as usize, || match dtype {
            DType::I64 | DType::I32 => self.integer(value, position).map(|index| Some(as_element(index, dtype))),
            _ => self.derive(value, position).map(|element| element.filter(|it| it.as_number().is_some())),
        });
        found.map_err(|stop| self.stop = Some(stop)).ok()?
    }

    fn is_shape_like(&self, value: Value) -> bool {
        let (graph, ty) = (&self.session.graph, self.session.graph.ty(value));
        let is_small = ty.static_shape().is_some() && ty.count().range().high <= MAX_MEASURED as i128;
        graph.contents(value).is_some() || (is_small && !ty.dtype.is_float())
    }
}

impl Elements for Tracer<'_, '_> {
    fn ty(&self, read: &Read) -> &Type {
        self.session.graph.ty(read.value())
    }

    fn element(&mut self, read: &Read, position: usize) -> Option<Scalar> {
        self.at(read.value(), position)
    }
}

/// Whether a value is computed, in a few steps, from nothing but constants and extents.
fn follows_from_shapes(graph: &Graph, value: Value) -> bool {
    let (mut steps, mut meets_data) = (0..MAX_DEPTH, false);
    graph.postorder(&[value], |it| {
        let is_unknown = graph.contents(it).is_none();
        meets_data |=
            is_unknown && (graph.kind(it).is_none_or(|kind| kind.control().is_some()) || steps.next().is_none());
        Some(it).filter(|_| is_unknown && !meets_data)
    });
    !meets_data
}

/// A signed symbol that was measured from an i32 has lost that range, so it is passed on as an i64.
fn as_element(index: Expr, dtype: DType) -> Scalar {
    let wide = Scalar::from(index);
    wide.cast(dtype).ok().filter(|it| it.as_number().is_some() || it.as_extent().is_some()).unwrap_or(wide)
}

/// The index expression that an element of some type is. Of an i32 that is passed as an i64, only a copy will do, since
/// arithmetic would not wrap as it should.
fn as_integer(element: &Scalar, dtype: DType) -> Option<Expr> {
    if let Some(number) = element.as_number() {
        return Some((number.to_i128() as i64).into());
    }
    element.as_extent().filter(|it| !it.overflowed() && (element.dtype() == dtype || it.as_symbol().is_some())).cloned()
}
