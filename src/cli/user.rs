//! `postino user`: what the configuration file needs for a `[[user]]`.
//!
//! A password comes from standard input only, so that it stays out of `ps` and the shell's history.

use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;

use clap::Subcommand;

use super::{Exit, operator};
use crate::auth::{PASSWORD_BYTES_MAX, hash_password};

/// List users, or prepare them for the configuration file
#[derive(Debug, Subcommand)]
pub enum UserCommand {
    /// Read a password from standard input and print its password_hash
    Hash,
    /// List the running broker's users and their rights
    List(operator::Options),
}

impl UserCommand {
    pub fn run(self) -> Exit {
        if let Self::List(options) = self {
            return operator::list_users(&options);
        }
        let password = if io::stdin().is_terminal() { ask() } else { read(io::stdin()) };
        let password = password.map_err(|cause| format!("cannot read the password: {cause}"))?;
        writeln!(io::stdout(), "{}", hash_password(&password)?)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn ask() -> io::Result<Vec<u8>> {
    let password = rpassword::prompt_password("Password: ")?;
    if !password.is_empty() && rpassword::prompt_password("Again: ")? != password {
        return Err(io::Error::other("the two entries differ"));
    }
    Ok(password.into_bytes())
}

/// All of `input`, less a byte order mark and one line ending. Endless input comes back too long.
fn read(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(2 * PASSWORD_BYTES_MAX as u64).read_to_end(&mut bytes)?;
    let line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    Ok(line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line).to_vec())
}
