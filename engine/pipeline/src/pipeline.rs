//! A loaded pipeline: its rule files checked, and every name in it resolved.

use std::path::{Path, PathBuf};

use tenon_ir::{Schedules, bail, suggestion};
use tenon_rules::{Datum, Library, Mode, ParameterId, RuleId, Session};

use crate::files::Location;
use crate::resolve::{Files, Resolver, Step, find_rule, flatten};
use crate::{Config, Error, Params, Stock};

/// Steps of rules, ready to run.
#[derive(Debug)]
pub struct Pipeline {
    pub(crate) library: Library,
    pub(crate) steps: Vec<Step>,
    target: String,
    settings: Vec<(ParameterId, Datum)>,
    /// The stock file that describes the machine, if it is loaded.
    machine: Option<usize>,
}

/// What to load.
#[derive(Debug, Default)]
pub struct Request {
    /// The outermost pipeline, which often just extends another.
    pub config: Config,
    /// The folder that its paths are relative to.
    pub folder: PathBuf,
    /// More rule files, whose rules join the steps that take users' rules.
    pub patterns: Vec<PathBuf>,
    /// A stock pipeline whose own steps and files are added to it.
    pub addition: Option<&'static str>,
}

/// The stock file whose parameters a host sets.
const MACHINE_FILE: &str = "patterns/lib/target.pat";

impl Pipeline {
    /// Loads and checks a pipeline and all its rule files.
    pub fn load(stock: &Stock, request: Request) -> Result<Pipeline, Error> {
        let mut merged = request.config.merge(stock, Some(&request.folder), 0)?;
        if let Some(name) = request.addition {
            merged = Config::parse::<Config>(&stock.pipeline(name)?)?.merge_into(merged, None)?;
        }
        let extra: Vec<Location> = request.patterns.into_iter().map(Location::Disk).collect();
        let mut files = Files::default();
        let in_steps = merged.all_steps().into_iter().flat_map(|step| &step.locations);
        merged.patterns.iter().chain(in_steps).chain(&extra).try_for_each(|location| files.add(stock, location))?;
        let library = Library::load(files.files.clone())?;

        let resolver = Resolver { library: &library, merged: &merged, files: &files, extra: &extra };
        resolver.check_names()?;
        let steps = resolver.steps(&merged.steps)?;
        let mut settings = Vec::new();
        merged.params.iter().try_for_each(|params| resolver.settings(params, &mut settings))?;
        let Some(target) = merged.target.clone() else { bail!("the pipeline needs a `target`, or `extends`") };
        let machine = files.files.iter().position(|file| file.stock && file.source.name == MACHINE_FILE);
        Ok(Pipeline { library, steps, target, settings, machine })
    }

    /// The name of the target that the pipeline is for.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// The declarations of all its rule files.
    pub fn library(&self) -> &Library {
        &self.library
    }

    /// Gives the machine's parameters the values of a host, except where the pipeline sets them.
    pub fn set_host(&mut self, values: &[(&str, i64)]) {
        self.settings.splice(0..0, self.machine_settings(values));
    }

    /// The value in effect of one of the machine's parameters, if it is a number that is not negative.
    pub fn machine_value(&self, name: &str) -> Option<usize> {
        let (id, ..) =
            self.library.parameters().find(|(_, known, file)| *known == name && Some(*file) == self.machine)?;
        let Datum::Index(value) = self.session(&()).parameter(id).ok()? else { return None };
        value.as_constant()?.try_into().ok()
    }

    /// Starts a compilation.
    pub fn session<'l>(&'l self, schedules: &'l dyn Schedules) -> Session<'l> {
        self.session_for(schedules, &[])
    }

    pub(crate) fn session_for<'l>(&'l self, schedules: &'l dyn Schedules, machine: &[(&str, i64)]) -> Session<'l> {
        Session::new(&self.library, &[self.settings.clone(), self.machine_settings(machine)].concat(), schedules)
    }

    fn machine_settings(&self, values: &[(&str, i64)]) -> Vec<(ParameterId, Datum)> {
        let parameters = self.library.parameters().filter(|(.., file)| Some(*file) == self.machine);
        let setting = |(id, name, _)| Some((id, Datum::from(values.iter().find(|(known, _)| *known == name)?.1)));
        parameters.filter_map(setting).collect()
    }

    /// Lowers each `min_` parameter of a rule's file to at most `most`, so that the rule fires on small programs.
    /// Returns them as a pipeline would set them.
    pub fn lower_thresholds(&mut self, rule: RuleId, most: i64) -> Result<Params, Error> {
        let (file, mut params) = (self.library.rule_file(rule), Params::new());
        let stem = Path::new(&self.library.file(file).0.name).file_stem().unwrap_or_default().to_string_lossy();
        for (id, name, _) in self.library.parameters().filter(|it| it.2 == file && it.1.starts_with("min_")) {
            if let Some((lowered, written)) = lowered(&self.session(&()).parameter(id)?, most) {
                params.entry(stem.to_string()).or_default().insert(name.into(), written);
                self.settings.push((id, lowered));
            }
        }
        Ok(params)
    }

    /// The rule of this name, which is a user's if there are two.
    pub fn rule(&self, name: &str) -> Result<RuleId, Error> {
        let mut rules: Vec<RuleId> = self.library.rules().map(|(id, ..)| id).rev().collect();
        rules.sort_by_key(|&rule| self.library.is_stock_rule(rule));
        find_rule(&self.library, &rules, name)
    }

    /// Each step that runs a rule, with the rules that come before it there.
    pub fn homes(&self, rule: RuleId) -> Vec<(&str, &[RuleId])> {
        let steps = flatten(&self.steps).into_iter();
        steps.filter_map(|it| Some((&*it.name, &it.rules[..it.rules.iter().position(|it| *it == rule)?]))).collect()
    }

    /// Keeps only these steps, in this order.
    pub fn select_steps(&mut self, names: &[impl AsRef<str>]) -> Result<(), Error> {
        self.steps = names.iter().map(|name| self.step(name.as_ref()).cloned()).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// One step of these rules, which runs as the step that the first belongs to does.
    pub(crate) fn step_of(&self, rules: &[RuleId]) -> Step {
        let home =
            flatten(&self.steps).into_iter().find(|step| rules.first().is_some_and(|first| step.rules.contains(first)));
        let mode = home.map_or_else(Mode::default, |step| step.mode);
        Step { name: "rules".into(), rules: rules.into(), mode, ..Step::default() }
    }

    pub(crate) fn step(&self, name: &str) -> Result<&Step, Error> {
        let steps = flatten(&self.steps);
        match steps.iter().find(|step| step.name == name) {
            Some(step) => Ok(step),
            None => bail!(
                "the pipeline has no step `{name}`{}",
                suggestion(name, steps.iter().map(|step| step.name.as_str()))
            ),
        }
    }
}

/// An integer, or a list of them, with none above a limit; and the same in TOML.
fn lowered(value: &Datum, most: i64) -> Option<(Datum, toml::Value)> {
    match value {
        Datum::Index(index) => index.as_constant().map(|it| (it.min(most).into(), it.min(most).into())),
        Datum::List(items) => {
            let (items, written): (Vec<_>, Vec<_>) = items.iter().map(|it| lowered(it, most)).collect::<Option<_>>()?;
            Some((items.into_iter().collect(), written.into()))
        }
        _ => None,
    }
}
