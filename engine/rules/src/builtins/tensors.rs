//! Builtins that read a tensor's type or make a core op. Definitions may use all of them.

use tenon_ir::{DType, Function, Number, Primitive, Scalar, Tensor, Type, Value, bail, ensure};

use super::builtins;
use crate::measure::Sign;
use crate::stop::Outcome;
use crate::{Datum, Session};

builtins! {
    shape(session, tensor) => session.shape_of(tensor.tensor()?),
    rank(session, tensor) => session.graph.ty(tensor.tensor()?).rank(),
    dtype(session, value) => dtype(session, value)?,
    contents(session, tensor) => session.contents(tensor.tensor()?),
    required_contents(session, tensor) => session.required(tensor.tensor()?).map(|known| session.contents(known))?,
    measure(session, tensor) => session.measured(tensor.tensor()?, Sign::Unsigned)?,
    measure_signed(session, tensor) => session.measured(tensor.tensor()?, Sign::Signed)?,
    fill_value(session, tensor) => session.fill_value(tensor.tensor()?)?.as_ref().map(Datum::untyped),
    reshape(session, tensor, shape) => reshape(session, tensor.tensor()?, shape)?,
    scan(session, tensor, combiner) => session.graph.primitive(Primitive::Scan(function(combiner)?), &[tensor.tensor()?])?,
    scatter(session, target, rows, updates, combiner) => scatter(session, [target.tensor()?, rows.tensor()?, updates.tensor()?], combiner)?,
    sort(session, keys, count) => session.graph.primitive(Primitive::Sort(count.index()?.clone()), &[keys.tensor()?])?,
    literal(session, dtype, shape, elements) => literal(session, dtype.dtype()?, shape, elements)?,
    constant(session, dtype, shape, elements) => constant(session, dtype.dtype()?, shape, elements)?,
    weight(session, dtype, shape, name) => weight(session, Type::new(dtype.dtype()?, shape.indices()?), name.text()?)?,
}

fn dtype(session: &Session, value: &Datum) -> Outcome<DType> {
    Ok(if let Datum::Tensor(tensor) = value { session.graph.ty(*tensor).dtype } else { value.scalar(None)?.dtype() })
}

pub(crate) fn reshape(session: &mut Session, tensor: Value, shape: &Datum) -> Outcome<Value> {
    let (source, extents) = (session.graph.ty(tensor).clone(), shape.indices()?);
    let same_count = session.equal(&source.count().into(), &extents.iter().product::<tenon_ir::Expr>().into())?;
    ensure!(session.assume(&same_count)?, "{source} cannot be reshaped to {shape}");
    Ok(session.graph.reshape(tensor, &extents)?)
}

fn function(name: &Datum) -> Outcome<Function> {
    Ok(Function::from_name(name.text()?).ok_or_else(|| name.mismatch("the name of a scalar function"))?)
}

fn scatter(session: &mut Session, operands: [Value; 3], combiner: &Datum) -> Outcome<Value> {
    let combiner = (*combiner != Datum::None).then(|| function(combiner)).transpose()?;
    Ok(session.graph.primitive(Primitive::Scatter(combiner), &operands)?)
}

fn scalars(dtype: DType, elements: &Datum) -> Outcome<Vec<Scalar>> {
    Ok(elements.list()?.iter().map(|element| element.scalar(Some(dtype))).collect::<Result<_, _>>()?)
}

fn literal(session: &mut Session, dtype: DType, shape: &Datum, elements: &Datum) -> Outcome<Value> {
    Ok(session.graph.literal(Type::new(dtype, shape.indices()?), scalars(dtype, elements)?.into())?)
}

fn constant(session: &mut Session, dtype: DType, shape: &Datum, elements: &Datum) -> Outcome<Value> {
    let shape = shape.list()?.iter().map(Datum::count).collect::<Result<_, _>>()?;
    let numbers: Option<Vec<Number>> = scalars(dtype, elements)?.iter().map(Scalar::as_number).collect();
    let Some(numbers) = numbers else { bail!("the elements of a constant must be numbers") };
    Ok(session.graph.constant(None, Tensor::from_numbers(dtype, shape, numbers)?))
}

fn weight(session: &mut Session, ty: Type, name: &std::sync::Arc<str>) -> Outcome<Value> {
    let Some(weights) = session.weights else { bail!("only the text IR can name a weight") };
    let tensor = weights(name, &ty)?;
    ensure!(tensor.ty() == ty, "the weight `{name}` is {}, not {ty}", tensor.ty());
    Ok(session.graph.constant(Some(name.clone()), tensor))
}
