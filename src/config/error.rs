//! Why a configuration was refused, and where.
//!
//! A message never quotes the file's line or a value of the wrong type: either may be a password.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use crate::amqp::printable;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}line {line}: {message}", file_prefix(path.as_deref()))]
    Invalid { path: Option<PathBuf>, line: usize, message: String },
    #[error("cannot learn which CPUs this process may use: {0}")]
    UnknownCpus(io::Error),
    #[error("{wanted} cores were asked for, but this process may use {available}; lower --cores")]
    TooManyCores { wanted: usize, available: usize },
    #[error("this process may not use CPU {cpu}; choose --cpus among {allowed:?}")]
    ForbiddenCpu { cpu: usize, allowed: Vec<usize> },
    #[error(
        "a disk limit of {} is less than 3 segments for each of {cores} cores; raise --disk-limit \
         to {} ({needed} bytes), or lower --segment-size or --cores",
        ByteSize(*limit), ByteSize(*needed)
    )]
    DiskLimitTooLow { limit: u64, needed: u64, cores: usize },
    #[error(
        "anyone who can reach {0} could send and receive; add a [[user]] to the --config file, \
         listen on 127.0.0.1, or pass --allow-anonymous"
    )]
    OpenListener(SocketAddr),
    #[error(
        "anyone who can reach {0} could administer the broker; add a [[user]] with admin = true \
         to the --config file, or keep --admin-listen on 127.0.0.1"
    )]
    OpenAdmin(SocketAddr),
}

fn file_prefix(path: Option<&Path>) -> String {
    path.map(|path| format!("{}, ", path.display())).unwrap_or_default()
}

/// A fault at a byte offset of the file, whose line is counted only if it is reported.
pub(super) struct Fault {
    offset: usize,
    message: String,
}

impl Fault {
    pub fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }

    pub fn of_toml(error: &toml::de::Error, text: &str) -> Self {
        let offset = error.span().map_or(0, |span| span.start);
        let message = reword(error.message());
        match text.get(..offset).and_then(key_before) {
            Some(key) => Self::new(offset, format!("`{key}`: {message}")),
            None => Self::new(offset, message),
        }
    }

    pub fn locate(self, path: Option<&Path>, file: &[u8]) -> ConfigError {
        let line = 1 + file.iter().take(self.offset).filter(|&&byte| byte == b'\n').count();
        let message = printable(&self.message);
        ConfigError::Invalid { path: path.map(Path::to_owned), line, message }
    }
}

/// Puts serde's messages in the file's terms, less the value that they quote.
fn reword(message: &str) -> String {
    let quotes_value = ["invalid type", "invalid value", "unknown variant"]
        .iter()
        .any(|start| message.starts_with(start));
    match message.rsplit_once(", expected ") {
        Some((_, expected)) if quotes_value => {
            let expected = match expected {
                "u32" => "a whole number from 0 to 4294967295",
                "u64" | "usize" => "a whole number, 0 or more",
                "a nonzero usize" => "a whole number, 1 or more",
                "a boolean" => "true or false",
                "a string" | "path string" => "text in quotes",
                "a sequence" => "a list in [brackets], or a table under a [[double]] header",
                other => other,
            };
            format!("expected {expected}")
        }
        _ if message.starts_with("unknown field") || message.starts_with("missing field") => {
            message.replacen("field", "key", 1)
        }
        _ => message.to_owned(),
    }
}

/// The key whose value starts where `text` ends.
fn key_before(text: &str) -> Option<&str> {
    let text = text.trim_end_matches([' ', '\t']).strip_suffix('=')?;
    let key = text.trim_end_matches([' ', '\t']).rsplit([' ', '\t', '\n', '{', ',']).next()?;
    let is_bare = key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    (is_bare && !key.is_empty()).then_some(key)
}
