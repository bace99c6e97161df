//! Flattens a segment into a list of kernel launches over numbered buffers, for the targets that generate code.

#![expect(missing_docs, reason = "the fields say what they are")]

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::nest::{Nest, Temporary};
use crate::{
    Bindings, Contents, Error, Expr, Graph, Number, OpData, OpKind, Primitive, Region, Result, Scalar, Segment, Tensor,
    Type, bail, ensure,
};

/// What one launch computes: a structured op, a primitive or a nest of tiles. Equal ones share their code.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub kind: OpKind,
    pub operands: Vec<Type>,
}

/// Where a tensor's data is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Input(usize),
    /// A position in the model's table of constants and globals.
    Stored(usize),
    Buffer(usize),
}

/// A segment as straight-line work.
#[derive(Debug, Default)]
pub struct Routine {
    pub buffers: Vec<Buffer>,
    /// What the host writes before the first launch, and into which buffer.
    pub literals: Vec<(usize, Contents)>,
    pub launches: Vec<Launch>,
    pub outputs: Vec<(Place, Type)>,
    /// The two types of each reshape, whose counts must agree.
    views: Vec<(Type, Type)>,
    /// For each kernel, the temporaries whose extents must be checked.
    doubts: BTreeMap<usize, Vec<Temporary>>,
}

/// A routine's sizes for some values of the symbols.
#[derive(Debug)]
pub struct Extents {
    /// Of each buffer, in bytes.
    pub sizes: Vec<usize>,
    pub literals: Vec<Tensor>,
    pub output_shapes: Vec<Vec<usize>>,
}

#[derive(Debug)]
pub struct Buffer {
    pub ty: Type,
    /// The launches from the one that writes it to the last that reads it.
    pub lifetime: std::ops::Range<usize>,
    pub is_output: bool,
}

#[derive(Debug)]
pub struct Launch {
    pub kernel: usize,
    pub operands: Vec<Place>,
    pub result: usize,
    /// Whether it runs even if its result is empty, as a scatter does to check its indices.
    pub always: bool,
    pub origin: Option<Arc<str>>,
}

/// A global, to be run at load.
#[derive(Debug)]
pub struct Initializer {
    pub body: Region,
    /// Both are positions in the table of stored tensors.
    pub operands: Vec<usize>,
    pub results: Vec<usize>,
}

/// Collects what all the routines of a program share.
#[derive(Default)]
pub struct Lowering {
    kernels: Vec<Kernel>,
    /// A global's entry is empty until it has run.
    pub stored: Vec<Option<Tensor>>,
    pub initializers: Vec<Initializer>,
    kernel_numbers: FxHashMap<Kernel, usize>,
}

impl Lowering {
    /// The kernels so far. Later routines number theirs afresh.
    pub fn take_kernels(&mut self) -> Vec<Kernel> {
        self.kernel_numbers.clear();
        std::mem::take(&mut self.kernels)
    }

    pub fn routine(&mut self, graph: &Graph, segment: &Segment) -> Result<Routine> {
        let mut routine = Routine::default();
        let outputs =
            self.segment(&mut routine, graph, segment, (0..segment.inputs.len()).map(Place::Input).collect(), None)?;
        routine.outputs =
            outputs.into_iter().zip(segment.outputs.iter().map(|&output| graph.ty(output).clone())).collect();
        for (place, _) in &routine.outputs {
            if let Place::Buffer(buffer) = place {
                routine.buffers[*buffer].is_output = true;
            }
        }
        Ok(routine)
    }

    /// Ops in a shared region keep the origins of its first user, so `origin` stands in for theirs.
    fn segment(
        &mut self,
        routine: &mut Routine,
        graph: &Graph,
        segment: &Segment,
        inputs: Vec<Place>,
        origin: Option<&Arc<str>>,
    ) -> Result<Vec<Place>> {
        let mut places: FxHashMap<_, _> = segment.inputs.iter().copied().zip(inputs).collect();
        for op in segment.ops.iter().map(|&op| graph.op(op)) {
            let operands = op.operands.iter().map(|operand| places[operand]).collect();
            let results = self.op(routine, graph, op, operands, origin.or(op.origin.as_ref()))?;
            places.extend(op.results.iter().copied().zip(results));
        }
        Ok(segment.outputs.iter().map(|output| places[output]).collect())
    }

