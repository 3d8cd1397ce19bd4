//! The routes in force: those of the configuration file, and after them those made through the API.
//!
//! The latter are kept in `routes.json` in the data directory, which is synced before they take
//! effect. The file's route wins where both start at one address, and the other is forgotten.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use hashbrown::HashSet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{self, Error};
use super::guard::Audit;
use super::messages::NewMessage;
use super::{App, State};
use crate::broker::Rules;
use crate::config::{Address, Config, ConfigError, RouteConfig};
use crate::log::DataDir;
use crate::route::{Explanation, RouteError, Routes};

const FILE: &str = "routes.json";

#[derive(Debug, thiserror::Error)]
pub enum RulesError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Route(#[from] RouteError),
    #[error("{1}, counting the routes made through the API, which are in {path}", path = .0.display())]
    WithSaved(PathBuf, RouteError),
    #[error("cannot use {path}: {1}", path = .0.display())]
    File(PathBuf, io::Error),
}

/// The rules for a broker that starts on this directory.
pub fn rules(data_dir: &DataDir, config: Config) -> Result<Rules, RulesError> {
    let path = data_dir.path().join(FILE);
    let saved = match std::fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
    };
    let saved = saved.map_err(|error| RulesError::File(path, error))?;
    merge(data_dir, &Routes::default(), config, saved)
}

pub(super) async fn reload(state: &State, config: Config) -> Result<(), RulesError> {
    let _lock = state.rules_lock.lock().await;
    let old = state.broker.shared.rules();
    let new = merge(&state.broker.data_dir, &old.routes, config, saved(&old).cloned().collect())?;
    state.broker.set_rules(new).await;
    Ok(())
}

fn merge(
    data_dir: &DataDir,
    old: &Routes,
    config: Config,
    saved: Vec<RouteConfig>,
) -> Result<Rules, RulesError> {
    let path = || data_dir.path().join(FILE);
    let own = old.reconfigured(&config.routes)?;
    let in_file: HashSet<_> = config.routes.iter().map(|route| route.from.clone()).collect();
    let (replaced, kept): (Vec<_>, Vec<_>) =
        saved.into_iter().partition(|route| in_file.contains(&route.from));
    let routes = if kept.is_empty() { Ok(own) } else { combine(old, &config, &kept) };
    let routes = routes.map_err(|error| RulesError::WithSaved(path(), error))?;
    if !replaced.is_empty() {
        write(data_dir, &kept).map_err(|error| RulesError::File(path(), error))?;
        let routes = json!(replaced).to_string();
        tracing::warn!(routes, "the configuration file replaces routes made through the API");
    }
    Ok(Rules { config: Arc::new(config), routes: Arc::new(routes) })
}

fn combine(old: &Routes, config: &Config, saved: &[RouteConfig]) -> Result<Routes, RouteError> {
    old.reconfigured(&[&config.routes, saved].concat())
}

/// The routes that were made through the API.
fn saved(rules: &Rules) -> impl Iterator<Item = &RouteConfig> {
    rules.routes.configs().skip(rules.config.routes.len())
}

fn write(data_dir: &DataDir, saved: &[RouteConfig]) -> io::Result<()> {
    data_dir.replace(FILE, &serde_json::to_vec_pretty(saved)?)
}

fn describe(rules: &Rules, route: &RouteConfig, source: &str) -> Value {
    let mut json = json!(route);
    (json["source"], json["hits"]) = (json!(source), json!(rules.routes.hits(&route.from)));
    json
}

pub(super) async fn list(app: App) -> Json<Value> {
    let rules = app.broker.shared.rules();
    let in_file = rules.config.routes.iter().map(|route| describe(&rules, route, "file"));
    let items: Vec<_> =
        in_file.chain(saved(&rules).map(|route| describe(&rules, route, "api"))).collect();
    Json(json!({ "items": items }))
}

pub(super) async fn save(
    app: App,
    Json(route): Json<RouteConfig>,
) -> error::Result<impl IntoResponse> {
    let existed = change(&app, &route.from, Some(&route)).await?;
    let status = if existed { StatusCode::OK } else { StatusCode::CREATED };
    let shown = describe(&app.broker.shared.rules(), &route, "api");
    Ok((status, Extension(Audit(json!(route).to_string())), Json(shown)))
}

#[derive(Deserialize)]
pub(super) struct Key {
    from: Address,
}

pub(super) async fn delete(app: App, Query(Key { from }): Query<Key>) -> error::Result<StatusCode> {
    change(&app, &from, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Sets or removes the route from an address, and says whether there was one.
async fn change(state: &State, from: &Address, new: Option<&RouteConfig>) -> error::Result<bool> {
    let _lock = state.rules_lock.lock().await;
    let old = state.broker.shared.rules();
    if old.config.routes.iter().any(|route| route.from == *from) {
        let cause = format!("the route from {from} is in the configuration file; change it there");
        return Err(Error::conflict(cause));
    }
    let mut routes: Vec<_> = saved(&old).cloned().collect();
    let at = routes.iter().position(|route| route.from == *from);
    if at.is_none() && new.is_none() {
        return Err(Error::not_found(format!("there is no route from {from}")));
    }
    routes.splice(at.map_or(routes.len()..routes.len(), |at| at..at + 1), new.cloned());
    let compiled = combine(&old.routes, &old.config, &routes).map_err(Error::invalid)?;
    let broker = state.broker.clone();
    let written = tokio::task::spawn_blocking(move || write(&broker.data_dir, &routes)).await;
    written.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
        Error::new(StatusCode::INSUFFICIENT_STORAGE, format!("cannot write {FILE}: {error}"))
    })?;
    state.broker.set_rules(Rules { config: old.config, routes: Arc::new(compiled) }).await;
    Ok(at.is_some())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Trial {
    from: Address,
    message: NewMessage,
    route: Option<RouteConfig>,
}

pub(super) async fn test(app: App, Json(trial): Json<Trial>) -> error::Result<Json<Explanation>> {
    let mut routes = app.broker.shared.rules().routes;
    if let Some(unsaved) = trial.route {
        let mut configs: Vec<_> =
            routes.configs().filter(|it| it.from != unsaved.from).cloned().collect();
        configs.push(unsaved);
        routes = Arc::new(routes.reconfigured(&configs).map_err(Error::invalid)?);
    }
    Ok(Json(routes.explain(&trial.from, &trial.message.encode(&trial.from)?)))
}
