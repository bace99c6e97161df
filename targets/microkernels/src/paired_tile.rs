//! The loop of the largest tile of paired terms, for AVX-512. It needs all 32 registers, and the compiler would spill.

use std::arch::x86_64::__m512;

/// One line for each of a row's four sums, which are in the registers with these numbers.
macro_rules! each_sum {
    ($line:ident, $combine:literal, $a:literal $b:literal $c:literal $d:literal) => {
        concat!(
            $line!($combine, $a, 20, 24),
            $line!($combine, $b, 21, 25),
            $line!($combine, $c, 22, 26),
            $line!($combine, $d, 23, 27),
        )
    };
}

/// A row's factors are in `zmm28` and `zmm29`.
macro_rules! pair {
    ($combine:literal, $sum:literal, $first:literal, $second:literal) => {
        concat!(
            concat!($combine, " zmm30, zmm28, zmm", $second, "\n"),
            concat!($combine, " zmm31, zmm", $first, ", zmm29\n"),
            concat!("vfmadd231ps zmm", $sum, ", zmm30, zmm31\n"),
        )
    };
}

macro_rules! plain {
    ($combine:literal, $sum:literal, $first:literal, $second:literal) => {
        concat!("vfmadd231ps zmm", $sum, ", zmm28, zmm", $first, "\n")
    };
}

/// Loads the columns of the next step.
macro_rules! columns {
    ($($register:literal at $offset:literal),*) => {
        concat!(
            "prefetcht1 [{ahead}]\nadd {ahead}, {pace}\n",
            $("vmovups zmm", $register, ", [{right} + ", $offset, "]\n",)*
            "add {right}, {step}\n",
        )
    };
}

/// A pair of terms and a plain one, from so many bytes into the rows.
macro_rules! three_terms {
    ($combine:literal, $at:literal, $($row:literal: $($sum:literal)*;)*) => {
        concat!(
            columns!(20 at 0, 21 at 64, 22 at 128, 23 at 192),
            columns!(24 at 0, 25 at 64, 26 at 128, 27 at 192),
            $(
                "vbroadcastss zmm28, dword ptr [", $row, " + {at} + ", $at, "]\n",
                "vbroadcastss zmm29, dword ptr [", $row, " + {at} + ", $at, " + 4]\n",
                each_sum!(pair, $combine, $($sum)*),
            )*
            columns!(20 at 0, 21 at 64, 22 at 128, 23 at 192),
            $(
                "vbroadcastss zmm28, dword ptr [", $row, " + {at} + ", $at, " + 8]\n",
                each_sum!(plain, "", $($sum)*),
            )*
        )
    };
    ($combine:literal, $at:literal) => {
        three_terms!($combine, $at, "{a}": 0 1 2 3; "{b}": 4 5 6 7; "{c}": 8 9 10 11; "{d}": 12 13 14 15; "{e}": 16 17 18 19;)
    };
}

/// Adds some groups of terms to five rows of four vectors, and fetches `pace` bytes from `ahead` with each term.
///
/// # Safety
/// There must be at least one group. The rows must have its terms in order, and `right` has them `step` bytes apart.
#[inline]
#[target_feature(enable = "avx512f")]
pub unsafe fn add_groups(
    mut sums: [__m512; 20],
    rows: [*const f32; 5],
    (right, step): (*const u8, isize),
    (ahead, pace): (*const u8, usize),
    groups: usize,
) -> [__m512; 20] {
    // The position counts up to zero.
    let bytes = 4 * crate::pairing::GROUP * groups;
    let [a, b, c, d, e] = rows.map(|row| row.wrapping_byte_add(bytes));
    macro_rules! with_sums {
        ($($register:tt $number:literal)*) => {
            // SAFETY: by the contract above.
            unsafe {
                std::arch::asm!(
                    ".p2align 6\n2:",
                    three_terms!("vaddps", 0),
                    three_terms!("vsubps", 12),
                    "add {at}, 24\njnz 2b",
                    a = in(reg) a, b = in(reg) b, c = in(reg) c, d = in(reg) d, e = in(reg) e,
                    at = inout(reg) bytes.wrapping_neg() => _,
                    right = inout(reg) right => _, step = in(reg) step,
                    ahead = inout(reg) ahead => _, pace = in(reg) pace,
                    $(inout($register) sums[$number],)*
                    out("zmm20") _, out("zmm21") _, out("zmm22") _, out("zmm23") _, out("zmm24") _, out("zmm25") _,
                    out("zmm26") _, out("zmm27") _, out("zmm28") _, out("zmm29") _, out("zmm30") _, out("zmm31") _,
                    options(nostack, readonly),
                )
            }
        };
    }
    with_sums!(
        "zmm0" 0 "zmm1" 1 "zmm2" 2 "zmm3" 3 "zmm4" 4 "zmm5" 5 "zmm6" 6 "zmm7" 7 "zmm8" 8 "zmm9" 9 "zmm10" 10
        "zmm11" 11 "zmm12" 12 "zmm13" 13 "zmm14" 14 "zmm15" 15 "zmm16" 16 "zmm17" 17 "zmm18" 18 "zmm19" 19
    );
    sums
}
