//! Everything that a set of rule files declares, checked and ready to run.

use std::sync::{Arc, OnceLock};

use crate::names::Names;
use rustc_hash::FxHashMap;
use tenon_syntax::ast::{Arity, Class, Declaration, Scope};
use tenon_syntax::{Source, Stored};

use crate::code::{Body, Checked, Clause, Code, Pattern, Place, TypePattern};

/// The declarations of a set of rule files. It never changes once loaded.
#[derive(Debug, Default)]
pub struct Library {
    pub(crate) sources: Vec<Source>,
    /// Whether each file is a stock one.
    pub(crate) stock: Vec<bool>,
    pub(crate) operators: Vec<Operator>,
    pub(crate) definitions: Vec<Lazy<Definition>>,
    pub(crate) functions: Vec<FunctionCode>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) names: Names,
    pub(crate) operator_names: FxHashMap<Arc<str>, usize>,
    /// The versions of each operator that has any, newest first.
    pub(crate) versions: FxHashMap<Arc<str>, Vec<(u32, usize)>>,
}

/// An operator of a library.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OperatorId(pub(crate) usize);

/// A rule of a library.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RuleId(pub(crate) usize);

/// A parameter of a library.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ParameterId(pub(crate) usize);

/// A declaration's code, which may be checked on first use.
#[derive(Debug)]
pub(crate) enum Lazy<T> {
    Now(Box<T>),
    Later(Stored<'static>, OnceLock<Box<Checked<T>>>),
}

#[derive(Debug)]
pub(crate) struct Operator {
    /// For a version that a newer one supersedes, this ends in `'` and the version.
    pub name: Arc<str>,
    pub file: usize,
    pub signature: Lazy<Signature>,
}

/// How an operator is called.
#[derive(Debug)]
pub(crate) struct Signature {
    /// The name as declared, for messages.
    pub name: Arc<str>,
    pub operands: Vec<(Arc<str>, Arity)>,
    /// Each attribute, and whether it has a default.
    pub attributes: Vec<(Arc<str>, bool)>,
    pub commutative: bool,
    pub place: Place,
}

/// What an operator means. Its operands and then its attributes fill the first slots.
#[derive(Debug)]
pub(crate) struct Definition {
    pub types: Vec<Option<TypePattern>>,
    pub defaults: Vec<Option<Body>>,
    pub body: Body,
}

#[derive(Debug)]
pub(crate) struct FunctionCode {
    pub name: Arc<str>,
    pub arity: usize,
    pub is_fact: bool,
    pub file: usize,
    pub body: Lazy<Body>,
}

#[derive(Debug)]
pub(crate) struct Parameter {
    pub name: Arc<str>,
    pub default: Body,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub name: Arc<str>,
    pub class: Class,
    pub scope: Scope,
    /// The names of the ops that the pattern can match; `None` for any.
    pub roots: Option<Vec<Arc<str>>>,
    pub pattern: Pattern,
    pub clauses: Vec<Clause>,
    pub replacement: Code,
    pub slots: usize,
    pub place: Place,
}

impl Library {
    /// The definition of an operator that holds at a version of its operator set.
    pub fn operator_at(&self, name: &str, version: u32) -> Option<OperatorId> {
        match self.versions.get(name) {
            Some(versions) => versions.iter().find(|(since, _)| *since <= version).map(|(_, id)| OperatorId(*id)),
            None => self.operator_names.get(name).copied().map(OperatorId),
        }
    }

    /// The name of every operator, without versions, in no fixed order.
    pub fn operator_names(&self) -> impl Iterator<Item = &str> {
        self.operator_names.keys().map(|name| &**name).filter(|name| !name.contains('\''))
    }

    /// Every operator that has a domain, by name: the versions at which its definitions start, and the newest's file.
    pub fn versioned_operators(&self) -> Vec<(&str, Vec<u32>, &str)> {
        let file = |id: usize| self.sources[self.operators[id].file].name.as_str();
        let foreign = self.versions.iter().filter(|(name, _)| name.contains('.'));
        let mut all: Vec<_> =
            foreign.map(|(name, it)| (&**name, it.iter().rev().map(|it| it.0).collect(), file(it[0].1))).collect();
        all.sort();
        all
    }

