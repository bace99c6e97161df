//! The stock files, and programs as files.

use std::borrow::Cow::Borrowed;
use std::path::{Path, PathBuf};

use tenon_ir::Program;
use tenon_pipeline::{Stock, StockFile};

use crate::error::in_file;
use crate::writing::{destination, is_stream, write_files};
use crate::{Options, Result, arrays};

static STOCK: &[StockFile] = &include!(concat!(env!("OUT_DIR"), "/stock.rs"));

/// The extension of the text IR.
pub(crate) const TEXT_EXTENSION: &str = "tenon";

/// The stock pipelines and rule files, or those that the options put in their place.
pub(crate) fn stock(options: &Options) -> Result<Stock> {
    Ok(options.stock.as_deref().map_or(Ok(Stock(Borrowed(STOCK))), Stock::read)?)
}

/// Where the weights of some text IR are kept: beside it, or else beside the file that it links to.
pub(crate) fn weights_path(text: &Path) -> PathBuf {
    let [near, far] = [text, &destination(text)].map(|path| path.with_added_extension("safetensors"));
    if near.exists() { near } else { far }
}

/// Saves a program as text, and its large constants beside it. Either may replace a file that the program came from.
/// A pipe or a device gets only the text.
pub fn save_program(path: &Path, program: &Program) -> Result<()> {
    let printed = tenon_ir::print(program);
    let mut files = if printed.weights.is_empty() || is_stream(path) {
        Vec::new()
    } else {
        arrays::encode(&weights_path(path), &printed.weights)?
    };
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
