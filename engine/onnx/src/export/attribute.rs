//! An op's attributes, as those of a node.

use tenon_ir::{Attribute, Result, bail};

use crate::proto::{self, AttributeType};
use crate::tensor::tensor_proto;

/// With no `kind` to go by, the value's own sort decides.
pub fn encode(name: &str, value: &Attribute, kind: Option<AttributeType>) -> Result<proto::Attribute> {
    let kind = kind.unwrap_or_else(|| natural_kind(value));
    let mut proto = proto::Attribute { name: name.into(), kind: kind.into(), ..proto::Attribute::default() };
    let filled = match (kind, value) {
        (AttributeType::Float, _) => float(value).map(|it| proto.f = Some(it)),
        (AttributeType::Int, _) => integer(value).map(|it| proto.i = Some(it)),
        (AttributeType::String, _) => text(value).map(|it| proto.s = Some(it)),
        (AttributeType::Floats, Attribute::List(items)) => each(items, float).map(|it| proto.floats = it),
        (AttributeType::Ints, Attribute::List(items)) => each(items, integer).map(|it| proto.ints = it),
        (AttributeType::Strings, Attribute::List(items)) => each(items, text).map(|it| proto.strings = it),
        (AttributeType::Tensor, Attribute::Tensor(constant)) => {
            proto.t = Some(Box::new(tensor_proto("", &constant.tensor)?));
            Some(())
        }
        _ => None,
    };
    match filled {
        Some(()) => Ok(proto),
        None => bail!("its attribute `{name}` must be a constant of ONNX's kind {kind:?}"),
    }
}

fn natural_kind(value: &Attribute) -> AttributeType {
    match value {
        Attribute::Number(number) if number.dtype().is_float() => AttributeType::Float,
        Attribute::Text(_) => AttributeType::String,
        Attribute::Tensor(_) => AttributeType::Tensor,
        Attribute::List(items) if items.iter().all(|it| integer(it).is_some()) => AttributeType::Ints,
        Attribute::List(items) if items.iter().all(|it| float(it).is_some()) => AttributeType::Floats,
        Attribute::List(_) => AttributeType::Strings,
        _ => AttributeType::Int,
    }
}

fn each<T>(items: &[Attribute], convert: fn(&Attribute) -> Option<T>) -> Option<Vec<T>> {
    items.iter().map(convert).collect()
}

fn integer(value: &Attribute) -> Option<i64> {
    match value {
        Attribute::Index(index) => index.as_constant(),
        Attribute::Number(number) if !number.dtype().is_float() => Some(number.to_i128() as i64),
        Attribute::DType(dtype) => Some(dtype.onnx_code().into()),
        _ => None,
    }
}

fn float(value: &Attribute) -> Option<f32> {
    if let Attribute::Number(number) = value {
        Some(number.to_f64() as f32)
    } else {
        integer(value).map(|it| it as f32)
    }
}

fn text(value: &Attribute) -> Option<Vec<u8>> {
    if let Attribute::Text(text) = value { Some(text.as_bytes().into()) } else { None }
}
