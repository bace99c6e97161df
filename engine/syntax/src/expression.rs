//! Builds the tree of an expression.

use std::sync::LazyLock;

use pest::pratt_parser::{Assoc, Op, PrattParser};

use crate::Span;
use crate::ast::{Arm, Attribute, Binder, Call, Clause, Expression, Form, Name, Operator};
use crate::tokens::{Children, Pair, Parsed, Rule, name, number, span, text};

/// The limit on nesting, counting each operator of a chain. It bounds the stack of every walk over the tree.
const MAX_DEPTH: usize = 640;

const CLAUSES: &[Rule] = &[Rule::if_clause, Rule::let_clause, Rule::for_clause, Rule::require];

static PRECEDENCE: LazyLock<PrattParser<Rule>> = LazyLock::new(|| {
    let left = |rule| Op::infix(rule, Assoc::Left);
    let comparisons = [Rule::unequal, Rule::less, Rule::at_most, Rule::greater, Rule::at_least, Rule::member, Rule::is];
    PrattParser::new()
        .op(Op::infix(Rule::otherwise, Assoc::Right))
        .op(left(Rule::or))
        .op(left(Rule::and))
        .op(Op::prefix(Rule::not))
        .op(comparisons.into_iter().fold(left(Rule::equal), |all, rule| all | left(rule)))
        .op(left(Rule::either))
        .op(left(Rule::add) | left(Rule::subtract))
        .op(left(Rule::multiply) | left(Rule::divide) | left(Rule::floor_divide) | left(Rule::modulo))
        .op(Op::prefix(Rule::negate))
        .op(Op::infix(Rule::alias, Assoc::Right))
});

/// Builds expressions at one depth of nesting.
#[derive(Clone, Copy, Default)]
pub struct Builder {
    depth: usize,
}

impl Builder {
    pub fn deeper(self, levels: usize, at: Span) -> Parsed<Builder> {
        let depth = self.depth + levels;
        if depth > MAX_DEPTH { Err((at, "this is nested too deeply".into())) } else { Ok(Builder { depth }) }
    }

