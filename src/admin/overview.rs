//! The broker as a whole: its cores, disk and memory, whether it is ready, its bridges and users.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::{Value, json};

use super::cores::unix_ms;
use super::error::{Error, Result};
use super::guard::Caller;
use super::{App, State};
use crate::config::Grant;

#[derive(Serialize)]
pub(super) struct Machine {
    pub time: u64,
    pub connections: usize,
    pub cores: Vec<Core>,
    pub disk: Disk,
    pub memory: Memory,
}

#[derive(Default, Serialize)]
pub(super) struct Core {
    pub core: usize,
    pub cpu: usize,
    pub cpu_seconds: f64,
    pub connections: usize,
    pub destinations: usize,
    pub syncs: u64,
    pub sync_seconds: f64,
    pub written_bytes: u64,
}

#[derive(Serialize)]
pub(super) struct Disk {
    pub path: String,
    pub used_bytes: u64,
    pub limit_bytes: Option<u64>,
    pub free_bytes: u64,
    pub full: Option<Arc<str>>,
}

#[derive(Serialize)]
pub(super) struct Memory {
    pub resident_bytes: u64,
    pub message_bytes: u64,
    pub transaction_bytes: u64,
    pub limit_bytes: u64,
    pub spilling: bool,
}

impl State {
    pub async fn machine(&self) -> Machine {
        let (broker, shared) = (&self.broker, &self.broker.shared);
        let (mut cores, mut message_bytes, mut full) = (Vec::new(), 0, None);
        for (number, &cpu) in self.settings.cpus.iter().enumerate() {
            let answer = broker.ask(number, |shard| {
                let stores: Vec<_> =
                    shard.stores().0.iter().map(|it| (it.id(), it.figures())).collect();
                (rustix::thread::gettid(), shard.connections().len(), stores)
            });
            let (thread, connections, stores) = answer.await;
            let cpu_seconds = cpu_seconds(thread).unwrap_or_default();
            let mut core = Core { core: number, cpu, cpu_seconds, connections, ..Core::default() };
            for (store, figures) in stores {
                core.destinations += figures.destinations;
                core.written_bytes += figures.written_bytes;
                core.syncs += broker.sync_times[store].counts().sum::<u64>();
                core.sync_seconds += broker.sync_times[store].total().as_secs_f64();
                message_bytes += figures.memory_bytes;
                full = full.or(figures.shortage);
            }
            cores.push(core);
        }
        let path = broker.data_dir.path();
        Machine {
            time: unix_ms(),
            connections: cores.iter().map(|core| core.connections).sum(),
            cores,
            disk: Disk {
                path: path.display().to_string(),
                used_bytes: shared.space.used(),
                limit_bytes: shared.space.limit,
                free_bytes: rustix::fs::statvfs(path).map_or(0, |it| it.f_bavail * it.f_frsize),
                full,
            },
            memory: Memory {
                resident_bytes: resident_bytes().unwrap_or_default(),
                message_bytes,
                transaction_bytes: shared.transaction_bytes.load(Relaxed),
                limit_bytes: shared.options.memory_limit,
                spilling: shared.spilling.load(Relaxed) > 0,
            },
        }
    }
}

/// `utime` and `stime`, fields 14 and 15 in proc_pid_stat(5).
fn cpu_seconds(thread: rustix::thread::Pid) -> Option<f64> {
    let stat = std::fs::read_to_string(format!("/proc/self/task/{}/stat", thread.as_raw_nonzero()))
        .ok()?;
    let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
    let ticks: u64 = times.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// `resident` less `shared`, fields 2 and 3 in proc_pid_statm(5).
fn resident_bytes() -> Option<u64> {
    let statm = std::fs::read_to_string("/proc/self/statm").ok()?;
    let mut pages = statm.split(' ').skip(1).map_while(|pages| pages.parse::<u64>().ok());
    Some(pages.next()?.saturating_sub(pages.next()?) * rustix::param::page_size() as u64)
}

pub(super) async fn show(app: App, Extension(Caller(user)): Extension<Caller>) -> Json<Value> {
    let census = app.census().await;
    let mut json = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "uptime_ms": app.started.elapsed().as_millis() as u64,
        "io": app.broker.io,
        "user": user,
        "queues": census.rows.queues.len(),
        "topics": census.rows.topics.len(),
        "subscriptions": census.rows.subscriptions.len(),
        "routes": app.broker.shared.rules().routes.configs().count(),
        "totals_time": census.time,
        "totals": census.totals,
    });
    if let (Value::Object(all), Value::Object(machine)) = (&mut json, json!(app.machine().await)) {
        all.extend(machine);
    }
    Json(json)
}

/// Needs no login, so it names no path and no size.
pub(super) async fn ready(app: App) -> Result<&'static str> {
    match app.machine().await.disk.full {
        None => Ok("ready\n"),
        Some(_) => Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, "the disk is full")),
    }
}

pub(super) async fn bridges(app: App) -> Json<Value> {
    Json(json!({ "items": app.broker.bridges.list() }))
}

pub(super) async fn users(app: App) -> Json<Value> {
    let patterns = |grants: &[Grant]| -> Vec<_> {
        let text = |Grant { kind, pattern }: &Grant| match kind {
            Some(kind) => format!("{kind}://{pattern}"),
            None => pattern.to_string(),
        };
        grants.iter().map(text).collect()
    };
    let config = app.broker.shared.rules().config;
    let users = config.users().map(|user| {
        json!({
            "name": user.name,
            "admin": user.admin,
            "password": user.password_hash.is_some(),
            "send": patterns(&user.send),
            "receive": patterns(&user.receive),
        })
    });
    Json(json!({ "items": users.collect::<Vec<_>>() }))
}
