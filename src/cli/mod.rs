//! The commands of the `postino` program. Each parses, calls and prints.

mod backup;
mod check;
mod connect;
mod operator;
mod property;
mod receive;
mod salvage;
mod send;
mod serve;
mod user;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use property::Property;

/// How a command ends. An error is printed, and gives exit code 1.
type Exit = Result<ExitCode, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(name = "postino", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(crate::config::ServeArgs),
    Send(send::Send),
    Receive(receive::Receive),
    Browse(receive::Browse),
    Check(check::Check),
    Salvage(salvage::Salvage),
    Backup(backup::Backup),
    #[command(flatten)]
    Operator(operator::Operator),
    #[command(subcommand)]
    User(user::UserCommand),
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let exit = match Cli::parse().command {
        Command::Serve(args) => serve::run(&args),
        Command::Send(send) => send.run(),
        Command::Receive(receive) => receive.run(),
        Command::Browse(browse) => browse.run(),
        Command::Check(check) => check.run(),
        Command::Salvage(salvage) => salvage.run(),
        Command::Backup(backup) => backup.run(),
        Command::Operator(operator) => operator.run(),
        Command::User(user) => user.run(),
    };
    exit.unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "postino: {error}");
        ExitCode::FAILURE
    })
}
