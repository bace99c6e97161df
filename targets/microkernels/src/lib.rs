//! Microkernels: the innermost loops that need wider vectors than Cranelift has.
//!
//! Each is written once, over `fearless_simd`, and handles one cache-resident strip. None is a whole operator, and none
//! checks its arguments: the code generator proves them in range before it emits a call.

#![allow(unsafe_code)]

mod instructions;
mod math;
mod matrix;
mod memory;
mod offsets;
#[cfg(target_arch = "x86_64")]
mod paired_tile;
mod pairing;
mod strip;
mod terms;
#[cfg(test)]
mod tests;
mod tile;
mod transpose;

use fearless_simd::Level;

use memory::lanes;

pub use math::{Lanes, Unary, by_bits};
pub use matrix::{Product, RowLoop};
pub use offsets::{MAX_ADDENDS, MAX_ROW_LOOPS, Segment};
pub use pairing::Pairing;
pub use terms::Terms;
pub use transpose::Transposition;

/// An instruction set that this host can run.
#[derive(Debug, Clone, Copy)]
pub struct Isa {
    /// Such as `avx512`, `avx2` or `neon`.
    pub name: &'static str,
    /// How many f32 a vector holds.
    pub lanes: usize,
    /// How many columns the matrix tile keeps in registers.
    pub columns: usize,
    /// The product of bytes that it has an instruction for, if any.
    pub bytes: Option<Terms>,
    /// Computes a strip of a matrix product.
    pub matrix: unsafe extern "C" fn(&Product),
    /// Applies a function to a count of f32 from a source, and writes them to a destination.
    pub unary: unsafe extern "C" fn(Unary, *const f32, *mut f32, usize),
    /// Transposes a matrix.
    pub transpose: unsafe extern "C" fn(&Transposition),
}

/// Makes the entry points for the instruction set that `$token` proves, with a tile of `$vectors` vectors a row.
/// The flags say which products of bytes it has instructions for.
macro_rules! isa {
    ($name:literal, $token:expr, $vectors:literal, unsigned: $unsigned:literal, signed: $signed:literal) => {{
        unsafe extern "C" fn matrix(product: &Product) {
            let run = match product.terms {
                Terms::F32 => matrix::run::<_, terms::F32, $vectors>,
                Terms::WidenedBf16 => matrix::run::<_, terms::WidenedBf16, $vectors>,
                Terms::WidenedF16 => matrix::run::<_, terms::WidenedF16, $vectors>,
                Terms::Bf16Pairs if $name == "avx512" && has_bf16() => {
                    matrix::run::<_, terms::Bf16Pairs<{ $vectors == 4 }>, $vectors>
                }
                Terms::Bf16Pairs => matrix::run::<_, terms::Bf16Pairs<false>, $vectors>,
                Terms::ByteQuads => matrix::run::<_, terms::ByteQuads<$unsigned>, $vectors>,
                Terms::SignedQuads => matrix::run::<_, terms::SignedQuads<$signed>, $vectors>,
                Terms::ShortPairs => matrix::run::<_, terms::ShortPairs, $vectors>,
            };
            // SAFETY: the caller has made sure of what `Product` asks.
            $token.map(|simd| unsafe { run(simd, product) });
        }
        unsafe extern "C" fn unary(function: Unary, source: *const f32, destination: *mut f32, count: usize) {
            // SAFETY: the caller has made sure that both hold `count` elements.
            $token.map(|simd| unsafe { strip::run(simd, function, source, destination, count) });
        }
        unsafe extern "C" fn transpose(job: &Transposition) {
            // SAFETY: the caller has made sure of what `Transposition` asks.
            $token.map(|simd| unsafe { transpose::run(simd, job) });
        }
        $token.map(|simd| Isa {
            name: $name,
            lanes: lanes(simd),
            columns: lanes(simd) * $vectors,
            bytes: $unsigned.then_some(Terms::ByteQuads).or($signed.then_some(Terms::SignedQuads)),
            matrix,
            unary,
            transpose,
        })
    }};
}

impl Isa {
    /// Every instruction set that the host has, best first.
    pub fn available() -> Vec<Isa> {
        // Six rows of four vectors fit in 32 registers, and six of two in 16.
        #[cfg(target_arch = "x86_64")]
        let all = [
            isa!("avx512", Level::new().as_avx512(), 4, unsigned: true, signed: false),
            isa!("avx-vnni", Level::new().as_avx2(), 2, unsigned: true, signed: false)
                .filter(|_| is_x86_feature_detected!("avxvnni")),
            isa!("avx2", Level::new().as_avx2(), 2, unsigned: false, signed: false),
            isa!("sse2", Level::new().as_sse2(), 2, unsigned: false, signed: false),
        ];
        #[cfg(target_arch = "aarch64")]
        let all = [
            isa!("neon-dot", Level::new().as_neon(), 4, unsigned: false, signed: true)
                .filter(|_| std::arch::is_aarch64_feature_detected!("dotprod")),
            isa!("neon", Level::new().as_neon(), 4, unsigned: false, signed: false),
        ];
        all.into_iter().flatten().collect()
    }

    /// Measures how many f32 operations one core can do in a second, as the best of some products that stay in cache.
    pub fn peak_operations(&self) -> f64 {
        let (steps, ones, mut out) = (20_000, vec![1.0_f32; self.columns], vec![0.0_f32; tile::ROWS * self.columns]);
        let product = Product::repeating(&ones, out.as_mut_ptr(), [tile::ROWS, self.columns, steps]);
        let speed = |_| {
            let start = std::time::Instant::now();
            // SAFETY: there is a one for each column, and room for the result.
            unsafe { (self.matrix)(&product) };
            (2 * steps * tile::ROWS * self.columns) as f64 / start.elapsed().as_secs_f64()
        };
        (0..200).map(speed).fold(0.0, f64::max)
    }
}

/// Whether AVX-512 has products of bf16 here.
pub fn has_bf16() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512bf16");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
