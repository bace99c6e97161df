//! Functions that generated code calls: a sort, and the IR's own definitions of the arithmetic that Cranelift lacks.

#![allow(unsafe_code)]

use tenon_ir::{DType, Function, Number};

/// Applies a float function, given as positions in `Function::ALL` and `DType::ALL`, to stored bits.
pub extern "C" fn apply(function: usize, dtype: usize, a: u64, b: u64) -> u64 {
    let (function, arguments) =
        (Function::ALL[function], [a, b].map(|bits| Number::from_bits(DType::ALL[dtype], bits)));
    function.evaluate(&arguments[..function.arity()]).expect("float functions do not fail").to_bits()
}

/// Converts stored bits between two types, given as positions in `DType::ALL`.
pub extern "C" fn cast(from: usize, to: usize, bits: u64) -> u64 {
    Number::from_bits(DType::ALL[from], bits).cast(DType::ALL[to]).to_bits()
}

/// Writes the positions of the `count` least of `length` keys, least first. Returns zero if memory is short.
///
/// # Safety
///
/// There must be that many elements at each address, and `count` must be from one to `length`.
pub unsafe extern "C" fn sort<Key: Copy + Ord>(
    keys: *const Key,
    length: usize,
    positions: *mut i64,
    count: usize,
) -> usize {
    const STRETCH: usize = 32;
    let (mut pairs, room) = (Vec::new(), length.min(2 * count + 16));
    if pairs.try_reserve_exact(room).is_err() {
        return 0;
    }
    // Whenever the candidates fill their room, the best stay and set the bar for later ones.
    let mut bar = None;
    // SAFETY: the caller vouches for the keys.
    let key_at = |position: usize| unsafe { keys.add(position).read_unaligned() };
    for start in (0..length).step_by(STRETCH) {
        let positions = start..length.min(start + STRETCH);
        // Most stretches have no candidate, and a test with no early exit is vectorised.
        let beats = |bar| (start..start + STRETCH).fold(false, |any, position| any | (key_at(position) < bar));
        if positions.len() == STRETCH && bar.is_some_and(|bar| !beats(bar)) {
            continue;
        }
        for position in positions {
            if bar.is_none_or(|bar| key_at(position) < bar) {
                if pairs.len() == room {
                    bar = Some(pairs.select_nth_unstable(count - 1).1).map(|&mut (key, _)| key);
                    pairs.truncate(count);
                }
                pairs.push((key_at(position), position as i64));
            }
        }
    }
    pairs.select_nth_unstable(count - 1).0.sort_unstable();
    for (place, (_, position)) in pairs[..count].iter().enumerate() {
        // SAFETY: the caller vouches for the positions.
        unsafe { positions.add(place).write_unaligned(*position) };
    }
    1
}
