//! Rule files parsed ahead of time, in a form from which each declaration can be had on its own.

use serde::{Deserialize, Serialize};

use crate::ast::{Declaration, DeclarationKind, Form};
use crate::{Diagnostic, Source, parse_rules};

/// One whole declaration of a precompiled file.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Stored<'s>(&'s [u8]);

impl<'s> Stored<'s> {
    /// The declaration.
    pub fn declaration(self) -> Declaration<'s> {
        decode(self.0)
    }
}

/// Parses a rule file, for [`outlines`] to read.
pub fn precompile(source: &Source) -> Result<Vec<u8>, Diagnostic> {
    let mut declarations = parse_rules(source)?;
    let whole: Vec<Vec<u8>> = declarations.iter().map(encode).collect();
    declarations.iter_mut().for_each(hollow_out);
    Ok(encode(&declarations.into_iter().zip(whole.iter().map(|bytes| Stored(bytes))).collect::<Vec<_>>()))
}

/// Each declaration of a precompiled file: an outline with just enough to know it by, and the whole of it.
pub fn outlines(precompiled: &[u8]) -> Vec<(Declaration<'_>, Stored<'_>)> {
    decode(precompiled)
}

fn hollow_out(declaration: &mut Declaration) {
    declaration.body.form = Form::Name("_");
    match &mut declaration.kind {
        DeclarationKind::Operator { operands, attributes, .. } => (*operands, *attributes) = Default::default(),
        DeclarationKind::Rule { pattern, clauses, .. } => (pattern.form, *clauses) = (Form::Name("_"), Vec::new()),
        DeclarationKind::Function { .. } | DeclarationKind::Parameter => {}
    }
}

fn encode(tree: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(tree).expect("a syntax tree can always be stored")
}

fn decode<'s, T: Deserialize<'s>>(bytes: &'s [u8]) -> T {
    postcard::from_bytes(bytes).expect("the same build stored it")
}
