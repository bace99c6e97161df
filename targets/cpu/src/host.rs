//! What the rules need to know about the machine, and what code generation needs to know from the rules.

use tenon_microkernels::{Isa, Terms, has_bf16};

use crate::strip::Limits;

/// What code is generated for.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    /// The instruction set.
    pub isa: Isa,
    pub(crate) tuning: Tuning,
}

/// The choices that no op's schedule makes. Each is the parameter of the same name in `patterns/lib/target.pat`.
#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    pub strips: Limits,
    pub row_vectors: usize,
    pub min_row_elements: usize,
    pub keys_per_thread: usize,
    pub tile_rows: usize,
    pub block_rows: usize,
}

/// What turns strips into code.
#[derive(Clone, Copy)]
pub enum BackEnd {
    Avx512,
    Avx2,
    Cranelift,
}

impl Target {
    /// `parameter` gives the value of each of the machine's parameters. Any value is safe.
    pub fn new(isa: Isa, parameter: impl Fn(&str) -> usize) -> Target {
        let strips = Limits {
            max_straight_terms: parameter("max_straight_terms"),
            max_straight_size: parameter("max_straight_size"),
            max_joined_row: parameter("max_joined_row"),
            max_stretches: parameter("max_stretches"),
            min_row_terms: parameter("min_row_terms"),
        };
        let tuning = Tuning {
            strips,
            row_vectors: parameter("row_vectors"),
            min_row_elements: parameter("min_row_elements"),
            keys_per_thread: parameter("keys_per_thread"),
            tile_rows: parameter("tile_rows"),
            block_rows: parameter("block_rows"),
        };
        Target { isa, tuning }
    }

    pub(crate) fn back_end(&self) -> BackEnd {
        match self.isa.lanes {
            16 => BackEnd::Avx512,
            8 => BackEnd::Avx2,
            _ => BackEnd::Cranelift,
        }
    }
}

/// Every instruction set that the host has, best first.
pub fn instruction_sets() -> Vec<Isa> {
    Isa::available()
}

/// Values for the parameters in `patterns/lib/target.pat`. One that the host does not reveal is left out.
pub fn machine_parameters(isa: &Isa, threads: usize, may_round: bool) -> Vec<(&'static str, i64)> {
    let known = [
        ("lanes", isa.lanes),
        ("machine_threads", threads.min(1024)),
        ("tile_columns", isa.columns),
        ("unsigned_byte_products", (isa.bytes == Some(Terms::ByteQuads)).into()),
        ("signed_byte_products", (isa.bytes == Some(Terms::SignedQuads)).into()),
        ("half_conversions", (isa.name != "sse2").into()),
        ("spare_adders", has_spare_adders(isa).into()),
        ("level_2_width", if amd_family() >= ZEN_5 { 64 } else { 32 }),
        ("bf16_products", (may_round && isa.name == "avx512" && has_bf16()).into()),
    ];
    let cache = level_2_cache().map(|bytes| ("level_2_cache", bytes));
    known.into_iter().chain(cache).map(|(name, value)| (name, value as i64)).collect()
}

/// AMD's families. Zen 4 is of the same one as Zen 3.
const ZEN_3: u32 = 25;
const ZEN_5: u32 = 26;

/// AMD's additions have ports of their own, unlike Intel's. Before Zen 5 they are only 256 bits wide.
fn has_spare_adders(isa: &Isa) -> bool {
    match isa.lanes {
        16 => amd_family() >= ZEN_5,
        8 => amd_family() >= ZEN_3,
        _ => false,
    }
}

/// Zero for any other maker.
fn amd_family() -> u32 {
    #[cfg(target_arch = "x86_64")]
    {
        let [vendor, model] = [0, 1].map(std::arch::x86_64::__cpuid);
        if vendor.ebx.to_le_bytes() == *b"Auth" { (model.eax >> 8 & 0xf) + (model.eax >> 20 & 0xff) } else { 0 }
    }
    #[cfg(not(target_arch = "x86_64"))]
    0
}

fn level_2_cache() -> Option<usize> {
    // Intel and AMD both give the size in KiB in the high half of this register.
    #[cfg(target_arch = "x86_64")]
    return Some((std::arch::x86_64::__cpuid(0x8000_0006).ecx as usize >> 16) << 10).filter(|bytes| *bytes > 0);
    #[cfg(not(target_arch = "x86_64"))]
    None
}
