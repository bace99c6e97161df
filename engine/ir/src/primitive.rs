//! The few computations that are neither a map nor a reduction. Each has one fixed rank, and rules reshape to it.

use crate::{DType, Expr, Function, Graph, OpKind, Result, Type, Value, bail, ensure};

/// A computation that no structured op can express.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Primitive {
    /// The running combination along the middle axis of `T[outer, n, inner]`, in order.
    Scan(Function),
    /// A copy of `T[rows, width]` into which each row of `T[n, width]` is written, in order, at the row that `i64[n]`
    /// gives. With a function, it is combined with what is there. A row out of range is a run-time error.
    Scatter(Option<Function>),
    /// The positions of at most this many least keys in each row of an i32 or i64 matrix, least first. The sort is
    /// stable.
    Sort(Expr),
}

impl Primitive {
    /// The op's name in rules.
    pub fn name(&self) -> &'static str {
        match self {
            Primitive::Scan(_) => "scan",
            Primitive::Scatter(_) => "scatter",
            Primitive::Sort(_) => "sort",
        }
    }

    /// The type of the result, if the operands fit.
    pub fn result_type(&self, operands: &[&Type]) -> Result<Type> {
        if let Primitive::Scan(combiner) | Primitive::Scatter(Some(combiner)) = self {
            let dtype = combiner.result_type(&[operands[0].dtype; 2])?;
            ensure!(combiner.identity(dtype).is_some(), "`{}` cannot combine a {}", combiner.name(), self.name());
        }
        match (self, operands) {
            (Primitive::Scan(_), &[x]) if x.rank() == 3 => Ok(x.clone()),
            (Primitive::Scatter(_), &[target, rows, updates])
                if (target.rank(), rows.rank(), rows.dtype) == (2, 1, DType::I64)
                    && *updates == Type::new(target.dtype, [rows.shape[0].clone(), target.shape[1].clone()]) =>
            {
                Ok(target.clone())
            }
            (Primitive::Sort(count), &[keys]) if keys.rank() == 2 && matches!(keys.dtype, DType::I32 | DType::I64) => {
                Ok(Type::new(DType::I64, [keys.shape[0].clone(), count.lesser(&keys.shape[1])]))
            }
            _ => {
                let types: Vec<String> = operands.iter().map(|ty| ty.to_string()).collect();
                bail!("`{}` cannot take {}", self.name(), types.join(", "))
            }
        }
    }
}

impl Graph {
    /// Drafts a primitive.
    pub fn primitive(&mut self, primitive: Primitive, operands: &[Value]) -> Result<Value> {
        let ty = primitive.result_type(&operands.iter().map(|&operand| self.ty(operand)).collect::<Vec<_>>())?;
        crate::structured::check_shape(&ty, &self.tile_loops)?;
        Ok(self.draft_one(OpKind::Primitive(primitive), operands, (ty, None)))
    }
}
