//! `postino salvage`: a new data directory from what is intact in a damaged one.

use std::path::PathBuf;

use clap::Args;

use super::Exit;
use super::check::Options;
use crate::maintain;

/// Build a new data directory from all that is intact in a damaged one, which is left as it is
#[derive(Debug, Args)]
#[command(after_help = "Exit code: 0 if nothing was damaged, 3 if the new directory is built and \
                        the report names damage, 1 if it is not built.")]
pub struct Salvage {
    #[command(flatten)]
    options: Options,

    /// A new or empty directory [default: the data directory's name with .salvaged after it]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

impl Salvage {
    pub fn run(self) -> Exit {
        let (dir, rules) = self.options.resolve()?;
        let to = self.to.unwrap_or_else(|| {
            let mut name = dir.canonicalize().unwrap_or(dir.clone()).into_os_string();
            name.push(".salvaged");
            name.into()
        });
        let report = maintain::salvage(&dir, &to, rules)?;
        let conclusion =
            format!("saved in {}; start the broker with that as --data-dir", to.display());
        self.options.print(&report, &conclusion)
    }
}
