//! The pest parser, and helpers for walking what it returns.

use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};

use crate::ast::Name;
use crate::{Diagnostic, Source, Span};

#[derive(pest_derive::Parser)]
#[grammar = "grammar.pest"]
struct Grammar;

pub type Pair<'s> = pest::iterators::Pair<'s, Rule>;

/// A message and its place, not yet tied to a file.
pub type Parsed<T> = Result<T, (Span, String)>;

/// The children of a node, taken in order.
pub struct Children<'s>(pest::iterators::Pairs<'s, Rule>);

impl<'s> Children<'s> {
    pub fn of(pair: Pair<'s>) -> Children<'s> {
        Children(pair.into_inner())
    }

    /// The top-level nodes of a whole file.
    pub fn parse(start: Rule, source: &'s Source) -> Result<Children<'s>, Diagnostic> {
        Grammar::parse(start, &source.text).map(Children).map_err(|error| {
            let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
            let message = match &error.variant {
                ErrorVariant::ParsingError { positives, .. } => expectation(positives),
                ErrorVariant::CustomError { .. } => "the text is nested too deeply".into(),
            };
            source.error((at..at).into(), message)
        })
    }

    /// A child that the grammar guarantees.
    pub fn one(&mut self) -> Pair<'s> {
        self.0.next().expect("the grammar requires another child")
    }

    /// The child after a keyword.
    pub fn after_keyword(&mut self) -> Pair<'s> {
        self.one();
        self.one()
    }

    /// The next child, if it is of this kind.
    pub fn optional(&mut self, rule: Rule) -> Option<Pair<'s>> {
        self.0.peek().filter(|pair| pair.as_rule() == rule).and_then(|_| self.0.next())
    }

    /// Builds each of the next children that is of one of these kinds.
    pub fn many<T>(&mut self, rules: &[Rule], mut build: impl FnMut(Pair<'s>) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut built = Vec::new();
        while self.0.peek().is_some_and(|pair| rules.contains(&pair.as_rule())) {
            built.push(build(self.one())?);
        }
        Ok(built)
    }
}

pub fn span(pair: &Pair) -> Span {
    (pair.as_span().start()..pair.as_span().end()).into()
}

pub fn name(pair: Pair<'_>) -> Name<'_> {
    Name { text: pair.as_str(), span: span(&pair) }
}

pub fn number<T: std::str::FromStr>(pair: Pair) -> Parsed<T> {
    pair.as_str().parse().map_err(|_| (span(&pair), "this number is too large".into()))
}

pub fn text(pair: Pair) -> String {
    let quoted = pair.as_str();
    let unescape = |part: &str| part.replace("\\\"", "\"").replace("\\n", "\n").replace("\\r", "\r");
    quoted[1..quoted.len() - 1].split("\\\\").map(unescape).collect::<Vec<_>>().join("\\")
}

fn expectation(rules: &[Rule]) -> String {
    let mut wanted: Vec<String> = Vec::new();
    for rule in rules {
        let description = match rule {
            Rule::expression | Rule::operand | Rule::items | Rule::negate | Rule::not => "an expression".into(),
            Rule::operator | Rule::function | Rule::parameter | Rule::rewrite => {
                "`op`, `fn`, `fact`, `param` or `rule`".into()
            }
            Rule::name | Rule::operand_spec | Rule::attribute_spec | Rule::attribute | Rule::binder => "a name".into(),
            Rule::class => "the rule's class: `exact`, `real` or `approximate`".into(),
            Rule::scope => "`dispatch`, `tiles` or `any`".into(),
            Rule::value | Rule::results => "a `%value`".into(),
            Rule::tensor_type => "a type such as `f32[2, 3]`".into(),
            Rule::text => "a quoted string".into(),
            Rule::integer => "an integer".into(),
            Rule::add => "an operator, or the punctuation that ends this expression".into(),
            Rule::program => "the line `tenon 1` that starts the text IR".into(),
            Rule::input | Rule::output => format!("`{rule:?}`"),
            _ => match format!("{rule:?}").strip_suffix("_word") {
                Some(word) => format!("`{word}`"),
                None => continue,
            },
        };
        if !wanted.contains(&description) {
            wanted.push(description);
        }
    }
    if wanted.is_empty() { "syntax error".into() } else { format!("syntax error: expected {}", wanted.join(", or ")) }
}
