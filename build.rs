//! Embeds the stock patterns and pipelines, with the patterns parsed ahead of time so that starting is quick.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;

use tenon_syntax::Source;

fn main() -> Result<(), Box<dyn Error>> {
    let (out, mut table) = (PathBuf::from(std::env::var("OUT_DIR")?), String::new());
    for (folder, extension) in [("patterns", "pat"), ("pipelines", "toml")] {
        println!("cargo::rerun-if-changed={folder}");
        for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
            let path = entry?.into_path();
            if path.extension().is_none_or(|it| it != extension) {
                continue;
            }
            let source = Source {
                name: path.to_string_lossy().replace('\\', "/"),
                text: std::fs::read_to_string(&path)?.into(),
            };
            let mut precompiled = "None".to_string();
            if extension == "pat" {
                let stored = out.join(source.name.replace('/', "-"));
                std::fs::write(&stored, tenon_syntax::precompile(&source).unwrap_or_else(|error| panic!("\n{error}")))?;
                precompiled = format!("Some(include_bytes!({stored:?}))");
            }
            let Source { name, text } = source;
            writeln!(
                table,
                "StockFile {{ path: Borrowed({name:?}), text: Borrowed({text:?}), precompiled: {precompiled} }},"
            )?;
        }
    }
    Ok(std::fs::write(out.join("stock.rs"), format!("[{table}]"))?)
}