    pub fn expression(self, pair: Pair<'_>) -> Parsed<Expression<'_>> {
        let span = span(&pair);
        let form = match pair.as_rule() {
            Rule::expression | Rule::binding => return self.operators(pair),
            Rule::group => return self.expression(Children::of(pair).one()),
            Rule::operand => return self.subscripts(pair),
            Rule::integer => Form::Integer(number::<u64>(pair)?.into()),
            Rule::float => Form::Float(number(pair)?),
            Rule::text => Form::Text(text(pair)),
            Rule::name | Rule::value | Rule::symbol => Form::Name(pair.as_str()),
            rule => self.compound(rule, Children::of(pair))?,
        };
        Ok(Expression { form, span })
    }

    pub fn clauses<'s>(self, children: &mut Children<'s>) -> Parsed<Vec<Clause<'s>>> {
        children.many(CLAUSES, |pair| {
            let (rule, mut parts) = (pair.as_rule(), Children::of(pair));
            let first = self.expression(parts.after_keyword())?;
            Ok(match rule {
                Rule::if_clause => Clause::If(first),
                Rule::let_clause => Clause::Let(first, self.expression(parts.one())?),
                Rule::for_clause => Clause::For(first, self.expression(parts.after_keyword())?),
                _ => Clause::Require(first, self.expression(parts.one())?),
            })
        })
    }

    pub fn attribute(self, pair: Pair<'_>) -> Parsed<Attribute<'_>> {
        let mut parts = Children::of(pair);
        Ok(Attribute { name: name(parts.one()), value: self.optional(&mut parts, Rule::expression)? })
    }

    pub fn optional<'s>(self, children: &mut Children<'s>, rule: Rule) -> Parsed<Option<Expression<'s>>> {
        children.optional(rule).map(|pair| self.expression(pair)).transpose()
    }

    fn boxed(self, pair: Pair<'_>) -> Parsed<Box<Expression<'_>>> {
        self.expression(pair).map(Box::new)
    }

    fn compound<'s>(self, rule: Rule, mut parts: Children<'s>) -> Parsed<Form<'s>> {
        Ok(match rule {
            Rule::size => {
                let count: u64 = number(parts.one())?;
                let unit = ["KiB", "MiB", "GiB"].iter().zip([10, 20, 30]);
                let written = parts.one().as_str();
                Form::Integer(
                    unit.filter(|(name, _)| **name == written).map(|(_, shift)| i128::from(count) << shift).sum(),
                )
            }
            Rule::list | Rule::subscript => self.items(&mut parts)?,
            Rule::spread => Form::Spread(self.optional(&mut parts, Rule::expression)?.map(Box::new)),
            Rule::call => {
                let (name, arguments) = (name(parts.one()), parts.one());
                let (span, mut parts) = (span(&arguments), Children::of(arguments));
                let arguments = match self.items(&mut parts)? {
                    Form::List(arguments) => arguments,
                    form => vec![Expression { form, span }],
                };
                let attributes = parts.many(&[Rule::attribute], |pair| self.attribute(pair))?;
                Form::Call(Box::new(Call { name, arguments, attributes, open: parts.optional(Rule::many).is_some() }))
            }
            Rule::conditional => {
                let mut part = || self.boxed(parts.after_keyword());
                Form::If(part()?, part()?, part()?)
            }
            Rule::selection => {
                Form::Match(self.boxed(parts.after_keyword())?, parts.many(&[Rule::arm], |arm| self.arm(arm))?)
            }
            Rule::block => Form::Block(self.clauses(&mut parts)?, self.boxed(parts.one())?),
            Rule::lambda => Form::Lambda(name(parts.one()), self.boxed(parts.one())?),
            Rule::nest => {
                let keyword = parts.one().as_str();
                Form::Nest(
                    keyword,
                    parts.many(&[Rule::binder], |binder| self.binder(binder))?,
                    self.boxed(parts.one())?,
                )
            }
            other => unreachable!("{other:?} is not an expression"),
        })
    }

    /// A list or a comprehension.
    fn items<'s>(self, parent: &mut Children<'s>) -> Parsed<Form<'s>> {
        let Some(mut parts) = parent.optional(Rule::items).map(Children::of) else { return Ok(Form::List(Vec::new())) };
        let mut items = parts.many(&[Rule::expression, Rule::spread], |item| self.expression(item))?;
        let clauses = self.clauses(&mut parts)?;
        Ok(if clauses.is_empty() { Form::List(items) } else { Form::Comprehension(Box::new(items.remove(0)), clauses) })
    }

    fn arm(self, pair: Pair<'_>) -> Parsed<Arm<'_>> {
        let mut parts = Children::of(pair);
        Ok(Arm {
            pattern: self.expression(parts.one())?,
            clauses: self.clauses(&mut parts)?,
            value: self.expression(parts.one())?,
        })
    }

    fn binder(self, pair: Pair<'_>) -> Parsed<Binder<'_>> {
        let (span, mut parts) = (span(&pair), Children::of(pair));
        let many = parts.optional(Rule::many).is_some();
        Ok(Binder {
            many,
            name: parts.optional(Rule::name).map_or(Name { text: "_", span }, name),
            extent: self.optional(&mut parts, Rule::expression)?,
        })
    }

    fn subscripts(self, pair: Pair<'_>) -> Parsed<Expression<'_>> {
        let whole = span(&pair);
        let mut parts = pair.into_inner();
        let inner = self.deeper(parts.len() - 1, whole)?;
        let base = inner.expression(parts.next().expect("an operand has a primary"))?;
        parts.try_fold(base, |base, pair| {
            let span = Span { start: whole.start, end: span(&pair).end };
            Ok(Expression { form: Form::Subscript(Box::new(base), inner.boxed(pair)?), span })
        })
    }

    fn operators(self, pair: Pair<'_>) -> Parsed<Expression<'_>> {
        let (whole, parts) = (span(&pair), pair.into_inner());
        let inner = self.deeper(parts.clone().filter(|part| part.as_rule() != Rule::operand).count().max(1), whole)?;
        PRECEDENCE
            .map_primary(|pair| inner.expression(pair))
            .map_prefix(|operator, operand| {
                let operand: Expression = operand?;
                let span = Span { start: span(&operator).start, end: operand.span.end };
                let form = match (operator.as_rule(), &operand.form) {
                    (Rule::not, _) => Form::Not(Box::new(operand)),
                    (_, Form::Integer(value)) => Form::Integer(-value),
                    (_, Form::Float(value)) => Form::Float(-value),
                    _ => Form::Negate(Box::new(operand)),
                };
                Ok(Expression { form, span })
            })
            .map_infix(|left, operator, right| {
                let (left, right) = (left?, right?);
                let span = Span { start: left.span.start, end: right.span.end };
                Ok(Expression { form: Form::Binary(infix(operator.as_rule()), Box::new(left), Box::new(right)), span })
            })
            .parse(parts)
    }
}

fn infix(rule: Rule) -> Operator {
    match rule {
        Rule::add => Operator::Add,
        Rule::subtract => Operator::Subtract,
        Rule::multiply => Operator::Multiply,
        Rule::divide => Operator::Divide,
        Rule::floor_divide => Operator::FloorDivide,
        Rule::modulo => Operator::Modulo,
        Rule::equal => Operator::Equal,
        Rule::unequal => Operator::Unequal,
        Rule::less => Operator::Less,
        Rule::at_most => Operator::AtMost,
        Rule::greater => Operator::Greater,
        Rule::at_least => Operator::AtLeast,
        Rule::otherwise => Operator::Otherwise,
        Rule::and => Operator::And,
        Rule::or => Operator::Or,
        Rule::member => Operator::In,
        Rule::is => Operator::Is,
        Rule::alias => Operator::Alias,
        Rule::either => Operator::Either,
        other => unreachable!("{other:?} is not an infix operator"),
    }
}
