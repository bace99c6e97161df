//! What a model declares of its inputs. Element types and numbers bind the caller, but the names of extents are hints.

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Expr, Symbol, Type};

use crate::tensor::dtype;
use crate::{Error, proto};

/// What exporters call an extent that has no name. Two axes that are called so need not be alike.
const NAMELESS: [&str; 4] = ["", "?", "None", "-1"];

/// The name and declared type of each input.
#[derive(Debug)]
pub struct Inputs {
    /// Those that every run is given.
    pub required: Vec<(String, Type)>,
    /// Those that have an initialiser. Each is a weight unless it is fed.
    pub defaults: Vec<(String, Type)>,
    /// Those that declare no rank, and whose types therefore list no extents.
    unranked: FxHashSet<String>,
    symbols: Symbols,
}

impl Inputs {
    pub(crate) fn declared_by(declared: &[proto::ValueInfo], weights: &[proto::Tensor]) -> Result<Inputs, Error> {
        let (weights, mut seen) = (FxHashSet::from_iter(weights.iter().map(|it| &it.name)), FxHashSet::default());
        let (defaults, required): (Vec<_>, Vec<_>) =
            declared.iter().filter(|input| seen.insert(&input.name)).partition(|input| weights.contains(&input.name));
        let (mut symbols, mut unranked) = (Symbols::default(), FxHashSet::default());
        let mut typed = |input: &proto::ValueInfo| {
            let (ty, has_rank) = symbols.declared_type(input)?;
            unranked.extend((!has_rank).then(|| input.name.clone()));
            Ok((input.name.clone(), ty))
        };
        let required = required.into_iter().map(&mut typed).collect::<Result<_, Error>>()?;
        // One whose type cannot be had is still a weight.
        let defaults = defaults.into_iter().filter_map(|input| typed(input).ok()).collect();
        Ok(Inputs { required, defaults, unranked, symbols })
    }

    /// Whether the input of this name declares its rank.
    pub fn has_rank(&self, name: &str) -> bool {
        !self.unranked.contains(name)
    }

    /// Some inputs with these ranks where they declare none, and new symbols for those axes.
    pub fn with_ranks(&self, inputs: &[(String, Type)], ranks: impl Iterator<Item = usize>) -> Vec<(String, Type)> {
        let mut symbols = self.symbols.clone();
        let ranked = |((name, ty), rank): (&(String, Type), usize)| match self.has_rank(name) {
            true => (name.clone(), ty.clone()),
            false => (name.clone(), Type::new(ty.dtype, (0..rank).map(|axis| symbols.for_axis(name, axis)))),
        };
        inputs.iter().zip(ranks).map(ranked).collect()
    }

    /// Some inputs with no symbol on more than one axis.
    pub fn with_own_symbols(&self, inputs: &[(String, Type)]) -> Vec<(String, Type)> {
        let (mut symbols, mut seen) = (self.symbols.clone(), FxHashSet::default());
        let extents = inputs.iter().flat_map(|(_, ty)| ty.shape.iter());
        symbols.names.extend(extents.filter_map(|extent| Some(extent.as_symbol()?.name.to_string())));
        let separate = |(name, ty): &(String, Type)| {
            let extent = |(axis, extent): (usize, &Expr)| match extent.as_symbol() {
                Some(symbol) if !seen.insert(symbol.name.clone()) => symbols.for_axis(name, axis),
                _ => extent.clone(),
            };
            (name.clone(), Type::new(ty.dtype, ty.shape.iter().enumerate().map(extent)))
        };
        inputs.iter().map(separate).collect()
    }
}

/// The symbols of a model's inputs.
#[derive(Debug, Default, Clone)]
pub(crate) struct Symbols {
    by_param: FxHashMap<String, Expr>,
    names: FxHashSet<String>,
}

impl Symbols {
    /// A new symbol whose name is an identifier close to the wanted one.
    fn fresh(&mut self, wanted: &str) -> Expr {
        let mut name = wanted.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        while !self.names.insert(name.clone()) {
            name = format!("{name}_{}", self.names.len());
        }
        Symbol::extent(name.into()).into()
    }

    /// The type of a value, and whether it declares its rank.
    pub fn declared_type(&mut self, input: &proto::ValueInfo) -> Result<(Type, bool), Error> {
        let Some(tensor) = proto::Type::decode(input.ty.clone()).unwrap_or_default().tensor_type else {
            return Err(Error::Unsupported(format!(
                "input `{}` must be a tensor: sequences, maps and optionals are not supported as inputs",
                input.name
            )));
        };
        let extent =
            |(axis, dimension): (usize, &proto::Dimension)| match (dimension.dim_value, dimension.dim_param.as_str()) {
                (Some(extent @ 0..), _) => extent.into(),
                (_, param) if NAMELESS.contains(&param) => self.for_axis(&input.name, axis),
                (_, param) => {
                    let symbol = self.by_param.get(param).cloned().unwrap_or_else(|| self.fresh(param));
                    self.by_param.entry(param.into()).or_insert(symbol).clone()
                }
            };
        let extents = tensor.shape.iter().flat_map(|shape| &shape.dim).enumerate().map(extent);
        Ok((Type::new(dtype(tensor.elem_type, &input.name)?, extents), tensor.shape.is_some()))
    }

    pub fn for_axis(&mut self, input: &str, axis: usize) -> Expr {
        self.fresh(&format!("{input}_{axis}"))
    }
}
