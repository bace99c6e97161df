//! Recognises what a schedule asks for. Every read of a microkernel must be provably in range.

use tenon_ir::{
    Access, Atom, DType, Error, Expr, Function, Loop, Node, Read, Result, Scalar, Schedule, Schedules, Structured,
    Term, Type, bail, dense_strides, ensure,
};
use tenon_microkernels::{MAX_ADDENDS, MAX_ROW_LOOPS, Terms, Unary};

use crate::host::Target;
use crate::strip::{self, Limits, Settings};

/// The most vectors that a strip takes at a time.
pub const MAX_VECTORS: usize = 8;

/// The answer is the same for every instruction set.
impl Schedules for Target {
    fn check(&self, schedule: &Schedule, op: &Structured, operands: &[Type]) -> Result<()> {
        match Call::new(schedule, op, operands)? {
            Call::Strip(settings) => strip::check(op, &settings, operands, self.tuning.strips),
            _ => Ok(()),
        }
    }
}

/// How an op runs.
pub enum Call {
    Scalar,
    Strip(Settings),
    Matrix(Box<Matrix>),
    Function(FunctionOfRead),
    /// The axis along which the read is consecutive, and its walk along that and then along the last.
    Transpose(usize, Walk),
}

/// An operand, and a position in it that is linear in some loops.
pub struct Walk {
    pub operand: usize,
    pub access: Access,
}

/// `clamp(sum(left * right) + addends)`, where only `right` varies along the last axis.
pub struct Matrix {
    pub terms: Terms,
    /// The axes that generated code loops over, as `right` varies with them or they are too many.
    pub batch: Vec<usize>,
    pub rows: Vec<usize>,
    /// The outer loops of the reduction, each position of which is a segment.
    pub outer: Vec<Loop>,
    /// The innermost loop of the reduction.
    pub steps: Loop,
    /// Each of these is walked along the rows, the columns, the steps, and the terms of a step.
    pub left: Walk,
    pub right: Walk,
    pub addends: Vec<Walk>,
    pub readable: Expr,
    pub low: f32,
    pub high: f32,
    pub depth: i64,
    /// If it pairs its terms: how many elements the left operand must have for that.
    pub paired_from: Option<i64>,
}

/// A function of one read, which is walked along every loop.
pub struct FunctionOfRead {
    pub function: Unary,
    pub source: Walk,
}

impl Call {
    /// By the op's own schedule. In stored text, `vectorize` has not been checked.
    pub fn of(op: &Structured, operands: &[Type], limits: Limits) -> Result<Call> {
        let is_checked = matches!(op.schedule, Schedule::Microkernel(..));
        Ok(match Call::new(&op.schedule, op, operands)? {
            Call::Strip(settings) if !is_checked && strip::check(op, &settings, operands, limits).is_err() => {
                Call::Scalar
            }
            call => call,
        })
    }

