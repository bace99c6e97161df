//! The reference target: a plain interpreter of the core, and the oracle for everything else.
//!
//! It ignores schedules, checks every read, and reduces floats in f64. It is written to be obviously right, not fast.

mod primitive;

use std::collections::HashMap;

use tenon_ir::{
    Atom, Bindings, Context, DType, Device, Error, Expr, Flow, Function, Graph, Halt, Loop, Node, Number, OpKind,
    Program, Read, Result, Scalar, Segment, Tensor, Tiles, Type, bail, memory,
};

/// Runs a program whose named ops have all been expanded.
pub fn run(program: &Program, inputs: &[&Tensor], context: Context) -> std::result::Result<Vec<Tensor>, Halt> {
    run_briefly(program, inputs, context, u64::MAX)
}

/// The same, but it fails after evaluating so many scalar nodes.
pub fn run_briefly(
    program: &Program,
    inputs: &[&Tensor],
    context: Context,
    steps: u64,
) -> std::result::Result<Vec<Tensor>, Halt> {
    let (flow, segments) = Flow::new(program)?;
    flow.run(&mut Host { graph: &program.graph, segments, steps }, inputs, program.bind(inputs)?, context)
}

struct Host<'a> {
    graph: &'a Graph,
    segments: Vec<Segment>,
    steps: u64,
}

impl Device for Host<'_> {
    type Value = Tensor;

    fn run(&mut self, segment: usize, inputs: &[&Tensor], symbols: &Bindings) -> Result<Vec<Tensor>> {
        let mut interpreter = Interpreter { symbols, loops: Vec::new(), is_wide: false, steps: &mut self.steps };
        interpreter.segment(self.graph, &self.segments[segment], inputs.iter().copied().cloned().collect())
    }

    fn read(&mut self, value: &Tensor) -> Result<Tensor> {
        Ok(value.clone())
    }

    fn stack(&mut self, dtype: DType, shape: Vec<usize>, values: &[Tensor]) -> Result<Tensor> {
        Tensor::joined(dtype, shape, values)
    }
}

/// Runs a program with every float as an f64, which shows how much rounding it has. A cast to a narrower float still
/// rounds. It refuses control ops, and anything that looks at a float's bits.
pub fn run_in_f64(program: &Program, inputs: &[&Tensor], symbols: &Bindings, mut steps: u64) -> Result<Vec<Tensor>> {
    let mut interpreter = Interpreter { symbols, loops: Vec::new(), is_wide: true, steps: &mut steps };
    let inputs = inputs.iter().map(|input| interpreter.stored(input)).collect::<Result<_>>()?;
    interpreter.graph(&program.graph, inputs)
}

struct Interpreter<'a> {
    symbols: &'a Bindings,
    is_wide: bool,
    /// How many more scalar nodes may be evaluated.
    steps: &'a mut u64,
    /// The position of each loop that is running, innermost last.
    loops: Vec<(u64, i64)>,
}

