//! `postino route`.

use clap::Subcommand;
use serde_json::{Map, Value, json};
use ureq::http::Method;

use super::api::Api;
use super::print::{self, Column, items, text};
use super::{Consent, Outcome};
use crate::amqp::message::json_of;
use crate::cli::Property;

const COLUMNS: [Column; 6] = [
    ("FROM", "/from"),
    ("SOURCE", "/source"),
    ("MATCH", "/match"),
    ("WHEN", "/when"),
    ("TO", "/to"),
    ("HITS", "/hits"),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Command {
    /// List every rule, with its hits
    List,
    /// Create a route, or replace the one from the same address
    Create {
        from: String,
        /// A selector, and where the messages that match it go; in order
        #[arg(long, num_args = 2, value_names = ["WHEN", "TO"])]
        rule: Vec<String>,
        /// Give every matching rule a copy, and not only the first
        #[arg(long)]
        all: bool,
        /// Where messages that match no rule go [default: they stay]
        #[arg(long, value_name = "TO")]
        otherwise: Vec<String>,
    },
    /// Delete a route that is not from the configuration file
    Delete {
        from: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show where a message would go, and why; nothing is sent
    Test {
        from: String,
        /// A property of the message, as for `postino send`
        #[arg(long, short, value_name = "KEY=VALUE")]
        property: Vec<Property>,
        /// Its JMSPriority
        #[arg(long)]
        priority: Option<u8>,
        /// Its JMSType
        #[arg(long = "type", value_name = "TYPE")]
        subject: Option<String>,
        /// Its JMSCorrelationID
        #[arg(long, value_name = "ID")]
        correlation_id: Option<String>,
    },
}

impl Command {
    pub(super) fn run(self, api: &Api) -> Outcome {
        match self {
            Self::List => api.print(&api.get("routes", &[])?, |it| rules(items(&it["items"]))),
            Self::Create { from, rule, all, otherwise } => {
                let given: Vec<_> =
                    rule.chunks(2).map(|it| json!({ "when": it[0], "to": it[1] })).collect();
                let mode = if all { "all" } else { "first" };
                let route =
                    json!({ "from": from, "rules": given, "match": mode, "otherwise": otherwise });
                let answer = api.call(Method::PUT, "route", &[], &route)?;
                api.print(&answer, |route| rules(std::slice::from_ref(route)))
            }
            Self::Delete { from, consent } => {
                consent.ask(&format!("delete the route from {from:?}"))?;
                api.call(Method::DELETE, "route", &[("from", &from)], &Value::Null)?;
                api.print_done(format!("deleted the route from {from:?}"))
            }
            Self::Test { from, property, priority, subject, correlation_id } => {
                let properties: Map<_, _> =
                    property.into_iter().map(|it| (it.name, json_of(&it.value))).collect();
                let message = json!({
                    "properties": properties,
                    "priority": priority,
                    "type": subject,
                    "correlation_id": correlation_id,
                });
                let trial = json!({ "from": from, "message": message });
                api.print(&api.call(Method::POST, "route/test", &[], &trial)?, trace)
            }
        }
    }
}

/// A row for each rule, and one for the messages that none takes.
fn rules(routes: &[Value]) -> Vec<String> {
    let rows = routes.iter().flat_map(|route| {
        let row = |when: &Value, to: &Value, hits: &Value| {
            let (from, source, mode) = (&route["from"], &route["source"], &route["match"]);
            json!({ "from": from, "source": source, "match": mode, "when": when, "to": to, "hits": hits })
        };
        let rest = &route[if items(&route["otherwise"]).is_empty() { "from" } else { "otherwise" }];
        let last = row(&json!("(otherwise)"), rest, &route["hits"]["otherwise"]);
        let rules = items(&route["rules"]).iter().zip(items(&route["hits"]["rules"]));
        rules.map(move |(rule, hits)| row(&rule["when"], &rule["to"], hits)).chain([last])
    });
    print::table(&COLUMNS, &rows.collect())
}

fn trace(answer: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for hop in items(&answer["hops"]) {
        lines.push(format!("route from {}", text(&hop["from"])));
        for rule in items(&hop["rules"]) {
            let values =
                rule["values"].as_object().into_iter().flatten().map(|(name, value)| match value {
                    Value::Null => format!("; {name} is missing"),
                    value => format!("; {name} is {value}"),
                });
            let (when, result) = (text(&rule["when"]), text(&rule["result"]));
            lines.push(format!(
                "  rule {} ({when}) is {result}{}",
                rule["rule"],
                values.collect::<String>()
            ));
        }
        let because = if hop["matched"] == true { "so" } else { "no rule matches, so" };
        lines.push(format!("  {because} to {}", text(&hop["to"])));
    }
    if lines.is_empty() {
        lines.push("no route starts there".into());
    }
    lines.push(format!("it ends up in {}", text(&answer["targets"])));
    lines
}
