//! The back ends of strips for AVX-512 and AVX2, since Cranelift's vectors stop at 128 bits.
//!
//! The code follows the System V convention, and takes the address of its slots, after which there must be room for its
//! frame. `rdi` points at the slots and `rsi` at the frame. `rcx` is the position of the lanes' loop, and `rdx` its end.
//! `rax` holds the address from the slot that was used last, and `r11` that of the last default. `r8` to `r10` are
//! scratch.

mod assemble;
mod avx2;
mod avx512;
mod dialect;
mod elements;
mod encoder;
mod registers;
mod writer;

pub use assemble::{Assembled, assemble};
pub use avx2::Avx2;
pub use avx512::Avx512;
pub use dialect::Dialect;
