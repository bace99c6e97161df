//! What a step is limited to, and what it must achieve.

use tenon_ir::{Graph, Modules, Program, ensure, suggestion};
use tenon_rules::{Library, RuleId};
use wildmatch::WildMatch;

use crate::{Error, StepReport};

/// The nodes that a step may rewrite.
#[derive(Debug, Clone)]
pub(crate) struct Selection {
    pub only: Option<Vec<WildMatch>>,
    pub except: Vec<WildMatch>,
}

/// The counts that must hold once a step has run.
#[derive(Debug, Clone, Default)]
pub(crate) struct Expectations {
    pub matches: Vec<(RuleId, usize)>,
    pub operators: Vec<(String, usize)>,
}

impl Selection {
    pub fn selects(&self, modules: &Modules, node: &str) -> bool {
        let any = |patterns: &[WildMatch]| patterns.iter().any(|it| names(modules, node).any(|name| it.matches(name)));
        self.only.as_deref().is_none_or(any) && !any(&self.except)
    }

    /// A pattern that matches nothing is most likely misspelt.
    pub fn check(&self, step: &str, program: &Program) -> Result<(), Error> {
        let graph = &program.graph;
        let nodes = Vec::from_iter(graph.order().into_iter().filter_map(|op| graph.op(op).origin.as_deref()));
        let known = || nodes.iter().flat_map(|node| names(&program.modules, node));
        for pattern in self.only.iter().flatten().chain(&self.except) {
            ensure!(
                known().any(|name| pattern.matches(name)),
                "step `{step}`: `{pattern}` matches the name of no node or module{}",
                suggestion(&pattern.to_string(), known())
            );
        }
        Ok(())
    }
}

fn names<'a>(modules: &'a Modules, node: &'a str) -> impl Iterator<Item = &'a str> {
    modules.get(node).into_iter().flatten().map(String::as_str).chain([node])
}

impl Expectations {
    /// `outside` has the operator of each node that is part of the model but not of the graph.
    pub fn check(
        &self,
        (step, library): (&str, &Library),
        reports: &[StepReport],
        (graph, outside): (&Graph, &[String]),
    ) -> Result<(), Error> {
        for &(rule, expected) in &self.matches {
            let (name, found) =
                (library.rule_name(rule), reports.iter().filter_map(|it| it.firings.get(&rule)).sum::<usize>());
            ensure!(
                found == expected,
                "step `{step}` expects {expected} matches of `{name}`, but there are {found}; \
                 `tenon explain --rule {name}` says why"
            );
        }
        for (operator, expected) in &self.operators {
            let mut nodes = Vec::from_iter(outside.iter().filter(|it| *it == operator).map(|_| None));
            collect_uses(graph, operator, &mut nodes);
            let (found, example) = (nodes.len(), nodes.into_iter().flatten().next());
            let example = example.map_or(String::new(), |node| format!(", such as `{node}`"));
            ensure!(
                found == *expected,
                "step `{step}` should leave {expected} of `{operator}`, but leaves {found}{example}"
            );
        }
        Ok(())
    }
}

/// The node of each op of an operator, in any version.
fn collect_uses<'a>(graph: &'a Graph, operator: &str, nodes: &mut Vec<Option<&'a str>>) {
    for op in graph.order().into_iter().map(|op| graph.op(op)) {
        nodes.extend((op.kind.name().split('\'').next() == Some(operator)).then_some(op.origin.as_deref()));
        op.kind.region().into_iter().for_each(|region| collect_uses(region, operator, nodes));
    }
}
