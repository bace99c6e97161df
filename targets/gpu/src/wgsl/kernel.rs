//! A whole kernel: its workgroups, its nest, and the declarations around them.

use tenon_ir::nest::{Buffer, Nest, Statement};
use tenon_ir::routine::Kernel;
use tenon_ir::{Expr, OpKind, Result, Schedule, Spread, Structured, bail, ensure};

use super::blocks::Blocks;
use super::library;
use super::shader::{Abilities, Binding, Request, Shader};
use super::writer::{View, Writer};

/// Prints a shader.
pub fn write(request: &Request, abilities: &Abilities) -> Result<Shader> {
    let nest = request.kernel.nest()?;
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
        writer.kernel(&nest)?;
        if writer.text.workgroup_bytes() <= abilities.workgroup_memory {
            return writer.finish(threads(&nest, request.way));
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

/// How many workgroups a kernel has work for.
pub fn workgroups(kernel: &Kernel, way: usize) -> Expr {
    match &kernel.kind {
        OpKind::Structured(op) => Blocks::new(op, &spread(op, way)).count(),
        _ => kernel.grid().into_iter().product(),
    }
}

/// How many threads a workgroup has. An op of a tile that needs fewer runs several times over.
fn threads(nest: &Nest, way: usize) -> usize {
    nest.ops().into_iter().map(|op| spread(op, way).threads()).max().unwrap_or(Spread::default().threads())
}

impl Writer<'_> {
    fn kernel(&mut self, nest: &Nest) -> Result<()> {
        let Request { kernel, way, .. } = self.request;
        let ty = kernel.result_type()?;
        let mut operands: Vec<View> = kernel.operands.iter().chain([&ty]).map(|ty| self.bound_tensor(ty)).collect();
        let (result, count) = (operands.pop().expect("the result was added"), self.index(&workgroups(kernel, *way)));
        // There may be more workgroups than one axis of the grid can have, or than there is scratch for.
        let (first, all) = ("i32(place.y * grid.x + place.x)", "i32(grid.x * grid.y)");
        self.text.line(format!("let number = {first};"));
        let temporaries = Vec::from_iter(nest.temporaries.iter().map(|it| self.temporary(&it.ty)));
        if self.spills {
            self.text.line(format!("own_scratch = number * {};", self.shader.scratch_words));
        }
        let header = match self.spills {
            true => format!("for (var task = number; task < {count}; task += {all})"),
            false => format!("let task = number;\nif task < {count}"),
        };
        self.nested(&header, |this| match &kernel.kind {
            OpKind::Structured(op) => this.structured(op, &spread(op, *way), operands, &result, "task"),
            _ => {
                let positions = this.digits("task", &Vec::from_iter(nest.grid.iter().map(|it| it.extent.clone())));
                this.positions.extend(nest.grid.iter().map(|it| it.id).zip(positions));
                this.statements(&nest.body, &|buffer| match buffer {
                    Buffer::Operand(position) => operands[position].clone(),
                    Buffer::Result => result.clone(),
                    Buffer::Temporary(position) => temporaries[position].clone(),
                })
            }
        })
    }

    fn statements(&mut self, statements: &[Statement], view: &dyn Fn(Buffer) -> View) -> Result<()> {
        statements.iter().try_for_each(|statement| match statement {
            Statement::Loop(along, inner) => {
                let count = self.index(&along.extent);
                self.repeat("0", &count, 1, |this, position| {
                    this.positions.insert(along.id, position.into());
                    this.statements(inner, view)
                })
            }
            Statement::Op(op, operands, window) => {
                let whole = view(window.buffer);
                let start = &whole.start + window.start(&whole.strides);
                self.op(
                    op,
                    operands.iter().map(|&it| view(it)).collect(),
                    &View { start, ty: window.ty.clone(), ..whole },
                )
            }
        })
    }

    /// One workgroup computes all the blocks of an op, and then waits for all its threads.
    fn op(&mut self, op: &Structured, operands: Vec<View>, result: &View) -> Result<()> {
        let spread = spread(op, self.request.way);
        let count = self.index(&Blocks::new(op, &spread).count());
        self.repeat("0", &count, 1, |this, block| this.structured(op, &spread, operands, result, block))?;
        if self.temporaries > 0 {
            self.text.line(if self.spills { "storageBarrier();" } else { "workgroupBarrier();" });
        }
        Ok(())
    }

    fn finish(mut self, threads: usize) -> Result<Shader> {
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
            "@compute @workgroup_size({threads})\n\
             fn main(@builtin(workgroup_id) place: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>, \
             {builtins}) {{\n  \
             let thread = i32({thread});\n{statements}}}\n"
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
}
