//! Writes files whole or not at all, and changes nothing about them but their contents.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::Result;
use crate::error::in_file;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A file whose writing can still be called off, and is unlikely to fail if it is not.
enum Staged {
    /// A complete file, and the name that it will take.
    Beside(NamedTempFile, PathBuf),
    InPlace(Overwrite),
    /// A pipe or a device, which has been sent nothing yet.
    Stream(File),
}

/// A file that no other can stand in for, as when it has a second name. What lies beyond its old end is written first,
/// which is when a full disk shows.
struct Overwrite {
    file: File,
    /// It is cut to this length when this is dropped.
    length: u64,
}

/// Folders that were made, outermost first. They go again if they have stayed empty.
#[derive(Default)]
struct NewFolders(Vec<PathBuf>);

/// Writes some files, and makes their folders. None changes until there has been room for all.
///
/// A file keeps its mode, its owner and its links. A pipe or a device is written into.
pub fn write_files(files: &[(PathBuf, Vec<u8>)]) -> Result<()> {
    let mut folders = NewFolders::default();
    let mut staged = Vec::new();
    for (path, bytes) in files {
        staged.push((Staged::new(path, bytes, &mut folders).map_err(in_file(path))?, path, bytes));
    }
    staged.sort_by_key(|(file, ..)| !matches!(file, Staged::Stream(_)));
    staged.into_iter().try_for_each(|(file, path, bytes)| file.commit(bytes).map_err(in_file(path)))
}

/// Whether a path names a pipe, a device or one of the process's descriptors, beside which no other file belongs.
pub(crate) fn is_stream(path: &Path) -> bool {
    let is_descriptor = |link: PathBuf| {
        let folder = folder_of(&link).canonicalize().unwrap_or_default();
        folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd"))
    };
    path.metadata().is_ok_and(|it| !it.is_dir() && (!it.is_file() || links(path).any(is_descriptor)))
}

/// Whether two paths name one file. Neither is opened, since opening a pipe may wait.
pub(crate) fn is_same_file(a: &Path, b: &Path) -> bool {
    #[cfg(unix)]
    let identity = |path: &Path| {
        use std::os::unix::fs::MetadataExt;
        path.metadata().ok().map(|it| (it.dev(), it.ino()))
    };
    #[cfg(not(unix))]
    let identity = |path: &Path| path.canonicalize().ok();
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// Where a path's symbolic links lead, whether or not there is a file yet.
pub(crate) fn destination(path: &Path) -> PathBuf {
    links(path).last().unwrap_or_default()
}

/// The path, and each that it leads to.
fn links(path: &Path) -> impl Iterator<Item = PathBuf> {
    let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(path.into()), next).take(MAX_LINKS + 1)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

impl Staged {
    fn new(path: &Path, bytes: &[u8], folders: &mut NewFolders) -> io::Result<Staged> {
        if is_stream(path) {
            return open_stream(path).map(Staged::Stream);
        }
        let target = destination(path);
        // Renaming would replace even a file that may not be written.
        let mut new = match File::options().write(true).open(path) {
            Ok(old) => match stand_in(&target, &old.metadata()?) {
                Some(new) => new,
                None => return Overwrite::new(old, bytes).map(Staged::InPlace),
            },
            Err(error) if error.kind() == ErrorKind::NotFound => {
                folders.make(folder_of(&target))?;
                beside(&target)?
            }
            Err(error) => return Err(error),
        };
        new.as_file_mut().write_all(bytes).map(|()| Staged::Beside(new, target))
    }

    fn commit(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Staged::Beside(new, target) => Ok(new.persist(target).map(drop)?),
            Staged::InPlace(file) => file.finish(bytes),
            Staged::Stream(mut stream) => stream.write_all(bytes),
        }
    }
}

/// An empty file in the same folder. It is made as any other is, so that it gets the usual permissions.
fn beside(target: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().make_in(folder_of(target), |name| File::create_new(name))
}

/// An empty file that nobody could tell from an old one once it has that one's name, if there can be such a file.
fn stand_in(target: &Path, old: &Metadata) -> Option<NamedTempFile> {
    let new = beside(target).ok()?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};

        // A file that is mounted, as into a container, cannot be renamed over.
        if old.nlink() > 1 || old.dev() != new.as_file().metadata().ok()?.dev() {
            return None;
        }
        fchown(new.as_file(), Some(old.uid()), Some(old.gid())).ok()?;
    }
    new.as_file().set_permissions(old.permissions()).ok().map(|()| new)
}

fn open_stream(path: &Path) -> io::Result<File> {
    // Opening it again would not move the position that the shell shares, and is not allowed for a socket.
    #[cfg(unix)]
    if is_same_file(path, Path::new("/dev/stdout")) {
        return std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned().map(File::from);
    }
    File::options().append(true).open(path)
}

impl Overwrite {
    fn new(file: File, bytes: &[u8]) -> io::Result<Overwrite> {
        let mut this = Overwrite { length: file.metadata()?.len(), file };
        this.file.seek(SeekFrom::End(0))?;
        this.file.write_all(bytes.get(this.length as usize..).unwrap_or_default()).map(|()| this)
    }

    fn finish(mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.rewind()?;
        self.file.write_all(&bytes[..bytes.len().min(self.length as usize)])?;
        self.length = bytes.len() as u64;
        self.file.set_len(self.length)
    }
}

impl Drop for Overwrite {
    fn drop(&mut self) {
        _ = self.file.set_len(self.length);
    }
}

impl NewFolders {
    fn make(&mut self, folder: &Path) -> io::Result<()> {
        let missing = Vec::from_iter(folder.ancestors().take_while(|it| !it.exists()));
        self.0.extend(missing.into_iter().rev().map(PathBuf::from));
        fs::create_dir_all(folder)
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
    }
}
