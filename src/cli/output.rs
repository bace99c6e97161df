//! What `--output` may name. Each check comes before any work, and before anything is written.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use tenon_pipeline::has_extension;

use super::arguments::Emit;
use super::{Misuse, Outcome};
use crate::files::{TEXT_EXTENSION, weights_path};
use crate::writing::{destination, is_same_file, is_stream};
use crate::{Options, arrays, export};

const ONNX: &str = "ONNX";
const IR: &str = "text IR";
const CLIF: &str = "Cranelift IR";
const WGSL: &str = "WGSL";
const HTML: &str = "HTML";
const TENSORS: &str = "tensors";

/// What a file with each extension holds. Any other extension says nothing.
const EXTENSIONS: [(&str, &str); 15] = [
    ("onnx", ONNX),
    (TEXT_EXTENSION, IR),
    ("clif", CLIF),
    ("wgsl", WGSL),
    ("html", HTML),
    ("htm", HTML),
    ("npy", TENSORS),
    ("npz", TENSORS),
    ("safetensors", TENSORS),
    ("data", "external data"),
    ("onnx_data", "external data"),
    ("pat", "rules"),
    ("toml", "a pipeline"),
    ("golden", "a golden test"),
    ("json", "JSON"),
];

/// The files that a command reads its model and its rules from.
pub struct Sources<'a> {
    pub model: &'a Path,
    pub options: &'a Options,
}

impl Sources<'_> {
    /// Checks the output of `opt`, and says what to emit.
    pub fn check_program(&self, output: Option<&Path>, asked: Option<Emit>) -> Outcome<Emit> {
        let Some(output) = output else { return Ok(asked.unwrap_or(Emit::Ir)) };
        let named = claims(output).next().and_then(|it| Emit::value_variants().iter().find(|emit| emit.format() == it));
        let emit = asked.or(named.copied()).unwrap_or(Emit::Ir);
        let companion = match emit {
            Emit::Onnx => Some(export::data_path(output)),
            Emit::Ir => Some(weights_path(output)),
            _ => None,
        };
        self.check_file(output, emit.format(), companion).map(|()| emit)
    }

    /// Checks the output of `report`.
    pub fn check_page(&self, output: &Path) -> Outcome {
        self.check_file(output, HTML, None)
    }

    /// Checks the output of `run`.
    pub fn check_tensors(&self, output: &Path) -> Outcome {
        match arrays::Format::of(output).map_err(|error| Misuse(error.to_string()))? {
            arrays::Format::Folder => self.spare(&Vec::from_iter(arrays::outputs_in(output).map(|(_, file)| file))),
            _ => self.check_file(output, TENSORS, None),
        }
    }

    fn check_file(&self, output: &Path, format: &str, companion: Option<PathBuf>) -> Outcome {
        let name = output.display();
        if let Some(claim) = claims(output).find(|claim| *claim != format) {
            return Err(Misuse(format!("{name} is a file for {claim}, but this writes {format}")).into());
        }
        if output.is_dir() {
            return Err(Misuse(format!("{name} is a folder, but this writes a file of {format}")).into());
        }
        let own = if self.is_text() { IR } else { ONNX };
        if is_stream(output) || (format == own && is_same_file(output, self.model)) {
            return Ok(());
        }
        self.spare(&Vec::from_iter([output.into()].into_iter().chain(companion)))
    }

    /// Checks that no source is among some files.
    fn spare(&self, written: &[PathBuf]) -> Outcome {
        if !written.iter().any(|file| file.exists()) {
            return Ok(());
        }
        // A model that cannot be read is reported when it is loaded.
        let weights = match self.is_text() {
            true => vec![weights_path(self.model)],
            false if self.model.is_file() => tenon_onnx::data_files(self.model).unwrap_or_default(),
            false => Vec::new(),
        };
        let sources = [
            (&[self.model.into()][..], "the model"),
            (&weights, "the model's weights"),
            (&self.options.patterns, "rules"),
        ];
        for (files, contents) in sources {
            if let Some(file) = written.iter().find(|file| files.iter().any(|source| is_same_file(file, source))) {
                return Err(Misuse(format!("{} holds {contents}, and would be replaced", file.display())).into());
            }
        }
        Ok(())
    }

    fn is_text(&self) -> bool {
        has_extension(self.model, TEXT_EXTENSION)
    }
}

impl Emit {
    fn format(self) -> &'static str {
        match self {
            Emit::Ir => IR,
            Emit::Onnx => ONNX,
            Emit::Clif => CLIF,
            #[cfg(feature = "gpu")]
            Emit::Wgsl => WGSL,
        }
    }
}

/// What a path's extension says that it holds, and what that of the file it links to says.
fn claims(path: &Path) -> impl Iterator<Item = &'static str> {
    let claim = |path: &Path| EXTENSIONS.iter().find(|(known, _)| has_extension(path, known)).map(|(_, it)| *it);
    claim(path).into_iter().chain(claim(&destination(path)).filter(|_| !is_stream(path)))
}

/// Says that a file was written, unless the words might end up in it.
pub fn announce(path: &Path, detail: &str, out: &mut impl Write) -> Outcome {
    if !is_stream(path) {
        writeln!(out, "wrote {}{detail}", path.display())?;
    }
    Ok(())
}
