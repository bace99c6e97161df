//! Microkernels: the innermost loops that need wider vectors than Cranelift has.
//!
//! Each is written once, over `fearless_simd`, and handles one cache-resident strip. None is a whole operator, and none
//! checks its arguments: the code generator proves them in range before it emits a call.

#![allow(unsafe_code)]

mod math;
mod matrix;
mod memory;
#[cfg(test)]
mod tests;
mod tile;

use fearless_simd::{Level, Simd};

pub use math::Unary;
pub use matrix::{MAX_ROW_LOOPS, Product, RowLoop};
pub use tile::{MAX_ADDENDS, Segment};

/// An instruction set that this host can run.
#[derive(Debug, Clone, Copy)]
pub struct Isa {
    /// Such as `avx512`, `avx2` or `neon`.
    pub name: &'static str,
    /// How many f32 a vector holds.
    pub lanes: usize,
    /// How many columns the matrix tile keeps in registers.
    pub columns: usize,
    /// Computes a strip of a matrix product.
    pub matrix: unsafe extern "C" fn(&Product),
    /// Applies a function to a count of f32 from a source, and writes them to a destination.
    pub unary: unsafe extern "C" fn(Unary, *const f32, *mut f32, usize),
}

/// Makes the entry points for the instruction set that `$token` proves, with a tile of `$vectors` vectors a row.
macro_rules! isa {
    ($name:literal, $token:expr, $vectors:literal) => {{
        unsafe extern "C" fn matrix(product: &Product) {
            // SAFETY: the caller has made sure of what `Product` asks.
            $token.map(|simd| unsafe { matrix::run::<_, $vectors>(simd, product) });
        }
        unsafe extern "C" fn unary(function: Unary, source: *const f32, destination: *mut f32, count: usize) {
            // SAFETY: the caller has made sure that both hold `count` elements.
            $token.map(|simd| unsafe { math::run(simd, function, source, destination, count) });
        }
        $token.map(|simd| Isa { name: $name, lanes: lanes(simd), columns: lanes(simd) * $vectors, matrix, unary })
    }};
}

impl Isa {
    /// Every instruction set that the host has, best first.
    pub fn available() -> Vec<Isa> {
        // Six rows of four vectors fit in 32 registers, and six of two in 16.
        #[cfg(target_arch = "x86_64")]
        let all = [
            isa!("avx512", Level::new().as_avx512(), 4),
            isa!("avx2", Level::new().as_avx2(), 2),
            isa!("sse2", Level::new().as_sse2(), 2),
        ];
        #[cfg(target_arch = "aarch64")]
        let all = [isa!("neon", Level::new().as_neon(), 4)];
        all.into_iter().flatten().collect()
    }
}

fn lanes<S: Simd>(_: S) -> usize {
    <S::f32s as fearless_simd::SimdBase<S>>::LEN
}
