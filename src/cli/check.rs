//! `postino check`, and what it shares with `salvage` and `backup`: the options and the report.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;

use super::Exit;
use crate::broker::Rules;
use crate::config::{Config, ServeArgs};
use crate::maintain::{self, Affected, Fate, Report};
use crate::route::Routes;

/// 1 is for a command that could not do its work, and 2 for bad usage.
const DAMAGE_FOUND: u8 = 3;
/// The text has this many of each list. The JSON has all.
const BACKLOGS_SHOWN: usize = 50;
const RANGES_SHOWN: usize = 20;

/// Verify a data directory without changing it; the broker may be running
#[derive(Debug, Args)]
#[command(
    after_help = "Exit code: 0 if it is healthy, 3 if it is damaged, 1 if it cannot be read."
)]
pub struct Check {
    #[command(flatten)]
    options: Options,
}

impl Check {
    pub fn run(self) -> Exit {
        let (dir, rules) = self.options.resolve()?;
        let report = maintain::check(&dir, rules)?;
        let verdict = match report.faults.is_empty() {
            true => "is healthy",
            false => "is damaged; `postino salvage` saves what is intact",
        };
        self.options.print(&report, &format!("{} {verdict}", dir.display()))
    }
}

#[derive(Debug, Args)]
pub(super) struct Options {
    /// The data directory [default: that of --config, or ./postino-data]
    #[arg(long, env = "POSTINO_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The broker's configuration, for its data_dir, duplicate_window and last_value_key
    #[arg(long, env = "POSTINO_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    pub fn resolve(&self) -> Result<(PathBuf, Rules), Box<dyn std::error::Error>> {
        let config = self.config.as_ref().map(Config::load).transpose()?.unwrap_or_default();
        // With --data-dir, it does not matter whether this machine could serve with that file.
        let dir = self.data_dir.clone().map_or_else(|| self.configured_dir(), Ok)?;
        let rules = Rules { routes: Arc::new(Routes::new(&[])?), config: Arc::new(config) };
        Ok((dir, rules))
    }

    fn configured_dir(&self) -> Result<PathBuf, String> {
        let mut serve = ServeArgs::default();
        serve.config = self.config.clone();
        let (settings, _) =
            serve.resolve().map_err(|error| format!("{error}; or pass --data-dir"))?;
        Ok(settings.data_dir)
    }

    pub fn print(&self, report: &Report, conclusion: &str) -> Exit {
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer(&mut out, report)?;
            writeln!(out)?;
        } else {
            write_text(&mut out, report)?;
            writeln!(out, "{conclusion}")?;
        }
        out.flush()?;
        Ok(if report.faults.is_empty() { ExitCode::SUCCESS } else { DAMAGE_FOUND.into() })
    }
}

fn write_text(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let Report { logs, segments, records, backlogs, faults, notes } = report;
    let messages: u64 = backlogs.iter().map(|backlog| backlog.messages).sum();
    writeln!(
        out,
        "{logs} log(s), {segments} segment(s), {records} intact record(s); {messages} message(s) in {} queue(s) and subscription(s)",
        backlogs.len()
    )?;
    let mut in_use = backlogs.iter().filter(|backlog| backlog.messages + backlog.lost > 0);
    for backlog in in_use.by_ref().take(BACKLOGS_SHOWN) {
        write!(out, "{:>12}  {}", backlog.messages, backlog.destination.escape_debug())?;
        if let Some(name) = &backlog.subscription {
            write!(out, ", subscription {name:?}")?;
        }
        writeln!(
            out,
            "{}",
            if backlog.lost > 0 { format!(" ({} more lost)", backlog.lost) } else { "".into() }
        )?;
    }
    if let more @ 1.. = in_use.count() {
        writeln!(out, "{:>12}  and {more} more; --json lists all", "")?;
    }
    for fault in faults {
        writeln!(
            out,
            "fault: {} at offset {}: {}",
            fault.file.display(),
            fault.offset,
            fault.what
        )?;
        fault.messages.iter().try_for_each(|affected| write_affected(out, affected))?;
    }
    notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))
}

fn write_affected(out: &mut impl Write, affected: &Affected) -> io::Result<()> {
    let Affected { destination, fate, count, seqs } = affected;
    let fate = match fate {
        Fate::Lost => "lost",
        Fate::LostIfPersistent => "lost, if they were persistent",
        Fate::Recoverable => "out of the broker's reach, which salvage saves",
    };
    let shown = seqs.iter().take(RANGES_SHOWN).map(|seqs| match seqs.end - seqs.start {
        1 => seqs.start.to_string(),
        _ => format!("{}-{}", seqs.start, seqs.end - 1),
    });
    let more = (seqs.len() > RANGES_SHOWN).then(|| "...".into());
    let numbers = shown.chain(more).collect::<Vec<_>>().join(", ");
    writeln!(out, "  {}: {count} message(s) {fate}: number {numbers}", destination.escape_debug())
}
