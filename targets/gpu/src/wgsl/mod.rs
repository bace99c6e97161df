//! Prints a kernel as a WGSL compute shader.
//!
//! A thread holds several elements, so every expression is printed for a list of *points* at once. Each value is a
//! `let` that is shared by its text, and that alone makes the points reuse each other's loads and indices.

mod arithmetic;
mod block;
mod index;
mod library;
mod memory;
mod reduce;
mod scalar;
mod stage;
mod text;

use tenon_ir::routine::Kernel;
use tenon_ir::{
    Access, DType, Expr, Graph, Loop, OpKind, Result, Schedule, Spread, Structured, Tiles, Type, bail, ensure,
};

pub use block::Blocks;
pub use memory::padded;

use memory::{Memory, View};
use rustc_hash::FxHashMap;
use text::Text;

/// A kernel, and all else that its shader depends on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub kernel: Kernel,
    /// Which of its spreads each structured op uses; the last, if it has too few.
    pub way: usize,
    /// How each operand is kept, and then the result.
    pub storage: Vec<Storage>,
    /// How many elements there is room for in each of its [`temporaries`].
    pub capacities: Vec<usize>,
}

/// How a tensor is kept on the device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Storage {
    /// The tensor's own type, or a narrower one that holds all its values.
    pub dtype: DType,
    /// Into how many buffers it is cut. With none, it is copied into one that several operands share.
    pub parts: usize,
}

/// What the device offers to shaders.
#[derive(Debug, Clone)]
pub struct Abilities {
    /// The size of each part of a tensor but the last: a power of two.
    pub part_bytes: usize,
    pub workgroup_memory: usize,
    /// How many threads a subgroup has, if that is fixed and there are subgroup operations.
    pub subgroup: Option<usize>,
    pub has_i64: bool,
    pub has_f64: bool,
    /// Such a driver divides exactly, but may not fuse `fma`. Mesa's silently ends a thread's loops after some trips.
    pub is_software: bool,
}

/// A shader, and what the host must do for it.
#[derive(Debug, Default)]
pub struct Shader {
    pub text: String,
    /// Those after the uniform, which is binding 0.
    pub bindings: Vec<Binding>,
    /// The uniform's elements after the first, which is the launch's number times [`FAULTS`].
    pub parameters: Vec<Parameter>,
    /// Expressions that the code needs to fit an i32, but that may not for large extents.
    pub risky: Vec<Expr>,
    /// What each fault means.
    pub faults: Vec<String>,
    /// How many words of scratch each workgroup needs, if its temporaries do not fit workgroup memory.
    pub scratch_words: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    /// The operand at a position, and which part of it.
    Operand(usize, usize),
    /// A part of the result.
    Result(usize),
    /// The operands that share a buffer.
    Gathered,
    Scratch,
    /// The first fault of a submission: its launch's number times [`FAULTS`], plus one more than its position.
    Status,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Parameter {
    Extent(Expr),
    /// At which of the shared buffer's groups of 16 bytes an operand starts.
    Start(usize),
}

/// More faults than a shader can have.
pub const FAULTS: usize = 1 << 12;

/// The position of each of some loops.
type Point = Vec<(Loop, Expr)>;

struct Writer<'a> {
    abilities: &'a Abilities,
    request: &'a Request,
    shader: Shader,
    text: Text,
    memories: Vec<Memory>,
    /// The name that holds the position of each loop in an index, by its id.
    positions: FxHashMap<u64, String>,
    /// The operands of the structured op at hand, and the block that a reduction may share among its threads.
    operands: Vec<View>,
    block: Option<block::Block>,
    /// Where the value at hand is needed, if not everywhere. Only there may a check fail.
    needed: Option<String>,
    /// Whether temporaries go to a storage buffer, and how many have been placed.
    spills: bool,
    temporaries: usize,
    uses_subgroups: bool,
}

/// Prints a shader.
pub fn write(request: &Request, abilities: &Abilities) -> Result<Shader> {
    for spills in [false, true].into_iter().filter(|&spills| !spills || !request.capacities.is_empty()) {
        let (shader, text, memories, positions, operands) = Default::default();
        let (block, needed, temporaries, uses_subgroups) = Default::default();
        let mut writer = Writer {
            abilities,
            request,
            shader,
            text,
            memories,
            positions,
            operands,
            block,
            needed,
            spills,
            temporaries,
            uses_subgroups,
        };
        writer.kernel()?;
        if writer.text.workgroup_bytes() <= abilities.workgroup_memory {
            return writer.finish();
        }
    }
    bail!("its schedule needs more than the {} bytes of a workgroup's memory", abilities.workgroup_memory)
}

