//! Pipeline files, and how one extends another.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tenon_ir::{bail, ensure, suggestion};
use tenon_rules::Class;
use tenon_syntax::Source;

use crate::files::{self, Location, has_extension};
use crate::{Error, Stock};

/// How long a chain of `extends` may be.
const MAX_EXTENDS: usize = 32;

/// Parameters by name, in tables named after a step or a rule file.
pub type Params = BTreeMap<String, BTreeMap<String, toml::Value>>;

/// A pipeline file as written.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The stock name or the file of the pipeline that this one changes.
    pub extends: Option<String>,
    target: Option<String>,
    /// The loosest class of rule to run.
    pub allow: Option<Class>,
    patterns: Vec<String>,
    /// Steps and rules to switch off.
    pub disable: Vec<String>,
    step: Vec<StepConfig>,
    /// Values for parameters.
    pub params: Params,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StepConfig {
    pub name: String,
    #[serde(default)]
    patterns: Vec<String>,
    #[serde(skip)]
    pub locations: Vec<Location>,
    pub rules: Option<Vec<String>>,
    #[serde(default)]
    pub snapshot: bool,
    #[serde(default)]
    pub user_rules: bool,
    #[serde(default)]
    pub repeat: bool,
    #[serde(default)]
    pub step: Vec<StepConfig>,
    pub only: Option<Vec<String>>,
    #[serde(default)]
    pub except: Vec<String>,
    #[serde(default)]
    pub matches: BTreeMap<String, usize>,
    #[serde(default)]
    pub operators: BTreeMap<String, usize>,
    before: Option<String>,
    after: Option<String>,
}

/// A pipeline with all that it extends merged in.
#[derive(Debug, Default)]
pub(crate) struct Merged {
    pub target: Option<String>,
    pub allow: Option<Class>,
    pub patterns: Vec<Location>,
    pub disable: Vec<String>,
    pub steps: Vec<StepConfig>,
    /// Later ones win.
    pub params: Vec<Params>,
}

impl Config {
    /// Parses TOML, with errors that show the place and suggest the nearest key.
    pub fn parse<T: DeserializeOwned>(source: &Source) -> Result<T, Error> {
        toml::from_str(&source.text).map_err(|error| {
            // Serde quotes the unknown name first, and then each known one.
            let mut quoted = error.message().split('`').skip(1).step_by(2);
            let unknown = quoted.next().filter(|_| error.message().starts_with("unknown"));
            let message =
                format!("{}{}", error.message(), unknown.map_or_else(String::new, |name| suggestion(name, quoted)));
            Error::Invalid(source.error(error.span().unwrap_or_default().into(), message).to_string())
        })
    }

    /// Merges in what this extends. Its paths are relative to `folder`; with none, they are stock ones.
    pub(crate) fn merge(self, stock: &Stock, folder: Option<&Path>, depth: usize) -> Result<Merged, Error> {
        ensure!(depth < MAX_EXTENDS, "pipelines extend each other in a circle");
        let merged = match &self.extends {
            Some(name) => {
                let path = folder.filter(|_| has_extension(name.as_ref(), "toml")).map(|folder| folder.join(name));
                let source = path.as_deref().map_or_else(|| stock.pipeline(name), files::read)?;
                Config::parse::<Config>(&source)?.merge(stock, path.as_deref().and_then(Path::parent), depth + 1)?
            }
            None => Merged::default(),
        };
        self.merge_into(merged, folder)
    }

    /// The same for a pipeline that is given in place of the one that this extends.
    pub(crate) fn merge_into(self, mut merged: Merged, folder: Option<&Path>) -> Result<Merged, Error> {
        merged.target = self.target.or(merged.target);
        merged.allow = self.allow.or(merged.allow);
        merged.patterns.extend(self.patterns.iter().map(|written| Location::new(written, folder)));
        merged.disable.extend(self.disable);
        merged.params.push(self.params);
        let mut own = Vec::new();
        for mut step in self.step {
            step.prepare(folder)?;
            ensure!(!own.contains(&step.name), "there are two steps called `{}`", step.name);
            own.push(step.name.clone());
            merged.insert(step)?;
        }
        Ok(merged)
    }
}

impl StepConfig {
    fn prepare(&mut self, folder: Option<&Path>) -> Result<(), Error> {
        let name = &self.name;
        ensure!(self.before.is_none() || self.after.is_none(), "step `{name}` has both `before` and `after`");
        let has_rules = !self.patterns.is_empty() || self.rules.is_some() || self.user_rules;
        ensure!(
            has_rules == self.step.is_empty(),
            "step `{name}` needs either `patterns` or steps of its own, but not both"
        );
        ensure!(
            self.step.iter().all(|it| it.before.is_none() && it.after.is_none()),
            "the steps inside `{name}` run as listed, so they take no `before` or `after`"
        );
        let selects = self.only.is_some() || !self.except.is_empty();
        ensure!(has_rules || !selects, "step `{name}` is a group, so `only` and `except` belong on its members");
        self.locations = self.patterns.iter().map(|written| Location::new(written, folder)).collect();
        self.step.iter_mut().try_for_each(|step| step.prepare(folder))
    }
}

impl Merged {
    /// Every step, groups before their members.
    pub fn all_steps(&self) -> Vec<&StepConfig> {
        let (mut all, mut pending) = (Vec::new(), Vec::from_iter(self.steps.iter().rev()));
        while let Some(step) = pending.pop() {
            all.push(step);
            pending.extend(step.step.iter().rev());
        }
        all
    }

    /// Puts a step beside its anchor, or in place of the step of its name, or last.
    fn insert(&mut self, step: StepConfig) -> Result<(), Error> {
        let Some(anchor) = step.before.clone().or(step.after.clone()) else {
            match find(&mut self.steps, &step.name) {
                Some((steps, position)) => steps[position] = step,
                None => self.steps.push(step),
            }
            return Ok(());
        };
        ensure!(find(&mut self.steps, &step.name).is_none(), "there is already a step called `{}`", step.name);
        let nearest = suggestion(&anchor, self.all_steps().into_iter().map(|step| step.name.as_str()));
        let Some((steps, position)) = find(&mut self.steps, &anchor) else {
            bail!("step `{}` is placed beside `{anchor}`, but there is no such step{nearest}", step.name)
        };
        steps.insert(position + usize::from(step.after.is_some()), step);
        Ok(())
    }
}

/// The list that holds a step, and its position there.
fn find<'a>(steps: &'a mut Vec<StepConfig>, name: &str) -> Option<(&'a mut Vec<StepConfig>, usize)> {
    match steps.iter().position(|step| step.name == name) {
        Some(position) => Some((steps, position)),
        None => steps.iter_mut().find_map(|step| find(&mut step.step, name)),
    }
}
