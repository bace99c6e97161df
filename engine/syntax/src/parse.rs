//! Builds the tree of a rule file or of a program.

use crate::ast::{
    Arity, Class, Declaration, DeclarationKind, Expression, Form, Name, Op, Operand, Program, Region, SCHEDULED, Scope,
    Statement, TensorType, TileLoop,
};
use crate::expression::Builder;
use crate::tokens::{Children, Pair, Parsed, Rule, name, number, span, text};
use crate::{Diagnostic, Source};

/// Parses a rule file.
pub fn parse_rules(source: &Source) -> Result<Vec<Declaration<'_>>, Diagnostic> {
    let kinds = [Rule::operator, Rule::function, Rule::parameter, Rule::rewrite];
    Children::parse(Rule::file, source)?
        .many(&kinds, declaration)
        .map_err(|(span, message)| source.error(span, message))
}

/// Parses the text IR.
pub fn parse_program(source: &Source) -> Result<Program<'_>, Diagnostic> {
    program(Children::of(Children::parse(Rule::program, source)?.one()))
        .map_err(|(span, message)| source.error(span, message))
}

fn declaration(pair: Pair<'_>) -> Parsed<Declaration<'_>> {
    let (builder, mut parts) = (Builder::default(), Children::of(pair));
    let (keyword, declared) = (parts.one().as_rule(), name(parts.one()));
    let kind = match keyword {
        Rule::op_word => DeclarationKind::Operator {
            operands: parts.many(&[Rule::operand_spec], operand)?,
            attributes: parts.many(&[Rule::attribute_spec], |pair| builder.attribute(pair))?,
            since: parts.optional(Rule::since).map(|since| number(Children::of(since).one())).transpose()?,
            commutative: parts.optional(Rule::commutative).is_some(),
        },
        Rule::param_word => DeclarationKind::Parameter,
        Rule::rule_word => DeclarationKind::Rule {
            class: match parts.one().as_str() {
                "exact" => Class::Exact,
                "real" => Class::Real,
                _ => Class::Approximate,
            },
            scope: match parts.optional(Rule::in_word).map(|_| parts.one().as_str()) {
                None => Scope::Graph,
                Some("dispatch") => Scope::Dispatch,
                Some("tiles") => Scope::Tiles,
                Some(_) => Scope::Any,
            },
            pattern: builder.expression(parts.one())?,
            clauses: builder.clauses(&mut parts)?,
        },
        _ => DeclarationKind::Function {
            parameters: names(&mut parts, Rule::name)?,
            is_fact: keyword == Rule::fact_word,
        },
    };
    Ok(Declaration { name: declared, kind, body: builder.expression(parts.one())? })
}

fn operand(pair: Pair<'_>) -> Parsed<Operand<'_>> {
    let mut parts = Children::of(pair);
    let (many, name, optional) = (parts.optional(Rule::many), name(parts.one()), parts.optional(Rule::optional));
    let arity = many.map(|_| Arity::Many).or(optional.map(|_| Arity::Optional)).unwrap_or(Arity::One);
    Ok(Operand { name, arity, ty: Builder::default().optional(&mut parts, Rule::operand)? })
}

fn names<'s>(children: &mut Children<'s>, rule: Rule) -> Parsed<Vec<Name<'s>>> {
    children.many(&[rule], |pair| Ok(name(pair)))
}

fn program(mut top: Children<'_>) -> Parsed<Program<'_>> {
    let (builder, version) = (Builder::default(), top.one());
    Ok(Program {
        version: (number(version.clone())?, span(&version)),
        bounds: top.many(&[Rule::bound], |pair| {
            let mut parts = Children::of(pair);
            Ok((name(parts.one()), number(parts.one())?))
        })?,
        signed: top.many(&[Rule::signed], |pair| Ok(name(Children::of(pair).one())))?,
        inputs: top.many(&[Rule::input], |pair| {
            let mut parts = Children::of(pair);
            Ok((text(parts.one()), name(parts.one()), tensor_type(parts.one())?))
        })?,
        guards: top.many(&[Rule::guard], |pair| builder.expression(Children::of(pair).one()))?,
        statements: top.many(&[Rule::statement], |pair| statement(builder, pair))?,
        outputs: top.many(&[Rule::output], |pair| {
            let mut parts = Children::of(pair);
            Ok((text(parts.one()), name(parts.one())))
        })?,
        anchors: top.many(&[Rule::anchor], |pair| Ok(name(Children::of(pair).one())))?,
    })
}

fn statement(builder: Builder, pair: Pair<'_>) -> Parsed<Statement<'_>> {
    let (span, mut parts) = (span(&pair), Children::of(pair));
    let results = names(&mut Children::of(parts.one()), Rule::value)?;
    let right = parts.one();
    let (rule, mut parts) = (right.as_rule(), Children::of(right));
    let op = match rule {
        Rule::plain => Op::Plain {
            value: builder.expression(parts.one())?,
            schedule: builder.optional(&mut parts, Rule::call)?.map(schedule),
            types: parts.many(&[Rule::tensor_type], tensor_type)?,
        },
        Rule::control => Op::Control {
            action: name((parts.one(), parts.one()).1),
            operands: parts.many(&[Rule::results], |pair| names(&mut Children::of(pair), Rule::value))?,
            defines: names(&mut parts, Rule::symbol)?,
            types: parts.many(&[Rule::tensor_type], tensor_type)?,
        },
        Rule::tiles => Op::Tiles {
            ty: tensor_type(parts.one())?,
            loops: parts.many(&[Rule::tile_loop], |pair| {
                let mut parts = Children::of(pair);
                Ok(TileLoop {
                    name: name(parts.one()),
                    axis: number(parts.one())?,
                    size: builder.expression(parts.one())?,
                })
            })?,
            merged: parts.optional(Rule::merged).is_some(),
            threads: builder.optional(&mut parts, Rule::expression)?,
            body: region(builder, parts.one())?,
        },
        _ if parts.one().as_str() == "dispatch" => Op::Dispatch(region(builder, parts.one())?),
        _ => Op::Global(region(builder, parts.one())?),
    };
    Ok(Statement { results, op, span })
}

fn region(builder: Builder, pair: Pair<'_>) -> Parsed<Region<'_>> {
    let (builder, mut parts) = (builder.deeper(10, span(&pair))?, Children::of(pair));
    let statements = parts.many(&[Rule::statement], |pair| statement(builder, pair))?;
    Ok(Region { statements, outputs: names(&mut Children::of(parts.one()), Rule::value)? })
}

fn tensor_type(pair: Pair<'_>) -> Parsed<TensorType<'_>> {
    let mut parts = Children::of(pair);
    Ok(TensorType { dtype: name(parts.one()), shape: Builder::default().expression(parts.one())? })
}

/// Makes `with action(a)` the call `action(op, a)`.
fn schedule(mut action: Expression<'_>) -> Expression<'_> {
    if let Form::Call(call) = &mut action.form {
        call.arguments.insert(0, Expression { form: Form::Name(SCHEDULED), span: action.span });
    }
    action
}
