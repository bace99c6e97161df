//! The index expressions and symbols that an op mentions.

use crate::{Attribute, Expr, Graph, Node, Op, OpData, OpKind, Primitive, Symbol};

impl Graph {
    /// The symbols that an op or its region mentions, each once.
    pub fn symbols_of(&self, op: Op) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        self.collect_symbols(self.op(op), &mut symbols);
        symbols
    }

    fn collect_symbols(&self, op: &OpData, symbols: &mut Vec<Symbol>) {
        self.expressions(op).into_iter().for_each(|expr| expr.collect_symbols(symbols));
        if let Some(region) = op.kind.region() {
            region.all_ops().for_each(|inner| region.collect_symbols(inner, symbols));
        }
    }

    /// The expressions in an op and in the types of its results, but not those in its region.
    pub(crate) fn expressions<'a>(&'a self, op: &'a OpData) -> Vec<&'a Expr> {
        let mut found: Vec<&Expr> = op.results.iter().flat_map(|&result| self.ty(result).shape.iter()).collect();
        match &op.kind {
            OpKind::Literal(_, contents) => found.extend(contents.iter().filter_map(|element| element.as_extent())),
            OpKind::Named(named) => named.attributes.iter().for_each(|(_, value)| collect_indices(value, &mut found)),
            OpKind::Structured(structured) => structured.body.walk(&mut |scalar| match scalar.node() {
                Node::Index(index) => found.push(index),
                Node::Reduce(reduce) => found.extend(reduce.loops.iter().map(|it| &it.extent)),
                _ => {}
            }),
            OpKind::Primitive(Primitive::Sort(count)) => found.push(count),
            OpKind::Tiles(tiles) => found.extend(tiles.loops.iter().map(|it| &it.size).chain([&tiles.threads])),
            _ => {}
        }
        found
    }
}

fn collect_indices<'a>(attribute: &'a Attribute, found: &mut Vec<&'a Expr>) {
    match attribute {
        Attribute::Index(index) => found.push(index),
        Attribute::List(items) => items.iter().for_each(|item| collect_indices(item, found)),
        _ => {}
    }
}
