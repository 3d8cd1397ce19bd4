//! A data directory being made. It gets its `meta.toml` last, so no broker opens half of one.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Error;
use crate::log::{LOCK, META};

/// Marks a directory that is not complete.
pub const UNFINISHED: &str = "unfinished";

pub struct Target(PathBuf);

impl Target {
    /// Makes the directory, or takes an empty one.
    pub fn create(path: &Path, source: &Path) -> Result<Self, Error> {
        let failed = |source| Error::Write { dir: path.into(), source };
        let absolute = std::path::absolute(path).map_err(failed)?;
        let existing = absolute.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
        if existing
            .zip(source.canonicalize().ok())
            .is_some_and(|(path, source)| path.starts_with(source))
        {
            return Err(Error::Inside(path.into()));
        }
        make_directory(path).map_err(failed)?;
        for entry in fs::read_dir(path).map_err(failed)? {
            if entry.map_err(failed)?.file_name() != "lost+found" {
                return Err(Error::NotEmpty(path.into()));
            }
        }
        Ok(Self(path.into()))
    }

    /// Runs `fill`, which ends with [`Self::finish`].
    pub fn write(&self, fill: impl FnOnce() -> io::Result<()>) -> Result<(), Error> {
        let marked = write_file(&self.0.join(UNFINISHED), b"");
        marked.and_then(|()| fill()).map_err(|source| Error::Write { dir: self.0.clone(), source })
    }

    /// Takes out the `meta.toml` that is there, for [`Self::finish`] to put back.
    pub fn withdraw_meta(&self) -> io::Result<Vec<u8>> {
        let meta = fs::read(self.0.join(META))?;
        fs::remove_file(self.0.join(META))?;
        File::open(&self.0)?.sync_all().map(|()| meta)
    }

    pub fn finish(&self, loose_files: &[(OsString, Vec<u8>)], meta: &[u8]) -> io::Result<()> {
        for (name, contents) in loose_files {
            write_file(&self.0.join(name), contents)?;
        }
        write_file(&self.0.join(UNFINISHED), meta)?;
        File::open(&self.0)?.sync_all()?;
        fs::rename(self.0.join(UNFINISHED), self.0.join(META))?;
        File::open(&self.0)?.sync_all()?;
        File::open(self.0.join(".."))?.sync_all()
    }
}

/// The files that the broker keeps beside its logs, such as its routes. It replaces each one whole.
pub fn loose_files(dir: &Path) -> io::Result<Vec<(OsString, Vec<u8>)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        let passing = path.extension().is_some_and(|extension| extension == "new");
        if name != LOCK && name != META && !passing && path.is_file() {
            files.push((name, fs::read(path)?));
        }
    }
    Ok(files)
}

pub fn make_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn write_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(contents)?;
    file.sync_all()
}
