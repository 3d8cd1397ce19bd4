//! Subscriptions to topics: listing, creating and deleting. A request names one by its topic and id.

use std::sync::Arc;

use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;

use super::destinations::Backlog;
use super::error::{Error, Result};
use super::guard::Audit;
use super::page::{Paging, Sort};
use super::{App, State};
use crate::broker::directory::{NoLocal, Place, Subscription, SubscriptionKey, Terms};
use crate::broker::store::inspect::SubscriptionRow;
use crate::config::{Address, check_name};
use crate::selector::Selector;

#[derive(Deserialize)]
pub(super) struct Exactly {
    topic: Option<String>,
    name: Option<String>,
    client_id: Option<String>,
}

pub(super) async fn list(
    app: App,
    Query(paging): Query<Paging<Sort>>,
    Query(Exactly { topic, name, client_id }): Query<Exactly>,
) -> Result<Response> {
    let census = app.census().await;
    let rows = census.rows.subscriptions.iter().filter(|row| {
        let names = [Some(&*row.topic), row.name.as_deref(), row.client_id.as_deref()];
        let mut asked = [&topic, &name, &client_id].into_iter().zip(names);
        asked.all(|(asked, own)| asked.is_none() || asked.as_deref() == own)
            && names.into_iter().flatten().any(|name| name.contains(&paging.filter))
    });
    let by_name = |a: &SubscriptionRow, b: &SubscriptionRow| {
        (&a.topic, &a.name, a.id).cmp(&(&b.topic, &b.name, b.id))
    };
    paging.page(census.time, rows, |row| paging.sort?.figure(&row.figures), by_name)
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSubscription {
    topic: String,
    name: String,
    client_id: Option<String>,
    selector: Option<String>,
    #[serde(default)]
    shared: bool,
}

pub(super) async fn create(
    app: App,
    Json(new): Json<NewSubscription>,
) -> Result<impl IntoResponse> {
    let audit = Audit(format!("subscription {:?} to {:?}", new.name, new.topic));
    let NewSubscription { topic, name, client_id, selector, shared } = new;
    for name in [&topic, &name].into_iter().chain(&client_id) {
        check_name(name).map_err(Error::invalid)?;
    }
    if client_id.is_none() && !shared {
        return Err(Error::invalid("a subscription that is not shared needs a client ID"));
    }
    let terms = Terms {
        key: Some(SubscriptionKey { client_id, name, durable: true }),
        selector: Selector::parse(selector.as_deref().unwrap_or_default())?,
        no_local: NoLocal::Nobody,
        shared,
        user: None,
    };
    let address = Address::topic(topic);
    let topic = app.broker.shared.place(&address, 0)?;
    if topic.owner.is_some() {
        return Err(Error::invalid("a temporary topic cannot have a durable subscription"));
    }
    let (status, subscription) = register(&app, topic, terms)?;
    let (store, id) = (subscription.topic.store, subscription.id);
    app.change(store, |store, reply, mail| store.add_subscription(subscription, reply, mail))
        .await?;
    Ok((status, Extension(audit), Backlog::find(&app, address, id).await?.describe(&app).await?))
}

/// Unlike a client's attach, this never replaces a subscription, which would drop its messages.
fn register(
    state: &State,
    topic: Arc<Place>,
    terms: Terms,
) -> Result<(StatusCode, Arc<Subscription>)> {
    let mut directory = state.broker.shared.directory();
    match terms.key.as_ref().and_then(|key| directory.find_subscription(key)) {
        None => {
            let (subscription, _) = directory.subscribe(topic, terms)?;
            directory.leave(&subscription);
            Ok((StatusCode::CREATED, subscription))
        }
        Some(old)
            if old.topic.id == topic.id
                && (&old.terms.selector, old.terms.shared) == (&terms.selector, terms.shared) =>
        {
            Ok((StatusCode::OK, old))
        }
        Some(_) => Err(Error::conflict(
            "a subscription of that name exists with another topic, selector or sharing; delete it first",
        )),
    }
}

pub(super) async fn delete(app: App, Backlog { id, .. }: Backlog) -> Result<StatusCode> {
    app.change(id.store, move |store, reply, mail| store.remove_subscription(id, reply, mail))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
