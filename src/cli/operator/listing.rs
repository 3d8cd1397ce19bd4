//! The options of a `list` command, and fetching as many of the API's pages as they ask for.

use std::io::{self, Write};

use serde_json::json;

use super::Outcome;
use super::api::{Api, Query};
use super::print::{self, Column};

const PAGE_ROWS: usize = 1000;

#[derive(clap::Args)]
pub(in crate::cli) struct Listing {
    /// Only those whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,
    /// A field to sort by, such as depth or consumers; figures go from high to low
    #[arg(long, value_name = "FIELD")]
    sort: Option<String>,
    /// Skip this many
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: usize,
    /// Show at most this many
    #[arg(long, value_name = "N", default_value_t = PAGE_ROWS)]
    limit: usize,
    /// Show them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

impl Listing {
    pub(super) fn print(
        &self,
        api: &Api,
        path: &str,
        query: &Query,
        columns: &[Column],
    ) -> Outcome {
        let (wanted, mut rows) = (if self.all { usize::MAX } else { self.limit }, Vec::new());
        let total = loop {
            let offset = self.offset.saturating_add(rows.len()).to_string();
            let limit = (wanted - rows.len()).clamp(1, PAGE_ROWS).to_string();
            let mut query = query.to_vec();
            query.extend([
                ("filter", self.filter.as_str()),
                ("offset", &offset),
                ("limit", &limit),
            ]);
            query.extend(self.sort.as_deref().map(|sort| ("sort", sort)));
            let page = api.get(path, &query)?;
            let items = print::items(&page["items"]);
            rows.extend(items.iter().take(wanted - rows.len()).cloned());
            if items.len() < PAGE_ROWS || rows.len() == wanted {
                break page["total"].as_u64().unwrap_or(0);
            }
        };
        let shown = rows.len();
        let answer = json!({ "total": total, "offset": self.offset, "items": rows });
        api.print(&answer, |answer| print::table(columns, &answer["items"]))?;
        if (self.offset.saturating_add(shown) as u64) < total {
            writeln!(io::stderr(), "{shown} of {total} shown; pass --all, --filter or --offset")?;
        }
        Ok(())
    }
}
