//! What can be done to a queue and to a subscription alike: show, explain, delete, and run a job.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};
use signal_hook::consts::SIGINT;
use ureq::http::Method;

use super::api::{Api, Query};
use super::print::{self, Column, items, text};
use super::{Code, Consent, Failure, Outcome};

const CONSUMER_COLUMNS: [Column; 8] = [
    ("CONNECTION", "/connection"),
    ("CLIENT ID", "/client_id"),
    ("USER", "/user"),
    ("PEER", "/peer"),
    ("BROWSER", "/browser"),
    ("CREDIT", "/credit"),
    ("UNACKED", "/unacknowledged"),
    ("SELECTOR", "/selector"),
];
const HOLDER_COLUMNS: [Column; 5] = [
    ("LARGEST BACKLOGS", "/address"),
    ("SUBSCRIPTION", "/subscription"),
    ("DEPTH", "/depth"),
    ("SIZE", "/bytes"),
    ("OLDEST", "/oldest_ms"),
];
/// How long the broker holds each answer about a running job, in milliseconds.
const PROGRESS_EVERY: (&str, &str) = ("wait", "500");

/// A queue, a topic or a subscription, as the API addresses it.
pub(super) struct Subject<'a> {
    pub api: &'a Api,
    /// Its path in the API, and the word for it.
    pub kind: &'a str,
    pub name: &'a str,
    pub key: &'a Query<'a>,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Choice {
    /// Only the messages that match this selector
    #[arg(long, value_name = "TEXT")]
    selector: Option<String>,
    /// At most this many, oldest first
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

impl Subject<'_> {
    fn title(&self) -> String {
        format!("{} {:?}", self.kind, self.name)
    }

    pub fn show(&self) -> Outcome {
        let answer = self.api.get(self.kind, self.key)?;
        self.api.print(&answer, |answer| print::sheet(answer, "consumer_list", &CONSUMER_COLUMNS))
    }

    pub fn explain(&self) -> Outcome {
        let answer = self.api.get(&format!("{}/explain", self.kind), self.key)?;
        self.api.print(&answer, |answer| {
            let mut lines = vec![text(&answer["summary"])];
            lines.extend(
                items(&answer["causes"]).iter().map(|it| format!("- {}", text(&it["text"]))),
            );
            lines.extend([String::new(), text(&answer["disk"]["text"])]);
            if !items(&answer["disk"]["holders"]).is_empty() {
                lines.push(String::new());
                lines.extend(print::table(&HOLDER_COLUMNS, &answer["disk"]["holders"]));
            }
            lines
        })
    }

    pub fn delete(&self, consent: &Consent) -> Outcome {
        let found = self.api.get(self.kind, self.key)?;
        let parts =
            found.get("subscriptions").map(|count| format!(", its {count} subscription(s)"));
        let (title, parts) = (self.title(), parts.unwrap_or_default());
        consent.ask(&format!("delete the {title}{parts} and its {} message(s)", found["depth"]))?;
        self.api.call(Method::DELETE, self.kind, self.key, &Value::Null)?;
        self.api.print_done(format!("deleted the {title}"))
    }

    /// `action` is `pause` or `resume`.
    pub fn switch(&self, action: &str) -> Outcome {
        self.api.call(Method::POST, &format!("{}/{action}", self.kind), self.key, &Value::Null)?;
        self.api.print_done(format!("{action}d the {}", self.title()))
    }

    pub fn purge(&self, choice: &Choice, consent: &Consent) -> Outcome {
        let depth = self.api.get(self.kind, self.key)?["depth"].take();
        let mut action = match choice.limit {
            Some(limit) => format!("remove up to {limit} of the {depth} message(s)"),
            None if choice.selector.is_some() => format!("remove those of the {depth} message(s)"),
            None => format!("remove all {depth} message(s)"),
        };
        action += &format!(" in the {}", self.title());
        action.extend(choice.selector.as_ref().map(|selector| format!(" that match {selector}")));
        consent.ask(&action)?;
        self.run_job("purge", "purged", choice, None)
    }

    /// Starts a job and follows it to its end. Ctrl-C stops it, and a second one stops waiting.
    pub fn run_job(&self, action: &str, past: &str, choice: &Choice, to: Option<&str>) -> Outcome {
        let interrupted = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register_conditional_default(SIGINT, interrupted.clone())?;
        signal_hook::flag::register(SIGINT, interrupted.clone())?;
        let body = json!({ "selector": choice.selector, "limit": choice.limit, "to": to });
        let (path, query) =
            (format!("{}/{action}", self.kind), [self.key, &[PROGRESS_EVERY]].concat());
        let mut job = self.api.call(Method::POST, &path, &query, &body)?;
        let (id, on_terminal) = (text(&job["id"]), io::stderr().is_terminal());
        while job["state"] == "running" {
            let (done, scanned, total) = (&job["done"], &job["scanned"], &job["total"]);
            let ending = if on_terminal { '\r' } else { '\n' };
            write!(io::stderr(), "{past} {done}, looked at {scanned} of {total}{ending}")?;
            let method = if interrupted.load(Relaxed) { Method::DELETE } else { Method::GET };
            job = self.api.call(method, "job", &[("id", &id), PROGRESS_EVERY], &Value::Null)?;
            if on_terminal {
                write!(io::stderr(), "\x1b[K")?;
            }
        }
        self.api.print(&job, |job| vec![format!("{past} {} message(s)", job["done"])])?;
        match job["state"].as_str() {
            Some("failed") => Err(Failure(Code::Other, text(&job["error"]))),
            Some("cancelled") => Err(Failure(Code::Incomplete, "stopped before the end".into())),
            _ if job["skipped"] == 0 => Ok(()),
            _ => {
                let (count, why) = (&job["skipped"], text(&job["skip_reason"]));
                Err(Failure(
                    Code::Incomplete,
                    format!("{count} message(s) stayed, the last because {why}"),
                ))
            }
        }
    }
}
