//! What the rules need to know about the machine.

use tenon_microkernels::{Isa, has_bf16};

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
        ("wide_strips", has_wide_strips(isa).into()),
        ("spare_adders", (has_wide_strips(isa) && is_zen_5_or_later()).into()),
        ("level_2_width", if is_zen_5_or_later() { 64 } else { 32 }),
        ("bf16_products", (may_round && isa.name == "avx512" && has_bf16()).into()),
    ];
    let cache = level_2_cache().map(|bytes| ("level_2_cache", bytes));
    known.into_iter().chain(cache).map(|(name, value)| (name, value as i64)).collect()
}

pub fn has_wide_strips(isa: &Isa) -> bool {
    isa.name == "avx512"
}

/// That is AMD's family 26. Its wide additions have ports of their own, unlike Intel's, and it reads its second-level
/// cache twice as fast as Zen 4 does.
fn is_zen_5_or_later() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        let [vendor, model] = [0, 1].map(std::arch::x86_64::__cpuid);
        vendor.ebx.to_le_bytes() == *b"Auth" && (model.eax >> 8 & 0xf) + (model.eax >> 20 & 0xff) >= 26
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

fn level_2_cache() -> Option<usize> {
    // Intel and AMD both give the size in KiB in the high half of this register.
    #[cfg(target_arch = "x86_64")]
    return Some((std::arch::x86_64::__cpuid(0x8000_0006).ecx as usize >> 16) << 10).filter(|bytes| *bytes > 0);
    #[cfg(not(target_arch = "x86_64"))]
    None
}
