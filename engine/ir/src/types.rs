//! The type of a value in the graph.

use std::fmt;
use std::sync::Arc;

use crate::{DType, Expr};

/// An element type and symbolic extents.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of the elements.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Arc<[Expr]>,
}

impl Type {
    /// A type with these extents.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = Expr>) -> Type {
        Type { dtype, shape: shape.into_iter().collect() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn count(&self) -> Expr {
        self.shape.iter().product()
    }

    /// The extents, if all are constants.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|extent| usize::try_from(extent.as_constant()?).ok()).collect()
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let extents: Vec<String> = self.shape.iter().map(Expr::to_string).collect();
        write!(f, "{}[{}]", self.dtype, extents.join(", "))
    }
}
