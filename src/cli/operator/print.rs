//! Tables and JSON on standard output. Text from the broker cannot move the cursor or start a line.

use std::io::{self, Write};
use std::time::Duration;

use bytesize::ByteSize;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::Outcome;
use super::api::Api;

/// A longer cell does not widen its column.
const COLUMN_WIDTH_MAX: usize = 64;

/// A heading, and the JSON pointer to its value. A pointer's ending says the unit: `bytes` or `_ms`.
pub(super) type Column = (&'static str, &'static str);

impl Api {
    /// Prints `answer` as JSON if that was asked for, and else the lines that `render` makes of it.
    pub fn print(&self, answer: &Value, render: impl FnOnce(&Value) -> Vec<String>) -> Outcome {
        let lines = match self.json {
            true => format!("{answer:#}").lines().map(str::to_owned).collect(),
            false => render(answer),
        };
        let output: String = lines.iter().map(|line| printable(line) + "\n").collect();
        match io::stdout().write_all(output.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// For a change that has no answer.
    pub fn print_done(&self, what: String) -> Outcome {
        self.print(&serde_json::json!({ "done": what }), |_| vec![what.clone()])
    }
}

/// Escapes, as JSON would, control characters and those that reorder or break a line.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => shown += &format!("\\u{:04x}", u32::from(c)),
            false => shown.push(c),
        }
    }
    shown
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

fn cell(name: &str, value: &Value) -> String {
    match value.as_u64() {
        Some(bytes) if name.ends_with("bytes") => ByteSize(bytes).to_string(),
        Some(ms) if name.ends_with("_ms") => {
            let age = Duration::from_millis(if ms < 1000 { ms } else { ms - ms % 1000 });
            let words = humantime::format_duration(age).to_string();
            words.split(' ').take(2).collect::<Vec<_>>().join(" ")
        }
        _ => printable(&text(value)),
    }
}

pub(super) fn table(columns: &[Column], rows: &Value) -> Vec<String> {
    let mut lines = vec![String::new(); items(rows).len() + 1];
    for &(heading, pointer) in columns {
        let values = items(rows).iter().map(|row| row.pointer(pointer).unwrap_or(&Value::Null));
        let numeric = values.clone().any(Value::is_number);
        let cells: Vec<_> =
            [heading.to_owned()].into_iter().chain(values.map(|it| cell(pointer, it))).collect();
        let widths = cells.iter().map(|cell| cell.width());
        let width = widths.filter(|&width| width <= COLUMN_WIDTH_MAX).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            *line += &if numeric { padding + &cell + "  " } else { cell + &padding + "  " };
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}

/// An object's values, one a line, and then a table of its field `list` if that has rows.
pub(super) fn sheet(object: &Value, list: &str, columns: &[Column]) -> Vec<String> {
    let fields = || object.as_object().into_iter().flatten().filter(|(name, _)| *name != list);
    let line = |indent, name: &str, value| {
        let label = format!("{indent}{}", name.trim_end_matches("_ms"));
        format!("{label:24}{}", cell(name, value))
    };
    let mut lines: Vec<_> = fields()
        .filter(|it| !it.1.is_object())
        .map(|(name, value)| line("", name, value))
        .collect();
    for (name, group) in fields().filter_map(|(name, value)| Some((name, value.as_object()?))) {
        lines.push(name.clone());
        for (name, value) in group {
            match value.as_object() {
                Some(inner) => {
                    lines.extend(inner.iter().map(|(name, value)| line("  ", name, value)))
                }
                None => lines.push(line("  ", name, value)),
            }
        }
    }
    if !items(&object[list]).is_empty() {
        lines.push(String::new());
        lines.extend(table(columns, &object[list]));
    }
    lines
}
