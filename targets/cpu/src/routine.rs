//! Flattens a segment into a list of kernel launches over numbered buffers.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_ir::{Contents, Graph, OpData, OpKind, Primitive, Region, Result, Segment, Tensor, Type, bail};

use crate::kernel::Kernel;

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
    pub views: Vec<(Type, Type)>,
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
    pub kernels: Vec<Kernel>,
    /// A global's entry is empty until it has run.
    pub stored: Vec<Option<Tensor>>,
    pub initializers: Vec<Initializer>,
    kernel_numbers: FxHashMap<Kernel, usize>,
}

impl Lowering {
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

impl Launch {
    /// Whether it must run, given the size of each buffer.
    pub fn is_needed(&self, sizes: &[usize]) -> bool {
        self.always || sizes[self.result] > 0
    }
}

impl Routine {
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
