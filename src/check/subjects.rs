//! Finds the rules that some paths ask to have checked, and the pipeline that each is checked in.

use std::path::{Path, PathBuf};

use tenon_pipeline::{Config, Request, files_below, has_extension};
use tenon_rules::Class;

use crate::error::in_file;
use crate::{Compiler, Options, Result, Target, files};

/// The stock pipeline that adds what instances are made with.
const ADDITION: &str = "check";

/// A rule, and what it is loaded with.
#[derive(Debug, Clone)]
pub struct Subject {
    /// The rule's name.
    pub rule: String,
    /// The file that declares it.
    pub file: String,
    /// The name or path of the pipeline.
    pub(super) pipeline: String,
    /// The rule files that are added to that.
    pub(super) patterns: Vec<PathBuf>,
}

impl Subject {
    pub(super) fn compiler(&self, options: &Options) -> Result<Compiler> {
        let mut config = Config::default();
        (config.extends, config.allow) = (Some(self.pipeline.clone()), Some(Class::Approximate));
        let request =
            Request { config, patterns: self.patterns.clone(), addition: Some(ADDITION), ..Request::default() };
        Compiler::with_request(options, request)
    }
}

/// The rules of every rule file at some paths, and the users' rules of every pipeline there.
///
/// A rule is checked in the first of those pipelines that runs it, or else the first stock one, or else in the pipeline
/// of the options, as one of their `patterns`.
pub fn subjects(paths: &[PathBuf], options: &Options) -> Result<Vec<Subject>> {
    let find = |extension| paths.iter().map(|path| files_below(path, extension)).collect::<Result<Vec<_>, _>>();
    let read = |path: PathBuf| Ok((std::fs::read_to_string(&path).map_err(in_file(&path))?, path));
    let given = find("pat")?.concat().into_iter().map(read).collect::<Result<Vec<_>>>()?;
    // A folder may hold TOML of other kinds.
    let is_pipeline =
        |path: &PathBuf| paths.contains(path) || std::fs::read_to_string(path).is_ok_and(|it| it.contains("extends"));
    let pipelines = find("toml")?.concat().into_iter().filter(is_pipeline).map(|path| path.display().to_string());

    let (mut found, mut loaded) = (Vec::<Subject>::new(), Vec::<String>::new());
    let mut visit = |pipeline: String, patterns: Vec<PathBuf>, loaded: &mut Vec<String>| {
        let context = Subject { rule: String::new(), file: String::new(), pipeline, patterns };
        let compiler = context.compiler(options)?;
        let library = compiler.pipeline.library();
        for (id, rule, file) in library.rules() {
            let (source, is_stock) = library.file(file);
            let is_wanted = given.iter().any(|(text, _)| *text == source.text)
                || !is_stock && has_extension(context.pipeline.as_ref(), "toml");
            let is_new = !found.iter().any(|it| it.rule == rule && same_file(&it.file, &source.name));
            if is_wanted && is_new && !compiler.pipeline.homes(id).is_empty() {
                found.push(Subject { rule: rule.into(), file: source.name.clone(), ..context.clone() });
                loaded.push(source.text.to_string());
            }
        }
        Ok::<_, crate::Error>(())
    };
    pipelines.into_iter().try_for_each(|pipeline| visit(pipeline, options.patterns.clone(), &mut loaded))?;
    let stock = files::stock(options)?;
    let is_stock = |text: &String| stock.0.iter().any(|file| file.text == *text);
    if given.iter().any(|(text, _)| is_stock(text)) {
        let names = stock.0.iter().filter_map(|file| file.path.strip_prefix("pipelines/")?.strip_suffix(".toml"));
        names.filter(|name| *name != ADDITION).try_for_each(|name| visit(name.into(), Vec::new(), &mut loaded))?;
    }
    let loose = given.iter().filter(|(text, _)| !is_stock(text) && !loaded.contains(text));
    if loose.clone().next().is_some() {
        let patterns = options.patterns.iter().chain(loose.map(|(_, path)| path)).cloned().collect();
        let pipeline = options.pipeline.clone().unwrap_or_else(|| options.target.unwrap_or(Target::Cpu).name().into());
        visit(pipeline, patterns, &mut loaded)?;
    }
    Ok(found)
}

fn same_file(a: &str, b: &str) -> bool {
    a == b || Path::new(a).canonicalize().is_ok_and(|a| Path::new(b).canonicalize().is_ok_and(|b| a == b))
}
