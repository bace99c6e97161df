//! What a shader is printed from, and what the host must do for it.

use tenon_ir::routine::Kernel;
use tenon_ir::{DType, Expr};

/// A kernel, and all else that its shader depends on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub kernel: Kernel,
    /// Which of its spreads each structured op uses; the last, if it has too few.
    pub way: usize,
    /// How each operand is kept, and then the result.
    pub storage: Vec<Storage>,
    /// How many elements there is room for in each of its temporaries.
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
