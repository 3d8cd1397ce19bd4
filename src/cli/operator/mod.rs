//! The operator's commands, which work through the admin API.
//!
//! Each prints a table for people or, with `--json`, the API's answer. What went wrong decides the
//! exit code, so that a script can tell a missing queue from a broker that is down.

mod api;
mod backlog;
mod connection;
mod destination;
mod listing;
mod print;
mod route;
mod status;
mod subscription;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Subcommand};

use self::api::Api;
pub(super) use self::api::Options;
use super::Exit;

#[derive(Subcommand)]
pub(super) enum Operator {
    /// Show the broker's totals, cores, disk and memory
    Status(Options),
    /// List, inspect and repair queues
    Queue(Group<destination::QueueCommand>),
    /// List, create, pause and delete topics
    Topic(Group<destination::Command>),
    /// List, inspect and repair subscriptions to topics
    Subscription(Group<subscription::Command>),
    /// List and close clients' connections
    Connection(Group<connection::Command>),
    /// List, change and test content-based routes
    Route(Group<route::Command>),
    /// Show what the bridges are doing
    Bridge(Group<status::BridgeCommand>),
    /// Print a script that makes a shell complete postino's commands
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
pub(super) struct Group<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    options: Options,
}

impl Operator {
    pub fn run(self) -> Exit {
        match self {
            Self::Status(options) => with_api(&options, status::show),
            Self::Queue(it) => with_api(&it.options, |api| it.command.run(api)),
            Self::Topic(it) => {
                with_api(&it.options, |api| it.command.run(api, crate::config::Kind::Topic))
            }
            Self::Subscription(it) => with_api(&it.options, |api| it.command.run(api)),
            Self::Connection(it) => with_api(&it.options, |api| it.command.run(api)),
            Self::Route(it) => with_api(&it.options, |api| it.command.run(api)),
            Self::Bridge(it) => with_api(&it.options, status::bridges),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut super::Cli::command(), "postino", &mut script);
                io::stdout().write_all(&script)?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

/// `postino user list`.
pub(super) fn list_users(options: &Options) -> Exit {
    with_api(options, status::users)
}

fn with_api(options: &Options, command: impl FnOnce(&Api) -> Outcome) -> Exit {
    Ok(match Api::new(options).and_then(|api| command(&api)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure(code, cause)) => {
            let _ = writeln!(io::stderr(), "postino: {}", print::printable(&cause));
            ExitCode::from(code as u8)
        }
    })
}

type Outcome<T = ()> = Result<T, Failure>;

struct Failure(Code, String);

#[derive(Clone, Copy)]
enum Code {
    Other = 1,
    /// As for clap's own errors.
    Usage = 2,
    NotFound = 3,
    Unreachable = 4,
    Denied = 5,
    /// A job left messages that it was asked to take.
    Incomplete = 6,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(Code::Other, error.to_string())
    }
}

#[derive(clap::Args)]
pub(super) struct Consent {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Goes on only if the operator agrees to `action`, which starts with a verb.
    fn ask(&self, action: &str) -> Outcome {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            let cause =
                format!("this would {action}; there is no terminal to ask on, so pass --yes");
            return Err(Failure(Code::Usage, cause));
        }
        write!(io::stderr(), "Really {}? [y/N] ", print::printable(action))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure(Code::Other, "nothing was changed".into())),
        }
    }
}
