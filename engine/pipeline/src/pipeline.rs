//! A loaded pipeline: its rule files checked, and every name in it resolved.

use std::path::{Path, PathBuf};

use tenon_ir::{bail, ensure, suggestion};
use tenon_rules::{Class, Datum, File, Library, Microkernels, Mode, ParameterId, RuleId, Session};

use crate::config::{Merged, StepConfig};
use crate::files::Location;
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
}

#[derive(Debug, Clone)]
pub(crate) struct Step {
    pub name: String,
    pub rules: Vec<RuleId>,
    pub mode: Mode,
    pub repeat: bool,
    pub steps: Vec<Step>,
}

/// The stock file whose parameters a host sets.
const MACHINE_FILE: &str = "patterns/lib/target.pat";

impl Pipeline {
    /// Loads and checks a pipeline and all its rule files.
    pub fn load(stock: &Stock, request: Request) -> Result<Pipeline, Error> {
        let merged = request.config.merge(stock, Some(&request.folder), 0)?;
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
        for (id, name, _) in self.library.parameters().filter(|(.., file)| Some(*file) == self.machine) {
            let value = values.iter().find(|(known, _)| *known == name);
            self.settings.splice(0..0, value.map(|(_, value)| (id, Datum::from(*value))));
        }
    }

    /// The value in effect of one of the machine's parameters, if it is a number that is not negative.
    pub fn machine_value(&self, name: &str) -> Option<usize> {
        let (id, ..) =
            self.library.parameters().find(|(_, known, file)| *known == name && Some(*file) == self.machine)?;
        let Datum::Index(value) = self.session(|_, _, _, _| Ok(())).parameter(id).ok()? else { return None };
        value.as_constant()?.try_into().ok()
    }

    /// Starts a compilation.
    pub fn session(&self, microkernels: Microkernels) -> Session<'_> {
        Session::new(&self.library, &self.settings, microkernels)
    }

    /// Keeps only these steps, in this order.
    pub fn select_steps(&mut self, names: &[impl AsRef<str>]) -> Result<(), Error> {
        self.steps = names.iter().map(|name| self.step(name.as_ref()).cloned()).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Keeps only one step of these rules, which runs as the step that the first belongs to does.
    pub fn select_rules(&mut self, names: &[String]) -> Result<(), Error> {
        let everywhere: Vec<RuleId> = self.library.rules().map(|(id, ..)| id).rev().collect();
        let rules =
            names.iter().map(|name| find_rule(&self.library, &everywhere, name)).collect::<Result<Vec<_>, _>>()?;
        let home =
            flatten(&self.steps).into_iter().find(|step| rules.first().is_some_and(|first| step.rules.contains(first)));
        let mode = home.map_or_else(Mode::default, |step| step.mode);
        self.steps = vec![Step { name: "rules".into(), rules, mode, repeat: false, steps: Vec::new() }];
        Ok(())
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

fn flatten(steps: &[Step]) -> Vec<&Step> {
    steps.iter().flat_map(|step| [vec![step], flatten(&step.steps)].concat()).collect()
}

fn find_rule(library: &Library, among: &[RuleId], name: &str) -> Result<RuleId, Error> {
    match among.iter().find(|&&rule| library.rule_name(rule) == name) {
        Some(&rule) => Ok(rule),
        None => {
            bail!("there is no rule `{name}`{}", suggestion(name, among.iter().map(|&rule| library.rule_name(rule))))
        }
    }
}

/// The rule files of a pipeline, each once.
#[derive(Default)]
struct Files {
    files: Vec<File>,
    /// The positions of the files at each location.
    places: Vec<(Location, Vec<usize>)>,
}

impl Files {
    fn add(&mut self, stock: &Stock, location: &Location) -> Result<(), Error> {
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

struct Resolver<'a> {
    library: &'a Library,
    merged: &'a Merged,
    files: &'a Files,
    extra: &'a [Location],
}

impl Resolver<'_> {
    fn rules_at(&self, locations: &[Location]) -> Vec<RuleId> {
        let rules_of = |wanted| self.library.rules().filter(move |(.., file)| *file == wanted).map(|(id, ..)| id);
        self.files.at(locations).into_iter().flat_map(rules_of).collect()
    }

    fn check_names(&self) -> Result<(), Error> {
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

    fn steps(&self, configs: &[StepConfig]) -> Result<Vec<Step>, Error> {
        configs.iter().map(|config| self.step(config)).collect()
    }

    /// A disabled step stays, empty, so that it can still be named.
    fn step(&self, config: &StepConfig) -> Result<Step, Error> {
        let mode = if config.snapshot { Mode::Snapshot } else { Mode::Worklist };
        let mut step =
            Step { name: config.name.clone(), rules: Vec::new(), mode, repeat: config.repeat, steps: Vec::new() };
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
            } else if self.library.rules().any(|(id, _, file)| id == rule && !self.files.files[file].stock) {
                let class = format!("{class:?}").to_lowercase();
                bail!("the rule `{name}` is {class}, which the pipeline must permit with `allow = \"{class}\"`");
            }
        }
        step.steps = self.steps(&config.step)?;
        Ok(step)
    }

    fn settings(&self, params: &Params, settings: &mut Vec<(ParameterId, Datum)>) -> Result<(), Error> {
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
                let default = Session::new(self.library, &[], |_, _, _, _| Ok(())).parameter(id)?;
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
