//! `postino status`, `postino bridge list` and `postino user list`.

use super::Outcome;
use super::api::Api;
use super::print::{self, Column};

const CORE_COLUMNS: [Column; 7] = [
    ("CORE", "/core"),
    ("CPU", "/cpu"),
    ("CPU SECONDS", "/cpu_seconds"),
    ("CONNECTIONS", "/connections"),
    ("DESTINATIONS", "/destinations"),
    ("SYNCS", "/syncs"),
    ("WRITTEN", "/written_bytes"),
];
const BRIDGE_COLUMNS: [Column; 9] = [
    ("NAME", "/name"),
    ("STATE", "/state"),
    ("FROM", "/from"),
    ("FROM URL", "/from_url"),
    ("TO", "/to"),
    ("TO URL", "/to_url"),
    ("FORWARDED", "/forwarded"),
    ("REJECTED", "/rejected"),
    ("LAST ERROR", "/last_error"),
];
const USER_COLUMNS: [Column; 5] = [
    ("NAME", "/name"),
    ("ADMIN", "/admin"),
    ("PASSWORD", "/password"),
    ("SEND", "/send"),
    ("RECEIVE", "/receive"),
];

#[derive(clap::Subcommand)]
pub(in crate::cli) enum BridgeCommand {
    /// List them with their states and counts
    List,
}

pub(super) fn show(api: &Api) -> Outcome {
    api.print(&api.get("overview", &[])?, |answer| {
        let mut shown = answer.clone();
        if let Some(fields) = shown.as_object_mut() {
            fields.retain(|name, _| !matches!(name.as_str(), "time" | "totals_time"));
        }
        print::sheet(&shown, "cores", &CORE_COLUMNS)
    })
}

pub(super) fn bridges(api: &Api) -> Outcome {
    api.print(&api.get("bridges", &[])?, |answer| print::table(&BRIDGE_COLUMNS, &answer["items"]))
}

pub(super) fn users(api: &Api) -> Outcome {
    api.print(&api.get("users", &[])?, |answer| print::table(&USER_COLUMNS, &answer["items"]))
}
