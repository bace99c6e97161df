//! The loop of the largest tiles of paired terms, for AVX-512 and AVX2. They need nearly every register, and the
//! compiler would spill.

use std::arch::x86_64::{__m256, __m512};

use crate::pairing::GROUP;

/// A pair of terms and a plain one, from so many bytes into the rows.
///
/// `$v` is the family of registers. The columns of the pair's first step go in the `$first` ones and those of its second
/// in the `$second`. A row's factors go in `$a` and `$b`, and their sums with the columns in `$x` and `$y`.
macro_rules! three_terms {
    (
        $combine:literal, $at:literal,
        $v:literal, [$a:literal $b:literal $x:literal $y:literal], [$($offset:literal: $early:literal $late:literal),*],
        $($row:literal: $(($sum:literal $first:literal $second:literal))*;)*
    ) => {
        concat!(
            $("vmovups ", $v, $early, ", [{right} + ", $offset, "]\n",)*
            $("vmovups ", $v, $late, ", [{right} + {step} + ", $offset, "]\n",)*
            "prefetcht1 [{ahead}]\nprefetcht1 [{ahead} + {pace}]\n",
            $(
                "vbroadcastss ", $v, $a, ", dword ptr [", $row, " + {at} + ", $at, "]\n",
                "vbroadcastss ", $v, $b, ", dword ptr [", $row, " + {at} + ", $at, " + 4]\n",
                $(
                    $combine, " ", $v, $x, ", ", $v, $a, ", ", $v, $second, "\n",
                    $combine, " ", $v, $y, ", ", $v, $first, ", ", $v, $b, "\n",
                    "vfmadd231ps ", $v, $sum, ", ", $v, $x, ", ", $v, $y, "\n",
                )*
            )*
            $("vmovups ", $v, $early, ", [{right} + 2 * {step} + ", $offset, "]\n",)*
            "prefetcht1 [{ahead} + 2 * {pace}]\nadd {ahead}, {paces}\nadd {right}, {steps}\n",
            $(
                "vbroadcastss ", $v, $a, ", dword ptr [", $row, " + {at} + ", $at, " + 8]\n",
                $("vfmadd231ps ", $v, $sum, ", ", $v, $a, ", ", $v, $first, "\n",)*
            )*
        )
    };
}

/// Declares a function that adds some groups of terms to the sums of a tile.
macro_rules! add_groups {
    (
        $name:ident, $feature:literal, $sums:ty, [$($row:ident)*],
        [$($held:tt $number:literal)*], [$($scratch:tt)*], $($registers:tt)*
    ) => {
        /// Adds some groups of terms to a tile, and fetches `pace` bytes from `ahead` with each term.
        ///
        /// # Safety
        /// There must be at least one group. The rows must have its terms in order, and `right` has them `step` bytes
        /// apart.
        #[inline]
        #[target_feature(enable = $feature)]
        pub unsafe fn $name(
            mut sums: $sums,
            rows: [*const f32; [$(stringify!($row)),*].len()],
            (right, step): (*const u8, isize),
            (ahead, pace): (*const u8, usize),
            groups: usize,
        ) -> $sums {
            // The position counts up to zero.
            let bytes = 4 * GROUP * groups;
            let [$($row),*] = rows.map(|row| row.wrapping_byte_add(bytes));
            // SAFETY: by the contract above.
            unsafe {
                std::arch::asm!(
                    ".p2align 6\n2:",
                    three_terms!("vaddps", 0, $($registers)*),
                    three_terms!("vsubps", 12, $($registers)*),
                    "add {at}, 24\njnz 2b",
                    $($row = in(reg) $row,)*
                    at = inout(reg) bytes.wrapping_neg() => _,
                    right = inout(reg) right => _, step = in(reg) step, steps = in(reg) step.wrapping_mul(3),
                    ahead = inout(reg) ahead => _, pace = in(reg) pace, paces = in(reg) 3 * pace,
                    $(inout($held) sums[$number],)*
                    $(out($scratch) _,)*
                    options(nostack, readonly),
                )
            };
            sums
        }
    };
}

add_groups!(
    five_rows_of_four, "avx512f", [__m512; 20], [a b c d e],
    ["zmm0" 0 "zmm1" 1 "zmm2" 2 "zmm3" 3 "zmm4" 4 "zmm5" 5 "zmm6" 6 "zmm7" 7 "zmm8" 8 "zmm9" 9 "zmm10" 10
        "zmm11" 11 "zmm12" 12 "zmm13" 13 "zmm14" 14 "zmm15" 15 "zmm16" 16 "zmm17" 17 "zmm18" 18 "zmm19" 19],
    ["zmm20" "zmm21" "zmm22" "zmm23" "zmm24" "zmm25" "zmm26" "zmm27" "zmm28" "zmm29" "zmm30" "zmm31"],
    "zmm", [28 29 30 31], [0: 20 24, 64: 21 25, 128: 22 26, 192: 23 27],
    "{a}": (0 20 24) (1 21 25) (2 22 26) (3 23 27);
    "{b}": (4 20 24) (5 21 25) (6 22 26) (7 23 27);
    "{c}": (8 20 24) (9 21 25) (10 22 26) (11 23 27);
    "{d}": (12 20 24) (13 21 25) (14 22 26) (15 23 27);
    "{e}": (16 20 24) (17 21 25) (18 22 26) (19 23 27);
);

add_groups!(
    four_rows_of_two, "avx2,fma", [__m256; 8], [a b c d],
    ["ymm0" 0 "ymm1" 1 "ymm2" 2 "ymm3" 3 "ymm4" 4 "ymm5" 5 "ymm6" 6 "ymm7" 7],
    ["ymm8" "ymm9" "ymm10" "ymm11" "ymm12" "ymm13" "ymm14" "ymm15"],
    "ymm", [12 13 14 15], [0: 8 10, 32: 9 11],
    "{a}": (0 8 10) (1 9 11);
    "{b}": (2 8 10) (3 9 11);
    "{c}": (4 8 10) (5 9 11);
    "{d}": (6 8 10) (7 9 11);
);

add_groups!(
    three_rows_of_two, "avx2,fma", [__m256; 6], [a b c],
    ["ymm0" 0 "ymm1" 1 "ymm2" 2 "ymm3" 3 "ymm4" 4 "ymm5" 5],
    ["ymm8" "ymm9" "ymm10" "ymm11" "ymm12" "ymm13" "ymm14" "ymm15"],
    "ymm", [12 13 14 15], [0: 8 10, 32: 9 11],
    "{a}": (0 8 10) (1 9 11);
    "{b}": (2 8 10) (3 9 11);
    "{c}": (4 8 10) (5 9 11);
);