    /// The name that a profile gives it.
    pub fn name(&self) -> &'static str {
        match self {
            Call::Scalar => "scalar",
            Call::Strip(_) => "vectors",
            Call::Matrix(matrix) if matrix.paired_from.is_some() => "paired matrix",
            Call::Matrix(_) => "matrix",
            Call::Function(_) => "function",
            Call::Transpose(..) => "transpose",
        }
    }

    fn new(schedule: &Schedule, op: &Structured, operands: &[Type]) -> Result<Call> {
        let (along_reductions, vectors) = match *schedule {
            Schedule::Vectorize(vectors) => (false, vectors),
            Schedule::VectorizeReductions(vectors) => (true, vectors),
            Schedule::Microkernel(ref name, ref settings) => return Call::named(name, settings, op, operands),
            Schedule::Plain | Schedule::Hint(_) | Schedule::Spread(_) => return Ok(Call::Scalar),
        };
        Ok(Call::Strip(Settings {
            along_reductions,
            vectors: MAX_VECTORS.min(vectors as usize),
            ..Settings::default()
        }))
    }

    fn named(name: &str, settings: &[i64], op: &Structured, operands: &[Type]) -> Result<Call> {
        if let ("wide" | "wide_reductions", &[vectors, ref unrolled @ ..]) = (name, settings)
            && (1..=MAX_VECTORS as i64).contains(&vectors)
        {
            let unrolled = unrolled.iter().map(|&axis| axis as usize).collect::<Vec<_>>();
            ensure!(unrolled.is_sorted_by(|a, b| a < b), "the unrolled axes must be in order");
            let (along_reductions, vectors) = (name != "wide", vectors as usize);
            return Ok(Call::Strip(Settings { along_reductions, vectors, unrolled, ..Settings::default() }));
        }
        ensure!(!op.loops.is_empty(), "this microkernel needs an axis");
        match (name, settings) {
            ("matrix", &[depth @ (1..)]) => Ok(Call::Matrix(Box::new(Matrix::new(op, operands, depth)?))),
            ("paired_matrix", &[depth @ (1..), least]) => {
                Ok(Call::Matrix(Box::new(Matrix::new(op, operands, depth)?.paired(least)?)))
            }
            ("wide_blocks", &[size @ 1..=16]) => {
                Ok(Call::Strip(Settings { vectors: 1, block: Some(size), ..Settings::default() }))
            }
            ("strip", []) => FunctionOfRead::new(op, operands).map(Call::Function),
            ("transpose", &[axis]) if (0..op.loops.len() as i64 - 1).contains(&axis) => {
                let along = [axis as usize, op.loops.len() - 1].map(|axis| op.loops[axis].clone());
                let walk = Walk::new(read(&op.body)?, operands, &along)?;
                ensure!(op.body.dtype().size() == 4, "a transposition is of 32-bit elements");
                ensure!(walk.access.strides[0] == Expr::ONE, "a transposition reads consecutive elements");
                Ok(Call::Transpose(axis as usize, walk))
            }
            _ => bail!("the CPU target has no microkernel `{name}` with the settings {settings:?}"),
        }
    }
}

impl FunctionOfRead {
    fn new(op: &Structured, operands: &[Type]) -> Result<FunctionOfRead> {
        let (function, argument) = match op.body.node() {
            Node::Apply(function, arguments) if let Some(unary) = Unary::named(function.name()) => {
                (unary, &arguments[0])
            }
            _ => bail!("a strip is exp, log, erf, tanh, sin or cos"),
        };
        ensure!(argument.dtype() == DType::F32, "a strip is of f32");
        let source = Walk::new(read(argument)?, operands, &op.loops)?;
        let innermost = op.loops.iter().rposition(|it| it.extent != Expr::ONE);
        ensure!(
            innermost.is_none_or(|axis| source.access.strides[axis] == Expr::ONE),
            "a strip reads consecutive elements"
        );
        Ok(FunctionOfRead { function, source })
    }
}

