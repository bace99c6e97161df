//! What the command writes, and what it refuses to write over.

#![cfg(unix)]

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use tenon::{Model, Options, arrays};

use crate::onnx_builder::Graph;
use crate::support::{Folder, assert_contains, files_below, floats};

/// `m.onnx` and `m.tenon`, which have no inputs and give 2,000 times -1, and the files of their weights.
fn models() -> Folder {
    let folder = Folder::new();
    folder.write("weights", 1.0_f32.to_le_bytes().repeat(2000));
    folder.write("m.onnx", Graph::default().external("w", 2000, "weights", 0).node("y Neg w").model(13));
    folder.tenon("opt m.onnx --stop-after rewrite-onnx --output m.tenon").succeeds();
    folder
}

fn contents(folder: &Folder) -> Vec<(PathBuf, Vec<u8>)> {
    let files = files_below(folder.path("").to_str().unwrap(), "");
    files.into_iter().map(|file| (file.clone(), fs::read(file).unwrap())).collect()
}

fn shell(folder: &Folder, script: &str) -> std::process::Output {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_tenon")]).current_dir(folder.path("")).output().unwrap()
}

#[test]
fn the_extension_gives_the_format() {
    let (folder, y) = (models(), floats(&[2000], &[-1.0; 2000]));
    for output in ["m.onnx", "m.onnx", "OTHER.ONNX"] {
        folder.tenon(&format!("opt m.onnx --output {output}")).succeeds();
        assert_eq!(Model::load(folder.path(output), &Options::default()).unwrap().run(&[]).unwrap()[0], y);
    }
    folder.tenon("opt m.onnx --output m.clif").succeeds();
    assert_contains(&fs::read_to_string(folder.path("m.clif")).unwrap(), "; kernel 0");
    for output in ["y.npy", "y.pb", "y.1/"] {
        folder.tenon(&format!("run m.onnx --output {output}")).succeeds();
    }
    assert_eq!(arrays::read_npy(&folder.path("y.npy")).unwrap(), y);
    assert_eq!(fs::read(folder.path("y.pb")).unwrap(), fs::read(folder.path("y.1/output_0.pb")).unwrap());
    folder.tenon("run m.onnx --fetch y --fetch w --output two.npy").fails_with("holds one tensor, but there are 2");
    assert!(!folder.path("two.npy").exists());
}

#[test]
fn nothing_is_replaced_by_something_of_another_format() {
    let folder = models();
    fs::hard_link(folder.path("m.onnx"), folder.path("plain")).unwrap();
    symlink("m.onnx", folder.path("link.html")).unwrap();
    symlink("weights", folder.path("new.onnx.data")).unwrap();
    folder.write("rules", "");
    let before = contents(&folder);
    let cases = [
        ("opt m.onnx --emit ir --output m.onnx", "m.onnx is a file for ONNX, but this writes text IR"),
        ("opt m.onnx --emit onnx --output m.tenon", "for text IR, but this writes ONNX"),
        ("opt m.onnx --output y.npz", "for tensors"),
        ("opt m.onnx --output .", "is a folder"),
        ("report m.onnx --output m.onnx", "but this writes HTML"),
        ("report m.onnx --output link.html", "for ONNX"),
        ("run m.onnx --output m.onnx", "tensors go to"),
        ("run m.onnx --output y.csv", "tensors go to"),
        ("run m.onnx --output weights", "tensors go to"),
        ("opt m.onnx --output plain", "plain holds the model"),
        ("report plain --output plain", "plain holds the model"),
        ("opt m.onnx --emit onnx --output weights", "weights holds the model's weights"),
        ("opt m.onnx --output new.onnx", "new.onnx.data holds the model's weights"),
        ("run m.tenon --output m.tenon.safetensors", "holds the model's weights"),
        ("opt m.onnx --patterns rules --output rules", "rules holds rules"),
    ];
    for (command, cause) in cases {
        let outcome = folder.tenon(command);
        assert_contains(&outcome.text, cause);
        assert!(outcome.status == Some(2) && contents(&folder) == before, "{command}");
    }
}

#[test]
fn a_file_keeps_its_mode_and_its_links() {
    let folder = models();
    for (name, old) in [("private", ""), ("short", "old"), ("long", &"old".repeat(1000))] {
        fs::set_permissions(folder.write(name, old), Permissions::from_mode(0o640)).unwrap();
    }
    let links = [("soft", "private"), ("dangling", "new"), ("short-too", "short"), ("long-too", "long")];
    let expected = folder.tenon("opt m.onnx").succeeds();
    for (number, (link, file)) in links.into_iter().enumerate() {
        let is_soft = number < 2;
        if is_soft { symlink(file, folder.path(link)) } else { fs::hard_link(folder.path(file), folder.path(link)) }
            .unwrap();
        folder.tenon(&format!("opt m.onnx --output {link}")).succeeds();
        assert_eq!(fs::read_to_string(folder.path(file)).unwrap(), expected);
        assert_eq!(folder.path(link).is_symlink(), is_soft);
        assert!(file == "new" || folder.path(file).metadata().unwrap().permissions().mode() & 0o777 == 0o640);
    }
}

#[test]
fn pipes_and_descriptors_are_written_into() {
    let folder = models();
    let script = "mkfifo pipe && { cat pipe > piped.npz & \"$0\" run m.onnx --output pipe; wait; }
        \"$0\" opt m.onnx --emit onnx --output /dev/stdout | cat > whole.onnx
        { echo before; \"$0\" opt m.onnx --output /dev/stdout; echo after; } > log";
    assert_eq!(shell(&folder, script).stderr, b"");
    assert!(folder.path("pipe").metadata().unwrap().file_type().is_fifo());
    let whole = Model::from_bytes(fs::read(folder.path("whole.onnx")).unwrap(), &Options::default()).unwrap();
    assert_eq!(whole.run(&[]).unwrap()[0], arrays::read(&folder.path("piped.npz")).unwrap()[0].1);
    let text = folder.tenon("opt m.onnx").succeeds();
    assert_eq!(fs::read_to_string(folder.path("log")).unwrap(), format!("before\n{text}after\n"));
    assert!(!folder.path("log.safetensors").exists());
}

#[test]
fn a_folder_keeps_no_stale_output() {
    let folder = models();
    for name in ["output_1.pb", "output_7.pb", "input_1.pb", "output_notes.pb"] {
        folder.write(format!("out/{name}"), "");
    }
    folder.tenon("run m.tenon --output out").succeeds();
    let left = ["input_1.pb", "output_0.pb", "output_notes.pb"].map(|name| folder.path("out").join(name));
    assert_eq!(files_below(folder.path("out").to_str().unwrap(), ""), left);
}

#[test]
fn a_full_disk_leaves_everything_as_it_was() {
    let folder = models();
    File::create(folder.path("old.npz")).unwrap();
    fs::hard_link(folder.write("twice.npz", "old"), folder.path("second name")).unwrap();
    let before = contents(&folder);
    for output in ["old.npz", "twice.npz", "new/folder"] {
        let outcome = shell(&folder, &format!("trap '' XFSZ; ulimit -f 2; \"$0\" run m.onnx --output {output}"));
        assert_contains(&String::from_utf8_lossy(&outcome.stderr), "too large");
        assert!(contents(&folder) == before && !folder.path("new").exists(), "{output}");
    }
}
