//! The values of the rule language, and their conversions to and from the IR.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use tenon_ir::{Attribute, DType, Error, Expr, Graph, Number, OpKind, Result, Scalar, Value, bail};

/// A value in the rule language.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum Datum {
    /// Nothing: an operand or attribute that is left out, or a search that failed.
    #[default]
    None,
    /// A truth value that is known.
    Bool(bool),
    /// An integer, which may depend on symbols and loops.
    Index(Expr),
    /// A float that takes the type of whatever it meets; until then it is an f64.
    Float(Number),
    /// A string.
    Text(Arc<str>),
    /// An element type.
    DType(DType),
    /// A list.
    List(Arc<[Datum]>),
    /// A value of the graph.
    Tensor(Value),
    /// An open scalar expression that is neither a plain index nor a known truth value.
    Scalar(Scalar),
    /// Several values, each with its replacement.
    Edit(Arc<[(Value, Value)]>),
    /// A function of one argument.
    Closure(Closure),
    /// A function from a list to a list that is written elsewhere, such as a subgraph of a model.
    Foreign(Foreign),
}

/// A function that Rust supplies for one use of an operator.
#[derive(Clone)]
pub struct Foreign(pub Arc<ForeignFunction>);

type ForeignFunction =
    dyn Fn(&mut crate::Session, &[Datum]) -> std::result::Result<Vec<Datum>, crate::Error> + Send + Sync;

/// A lambda, and the variables around it.
#[derive(Debug, Clone)]
pub struct Closure {
    pub(crate) lambda: Arc<crate::code::Lambda>,
    pub(crate) frame: Arc<[Datum]>,
}

impl Datum {
    /// A float.
    pub fn float(value: f64) -> Datum {
        Datum::Float(Number::float(DType::F64, value))
    }

    /// An element of a tensor, with its type forgotten as a literal's is.
    pub(crate) fn untyped(element: &Scalar) -> Datum {
        match element.as_number() {
            Some(number) if number.dtype().is_float() => Datum::float(number.to_f64()),
            Some(number) if number.dtype().is_integer() => Datum::Index((number.to_i128() as i64).into()),
            _ => element.as_extent().map_or_else(|| element.clone().into(), |extent| extent.clone().into()),
        }
    }

    /// The value of an attribute.
    pub fn from_attribute(graph: &mut Graph, attribute: &Attribute) -> Datum {
        match attribute {
            Attribute::None => Datum::None,
            Attribute::Index(index) => Datum::Index(index.clone()),
            Attribute::Number(number) => Datum::untyped(&(*number).into()),
            Attribute::Text(text) => Datum::Text(text.clone()),
            Attribute::DType(dtype) => Datum::DType(*dtype),
            Attribute::List(items) => items.iter().map(|item| Datum::from_attribute(graph, item)).collect(),
            Attribute::Tensor(constant) => {
                Datum::Tensor(graph.constant(constant.name.clone(), constant.tensor.clone()))
            }
        }
    }

    pub(crate) fn to_attribute(&self, graph: &Graph) -> Result<Attribute> {
        Ok(match self {
            Datum::None => Attribute::None,
            Datum::Bool(truth) => Attribute::Number((*truth).into()),
            Datum::Index(index) if index.level().is_none() => Attribute::Index(index.clone()),
            Datum::Float(number) => Attribute::Number(*number),
            Datum::Text(text) => Attribute::Text(text.clone()),
            Datum::DType(dtype) => Attribute::DType(*dtype),
            Datum::List(items) => {
                Attribute::List(items.iter().map(|item| item.to_attribute(graph)).collect::<Result<_>>()?)
            }
            Datum::Tensor(value) if let Some(OpKind::Constant(constant)) = graph.kind(*value) => {
                Attribute::Tensor(constant.clone())
            }
            _ => return Err(self.mismatch("a constant attribute")),
        })
    }

    /// The scalar expression. A bare number takes the type `context`, or else i64 or f32.
    pub(crate) fn scalar(&self, context: Option<DType>) -> Result<Scalar> {
        match self {
            Datum::Scalar(scalar) => Ok(scalar.clone()),
            Datum::Bool(truth) => Ok(Number::from(*truth).into()),
            Datum::Index(index) => Scalar::from(index.clone()).cast(context.unwrap_or(DType::I64)),
            Datum::Float(number) => match context.unwrap_or(DType::F32) {
                dtype if dtype.is_float() => Ok(number.cast(dtype).into()),
                dtype => bail!("the float {number} is used with {dtype}"),
            },
            _ => Err(self.mismatch("a scalar")),
        }
    }

    /// Whether a condition is known to hold. One that depends on symbols or data is not.
    pub(crate) fn holds(&self) -> Result<bool> {
        match self {
            Datum::Bool(truth) => Ok(*truth),
            Datum::Scalar(scalar) if scalar.dtype() == DType::Bool => Ok(false),
            _ => Err(self.mismatch("a condition")),
        }
    }

    pub(crate) fn index(&self) -> Result<&Expr> {
        if let Datum::Index(index) = self { Ok(index) } else { Err(self.mismatch("an integer or extent")) }
    }

