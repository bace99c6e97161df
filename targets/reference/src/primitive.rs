//! Scans, scatters and sorts.

use tenon_ir::memory::{collected, reserved};
use tenon_ir::{Number, Primitive, Result, Tensor, ensure};

/// The elements of a primitive's result, which has this shape.
pub fn evaluate(primitive: &Primitive, operands: &[Tensor], shape: &[usize]) -> Result<Vec<Number>> {
    let mut elements = collected(operands[0].count(), operands[0].numbers())?;
    match primitive {
        Primitive::Scan(combiner) => {
            for position in (0..elements.len()).filter(|position| !(position / shape[2]).is_multiple_of(shape[1])) {
                elements[position] = combiner.evaluate(&[elements[position - shape[2]], elements[position]])?;
            }
        }
        Primitive::Scatter(combiner) => {
            let is_inside = |row: Number| (0..shape[0] as i128).contains(&row.to_i128());
            ensure!(operands[1].numbers().all(is_inside), "the index of an update is out of range");
            for (position, update) in operands[2].numbers().enumerate() {
                let row = operands[1].get(position / shape[1]).to_i128();
                let element = &mut elements[row as usize * shape[1] + position % shape[1]];
                *element = combiner.map_or(Ok(update), |combiner| combiner.evaluate(&[*element, update]))?;
            }
        }
        Primitive::Sort(_) => {
            let mut least = reserved(shape.iter().product())?;
            for keys in elements.chunks(operands[0].shape()[1].max(1)) {
                let mut positions = collected(keys.len(), 0..)?;
                positions.sort_unstable_by_key(|&position: &usize| (keys[position].to_i128(), position));
                least.extend(positions.into_iter().take(shape[1]).map(|position| Number::from(position as i64)));
            }
            elements = least;
        }
    }
    Ok(elements)
}
