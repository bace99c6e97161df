//! Named operators: typing a use of one, and expanding it into its definition.

use std::sync::Arc;

use tenon_ir::{Attribute, DType, Named, OpKind, Value, ensure};
use tenon_syntax::ast::Arity;

use crate::code::{Body, TypePattern};
use crate::session::Typing;
use crate::stop::{Outcome, Stop};
use crate::{Datum, Session};

impl Session<'_> {
    pub(crate) fn operator_named(&self, name: &str) -> Outcome<usize> {
        self.library
            .operator_names
            .get(name)
            .copied()
            .ok_or_else(|| Stop::failed(format!("no loaded file defines the operator `{name}`")))
    }

    /// Drafts a use of an operator. Returns its result, or the list of them if its definition gives a list.
    ///
    /// An op can stand for its definition only if that follows from its operands' types and contents, and takes and
    /// gives only tensors. Any other use is expanded at once.
    pub(crate) fn draft_named(&mut self, id: usize, arguments: &[Datum], given: Vec<(usize, Datum)>) -> Outcome<Datum> {
        let (arguments, attributes) = (self.operands(id, arguments)?, self.attributes(id, given)?);
        if arguments.iter().any(|it| it.sort() == "list") || attributes.iter().any(|it| it.sort() == "function") {
            return self.define(id, arguments, attributes);
        }
        let operands: Vec<Value> =
            arguments.iter().filter_map(|it| if let Datum::Tensor(it) = it { Some(*it) } else { None }).collect();
        let names = self.library.signature(id)?.attributes.iter().map(|(name, _)| name.clone());
        let named = Arc::new(Named {
            name: self.library.operators[id].name.clone(),
            attributes: names
                .zip(&attributes)
                .map(|(name, it)| Ok((name, it.to_attribute(&self.graph)?)))
                .collect::<Outcome<_>>()?,
            absent: (0..arguments.len()).filter(|&position| arguments[position] == Datum::None).collect(),
        });
        let key = (named.clone(), operands.iter().map(|&operand| self.typing(operand)).collect());
        let (results, is_list) = match self.typings.get(&key) {
            Some(known) => known.clone(),
            None => {
                let reliances = self.staging.reliances;
                let meaning = self.define(id, arguments, attributes)?;
                let Some(results) = meaning.tensors().ok().filter(|_| reliances == self.staging.reliances) else {
                    return Ok(meaning);
                };
                let typed =
                    (results.into_iter().map(|it| self.typing(it)).collect(), matches!(meaning, Datum::List(_)));
                self.typings.entry(key).or_insert(typed).clone()
            }
        };
        let op = self.graph.draft(OpKind::Named(named), &operands, results);
        let results = &self.graph.op(op).results;
        Ok(if is_list { results.iter().copied().collect() } else { results[0].into() })
    }

    /// The default of each attribute of a named op, if it has one.
    pub fn defaults(&mut self, named: &Named) -> Result<Vec<Option<Attribute>>, crate::Error> {
        let mut defaults = || {
            let definition = self.library.definition(self.operator_named(&named.name)?)?;
            let mut value = |default| Ok(self.run(default, &[])?.to_attribute(&self.graph)?);
            definition.defaults.iter().map(|it| it.as_ref().map(&mut value).transpose()).collect::<Outcome<_>>()
        };
        defaults().map_err(|stop| self.report(stop))
    }

    /// Runs the definition of a named op on some operands.
    pub(crate) fn expand_named(&mut self, named: &Named, operands: &[Value]) -> Outcome<Datum> {
        let attributes = named.attributes.iter().map(|(_, it)| Datum::from_attribute(&mut self.graph, it)).collect();
        self.define(self.operator_named(&named.name)?, spread_operands(named, operands), attributes)
    }

    /// Drafts the same use of an operator on other operands.
    pub(crate) fn draft_again(&mut self, named: &Named, operands: &[Value]) -> Outcome<Datum> {
        let attributes = named.attributes.iter().map(|(_, it)| Datum::from_attribute(&mut self.graph, it));
        let attributes = attributes.enumerate().collect();
        self.draft_named(self.operator_named(&named.name)?, &spread_operands(named, operands), attributes)
    }

    fn define(&mut self, id: usize, mut arguments: Vec<Datum>, attributes: Vec<Datum>) -> Outcome<Datum> {
        let (signature, definition) = (self.library.signature(id)?, self.library.definition(id)?);
        if signature.is_variadic() {
            let many = arguments.split_off(signature.operands.len() - 1);
            arguments.push(many.into_iter().collect());
        }
        arguments.extend(attributes);
        let outer = std::mem::replace(&mut self.defining, true);
        let meaning = self.in_frame(definition.body.slots, &arguments, |session| {
            for ((name, _), (operand, ty)) in signature.operands.iter().zip(arguments.iter().zip(&definition.types)) {
                if let (Some(ty), false) = (ty, *operand == Datum::None) {
                    operand.tensors()?.into_iter().try_for_each(|operand| session.check_type(name, operand, ty))?;
                }
            }
            let is_result = |it: &Datum| matches!(it, Datum::None | Datum::Tensor(_)) || it.is_sequence();
            match session.eval(&definition.body.code)? {
                Datum::List(results) if !results.is_empty() && results.iter().all(is_result) => {
                    Ok(Datum::List(results))
                }
                meaning @ Datum::Tensor(_) => Ok(meaning),
                other => Err(session
                    .locate(other.mismatch("the definition to give one or more tensors").into(), signature.place)),
            }
        });
        self.defining = outer;
        meaning
    }

    fn typing(&self, value: Value) -> Typing {
        (self.graph.ty(value).clone(), self.graph.contents(value).cloned())
    }

    fn check_type(&mut self, name: &str, operand: Value, expected: &TypePattern) -> Outcome<()> {
        let ty = self.graph.ty(operand).clone();
        self.assuming = true;
        let fits =
            self.matches_all(&expected.pattern, &[ty.dtype.into(), ty.shape.iter().cloned().collect()], &mut |_| {
                Ok(true)
            });
        self.assuming = false;
        if fits? {
            return Ok(());
        }
        let span = expected.place.span;
        let wanted = &self.library.sources[expected.place.file].text[span.start as usize..span.end as usize];
        Err(self.locate(
            Stop::unmet(format!("the operand `{name}` is {ty}, which does not fit `{wanted}`")),
            expected.place,
        ))
    }

    /// A tensor, a sequence or `none` for each operand. A bare number becomes a scalar of the type of the last tensor
    /// that can hold it.
    fn operands(&mut self, id: usize, arguments: &[Datum]) -> Outcome<Vec<Datum>> {
        let signature = self.library.signature(id)?;
        signature.check_count(arguments.len()).map_err(Stop::unmet)?;
        let dtypes = arguments.iter().filter_map(|it| Some(self.graph.ty(it.tensor().ok()?).dtype));
        let context = dtypes.clone().rev().find(|dtype| *dtype != DType::Bool);
        let float_context = dtypes.rev().find(|dtype| dtype.is_float()).or(context);
        let fixed = signature.operands.len() - usize::from(signature.is_variadic());
        let operand = |position: usize| match arguments.get(position).unwrap_or(&Datum::None) {
            Datum::Tensor(tensor) => Ok((*tensor).into()),
            Datum::None => {
                let (name, arity) = &signature.operands[position.min(signature.operands.len() - 1)];
                ensure!(*arity == Arity::Optional, "`{}` needs the operand `{name}`", signature.name);
                Ok(Datum::None)
            }
            sequence if sequence.is_sequence() => Ok(sequence.clone()),
            number => {
                ensure!(
                    number.scalar(None).is_ok(),
                    "an operand of `{}` must be a tensor or a number, but it is {number}",
                    signature.name
                );
                self.scalar_literal(number.scalar(if number.sort() == "float" { float_context } else { context })?)
                    .map(Datum::from)
            }
        };
        (0..fixed.max(arguments.len())).map(operand).collect()
    }

    /// Every attribute, in the definition's order.
    fn attributes(&mut self, id: usize, mut given: Vec<(usize, Datum)>) -> Outcome<Vec<Datum>> {
        let (signature, definition) = (self.library.signature(id)?, self.library.definition(id)?);
        let attribute = |(position, default): (usize, &Option<Body>)| match (
            given.iter().position(|(known, _)| *known == position),
            default,
        ) {
            (Some(found), _) => Ok(given.swap_remove(found).1),
            (None, Some(default)) => self.run(default, &[]),
            (None, None) => Err(Stop::unmet(format!(
                "`{}` needs the attribute `{}`",
                signature.name, signature.attributes[position].0
            ))),
        };
        definition.defaults.iter().enumerate().map(attribute).collect()
    }
}

/// An op's operands, with `none` for each that is left out.
pub(super) fn spread_operands(named: &Named, operands: &[Value]) -> Vec<Datum> {
    let mut spread: Vec<Datum> = operands.iter().map(|&operand| operand.into()).collect();
    named.absent.iter().for_each(|&position| spread.insert(position, Datum::None));
    spread
}
