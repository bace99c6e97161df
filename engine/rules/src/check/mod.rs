//! The checker: turns rule files into a [`Library`], or says where one is wrong.
//!
//! It refuses unknown and repeated names, wrong numbers of arguments, and any pattern that leaves an attribute or an
//! operand unmentioned. A file sees its own names first, then those of users' files if it is one, then the stock ones.

mod expression;
mod pattern;

use std::sync::Arc;

use tenon_syntax::ast::{self, Arity, Declaration, DeclarationKind};
use tenon_syntax::{Source, Span, Stored};

pub(crate) use expression::Checker;

use crate::code::{Body, Checked, Place, TypePattern};
use crate::library::{Definition, FunctionCode, Lazy, Operator, Parameter, Rule, Signature};
use crate::{Error, Library, OperatorId};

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

impl Library {
    /// Parses and checks a set of files.
    ///
    /// The operators and functions of a precompiled file are checked when first used, so that a start costs no more
    /// for those that a model does not need.
    pub fn load(files: Vec<File>) -> Result<Library, Error> {
        let mut declarations = Vec::with_capacity(16 * files.len());
        for (position, file) in files.iter().enumerate() {
            match file.precompiled.map(tenon_syntax::outlines) {
                Some(outlines) => {
                    declarations.extend(outlines.into_iter().map(|(outline, stored)| (position, outline, Some(stored))))
                }
                None => declarations
                    .extend(tenon_syntax::parse_rules(&file.source)?.into_iter().map(|whole| (position, whole, None))),
            }
        }
        let mut library = Library { stock: files.iter().map(|file| file.stock).collect(), ..Library::default() };
        library.check(&declarations).map_err(|(place, message)| files[place.file].source.error(place.span, message))?;
        library.sources = files.into_iter().map(|file| file.source).collect();
        Ok(library)
    }

    /// How an operator is called.
    pub(crate) fn signature(&self, id: usize) -> Checked<&Signature> {
        self.operators[id].signature.get(|declaration| signature(self.operators[id].file, declaration))
    }

    /// Whether an operator has an attribute of this name.
    pub fn has_attribute(&self, operator: OperatorId, name: &str) -> bool {
        self.signature(operator.0).is_ok_and(|signature| signature.attribute(name).is_some())
    }

    /// What an operator means.
    pub(crate) fn definition(&self, id: usize) -> Checked<&Definition> {
        self.definitions[id].get(|declaration| Checker::new(self, self.operators[id].file).definition(declaration))
    }

    /// A function's code.
    pub(crate) fn function_body(&self, id: usize) -> Checked<&Body> {
        self.functions[id].body.get(|declaration| Checker::new(self, self.functions[id].file).function(declaration))
    }

