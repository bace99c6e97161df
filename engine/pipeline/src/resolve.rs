//! Finds what the names in a pipeline's file stand for.

use std::path::Path;

use tenon_ir::{bail, ensure, suggestion};
use tenon_rules::{Class, Datum, File, Library, Mode, ParameterId, RuleId, Session};
use wildmatch::WildMatch;

use crate::config::{Merged, StepConfig};
use crate::expectation::{Expectations, Selection};
use crate::files::Location;
use crate::{Error, Params, Stock};

#[derive(Debug, Clone, Default)]
pub(crate) struct Step {
    pub name: String,
    pub rules: Vec<RuleId>,
    pub mode: Mode,
    pub repeat: bool,
    pub steps: Vec<Step>,
    pub selection: Option<Selection>,
    pub expectations: Expectations,
}

/// Every step, groups before their members.
pub(crate) fn flatten(steps: &[Step]) -> Vec<&Step> {
    steps.iter().flat_map(|step| [vec![step], flatten(&step.steps)].concat()).collect()
}

pub(crate) fn find_rule(library: &Library, among: &[RuleId], name: &str) -> Result<RuleId, Error> {
    match among.iter().find(|&&rule| library.rule_name(rule) == name) {
        Some(&rule) => Ok(rule),
        None => {
            bail!("there is no rule `{name}`{}", suggestion(name, among.iter().map(|&rule| library.rule_name(rule))))
        }
    }
}

/// The rule files of a pipeline, each once.
#[derive(Default)]
pub(crate) struct Files {
    pub files: Vec<File>,
    /// The positions of the files at each location.
    places: Vec<(Location, Vec<usize>)>,
}

impl Files {
    pub fn add(&mut self, stock: &Stock, location: &Location) -> Result<(), Error> {
        let mut positions = Vec::new();
        for file in stock.patterns(location)? {
            // By text, so that one file reached by two paths is loaded once.
            let known = self.files.iter().position(|it| it.stock == file.stock && it.source.text == file.source.text);
            positions.push(known.unwrap_or(self.files.len()));
            self.files.extend(known.is_none().then_some(file));
        }
        self.places.push((location.clone(), positions));
        Ok(())
    }

    fn at(&self, locations: &[Location]) -> Vec<usize> {
        let positions =
            |location| self.places.iter().find(|(known, _)| known == location).map_or(&[][..], |(_, it)| it);
        locations.iter().flat_map(positions).copied().collect()
    }
}

pub(crate) struct Resolver<'a> {
    pub library: &'a Library,
    pub merged: &'a Merged,
    pub files: &'a Files,
    pub extra: &'a [Location],
}

