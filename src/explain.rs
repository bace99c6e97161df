//! Why a rule did or did not fire on a model, and why a fact holds.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use tenon_ir::{Program, bail, ensure, suggestion};
use tenon_pipeline::{Part, RunOptions};
use tenon_rules::{Miss, Watch};

use crate::{Compiler, Result};

/// How many causes are shown, and how many nodes for each.
const MAX_CAUSES: usize = 4;
const MAX_NODES: usize = 2;

impl Compiler {
    /// Where a rule fires, and its near misses by cause, the nearest first. With a node, only what concerns that.
    pub fn explain_rule(&self, mut program: Program, name: &str, node: Option<&str>) -> Result<String> {
        let (rule, library) = (self.pipeline.rule(name)?, self.pipeline.library());
        let homes = self.pipeline.homes(rule);
        let Some(&(last, _)) = homes.last() else { bail!("no step of the pipeline runs the rule `{name}`") };
        node.map(|node| find_node(&program, node)).transpose()?;
        let watch = Watch { logs: true, explains: Some(rule), ..Watch::default() };
        let options = RunOptions { part: Part::Through(last), is_excerpt: true, watch, ..RunOptions::default() };
        let reports = self.optimize(&mut program, options)?;

        let is_wanted = |at: &Option<Arc<str>>| node.is_none_or(|node| at.as_deref() == Some(node));
        let (mut text, mut causes) = (String::new(), BTreeMap::<&str, Vec<&Miss>>::new());
        for report in &reports {
            let fired = Vec::from_iter(report.log.iter().filter(|it| it.rule == rule && is_wanted(&it.node)));
            if !fired.is_empty() {
                _ = writeln!(
                    text,
                    "`{name}` fired {} in step `{}`:",
                    counted(fired.len(), "time", "times"),
                    report.name
                );
                fired.iter().for_each(|it| _ = writeln!(text, "  at {}", named(&it.node)));
            }
            report
                .misses
                .iter()
                .filter(|it| is_wanted(&it.node))
                .for_each(|it| causes.entry(&it.cause).or_default().push(it));
        }
        if text.is_empty() {
            _ = writeln!(text, "`{name}` did not fire{}", node.map_or(String::new(), |node| format!(" at `{node}`")));
            if let (Some(roots), true) = (library.rule_roots(rule), causes.is_empty()) {
                let steps = Vec::from_iter(homes.iter().map(|(step, _)| *step)).join("` or `");
                _ = writeln!(text, "It starts from `{}`, and it met none in step `{steps}`.", roots.join("` or `"));
            }
        }
        let mut causes = Vec::from_iter(causes);
        causes.sort_by_key(|(_, misses)| Reverse((misses[0].progress, misses.len())));
        // A miss that got less than half as far as another is most likely something else altogether.
        let furthest = causes.iter().map(|(_, misses)| misses[0].progress).find(|&it| it != usize::MAX).unwrap_or(0);
        let near = causes.iter().take(MAX_CAUSES).take_while(|(_, misses)| misses[0].progress > furthest / 2).count();
        for (cause, misses) in &causes[..near] {
            let nodes = Vec::from_iter(misses.iter().take(MAX_NODES).map(|it| named(&it.node))).join(", ");
            let more = if misses.len() > MAX_NODES { ", ..." } else { "" };
            _ = writeln!(text, "\n{} at {nodes}{more}\n{cause}", counted(misses.len(), "near miss", "near misses"));
            misses[0].details.iter().for_each(|line| _ = writeln!(text, "{line}"));
        }
        if let Some(others @ [_, ..]) = causes.get(near..) {
            let count: usize = others.iter().map(|(_, misses)| misses.len()).sum();
            _ = writeln!(text, "\nIt gave up sooner at {count} more; `--node` shows any one.");
        }
        Ok(text)
    }

    /// What a fact gives for a node's value once a step has run, and why.
    pub fn explain_fact(&self, mut program: Program, name: &str, node: &str, after: Option<&str>) -> Result<String> {
        if let Some(step) = after {
            self.optimize(
                &mut program,
                RunOptions { part: Part::Through(step), is_excerpt: true, ..RunOptions::default() },
            )?;
        }
        let value = find_node(&program, node)?;
        Ok(self.session().explain_fact(&mut program, name, value)?.join("\n") + "\n")
    }
}

/// The result of the last op that came from a node.
fn find_node(program: &Program, node: &str) -> Result<tenon_ir::Value> {
    let ops = Vec::from_iter(program.graph.order().into_iter().map(|op| program.graph.op(op)));
    let last = ops.iter().rposition(|op| op.origin.as_deref() == Some(node));
    let nearest = || suggestion(node, ops.iter().filter_map(|op| op.origin.as_deref()));
    ensure!(last.is_some(), "no op comes from a node `{node}`{}", nearest());
    Ok(ops[last.unwrap_or_default()].results[0])
}

pub(crate) fn named(node: &Option<Arc<str>>) -> String {
    node.as_ref().map_or("an op with no name".into(), |node| format!("`{node}`"))
}

pub(crate) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