    pub(crate) fn integer(&self) -> Result<i64> {
        self.index()?.as_constant().ok_or_else(|| self.mismatch("a constant integer"))
    }

    pub(crate) fn count(&self) -> Result<usize> {
        usize::try_from(self.integer()?).map_err(|_| self.mismatch("an integer that is not negative"))
    }

    pub(crate) fn text(&self) -> Result<&Arc<str>> {
        if let Datum::Text(text) = self { Ok(text) } else { Err(self.mismatch("a string")) }
    }

    pub(crate) fn dtype(&self) -> Result<DType> {
        if let Datum::DType(dtype) = self { Ok(*dtype) } else { Err(self.mismatch("an element type")) }
    }

    pub(crate) fn list(&self) -> Result<&[Datum]> {
        if let Datum::List(items) = self { Ok(items) } else { Err(self.mismatch("a list")) }
    }

    pub(crate) fn tensor(&self) -> Result<Value> {
        if let Datum::Tensor(value) = self { Ok(*value) } else { Err(self.mismatch("a tensor")) }
    }

    pub(crate) fn indices(&self) -> Result<Vec<Expr>> {
        self.list()?.iter().map(|item| item.index().cloned()).collect()
    }

    /// The tensors of a list, or a lone tensor.
    pub(crate) fn tensors(&self) -> Result<Vec<Value>> {
        self.list().unwrap_or(std::slice::from_ref(self)).iter().map(Datum::tensor).collect()
    }

    /// Whether it is a list that holds only tensors, and lists of tensors and integers.
    pub(crate) fn is_sequence(&self) -> bool {
        let is_part = |part: &Datum| matches!(part, Datum::Tensor(_) | Datum::Index(_)) || part.is_sequence();
        let is_item = |item: &Datum| match item {
            Datum::List(parts) => parts.iter().all(is_part),
            other => matches!(other, Datum::Tensor(_)),
        };
        matches!(self, Datum::List(items) if items.iter().all(is_item))
    }

    /// What sort of value this is, as the builtin `sort_of` says it.
    pub fn sort(&self) -> &'static str {
        match self {
            Datum::None => "none",
            Datum::Bool(_) => "bool",
            Datum::Index(_) => "index",
            Datum::Float(_) => "float",
            Datum::Text(_) => "string",
            Datum::DType(_) => "type",
            Datum::List(_) => "list",
            Datum::Tensor(_) => "tensor",
            Datum::Scalar(_) => "scalar",
            Datum::Edit(_) => "edit",
            Datum::Closure(_) | Datum::Foreign(_) => "function",
        }
    }

    pub(crate) fn mismatch(&self, expected: &str) -> Error {
        Error(format!("expected {expected}, but found {self}"))
    }
}

impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Datum::None => f.write_str("none"),
            Datum::Bool(truth) => write!(f, "{truth}"),
            Datum::Index(index) => write!(f, "{index}"),
            Datum::Float(number) => write!(f, "{number}"),
            Datum::Text(text) => write!(f, "{text:?}"),
            Datum::DType(dtype) => write!(f, "{dtype}"),
            Datum::List(items) => {
                let shown: Vec<String> = items.iter().take(16).map(Datum::to_string).collect();
                write!(f, "[{}{}]", shown.join(", "), if items.len() > 16 { ", .." } else { "" })
            }
            Datum::Scalar(scalar) => write!(f, "a scalar {} that is known only at run time", scalar.dtype()),
            Datum::Edit(_) => f.write_str("an edit"),
            _ => write!(f, "a {}", self.sort()),
        }
    }
}

impl From<Scalar> for Datum {
    fn from(scalar: Scalar) -> Datum {
        match (scalar.as_index(), scalar.as_number()) {
            (Some(index), _) => Datum::Index(index.clone()),
            (_, Some(number)) if number.dtype() == DType::Bool => Datum::Bool(number.is_true()),
            _ => Datum::Scalar(scalar),
        }
    }
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Datum {
            fn from(value: $from) -> Datum {
                Datum::$variant(value.into())
            }
        }
    )*};
}
conversions!(bool => Bool, Expr => Index, i64 => Index, usize => Index, &str => Text, DType => DType, Value => Tensor);

impl<T: Into<Datum>> From<Option<T>> for Datum {
    fn from(value: Option<T>) -> Datum {
        value.map_or(Datum::None, Into::into)
    }
}

impl<T: Into<Datum>> FromIterator<T> for Datum {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Datum {
        Datum::List(items.into_iter().map(Into::into).collect())
    }
}

impl PartialEq for Closure {
    fn eq(&self, other: &Closure) -> bool {
        Arc::ptr_eq(&self.frame, &other.frame)
    }
}

impl Eq for Closure {}

impl PartialEq for Foreign {
    fn eq(&self, other: &Foreign) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Foreign {}

impl Hash for Foreign {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Debug for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Foreign")
    }
}

impl Hash for Closure {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.frame.len().hash(state);
    }
}