/// The ways in which an op can be spread over threads.
pub fn spreads(op: &Structured) -> Vec<Spread> {
    if let Schedule::Spread(ways) = &op.schedule { ways.clone() } else { vec![Spread::default()] }
}

fn spread(op: &Structured, way: usize) -> Spread {
    spreads(op).into_iter().take(way + 1).next_back().expect("a schedule has a spread")
}

/// The structured ops of a kernel, at any depth.
pub fn structured_ops(kind: &OpKind) -> Vec<&Structured> {
    match (kind, kind.region()) {
        (OpKind::Structured(op), _) => vec![op],
        (_, Some(body)) => body.order().into_iter().flat_map(|op| structured_ops(&body.op(op).kind)).collect(),
        _ => Vec::new(),
    }
}

/// The types of the values that the ops of a tile pass to each other, in the order that they run.
pub fn temporaries(kind: &OpKind) -> Vec<Type> {
    let Some(body) = kind.region() else { return Vec::new() };
    let of_op = |op| {
        let (value, inner) = (body.op(op).results[0], temporaries(&body.op(op).kind));
        (!body.is_output(value)).then(|| body.ty(value).clone()).into_iter().chain(inner)
    };
    body.order().into_iter().flat_map(of_op).collect()
}

/// How many workgroups a kernel has work for.
pub fn workgroups(kernel: &Kernel, way: usize) -> Expr {
    match &kernel.kind {
        OpKind::Structured(op) => Blocks::new(op, &spread(op, way)).count(),
        _ => kernel.grid().0.into_iter().product(),
    }
}

/// How many threads a workgroup has. An op of a tile that needs fewer runs several times over.
fn threads(kind: &OpKind, way: usize) -> usize {
    match (kind, kind.region()) {
        (OpKind::Structured(op), _) => spread(op, way).threads(),
        (_, body) => {
            let ops =
                body.into_iter().flat_map(|body| body.order().into_iter().map(|op| threads(&body.op(op).kind, way)));
            ops.max().unwrap_or(Spread::default().threads())
        }
    }
}

