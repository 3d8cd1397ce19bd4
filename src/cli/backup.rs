//! `postino backup`: a consistent copy of the data directory.

use std::path::PathBuf;

use clap::Args;

use super::Exit;
use super::check::Options;
use crate::maintain;

/// Copy the whole broker as it is at one instant, and verify the copy; the broker may be running
#[derive(Debug, Args)]
#[command(after_help = "The copy is a data directory: to restore it, start a broker on it.\n\
                        Exit code: 0 if the copy is healthy, 3 if it is made and has damage, 1 if it is not made.")]
pub struct Backup {
    #[command(flatten)]
    options: Options,

    /// A new or empty directory
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

impl Backup {
    pub fn run(self) -> Exit {
        let (dir, rules) = self.options.resolve()?;
        let report = maintain::backup(&dir, &self.to, rules)?;
        let state = if report.faults.is_empty() { "healthy" } else { "damaged" };
        self.options.print(&report, &format!("copied to {}, which is {state}", self.to.display()))
    }
}
