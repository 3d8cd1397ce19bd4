//! Purges, moves and retries, which may take long and so run as jobs that can be watched and stopped.
//!
//! A job works in slices. Each is synced before it counts as done and before the next begins, and a
//! slice of a move is one commit, so after a crash each message is in exactly one of its two places.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::cores::{for_a_slice, listen};
use super::destinations::Backlog;
use super::error::{Error, Result};
use super::guard::Audit;
use super::{App, State};
use crate::broker::directory::Place;
use crate::broker::mail::Command;
use crate::broker::seqset::SeqSet;
use crate::broker::store::operate::Carrier;
use crate::broker::store::scan::Scan;
use crate::config::{Address, Kind};
use crate::selector::Selector;

const RUNNING_MAX: usize = 64;
const REMEMBERED_MAX: usize = 256;
const WAIT_MS_MAX: u64 = 20_000;
const COMMIT_BYTES: usize = 512 << 10;
const SEQS_MAX: usize = 100_000;

/// By id.
#[derive(Default)]
pub(super) struct Jobs(Mutex<BTreeMap<u64, watch::Sender<Job>>>);

#[derive(Clone, Serialize)]
struct Job {
    id: u64,
    action: Action,
    address: Address,
    state: Stage,
    total: u64,
    scanned: u64,
    done: u64,
    skipped: u64,
    skip_reason: Option<String>,
    error: Option<String>,
    #[serde(skip)]
    told_to_stop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Purge,
    Move,
    Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Stage {
    Running,
    Done,
    Cancelled,
    Failed,
}

/// Unknown fields are refused, here and in the query: a misplaced selector must not purge everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Choice {
    selector: Option<String>,
    seqs: Option<Vec<u64>>,
    limit: Option<u64>,
    to: Option<Address>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Params {
    wait: Option<u64>,
    id: Option<u64>,
    #[serde(rename = "name", alias = "topic")]
    _name: Option<String>,
}

pub(super) async fn purge(
    app: App,
    from: Backlog,
    params: Query<Params>,
    choice: Json<Choice>,
) -> Result<Response> {
    start(app.0, Action::Purge, from, params.0, choice.0).await
}

pub(super) async fn move_out(
    app: App,
    from: Backlog,
    params: Query<Params>,
    choice: Json<Choice>,
) -> Result<Response> {
    start(app.0, Action::Move, from, params.0, choice.0).await
}

pub(super) async fn retry(
    app: App,
    from: Backlog,
    params: Query<Params>,
    choice: Json<Choice>,
) -> Result<Response> {
    start(app.0, Action::Retry, from, params.0, choice.0).await
}

pub(super) async fn list(app: App) -> Json<Value> {
    let jobs: Vec<_> = app.jobs.lock().values().map(|job| job.borrow().clone()).collect();
    Json(json!({ "items": jobs }))
}

pub(super) async fn show(app: App, Query(params): Query<Params>) -> Result<Response> {
    Ok(report(&app.jobs.find(&params)?, &params).await)
}

pub(super) async fn cancel(app: App, Query(params): Query<Params>) -> Result<Response> {
    let job = app.jobs.find(&params)?;
    job.send_modify(|job| job.told_to_stop = true);
    Ok(report(&job, &params).await)
}

/// The job once it has ended, or as it is when the request's wait is over.
async fn report(job: &watch::Sender<Job>, params: &Params) -> Response {
    let wait = Duration::from_millis(params.wait.unwrap_or(WAIT_MS_MAX).min(WAIT_MS_MAX));
    let _ =
        tokio::time::timeout(wait, job.subscribe().wait_for(|it| it.state != Stage::Running)).await;
    let job = job.borrow().clone();
    let status = if job.state == Stage::Running { StatusCode::ACCEPTED } else { StatusCode::OK };
    (status, Json(job)).into_response()
}

async fn start(
    state: Arc<State>,
    action: Action,
    from: Backlog,
    params: Params,
    choice: Choice,
) -> Result<Response> {
    let (mut scan, total) = from.scan(&state).await?;
    scan.selector = Selector::parse(choice.selector.as_deref().unwrap_or_default())?;
    scan.wanted = choice.limit.unwrap_or(u64::MAX);
    scan.only = choice.seqs.map(|seqs| set_of(seqs, scan.rest.end)).transpose()?;
    let to = target(&state, action, &from, choice.to.as_ref())?;
    let job = state.jobs.add(action, from.address.clone(), total)?;
    let id = job.borrow().id;
    let mut audit = format!("job {id}");
    audit.extend(choice.to.map(|to| format!(" to {to}")));
    audit.extend(choice.selector.map(|selector| format!(" where {selector}")));
    let watched = job.clone();
    tokio::spawn(async move {
        let end = run(&state, &job, &from, scan, to).await;
        state.census.invalidate();
        job.send_modify(|job| {
            job.state = *end.as_ref().unwrap_or(&Stage::Failed);
            job.error = end.err().map(|error| error.cause);
            let Job { state, done, skipped, error, .. } = &*job;
            tracing::info!(job = id, ?action, ?state, done, skipped, error, "admin job ended");
        });
    });
    Ok((Extension(Audit(audit)), report(&watched, &params).await).into_response())
}

fn set_of(mut seqs: Vec<u64>, end: u64) -> Result<SeqSet> {
    if seqs.len() > SEQS_MAX {
        return Err(Error::invalid(format!("`seqs` may name at most {SEQS_MAX} messages")));
    }
    seqs.sort_unstable();
    let mut set = SeqSet::default();
    seqs.into_iter().filter(|&seq| seq < end).for_each(|seq| set.insert(seq..seq + 1));
    Ok(set)
}

fn target(
    state: &State,
    action: Action,
    from: &Backlog,
    to: Option<&Address>,
) -> Result<Option<Arc<Place>>> {
    let cause = match (action, to) {
        (Action::Purge | Action::Retry, None) => return Ok(None),
        (Action::Purge | Action::Retry, Some(_)) => "only a move takes `to`",
        (Action::Move, None) => "a move needs `to`",
        (Action::Move, Some(to)) if *to == from.address => "the messages are there already",
        (Action::Move, Some(to)) if to.kind == Kind::Topic => {
            "`to` must be a queue: a topic would drop the messages that no subscription wants"
        }
        (Action::Move, Some(to)) => return Ok(Some(state.broker.shared.place(to, from.id.store)?)),
    };
    Err(Error::invalid(cause))
}

async fn run(
    state: &State,
    job: &watch::Sender<Job>,
    from: &Backlog,
    mut scan: Scan,
    to: Option<Arc<Place>>,
) -> Result<Stage> {
    let action = job.borrow().action;
    while !job.borrow().told_to_stop {
        let (reply, replies) = listen();
        let (shared, to) = (state.broker.shared.clone(), to.clone());
        let slice = state.on_store(from.id.store, move |store, mail| {
            let (mut more, taken) = (None, scan.taken);
            if action == Action::Purge {
                for_a_slice(|| {
                    more = store.purge_step(&mut scan);
                    more == Some(true)
                });
                let removed = scan.taken > taken;
                if removed {
                    store.handle(Command::Flush(reply), mail);
                }
                return (scan, more, usize::from(removed));
            }
            let mut carrier = Carrier::new(shared.clone(), to);
            for_a_slice(|| {
                more = store.carry_step(&mut scan, &mut carrier);
                more == Some(true) && carrier.work.bytes() < COMMIT_BYTES
            });
            (scan, more, carrier.work.submit(&reply, &shared, mail))
        });
        let (more, count);
        (scan, more, count) = slice.await;
        replies.wait(count).await?;
        job.send_modify(|job| {
            (job.scanned, job.done, job.skipped) = (scan.scanned, scan.taken, scan.skipped);
            job.skip_reason.clone_from(&scan.skip_reason);
        });
        if !more.ok_or_else(|| from.gone())? {
            return Ok(Stage::Done);
        }
    }
    Ok(Stage::Cancelled)
}

impl Jobs {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, watch::Sender<Job>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, params: &Params) -> Result<watch::Sender<Job>> {
        let id = params.id.ok_or_else(|| Error::invalid("the query needs `id`"))?;
        self.lock()
            .get(&id)
            .cloned()
            .ok_or_else(|| Error::not_found(format!("there is no job {id}")))
    }

    fn add(&self, action: Action, address: Address, total: u64) -> Result<watch::Sender<Job>> {
        let mut jobs = self.lock();
        let is_running = |job: &watch::Sender<Job>| job.borrow().state == Stage::Running;
        if jobs.values().filter(|job| is_running(job)).count() >= RUNNING_MAX {
            let cause = format!("{RUNNING_MAX} jobs are running; wait for one or stop it");
            return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        }
        let id = jobs.last_key_value().map_or(1, |(last, _)| last + 1);
        jobs.retain(|&other, job| is_running(job) || id - other < REMEMBERED_MAX as u64);
        let job = watch::Sender::new(Job {
            id,
            action,
            address,
            state: Stage::Running,
            total,
            scanned: 0,
            done: 0,
            skipped: 0,
            skip_reason: None,
            error: None,
            told_to_stop: false,
        });
        jobs.insert(id, job.clone());
        Ok(job)
    }
}