impl Resolver<'_> {
    fn rules_at(&self, locations: &[Location]) -> Vec<RuleId> {
        let rules_of = |wanted| self.library.rules().filter(move |(.., file)| *file == wanted).map(|(id, ..)| id);
        self.files.at(locations).into_iter().flat_map(rules_of).collect()
    }

    pub fn check_names(&self) -> Result<(), Error> {
        let steps = self.merged.all_steps();
        let known = || steps.iter().map(|step| step.name.as_str()).chain(self.library.rules().map(|(_, name, _)| name));
        for name in &self.merged.disable {
            ensure!(
                known().any(|it| it == name),
                "`{name}` cannot be disabled: there is no such step or rule{}",
                suggestion(name, known())
            );
        }
        let in_steps: Vec<RuleId> = steps.iter().flat_map(|step| self.rules_at(&step.locations)).collect();
        if let Some(&idle) = self.rules_at(&self.merged.patterns).iter().find(|rule| !in_steps.contains(rule)) {
            bail!(
                "the rule `{}` would never run: list its file in the `patterns` of a step",
                self.library.rule_name(idle)
            );
        }
        let homeless = !steps.iter().any(|step| step.user_rules) && !self.rules_at(self.extra).is_empty();
        ensure!(!homeless, "the extra rules would never run: no step of this pipeline has `user_rules = true`");
        Ok(())
    }

    pub fn steps(&self, configs: &[StepConfig]) -> Result<Vec<Step>, Error> {
        configs.iter().map(|config| self.step(config)).collect()
    }

    /// A disabled step stays, empty, so that it can still be named.
    fn step(&self, config: &StepConfig) -> Result<Step, Error> {
        let mode = if config.snapshot { Mode::Snapshot } else { Mode::Worklist };
        let mut step = Step { name: config.name.clone(), mode, repeat: config.repeat, ..Step::default() };
        if self.merged.disable.contains(&config.name) {
            return Ok(step);
        }
        let mut own = self.rules_at(&config.locations);
        if let Some(names) = &config.rules {
            own = names.iter().map(|name| find_rule(self.library, &own, name)).collect::<Result<_, _>>()?;
        }
        let allowed = self.merged.allow.unwrap_or(Class::Real);
        for rule in self.rules_at(if config.user_rules { self.extra } else { &[] }).into_iter().chain(own) {
            let (name, class) = (self.library.rule_name(rule), self.library.rule_class(rule));
            if self.merged.disable.iter().any(|disabled| disabled == name) {
                continue;
            }
            if class <= allowed {
                step.rules.push(rule);
            } else if !self.library.is_stock_rule(rule) {
                let class = format!("{class:?}").to_lowercase();
                bail!("the rule `{name}` is {class}, which the pipeline must permit with `allow = \"{class}\"`");
            }
        }
        step.steps = self.steps(&config.step)?;
        step.expectations = self.expectations(config, &step)?;
        if config.only.is_some() || !config.except.is_empty() {
            let patterns = |written: &Vec<String>| written.iter().map(|it| WildMatch::new(it)).collect();
            step.selection =
                Some(Selection { only: config.only.as_ref().map(patterns), except: patterns(&config.except) });
        }
        Ok(step)
    }

    fn expectations(&self, config: &StepConfig, step: &Step) -> Result<Expectations, Error> {
        let (mut expectations, known) = (Expectations::default(), || self.library.operator_names());
        for (name, count) in config.matches.iter().filter(|(name, _)| !self.merged.disable.contains(name)) {
            let rules = Vec::from_iter(flatten(std::slice::from_ref(step)).iter().flat_map(|it| it.rules.clone()));
            expectations.matches.push((find_rule(self.library, &rules, name)?, *count));
        }
        for (name, count) in &config.operators {
            ensure!(known().any(|it| it == name), "there is no operator `{name}`{}", suggestion(name, known()));
            expectations.operators.push((name.clone(), *count));
        }
        Ok(expectations)
    }

    pub fn settings(&self, params: &Params, settings: &mut Vec<(ParameterId, Datum)>) -> Result<(), Error> {
        let stems = self
            .files
            .files
            .iter()
            .map(|file| Path::new(&file.source.name).file_stem().and_then(|it| it.to_str()).unwrap_or_default());
        let mut owners: Vec<(&str, Vec<usize>)> =
            stems.enumerate().map(|(position, stem)| (stem, vec![position])).collect();
        owners.extend(
            self.merged.all_steps().into_iter().map(|step| (step.name.as_str(), self.files.at(&step.locations))),
        );
        for (table, values) in params {
            let files: Vec<usize> =
                owners.iter().filter(|(name, _)| name == table).flat_map(|(_, files)| files).copied().collect();
            ensure!(
                !files.is_empty(),
                "[params.{table}] names no step or rule file{}",
                suggestion(table, owners.iter().map(|it| it.0))
            );
            let declared = || self.library.parameters().filter(|(.., file)| files.contains(file));
            for (name, value) in values {
                let Some((id, ..)) = declared().find(|(_, known, _)| known == name) else {
                    bail!(
                        "[params.{table}] has no parameter `{name}`{}",
                        suggestion(name, declared().map(|(_, known, _)| known))
                    )
                };
                let default = Session::new(self.library, &[], &()).parameter(id)?;
                let Some(value) = convert(value, default.sort()) else {
                    bail!("[params.{table}] sets `{name}` to {value}, but it needs a value like its default, {default}")
                };
                settings.push((id, value));
            }
        }
        Ok(())
    }
}

/// A TOML value as a value of the wanted sort, where `none` stands for any.
fn convert(value: &toml::Value, wanted: &str) -> Option<Datum> {
    let converted = match (value, wanted) {
        (toml::Value::String(size), "index") => {
            i64::try_from(size.parse::<bytesize::ByteSize>().ok()?.as_u64()).ok()?.into()
        }
        (toml::Value::String(name), "type") => tenon_ir::DType::from_name(name)?.into(),
        (toml::Value::String(text), _) => text.as_str().into(),
        (toml::Value::Integer(integer), "float") => Datum::float(*integer as f64),
        (toml::Value::Integer(integer), _) => (*integer).into(),
        (toml::Value::Float(float), _) => Datum::float(*float),
        (toml::Value::Boolean(truth), _) => (*truth).into(),
        (toml::Value::Array(items), _) => items.iter().map(|item| convert(item, "none")).collect::<Option<_>>()?,
        _ => return None,
    };
    (wanted == "none" || converted.sort() == wanted).then_some(converted)
}