impl Writer<'_> {
    fn kernel(&mut self) -> Result<()> {
        let Request { kernel, way, .. } = self.request;
        let ty = kernel.result_type()?;
        let mut operands: Vec<View> = kernel.operands.iter().chain([&ty]).map(|ty| self.bound_tensor(ty)).collect();
        let (result, count) = (operands.pop().expect("the result was added"), self.index(&workgroups(kernel, *way)));
        // There may be more workgroups than one axis of the grid can have, or than there is scratch for.
        let (first, all) = ("i32(place.y * grid.x + place.x)", "i32(grid.x * grid.y)");
        self.text.line(format!("let number = {first};"));
        if self.spills {
            let words: usize = temporaries(&kernel.kind)
                .iter()
                .zip(&self.request.capacities)
                .map(|(ty, count)| count * ty.dtype.size().div_ceil(4))
                .sum();
            self.text.line(format!("own_scratch = number * {words};"));
        }
        let header = match self.spills {
            true => format!("for (var task = number; task < {count}; task += {all})"),
            false => format!("let task = number;\nif task < {count}"),
        };
        self.nested(&header, |this| match &kernel.kind {
            OpKind::Tiles(tiles) => {
                let grid: Vec<Loop> = tiles.loops[..tiles.grid_rank()].iter().map(|it| it.counter.clone()).collect();
                let extents: Vec<Expr> = grid.iter().map(|it| it.extent.clone()).collect();
                let positions = this.digits("task", &extents);
                this.positions.extend(grid.iter().map(|it| it.id).zip(positions));
                this.tiles(tiles, grid.len(), &operands, &result)
            }
            OpKind::Structured(op) => this.structured(op, &spread(op, *way), operands, &result, "task"),
            other => bail!("the pipeline has not lowered `{}`, which the GPU target cannot run", other.name()),
        })
    }

    /// Runs the loops of some tiles from the `first` inward.
    fn tiles(&mut self, tiles: &Tiles, first: usize, operands: &[View], result: &View) -> Result<()> {
        let Some(outer) = tiles.loops.get(first) else {
            let start = &result.start + Access::offset(&tiles.offsets(), &result.strides);
            return self.tile(&tiles.body, operands, &View { start, ty: tiles.tile_type(), ..result.clone() });
        };
        let count = self.index(&outer.counter.extent);
        self.repeat("0", &count, 1, |this, position| {
            this.positions.insert(outer.counter.id, position.into());
            this.tiles(tiles, first + 1, operands, result)
        })
    }

    fn tile(&mut self, body: &Graph, operands: &[View], result: &View) -> Result<()> {
        let mut views: FxHashMap<_, _> = body.inputs().iter().copied().zip(operands.iter().cloned()).collect();
        if let Some(input) = views.get(&body.outputs()[0]) {
            return self.op(&OpKind::Reshape(result.ty.clone()), vec![input.clone()], result);
        }
        for op in body.order().into_iter().map(|op| body.op(op)) {
            let value = op.results[0];
            let view = if body.is_output(value) { result.clone() } else { self.temporary(body.ty(value)) };
            self.op(&op.kind, op.operands.iter().map(|operand| views[operand].clone()).collect(), &view)?;
            views.insert(value, view);
        }
        Ok(())
    }

    /// One workgroup computes all the blocks of an op, and then waits for all its threads.
    fn op(&mut self, kind: &OpKind, operands: Vec<View>, result: &View) -> Result<()> {
        let op = match kind {
            OpKind::Structured(op) => Structured::clone(op),
            OpKind::Reshape(ty) => Structured::reshape(0, &operands[0].ty, ty)?,
            OpKind::Tiles(tiles) => return self.tiles(tiles, 0, &operands, result),
            other => bail!("the GPU target cannot run `{}` inside tiles", other.name()),
        };
        let spread = spread(&op, self.request.way);
        let count = self.index(&Blocks::new(&op, &spread).count());
        self.repeat("0", &count, 1, |this, block| this.structured(&op, &spread, operands, result, block))?;
        if self.temporaries > 0 {
            self.text.line(if self.spills { "storageBarrier();" } else { "workgroupBarrier();" });
        }
        Ok(())
    }

    /// Prints a statement that has a block of others.
    fn nested<T>(&mut self, header: &str, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mark = self.text.open(header);
        let result = work(self);
        self.text.close(mark);
        result
    }

    fn repeat(
        &mut self,
        start: &str,
        end: &str,
        step: usize,
        body: impl FnOnce(&mut Self, &str) -> Result<()>,
    ) -> Result<()> {
        let counter = self.text.variable(start);
        self.nested(&format!("for (; {counter} < {end}; {counter} += {step})"), |this| body(this, &counter))?;
        if self.abilities.is_software {
            self.check(&format!("{counter} >= {end}"), "this adapter's driver has cut a long loop short");
        }
        Ok(())
    }

    /// Reports a fault unless a condition holds.
    fn check(&mut self, condition: &str, fault: &str) {
        let known = self.shader.faults.iter().position(|known| known == fault);
        let position = known.unwrap_or_else(|| (self.shader.faults.len(), self.shader.faults.push(fault.into())).0);
        let needed = self.needed.as_ref().map_or_else(String::new, |needed| format!("{needed} && "));
        self.text.once(format!("if {needed}!({condition}) {{ fail({}); }}", position.min(FAULTS - 2) + 1));
    }

    fn finish(mut self) -> Result<Shader> {
        let memories = self.memory_declarations();
        let mut head = format!(
            "@group(0) @binding(0) var<uniform> given: array<vec4<i32>, {}>;\n",
            self.shader.parameters.len() / 4 + 1
        );
        if !self.shader.faults.is_empty() {
            head += &self.declare(Binding::Status, "read_write", "status", "atomic<i32>");
            head +=
                "fn fail(fault: i32) { if atomicLoad(&status) == 0 { atomicStore(&status, given[0].x + fault); } }\n";
        }
        let (builtins, thread) = match self.abilities.subgroup.filter(|_| self.uses_subgroups) {
            Some(size) => (
                "@builtin(subgroup_id) high: u32, @builtin(subgroup_invocation_id) low: u32",
                format!("high * {size} + low"),
            ),
            None => ("@builtin(local_invocation_index) local: u32", "local".into()),
        };
        let (declarations, statements) = self.text.finish();
        let main = format!(
            "@compute @workgroup_size({})\n\
             fn main(@builtin(workgroup_id) place: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>, \
             {builtins}) {{\n  \
             let thread = i32({thread});\n{statements}}}\n",
            threads(&self.request.kernel.kind, self.request.way)
        );
        let text = [head, memories, declarations, library::functions_of(&main), main].concat();
        let mentions = |types: &[&str]| {
            text.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|word| types.contains(&word))
        };
        let (doubles, longs) = (mentions(&["f64"]), mentions(&["i64", "u64"]));
        ensure!(self.abilities.has_f64 || !doubles, "it computes in f64, which this adapter lacks");
        ensure!(self.abilities.has_i64 || !longs, "it computes in 64-bit integers, which this adapter lacks");
        let text = if doubles { format!("enable wgpu_f64;\n{text}") } else { text };
        Ok(Shader { text, ..self.shader })
    }

    fn declare(&mut self, binding: Binding, access: &str, name: &str, ty: &str) -> String {
        self.shader.bindings.push(binding);
        format!("@group(0) @binding({}) var<storage, {access}> {name}: {ty};\n", self.shader.bindings.len())
    }
}
