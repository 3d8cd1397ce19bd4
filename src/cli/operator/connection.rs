//! `postino connection`.

use clap::Subcommand;
use serde_json::Value;
use ureq::http::Method;

use super::Outcome;
use super::api::Api;
use super::listing::Listing;
use super::print::{self, Column};

const COLUMNS: [Column; 8] = [
    ("ID", "/id"),
    ("PEER", "/peer"),
    ("CLIENT ID", "/client_id"),
    ("USER", "/user"),
    ("TLS", "/tls"),
    ("STATE", "/state"),
    ("PRODUCERS", "/producers"),
    ("CONSUMERS", "/consumers"),
];
const LINK_COLUMNS: [Column; 2] = [("LINK", "/role"), ("ADDRESS", "/address")];

#[derive(Subcommand)]
pub(in crate::cli) enum Command {
    /// List them
    List(Listing),
    /// Show one, with its links
    Show { id: u64 },
    /// Close one; the messages that it holds go back to their queues
    Close { id: u64 },
}

impl Command {
    pub(super) fn run(self, api: &Api) -> Outcome {
        match self {
            Self::List(listing) => listing.print(api, "connections", &[], &COLUMNS),
            Self::Show { id } => {
                let answer = api.get("connection", &[("id", &id.to_string())])?;
                api.print(&answer, |answer| print::sheet(answer, "links", &LINK_COLUMNS))
            }
            Self::Close { id } => {
                api.call(Method::DELETE, "connection", &[("id", &id.to_string())], &Value::Null)?;
                api.print_done(format!("closed connection {id}"))
            }
        }
    }
}
