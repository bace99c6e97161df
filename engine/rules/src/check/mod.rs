//! The checker: turns rule files into a [`Library`], or says where one is wrong.
//!
//! It refuses unknown and repeated names, wrong numbers of arguments, and any pattern that leaves an attribute or an
//! operand unmentioned. A file sees its own names first, then those of users' files if it is one, then the stock ones.

mod expression;
mod names;
mod pattern;

use std::sync::Arc;

use tenon_syntax::ast::{self, Arity, Declaration, DeclarationKind};
use tenon_syntax::{Source, Span};

pub(crate) use expression::Checker;
pub(crate) use names::Names;

use crate::code::{Body, Place, TypePattern};
use crate::library::{Definition, FunctionCode, Parameter, Rule, Signature};
use crate::{Error, Library};

/// A rule file to load.
#[derive(Debug, Clone)]
pub struct File {
    /// Its name and text.
    pub source: Source,
    /// What `tenon_syntax::precompile` made of that text, to save parsing it.
    pub precompiled: Option<&'static [u8]>,
    /// Whether it is one of Tenon's own.
    pub stock: bool,
}

/// A message and its place.
pub(crate) type Checked<T> = Result<T, (Place, String)>;

impl Library {
    /// Parses and checks a set of files.
    pub fn load(files: Vec<File>) -> Result<Library, Error> {
        let parse = |file| match file {
            &File { precompiled: Some(stored), .. } => Ok(tenon_syntax::precompiled(stored)),
            File { source, .. } => tenon_syntax::parse_rules(source),
        };
        let trees = files.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        let mut library = Library { stock: files.iter().map(|file| file.stock).collect(), ..Library::default() };
        library.check(&trees).map_err(|(place, message)| files[place.file].source.error(place.span, message))?;
        library.sources = files.into_iter().map(|file| file.source).collect();
        Ok(library)
    }

    fn check(&mut self, trees: &[Vec<Declaration>]) -> Checked<()> {
        let all = || trees.iter().enumerate().flat_map(|(file, tree)| tree.iter().map(move |it| (file, it)));
        let mut names = Names::default();
        for (file, declaration) in all() {
            names.declare(self, file, declaration)?;
            if let Some(signature) = signature(file, declaration)? {
                self.add_operator(signature, declaration)?;
            }
        }
        self.name_versions();
        let mut lambdas = Vec::new();
        for (file, declaration) in all() {
            let mut checker = Checker::new(self, &names, file, &mut lambdas);
            let (name, body): (Arc<str>, _) = (declaration.name.text.into(), &declaration.body);
            match &declaration.kind {
                DeclarationKind::Operator { operands, attributes, .. } => {
                    let definition = checker.definition(operands, attributes, body)?;
                    self.definitions.push(definition);
                }
                DeclarationKind::Function { parameters, is_fact } => {
                    checker.bind_all(parameters.iter())?;
                    let body = checker.body(body)?;
                    self.functions.push(FunctionCode { name, arity: parameters.len(), is_fact: *is_fact, body });
                }
                DeclarationKind::Parameter => {
                    let default = checker.body(body)?;
                    self.parameters.push(Parameter { name, default });
                }
                DeclarationKind::Rule { class, scope, pattern, clauses } => {
                    let place = checker.place(declaration.name.span);
                    let (pattern, clauses) = (checker.pattern(pattern)?, checker.clauses(clauses)?);
                    let Body { code: replacement, slots } = checker.body(body)?;
                    let roots = self.roots(&pattern);
                    self.rules.push(Rule {
                        name,
                        class: *class,
                        scope: *scope,
                        roots,
                        pattern,
                        clauses,
                        replacement,
                        slots,
                        place,
                    });
                }
            }
        }
        self.lambdas = lambdas;
        Ok(())
    }

    /// Registers an operator. A user's file may replace a stock definition of a foreign one, such as `onnx.Relu`.
    fn add_operator(&mut self, signature: Signature, declaration: &Declaration) -> Checked<()> {
        let DeclarationKind::Operator { since, .. } = declaration.kind else { return Ok(()) };
        let (id, name) = (self.operators.len(), signature.name.clone());
        let versions = self.versions.entry(name.clone()).or_default();
        let version = since.unwrap_or(0);
        match versions.iter_mut().find(|(known, _)| *known == version) {
            Some((_, old))
                if name.contains('.')
                    && self.stock[self.operators[*old].place.file]
                    && !self.stock[signature.place.file] =>
            {
                *old = id
            }
            Some(_) => return Err((signature.place, format!("the operator `{name}` is already defined"))),
            None => versions.push((version, id)),
        }
        self.operators.push(signature);
        Ok(())
    }

    /// Gives the plain name to the newest version of each operator.
    fn name_versions(&mut self) {
        for (name, versions) in &mut self.versions {
            versions.sort_by_key(|(since, _)| std::cmp::Reverse(*since));
            for (age, &(since, id)) in versions.iter().enumerate() {
                let spelling: Arc<str> = if age == 0 { name.clone() } else { format!("{name}'{since}").into() };
                self.operators[id].name = spelling.clone();
                self.operator_names.insert(spelling, id);
            }
        }
    }
}

fn signature(file: usize, declaration: &Declaration) -> Checked<Option<Signature>> {
    let DeclarationKind::Operator { operands, attributes, commutative, .. } = &declaration.kind else {
        return Ok(None);
    };
    let at = |span: Span| Place { file, span };
    if let Some(early) = operands.iter().rev().skip(1).find(|operand| operand.arity == Arity::Many) {
        return Err((at(early.name.span), "only the last operand may stand for many".into()));
    }
    if *commutative && !operands.iter().map(|operand| operand.arity).eq([Arity::One; 2]) {
        return Err((at(declaration.name.span), "a commutative operator has exactly two operands".into()));
    }
    Ok(Some(Signature {
        name: declaration.name.text.into(),
        operands: operands.iter().map(|operand| (operand.name.text.into(), operand.arity)).collect(),
        attributes: attributes.iter().map(|it| (it.name.text.into(), it.value.is_some())).collect(),
        commutative: *commutative,
        place: at(declaration.name.span),
    }))
}

impl<'s> Checker<'_, 's> {
    fn definition(
        &mut self,
        operands: &[ast::Operand<'s>],
        attributes: &[ast::Attribute<'s>],
        body: &ast::Expression<'s>,
    ) -> Checked<Definition> {
        let defaults = attributes
            .iter()
            .map(|it| it.value.as_ref().map(|value| self.body(value)).transpose())
            .collect::<Checked<_>>()?;
        self.bind_all(operands.iter().map(|it| &it.name).chain(attributes.iter().map(|it| &it.name)))?;
        let types = operands
            .iter()
            .map(|it| it.ty.as_ref().map(|ty| self.type_pattern(ty)).transpose())
            .collect::<Checked<_>>()?;
        Ok(Definition { types, defaults, body: self.body(body)? })
    }

    fn type_pattern(&mut self, ty: &ast::Expression<'s>) -> Checked<TypePattern> {
        let ast::Form::Subscript(dtype, shape) = &ty.form else {
            return self.fail(ty.span, "expected a type such as `T[..batch, n]`");
        };
        Ok(TypePattern { pattern: [self.pattern(dtype)?, self.pattern(shape)?], place: self.place(ty.span) })
    }
}
