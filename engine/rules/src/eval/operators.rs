//! Named operators: typing a use of one, and expanding it into its definition.

use std::sync::Arc;

use tenon_ir::{Attribute, DType, Named, OpKind, Type, Value, bail, ensure};
use tenon_syntax::ast::Arity;

use crate::code::TypePattern;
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
    pub(crate) fn draft_named(
        &mut self,
        id: usize,
        arguments: &[Datum],
        given: Vec<(usize, Attribute)>,
    ) -> Outcome<Datum> {
        let (operands, absent) = self.operands(id, arguments)?;
        let named = Arc::new(Named {
            name: self.library.operators[id].name.clone(),
            attributes: self.attributes(id, given)?,
            absent,
        });
        let key = (named.clone(), operands.iter().map(|&operand| self.typing(operand)).collect());
        let (results, is_list) = match self.typings.get(&key) {
            Some(known) => known.clone(),
            None => {
                let meaning = self.define(&named, &operands)?;
                let typed =
                    (meaning.tensors()?.into_iter().map(|it| self.typing(it)).collect(), meaning.list().is_ok());
                self.typings.entry(key).or_insert(typed).clone()
            }
        };
        let op = self.graph.draft(OpKind::Named(named), &operands, results);
        let results = &self.graph.op(op).results;
        Ok(if is_list { results.iter().copied().collect() } else { results[0].into() })
    }

    /// Runs an operator's definition on its operands.
    pub(crate) fn define(&mut self, named: &Named, operands: &[Value]) -> Outcome<Datum> {
        let id = self.operator_named(&named.name)?;
        let (signature, definition) = (self.library.signature(id)?, self.library.definition(id)?);
        let mut arguments = spread_operands(named, operands);
        if signature.is_variadic() {
            let many = arguments.split_off(signature.operands.len() - 1);
            arguments.push(many.into_iter().collect());
        }
        arguments.extend(named.attributes.iter().map(|(_, value)| Datum::from_attribute(&mut self.graph, value)));
        let outer = std::mem::replace(&mut self.defining, true);
        let meaning = self.in_frame(definition.body.slots, &arguments, |session| {
            for ((name, _), (operand, ty)) in signature.operands.iter().zip(arguments.iter().zip(&definition.types)) {
                if let (Some(ty), false) = (ty, *operand == Datum::None) {
                    operand.tensors()?.into_iter().try_for_each(|operand| session.check_type(name, operand, ty))?;
                }
            }
            let meaning = session.eval(&definition.body.code)?;
            match meaning.tensors() {
                Ok(results) if !results.is_empty() => Ok(meaning),
                _ => Err(session
                    .locate(meaning.mismatch("the definition to give one or more tensors").into(), signature.place)),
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
            Stop::failed(format!("the operand `{name}` is {ty}, which does not fit `{wanted}`")),
            expected.place,
        ))
    }

    /// The tensors among some arguments, and the positions of those left out. A bare number becomes a scalar tensor
    /// of the type of the last tensor.
    fn operands(&mut self, id: usize, arguments: &[Datum]) -> Outcome<(Vec<Value>, Vec<usize>)> {
        let signature = self.library.signature(id)?;
        signature.check_count(arguments.len()).map_err(Stop::failed)?;
        let dtypes = arguments.iter().filter_map(|it| Some(self.graph.ty(it.tensor().ok()?).dtype));
        let context = dtypes.rev().find(|dtype| *dtype != DType::Bool);
        let (mut operands, mut absent) = (Vec::new(), Vec::new());
        let fixed = signature.operands.len() - usize::from(signature.is_variadic());
        for position in 0..fixed.max(arguments.len()) {
            match arguments.get(position).unwrap_or(&Datum::None) {
                Datum::Tensor(operand) => operands.push(*operand),
                Datum::None => {
                    let (name, arity) = &signature.operands[position.min(signature.operands.len() - 1)];
                    ensure!(*arity == Arity::Optional, "`{}` needs the operand `{name}`", signature.name);
                    absent.push(position);
                }
                number => {
                    ensure!(
                        number.scalar(None).is_ok(),
                        "an operand of `{}` must be a tensor or a number, but it is {number}",
                        signature.name
                    );
                    let element = number.scalar(context)?;
                    operands.push(self.graph.literal(Type::new(element.dtype(), []), [element].into())?);
                }
            }
        }
        Ok((operands, absent))
    }

    fn attributes(&mut self, id: usize, mut given: Vec<(usize, Attribute)>) -> Outcome<Vec<(Arc<str>, Attribute)>> {
        let (signature, definition) = (self.library.signature(id)?, self.library.definition(id)?);
        let mut attributes = Vec::with_capacity(signature.attributes.len());
        for (position, ((name, _), default)) in signature.attributes.iter().zip(&definition.defaults).enumerate() {
            let value = match (given.iter().position(|(known, _)| *known == position), default) {
                (Some(found), _) => given.swap_remove(found).1,
                (None, Some(default)) => self.run(default, &[])?.to_attribute(&self.graph)?,
                (None, None) => bail!("`{}` needs the attribute `{name}`", signature.name),
            };
            attributes.push((name.clone(), value));
        }
        Ok(attributes)
    }
}

/// An op's operands, with `none` for each that is left out.
pub(super) fn spread_operands(named: &Named, operands: &[Value]) -> Vec<Datum> {
    let mut spread: Vec<Datum> = operands.iter().map(|&operand| operand.into()).collect();
    named.absent.iter().for_each(|&position| spread.insert(position, Datum::None));
    spread
}
