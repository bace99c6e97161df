//! Builtins for the functions that make instances for `tenon check`. Anywhere else they fail.

use tenon_ir::{Expr, Symbol, Type};

use super::builtins;

builtins! {
    draw(session, count) => session.draw(count.count()?)?,
    new_input(session, dtype, shape) => {
        session.draw(1)?;
        session.graph.add_input(Type::new(dtype.dtype()?, shape.indices()?))
    },
    new_symbol(session, name) => {
        session.draw(1)?;
        Expr::from(Symbol::extent(name.text()?.clone()))
    },
}