    fn check(&mut self, declarations: &[(usize, Declaration, Option<Stored<'static>>)]) -> Checked<()> {
        for (file, declaration, stored) in declarations {
            self.names.declare(&self.stock, *file, declaration)?;
            self.add_operator(*file, declaration, *stored)?;
        }
        self.name_versions();
        for &(file, ref declaration, stored) in declarations {
            let mut checker = Checker::new(self, file);
            match &declaration.kind {
                DeclarationKind::Operator { .. } => {
                    let definition = Lazy::new(stored, || checker.definition(declaration))?;
                    self.definitions.push(definition);
                }
                DeclarationKind::Function { parameters, is_fact } => {
                    let body = Lazy::new(stored, || checker.function(declaration))?;
                    self.functions.push(FunctionCode {
                        name: declaration.name.text.into(),
                        file,
                        arity: parameters.len(),
                        is_fact: *is_fact,
                        body,
                    });
                }
                _ => self.check_whole(file, stored.map(Stored::declaration).as_ref().unwrap_or(declaration))?,
            }
        }
        Ok(())
    }

    /// Checks a rule or a parameter.
    fn check_whole(&mut self, file: usize, declaration: &Declaration) -> Checked<()> {
        let (mut checker, name) = (Checker::new(self, file), declaration.name.text.into());
        let DeclarationKind::Rule { class, scope, pattern, clauses } = &declaration.kind else {
            let default = checker.body(&declaration.body)?;
            self.parameters.push(Parameter { name, default });
            return Ok(());
        };
        checker.places_patterns = true;
        let (place, pattern, clauses) =
            (checker.place(declaration.name.span), checker.pattern(pattern)?, checker.clauses(clauses)?);
        let (Body { code: replacement, slots }, roots) = (checker.body(&declaration.body)?, self.roots(&pattern));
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
        Ok(())
    }

    /// Registers an operator. A user's file may replace a stock definition of a foreign one, whose name has a dot.
    fn add_operator(&mut self, file: usize, declaration: &Declaration, stored: Option<Stored<'static>>) -> Checked<()> {
        let DeclarationKind::Operator { since, .. } = declaration.kind else { return Ok(()) };
        let (id, name, version) = (self.operators.len(), Arc::<str>::from(declaration.name.text), since.unwrap_or(0));
        let may_replace = |old: usize| name.contains('.') && self.stock[self.operators[old].file] && !self.stock[file];
        let versions = self.versions.entry(name.clone()).or_default();
        match versions.iter_mut().find(|(known, _)| *known == version) {
            Some((_, old)) if may_replace(*old) => *old = id,
            Some(_) => {
                return Err((
                    Place { file, span: declaration.name.span },
                    format!("the operator `{name}` is already defined"),
                ));
            }
            None => versions.push((version, id)),
        }
        self.operators.push(Operator { name, file, signature: Lazy::new(stored, || signature(file, declaration))? });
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

fn signature(file: usize, declaration: &Declaration) -> Checked<Signature> {
    let DeclarationKind::Operator { operands, attributes, commutative, .. } = &declaration.kind else {
        unreachable!("it was declared as an operator")
    };
    let at = |span: Span| Place { file, span };
    if let Some(early) = operands.iter().rev().skip(1).find(|operand| operand.arity == Arity::Many) {
        return Err((at(early.name.span), "only the last operand may stand for many".into()));
    }
    if *commutative && !operands.iter().map(|operand| operand.arity).eq([Arity::One; 2]) {
        return Err((at(declaration.name.span), "a commutative operator has exactly two operands".into()));
    }
    Ok(Signature {
        name: declaration.name.text.into(),
        operands: operands.iter().map(|operand| (operand.name.text.into(), operand.arity)).collect(),
        attributes: attributes.iter().map(|it| (it.name.text.into(), it.value.is_some())).collect(),
        commutative: *commutative,
        place: at(declaration.name.span),
    })
}

impl<'s> Checker<'_, 's> {
    fn function(&mut self, declaration: &Declaration<'s>) -> Checked<Body> {
        let DeclarationKind::Function { parameters, .. } = &declaration.kind else {
            unreachable!("it was declared as a function")
        };
        self.bind_all(parameters.iter())?;
        self.body(&declaration.body)
    }

    fn definition(&mut self, declaration: &Declaration<'s>) -> Checked<Definition> {
        let DeclarationKind::Operator { operands, attributes, .. } = &declaration.kind else {
            unreachable!("it was declared as an operator")
        };
        let defaults = attributes
            .iter()
            .map(|it| it.value.as_ref().map(|value| self.body(value)).transpose())
            .collect::<Checked<_>>()?;
        self.bind_all(operands.iter().map(|it| &it.name).chain(attributes.iter().map(|it| &it.name)))?;
        let types = operands
            .iter()
            .map(|it| it.ty.as_ref().map(|ty| self.type_pattern(ty)).transpose())
            .collect::<Checked<_>>()?;
        Ok(Definition { types, defaults, body: self.body(&declaration.body)? })
    }

    fn type_pattern(&mut self, ty: &ast::Expression<'s>) -> Checked<TypePattern> {
        let ast::Form::Subscript(dtype, shape) = &ty.form else {
            return self.fail(ty.span, "expected a type such as `T[..batch, n]`");
        };
        Ok(TypePattern { pattern: [self.pattern(dtype)?, self.pattern(shape)?], place: self.place(ty.span) })
    }
}