impl Matrix {
    fn new(op: &Structured, operands: &[Type], depth: i64) -> Result<Matrix> {
        let (sum, low, high) = peel_clamp(&op.body);
        let (mut product, addends) = peel_addends(sum);
        ensure!(addends.len() <= MAX_ADDENDS, "a product takes at most {MAX_ADDENDS} addends");
        let mut outer = Vec::new();
        while let Node::Reduce(reduce) = product.node()
            && reduce.combiner == Function::Add
        {
            outer.extend(reduce.loops.iter().cloned());
            product = &reduce.body;
        }
        let rectangular = outer.iter().all(|it| it.extent.level() < Some(Loop::FIRST_ELEMENT));
        let (Node::Apply(Function::Mul, factors), true) = (product.node(), rectangular && !outer.is_empty()) else {
            bail!("expected a sum of products over a rectangular nest")
        };

        let (column, others) = op.loops.split_last().expect("the op has an axis");
        let (left, right) =
            if factors[0].uses(column) { (&factors[1], &factors[0]) } else { (&factors[0], &factors[1]) };
        let [left, right] = [left, right].map(|it| if let Node::Cast(narrow) = it.node() { narrow } else { it });
        let (terms, group) = match (product.dtype(), left.dtype(), right.dtype()) {
            (DType::F32, DType::F32, DType::F32) => (Terms::F32, 1),
            (DType::F32, DType::F32, DType::BF16) => (Terms::WidenedBf16, 1),
            (DType::F32, DType::F32, DType::F16) => (Terms::WidenedF16, 1),
            (DType::F32, DType::BF16, DType::BF16) => (Terms::Bf16Pairs, 2),
            (DType::I32, DType::U8, DType::I8) => (Terms::ByteQuads, 4),
            (DType::I32, DType::I8, DType::I8) => (Terms::SignedQuads, 4),
            (DType::I32, DType::I16, DType::I8) => (Terms::ShortPairs, 2),
            (sum, a, b) => bail!("the matrix microkernel does not multiply {a} by {b} in {sum}"),
        };
        let single = Loop { id: u64::MAX, extent: Expr::ONE };
        let within = outer.pop_if(|_| group > 1).unwrap_or(single.clone());
        ensure!(within.extent == Expr::from(group), "the innermost loop of this sum must have {group} trips");
        let steps = outer.pop().unwrap_or(single);
        let (mut batch, mut rows): (Vec<usize>, Vec<usize>) = (0..others.len())
            .filter(|&axis| others[axis].extent != Expr::ONE)
            .partition(|&axis| right.uses(&others[axis]));
        batch.extend(rows.drain(..rows.len().saturating_sub(MAX_ROW_LOOPS)));
        let along: Vec<Loop> =
            rows.iter().map(|&axis| &others[axis]).chain([column, &steps, &within]).cloned().collect();
        let walk = |scalar: &Scalar, column_stride: Expr| {
            let walk = Walk::new(read(scalar)?, operands, &along)?;
            ensure!(
                column.extent == Expr::ONE || walk.access.strides[rows.len()] == column_stride,
                "the columns are not consecutive"
            );
            ensure!(
                !walk.access.strides.iter().any(|stride| outer.iter().any(|it| stride.uses(it))),
                "a stride varies within the sum"
            );
            Ok::<_, Error>(walk)
        };
        let readable = readable_columns(read(right)?, operands, column, group).unwrap_or_else(|| column.extent.clone());
        let (left, right) = (walk(left, Expr::ZERO)?, walk(right, group.into())?);
        let is_together = |walk: &Walk| group == 1 || walk.access.strides.last() == Some(&Expr::ONE);
        ensure!(is_together(&left) && is_together(&right), "the terms of a step are not consecutive");
        let mut matrix = Matrix {
            terms,
            left,
            right,
            addends: addends.into_iter().map(|addend| walk(addend, Expr::ONE)).collect::<Result<_>>()?,
            readable,
            batch,
            rows,
            outer,
            steps,
            low,
            high,
            depth,
            paired_from: None,
        };
        while matrix.lengthen_steps().is_some() {}
        Ok(matrix)
    }

    fn paired(self, least: i64) -> Result<Matrix> {
        let [left, right] = [&self.left, &self.right].map(|it| &it.access.strides[self.rows.len() + 1]);
        ensure!(self.terms == Terms::F32 && *left == Expr::ONE, "paired terms are consecutive f32");
        let mut span = right * &self.steps.extent;
        for along in self.outer.iter().rev().filter(|it| it.extent != Expr::ONE) {
            ensure!(self.right.access.start.stride(along) == Some(span.clone()), "paired terms have packed weights");
            span = span * &along.extent;
        }
        Ok(Matrix { paired_from: Some(least), ..self })
    }

