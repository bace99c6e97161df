//! The kinds of op. An op's kind holds everything about it but its operands, so equal kinds do the same thing.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::{Contents, Control, DType, Expr, Graph, Loop, Number, Primitive, Scalar, Spread, Tensor, Type};

/// What an op does.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum OpKind {
    /// Data that came with the model.
    Constant(Arc<Constant>),
    /// A small tensor of numbers and extents, which the host writes before the first kernel.
    Literal(Type, Contents),
    /// An operator defined in the rule language.
    Named(Arc<Named>),
    /// A tensor given by an expression for each element.
    Structured(Arc<Structured>),
    /// The operand's elements, in the same order, under another shape. It moves no data.
    Reshape(Type),
    /// A scan, a scatter or a sort.
    Primitive(Primitive),
    /// Something that the host does between kernels.
    Control(Arc<Control>),
    /// A tensor computed one tile at a time.
    Tiles(Arc<Tiles>),
    /// A region that is scheduled and compiled as one unit.
    Dispatch(Region),
    /// A region over constants that runs once, at load. Its results belong to the model.
    Global(Region),
}

/// Data that came with the model.
#[derive(Debug, Clone)]
pub struct Constant {
    /// The weight's name, if it has one.
    pub name: Option<Arc<str>>,
    /// The data.
    pub tensor: Tensor,
}

/// A use of an operator that is defined in the rule language.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Named {
    /// The name of the definition.
    pub name: Arc<str>,
    /// Every attribute, in the definition's order, with defaults filled in.
    pub attributes: Vec<(Arc<str>, Attribute)>,
    /// The positions, in ascending order, of the optional operands that are left out.
    pub absent: Vec<usize>,
}

/// The value of an operator's attribute.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Attribute {
    /// Left out.
    None,
    /// An integer, which may be symbolic.
    Index(Expr),
    /// A truth value or an f64.
    Number(Number),
    /// A string.
    Text(Arc<str>),
    /// An element type.
    DType(DType),
    /// A list of attributes.
    List(Vec<Attribute>),
    /// Constant data.
    Tensor(Arc<Constant>),
}

/// A tensor given by an expression for each element. Reductions nest inside the expression.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Structured {
    /// One parallel loop for each axis of the result, numbered from [`Loop::FIRST_ELEMENT`].
    pub loops: Vec<Loop>,
    /// The element, whose reads name operands by position.
    pub body: Scalar,
    /// How a target should run it.
    pub schedule: Schedule,
}

/// How a target runs a structured op. No schedule changes what the op means.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum Schedule {
    /// One element at a time.
    #[default]
    Plain,
    /// The same, with a note from one rule to a later one, which may not see what the first did.
    Hint(Arc<str>),
    /// This many vectors at a time along the innermost parallel loop.
    Vectorize(u32),
    /// This many vectors at a time along the innermost loop of each innermost reduction.
    VectorizeReductions(u32),
    /// By the target's microkernel of this name, with these settings.
    Microkernel(Arc<str>, Vec<i64>),
    /// By the threads of workgroups, in one of these ways. There is at least one.
    Spread(Vec<Spread>),
}

/// What a target says of the schedules that rules ask for.
pub trait Schedules: Sync {
    /// Why an op with operands of these types cannot be run so.
    fn check(&self, schedule: &Schedule, op: &Structured, operands: &[Type]) -> crate::Result<()>;
}

/// For a session that schedules nothing.
impl Schedules for () {
    fn check(&self, _: &Schedule, _: &Structured, _: &[Type]) -> crate::Result<()> {
        Ok(())
    }
}

/// A tensor computed one tile at a time. The tiles cover it exactly, and those at its far edges may be smaller.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Tiles {
    /// The type of the whole.
    pub ty: Type,
    /// The loops over tiles, outermost first. An axis with no loop is whole in every tile.
    pub loops: Vec<TileLoop>,
    /// Whether the loops run as one grid. If not, only the outermost is shared among threads.
    pub merged: bool,
    /// The most threads that the work is worth.
    pub threads: Expr,
    /// Computes one tile.
    pub body: Region,
}

/// A loop over the tiles of one axis.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TileLoop {
    /// Counts the tiles.
    pub counter: Loop,
    /// The axis of the result.
    pub axis: usize,
    /// The extent of a full tile: at least one.
    pub size: Expr,
}

/// A graph inside an op. Its inputs are the op's operands, and it sees nothing else. It never changes.
#[derive(Debug, Clone)]
pub struct Region {
    hash: u64,
    graph: Arc<Graph>,
}

