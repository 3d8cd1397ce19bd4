//! Queues and topics: finding the one that a request names, listing, creating, deleting and pausing.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Error, Result};
use super::page::{Paging, Sort};
use super::{App, State, connections};
use crate::broker::directory::Place;
use crate::broker::mail::{BacklogId, Command};
use crate::broker::store::inspect::{DestinationRow, Detail, Rows};
use crate::config::{Address, Kind, Pattern, check_name};

const CONSUMERS_SHOWN: usize = 100;

/// The destination in a request's query, of the kind that its path says. It may not exist.
pub(super) struct Named(Address);

/// The queue or the subscription in a request's query. It existed a moment ago.
#[derive(Clone)]
pub(super) struct Backlog {
    pub address: Address,
    pub id: BacklogId,
}

impl FromRequestParts<Arc<State>> for Named {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, _: &Arc<State>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Key {
            name: String,
        }
        let Query(Key { name }) = Query::try_from_uri(&request.uri)?;
        check_name(&name).map_err(Error::invalid)?;
        let is_topic = request.uri.path().starts_with("/api/topic");
        Ok(Self(Address::new(if is_topic { Kind::Topic } else { Kind::Queue }, name)))
    }
}

impl FromRequestParts<Arc<State>> for Backlog {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, state: &Arc<State>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Key {
            topic: String,
            id: u64,
        }
        if request.uri.path().starts_with("/api/subscription") {
            let Query(Key { topic, id }) = Query::try_from_uri(&request.uri)?;
            Self::find(state, Address::topic(topic), id).await
        } else {
            Self::find(state, Named::from_request_parts(request, state).await?.0, 0).await
        }
    }
}

impl Backlog {
    /// `subscription` is 0 for a queue.
    pub async fn find(state: &State, address: Address, subscription: u64) -> Result<Self> {
        let place = find(state, &address)?;
        let id =
            state.on_store(place.store, move |store, _| store.backlog_id(&place, subscription));
        match id.await {
            Some(id) => Ok(Self { address, id }),
            None => {
                Err(missing(&address, Some(subscription).filter(|_| address.kind == Kind::Topic)))
            }
        }
    }

    /// The error for when it has gone since.
    pub fn gone(&self) -> Error {
        missing(&self.address, Some(self.id.subscription).filter(|&id| id != 0))
    }

    pub async fn detail(&self, state: &State) -> Result<Detail> {
        let id = self.id;
        state.on_store(id.store, move |store, _| store.detail(id)).await.ok_or_else(|| self.gone())
    }

    /// Its figures, settings and busiest consumers.
    pub async fn describe(&self, state: &State) -> Result<Json<Value>> {
        let Detail { rows, policy, mut consumers, .. } = self.detail(state).await?;
        let mut json = match rows.subscriptions.first() {
            Some(subscription) => json!(subscription),
            None => json!(rows.queues.first()),
        };
        consumers.sort_by_key(|consumer| std::cmp::Reverse(consumer.unacknowledged));
        consumers.truncate(CONSUMERS_SHOWN);
        let peers =
            connections::find(state, consumers.iter().map(|it| it.connection).collect()).await;
        let consumers = consumers.iter().map(|consumer| {
            let (mut json, peer) = (json!(consumer), json!(peers.get(&consumer.connection)));
            for field in ["client_id", "user", "peer"] {
                json[field] = peer[field].clone();
            }
            json
        });
        (json["policy"], json["consumer_list"]) = (json!(policy), consumers.collect());
        Ok(Json(json))
    }
}

fn missing(address: &Address, subscription: Option<u64>) -> Error {
    Error::not_found(match subscription {
        Some(id) => format!("the topic {:?} has no subscription {id}", address.name),
        None => format!("there is no {} {:?}", address.kind, address.name),
    })
}

fn find(state: &State, address: &Address) -> Result<Arc<Place>> {
    state.broker.shared.directory().find(address).ok_or_else(|| missing(address, None))
}

/// Like [`find`], but not for a name that is merely held by a producer or by a deletion under way.
async fn find_existing(state: &State, address: &Address) -> Result<Arc<Place>> {
    let place = find(state, address)?;
    let existing = state.on_store(place.store, |store, _| store.sweep_one(&place).map(|_| place));
    existing.await.ok_or_else(|| missing(address, None))
}

pub(super) async fn list_queues(app: App, Query(paging): Query<Paging<Sort>>) -> Result<Response> {
    let census = app.census().await;
    list(&paging, census.time, &census.rows.queues)
}

pub(super) async fn list_topics(app: App, Query(paging): Query<Paging<Sort>>) -> Result<Response> {
    let census = app.census().await;
    list(&paging, census.time, &census.rows.topics)
}

fn list(paging: &Paging<Sort>, time: u64, rows: &[DestinationRow]) -> Result<Response> {
    let rows = rows.iter().filter(|row| row.name.contains(&paging.filter));
    paging.page(time, rows, |row| paging.sort?.figure(&row.figures), |a, b| a.name.cmp(&b.name))
}

pub(super) async fn show_backlog(app: App, backlog: Backlog) -> Result<Json<Value>> {
    backlog.describe(&app).await
}

pub(super) async fn show_topic(app: App, Named(address): Named) -> Result<Json<Value>> {
    let place = find(&app, &address)?;
    let store = place.store;
    let sweep = app.on_store(store, move |store, _| store.sweep_one(&place)).await;
    let rows = app.sweep(store, sweep.unwrap_or_default(), Rows::default()).await;
    let mut json = json!(rows.topics.first().ok_or_else(|| missing(&address, None))?);
    json["policy"] = json!(app.broker.shared.rules().config.policy(&address));
    Ok(Json(json))
}

pub(super) async fn create(app: App, Named(address): Named) -> Result<(StatusCode, Json<Value>)> {
    if address.kind == Kind::Topic && Pattern::is_pattern(&address.name) {
        return Err(Error::invalid("only a subscription can have a wildcard in its topic"));
    }
    let existed = find_existing(&app, &address).await.is_ok();
    let place = app.broker.shared.place(&address, 0)?;
    app.change(place.store, |store, reply, mail| {
        store.handle(Command::Declare(place, reply), mail)
    })
    .await?;
    let shown = match address.kind {
        Kind::Queue => Backlog::find(&app, address, 0).await?.describe(&app).await?,
        Kind::Topic => show_topic(app, Named(address)).await?,
    };
    Ok((if existed { StatusCode::OK } else { StatusCode::CREATED }, shown))
}

pub(super) async fn delete(app: App, Named(address): Named) -> Result<StatusCode> {
    let place = find_existing(&app, &address).await?;
    if let Some(owner) = place.owner {
        let cause = format!("a temporary destination goes with its connection; close {}", owner.0);
        return Err(Error::conflict(cause));
    }
    app.change(place.store, |store, reply, mail| store.handle(Command::Delete(place, reply), mail))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn pause(app: App, Named(address): Named) -> Result<StatusCode> {
    set_paused(&app, &address, true).await
}

pub(super) async fn resume(app: App, Named(address): Named) -> Result<StatusCode> {
    set_paused(&app, &address, false).await
}

async fn set_paused(state: &State, address: &Address, paused: bool) -> Result<StatusCode> {
    let place = find(state, address)?;
    state
        .change(place.store, move |store, reply, mail| store.pause(&place, paused, reply, mail))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