    /// Whether two calls that start at one place, with as many rows, read the same elements of the left factor.
    pub fn has_like_rows(&self) -> bool {
        let is_fixed = |it: &Expr| it.level().is_none();
        // Segments may be unevenly spaced, as long as no tile or batch spaces them in its own way.
        let is_own = |term: &Term| {
            let term = Expr::from_terms(vec![term.clone()], 0);
            let is_other = |atom: &Atom| matches!(atom, Atom::Loop(it) if !self.outer.contains(it));
            !(self.outer.iter().any(|it| term.uses(it)) && term.any_atom(&mut { is_other }))
        };
        self.outer.iter().chain([&self.steps]).all(|it| is_fixed(&it.extent))
            && self.left.access.strides.iter().all(is_fixed)
            && self.left.access.start.terms().iter().all(is_own)
    }

    /// Makes the innermost of the outer loops part of the steps, if each of its segments follows on from the last.
    fn lengthen_steps(&mut self) -> Option<()> {
        let (along, step) = (self.outer.last()?, self.rows.len() + 1);
        let rest = |walk: &Walk| {
            let stride = walk.access.start.stride(along)?;
            let follows =
                self.steps.extent.is_nonnegative() && stride == &walk.access.strides[step] * &self.steps.extent;
            follows.then(|| &walk.access.start - stride * along.position())
        };
        (self.left.access.start, self.right.access.start) = (rest(&self.left)?, rest(&self.right)?);
        self.steps.extent = &self.steps.extent * self.outer.pop()?.extent.greater(&Expr::ZERO);
        Some(())
    }
}

impl Walk {
    fn new(read: &Read, operands: &[Type], along: &[Loop]) -> Result<Walk> {
        let (operand, shape) = (read.tensor as usize, &operands[read.tensor as usize].shape);
        let Some(indices) = read.plain_indices().filter(|_| read.is_inside(shape)) else {
            bail!("a read may be out of range")
        };
        let access = Access::new(&Access::offset(&indices, &dense_strides(shape)), along);
        Ok(Walk { operand, access: access.ok_or_else(|| Error("a read does not move by equal steps".into()))? })
    }
}

fn read(scalar: &Scalar) -> Result<&Read> {
    scalar.as_read().ok_or_else(|| Error("an operand of a microkernel must be a plain read".into()))
}

/// Takes off an outer `max` and `min` with constants, in either order, if they amount to a clamp.
fn peel_clamp(mut scalar: &Scalar) -> (&Scalar, f32, f32) {
    let (mut low, mut high) = (f32::NEG_INFINITY, f32::INFINITY);
    while let Node::Apply(function @ (Function::Min | Function::Max), arguments) = scalar.node()
        && scalar.dtype() == DType::F32
        && let Some((limit, inner)) =
            (0..2).find_map(|side| Some((arguments[side].as_number()?.to_f64() as f32, &arguments[1 - side])))
        && (low..=high).contains(&limit)
    {
        *(if *function == Function::Max { &mut low } else { &mut high }) = limit;
        scalar = inner;
    }
    (scalar, low, high)
}

/// Takes off added reads, and lists them in the order that they are added.
fn peel_addends(mut scalar: &Scalar) -> (&Scalar, Vec<&Scalar>) {
    let mut addends = Vec::new();
    while let Node::Apply(Function::Add, arguments) = scalar.node()
        && let Some(side) = arguments.iter().position(|it| it.as_read().is_some())
    {
        addends.insert(0, &arguments[side]);
        scalar = &arguments[1 - side];
    }
    (scalar, addends)
}

/// How far it is from the first column to the end of the operand's row, if the columns lie along one.
fn readable_columns(read: &Read, operands: &[Type], column: &Loop, group: i64) -> Option<Expr> {
    let (mut indices, mut shape) = (read.plain_indices()?, operands[read.tensor as usize].shape.to_vec());
    if group > 1 && (indices.pop(), shape.pop()?).1 != Expr::from(group) {
        return None;
    }
    let first = indices.pop()? - column.position();
    let is_row = first.level() < Some(Loop::FIRST_ELEMENT) && !indices.iter().any(|index| index.uses(column));
    shape.pop().filter(|_| is_row).map(|extent| extent - first)
}
