//! Where pipelines and rule files come from: the stock, or the user's disk.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use tenon_ir::{bail, suggestion};
use tenon_rules::File;
use tenon_syntax::Source;

use crate::Error;

/// One of Tenon's own files.
#[derive(Debug, Clone)]
pub struct StockFile {
    /// Such as `patterns/ops/shape.pat` or `pipelines/cpu.toml`.
    pub path: Cow<'static, str>,
    /// The contents.
    pub text: Cow<'static, str>,
    /// For a rule file, its parsed form if the build made one.
    pub precompiled: Option<&'static [u8]>,
}

/// Tenon's own pipelines and rule files, sorted by path.
#[derive(Debug, Clone)]
pub struct Stock(pub Cow<'static, [StockFile]>);

/// A file or folder that a pipeline names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Location {
    Disk(PathBuf),
    /// A path below `patterns/`.
    Stock(String),
}

impl Stock {
    /// Reads a stock from a folder that holds `patterns/` and `pipelines/`.
    pub fn read(folder: &Path) -> Result<Stock, Error> {
        let mut files = Vec::new();
        for (part, extension) in [("patterns", "pat"), ("pipelines", "toml")] {
            for path in files_below(&folder.join(part), extension)? {
                let parts: Vec<_> =
                    path.iter().skip(folder.iter().count()).map(|part| part.to_string_lossy()).collect();
                files.push(StockFile { path: parts.join("/").into(), text: read(&path)?.text, precompiled: None });
            }
        }
        Ok(Stock(files.into()))
    }

    /// The stock pipeline with this name, such as `cpu` or `models/bert`.
    pub(crate) fn pipeline(&self, name: &str) -> Result<Source, Error> {
        let names = || {
            self.0.iter().filter_map(|file| Some((file.path.strip_prefix("pipelines/")?.strip_suffix(".toml")?, file)))
        };
        match names().find(|(known, _)| *known == name) {
            Some((_, file)) => Ok(file.source()),
            None => bail!("there is no stock pipeline `{name}`{}", suggestion(name, names().map(|(known, _)| known))),
        }
    }

    /// The rule files at a location: one, or all below a folder.
    pub(crate) fn patterns(&self, location: &Location) -> Result<Vec<File>, Error> {
        let wanted = match location {
            Location::Stock(wanted) => wanted.trim_end_matches('/'),
            Location::Disk(path) => {
                let paths = if path.is_dir() { files_below(path, "pat")? } else { vec![path.clone()] };
                return paths
                    .iter()
                    .map(|path| Ok(File { source: read(path)?, precompiled: None, stock: false }))
                    .collect();
            }
        };
        let paths = || self.0.iter().filter_map(|file| Some((file.path.strip_prefix("patterns/")?, file)));
        let below = |path: &str| path.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        let found = paths().filter(|(path, _)| below(path));
        let found: Vec<File> =
            found.map(|(_, it)| File { source: it.source(), precompiled: it.precompiled, stock: true }).collect();
        if found.is_empty() {
            let nearest = suggestion(wanted, paths().map(|(path, _)| path));
            bail!("`{wanted}` is neither beside the pipeline nor among the stock patterns{nearest}");
        }
        Ok(found)
    }
}

impl StockFile {
    fn source(&self) -> Source {
        Source { name: self.path.to_string(), text: self.text.clone() }
    }
}

impl Location {
    /// What a path means in a pipeline that lies in `folder`, or in a stock one.
    pub(crate) fn new(written: &str, folder: Option<&Path>) -> Location {
        folder
            .map(|folder| folder.join(written))
            .filter(|path| path.exists())
            .map_or_else(|| Location::Stock(written.into()), Location::Disk)
    }
}

/// Whether a path has an extension, in either letter case.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

pub(crate) fn read(path: &Path) -> Result<Source, Error> {
    let text = std::fs::read_to_string(path).map_err(|source| Error::Read { path: path.into(), source })?;
    Ok(Source { name: path.display().to_string(), text: text.into() })
}

/// The files with an extension at a path or below it, in order of their names.
pub fn files_below(folder: &Path, extension: &str) -> Result<Vec<PathBuf>, Error> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().collect::<Result<Vec<_>, _>>();
    let entries = entries.map_err(|error| Error::Read { path: folder.into(), source: error.into() })?;
    Ok(entries.into_iter().map(walkdir::DirEntry::into_path).filter(|path| has_extension(path, extension)).collect())
}
