//! Filtered, sorted pages of a list.

use std::cmp::Ordering;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use crate::broker::store::inspect::Figures;

const LIMIT_DEFAULT: usize = 100;
const LIMIT_MAX: usize = 1000;

/// The query of a list whose rows can be sorted by `S`.
#[derive(Deserialize)]
pub(super) struct Paging<S> {
    #[serde(default)]
    pub filter: String,
    pub sort: Option<S>,
    order: Option<Order>,
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    Desc,
}

#[derive(Serialize)]
struct Page<'a, T> {
    time: u64,
    total: usize,
    offset: usize,
    items: &'a [&'a T],
}

pub(super) fn limit(given: Option<usize>) -> Result<usize> {
    Some(given.unwrap_or(LIMIT_DEFAULT))
        .filter(|limit| (1..=LIMIT_MAX).contains(limit))
        .ok_or_else(|| Error::invalid(format!("`limit` must be from 1 to {LIMIT_MAX}")))
}

impl<S> Paging<S> {
    /// Sorts by `figure` if it gives one, with ties in the order of `by_name`, and else by that alone.
    pub fn page<'a, T: Serialize + 'a>(
        &self,
        time: u64,
        rows: impl Iterator<Item = &'a T>,
        figure: impl Fn(&T) -> Option<u64>,
        by_name: impl Fn(&T, &T) -> Ordering,
    ) -> Result<Response> {
        let mut rows: Vec<_> = rows.collect();
        let total = rows.len();
        keep_first(&mut rows, self.offset.saturating_add(limit(self.limit)?), |a, b| {
            match (figure(a).zip(figure(b)), self.order) {
                (Some((x, y)), Some(Order::Asc)) => x.cmp(&y).then_with(|| by_name(a, b)),
                (Some((x, y)), _) => y.cmp(&x).then_with(|| by_name(a, b)),
                (None, Some(Order::Desc)) => by_name(b, a),
                (None, _) => by_name(a, b),
            }
        });
        let items = rows.get(self.offset..).unwrap_or_default();
        Ok(Json(Page { time, total, offset: self.offset, items }).into_response())
    }
}

/// Leaves the first `count` items in order, without sorting the rest.
pub(super) fn keep_first<T>(items: &mut Vec<T>, count: usize, order: impl Fn(&T, &T) -> Ordering) {
    if count < items.len() {
        items.select_nth_unstable_by(count, &order);
        items.truncate(count);
    }
    items.sort_unstable_by(order);
}

/// What destinations and subscriptions can be sorted by.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sort {
    Name,
    Depth,
    Ready,
    Unacknowledged,
    Bytes,
    Consumers,
    OldestMs,
    Enqueued,
    Acknowledged,
    Redelivered,
}

impl Sort {
    pub fn figure(self, figures: &Figures) -> Option<u64> {
        Some(match self {
            Self::Name => return None,
            Self::Depth => figures.depth,
            Self::Ready => figures.ready,
            Self::Unacknowledged => figures.unacknowledged,
            Self::Bytes => figures.bytes,
            Self::Consumers => figures.consumers,
            Self::OldestMs => figures.oldest_ms.map_or(0, |age| age + 1),
            Self::Enqueued => figures.counters.enqueued,
            Self::Acknowledged => figures.counters.acknowledged,
            Self::Redelivered => figures.counters.redelivered,
        })
    }
}
