//! Writing files whole or not at all.

use std::borrow::Cow::Borrowed;
use std::io::Write;
use std::path::{Path, PathBuf};

use tenon_ir::Program;
use tenon_pipeline::{Stock, StockFile};

use crate::error::in_file;
use crate::{Options, Result, arrays};

static STOCK: &[StockFile] = &include!(concat!(env!("OUT_DIR"), "/stock.rs"));

/// The extension of the text IR.
pub(crate) const TEXT_EXTENSION: &str = "tenon";

/// The stock pipelines and rule files, or those that the options put in their place.
pub(crate) fn stock(options: &Options) -> Result<Stock> {
    Ok(options.stock.as_deref().map_or(Ok(Stock(Borrowed(STOCK))), Stock::read)?)
}

/// Where the weights of some text IR are kept.
pub(crate) fn weights_path(text: &Path) -> PathBuf {
    text.with_added_extension("safetensors")
}

/// Saves a program as text, and its large constants beside it. Either may replace a file that the program came from.
pub fn save_program(path: &Path, program: &Program) -> Result<()> {
    let printed = tenon_ir::print(program);
    let mut files =
        if printed.weights.is_empty() { Vec::new() } else { arrays::encode(&weights_path(path), &printed.weights)? };
    files.push((path.into(), printed.text.into_bytes()));
    write_files(&files)
}

/// Writes the stock `patterns/` and `pipelines/` into a folder, unless that would replace a file with another.
pub fn write_stock(folder: &Path) -> Result<()> {
    let files: Vec<_> = STOCK.iter().map(|file| (folder.join(&*file.path), file.text.as_bytes().to_vec())).collect();
    match files.iter().find(|(path, text)| path.exists() && std::fs::read(path).ok().as_ref() != Some(text)) {
        Some((path, _)) => Err(in_file(path)("this differs from the stock file, so nothing was written")),
        None => write_files(&files),
    }
}

/// Writes every file under a temporary name, and renames them only when all are complete.
pub fn write_files(files: &[(PathBuf, Vec<u8>)]) -> Result<()> {
    let stage = |path: &Path, bytes: &[u8]| {
        let folder = Path::new(".").join(path).with_file_name("");
        std::fs::create_dir_all(&folder)?;
        // Made as any other file is, so that it gets the usual permissions.
        let mut file = tempfile::Builder::new().make_in(folder, |name| std::fs::File::create_new(name))?;
        file.write_all(bytes).map(|()| file)
    };
    let staged =
        files.iter().map(|(path, bytes)| stage(path, bytes).map_err(in_file(path))).collect::<Result<Vec<_>>>()?;
    staged.into_iter().zip(files).try_for_each(|(file, (path, _))| file.persist(path).map(drop).map_err(in_file(path)))
}