impl OpKind {
    /// The op's name in rules.
    pub fn name(&self) -> &str {
        match self {
            OpKind::Constant(_) => "constant",
            OpKind::Literal(..) => "literal",
            OpKind::Named(named) => &named.name,
            OpKind::Structured(_) => "tensor",
            OpKind::Reshape(_) => "reshape",
            OpKind::Primitive(primitive) => primitive.name(),
            OpKind::Control(control) => control.action.name(),
            OpKind::Tiles(_) => "tiles",
            OpKind::Dispatch(_) => "dispatch",
            OpKind::Global(_) => "global",
        }
    }

    /// What the host does, if this is a control op.
    pub fn control(&self) -> Option<&Arc<Control>> {
        if let OpKind::Control(control) = self { Some(control) } else { None }
    }

    /// The op's region, if it has one.
    pub fn region(&self) -> Option<&Region> {
        match self {
            OpKind::Tiles(tiles) => Some(&tiles.body),
            OpKind::Dispatch(region) | OpKind::Global(region) => Some(region),
            _ => None,
        }
    }

    /// The same kind of op around another region. An op with no region stays as it is.
    pub fn with_region(&self, body: Region) -> OpKind {
        match self {
            OpKind::Tiles(tiles) => OpKind::Tiles(Arc::new(Tiles { body, ..Tiles::clone(tiles) })),
            OpKind::Dispatch(_) => OpKind::Dispatch(body),
            OpKind::Global(_) => OpKind::Global(body),
            _ => self.clone(),
        }
    }
}

impl Constant {
    /// Large constants are compared by where their data is, so that no comparison reads a weight.
    fn identity(&self) -> (DType, &[usize], Result<&[u8], *const u8>) {
        let data = self.tensor.data();
        (self.tensor.dtype(), self.tensor.shape(), if data.len() <= 512 { Ok(data) } else { Err(data.as_ptr()) })
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Constant) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl Structured {
    /// The type of the result.
    pub fn ty(&self) -> Type {
        Type::new(self.body.dtype(), self.loops.iter().map(|it| it.extent.clone()))
    }
}

impl Tiles {
    /// How many of the loops, from the outermost, form the grid that threads share.
    pub fn grid_rank(&self) -> usize {
        if self.merged { self.loops.len() } else { self.loops.len().min(1) }
    }

    /// Where the current tile starts on each axis.
    pub fn offsets(&self) -> Vec<Expr> {
        tile_box(&self.ty, &self.loops).into_iter().map(|(start, _)| start).collect()
    }

    /// The type of the current tile.
    pub fn tile_type(&self) -> Type {
        Type::new(self.ty.dtype, tile_box(&self.ty, &self.loops).into_iter().map(|(_, extent)| extent))
    }
}

impl TileLoop {
    /// The loop over an axis of a tensor, inside `depth` other tile loops.
    pub fn new(ty: &Type, axis: usize, size: Expr, depth: usize) -> TileLoop {
        TileLoop { counter: Loop { id: depth as u64, extent: ty.shape[axis].ceil_div(&size) }, axis, size }
    }
}

/// The start and extent of the current tile on each axis.
pub(crate) fn tile_box(ty: &Type, loops: &[TileLoop]) -> Vec<(Expr, Expr)> {
    let part = |(axis, extent): (usize, &Expr)| match loops.iter().find(|it| it.axis == axis) {
        Some(it) => {
            let start = it.counter.position() * &it.size;
            (start.clone(), it.size.lesser(&(extent - start)))
        }
        None => (Expr::ZERO, extent.clone()),
    };
    ty.shape.iter().enumerate().map(part).collect()
}

impl Region {
    /// Freezes a graph that holds only live ops, in the order that they run.
    pub(crate) fn new(graph: Graph) -> Region {
        let mut hasher = FxBuildHasher.build_hasher();
        graph.inputs().iter().for_each(|&input| graph.ty(input).hash(&mut hasher));
        graph.all_ops().for_each(|op| (&op.kind, &op.operands).hash(&mut hasher));
        Region { hash: hasher.finish(), graph: Arc::new(graph) }
    }
}

impl std::ops::Deref for Region {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Region) -> bool {
        let same = || {
            self.inputs().iter().map(|&it| (it, self.ty(it))).eq(other.inputs().iter().map(|&it| (it, other.ty(it))))
                && self
                    .all_ops()
                    .map(|op| (&op.kind, &op.operands))
                    .eq(other.all_ops().map(|op| (&op.kind, &op.operands)))
                && self.outputs() == other.outputs()
        };
        Arc::ptr_eq(&self.graph, &other.graph) || (self.hash == other.hash && same())
    }
}

impl Eq for Region {}

impl Hash for Region {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
