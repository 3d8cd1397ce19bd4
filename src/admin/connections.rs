//! Clients' connections: listing, showing and closing.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cores::{for_a_slice, unix_ms};
use super::error::{Error, Result};
use super::page::Paging;
use super::{App, State};
use crate::broker::{ConnectionId, ConnectionRow};

const LINKS_SHOWN: usize = 1000;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sort {
    Id,
    Peer,
    ClientId,
    User,
    Producers,
    Consumers,
}

#[derive(Deserialize)]
pub(super) struct Key {
    id: ConnectionId,
}

/// Those of `ids` that are still there.
pub(super) async fn find(
    state: &State,
    ids: Vec<ConnectionId>,
) -> BTreeMap<ConnectionId, ConnectionRow> {
    let mut found = BTreeMap::new();
    for core in 0..state.broker.cores() {
        let mut left: Vec<_> = ids.iter().copied().filter(|id| id.core() == core).collect();
        while !left.is_empty() {
            let slice = state.broker.ask(core, move |shard| {
                let mut rows = Vec::new();
                for_a_slice(|| {
                    left.pop().map(|id| rows.extend(shard.connection_row(id))).is_some()
                });
                (left, rows)
            });
            let rows;
            (left, rows) = slice.await;
            found.extend(rows.into_iter().map(|row| (row.id, row)));
        }
    }
    found
}

pub(super) async fn list(app: App, Query(paging): Query<Paging<Sort>>) -> Result<Response> {
    let mut ids = Vec::new();
    for core in 0..app.broker.cores() {
        ids.extend(app.broker.ask(core, |shard| shard.connections().collect::<Vec<_>>()).await);
    }
    let found = find(&app, ids).await;
    let rows = found.values().filter(|row| {
        let peer = row.peer.map(|peer| peer.to_string()).unwrap_or_default();
        row.client_id.iter().chain(&row.user).chain([&peer]).any(|it| it.contains(&paging.filter))
    });
    let figure = |row: &ConnectionRow| match paging.sort? {
        Sort::Producers => Some(row.producers as u64),
        Sort::Consumers => Some(row.consumers as u64),
        _ => None,
    };
    paging.page(unix_ms(), rows, figure, |a, b| {
        let order = match paging.sort {
            Some(Sort::Peer) => a.peer.cmp(&b.peer),
            Some(Sort::ClientId) => a.client_id.cmp(&b.client_id),
            Some(Sort::User) => a.user.cmp(&b.user),
            _ => std::cmp::Ordering::Equal,
        };
        order.then(a.id.cmp(&b.id))
    })
}

pub(super) async fn show(app: App, Query(Key { id }): Query<Key>) -> Result<Json<Value>> {
    let found = app.broker.ask(core_of(&app, id)?, move |shard| {
        Some((shard.connection_row(id)?, shard.link_rows(id).take(LINKS_SHOWN).collect::<Vec<_>>()))
    });
    let (row, links) = found.await.ok_or_else(|| missing(id))?;
    let mut json = json!(row);
    json["links"] = json!(links);
    Ok(Json(json))
}

pub(super) async fn close(app: App, Query(Key { id }): Query<Key>) -> Result<StatusCode> {
    let why = "an administrator closed this connection";
    let found = app.broker.ask(core_of(&app, id)?, move |shard| shard.close(id, why)).await;
    found.then_some(StatusCode::NO_CONTENT).ok_or_else(|| missing(id))
}

fn core_of(state: &State, id: ConnectionId) -> Result<usize> {
    Some(id.core()).filter(|&core| core < state.broker.cores()).ok_or_else(|| missing(id))
}

fn missing(id: ConnectionId) -> Error {
    Error::not_found(format!("there is no connection {}", id.0))
}