    fn op(
        &mut self,
        routine: &mut Routine,
        graph: &Graph,
        op: &OpData,
        operands: Vec<Place>,
        origin: Option<&Arc<str>>,
    ) -> Result<Vec<Place>> {
        let ty = graph.ty(op.results[0]);
        let place = match &op.kind {
            OpKind::Constant(constant) => Place::Stored(self.store(Some(constant.tensor.clone()))),
            OpKind::Literal(_, contents) => {
                match contents.iter().map(|it| it.as_number()).collect::<Option<Vec<_>>>().zip(ty.static_shape()) {
                    Some((numbers, shape)) => {
                        Place::Stored(self.store(Some(Tensor::from_numbers(ty.dtype, shape, numbers)?)))
                    }
                    None => {
                        routine.literals.push((routine.buffers.len(), contents.clone()));
                        Place::Buffer(routine.add_buffer(ty, 0))
                    }
                }
            }
            OpKind::Reshape(_) => {
                routine.views.push((graph.ty(op.operands[0]).clone(), ty.clone()));
                operands[0]
            }
            OpKind::Structured(_) | OpKind::Primitive(_) | OpKind::Tiles(_) => {
                let kernel = Kernel {
                    kind: op.kind.clone(),
                    operands: op.operands.iter().map(|&it| graph.ty(it).clone()).collect(),
                };
                let kernel = *self.kernel_numbers.entry(kernel).or_insert_with_key(|kernel| {
                    self.kernels.push(kernel.clone());
                    self.kernels.len() - 1
                });
                if let (Entry::Vacant(doubts), OpKind::Tiles(_)) = (routine.doubts.entry(kernel), &op.kind) {
                    let temporaries = self.kernels[kernel].nest()?.temporaries.into_iter();
                    doubts.insert(temporaries.filter(Temporary::is_doubtful).collect());
                }
                let always = matches!(op.kind, OpKind::Primitive(Primitive::Scatter(_)));
                routine.launch(
                    Launch { kernel, operands, result: routine.buffers.len(), always, origin: origin.cloned() },
                    ty,
                )
            }
            OpKind::Dispatch(body) => return self.segment(routine, body, &Segment::whole(body), operands, origin),
            OpKind::Global(body) => {
                let stored = |place| if let Place::Stored(position) = place { Some(position) } else { None };
                let Some(operands) = operands.into_iter().map(stored).collect() else {
                    bail!("a global reads a run-time value")
                };
                let results: Vec<usize> = op.results.iter().map(|_| self.store(None)).collect();
                self.initializers.push(Initializer { body: body.clone(), operands, results: results.clone() });
                return Ok(results.into_iter().map(Place::Stored).collect());
            }
            OpKind::Control(_) => unreachable!("a segment has no control"),
            OpKind::Named(named) => bail!("the pipeline has not expanded the operator `{}`", named.name),
        };
        Ok(vec![place])
    }

    fn store(&mut self, tensor: Option<Tensor>) -> usize {
        self.stored.push(tensor);
        self.stored.len() - 1
    }
}

impl Kernel {
    pub fn result_type(&self) -> Result<Type> {
        match &self.kind {
            OpKind::Tiles(tiles) => Ok(tiles.ty.clone()),
            OpKind::Structured(op) => Ok(op.ty()),
            OpKind::Primitive(primitive) => primitive.result_type(&self.operands.iter().collect::<Vec<_>>()),
            other => bail!("`{}` is not a kernel", other.name()),
        }
    }

    /// Its loops and ops, unless it is a primitive.
    pub fn nest(&self) -> Result<Nest> {
        Nest::new(&self.kind, &self.operands)
    }

    /// The extents of the grid, which has a task at each position.
    pub fn grid(&self) -> Vec<&Expr> {
        match &self.kind {
            OpKind::Primitive(Primitive::Sort(_)) => vec![&self.operands[0].shape[0]],
            OpKind::Tiles(tiles) => tiles.loops[..tiles.grid_rank()].iter().map(|it| &it.counter.extent).collect(),
            _ => Vec::new(),
        }
    }
}

impl Launch {
    /// The error for a fault that it met as it ran.
    pub fn fault(&self, message: &str) -> Error {
        Error(
            self.origin
                .as_ref()
                .map_or_else(|| message.into(), |origin| format!("at or just before node `{origin}`: {message}")),
        )
    }

    /// Whether it must run, given the size of each buffer.
    pub fn is_needed(&self, sizes: &[usize]) -> bool {
        self.always || sizes[self.result] > 0
    }
}

impl Routine {
    /// All that it reads or gives.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.launches
            .iter()
            .flat_map(|launch| &launch.operands)
            .chain(self.outputs.iter().map(|(place, _)| place))
            .copied()
    }

    /// Works out all that follows from the values of the symbols. It fails if any tensor would have a negative extent.
    pub fn extents(&self, bindings: &Bindings) -> Result<Extents> {
        let size = |ty: &Type| Tensor::byte_size(ty.dtype, &bindings.shape(ty)?);
        for (from, to) in &self.views {
            ensure!(
                size(from)? == size(to)?,
                "{:?} cannot be reshaped to {:?}",
                bindings.shape(from)?,
                bindings.shape(to)?
            );
        }
        self.doubts.values().flatten().try_for_each(|doubt| doubt.check(bindings))?;
        let element = |it: &Scalar| match it.as_extent() {
            Some(extent) => bindings.evaluate(extent).map(Number::from),
            None => Ok(it.as_number().expect("an element of a literal is a number or an extent")),
        };
        let literal = |(buffer, contents): &(usize, Contents)| {
            let (ty, elements) = (&self.buffers[*buffer].ty, contents.iter().map(element).collect::<Result<Vec<_>>>()?);
            Tensor::from_numbers(ty.dtype, bindings.shape(ty)?, elements)
        };
        Ok(Extents {
            sizes: self.buffers.iter().map(|buffer| size(&buffer.ty)).collect::<Result<_>>()?,
            literals: self.literals.iter().map(literal).collect::<Result<_>>()?,
            output_shapes: self.outputs.iter().map(|(_, ty)| bindings.shape(ty)).collect::<Result<_>>()?,
        })
    }

    fn launch(&mut self, launch: Launch, ty: &Type) -> Place {
        let now = self.launches.len();
        for operand in &launch.operands {
            if let Place::Buffer(buffer) = operand {
                self.buffers[*buffer].lifetime.end = now + 1;
            }
        }
        self.launches.push(launch);
        Place::Buffer(self.add_buffer(ty, now))
    }

    fn add_buffer(&mut self, ty: &Type, first: usize) -> usize {
        self.buffers.push(Buffer { ty: ty.clone(), lifetime: first..first + 1, is_output: false });
        self.buffers.len() - 1
    }
}
