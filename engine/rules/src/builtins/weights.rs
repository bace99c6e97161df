//! Builtins that read the elements of a constant of any size.

use fearless_simd::{Level, dispatch};
use tenon_ir::{DType, Number, OpKind, Tensor, Value};

use super::builtins;
use crate::stop::Outcome;
use crate::{Datum, Session};

builtins! {
    any_bits(session, tensor, mask) => any_bits(session, tensor.tensor()?, mask.integer()?)?,
    is_multiple(session, tensor, step) => is_multiple(session, tensor.tensor()?, step)?,
    exponent_spreads(session, tensor) => ask(session, tensor.tensor()?, ("exponent_spreads", 0), exponent_spreads)?.flatten(),
}

/// What a function finds in the elements of a value, if that is a constant. They may be read in no other way, since
/// the constant's file may have changed.
fn ask<T: Clone + Send + 'static>(
    session: &Session,
    value: Value,
    question: (&'static str, i64),
    read: impl FnOnce(&Tensor) -> T,
) -> Outcome<Option<T>> {
    session.may_see_graph()?;
    let Some(OpKind::Constant(constant)) = session.graph.kind(value) else { return Ok(None) };
    let answer = constant.tensor.answer(question, read)?;
    // Otherwise every weight of the model would be in memory by the time that the first global runs.
    constant.tensor.release();
    Ok(Some(answer))
}

fn any_bits(session: &Session, value: Value, mask: i64) -> Outcome<Option<bool>> {
    ask(session, value, ("any_bits", mask), |tensor| {
        let size = tensor.dtype().size();
        let pattern = u64::from_le_bytes(std::array::from_fn(|byte| mask.to_le_bytes()[byte % size]));
        let has_any = |stretch: &[u8]| {
            let (words, rest) = stretch.as_chunks::<8>();
            let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
            words.iter().fold(last, |all, word| all | u64::from_le_bytes(*word)) & pattern != 0
        };
        tensor.data().chunks(4096).any(has_any)
    })
}

fn is_multiple(session: &Session, value: Value, step: &Datum) -> Outcome<Option<bool>> {
    let step = step.scalar(Some(DType::F64))?.as_number().ok_or_else(|| step.mismatch("a constant"))?.to_f64();
    let divides = |element: Number| (element.to_f64() / step).fract() == 0.0;
    let question = ("is_multiple", step.to_bits() as i64);
    let known =
        || session.graph.contents(value)?.iter().try_fold(true, |all, it| Some(all && divides(it.as_number()?)));
    Ok(ask(session, value, question, |tensor| tensor.numbers().all(divides))?.or_else(known))
}

/// The spreads of the rows and of the columns of f32 whose first axis counts the rows.
fn exponent_spreads(tensor: &Tensor) -> Option<Datum> {
    let (&height, inner) = tensor.shape().split_first()?;
    let (DType::F32, 1..=MAX_SIDE, width @ 1..=MAX_SIDE) = (tensor.dtype(), height, inner.iter().product()) else {
        return None;
    };
    let (mut sums, mut peaks, mut rows) = (vec![0; width], vec![0; width], Vec::new());
    // The compiler vectorises this for each instruction set, and it then keeps up with memory.
    dispatch!(Level::new(), _simd => for row in tensor.data().chunks(4 * width) {
        let (mut own_sum, mut own_peak) = (0, 0);
        for ((element, sum), peak) in row.as_chunks::<4>().0.iter().zip(&mut sums).zip(&mut peaks) {
            let exponent = i32::from_le_bytes(*element) >> 23 & 0xff;
            (*sum, *peak) = (*sum + exponent, exponent.max(*peak));
            (own_sum, own_peak) = (own_sum + exponent, exponent.max(own_peak));
        }
        rows.push((own_sum, own_peak));
    });
    Some([spread(&rows, width), spread(&Vec::from_iter(sums.into_iter().zip(peaks)), height)].into_iter().collect())
}

/// The sum of so many exponents fits an i32.
const MAX_SIDE: usize = 1 << 23;

/// From the sum and the greatest of the exponents in each slice: the most that a slice's mean is below its greatest,
/// and below the mean of all; and that mean.
fn spread(slices: &[(i32, i32)], length: usize) -> Datum {
    let means = || slices.iter().map(|&(sum, _)| f64::from(sum) / length as f64);
    let overall = means().sum::<f64>() / slices.len() as f64;
    let within = means().zip(slices).map(|(mean, &(_, peak))| f64::from(peak) - mean).fold(0.0, f64::max);
    let between = overall - means().fold(overall, f64::min);
    [within, between, overall - 127.0].map(|it| it.round() as i64).into_iter().collect()
}