    /// Every rule in the order written, with its name and the position of its file among those loaded.
    pub fn rules(&self) -> impl DoubleEndedIterator<Item = (RuleId, &str, usize)> {
        self.rules.iter().enumerate().map(|(id, rule)| (RuleId(id), &*rule.name, rule.place.file))
    }

    /// A rule's name.
    pub fn rule_name(&self, rule: RuleId) -> &str {
        &self.rules[rule.0].name
    }

    /// The position of a rule's file among those loaded.
    pub fn rule_file(&self, rule: RuleId) -> usize {
        self.rules[rule.0].place.file
    }

    /// Whether a rule is one of Tenon's own.
    pub fn is_stock_rule(&self, rule: RuleId) -> bool {
        self.stock[self.rule_file(rule)]
    }

    /// The name and text of a file, and whether it is a stock one.
    pub fn file(&self, position: usize) -> (&Source, bool) {
        (&self.sources[position], self.stock[position])
    }

    /// The names of the ops that a rule can start from; `None` for any.
    pub fn rule_roots(&self, rule: RuleId) -> Option<&[Arc<str>]> {
        self.rules[rule.0].roots.as_deref()
    }

    /// The name that the ops of an operator have.
    pub fn spelling(&self, operator: OperatorId) -> &str {
        &self.operators[operator.0].name
    }

    /// A rule's class.
    pub fn rule_class(&self, rule: RuleId) -> Class {
        self.rules[rule.0].class
    }

    /// Every parameter, with its name and the position of its file among those loaded.
    pub fn parameters(&self) -> impl Iterator<Item = (ParameterId, &str, usize)> {
        self.parameters.iter().enumerate().map(|(id, it)| (ParameterId(id), &*it.name, it.default.code.place.file))
    }
}

impl<T> Lazy<T> {
    /// Checks now, unless the declaration is stored.
    pub fn new(stored: Option<Stored<'static>>, check: impl FnOnce() -> Checked<T>) -> Checked<Lazy<T>> {
        stored.map_or_else(|| Ok(Lazy::Now(Box::new(check()?))), |stored| Ok(Lazy::Later(stored, OnceLock::new())))
    }

    pub fn get(&self, check: impl FnOnce(&Declaration<'static>) -> Checked<T>) -> Checked<&T> {
        match self {
            Lazy::Now(checked) => Ok(checked),
            Lazy::Later(stored, once) => {
                once.get_or_init(|| Box::new(check(&stored.declaration()))).as_ref().as_ref().map_err(Clone::clone)
            }
        }
    }
}

impl Signature {
    pub fn attribute(&self, name: &str) -> Option<usize> {
        self.attributes.iter().position(|(known, _)| **known == *name)
    }

    pub fn no_such_attribute(&self, name: &str) -> String {
        let nearest = tenon_ir::suggestion(name, self.attributes.iter().map(|(known, _)| &**known));
        format!("`{}` has no attribute `{name}`{nearest}", self.name)
    }

    /// Whether the last operand stands for any number.
    pub fn is_variadic(&self) -> bool {
        self.operands.last().is_some_and(|(_, arity)| *arity == Arity::Many)
    }

    /// Says what is wrong with giving this many operands, if anything.
    pub fn check_count(&self, count: usize) -> Result<(), String> {
        let least = self.operands.iter().rposition(|(_, arity)| *arity == Arity::One).map_or(0, |last| last + 1);
        let most = self.operands.len();
        let wanted = match self.is_variadic() {
            _ if count >= least && (count <= most || self.is_variadic()) => return Ok(()),
            true => format!("at least {least}"),
            false if least == most => least.to_string(),
            false => format!("{least} to {most}"),
        };
        Err(format!("`{}` takes {wanted} operands, not {count}", self.name))
    }
}