impl Interpreter<'_> {
    /// The type in which values of a type are held.
    fn held(&self, dtype: DType) -> DType {
        if self.is_wide && dtype.is_float() { DType::F64 } else { dtype }
    }

    fn stored(&self, tensor: &Tensor) -> Result<Tensor> {
        match self.held(tensor.dtype()) {
            same if same == tensor.dtype() => Ok(tensor.clone()),
            wide => Tensor::from_numbers(wide, tensor.shape().into(), tensor.numbers()),
        }
    }

    fn graph(&mut self, graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.segment(graph, &Segment::whole(graph), inputs)
    }

    fn segment(&mut self, graph: &Graph, segment: &Segment, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let mut values: HashMap<_, _> = segment.inputs.iter().copied().zip(inputs).collect();
        for op in segment.ops.iter().map(|&op| graph.op(op)) {
            let operands = op.operands.iter().map(|operand| values[operand].clone()).collect();
            let results = self.op(&op.kind, graph.ty(op.results[0]), operands).map_err(|error| match &op.origin {
                Some(origin) if op.kind.region().is_none() => Error(format!("node `{origin}`: {error}")),
                _ => error,
            })?;
            values.extend(op.results.iter().copied().zip(results));
        }
        Ok(segment.outputs.iter().map(|output| values[output].clone()).collect())
    }

    fn op(&mut self, kind: &OpKind, ty: &Type, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let dtype = self.held(ty.dtype);
        let result = match kind {
            OpKind::Constant(constant) => self.stored(&constant.tensor.fetch()?)?,
            OpKind::Literal(_, contents) => {
                let elements = contents.iter().map(|element| self.scalar(element, &[])).collect::<Result<Vec<_>>>()?;
                Tensor::from_numbers(dtype, self.shape(ty)?, elements)?
            }
            OpKind::Structured(op) => {
                let shape = self.shape(ty)?;
                let mut elements = storage(dtype, &shape)?;
                self.nest(&op.loops, &mut |this| {
                    this.scalar(&op.body, &operands).map(|element| elements.push(element))
                })?;
                Tensor::from_numbers(dtype, shape, elements)?
            }
            OpKind::Reshape(_) => Tensor::from_bytes(dtype, self.shape(ty)?, operands[0].data().clone())?,
            OpKind::Primitive(op) => {
                let shape = self.shape(ty)?;
                let elements = primitive::evaluate(op, &operands, &shape)?;
                Tensor::from_numbers(dtype, shape, elements)?
            }
            OpKind::Tiles(tiles) => self.tiles(tiles, &operands)?,
            OpKind::Dispatch(body) | OpKind::Global(body) => return self.graph(body, operands),
            OpKind::Control(_) => bail!("a control op cannot run within a segment"),
            OpKind::Named(named) => bail!("the pipeline has not expanded the operator `{}`", named.name),
        };
        Ok(vec![result])
    }

    fn tiles(&mut self, tiles: &Tiles, operands: &[Tensor]) -> Result<Tensor> {
        let (dtype, shape) = (self.held(tiles.ty.dtype), self.shape(&tiles.ty)?);
        let mut elements = storage(dtype, &shape)?;
        elements.resize(shape.iter().product(), Number::integer(dtype, 0));
        let counters: Vec<Loop> = tiles.loops.iter().map(|it| it.counter.clone()).collect();
        self.nest(&counters, &mut |this| {
            let tile = this.graph(&tiles.body, operands.to_vec())?.remove(0);
            let offsets = tiles.offsets().iter().map(|offset| this.index(offset)).collect::<Result<Vec<_>>>()?;
            for (mut rest, element) in tile.numbers().enumerate() {
                let (mut position, mut stride) = (0, 1);
                for axis in (0..shape.len()).rev() {
                    position += (offsets[axis] as usize + rest % tile.shape()[axis]) * stride;
                    (rest, stride) = (rest / tile.shape()[axis], stride * shape[axis]);
                }
                elements[position] = element;
            }
            Ok(())
        })?;
        Tensor::from_numbers(dtype, shape, elements)
    }

    fn scalar(&mut self, scalar: &Scalar, operands: &[Tensor]) -> Result<Number> {
        *self.steps = self.steps.checked_sub(1).ok_or_else(|| Error("the program takes too long".into()))?;
        match scalar.node() {
            Node::Number(number) if self.is_wide => Ok(number.cast(self.held(number.dtype()))),
            Node::Number(number) => Ok(*number),
            Node::Index(index) => Ok(self.index(index)?.into()),
            Node::Read(read) => self.read(read, operands),
            Node::Cast(inner) if self.is_wide => {
                let (number, held) = (self.scalar(inner, operands)?, self.held(scalar.dtype()));
                let narrows = inner.dtype().is_float() && scalar.dtype().bits() <= inner.dtype().bits();
                Ok(if narrows { number.cast(scalar.dtype()).cast(held) } else { number.cast(held) })
            }
            Node::Cast(inner) => Ok(self.scalar(inner, operands)?.cast(scalar.dtype())),
            Node::Apply(Function::ToBits | Function::FromBits, _) if self.is_wide => bail!("an f64 has other bits"),
            Node::Apply(function, arguments) => {
                function.evaluate(&arguments.iter().map(|it| self.scalar(it, operands)).collect::<Result<Vec<_>>>()?)
            }
            Node::Reduce(reduce) => {
                let wide = if scalar.dtype().is_float() { DType::F64 } else { scalar.dtype() };
                let mut total = reduce.combiner.identity(wide).expect("a combiner has an identity");
                self.nest(&reduce.loops, &mut |this| {
                    total = reduce.combiner.evaluate(&[total, this.scalar(&reduce.body, operands)?.cast(wide)])?;
                    Ok(())
                })?;
                Ok(total.cast(self.held(scalar.dtype())))
            }
        }
    }

    fn read(&mut self, read: &Read, operands: &[Tensor]) -> Result<Number> {
        let (tensor, mut position) = (&operands[read.tensor as usize], 0);
        for (index, &extent) in read.indices.iter().zip(tensor.shape()) {
            let index = self.scalar(index, operands)?.to_i128();
            if !(0..extent as i128).contains(&index) {
                let Some(default) = &read.default else {
                    bail!("the index {index} is out of range for an axis of {extent}")
                };
                return self.scalar(default, operands);
            }
            position = position * extent + index as usize;
        }
        Ok(tensor.get(position))
    }

    /// Runs `body` at every position of some loops, in row-major order.
    fn nest(&mut self, loops: &[Loop], body: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let Some((outer, inner)) = loops.split_first() else { return body(self) };
        for position in 0..self.index(&outer.extent)? {
            self.loops.push((outer.id, position));
            self.nest(inner, body)?;
            self.loops.pop();
        }
        Ok(())
    }

    fn index(&self, index: &Expr) -> Result<i64> {
        let lookup = |atom: &Atom| match atom {
            Atom::Loop(it) => self.loops.iter().rfind(|(id, _)| *id == it.id).map(|(_, position)| *position),
            _ => self.symbols.lookup(atom),
        };
        index.evaluate(&lookup).ok_or_else(|| Error(format!("`{index}` is too large")))
    }

    fn shape(&self, ty: &Type) -> Result<Vec<usize>> {
        let extent =
            |extent| usize::try_from(self.index(extent)?).map_err(|_| Error(format!("{ty} has a negative extent")));
        ty.shape.iter().map(extent).collect()
    }
}

/// An empty list with room for a tensor's elements.
fn storage(dtype: DType, shape: &[usize]) -> Result<Vec<Number>> {
    memory::reserved(Tensor::byte_size(dtype, shape)? / dtype.size())
}
